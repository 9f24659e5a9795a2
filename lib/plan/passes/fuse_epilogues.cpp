// Moves a bias, an accumulation and a ReLU into the product or convolution before them, while its tile is in registers.
#include "lib/ops/nn/convolution.hpp"
#include "lib/ops/support/patterns.hpp"
#include "lib/plan/passes/passes.hpp"
#include "lib/plan/passes/rewriter.hpp"
#include "lib/plan/product.hpp"

namespace tapeflow {
namespace {

class EpilogueFusion {
 public:
  explicit EpilogueFusion(Program& program) : program_(program), uses_(DataFlow(program).uses), rewriter_(program) {}

  void run() {
    rewriter_.run([&](Step& step) {
      std::optional<Step> fused;
      if (step.is(patterns::relu)) fused = with_relu(step);
      if (step.is(patterns::add)) {
        // Of two products, the later one takes the earlier as its addend.
        const int later = std::less()(sole_producer(step.inputs[0]), sole_producer(step.inputs[1])) ? 1 : 0;
        fused = with_term(step, later);
        if (!fused) fused = with_term(step, 1 - later);
      }
      rewriter_.emit(fused ? std::move(*fused) : std::move(step));  // What it absorbed is now dead.
    });
  }

 private:
  /// The step that computes a value, through any reshapes, if nothing else uses the value.
  const Step* sole_producer(ValueId value) const {
    const Step* step = uses_[value] == 1 ? rewriter_.producer(value) : nullptr;
    while (step != nullptr && step->kind == Step::Kind::alias) {
      step = uses_[step->inputs[0]] == 1 ? rewriter_.producer(step->inputs[0]) : nullptr;
    }
    return step;
  }

  bool is_bias(ValueId term, ValueId sum, int64_t columns) const {
    const Shape& shape = program_.shape(term);
    const bool along_last_axis =
        columns == 1 || (shape.rank() > 0 && shape[-1] == columns && program_.shape(sum)[-1] == columns);
    return program_.size(term) == columns && along_last_axis;
  }

  Step extended(Step step, const Step& follower, const Product& product) const {
    step.outputs = follower.outputs;
    step.label = std::string(step.name()) + "+" + std::string(follower.name());
    set_product(program_, step, product);
    return step;
  }

  std::optional<Step> with_term(const Step& add, int side) const {
    const Step* producer = sole_producer(add.inputs[side]);
    const ValueId term = add.inputs[1 - side];
    const ValueId sum = add.outputs[0];
    if (producer == nullptr || program_.size(add.inputs[side]) != program_.size(sum)) return std::nullopt;
    Step step = *producer;
    step.inputs.push_back(term);
    if (producer->is(kConv2D)) {
      const Shape& images = program_.shape(producer->outputs[0]);
      if (!is_floating(program_.dtype(sum)) || images != program_.shape(sum)) return std::nullopt;
      if (program_.shape(term) != Shape{images[-1]}) return std::nullopt;
      step.op = &kFusedConv2D;
      step.attrs.emplace_back(false);
      step.outputs = add.outputs;
      return step;
    }
    std::optional<Product> product = product_of(program_, *producer);
    if (!product || product->has_addend || product->has_relu) return std::nullopt;
    if (!product->has_bias && is_bias(term, sum, product->gemm.n)) {
      product->has_bias = true;
    } else if (program_.size(term) == program_.size(sum)) {
      product->has_addend = true;
    } else {
      return std::nullopt;
    }
    return extended(std::move(step), add, *product);
  }

  std::optional<Step> with_relu(const Step& relu) const {
    const Step* producer = sole_producer(relu.inputs[0]);
    if (producer == nullptr) return std::nullopt;
    if (producer->is(kFusedConv2D) && producer->outputs[0] == relu.inputs[0]) {
      Step step = *producer;
      step.attrs.back() = true;
      step.outputs = relu.outputs;
      return step;
    }
    std::optional<Product> product = product_of(program_, *producer);
    if (!product) return std::nullopt;
    product->has_relu = true;
    return extended(*producer, relu, *product);
  }

  Program& program_;
  std::vector<int> uses_;
  Rewriter rewriter_;
};

}  // namespace

void fuse_epilogues(Program& program) { EpilogueFusion(program).run(); }

}  // namespace tapeflow
