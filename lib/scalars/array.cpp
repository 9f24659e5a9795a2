#include "lib/scalars/array.hpp"

#include "lib/core/tensor_impl.hpp"
#include "lib/scalars/builder.hpp"

namespace tapeflow::scalars {

Array::Array(Builder& builder, DType dtype, int64_t size)
    : builder_(builder), dtype_(dtype), size_(size), depth_(builder.depth()) {}

Array::Array(Builder& builder, const Address& home, int64_t size, Status status)
    : builder_(builder),
      dtype_(builder.code().buffers[home.buffer].dtype),
      size_(size),
      status_(status),
      depth_(builder.depth()),
      home_(home),
      is_in_memory_(status != Status::unwritten) {}

std::optional<int> Array::buffer() const { return home_ ? std::optional(home_->buffer) : std::nullopt; }

/// Whether the array is computed inside the loop over lanes that is being written.
bool Array::is_in_lanes() const { return builder_.is_in_lanes() && depth_ == builder_.depth(); }

// The array must look like [outer, lanes, stride], and the index must stay in one lane.
void Array::note_access_in_lanes(const Position& index) {
  const int64_t stride = index.scale_of(builder_.lane());
  const int64_t lanes = builder_.lane_count();
  const bool is_regular =
      stride > 0 && index.terms.size() == 1 && size_ % (lanes * stride) == 0 && index.constant / stride % lanes == 0;
  const bool agrees = lane_stride_ == 0 || lane_stride_ == stride;
  lane_stride_ = is_regular && agrees ? stride : kIrregular;
  if (lane_stride_ == kIrregular && is_in_lanes()) builder_.decline();
}

Scalar Array::held_at(int64_t position) {
  const auto found = held_.find(position);
  if (found != held_.end()) return {builder_, found->second};
  builder_.decline();
  return builder_.constant(0, dtype_);
}

Scalar Array::at(const Position& index) {
  if (builder_.is_in_lanes()) note_access_in_lanes(index);
  if (is_in_lanes()) return held_at(index.constant);

  if (index.is_constant()) {
    // A check that fails at run time can be followed by a read out of range, which then never runs.
    if (index.constant < 0 || index.constant >= size_) return builder_.constant(0, dtype_);
    const bool may_change_in_loop = status_ != Status::complete && builder_.depth() > depth_;
    if (is_in_registers() && !may_change_in_loop) return held_at(index.constant);

    const Address element = address_of(index);
    const Buffer& buffer = builder_.code().buffers[element.buffer];
    if (buffer.kind == Buffer::Kind::constant && element.index.is_constant()) {
      const auto* elements = static_cast<const std::byte*>(impl(buffer.tensor).data);
      return builder_.constant_at(elements + element.index.constant * size_of(dtype_), dtype_);
    }
  }
  const Address element = address_of(index);
  return status_ == Status::complete ? builder_.load_unchanging(*this, element, depth_) : builder_.load(element);
}

void Array::set(const Position& index, Scalar value) {
  if (builder_.is_in_lanes() && status_ == Status::unwritten) {
    depth_ = builder_.depth();
    note_access_in_lanes(index);
    held_[index.constant] = value.number();
    return;
  }
  if (builder_.is_in_lanes()) builder_.decline();
  if (index.is_constant() && (index.constant < 0 || index.constant >= size_)) return;  // As in `at`.

  if (status_ == Status::unwritten && index.is_constant() && builder_.depth() == depth_) {
    held_[index.constant] = value.number();
  } else {
    builder_.store(address_of(index), value, builder_.depth());
  }
}

void Array::complete() {
  if (status_ != Status::complete && is_floating(dtype_) && held_.size() > 1 && !builder_.is_in_lanes()) {
    std::vector<Register>& elements = builder_.code_.tensors.emplace_back();
    for (const auto& [position, number] : held_) elements.push_back(number);
  }
  status_ = Status::complete;
}

const Address& Array::home() {
  if (!home_) {
    const Buffer local{.kind = Buffer::Kind::local, .dtype = dtype_, .size = size_, .depth = depth_};
    home_ = Address{.buffer = builder_.code_.add_buffer(local)};
  }
  return *home_;
}

Address Array::address() {
  if (is_in_memory_) return home();
  is_in_memory_ = true;
  for (const auto& [position, number] : held_) builder_.store(address_of(position), {builder_, number}, depth_);
  if (status_ == Status::unwritten) {
    status_ = Status::changing;
    held_.clear();
  }
  return home();
}

Address Array::address_of(const Position& index) {
  const Address start = address();
  return {.buffer = start.buffer, .index = start.index + index};
}

void Array::leave_lanes() {
  if (!is_in_lanes()) return;
  const int depth_of_lanes = depth_;
  --depth_;
  is_in_memory_ = true;
  for (const auto& [position, number] : held_) {
    const Position index = Position::of(builder_.lane()) * lane_stride_ + position;
    builder_.store(address_of(index), {builder_, number}, depth_of_lanes);
  }
  held_.clear();
}

}  // namespace tapeflow::scalars
