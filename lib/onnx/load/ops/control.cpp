// If, Loop and Scan.
#include <algorithm>

#include "lib/onnx/load/model.hpp"
#include "lib/onnx/load/ops/loop.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/graph/control_flow.hpp"
#include "tapeflow/transform/scan.hpp"

namespace tapeflow::onnx {
namespace {

Translation branch(Attributes& attributes) {
  const auto if_true = attributes.required<GraphPointer>("then_branch");
  const auto if_false = attributes.required<GraphPointer>("else_branch");
  return [=](const Call& call) -> Values {
    // Exporters branch on shapes, and the branch that is not taken may then make no sense for this input.
    if (call[0].is_constant()) return call.run(call.tensor(0).item<bool>() ? *if_true : *if_false, {});
    return cond(
        call.tensor(0), [&] { return call.run(*if_true, {}).tensors(); },
        [&] { return call.run(*if_false, {}).tensors(); });
  };
}

Translation loop(Attributes& attributes) {
  return [body = attributes.required<GraphPointer>("body")](const Call& call) { return run_loop(call, *body); };
}

// An attribute of Scan with an entry for each scanned input or output, or with none if all are 0.
int64_t entry_of(const Integers& entries, size_t position, size_t count) {
  if (!entries.empty() && entries.size() != count) fail("{} needs {} entries", list_to_string(entries), count);
  return entries.empty() ? 0 : entries[position];
}

// The permutation that brings an axis to the front.
Order with_axis_first(const Value& x, int64_t axis) {
  Order order = plain_order(x.rank());
  const auto moved = order.begin() + x.axis(axis);
  std::rotate(order.begin(), moved, moved + 1);
  return order;
}

Translation scan_slices(Attributes& attributes) {
  if (attributes.opset() < 9) fail("the batch axis of opset 8");
  const auto body = attributes.required<GraphPointer>("body");
  const auto num_sequences = attributes.required<int64_t>("num_scan_inputs");
  const Integers input_axes = attributes.integers("scan_input_axes");
  const Integers input_directions = attributes.integers("scan_input_directions");
  const Integers output_axes = attributes.integers("scan_output_axes");
  const Integers output_directions = attributes.integers("scan_output_directions");
  if (num_sequences < 1 || num_sequences > std::ssize(body->inputs)) fail("num_scan_inputs = {}", num_sequences);
  const int64_t num_carries = std::ssize(body->inputs) - num_sequences;
  if (num_carries > std::ssize(body->outputs)) fail("a body that does not give all of its {} states", num_carries);

  return [=](const Call& call) {
    Tensors carries;
    for (int64_t i = 0; i < num_carries; ++i) carries.push_back(call.tensor(i));
    Tensors sequences;
    for (size_t i = 0; i + num_carries < call.inputs().size(); ++i) {
      const Value& input = call[num_carries + i];
      const size_t count = call.inputs().size() - num_carries;
      const Tensor slices = input.in_order(with_axis_first(input, entry_of(input_axes, i, count)));
      sequences.push_back(entry_of(input_directions, i, count) != 0 ? reverse(slices, {0}) : slices);
    }

    const auto step = [&](const Tensors& now, const Tensors& slices) {
      Values inputs = now;
      inputs.insert(inputs.end(), slices.begin(), slices.end());
      const Tensors outputs = call.run(*body, inputs).tensors();
      const auto first_scanned = outputs.begin() + num_carries;
      return std::pair(Tensors(outputs.begin(), first_scanned), Tensors(first_scanned, outputs.end()));
    };
    const auto [last, stacks] = scan(step, carries, sequences);

    Values results = last;
    for (size_t i = 0; i < stacks.size(); ++i) {
      const Tensor stack = entry_of(output_directions, i, stacks.size()) != 0 ? reverse(stacks[i], {0}) : stacks[i];
      results.emplace_back(stack, with_axis_first(stack, entry_of(output_axes, i, stacks.size())));
    }
    return results;
  };
}

constexpr Row kControlRows[] = {
    {"If", 1, branch, Arity::kAny, Kind::impure},
    {"Loop", {0, Arity::kAny}, loop, Arity::kAny, Kind::impure},
    {"Scan", {1, Arity::kAny}, scan_slices, Arity::kAny, Kind::impure},
};

}  // namespace

Rows control_rows() { return kControlRows; }

}  // namespace tapeflow::onnx
