// Operand and IntList, parameter types that accept either a tensor or plain numbers.
#pragma once

#include <initializer_list>
#include <utility>
#include <vector>

#include "tapeflow/tensor.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

class Variable;

/// A parameter type that accepts a Tensor, a Variable or a number. A number takes the dtype of the op's tensor operand,
/// so `x * 0.5` works for float32 and for float64.
///
/// An Operand refers to a named tensor without copying it, so use it only for passing arguments.
class Operand {
 public:
  /// Converts from a Tensor, a Variable or a number.
  Operand(const Tensor& tensor) : borrowed_(&tensor) {}
  Operand(Tensor&& tensor) : owned_(std::move(tensor)) {}
  Operand(const Variable& variable);
  template <Number T>
  Operand(T number)
      : is_literal_(true),
        literal_dtype_(dtype_of<T>()),
        integer_(std::integral<T> ? static_cast<int64_t>(number) : 0),
        floating_(static_cast<double>(number)) {}

  /// Whether it holds a plain number.
  bool is_literal() const { return is_literal_; }
  /// The tensor's dtype, or that of the number's C++ type.
  DType dtype() const { return is_literal_ ? literal_dtype_ : held().dtype(); }
  /// Returns the tensor, or the number as a scalar of its own dtype.
  Tensor tensor() const { return tensor(dtype()); }
  /// Returns the tensor as it is, or the number as a scalar of `dtype`. Throws if the number would lose its fraction or
  /// not fit.
  Tensor tensor(DType dtype) const;

 private:
  friend struct OperandAccess;
  const Tensor& held() const { return borrowed_ != nullptr ? *borrowed_ : owned_; }

  const Tensor* borrowed_ = nullptr;  // Set for a named tensor.
  Tensor owned_;                      // Set for a temporary or a variable.

  // A number is kept in two forms, since neither holds every value of the other exactly.
  bool is_literal_ = false;
  DType literal_dtype_ = float32;
  int64_t integer_ = 0;
  double floating_ = 0;
};

/// A parameter type for a list of integers, such as a shape or a permutation. It accepts `3`, `{n, -1}`, a vector, a
/// Shape, or an integer Tensor. A graph need not know that tensor's values until it runs.
class IntList {
 public:
  /// Makes an empty list, or converts from one of the forms above.
  IntList() : IntList(std::initializer_list<Integer>()) {}
  IntList(std::initializer_list<Integer> numbers);
  template <std::integral T>
  IntList(T number) : IntList({Integer(number)}) {}
  template <std::integral T>
  IntList(const std::vector<T>& numbers) : IntList(std::span<const int64_t>(widened(numbers))) {}
  IntList(std::span<const int64_t> numbers);
  IntList(const Shape& shape) : IntList(shape.dims()) {}
  IntList(Tensor tensor) : tensor_(std::move(tensor)) {}

  /// The list as a tensor: an int64 vector, unless it was given as a tensor.
  const Tensor& tensor() const& { return tensor_; }
  Tensor tensor() && { return std::move(tensor_); }

 private:
  template <class T>
  static std::vector<int64_t> widened(const std::vector<T>& numbers) {
    return std::vector<int64_t>(numbers.begin(), numbers.end());
  }

  Tensor tensor_;
};

}  // namespace tapeflow
#pragma GCC visibility pop
