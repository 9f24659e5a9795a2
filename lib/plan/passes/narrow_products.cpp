// Computes only the columns of a product that are used.
//
// The gradient of matmul(concat(x, h), w) is matmul(dy, transpose(w)), split into the parts for x and for h. If x is
// data, as in a recurrent cell, its part is never used. The parts that are used come from some rows of w alone.
#include <algorithm>
#include <optional>

#include "lib/ops/support/op.hpp"
#include "lib/ops/support/patterns.hpp"
#include "lib/plan/passes/passes.hpp"
#include "lib/plan/passes/rewriter.hpp"

namespace tapeflow {
namespace {

constexpr int kTransposeB = 1;

class ProductNarrower {
 public:
  explicit ProductNarrower(Program& program)
      : program_(program), use_counts_(ValueUses(program).count), rewriter_(program) {}

  void run() {
    rewriter_.run([&](Step& step) {
      if (const std::optional<Step> product = product_split_by(step)) {
        emit_used_parts(*product, step);
      } else {
        rewriter_.emit(std::move(step));
      }
    });
  }

 private:
  /// The product by a transposed matrix whose columns the step splits, if it drops some that nothing else uses.
  std::optional<Step> product_split_by(const Step& split) const {
    if (!split.is(patterns::split_v) || use_counts_[split.inputs[0]] != 1) return std::nullopt;
    const Step* product = rewriter_.producer(split.inputs[0]);
    if (product == nullptr || !product->is(patterns::matmul) || !product->attrs[kTransposeB].get<bool>()) {
      return std::nullopt;
    }
    const auto axis = program_.values[split.inputs[patterns::kSplitVAxisInput]].item<int64_t>();
    const bool drops_part = std::ranges::any_of(split.outputs, [&](ValueId part) { return use_counts_[part] == 0; });
    if (normalize_axis(axis, 2) != 1 || !drops_part) return std::nullopt;
    return *product;
  }

  void emit_used_parts(const Step& product, const Step& split) {
    const ValueId weights = product.inputs[1];
    Step split_weights = split;
    split_weights.inputs[0] = weights;
    split_weights.inputs[patterns::kSplitVAxisInput] = program_.add_constant(scalar(0, int32));
    for (ValueId& part : split_weights.outputs) {
      part = program_.add_value(program_.dtype(weights), {program_.shape(part)[1], program_.shape(weights)[1]});
    }
    const std::vector<ValueId> weight_parts = split_weights.outputs;
    rewriter_.emit(std::move(split_weights));

    for (size_t i = 0; i < weight_parts.size(); ++i) {
      Step narrow = product;
      narrow.inputs[1] = weight_parts[i];
      narrow.outputs = {split.outputs[i]};
      rewriter_.emit(std::move(narrow));
    }
  }

  Program& program_;
  std::vector<int> use_counts_;
  Rewriter rewriter_;
};

}  // namespace

void narrow_products(Program& program) {
  if (has_step(program, patterns::split_v)) ProductNarrower(program).run();
}

}  // namespace tapeflow
