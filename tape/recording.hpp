// The ops that depend on watched tensors, in order, each with only what its gradient will read.
#pragma once

#include <span>

#include "lib/core/errors/origin.hpp"
#include "lib/core/tensor_impl.hpp"
#include "tape/arena.hpp"
#include "tape/slot_table.hpp"
#include "tapeflow/extend/op_def.hpp"

namespace tapeflow {

struct RecordedTensor {
  Tensor kept;  // An empty handle unless a rule reads it.
  const Shape* shape;
  int slot;
  DType dtype;
};

/// Its shape as an int64 vector, which is right even where extents are unknown.
Tensor dims_of(const RecordedTensor& tensor);

struct Record {
  const OpDef* op;
  RecordedTensor* tensors;
  Attr* first_attr;
  uint32_t num_inputs;
  uint32_t num_outputs;
  uint32_t num_attrs;
  int node;  // Where it came from, if it was taken from a graph.
  const Origin* origin = nullptr;

  std::span<RecordedTensor> inputs() const { return {tensors, num_inputs}; }
  std::span<RecordedTensor> outputs() const { return {tensors + num_inputs, num_outputs}; }
  std::span<const Attr> attrs() const { return {first_attr, num_attrs}; }

  /// Lets go of the tensors that it kept.
  void release() const {
    for (RecordedTensor& tensor : std::span(tensors, num_inputs + num_outputs)) {
      if (tensor.kept.defined()) tensor.kept = Tensor();
    }
  }
};

class Recording {
 public:
  Recording() = default;
  Recording(const Recording&) = delete;
  ~Recording();

  /// Tracks a tensor, if it is floating.
  void watch(const Tensor& tensor);
  /// Takes `alias` for the same tensor as the tracked `original`.
  void watch_as(const Tensor& alias, const Tensor& original) { slots_.share(impl(alias).id, slot_of(original)); }
  int slot_of(uint64_t id) const { return slots_.find(id); }
  int slot_of(const Tensor& tensor) const { return slot_of(impl(tensor).id); }
  bool tracks(const Tensor& tensor) const { return slot_of(tensor) != SlotTable::kUntracked; }
  int num_slots() const { return slots_.size(); }

  /// Keeps the op if a gradient can pass through it to a tracked input, and then tracks its outputs.
  /// An output that an earlier record gave counts as a new tensor from here on.
  void record(const OpDef& op, ListOf<Input> inputs, ListOf<Attr> attrs, std::span<const Tensor> outputs,
              int node = -1);

  size_t size() const { return records_.size(); }
  Record operator[](size_t index) const { return records_[index]; }

  /// The position of the record that gave a slot's tensor.
  static constexpr int kNoProducer = -1;
  int producer_of(int slot) const { return slot == SlotTable::kUntracked ? kNoProducer : producers_[slot]; }

  /// Appends a record of another recording, which must outlive this one. Its slots there are the ids here.
  void copy_record(const Record& original);
  /// Tracks a slot of that recording.
  void watch_slot(int original_slot) { track(original_slot); }

 private:
  const Shape* keep_shape(const Shape& shape);
  int track(uint64_t id);
  int track_output(uint64_t id);
  [[gnu::noinline]] int track_output_again(uint64_t id, int slot);

  Arena arena_;
  SlotTable slots_;
  pool::Vector<Record> records_;
  pool::Vector<OriginPointer> origins_;  // Keeps those of the records alive.
  pool::Vector<int> input_slots_;
  pool::Vector<int> producers_;  // For each slot.
  const Shape* last_shape_ = nullptr;
};

}  // namespace tapeflow
