#include "lib/onnx/load/ops/loop.hpp"

#include <algorithm>

#include "lib/onnx/load/model.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/context.hpp"
#include "tapeflow/graph/control_flow.hpp"
#include "tapeflow/transform/scan.hpp"

namespace tapeflow::onnx {
namespace {

constexpr size_t kFirstCarry = 2;                                  // Among the inputs of the node and of its body.
constexpr int64_t kNoCount = std::numeric_limits<int64_t>::max();  // PyTorch also gives this to a while loop.

struct Iteration {
  Value goes_on;
  Values carries;
  Values outputs;
};

// The properties that all iterations of the traced body share.
struct Invariants {
  Shapes carries;              // With -1 where an extent changes.
  Tensors empty_stacks;        // Of the outputs, with 0 for an unknown extent.
  Shapes stacks;               // With -1 for the count.
  bool keeps_shapes = true;    // Whether no carry's shape is seen to change.
  bool always_goes_on = true;  // Whether only the count ends the loop.
};

bool is_true(const Value& value) { return value.is_constant() && value.tensor().item<bool>(); }

Tensor empty_stack(const Shape& slice, DType dtype) {
  Shape shape = {0};
  for (const int64_t extent : slice) shape.push_back(std::max<int64_t>(extent, 0));
  return zeros(shape, dtype);
}

bool picks_from_sequence(const Graph& body) {
  bool picks = false;
  for_each_graph(body, [&](const Graph& graph) {
    picks = picks || std::ranges::find(graph.nodes, "SequenceAt", &Node::op) != graph.nodes.end();
  });
  return picks;
}

class LoopCall {
 public:
  LoopCall(const Call& call, const Graph& body)
      : call_(call),
        body_(body),
        count_(call.has(0) ? Extent(call.tensor(0)) : kNoCount),
        starts_(call.has(1) ? call[1] : Operand(true).tensor()) {
    for (size_t i = kFirstCarry; i < call.inputs().size(); ++i) first_.push_back(call[i]);
    if (body.outputs.size() <= first_.size()) fail("its body does not give a condition and {} carries", first_.size());
  }

  Values run() const {
    if (should_unroll()) return unrolled();
    const Invariants invariants = find_invariants();
    return suits_scan(invariants) ? as_scan() : as_while_loop(invariants);
  }

 private:
  // ONNX's sequences do not exist in a trace, so a loop that uses them is unrolled, which makes their lengths and
  // positions known.
  bool should_unroll() const {
    if (std::ranges::any_of(first_, &Value::is_sequence)) return true;
    if (!count_.is_known() || !starts_.is_constant()) return false;
    return executing_eagerly() || (!count_.is(kNoCount) && picks_from_sequence(body_));
  }

  // A scan throws if a carry changes its shape, which a carry with an unknown extent may do. So with such a carry a
  // scan is used only if there are outputs to stack, which it does in linear time.
  bool suits_scan(const Invariants& invariants) const {
    if (!call_.has(0) || !invariants.always_goes_on || !invariants.keeps_shapes) return false;
    return !invariants.stacks.empty() || std::ranges::all_of(invariants.carries, &Shape::is_fully_defined);
  }

  Iteration iterate(const Tensor& index, const Value& goes_on, const Values& carries) const {
    Values inputs = {index, goes_on};
    inputs.insert(inputs.end(), carries.begin(), carries.end());
    const Values results = call_.run(body_, inputs);
    const auto first_output = results.begin() + 1 + std::ssize(carries);
    return {results[0], Values(results.begin() + 1, first_output), Values(first_output, results.end())};
  }

  // The plain C++ loop.
  Values unrolled() const {
    Iteration now{.goes_on = starts_, .carries = first_, .outputs = {}};
    const size_t first_output = 1 + first_.size();
    std::vector<Tensors> slices(body_.outputs.size() - first_output);
    for (int64_t index = 0; index < count_.number(); ++index) {
      if (!now.goes_on.is_constant()) fail("a loop over sequences can be traced only if its count is known");
      if (!is_true(now.goes_on)) break;
      now = iterate(Extent(index).tensor(), now.goes_on, now.carries);
      for (size_t i = 0; i < slices.size(); ++i) slices[i].push_back(now.outputs[i].tensor());
    }

    Values results = now.carries;
    for (size_t i = 0; i < slices.size(); ++i) {
      const io::OnnxPort& declared = body_.declared_outputs[first_output + i];
      if (slices[i].empty() && !declared.dtype) fail("it does not iterate, and its output {} declares no type", i);
      results.emplace_back(slices[i].empty() ? empty_stack(declared.shape.value_or(Shape()), *declared.dtype)
                                             : stack(slices[i]));
    }
    return results;
  }

