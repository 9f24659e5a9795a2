// Moves a bias, an accumulation and a ReLU into the product or convolution before them, which then applies them while
// each tile of its result is still in registers.
//
// The fused step takes the place of the addition or the ReLU. The step that it was copied from is left dead.
#include <string>

#include "lib/ops/nn/convolution.hpp"
#include "lib/ops/support/patterns.hpp"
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
      if (step.is(patterns::add)) fused = fuse_addition(step);
      rewriter_.emit(fused ? std::move(*fused) : std::move(step));
    });
  }

 private:
  /// The position of the step that computes a value, looking through reshapes. It is kNoStep if the value, or any of
  /// those reshapes, has a second use.
  int sole_producer(ValueId value) const {
    while (use_counts_[value] == 1) {
      const Step* step = rewriter_.producer(value);
      if (step == nullptr || step->kind != Step::Kind::alias) return rewriter_.producer_position(value);
      value = step->inputs[0];
    }
    return kNoStep;
  }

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
    return producer.is(kConv2D) ? add_bias_to_convolution(producer, term, add)
                                : add_term_to_product(producer, term, add);
  }

  std::optional<Step> add_bias_to_convolution(const Step& convolution, ValueId bias, const Step& add) const {
    const ValueId sum = add.outputs[0];
    const Shape& images = program_.shape(convolution.outputs[0]);
    if (!is_floating(program_.dtype(sum)) || images != program_.shape(sum)) return std::nullopt;
    if (program_.shape(bias) != Shape{images[-1]}) return std::nullopt;

    Step step = convolution;
    step.op = &kFusedConv2D;
    step.inputs.push_back(bias);
    step.attrs.emplace_back(false);  // The attribute `relu`.
    step.outputs = add.outputs;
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

    if (producer.is(kFusedConv2D) && producer.outputs[0] == relu.inputs[0]) {
      Step step = producer;
      step.attrs.back() = true;  // The attribute `relu`.
      step.outputs = relu.outputs;
      return step;
    }

    std::optional<MatrixProduct> product = product_of(program_, producer);
    if (!product) return std::nullopt;
    product->has_relu = true;
    return fused_product(producer, relu, *product);
  }

  /// A copy of `producer` that computes `product` and gives the outputs of `absorbed`.
  Step fused_product(const Step& producer, const Step& absorbed, const MatrixProduct& product) const {
    Step step = producer;
    step.outputs = absorbed.outputs;
    step.label = std::string(producer.name()).append("+").append(absorbed.name());
    set_product(program_, step, product);
    return step;
  }

  Program& program_;
  std::vector<int> use_counts_;
  Rewriter rewriter_;
};

}  // namespace

void fuse_epilogues(Program& program) { EpilogueFusion(program).run(); }

}  // namespace tapeflow
