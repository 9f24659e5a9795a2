#include "lib/trace/result_uses.hpp"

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

// A long solver must not be kept whole. What it computes from its results comes at the end, and is short.
constexpr size_t kMostKeptBytes = size_t{16} << 20;
constexpr size_t kLeastKeptOps = 16;
constexpr size_t kBytesOfBookkeeping = 512;

constexpr const char* kComputeItInBackward =
    "custom_gradient: the backward function uses a tensor that the function computed from its result, by too many ops "
    "or a stateful one, so its derivative cannot be followed; capture the result, and compute that tensor in the "
    "backward function";

constexpr const char* kCaptureTheResult =
    "custom_gradient: the backward function uses a tensor of plain numbers from which the function computed its "
    "result, so its derivative cannot be followed; capture the result instead, or make a constant outside the function";

std::vector<uint64_t> floating_ids(const Tensors& tensors) {
  std::vector<uint64_t> ids;
  for (const Tensor& tensor : tensors) {
    if (is_differentiable(impl(tensor).dtype)) ids.push_back(impl(tensor).id);
  }
  return ids;
}

template <class Set>
bool contains_any(const Set& set, const std::vector<uint64_t>& ids) {
  return std::any_of(ids.begin(), ids.end(), [&](uint64_t id) { return set.contains(id); });
}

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

}  // namespace

void ResultUses::record(const OpDef& op, ListOf<Input> inputs, ListOf<Attr> attrs, std::span<const Tensor> outputs) {
  if (op.has(Trait::no_derivative) && !only_copies(op)) return;
  LoggedOp logged{&op, {}, {attrs.begin(), attrs.end()}, {outputs.begin(), outputs.end()}, {}, {}, kBytesOfBookkeeping};
  for (const Input& input : inputs) logged.inputs.push_back(*input);
  logged.input_ids = floating_ids(logged.inputs);
  logged.output_ids = floating_ids(logged.outputs);
  if (logged.input_ids.empty() || logged.output_ids.empty()) return;
  for (const Tensor& output : outputs) logged.bytes += output.is_symbolic() ? 0 : impl(output).bytes();
  if (outputs[0].is_symbolic()) logged.bytes = 0;  // The graph holds its nodes anyway.
  bytes_ += logged.bytes;
  log_.push_back(std::move(logged));

  while (bytes_ > kMostKeptBytes && log_.size() - first_whole_ > kLeastKeptOps) {
    LoggedOp& oldest = log_[first_whole_++];
    bytes_ -= oldest.bytes;
    oldest = {nullptr, {}, {}, {}, std::move(oldest.input_ids), std::move(oldest.output_ids), 0};
  }
}

// A result that is an argument or a capture stays what it is.
bool ResultUses::is_own(const Tensor& tensor) const {
  const TensorImpl& head = impl(tensor);
  return head.id > first_own_id_ && head.role == Role::value && is_differentiable(head.dtype);
}

// The tensor of which a result is a mere copy counts as a result too.
ResultUses::Links ResultUses::link_results(const Tensors& results, std::span<const Tensor> outputs) const {
  Links links;
  for (size_t i = 0; i < results.size(); ++i) {
    if (is_own(results[i])) links.try_emplace(impl(results[i]).id, Link{results[i], outputs[i]});
  }
  for (auto logged = log_.rbegin(); logged != log_.rend() && logged->op != nullptr; ++logged) {
    const Tensor& original = logged->inputs[0];
    const auto copy = links.find(impl(logged->outputs[0]).id);
    if (copy == links.end() || !only_copies(*logged->op) || !is_own(original)) continue;
    const Tensor output = reshape(cast(copy->second.output, original.dtype()), dims_of(original));
    // A narrowing cast lost digits that the backward function needs, and the graph would compute it from `output`.
    const bool was_narrowed = size_of(original.dtype()) > size_of(copy->second.result.dtype());
    links.try_emplace(impl(original).id,
                      Link{original, was_narrowed ? stop_gradient(original - output) + output : output});
  }
  return links;
}

/// If the function put a result together from plain numbers alone, the ids of the tensors that it made of those.
std::vector<uint64_t> ResultUses::plain_tensors_behind(const Links& links) const {
  std::unordered_set<uint64_t> computed;     // By an op.
  std::unordered_set<uint64_t> from_inputs;  // From an argument or a capture.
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
  const std::vector<uint64_t> plain = plain_tensors_behind(links);
  if (!plain.empty()) offer_barrier(floating_ids(outputs), plain, kCaptureTheResult);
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
  std::unordered_map<uint64_t, Tensor> replacements;  // An empty handle for what cannot be had again.
  for (const auto& [id, link] : link_results(results, outputs)) replacements.emplace(id, link.output);
  const auto replaced = [&](Tensors tensors) {
    for (Tensor& tensor : tensors) {
      if (const auto found = replacements.find(impl(tensor).id); found != replacements.end()) tensor = found->second;
    }
    return tensors;
  };
  const auto all_defined = [](const Tensors& tensors) {
    return std::all_of(tensors.begin(), tensors.end(), std::mem_fn(&Tensor::defined));
  };
  for (const LoggedOp& logged : log_) {
    if (!contains_any(replacements, logged.input_ids)) continue;
    const Tensors inputs = replaced(logged.inputs);
    if (logged.op == nullptr || has_effects({*logged.op, logged.attrs}) || !all_defined(inputs)) {
      for (const uint64_t id : logged.output_ids) replacements.try_emplace(id);
      continue;
    }
    const Tensors again = execute_all(*logged.op, inputs_of(inputs), logged.attrs);
    for (size_t i = 0; i < again.size(); ++i) replacements.try_emplace(impl(logged.outputs[i]).id, again[i]);
  }
  captures = replaced(std::move(captures));
  if (!all_defined(captures)) fail("{}", kComputeItInBackward);
  return captures;
}

}  // namespace tapeflow
