// Making tensors from values.
#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

#include "tapeflow/operand.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// The options of `constant`. A dtype or a Shape can also be passed alone.
struct ConstantOptions {
  std::optional<DType> dtype = {};  ///< By default that of the C++ type. Floating values do not become integers.
  std::optional<Shape> shape = {};  ///< Must have as many elements as the values; one extent may be -1.
  std::string name = {};            ///< The name of the node, in a graph.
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

/// A tensor from a number, nested braced lists or nested vectors: `0.0` is float64, `0.0F` float32 and `0` int32.
/// In a graph it is a Const node. Ragged lists are refused.
Tensor constant(const detail::NestedValues& values, const ConstantOptions& options = {});
Tensor constant(const detail::NestedValues& values, DType dtype);
Tensor constant(const detail::NestedValues& values, std::initializer_list<Integer> shape);
template <std::convertible_to<Shape> Dims>
Tensor constant(const detail::NestedValues& values, const Dims& shape) {
  return constant(values, ConstantOptions{.shape = Shape(shape)});
}

/// A tensor with every element `value`, in that value's dtype.
Tensor fill(const IntList& shape, Operand value);

/// A tensor of zeros, or of ones.
Tensor zeros(const IntList& shape, DType dtype = float32);
Tensor ones(const IntList& shape, DType dtype = float32);

/// Zeros, or ones, with the shape and dtype of `x`.
Tensor zeros_like(const Tensor& x);
Tensor ones_like(const Tensor& x);

}  // namespace tapeflow
#pragma GCC visibility pop
