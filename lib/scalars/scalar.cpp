#include "lib/scalars/scalar.hpp"

#include <limits>

#include "lib/scalars/builder.hpp"

namespace tapeflow::scalars {
namespace {

Primitive conversion_primitive(DType dtype) {
  switch (dtype) {
    case float32:
      return Primitive::to_float32;
    case float64:
      return Primitive::to_float64;
    case int32:
      return Primitive::to_int32;
    case int64:
      return Primitive::to_int64;
    case uint8:
      return Primitive::to_uint8;
    case boolean:
      return Primitive::to_boolean;
  }
  detail::refuse_dtype("conversion_primitive", dtype);
}

/// C leaves the conversion of NaN, or of a value out of range, undefined. So only the other values are converted.
template <class Integer>
Scalar saturating_cast(Scalar x) {
  using Range = std::numeric_limits<Integer>;
  const Scalar is_inside = (x > static_cast<double>(Range::min())) & (x < static_cast<double>(Range::max()));
  const Scalar converted = apply(conversion_primitive(dtype_of<Integer>()), where(is_inside, x, x.like(0)));

  Builder& builder = x.builder();
  const Scalar at_least_lowest =
      where(x <= static_cast<double>(Range::min()), builder.constant(Range::min()), converted);
  return where(x >= static_cast<double>(Range::max()), builder.constant(Range::max()), at_least_lowest);
}

}  // namespace

DType Scalar::dtype() const { return builder_->code().dtype(number_); }

std::optional<double> Scalar::known() const {
  if (!builder_->code().is_constant(number_)) return std::nullopt;
  const RegisterInfo& info = builder_->code().registers[number_];
  return visit_dtype(info.dtype, [&]<class T>() { return static_cast<double>(info.constant<T>()); });
}

Scalar Scalar::like(double value) const { return builder_->constant(value, dtype()); }

Scalar apply(Primitive function, Scalar x) { return x.builder().compute(function, {x}); }
Scalar apply(Primitive function, Scalar x, Scalar y) { return x.builder().compute(function, {x, y}); }

Scalar where(Scalar condition, Scalar chosen, Scalar otherwise) {
  return condition.builder().compute(Primitive::select, {condition, chosen, otherwise});
}

Scalar cast(Scalar x, DType dtype) {
  if (x.dtype() == dtype) return x;
  return visit_dtype(dtype, [&]<class T>() {
    if constexpr (is_integer(dtype_of<T>())) {
      if (is_floating(x.dtype())) return saturating_cast<T>(x);
    }
    return apply(conversion_primitive(dtype), x);
  });
}

}  // namespace tapeflow::scalars
