// Drops steps that do nothing, and writes the several forms of a sum or a product in the one that other passes know.
#include <algorithm>

#include "lib/dispatch/elementwise.hpp"
#include "lib/ops/support/patterns.hpp"
#include "lib/plan/passes/passes.hpp"
#include "lib/plan/passes/rewriter.hpp"

namespace tapeflow {
namespace {

class Simplifier {
 public:
  explicit Simplifier(Program& program) : program_(program), rewriter_(program) {}

  void run() {
    rewriter_.run([&](Step& step) {
      if (step.kind == Step::Kind::alias && program_.shape(step.inputs[0]) == program_.shape(step.outputs[0])) {
        return rewriter_.replace(step.outputs[0], step.inputs[0]);
      }
      if (step.kind == Step::Kind::alias) step.inputs.resize(1);
      if (step.is(patterns::add_n) && step.inputs.size() > 1) return emit_additions(step);
      if (step.is(patterns::batch_matmul) && has_one_right_matrix(step)) return emit_stacked_product(step);
      if (step.is(patterns::bias_add) && step.attrs[0].get<std::string>() == "NHWC") {
        step.op = &patterns::add;
        step.attrs.clear();
      }
      if (step.is_plain_kernel() && is_elementwise(*step.op) && behaviour(*step.op).shape == broadcast_inputs) {
        skip_broadcasts(step);
      }
      if (const ValueId factor = factor_beside_ones(step); factor >= 0)
        return rewriter_.replace(step.outputs[0], factor);
      rewriter_.emit(std::move(step));
    });
  }

 private:
  void emit_additions(const Step& step) {
    ValueId sum = step.inputs[0];
    for (size_t term = 1; term < step.inputs.size(); ++term) {
      const bool last = term + 1 == step.inputs.size();
      const ValueId next = last ? step.outputs[0] : program_.add_value(program_.dtype(sum), program_.shape(sum));
      rewriter_.emit({.op = &patterns::add, .inputs = {sum, step.inputs[term]}, .outputs = {next}, .node = step.node});
      sum = next;
    }
  }

  bool has_one_right_matrix(const Step& step) const {
    return program_.shape(step.inputs[1]).rank() == 2 && !step.attrs[0].get<bool>() &&
           program_.size(step.inputs[0]) > 0;
  }

  // A batch of matrices times one matrix is their rows, stacked, times that matrix.
  void emit_stacked_product(const Step& step) {
    const DType dtype = program_.dtype(step.outputs[0]);
    const int64_t inner = program_.shape(step.inputs[0])[-1];
    const int64_t rows = program_.size(step.inputs[0]) / inner;
    const ValueId stacked = program_.add_value(dtype, {rows, inner});
    const ValueId product = program_.add_value(dtype, {rows, program_.shape(step.outputs[0])[-1]});
    rewriter_.emit({step.op, Step::Kind::alias, {step.inputs[0]}, {stacked}, {}, step.node});
    rewriter_.emit(
        {&patterns::matmul, Step::Kind::kernel, {stacked, step.inputs[1]}, {product}, step.attrs, step.node});
    rewriter_.emit({step.op, Step::Kind::alias, {product}, step.outputs, {}, step.node});
  }

  // An elementwise op broadcasts by itself, so long as some input still gives the output its shape.
  void skip_broadcasts(Step& step) const {
    for (ValueId& input : step.inputs) {
      const Step* producer = rewriter_.producer(input);
      if (producer == nullptr || !producer->is(patterns::broadcast_to)) continue;
      const ValueId wide = std::exchange(input, producer->inputs[0]);
      Shape shape;
      for (const ValueId other : step.inputs) shape = broadcast_shapes(shape, program_.shape(other));
      if (shape != program_.shape(step.outputs[0])) input = wide;
    }
  }

  // Seeds of ones make such products.
  ValueId factor_beside_ones(const Step& step) const {
    for (int side = 0; side < 2 && step.is(patterns::multiply); ++side) {
      const ValueId factor = step.inputs[1 - side];
      if (!program_.is_constant(step.inputs[side]) || program_.shape(factor) != program_.shape(step.outputs[0]))
        continue;
      const bool ones = visit_dtype(program_.dtype(factor), [&]<class T>() {
        const Values<T> values = program_.values[step.inputs[side]].values<T>();
        return std::all_of(values.begin(), values.end(), [](T value) { return value == T{1}; });
      });
      if (ones) return factor;
    }
    return -1;
  }

  Program& program_;
  Rewriter rewriter_;
};

}  // namespace

void simplify(Program& program) { Simplifier(program).run(); }

}  // namespace tapeflow
