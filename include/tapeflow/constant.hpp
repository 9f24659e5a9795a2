// Making tensors from C++ values, or filled with one value.
//
// See docs/guide/tensors.md for examples.
#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

#include "tapeflow/operand.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// The options of `constant`.
struct ConstantOptions {
  /// By default, that of the values' C++ type. Asking for integers from floating-point values throws.
  std::optional<DType> dtype = {};
  /// Reshapes the values. It must have as many elements as they do, and one size may be -1.
  std::optional<Shape> shape = {};
  std::string name = {};  ///< The name of the node, in a graph.
};

namespace detail {

// The numbers of nested lists in row-major order, and the shape that they form.
class NestedValues {
 public:
  template <Number T>
  NestedValues(T value) {
    add(value, 0);
  }
  template <Number T>
  NestedValues(std::initializer_list<T> values) {
    add(values, 0);
  }
  template <Number T>
  NestedValues(std::initializer_list<std::initializer_list<T>> values) {
    add(values, 0);
  }
  template <Number T>
  NestedValues(std::initializer_list<std::initializer_list<std::initializer_list<T>>> values) {
    add(values, 0);
  }
  template <Number T>
  NestedValues(std::initializer_list<std::initializer_list<std::initializer_list<std::initializer_list<T>>>> values) {
    add(values, 0);
  }
  template <class T>
  NestedValues(const std::vector<T>& values) {
    add(values, 0);
  }

  Tensor to_tensor() const;

 private:
  // Appends a number, or a list that is nested `depth` deep.
  template <class T>
  void add(const T& item, int depth) {
    if constexpr (Number<T>) {
      dtype_ = dtype_of<T>();
      visit_dtype(dtype_of<T>(), [&]<class Stored>() {
        const auto value = static_cast<Stored>(item);
        append(&value, sizeof(value));
      });
    } else if constexpr (Element<typename T::value_type> && requires { std::data(item); }) {
      // A contiguous list that needs no conversion is copied in one piece.
      enter_list(depth, item.size());
      dtype_ = dtype_of<typename T::value_type>();
      append(std::data(item), item.size() * sizeof(typename T::value_type));
    } else {
      enter_list(depth, item.size());
      // An empty list has no number to set the dtype.
      if constexpr (Number<typename T::value_type>) dtype_ = dtype_of<typename T::value_type>();
      for (const typename T::value_type& inner : item) add(inner, depth + 1);
    }
  }
  // The first list at a depth sets the extent of that axis. Throws if a later one has another length.
  void enter_list(int depth, size_t length);
  void append(const void* data, size_t bytes);

  DType dtype_ = float32;
  Shape shape_;
  std::vector<unsigned char> bytes_;
};

}  // namespace detail

/// Makes a tensor from a number, from braced lists nested up to four deep, or from nested vectors. The dtype follows
/// the C++ type: `0.0` is float64, `0.0F` is float32 and `0` is int32. Throws if the lists are ragged. In a graph it
/// adds a Const node.
///
///     tf::constant({{1, 2}, {3, 4}}, tf::float32);
///     tf::constant(std::vector<float>(6, 1.5F), {2, 3});
Tensor constant(const detail::NestedValues& values, const ConstantOptions& options = {});
Tensor constant(const detail::NestedValues& values, DType dtype);
Tensor constant(const detail::NestedValues& values, std::initializer_list<Integer> shape);
template <std::convertible_to<Shape> Dims>
Tensor constant(const detail::NestedValues& values, const Dims& shape) {
  return constant(values, ConstantOptions{.shape = Shape(shape)});
}

/// Returns a tensor of the given shape in which every element is the scalar `value`. It has the dtype of `value`.
Tensor fill(const IntList& shape, Operand value);

/// Returns a tensor of zeros.
Tensor zeros(const IntList& shape, DType dtype = float32);
/// Returns a tensor of ones.
Tensor ones(const IntList& shape, DType dtype = float32);

/// Returns zeros with the shape and dtype of `x`.
Tensor zeros_like(const Tensor& x);
/// Returns ones with the shape and dtype of `x`.
Tensor ones_like(const Tensor& x);

}  // namespace tapeflow
#pragma GCC visibility pop
