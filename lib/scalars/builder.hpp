// Writing the Code of a small program.
//
// As it goes, the builder folds constants, applies the identities that hold exactly, computes equal values once, and
// moves each computation out of as many loops as its operands allow.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <tuple>
#include <unordered_map>
#include <utility>
#include <vector>

#include "lib/scalars/array.hpp"
#include "lib/scalars/scalar.hpp"

namespace tapeflow::scalars {

class Builder {
 public:
  Builder();
  Builder(const Builder&) = delete;

  const Code& code() const { return code_; }
  Code finish();

  // Numbers.

  template <Element T>
  Scalar constant(T value) {
    return constant_at(&value, dtype_of<T>());
  }
  Scalar constant(double value, DType dtype);
  Scalar constant_at(const void* element, DType dtype);
  Scalar compute(Primitive function, ListOf<Scalar> operands);
  Scalar to_scalar(const Position& index);
  /// `position` is an int64. A load at the result is never moved above the instructions written so far, so those may
  /// check that it is in range.
  Position to_position(Scalar position);
  /// Makes the registers `Code::part_begin` and `part_end`, and gives them.
  std::pair<Scalar, Scalar> part_of_work();

  // Arrays, which live as long as the builder.

  Array& new_array(DType dtype, int64_t size);
  Array& array_in(Buffer buffer);
  /// A view of a part of an existing buffer. `status` says whether that part has been written yet.
  Array& array_at(const Address& address, int64_t size, Array::Status status);
  /// One row of an array that is seen as a matrix with rows of that size.
  Array& row_of(Array& matrix, const Position& row, int64_t size, Array::Status status);
  Array& array_of(DType dtype, std::span<const Scalar> elements);
  Array& constant_array(const Tensor& tensor);
  /// Makes `constant_array` give `array` for the tensor, which may be a variable's handle.
  void bind_constant(const Tensor& tensor, Array& array);
  /// Gives `to` all the elements of `from`, and completes it.
  void copy(Array& from, Array& to);
  /// Sets every element of `to`, in memory.
  void fill(Array& to, Scalar value);

  // Control flow. A Scalar or an Array that is made in a nested block must not be used after that block.

  using LoopBody = std::function<Scalars(const Position& counter, const Scalars& carried)>;
  /// Runs `body` for each counter in [begin, end). `body` gives the values to carry to the next iteration, and the loop
  /// gives those of the last iteration.
  Scalars loop(Scalar begin, Scalar end, const Scalars& initial, const LoopBody& body);
  /// Leaves the loop whose body is being built. The carried values are then those that this iteration got.
  void exit_unless(Scalar condition);
  Scalars branch(Scalar condition, const std::function<Scalars()>& if_true, const std::function<Scalars()>& if_false);
  void check(Scalar condition, const Position& first_detail, const Position& second_detail, Refusal refusal);

  /// A loop over the lanes [begin, end), out of `count` lanes in all. The arrays that `body` makes stay in registers,
  /// with one register for each element of a lane. `body` returns the arrays to store for use after the loop.
  void lanes(int64_t count, Scalar begin, Scalar end, const std::function<std::vector<Array*>()>& body);
  bool is_in_lanes() const { return lane_ != kNoRegister; }
  int64_t lane_count() const { return lane_count_; }
  Register lane() const { return lane_; }

  /// Notes that something cannot be expressed as a small program. The code must then be discarded, and the op runs as a
  /// kernel.
  void decline() { has_declined_ = true; }
  bool has_declined() const { return has_declined_; }
  /// Returns `has_declined`, and clears it.
  bool take_declined() { return std::exchange(has_declined_, false); }

 private:
  friend class Array;

  /// A block that is being written.
  struct OpenBlock {
    Block instructions;
    int id;
    // The outermost depth to which its instructions may be hoisted. They never leave a branch, which might not run.
    int least_depth;
  };

  /// What is known of a register beyond its RegisterInfo.
  struct Facts {
    int depth = 0;
    int block = 0;  // The id of the block that sets it.
    bool is_never_negative_zero = false;
    Register negation_of = kNoRegister;
    Register plus_zero_of = kNoRegister;  // The value to which it adds +0.
  };

  /// Identifies equal values: a function and its operands, an array and a place in it, or a dtype and constant bits.
  using ValueKey = std::tuple<const void*, int64_t, int64_t, int64_t>;
  struct HashOfKey {
    size_t operator()(const ValueKey& key) const;
  };

  int depth() const { return static_cast<int>(open_.size()) - 1; }
  int depth_for(const Instruction& instruction, int least) const;
  Register new_register(DType dtype, RegisterInfo::Kind kind, int at_depth);
  void place_in_current_block(const Scalars& variables);
  std::optional<Scalar> find_value(const ValueKey& key);
  Scalar add_value(Instruction instruction, DType dtype, int at_depth);
  void for_each_lane(Array& to, const std::function<Scalar(const Position&)>& element);
  Scalar pinned_copy(Scalar value);
  void move(Register variable, Scalar value);
  Scalar index_arithmetic(Primitive function, Scalar x, Scalar y);

  void open_block(bool is_branch);
  Block close_block();

  // These are in simplify.cpp.
  std::optional<Scalar> fold(Primitive function, ListOf<Scalar> operands);
  std::optional<Scalar> simplify(Primitive function, ListOf<Scalar> operands);
  std::optional<Scalar> simplify_arithmetic(Primitive function, Scalar x, Scalar y);
  void note_facts(Primitive function, ListOf<Scalar> operands, Scalar result);

  // These are for Array.
  Scalar load(const Address& address);
  Scalar load_unchanging(const Array& array, const Address& address, int array_depth);
  void store(const Address& address, Scalar value, int at_depth);

  Code code_;
  std::vector<OpenBlock> open_;
  int num_blocks_ = 0;
  std::vector<Facts> facts_;
  std::unordered_map<ValueKey, Register, HashOfKey> values_;
  std::deque<Array> arrays_;
  std::map<std::tuple<const void*, DType, int64_t>, Array*> constant_arrays_;
  Register lane_ = kNoRegister;
  int64_t lane_count_ = 0;
  bool has_declined_ = false;
};

}  // namespace tapeflow::scalars
