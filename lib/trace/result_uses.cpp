#include "lib/trace/result_uses.hpp"

#include <algorithm>
#include <unordered_set>

#include "lib/ops/op.hpp"
#include "lib/ops/patterns.hpp"
#include "tape/barrier.hpp"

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

std::vector<uint64_t> floating_ids(const Tensors& tensors) {
  std::vector<uint64_t> ids;
  for (const Tensor& tensor : tensors) {
    if (is_floating(impl(tensor).dtype)) ids.push_back(impl(tensor).id);
  }
  return ids;
}

template <class Set>
bool contains_any(const Set& set, const std::vector<uint64_t>& ids) {
  return std::any_of(ids.begin(), ids.end(), [&](uint64_t id) { return set.contains(id); });
}

void offer_barrier(const std::vector<uint64_t>& input_ids, const std::vector<uint64_t>& output_ids) {
  Tensors inputs;
  Tensors outputs;
  for (const uint64_t id : input_ids) inputs.push_back(stand_in_for(id));
  for (const uint64_t id : output_ids) outputs.push_back(stand_in_for(id));
  Recorder::offer(nullptr, kBarrier, inputs_of(inputs), {kComputeItInBackward}, outputs);
}

}  // namespace

void ResultUses::record(const OpDef& op, ListOf<Input> inputs, ListOf<Attr> attrs, std::span<const Tensor> outputs) {
  if (op.has(Trait::no_derivative)) return;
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
ResultUses::Replacements ResultUses::outputs_by_result(const Tensors& results, std::span<const Tensor> outputs) const {
  Replacements found;
  for (size_t i = 0; i < results.size(); ++i) {
    const TensorImpl& result = impl(results[i]);
    if (result.id > first_own_id_ && is_floating(result.dtype)) found.try_emplace(result.id, outputs[i]);
  }
  return found;
}

void ResultUses::reroute(const Tensors& results, const Tensors& outputs) const {
  const Replacements output_of = outputs_by_result(results, outputs);
  const auto link_if_result = [&](uint64_t id) {
    const auto found = output_of.find(id);
    if (found == output_of.end()) return;
    const auto is_it = [&](const Tensor& result) { return impl(result).id == id; };
    const Tensor& result = *std::find_if(results.begin(), results.end(), is_it);
    Recorder::offer(nullptr, patterns::identity, {found->second}, {}, {&result, 1});
  };
  std::unordered_set<uint64_t> rerouted;
  for (const uint64_t id : floating_ids(results)) {
    if (output_of.contains(id) && rerouted.insert(id).second) link_if_result(id);
  }
  for (const LoggedOp& logged : log_) {
    if (!contains_any(rerouted, logged.input_ids)) continue;
    if (logged.op != nullptr) {
      Recorder::offer(nullptr, *logged.op, inputs_of(logged.inputs), logged.attrs, logged.outputs);
    } else {
      offer_barrier(logged.input_ids, logged.output_ids);
    }
    for (const uint64_t id : logged.output_ids) {
      rerouted.insert(id);
      link_if_result(id);  // One result may have been computed from another.
    }
  }
}

Tensors ResultUses::recompute(Tensors captures, const Tensors& results, std::span<const Tensor> outputs) const {
  Replacements replacements = outputs_by_result(results, outputs);  // An empty handle for what cannot be had again.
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
