// `scan` and `for_loop`: checking their arguments, and making each a Loop.
#include "tapeflow/transform/scan.hpp"

#include <algorithm>

#include "lib/ops/support/extents.hpp"
#include "lib/trace/control/loop/loop.hpp"
#include "lib/trace/control/loop/loop_builder.hpp"
#include "lib/trace/mode_of_inputs.hpp"
#include "lib/transform/batch.hpp"
#include "tapeflow/array.hpp"

namespace tapeflow {
namespace {

void refuse_references(std::string_view caller, const Tensors& tensors) {
  const auto is_reference = [](const Tensor& tensor) { return impl(tensor).role != Role::value; };
  if (std::ranges::any_of(tensors, is_reference)) fail("{}: it cannot take a RefVariable; use a Variable", caller);
}

/// The number of iterations. It may replace sequences, as `common_first_extent` does.
Tensor length_of_scan(Tensors& sequences, std::optional<int64_t> given) {
  if (given && *given < 0) fail("scan: the length is {}", *given);
  for (Tensor& sequence : sequences) {
    if (sequence.rank() == 0) fail("scan: xs holds the scalar {}, which has no axis to scan along", describe(sequence));
    if (!given) continue;
    Shape shape = sequence.shape();
    if (differ(shape.dim(0), *given)) fail("scan: the length is {}, but xs holds {}", *given, describe(sequence));
    shape.set(0, *given);
    if (shape != sequence.shape()) sequence = ensure_shape(sequence, shape);
  }
  if (given) return scalar(*given, int64);
  if (sequences.empty()) fail("scan: xs holds no tensor, so give the length as an option, or use tf::for_loop");
  return common_first_extent("scan: the tensors of xs", sequences);
}

/// The plain C++ loop, in which a debugger or `item` can see each value.
LoopResult run_untraced(const LoopCall& call, int64_t count) {
  const size_t num_carries = call.carries.size();
  LoopResult result{.iterations = call.count, .carries = call.carries, .stacks = {}};
  std::vector<Tensors> outputs;
  for (int64_t iteration = 0; iteration < count; ++iteration) {
    const int64_t position = call.reverse ? count - 1 - iteration : iteration;
    Tensors arguments = result.carries;
    for (const Tensor& sequence : call.sequences) arguments.push_back(sequence(position));

    const Tensors results = call.body(arguments);
    result.carries.assign(results.begin(), results.begin() + std::ssize(call.carries));
    check_carries(call.caller, specs_of(call.carries), specs_of(result.carries));
    if (iteration == 0 && results.size() > num_carries) outputs.resize(results.size() - num_carries, Tensors(count));
    if (outputs.size() != results.size() - num_carries) fail("{}: the iterations differ in their outputs", call.caller);
    for (size_t i = 0; i < outputs.size(); ++i) outputs[i][position] = results[num_carries + i];
  }
  for (const Tensors& output : outputs) result.stacks.push_back(stack(output));
  return result;
}

LoopResult run(const LoopCall& call) {
  // Without an iteration, only a trace can tell the shapes of the outputs.
  const bool may_run_untraced = functions_run_eagerly() && current_graph() == nullptr;
  const int64_t count = may_run_untraced ? call.count.item<int64_t>() : 0;
  return count > 0 ? run_untraced(call, count) : run_loop(call);
}

}  // namespace

void detail::fail_carry_structure(const char* caller) {
  fail("{}: the body gave a carry with another number of tensors than it got, or with another value that is no tensor",
       caller);
}

detail::Scanned detail::scan(const std::function<Scanned(const Tensors&, const Tensors&)>& body, const Tensors& carry,
                             const Tensors& xs, const ScanOptions& options) {
  const Tensors inputs = joined(carry, xs);
  refuse_references("scan", inputs);
  const ModeOfInputs mode(inputs);

  LoopCall call{.caller = "scan", .count = {}, .carries = carry, .sequences = xs};
  call.count = length_of_scan(call.sequences, options.length);
  call.reverse = options.reverse;
  call.recompute = options.recompute;
  call.body = [&](const Tensors& parameters) {
    const auto first_slice = parameters.begin() + std::ssize(carry);
    const Scanned next = body(Tensors(parameters.begin(), first_slice), Tensors(first_slice, parameters.end()));
    return joined(next.carry, next.outputs);
  };
  LoopResult result = run(call);
  return {.carry = std::move(result.carries), .outputs = std::move(result.stacks)};
}

Tensors detail::for_loop(const Tensor& count, const std::function<Tensors(const Tensor&, const Tensors&)>& body,
                         const Tensors& carry, const ForLoopOptions& options) {
  const Tensors inputs = joined({count}, carry);
  refuse_references("for_loop", inputs);
  if (!kIndex.contains(count.dtype()) || count.rank() != 0) {
    fail("for_loop: the count must be an int32 or int64 scalar, not {}", describe(count));
  }
  const ModeOfInputs mode(inputs);

  // The index is the last carry. A plan drops it if the body does not use it.
  LoopCall call{.caller = "for_loop", .count = widen_indices(count), .carries = carry};
  call.carries.push_back(scalar(0, count.dtype()));
  call.recompute = options.recompute;
  call.body = [&](const Tensors& parameters) {
    const Tensor& index = parameters.back();
    Tensors next = body(index, Tensors(parameters.begin(), parameters.end() - 1));
    next.push_back(index + 1);
    return next;
  };
  Tensors last = run(call).carries;
  last.pop_back();
  return last;
}

}  // namespace tapeflow
