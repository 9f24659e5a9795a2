// Moves a bias, an accumulation and a ReLU into the product or convolution before them, which then applies them while
// each tile of its result is still in registers. A convolution also takes a ReLU with a ceiling, such as ReLU6.
//
// The fused step takes the place of the addition or the ReLU. The step that it was copied from is left dead.
#include <limits>
#include <string>

#include "lib/ops/support/patterns.hpp"
#include "lib/plan/convolution_step.hpp"
#include "lib/plan/passes/passes.hpp"
#include "lib/plan/passes/rewriter.hpp"
#include "lib/plan/product_step.hpp"

namespace tapeflow {
namespace {

class EpilogueFusion {
 public:
  explicit EpilogueFusion(Program& program)
      : program_(program), use_counts_(ValueUses(program).count), rewriter_(program) {}

  void run() {
    rewriter_.run([&](Step& step) {
      std::optional<Step> fused;
      if (step.is(patterns::relu)) fused = fuse_relu(step);
      if (step.is(patterns::relu6)) fused = rectify_convolution(step, /*ceiling=*/6);
      if (step.is(patterns::clip_by_value)) fused = fuse_clip(step);
      if (step.is(patterns::add)) fused = fuse_addition(step);
      rewriter_.emit(fused ? std::move(*fused) : std::move(step));
    });
  }

 private:
  int sole_producer(ValueId value) const { return rewriter_.sole_producer(value, use_counts_); }

  /// Of two products that are added, the later one takes the earlier as its addend.
  std::optional<Step> fuse_addition(const Step& add) const {
    ValueId later = add.inputs[0];
    ValueId earlier = add.inputs[1];
    if (sole_producer(later) < sole_producer(earlier)) std::swap(later, earlier);

    std::optional<Step> fused = add_term_to_producer_of(later, earlier, add);
    if (!fused) fused = add_term_to_producer_of(earlier, later, add);
    return fused;
  }

  std::optional<Step> add_term_to_producer_of(ValueId operand, ValueId term, const Step& add) const {
    const int position = sole_producer(operand);
    if (position == kNoStep || program_.size(operand) != program_.size(add.outputs[0])) return std::nullopt;
    const Step& producer = program_.steps[position];
    std::optional<Step> fused = add_term_to_convolution(producer, operand, term, add);
    return fused ? fused : add_term_to_product(producer, term, add);
  }

  std::optional<Step> add_term_to_convolution(const Step& producer, ValueId images, ValueId term,
                                              const Step& add) const {
    std::optional<FusedConvolution> convolution = convolution_of(program_, producer);
    if (!convolution || convolution->has_addend || convolution->has_relu) return std::nullopt;

    const int64_t channels = convolution->kernel.shape.filters;
    if (!convolution->has_bias && program_.size(term) == channels && is_per_channel(program_, term, images, channels)) {
      convolution->has_bias = true;
    } else if (program_.size(term) == program_.size(images)) {
      convolution->has_addend = true;
    } else {
      return std::nullopt;
    }
    Step step = fused_convolution(producer, add, *convolution);
    step.inputs.push_back(term);
    return step;
  }

  std::optional<Step> add_term_to_product(const Step& producer, ValueId term, const Step& add) const {
    std::optional<MatrixProduct> product = product_of(program_, producer);
    if (!product || product->has_addend || product->has_relu) return std::nullopt;

    const ValueId sum = add.outputs[0];
    if (!product->has_bias && is_bias(term, sum, product->gemm.n)) {
      product->has_bias = true;
    } else if (program_.size(term) == program_.size(sum)) {
      product->has_addend = true;
    } else {
      return std::nullopt;
    }
    Step step = fused_product(producer, add, *product);
    step.inputs.push_back(term);
    return step;
  }

  /// Whether `term` has one element for each column of a product, and the sum broadcasts it along the rows.
  bool is_bias(ValueId term, ValueId sum, int64_t columns) const {
    if (program_.size(term) != columns) return false;
    if (columns == 1) return true;
    return program_.shape(term)[-1] == columns && program_.shape(sum)[-1] == columns;
  }

  std::optional<Step> fuse_relu(const Step& relu) const {
    const int position = sole_producer(relu.inputs[0]);
    if (position == kNoStep) return std::nullopt;
    const Step& producer = program_.steps[position];

    if (convolution_of(program_, producer)) return rectify_convolution(relu, /*ceiling=*/std::nullopt);

    std::optional<MatrixProduct> product = product_of(program_, producer);
    if (!product) return std::nullopt;
    product->has_relu = true;
    return fused_product(producer, relu, *product);
  }

  /// For a step that applies a ReLU to its first input, and then a ceiling if there is one.
  std::optional<Step> rectify_convolution(const Step& activation, std::optional<double> ceiling) const {
    const int position = sole_producer(activation.inputs[0]);
    if (position == kNoStep) return std::nullopt;
    const Step& producer = program_.steps[position];
    std::optional<FusedConvolution> convolution = convolution_of(program_, producer);
    if (!convolution || convolution->has_relu) return std::nullopt;
    convolution->has_relu = true;
    convolution->ceiling = ceiling;
    return fused_convolution(producer, activation, *convolution);
  }

  /// A clip between zero and one positive constant is a ReLU with a ceiling.
  std::optional<Step> fuse_clip(const Step& clip) const {
    const auto bound = [&](int input) {
      const ValueId value = clip.inputs[input];
      const bool is_one_constant = program_.is_constant(value) && program_.size(value) == 1;
      return is_one_constant ? program_.values[value].item<double>() : std::numeric_limits<double>::quiet_NaN();
    };
    return bound(1) == 0 && bound(2) > 0 ? rectify_convolution(clip, bound(2)) : std::nullopt;
  }

  /// A copy of `producer` that gives the outputs of `absorbed`.
  static Step joined(const Step& producer, const Step& absorbed) {
    Step step = producer;
    step.outputs = absorbed.outputs;
    step.label = std::string(producer.name()).append("+").append(absorbed.name());
    return step;
  }

  Step fused_product(const Step& producer, const Step& absorbed, const MatrixProduct& product) const {
    Step step = joined(producer, absorbed);
    set_product(program_, step, product);
    return step;
  }

  Step fused_convolution(const Step& producer, const Step& absorbed, const FusedConvolution& convolution) const {
    Step step = joined(producer, absorbed);
    set_convolution(program_, step, convolution);
    return step;
  }

  Program& program_;
  std::vector<int> use_counts_;
  Rewriter rewriter_;
};

}  // namespace

void fuse_epilogues(Program& program) { EpilogueFusion(program).run(); }

}  // namespace tapeflow
