#include "lib/trace/custom_gradient/result_uses.hpp"

#include <algorithm>
#include <array>
#include <unordered_set>

#include "lib/ops/support/op.hpp"
#include "lib/ops/support/patterns.hpp"
#include "tape/barrier.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/identity.hpp"

namespace tapeflow {
namespace {

// The forward function may be a long-running solver, whose tensors must not all be kept alive. The ops that use its
// results are few and come at its end, so only the latest entries of the log keep their tensors.
constexpr size_t kMostKeptBytes = size_t{16} << 20;
constexpr size_t kLeastKeptOps = 16;
constexpr size_t kBytesOfBookkeeping = 512;  // An estimate for one entry, apart from its tensors' values.

constexpr const char* kComputeItInBackward =
    "custom_gradient: the backward function uses a tensor that the function computed from its result, by too many ops "
    "or a stateful one, so its derivative cannot be followed; capture the result, and compute that tensor in the "
    "backward function";

constexpr const char* kCaptureTheResult =
    "custom_gradient: the backward function uses a tensor of plain numbers from which the function computed its "
    "result, so its derivative cannot be followed; capture the result instead, or make a constant outside the function";

std::vector<uint64_t> differentiable_ids(const Tensors& tensors) {
  std::vector<uint64_t> ids;
  for (const Tensor& tensor : tensors) {
    if (is_differentiable(impl(tensor).dtype)) ids.push_back(impl(tensor).id);
  }
  return ids;
}

/// The memory that an entry with these outputs keeps alive.
size_t bytes_kept_by(std::span<const Tensor> outputs) {
  if (outputs[0].is_symbolic()) return 0;  // The graph holds its nodes anyway.
  size_t bytes = kBytesOfBookkeeping;
  for (const Tensor& output : outputs) {
    if (!output.is_symbolic()) bytes += impl(output).bytes();
  }
  return bytes;
}

bool all_defined(const Tensors& tensors) {
  return std::all_of(tensors.begin(), tensors.end(), [](const Tensor& tensor) { return tensor.defined(); });
}

/// Replaces each tensor whose id is a key of `replacements`.
Tensors replaced(Tensors tensors, const std::unordered_map<uint64_t, Tensor>& replacements) {
  for (Tensor& tensor : tensors) {
    if (const auto found = replacements.find(impl(tensor).id); found != replacements.end()) tensor = found->second;
  }
  return tensors;
}

template <class Set>
bool contains_any(const Set& set, const std::vector<uint64_t>& ids) {
  return std::any_of(ids.begin(), ids.end(), [&](uint64_t id) { return set.contains(id); });
}

/// Makes the tapes throw `message` if a gradient has to pass from one of the outputs to one of the inputs.
void offer_barrier(const std::vector<uint64_t>& input_ids, const std::vector<uint64_t>& output_ids,
                   const char* message) {
  Tensors inputs;
  Tensors outputs;
  for (const uint64_t id : input_ids) inputs.push_back(stand_in_for(id));
  for (const uint64_t id : output_ids) outputs.push_back(stand_in_for(id));
  Recorder::offer(nullptr, kBarrier, inputs_of(inputs), {message}, outputs);
}

/// Whether the output has the values of the first input, in the same order.
bool only_copies(const OpDef& op) {
  const std::array copying{&patterns::identity, &patterns::stop_gradient, &patterns::cast,
                           &patterns::reshape,  &patterns::expand_dims,   &patterns::squeeze};
  return std::find(copying.begin(), copying.end(), &op) != copying.end();
}

/// Whether a cast is known to lose nothing. Element sizes tell that only between real floating dtypes.
bool is_exact_cast(DType from, DType to) {
  if (from == to) return true;
  return is_floating(from) && is_floating(to) && size_of(to) > size_of(from);
}

}  // namespace

void ResultUses::record(const OpDef& op, ListOf<Input> inputs, ListOf<Attr> attrs, std::span<const Tensor> outputs) {
  if (op.has(Trait::no_derivative) && !only_copies(op)) return;
  LoggedOp logged{.op = &op, .attrs = {attrs.begin(), attrs.end()}, .outputs = {outputs.begin(), outputs.end()}};
  for (const Input& input : inputs) logged.inputs.push_back(*input);
  logged.input_ids = differentiable_ids(logged.inputs);
  logged.output_ids = differentiable_ids(logged.outputs);
  if (logged.input_ids.empty() || logged.output_ids.empty()) return;

  logged.bytes = bytes_kept_by(outputs);
  bytes_ += logged.bytes;
  log_.push_back(std::move(logged));
  trim_oldest_entries();
}

void ResultUses::trim_oldest_entries() {
  while (bytes_ > kMostKeptBytes && log_.size() - num_trimmed_ > kLeastKeptOps) {
    LoggedOp& oldest = log_[num_trimmed_];
    ++num_trimmed_;
    bytes_ -= oldest.bytes;
    oldest = {.input_ids = std::move(oldest.input_ids), .output_ids = std::move(oldest.output_ids)};
  }
}

// Only a tensor that the function made is linked. A result that is an argument or a capture keeps its own derivative.
bool ResultUses::is_own(const Tensor& tensor) const {
  const TensorImpl& head = impl(tensor);
  return head.id > first_own_id_ && head.role == Role::value && is_differentiable(head.dtype);
}

// If a result is only a copy, a cast or a reshape of another of the function's tensors, that tensor is linked too.
ResultUses::Links ResultUses::link_results(const Tensors& results, std::span<const Tensor> outputs) const {
  Links links;
  for (size_t i = 0; i < results.size(); ++i) {
    if (is_own(results[i])) links.try_emplace(impl(results[i]).id, Link{results[i], outputs[i]});
  }

  for (auto logged = log_.rbegin(); logged != log_.rend(); ++logged) {
    if (logged->op == nullptr) break;
    const Tensor& original = logged->inputs[0];
    const auto copy = links.find(impl(logged->outputs[0]).id);
    if (copy == links.end() || !only_copies(*logged->op) || !is_own(original)) continue;

    Tensor output = reshape(cast(copy->second.output, original.dtype()), dims_of(original));
    // A narrowing cast lost digits that the backward function needs. This adds them back, and keeps the derivative.
    const bool was_narrowed = !is_exact_cast(original.dtype(), copy->second.result.dtype());
    if (was_narrowed) output = stop_gradient(original - output) + output;
    links.try_emplace(impl(original).id, Link{original, output});
  }
  return links;
}

// A result may depend on no argument or capture, as when the function computes it in plain C++. This gives the ids of
// the tensors, made directly from plain numbers, out of which such results were put together.
std::vector<uint64_t> ResultUses::plain_tensors_behind(const Links& links) const {
  std::unordered_set<uint64_t> computed;     // The outputs of all logged ops.
  std::unordered_set<uint64_t> from_inputs;  // Those of them that depend on an argument or a capture.
  for (const LoggedOp& logged : log_) {
    computed.insert(logged.output_ids.begin(), logged.output_ids.end());
    const auto is_input = [&](uint64_t id) { return id < first_own_id_ || from_inputs.contains(id); };
    if (std::none_of(logged.input_ids.begin(), logged.input_ids.end(), is_input)) continue;
    from_inputs.insert(logged.output_ids.begin(), logged.output_ids.end());
  }

  std::unordered_set<uint64_t> behind;
  for (const auto& [id, link] : links) {
    if (!from_inputs.contains(id)) behind.insert(id);
  }
  for (auto logged = log_.rbegin(); logged != log_.rend(); ++logged) {
    if (contains_any(behind, logged->output_ids)) behind.insert(logged->input_ids.begin(), logged->input_ids.end());
  }
  std::erase_if(behind, [&](uint64_t id) { return computed.contains(id) || links.contains(id); });
  return {behind.begin(), behind.end()};
}

void ResultUses::reroute(const Tensors& results, const Tensors& outputs) const {
  const Links links = link_results(results, outputs);
  const auto link_if_result = [&](uint64_t id) {
    const auto found = links.find(id);
    if (found == links.end()) return;
    Recorder::offer(nullptr, patterns::identity, {found->second.output}, {}, {&found->second.result, 1});
  };

  // Tensors of plain numbers depend on the arguments in a way that is unknown, so a gradient through them is refused.
  const std::vector<uint64_t> plain = plain_tensors_behind(links);
  if (!plain.empty()) offer_barrier(differentiable_ids(outputs), plain, kCaptureTheResult);

  std::unordered_set<uint64_t> rerouted(plain.begin(), plain.end());
  for (const auto& [id, link] : links) {
    rerouted.insert(id);
    link_if_result(id);
  }

  for (const LoggedOp& logged : log_) {
    if (!contains_any(rerouted, logged.input_ids)) continue;
    if (logged.op != nullptr) {
      Recorder::offer(nullptr, *logged.op, inputs_of(logged.inputs), logged.attrs, logged.outputs);
    } else {
      offer_barrier(logged.input_ids, logged.output_ids, kComputeItInBackward);
    }
    for (const uint64_t id : logged.output_ids) {
      rerouted.insert(id);
      link_if_result(id);  // One result may have been computed from another.
    }
  }
}

Tensors ResultUses::recompute(Tensors captures, const Tensors& results, std::span<const Tensor> outputs) const {
  std::unordered_map<uint64_t, Tensor> replacements;  // An empty handle marks a tensor that cannot be recomputed.
  for (const auto& [id, link] : link_results(results, outputs)) replacements.emplace(id, link.output);

  for (const LoggedOp& logged : log_) {
    if (!contains_any(replacements, logged.input_ids)) continue;
    const Tensors inputs = replaced(logged.inputs, replacements);
    const bool can_run_again = logged.op != nullptr && !has_effects({*logged.op, logged.attrs}) && all_defined(inputs);
    if (!can_run_again) {
      for (const uint64_t id : logged.output_ids) replacements.try_emplace(id);
      continue;
    }
    const Tensors again = execute_all(*logged.op, inputs_of(inputs), logged.attrs);
    for (size_t i = 0; i < again.size(); ++i) replacements.try_emplace(impl(logged.outputs[i]).id, again[i]);
  }

  captures = replaced(std::move(captures), replacements);
  if (!all_defined(captures)) fail("{}", kComputeItInBackward);
  return captures;
}

}  // namespace tapeflow
