#include "lib/trace/fingerprint.hpp"

#include <algorithm>

#include "lib/dispatch/hash.hpp"
#include "lib/ops/patterns.hpp"
#include "lib/trace/call.hpp"

namespace tapeflow {
namespace {

constexpr int64_t kMostElementsOfSmallTensor = 256;

}  // namespace

bool Fingerprint::matches(const Fingerprint& other) const {
  const auto is_same = [](const LargeTensor& a, const LargeTensor& b) {
    return a.id == b.id || (a.hash && a.hash == b.hash);
  };
  return hash == other.hash && std::equal(large_tensors.begin(), large_tensors.end(), other.large_tensors.begin(),
                                          other.large_tensors.end(), is_same);
}

FingerprintRecorder::FingerprintRecorder(const Tensors& arguments) {
  for (const Tensor& argument : arguments) number(argument);
}

void FingerprintRecorder::record(const OpDef& op, ListOf<Input> inputs, ListOf<Attr> attrs,
                                 std::span<const Tensor> outputs) {
  add(reinterpret_cast<uintptr_t>(&op));
  if (&op == &patterns::gather) fingerprint_.gathers = true;
  for (const Input& input : inputs) add_use(*input);
  for (const Attr& attr : attrs) add_attr(attr);
  for (const Tensor& output : outputs) number(output);
}

Fingerprint FingerprintRecorder::finish(const Tensors& results) {
  for (const Tensor& result : results) add_use(result);
  return std::move(fingerprint_);
}

void FingerprintRecorder::add(uint64_t word) { fingerprint_.hash = hash_with(fingerprint_.hash, word); }

void FingerprintRecorder::number(const Tensor& tensor) { numbers_.try_emplace(impl(tensor).id, numbers_.size()); }

void FingerprintRecorder::add_use(const Tensor& tensor) {
  const TensorImpl& head = impl(tensor);
  if (const auto found = numbers_.find(head.id); found != numbers_.end()) return add(found->second);
  if (head.role != Role::value || head.symbolic) return add(head.id);
  if (head.size <= kMostElementsOfSmallTensor) return add(hash_of_values(tensor));
  const bool is_own = head.id > first_own_id_;
  fingerprint_.large_tensors.push_back({head.id, is_own ? std::optional(hash_of_values(tensor)) : std::nullopt});
  number(tensor);
}

void FingerprintRecorder::add_attr(const Attr& attr) {
  if (attr.kind() == AttrKind::tensor) {
    add_use(attr.get<Tensor>());
  } else if (attr.kind() == AttrKind::tensor_list) {
    for (const Tensor& tensor : attr.get<Tensors>()) add_use(tensor);
  } else if (attr.kind() == AttrKind::function) {
    const auto* routine = dynamic_cast<const Routine*>(attr.get<CallablePointer>().get());
    add(routine == nullptr ? 0 : routine->fingerprint());
    fingerprint_.gathers = true;  // For all that is known here.
  } else {
    add(hash_of(attr));
  }
}

}  // namespace tapeflow
