#include "lib/trace/fingerprint.hpp"

#include <algorithm>

#include "lib/dispatch/hash.hpp"
#include "lib/ops/support/op.hpp"
#include "lib/ops/support/patterns.hpp"
#include "lib/trace/control/control.hpp"

namespace tapeflow {
namespace {

constexpr int64_t kMostElementsOfSmallTensor = 256;

uint64_t hash_of_control(const Control& control);

uint64_t hash_of_node(const Node& node) {
  auto hash = reinterpret_cast<uint64_t>(node.op);
  for (const Endpoint at : node.inputs) hash = hash_with(hash_with(hash, at.node), at.output);
  if (const Control* control = control_of(node.attrs)) return hash_with(hash, hash_of_control(*control));
  for (const Attr& attr : node.attrs) {
    if (attr.kind() == AttrKind::tensor) {
      hash = hash_with(hash, hash_of_values(attr.get<Tensor>()));
    } else if (attr.kind() != AttrKind::function && attr.kind() != AttrKind::tensor_list) {
      hash = hash_with(hash, hash_of(attr));
    }
  }
  return hash;
}

/// A hash of all that a loop or a branch does, with the nodes of its functions.
uint64_t hash_of_control(const Control& control) {
  uint64_t hash = control.settings_hash();
  for (const FunctionPointer& function : control.functions()) {
    for (const int node : needed_nodes(function->graph(), function->cut())) {
      hash = hash_with(hash, hash_of_node(function->graph().node(node)));
    }
  }
  return hash;
}

}  // namespace

uint64_t fingerprint_of(const Attr& function) {
  if (const Control* control = control_of({&function, 1})) return control->settings_hash();
  const Routine* routine = as_routine(function.get<CallablePointer>());
  return routine == nullptr ? 0 : routine->fingerprint();
}

bool Fingerprint::matches(const Fingerprint& other) const {
  const auto is_same = [](const LargeTensor& a, const LargeTensor& b) {
    return a.id == b.id || (a.hash && a.hash == b.hash);
  };
  return hash == other.hash && std::equal(large_tensors.begin(), large_tensors.end(), other.large_tensors.begin(),
                                          other.large_tensors.end(), is_same);
}

FingerprintRecorder::FingerprintRecorder(const Tensors& arguments) {
  for (const Tensor& argument : arguments) give_number_to(argument);
}

void FingerprintRecorder::record(const OpDef& op, ListOf<Input> inputs, ListOf<Attr> attrs,
                                 std::span<const Tensor> outputs) {
  if (&op == &patterns::gather) fingerprint_.gathers = true;
  if (is_constant(op, inputs, attrs)) return;
  add(reinterpret_cast<uintptr_t>(&op));
  for (const Input& input : inputs) add_use(*input);
  for (const Attr& attr : attrs) add_attr(attr);
  for (const Tensor& output : outputs) give_number_to(output);
}

Fingerprint FingerprintRecorder::finish(const Tensors& results) {
  for (const Tensor& result : results) add_use(result);
  return std::move(fingerprint_);
}

// An op on constants alone is left out of the fingerprint, because a later run may take its result from a cache instead
// of running it. Its result enters by its values, where it is used.
bool FingerprintRecorder::is_constant(const OpDef& op, ListOf<Input> inputs, ListOf<Attr> attrs) const {
  const auto varies = [&](const Input& input) {
    const TensorImpl& head = impl(*input);
    const bool may_get_gradient = head.role != Role::value || head.tracking != Tracking::never;
    return may_get_gradient || head.symbolic || numbers_.contains(head.id);
  };
  return behaviour(op).evaluate == nullptr && !has_effects({op, attrs}) &&
         std::none_of(inputs.begin(), inputs.end(), varies);
}

void FingerprintRecorder::add(uint64_t word) { fingerprint_.hash = hash_with(fingerprint_.hash, word); }

void FingerprintRecorder::give_number_to(const Tensor& tensor) {
  numbers_.try_emplace(impl(tensor).id, numbers_.size());
}

void FingerprintRecorder::add_use(const Tensor& tensor) {
  const TensorImpl& head = impl(tensor);
  if (const auto found = numbers_.find(head.id); found != numbers_.end()) {
    add(found->second);
  } else if (head.role != Role::value || head.symbolic) {
    add(head.id);
  } else if (head.size <= kMostElementsOfSmallTensor) {
    add(hash_of_values(tensor));
  } else {
    add_large_use(tensor);
  }
}

void FingerprintRecorder::add_large_use(const Tensor& tensor) {
  const uint64_t id = impl(tensor).id;
  const auto [entry, is_new] = large_numbers_.try_emplace(id, large_numbers_.size());
  add(~entry->second);  // The complement keeps it apart from the values of `numbers_`.
  if (!is_new) return;

  Fingerprint::LargeTensor large{.id = id, .hash = std::nullopt};
  if (id > first_own_id_) large.hash = hash_of_values(tensor);
  fingerprint_.large_tensors.push_back(large);
}

void FingerprintRecorder::add_attr(const Attr& attr) {
  if (attr.kind() == AttrKind::tensor) {
    add_use(attr.get<Tensor>());
  } else if (attr.kind() == AttrKind::tensor_list) {
    for (const Tensor& tensor : attr.get<Tensors>()) add_use(tensor);
  } else if (attr.kind() == AttrKind::function) {
    const Control* control = control_of({&attr, 1});
    add(control != nullptr ? hash_of_control(*control) : fingerprint_of(attr));
    fingerprint_.gathers = true;  // The inner function's ops are not seen here, and any of them may be a gather.
  } else {
    add(hash_of(attr));
  }
}

}  // namespace tapeflow
