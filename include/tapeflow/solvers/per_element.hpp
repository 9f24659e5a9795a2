// An option of a solver that may differ between the elements of its unknowns.
#pragma once

#include "tapeflow/constant.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::solvers {

/// One number for all elements, or a tensor that broadcasts to their shape. It is converted to their dtype.
class PerElement {
 public:
  /// Not given, a number, or a Tensor or Variable.
  PerElement() = default;
  template <Number T>
  PerElement(T number) : tensor_(Operand(number).tensor(float64)) {}
  template <std::convertible_to<Tensor> T>
  PerElement(const T& tensor) : tensor_(tensor) {}

  /// The values, or an empty handle if none were given.
  const Tensor& tensor() const { return tensor_; }

 private:
  Tensor tensor_;
};

}  // namespace tapeflow::solvers
#pragma GCC visibility pop
