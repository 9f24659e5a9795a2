// The elements of a tensor in a small program that is being built.
//
// They stay in registers for as long as every index is a constant, so that moving them about only renames them. The
// first other index, or the first write from inside a loop or a branch, sends them to memory.
#pragma once

#include <cstdint>
#include <map>
#include <optional>

#include "lib/scalars/scalar.hpp"

namespace tapeflow::scalars {

class Array {
 public:
  enum class Status : uint8_t {
    unwritten,  // It is being written, and memory has none of it yet.
    changing,   // It is being written in memory.
    complete,   // It does not change any more, so its reads can be merged and moved out of loops.
  };

  /// The value of `lane_stride` if two accesses used different strides, or if the stride does not divide the array
  /// evenly among the lanes.
  static constexpr int64_t kIrregular = -1;

  /// Use the functions of Builder to make one.
  Array(Builder& builder, DType dtype, int64_t size);
  Array(Builder& builder, const Address& home, int64_t size, Status status);
  Array(const Array&) = delete;

  DType dtype() const { return dtype_; }
  int64_t size() const { return size_; }
  bool is_in_registers() const { return !held_.empty(); }
  /// The buffer that holds the array or will hold it, if one has been chosen.
  std::optional<int> buffer() const;

  Scalar at(const Position& index);
  void set(const Position& index, Scalar value);
  void complete();
  /// Puts the elements in memory, and gives the address of the first.
  Address address();

  /// How far apart the elements of consecutive lanes were in the accesses so far. It is 0 if there were none.
  int64_t lane_stride() const { return lane_stride_; }

 private:
  friend class Builder;

  bool is_in_lanes() const;
  void note_access_in_lanes(const Position& index);
  Scalar held_at(int64_t position);
  const Address& home();
  Address address_of(const Position& index);
  void leave_lanes();

  Builder& builder_;
  DType dtype_;
  int64_t size_;
  Status status_ = Status::unwritten;
  int depth_;  // Of the block that makes it.
  std::optional<Address> home_;
  bool is_in_memory_ = false;
  std::map<int64_t, Register> held_;  // By position. In lanes, by the position for the first lane.
  int64_t lane_stride_ = 0;
};

}  // namespace tapeflow::scalars
