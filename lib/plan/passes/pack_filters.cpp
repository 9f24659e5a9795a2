// Rearranges each constant filter for its convolution's kernel, once for all plans. If the convolution is then
// multiplied by a constant for each channel, as `fold_batch_norm` leaves it, the packed filter includes that scale.
#include <bit>
#include <cmath>
#include <string>

#include "lib/ops/support/patterns.hpp"
#include "lib/plan/constant_recipe.hpp"
#include "lib/plan/convolution_step.hpp"
#include "lib/plan/passes/passes.hpp"
#include "lib/plan/passes/rewriter.hpp"

namespace tapeflow {
namespace {

/// Multiplies the weights of each output channel by its scale. It returns an empty handle if a product is not finite or
/// underflows, since the convolution would then differ from the scaled one by more than rounding.
template <class T>
Tensor scaled_filter(const Tensor& filter, const std::vector<double>& scales) {
  const Values<T> weights = filter.values<T>();
  const Tensor scaled = allocate_tensor(filter.dtype(), filter.shape());
  T* const products = mutable_data<T>(scaled);
  for (size_t first = 0; first < weights.size(); first += scales.size()) {
    for (size_t channel = 0; channel < scales.size(); ++channel) {
      const T weight = weights[first + channel];
      const T product = weight * static_cast<T>(scales[channel]);
      const bool is_exact_zero = product == 0 && (weight == 0 || scales[channel] == 0);
      if (!std::isnormal(product) && !is_exact_zero) return {};
      products[first + channel] = product;
    }
  }
  return scaled;
}

template <class T>
Tensor packed_filter(const kernels::PackedConvolution& kernel, Tensor filter, const std::vector<double>& scales) {
  if (!scales.empty()) filter = scaled_filter<T>(filter, scales);
  if (!filter.defined() || kernel.form == kernels::FilterForm::plain) return filter;
  const Tensor packed = allocate_tensor(dtype_of<T>(), {kernels::packed_filter_size<T>(kernel)});
  kernels::pack_filter(kernel, filter.values<T>().data(), mutable_data<T>(packed));
  return packed;
}

class FilterPacker {
 public:
  explicit FilterPacker(Program& program)
      : program_(program), use_counts_(ValueUses(program).count), rewriter_(program) {}

  // Scales go first, so that no filter is packed both with and without its scale.
  void run() {
    rewriter_.run([&](Step& step) {
      std::optional<Step> scaled;
      if (step.is(patterns::multiply)) scaled = fold_scale(step);
      rewriter_.emit(scaled ? std::move(*scaled) : std::move(step));
    });
    program_.remove_dead_steps();
    for (Step& step : program_.steps) {
      if (has_constant_filter(program_, step)) pack(step, /*scales=*/{});
    }
  }

 private:
  std::optional<Step> fold_scale(const Step& multiply) {
    const ValueId images = multiply.inputs[0];
    const int position = rewriter_.sole_producer(images, use_counts_);
    if (position == kNoStep || !can_scale_filter(program_, program_.steps[position])) return std::nullopt;

    Step step = program_.steps[position];
    const int64_t channels = program_.shape(step.outputs[0])[-1];
    const std::vector<double> scales = channel_constants(program_, multiply.inputs[1], images, channels);
    if (scales.empty() || !pack(step, scales)) return std::nullopt;
    step.outputs = multiply.outputs;
    step.label = std::string(step.name()).append("+").append(multiply.name());
    return step;
  }

  /// Returns false, and leaves the step as it is, if the scales cannot be folded.
  bool pack(Step& step, const std::vector<double>& scales) {
    ValueId& input = step.inputs[FusedConvolution::kFilterInput];
    const Tensor filter = program_.values[input];
    FusedConvolution convolution = *convolution_of(program_, step);
    kernels::PackedConvolution& kernel = convolution.kernel;

    const ValueId packed = visit_floating(filter.dtype(), [&]<class T>() {
      kernel.form = kernels::fastest_filter_form<T>(kernel.shape, kernel.groups);
      return add_shared_constant(program_, key_of(kernel, filter, scales),
                                 [&] { return packed_filter<T>(kernel, filter, scales); });
    });
    if (packed == kNoValue) return false;
    input = packed;
    set_convolution(program_, step, convolution);
    return true;
  }

  /// The scales count by their values, because each plan computes them anew.
  static ConstantRecipe::Key key_of(const kernels::PackedConvolution& kernel, const Tensor& filter,
                                    const std::vector<double>& scales) {
    ConstantRecipe::Key key;
    key.add_word(reinterpret_cast<uintptr_t>(&pack_filters));
    key.add_word(static_cast<uint64_t>(kernel.form));
    key.add_word(kernel.groups);
    key.add_word(kernel.shape.filters);
    key.add_tensor(filter);
    for (const double scale : scales) key.add_word(std::bit_cast<uint64_t>(scale));
    return key;
  }

  Program& program_;
  std::vector<int> use_counts_;
  Rewriter rewriter_;
};

}  // namespace

void pack_filters(Program& program) {
  const auto gains = [&](const Step& step) { return has_constant_filter(program, step); };
  if (std::ranges::any_of(program.steps, gains)) FilterPacker(program).run();
}

}  // namespace tapeflow
