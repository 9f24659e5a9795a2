#include "tape/recording.hpp"

#include <algorithm>
#include <memory>

#include "lib/dispatch/forward_origin.hpp"
#include "lib/dispatch/op_access.hpp"
#include "lib/ops/support/op.hpp"

namespace tapeflow {
namespace {

bool any_is_differentiable(std::span<const Tensor> tensors) {
  for (const Tensor& tensor : tensors) {
    if (is_differentiable(impl(tensor).dtype)) return true;
  }
  return false;
}

}  // namespace

Tensor dims_of(const RecordedTensor& tensor) {
  return tensor.shape->is_fully_defined() ? IntList(*tensor.shape).tensor() : dims_of(tensor.kept);
}

Recording::~Recording() {
  for (const Record& record : records_) {
    std::destroy_n(record.tensors, record.num_inputs + record.num_outputs);
    std::destroy_n(record.first_attr, record.num_attrs);
  }
}

void Recording::watch(const Tensor& tensor) {
  TensorImpl& head = impl(tensor);
  if (!is_differentiable(head.dtype)) return;
  head.tracking.store(Tracking::watched, std::memory_order_relaxed);
  track(head.id);
}

int Recording::track(uint64_t id) {
  const int slot = slots_.insert(id);
  if (slot == std::ssize(producers_)) producers_.push_back(kNoProducer);
  return slot;
}

/// Tracks an output of the record that is appended next, and gives its slot.
int Recording::track_output(uint64_t id) {
  const auto producer = static_cast<int>(records_.size());
  const int slots_before = slots_.size();
  const int slot = slots_.insert(id);
  if (slot < slots_before) return track_output_again(id, slot);
  producers_.push_back(producer);
  return slot;
}

/// The same for an output that already has a slot.
int Recording::track_output_again(uint64_t id, int slot) {
  const auto producer = static_cast<int>(records_.size());
  if (producers_[slot] == kNoProducer) {
    producers_[slot] = producer;  // A source in the middle of a graph is watched before its node is recorded.
    return slot;
  }
  producers_.push_back(producer);
  return slots_.renumber(id);
}

void Recording::copy_record(const Record& original) {
  const size_t num_tensors = original.num_inputs + original.num_outputs;
  Record copy = original;
  copy.tensors = arena_.allocate<RecordedTensor>(num_tensors);
  std::uninitialized_copy_n(original.tensors, num_tensors, copy.tensors);
  copy.first_attr = arena_.allocate<Attr>(original.num_attrs);
  std::uninitialized_copy_n(original.first_attr, original.num_attrs, copy.first_attr);

  for (RecordedTensor& input : copy.inputs()) {
    if (input.slot != SlotTable::kUntracked) input.slot = slot_of(input.slot);
  }
  for (RecordedTensor& output : copy.outputs()) {
    if (output.slot != SlotTable::kUntracked) output.slot = track_output(output.slot);
  }
  records_.push_back(copy);
}

// Consecutive tensors mostly have equal shapes, and then share one stored Shape. That matters because a Shape is three
// times the size of a RecordedTensor.
const Shape* Recording::keep_shape(const Shape& shape) {
  if (last_shape_ == nullptr || *last_shape_ != shape) last_shape_ = new (arena_.allocate<Shape>(1)) Shape(shape);
  return last_shape_;
}

[[gnu::flatten]] void Recording::record(const OpDef& op, ListOf<Input> inputs, ListOf<Attr> attrs,
                                        std::span<const Tensor> outputs, int node) {
  if (op.has(Trait::no_derivative)) return;
  if (!any_is_differentiable(outputs)) return;

  bool any_tracked = false;
  Reads reads = kNothing;
  if (input_slots_.size() < inputs.size()) input_slots_.resize(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    input_slots_[i] = slot_of(*inputs[i]);
    if (input_slots_[i] == SlotTable::kUntracked) continue;
    any_tracked = true;
    reads = reads | reads_of(op, i);
  }
  if (!any_tracked) return;

  auto* tensors = arena_.allocate<RecordedTensor>(inputs.size() + outputs.size());
  auto* kept_attrs = arena_.allocate<Attr>(attrs.size());
  RecordedTensor* next = tensors;
  const auto add = [&](const Tensor& tensor, int slot, bool is_read) {
    const TensorImpl& head = impl(tensor);
    // Indices and axes are small and always read, and a symbolic tensor may be needed for its shape.
    const bool keep = is_read || !is_differentiable(head.dtype) || head.symbolic;
    new (next) RecordedTensor{
        .kept = keep ? tensor : Tensor(), .shape = keep_shape(head.shape), .slot = slot, .dtype = head.dtype};
    ++next;
  };
  for (size_t i = 0; i < inputs.size(); ++i) {
    add(*inputs[i], input_slots_[i], includes(reads, reads_input(static_cast<int>(i))));
  }
  for (const Tensor& output : outputs) {
    TensorImpl& head = impl(output);
    if (head.tracking.load(std::memory_order_relaxed) == Tracking::never) {
      head.tracking.store(Tracking::as_result, std::memory_order_relaxed);
    }
    const int slot = is_differentiable(head.dtype) ? track_output(head.id) : SlotTable::kUntracked;
    add(output, slot, includes(reads, kOutputs));
  }
  std::uninitialized_copy(attrs.begin(), attrs.end(), kept_attrs);

  records_.push_back({.op = &op,
                      .tensors = tensors,
                      .first_attr = kept_attrs,
                      .num_inputs = static_cast<uint32_t>(inputs.size()),
                      .num_outputs = static_cast<uint32_t>(outputs.size()),
                      .num_attrs = static_cast<uint32_t>(attrs.size()),
                      .node = node});
  if (may_have_origin(outputs[0])) {
    origins_.push_back(forward_origin(outputs[0]));
    records_.back().origin = origins_.back().get();
  }
}

}  // namespace tapeflow
