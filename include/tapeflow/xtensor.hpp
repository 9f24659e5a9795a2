// Conversions between tensors and the arrays of the xtensor library.
#pragma once

#if __has_include(<xtensor/containers/xarray.hpp>)  // Version 0.26 moved the headers into folders.
#include <xtensor/containers/xadapt.hpp>
#include <xtensor/containers/xarray.hpp>
#include <xtensor/containers/xtensor.hpp>
#else
#include <xtensor/xadapt.hpp>
#include <xtensor/xarray.hpp>
#include <xtensor/xtensor.hpp>
#endif

#include <memory>
#include <tuple>
#include <vector>

#include "tapeflow/tensor.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

namespace detail {

template <class Array>
Tensor take_over(Array array) {
  const Shape shape(std::vector<int64_t>(array.shape().begin(), array.shape().end()));
  const auto owner = std::make_shared<const Array>(std::move(array));
  return Tensor::borrow(owner->data(), shape, owner);
}

// The C++ type of each dtype, in the order of the enum.
using ElementTypes = std::tuple<float, double, int32_t, int64_t, uint8_t, bool>;
static_assert(std::tuple_size_v<ElementTypes> == std::size(kDTypeTable), "each dtype needs an element type");

// The type in which a tensor stores values of type T.
template <Number T>
using ElementFor = std::tuple_element_t<static_cast<size_t>(dtype_of<T>()), ElementTypes>;

}  // namespace detail

/// Makes a tensor that takes over a temporary or moved array, without a copy.
template <Element T>
Tensor from_xtensor(xt::xarray<T, xt::layout_type::row_major>&& array) {
  return detail::take_over(std::move(array));
}
template <Element T, size_t kRank>
Tensor from_xtensor(xt::xtensor<T, kRank, xt::layout_type::row_major>&& array) {
  return detail::take_over(std::move(array));
}

/// Makes a tensor with a copy of the values of any expression, in any layout. Its dtype is `dtype_of` the elements.
template <class Expression>
  requires Number<typename Expression::value_type>
Tensor from_xtensor(const xt::xexpression<Expression>& expression) {
  using T = detail::ElementFor<typename Expression::value_type>;
  const Expression& source = expression.derived_cast();
  auto array = xt::xarray<T, xt::layout_type::row_major>::from_shape(source.shape());
  std::copy_n(source.template cbegin<xt::layout_type::row_major>(), array.size(), array.data());
  return detail::take_over(std::move(array));
}

/// Returns a read-only xtensor expression over a tensor's values, without a copy. It keeps the values alive. Throws
/// unless `T` is the C++ type of the tensor's dtype.
template <Element T>
auto as_xtensor(const Tensor& tensor) {
  const Shape shape = tensor.shape();
  return xt::adapt_smart_ptr<xt::layout_type::row_major>(
      tensor.values<T>().data(), std::vector<size_t>(shape.begin(), shape.end()), std::make_shared<Tensor>(tensor));
}

}  // namespace tapeflow
#pragma GCC visibility pop
