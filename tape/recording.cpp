#include "tape/recording.hpp"

#include <algorithm>
#include <memory>

#include "lib/dispatch/forward_origin.hpp"
#include "lib/dispatch/op_access.hpp"

namespace tapeflow {

Recording::~Recording() {
  for (const Record& record : records_) {
    std::destroy_n(record.tensors, record.num_inputs + record.num_outputs);
    std::destroy_n(record.first_attr, record.num_attrs);
  }
}

void Recording::watch(const Tensor& tensor) {
  if (is_floating(impl(tensor).dtype)) slots_.insert(impl(tensor).id);
}

// Neighbouring tensors mostly have one shape, and a Shape is three times the size of the rest of a RecordedTensor.
const Shape* Recording::keep_shape(const Shape& shape) {
  if (last_shape_ == nullptr || *last_shape_ != shape) last_shape_ = new (arena_.allocate<Shape>(1)) Shape(shape);
  return last_shape_;
}

void Recording::record(const OpDef& op, ListOf<Input> inputs, ListOf<Attr> attrs, std::span<const Tensor> outputs,
                       int node) {
  if (op.has(Trait::no_derivative)) return;
  if (std::none_of(outputs.begin(), outputs.end(), [](const Tensor& t) { return is_floating(impl(t).dtype); })) return;
  bool any_tracked = false;
  Reads reads = kNothing;
  input_slots_.resize(std::max(input_slots_.size(), inputs.size()));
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
  const auto add = [&](const Tensor& tensor, int slot, bool read) {
    const TensorImpl& head = impl(tensor);
    // Indices and axes are small and always read, and a symbolic tensor may be needed for its shape.
    const bool keep = read || !is_floating(head.dtype) || head.symbolic;
    new (next++) RecordedTensor{keep ? tensor : Tensor(), keep_shape(head.shape), slot, head.dtype};
  };
  for (size_t i = 0; i < inputs.size(); ++i) {
    add(*inputs[i], input_slots_[i], includes(reads, reads_input(static_cast<int>(i))));
  }
  for (const Tensor& output : outputs) {
    const int slot = is_floating(impl(output).dtype) ? slots_.insert(impl(output).id) : SlotTable::kUntracked;
    add(output, slot, includes(reads, kOutputs));
  }
  std::uninitialized_copy(attrs.begin(), attrs.end(), kept_attrs);
  records_.push_back({&op, tensors, kept_attrs, static_cast<uint32_t>(inputs.size()),
                      static_cast<uint32_t>(outputs.size()), static_cast<uint32_t>(attrs.size()), node});
  if (may_have_origin(outputs[0])) records_.back().origin = origins_.emplace_back(forward_origin(outputs[0])).get();
}

}  // namespace tapeflow
