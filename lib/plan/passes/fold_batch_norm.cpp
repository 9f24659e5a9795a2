// After a convolution with a constant filter, merges inference-mode batch normalisation and other arithmetic with
// per-channel constants into one multiplication and one addition. `pack_filters` then moves the multiplication into the
// filter, and `fuse_epilogues` turns the addition into the convolution's bias.
#include <algorithm>
#include <cmath>
#include <map>

#include "lib/ops/support/patterns.hpp"
#include "lib/plan/convolution_step.hpp"
#include "lib/plan/passes/passes.hpp"
#include "lib/plan/passes/rewriter.hpp"

namespace tapeflow {
namespace {

// The inputs of batch normalisation after x.
constexpr int kScale = 1;
constexpr int kOffset = 2;
constexpr int kMean = 3;
constexpr int kVariance = 4;

using Channels = std::vector<double>;

/// images * scale + shift, where `images` is the result of a convolution.
struct Affine {
  ValueId images;
  Channels scale;
  Channels shift;
  bool has_underflowed = false;

  void add(const Channels& terms, double sign = 1) {
    for (size_t i = 0; i < terms.size(); ++i) shift[i] += sign * terms[i];
  }

  void multiply(const Channels& factors) {
    for (size_t i = 0; i < factors.size(); ++i) {
      const double product = scale[i] * factors[i];
      if (product == 0 && scale[i] != 0 && factors[i] != 0) has_underflowed = true;
      scale[i] = product;
      shift[i] *= factors[i];
    }
  }

  /// Whether the constants survive rounding to T. With an infinite one, the merged form could give NaN where the
  /// separate steps give an infinity.
  template <class T>
  bool fits() const {
    const auto is_normal_or_zero = [](double value) { return value == 0 || std::isnormal(static_cast<T>(value)); };
    const auto is_finite = [](double value) { return std::isfinite(static_cast<T>(value)); };
    return !has_underflowed && std::ranges::all_of(scale, is_normal_or_zero) && std::ranges::all_of(shift, is_finite);
  }
};

class BatchNormFolder {
 public:
  explicit BatchNormFolder(Program& program)
      : program_(program), use_counts_(ValueUses(program).count), rewriter_(program) {}

  void run() {
    rewriter_.run([&](Step& step) {
      std::optional<Affine> merged = is_batch_norm(step) ? merge_batch_norm(step) : merge_arithmetic(step);
      const auto fits = [&]<class T>() { return merged->fits<T>(); };
      if (merged && visit_floating(program_.dtype(step.outputs[0]), fits) && emit(*merged, step)) {
        affine_of_[step.outputs[0]] = std::move(*merged);
      } else {
        rewriter_.emit(std::move(step));
      }
    });
  }

 private:
  /// The value as an affine function of a convolution's result, if it is one and has no second use.
  std::optional<Affine> affine_of(ValueId value) const {
    if (use_counts_[value] != 1) return std::nullopt;
    if (const auto found = affine_of_.find(value); found != affine_of_.end()) return found->second;

    const int position = rewriter_.sole_producer(value, use_counts_);
    if (position == kNoStep || !can_scale_filter(program_, program_.steps[position])) return std::nullopt;
    const int64_t channels = program_.shape(program_.steps[position].outputs[0])[-1];
    return Affine{.images = value, .scale = Channels(channels, 1), .shift = Channels(channels, 0)};
  }

  Channels constants(ValueId term, const Affine& affine) const {
    return channel_constants(program_, term, affine.images, std::ssize(affine.scale));
  }

  /// At inference, with the channels last, and with no use for the moments among its outputs.
  bool is_batch_norm(const Step& step) const {
    if (!step.is(patterns::batch_norm) && !step.is(patterns::fused_batch_norm)) return false;
    const OpAttributes op(*step.op, step.attrs);
    const auto is_used = [&](ValueId output) { return use_counts_[output] > 0; };
    return !op.attr<bool>("is_training") && op.attr<std::string>("data_format").ends_with('C') &&
           std::none_of(step.outputs.begin() + 1, step.outputs.end(), is_used);
  }

  std::optional<Affine> merge_batch_norm(const Step& step) const {
    std::optional<Affine> affine = affine_of(step.inputs[0]);
    if (!affine) return std::nullopt;
    Channels factors = constants(step.inputs[kScale], *affine);
    const Channels offset = constants(step.inputs[kOffset], *affine);
    const Channels mean = constants(step.inputs[kMean], *affine);
    const Channels variance = constants(step.inputs[kVariance], *affine);
    if (factors.empty() || offset.empty() || mean.empty() || variance.empty()) return std::nullopt;

    const auto epsilon = OpAttributes(*step.op, step.attrs).attr<double>("epsilon");
    for (size_t i = 0; i < factors.size(); ++i) factors[i] /= std::sqrt(variance[i] + epsilon);
    affine->add(mean, /*sign=*/-1);
    affine->multiply(factors);
    affine->add(offset);
    return affine;
  }

  std::optional<Affine> merge_arithmetic(const Step& step) const {
    const bool commutes = step.is(patterns::add) || step.is(patterns::multiply);
    if (!commutes && !step.is(patterns::subtract) && !step.is(patterns::divide)) return std::nullopt;
    ValueId operand = step.inputs[0];
    ValueId constant = step.inputs[1];
    if (commutes && program_.is_constant(operand)) std::swap(operand, constant);

    std::optional<Affine> affine = affine_of(operand);
    if (!affine) return std::nullopt;
    Channels values = constants(constant, *affine);
    if (values.empty()) return std::nullopt;

    if (step.is(patterns::divide)) {
      for (double& value : values) value = 1 / value;
    }
    if (step.is(patterns::add) || step.is(patterns::subtract)) {
      affine->add(values, /*sign=*/step.is(patterns::add) ? 1 : -1);
    } else {
      affine->multiply(values);
    }
    return affine;
  }

  /// Emits steps in place of `replaced`, and returns true, unless that step also changes the shape.
  bool emit(const Affine& affine, const Step& replaced) {
    const ValueId output = replaced.outputs[0];
    const Shape shape = program_.shape(output);
    if (shape != program_.shape(affine.images)) return false;
    const auto emit_op = [&](const OpDef& op, ValueId operand, const Channels& values, ValueId result) {
      const Tensor wide = copy_tensor(float64, {std::ssize(values)}, values.data());
      const ValueId constant = program_.add_constant(convert_tensor(wide, program_.dtype(output)));
      rewriter_.emit(
          {.op = &op, .inputs = {operand, constant}, .outputs = {result}, .provenance = replaced.provenance});
    };

    if (std::ranges::all_of(affine.scale, [](double scale) { return scale == 1; })) {
      emit_op(patterns::add, affine.images, affine.shift, output);
    } else if (std::ranges::all_of(affine.shift, [](double shift) { return shift == 0; })) {
      emit_op(patterns::multiply, affine.images, affine.scale, output);
    } else {
      const ValueId scaled = program_.add_value(program_.dtype(output), shape);
      emit_op(patterns::multiply, affine.images, affine.scale, scaled);
      emit_op(patterns::add, scaled, affine.shift, output);
    }
    return true;
  }

  Program& program_;
  std::vector<int> use_counts_;
  Rewriter rewriter_;
  std::map<ValueId, Affine> affine_of_;  // For the outputs of the steps that were merged.
};

}  // namespace

void fold_batch_norm(Program& program) {
  const auto gains = [&](const Step& step) { return can_scale_filter(program, step); };
  if (std::ranges::any_of(program.steps, gains)) BatchNormFolder(program).run();
}

}  // namespace tapeflow
