// Drops steps that do nothing, and rewrites the various forms of sums and matrix products as AddV2 and MatMul, which
// are the forms that later passes look for.
#include <algorithm>

#include "lib/dispatch/elementwise.hpp"
#include "lib/ops/support/patterns.hpp"
#include "lib/plan/passes/passes.hpp"
#include "lib/plan/passes/rewriter.hpp"
#include "tapeflow/operand.hpp"

namespace tapeflow {
namespace {

// The positions of an input and of attributes.
constexpr int kFillValueInput = 1;
constexpr int kBiasAddDataFormat = 0;
constexpr int kBatchMatMulTransposeA = 0;

class Simplifier {
 public:
  explicit Simplifier(Program& program) : program_(program), rewriter_(program) {}

  void run() {
    rewriter_.run([&](Step& step) {
      if (step.kind == Step::Kind::alias) {
        simplify_alias(std::move(step));
      } else if (step.is(patterns::add_n) && step.inputs.size() > 1) {
        emit_additions(step);
      } else if (step.is(patterns::batch_matmul) && is_batch_times_one_matrix(step)) {
        emit_stacked_product(step);
      } else if (const ValueId chosen = constant_choice(step); chosen != kNoValue) {
        rewriter_.replace(step.outputs[0], chosen);
      } else {
        simplify_arithmetic(std::move(step));
      }
    });
  }

 private:
  void simplify_alias(Step&& alias) {
    if (program_.shape(alias.inputs[0]) == program_.shape(alias.outputs[0])) {
      rewriter_.replace(alias.outputs[0], alias.inputs[0]);
      return;
    }
    alias.inputs.resize(1);  // The other inputs only determined the output's shape, which is now known.
    rewriter_.emit(std::move(alias));
  }

  void emit_additions(const Step& add_n) {
    ValueId sum = add_n.inputs[0];
    for (size_t term = 1; term < add_n.inputs.size(); ++term) {
      const bool is_last = term + 1 == add_n.inputs.size();
      const ValueId next = is_last ? add_n.outputs[0] : program_.add_value(program_.dtype(sum), program_.shape(sum));
      rewriter_.emit({.op = &patterns::add,
                      .inputs = {sum, add_n.inputs[term]},
                      .outputs = {next},
                      .provenance = add_n.provenance});
      sum = next;
    }
  }

  bool is_batch_times_one_matrix(const Step& step) const {
    return program_.shape(step.inputs[1]).rank() == 2 && !step.attrs[kBatchMatMulTransposeA].get<bool>() &&
           program_.size(step.inputs[0]) > 0;
  }

  /// A batch of matrices times one matrix is a single product, with the rows of the whole batch as its left operand.
  void emit_stacked_product(const Step& step) {
    const ValueId batch = step.inputs[0];
    const ValueId output = step.outputs[0];
    const int64_t inner = program_.shape(batch)[-1];
    const int64_t rows = program_.size(batch) / inner;
    const int64_t columns = program_.shape(output)[-1];
    const ValueId stacked = program_.add_value(program_.dtype(output), {rows, inner});
    const ValueId product = program_.add_value(program_.dtype(output), {rows, columns});

    emit_reshape(step, batch, stacked);
    rewriter_.emit({.op = &patterns::matmul,
                    .inputs = {stacked, step.inputs[1]},
                    .outputs = {product},
                    .attrs = step.attrs,
                    .provenance = step.provenance});
    emit_reshape(step, product, output);
  }

  /// The input that a SelectV2 gives whole because its condition is one constant, or kNoValue. A test of a size that
  /// the trace did not know leads to such steps.
  ValueId constant_choice(const Step& step) const {
    if (!step.is(patterns::select)) return kNoValue;
    const ValueId condition = step.inputs[0];
    if (!program_.is_constant(condition) || program_.size(condition) != 1) return kNoValue;
    const ValueId chosen = step.inputs[is_all_ones(condition) ? 1 : 2];
    return program_.shape(chosen) == program_.shape(step.outputs[0]) ? chosen : kNoValue;
  }

  void emit_reshape(const Step& replaced, ValueId from, ValueId to) {
    rewriter_.emit({.op = replaced.op,
                    .kind = Step::Kind::alias,
                    .inputs = {from},
                    .outputs = {to},
                    .provenance = replaced.provenance});
  }

