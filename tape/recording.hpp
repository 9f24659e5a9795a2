// What a tape holds: a record for each op that depends on a watched tensor, in order, with only those tensors that the
// op's gradient rules will read. A tensor is "tracked" if it is watched or is the output of a record. Each tracked
// tensor has a slot, which is its index in the arrays of a sweep.
#pragma once

#include <span>

#include "lib/core/errors/origin.hpp"
#include "lib/core/tensor_impl.hpp"
#include "tape/arena.hpp"
#include "tape/slot_table.hpp"
#include "tapeflow/extend/op_def.hpp"

namespace tapeflow {

/// An input or output of a record.
struct RecordedTensor {
  Tensor kept;  // An empty handle unless a gradient rule may read the tensor.
  const Shape* shape;
  int slot;  // Or SlotTable::kUntracked.
  DType dtype;
};

/// The tensor's shape as an int64 vector, which is right even where extents are unknown.
Tensor dims_of(const RecordedTensor& tensor);

/// One use of an op. It points into its Recording's arena, and so is cheap to copy.
struct Record {
  static constexpr int kNoNode = -1;

  const OpDef* op;
  RecordedTensor* tensors;  // The inputs, and then the outputs.
  Attr* first_attr;
  uint32_t num_inputs;
  uint32_t num_outputs;
  uint32_t num_attrs;
  int node;  // The graph node that the record was made from, or kNoNode.
  const Origin* origin = nullptr;

  std::span<RecordedTensor> inputs() const { return {tensors, num_inputs}; }
  std::span<RecordedTensor> outputs() const { return {tensors + num_inputs, num_outputs}; }
  std::span<const Attr> attrs() const { return {first_attr, num_attrs}; }

  /// Frees the kept tensors, after which the record's rules cannot run again.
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

  /// Tracks a tensor, if its dtype has gradients.
  void watch(const Tensor& tensor);
  /// Treats `alias` as the same tensor as `original`, which must be tracked.
  void watch_as(const Tensor& alias, const Tensor& original) { slots_.share(impl(alias).id, slot_of(original)); }
  int slot_of(uint64_t id) const { return slots_.find(id); }
  int slot_of(const Tensor& tensor) const { return slot_of(impl(tensor).id); }
  bool tracks(const Tensor& tensor) const { return slot_of(tensor) != SlotTable::kUntracked; }
  int num_slots() const { return slots_.size(); }

  /// Records the op and tracks its outputs, if a gradient can pass through it to a tracked input.
  /// An output that is also the output of an earlier record gets a new slot, as if it were a new tensor.
  void record(const OpDef& op, ListOf<Input> inputs, ListOf<Attr> attrs, std::span<const Tensor> outputs,
              int node = Record::kNoNode);

  size_t size() const { return records_.size(); }
  Record operator[](size_t index) const { return records_[index]; }

  static constexpr int kNoProducer = -1;
  /// The position of the record that has a slot's tensor as an output, or kNoProducer.
  int producer_of(int slot) const { return slot == SlotTable::kUntracked ? kNoProducer : producers_[slot]; }

  // These two build an excerpt of another recording, which must outlive the excerpt. The excerpt uses the other's slots
  // as its tensor ids, so `slot_of(original_slot)` translates a slot.
  void copy_record(const Record& original);
  void watch_slot(int original_slot) { track(original_slot); }

 private:
  template <class Inputs, class Attrs, class Outputs>
  [[gnu::flatten, gnu::noinline]] void append(const OpDef& op, Inputs inputs, Attrs attrs, Outputs outputs, int node);
  const Shape* keep_shape(const Shape& shape);
  int track(uint64_t id);
  int track_output(uint64_t id);
  [[gnu::noinline]] int track_output_again(uint64_t id, int slot);

  Arena arena_;
  SlotTable slots_;
  pool::Vector<Record> records_;
  pool::Vector<OriginPointer> origins_;  // Keeps the origins of the records alive.
  pool::Vector<int> input_slots_;        // Scratch space for `record`.
  pool::Vector<int> producers_;          // For each slot.
  const Shape* last_shape_ = nullptr;
};

}  // namespace tapeflow