  // Traces the body in loops that never iterate, until the carries' shapes settle. A plan drops those loops.
  Invariants find_invariants() const {
    const Tensors first = first_.tensors();
    Invariants found;
    for (const Tensor& carry : first) found.carries.push_back(carry.shape());
    Shapes before;
    do {
      before = found.carries;
      const auto probe = [&](const Tensors& carries) {
        Values inputs(carries.begin() + 1, carries.end());
        learn_from(iterate(carries[0], Operand(true).tensor(), inputs), found);
        return carries;
      };
      while_loop([](const Tensors&) { return constant(false); }, probe, after(constant(int64_t{0}), first),
                 {.shape_invariants = after(Shape(), before)});
    } while (found.carries != before);
    found.always_goes_on = found.always_goes_on && is_true(starts_);
    return found;
  }

  static void learn_from(const Iteration& iteration, Invariants& found) {
    found.always_goes_on = is_true(iteration.goes_on);
    for (size_t i = 0; i < found.carries.size(); ++i) {
      Shape& kept = found.carries[i];
      const Shape next = iteration.carries[i].shape();
      if (next.rank() != kept.rank()) {
        fail("a traced loop cannot change the rank of a carry, from {} to {}", kept, next);
      }
      for (int axis = 0; axis < kept.rank(); ++axis) {
        if (kept.dim(axis) == Shape::kUnknown || kept.dim(axis) == next.dim(axis)) continue;
        kept.set(axis, Shape::kUnknown);
        found.keeps_shapes = false;
      }
    }
    found.empty_stacks.clear();
    found.stacks.clear();
    for (const Value& output : iteration.outputs) {
      const ScopeGuard at_once = init_scope();
      found.empty_stacks.push_back(empty_stack(output.shape(), output.dtype()));
      found.stacks.emplace_back(after(Shape::kUnknown, output.shape().to_vector()));
    }
  }

  template <class T>
  static std::vector<T> after(const T& first, std::vector<T> rest) {
    rest.insert(rest.begin(), first);
    return rest;
  }

  Values as_scan() const {
    const auto step = [&](const Tensors& carries, const Tensor& index) {
      const Iteration next = iterate(index, starts_, carries);
      return std::pair(next.carries.tensors(), next.outputs.tensors());
    };
    const auto [last, stacks] = scan(step, first_.tensors(), range(max(count_, 0).tensor()));
    Values results = last;
    results.insert(results.end(), stacks.begin(), stacks.end());
    return results;
  }

  // The loop's variables are the index, the condition, the carries and the stacks, which grow by a slice at a time.
  Values as_while_loop(const Invariants& invariants) const {
    const auto num_carries = std::ssize(first_);
    Tensors variables = after(constant(int64_t{0}), after(reshape_to(starts_.tensor(), {}), first_.tensors()));
    variables.insert(variables.end(), invariants.empty_stacks.begin(), invariants.empty_stacks.end());
    Shapes shapes = after(Shape(), after(Shape(), invariants.carries));
    shapes.insert(shapes.end(), invariants.stacks.begin(), invariants.stacks.end());

    const auto goes_on = [&](const Tensors& now) { return now[1] & (now[0] < count_.tensor()); };
    const auto step = [&](const Tensors& now) {
      const auto carries = now.begin() + kFirstCarry;
      const Iteration next = iterate(now[0], Operand(true).tensor(), Values(carries, carries + num_carries));
      Tensors results = after(now[0] + 1, after(reshape_to(next.goes_on.tensor(), {}), next.carries.tensors()));
      for (const Value& output : next.outputs) {
        // The empty stack has 0 for the extents that were not known before the first slice.
        const Tensor earlier = reshape_to(now[results.size()], after(Extent(now[0]), output.extents()));
        results.push_back(concat({earlier, expand_dims(output.tensor(), 0)}, 0));
      }
      return results;
    };
    const Tensors last = while_loop(goes_on, step, variables, {.shape_invariants = shapes});
    return {last.begin() + kFirstCarry, last.end()};
  }

  const Call& call_;
  const Graph& body_;
  Extent count_;
  Value starts_;
  Values first_;
};

}  // namespace

Values run_loop(const Call& call, const Graph& body) { return LoopCall(call, body).run(); }

}  // namespace tapeflow::onnx