  /// Rewrites a channels-last BiasAdd as AddV2, skips needless broadcasts, and drops a multiplication by ones. Any
  /// other step is emitted as it is.
  void simplify_arithmetic(Step&& step) {
    if (step.is(patterns::bias_add) && step.attrs[kBiasAddDataFormat].get<std::string>() == "NHWC") {
      step.op = &patterns::add;
      step.attrs.clear();
    }
    if (step.is_plain_kernel() && is_elementwise(*step.op) && behaviour(*step.op).shape == broadcast_inputs) {
      if (compute_before_broadcast(step)) return;
      skip_broadcasts(step);
    }

    const ValueId factor = factor_multiplied_by_ones(step);
    if (factor != kNoValue) {
      rewriter_.replace(step.outputs[0], factor);
    } else {
      rewriter_.emit(std::move(step));
    }
  }

  /// If a BroadcastTo or a Fill produced the value, its input. Otherwise the value itself.
  ValueId before_broadcast(ValueId value) const {
    const Step* producer = rewriter_.producer(value);
    if (producer != nullptr && producer->is(patterns::broadcast_to)) return producer->inputs[0];
    if (producer != nullptr && producer->is(patterns::fill)) return producer->inputs[kFillValueInput];
    return value;
  }

  /// An elementwise op broadcasts by itself, so it can skip a broadcast as long as its output keeps its shape.
  void skip_broadcasts(Step& step) const {
    for (ValueId& input : step.inputs) {
      const ValueId broadcast = input;
      input = before_broadcast(broadcast);
      if (input != broadcast && joint_shape(step.inputs) != program_.shape(step.outputs[0])) input = broadcast;
    }
  }

  /// If an elementwise step would compute the same value many times, computes it once and broadcasts the result.
  /// Returns whether it did.
  bool compute_before_broadcast(const Step& step) {
    const auto is_broadcast = [&](ValueId input) { return before_broadcast(input) != input; };
    if (std::ranges::none_of(step.inputs, is_broadcast)) return false;
    Step narrow = step;
    for (ValueId& input : narrow.inputs) input = before_broadcast(input);
    const Shape shape = joint_shape(narrow.inputs);
    const ValueId output = step.outputs[0];
    if (shape.num_elements() >= program_.size(output)) return false;

    narrow.outputs = {program_.add_value(program_.dtype(output), shape)};
    ValueId result = factor_multiplied_by_ones(narrow);
    if (result == kNoValue) {
      result = narrow.outputs[0];
      rewriter_.emit(std::move(narrow));
    }
    const ValueId dims = program_.add_constant(IntList(program_.shape(output)).tensor());
    rewriter_.emit(
        {.op = &patterns::broadcast_to, .inputs = {result, dims}, .outputs = {output}, .provenance = step.provenance});
    return true;
  }

  Shape joint_shape(const std::vector<ValueId>& values) const {
    Shape shape;
    for (const ValueId value : values) shape = broadcast_shapes(shape, program_.shape(value));
    return shape;
  }

  /// The x of a step that computes x * 1 in the shape of x, or kNoValue. A gradient's default seed leads to such steps.
  ValueId factor_multiplied_by_ones(const Step& step) const {
    if (!step.is(patterns::multiply)) return kNoValue;
    const ValueId a = step.inputs[0];
    const ValueId b = step.inputs[1];
    const Shape& shape = program_.shape(step.outputs[0]);
    if (program_.shape(b) == shape && is_all_ones(a)) return b;
    if (program_.shape(a) == shape && is_all_ones(b)) return a;
    return kNoValue;
  }

  bool is_all_ones(ValueId value) const {
    if (!program_.is_constant(value)) return false;
    return visit_dtype(program_.dtype(value), [&]<class T>() {
      const Values<T> elements = program_.values[value].values<T>();
      return std::all_of(elements.begin(), elements.end(), [](T element) { return element == T{1}; });
    });
  }

  Program& program_;
  Rewriter rewriter_;
};

}  // namespace

void simplify(Program& program) { Simplifier(program).run(); }

}  // namespace tapeflow
