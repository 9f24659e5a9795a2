// PerElement, the type of a solver's bounds and absolute tolerances.
#pragma once

#include "tapeflow/constant.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::solvers {

/// An option that may differ between the elements of a solver's unknowns. It is one number for all elements, or a
/// tensor that broadcasts to their shape. It is converted to their dtype.
class PerElement {
 public:
  /// Makes an unset option, or converts from a number, a Tensor or a Variable.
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
