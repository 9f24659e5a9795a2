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

void Recording::record(const OpDef& op, ListOf<Input> inputs, ListOf<Attr> attrs, std::span<const Tensor> outputs,
                       int node) {
  if (op.has(Trait::no_derivative)) return;
  // Most ops have one or two inputs, one output and no attributes. With those numbers known, a record is twice as fast.
  const bool is_simple = outputs.size() == 1 && attrs.empty();
  if (is_simple && inputs.size() == 1) {
    append(op, inputs.first<1>(), std::span<const Attr, 0>(), outputs.first<1>(), node);
  } else if (is_simple && inputs.size() == 2) {
    append(op, inputs.first<2>(), std::span<const Attr, 0>(), outputs.first<1>(), node);
  } else {
    append(op, inputs, attrs, outputs, node);
  }
}

template <class Inputs, class Attrs, class Outputs>
void Recording::append(const OpDef& op, Inputs inputs, Attrs attrs, Outputs outputs, int node) {
  if (!any_is_differentiable(outputs)) return;

  bool any_tracked = false;
  Reads reads = kNothing;
  const size_t num_inputs = inputs.size();
  if (input_slots_.size() < num_inputs) input_slots_.resize(num_inputs);
#pragma GCC unroll 2
  for (size_t i = 0; i < num_inputs; ++i) {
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
#pragma GCC unroll 2
  for (size_t i = 0; i < num_inputs; ++i) {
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

  // The fields are written in place: copying a struct that was just written would stall the CPU.
  Record& record = records_.emplace_back();
  record.op = &op;
  record.tensors = tensors;
  record.first_attr = kept_attrs;
  record.num_inputs = static_cast<uint32_t>(num_inputs);
  record.num_outputs = static_cast<uint32_t>(outputs.size());
  record.num_attrs = static_cast<uint32_t>(attrs.size());
  record.node = node;
  if (may_have_origin(outputs[0])) {
    origins_.push_back(forward_origin(outputs[0]));
    record.origin = origins_.back().get();
  }
}

}  // namespace tapeflow
