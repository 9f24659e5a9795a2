// A number in a small program that is being built. Arithmetic on a Scalar adds instructions to the program, just as
// arithmetic on a symbolic Tensor adds nodes to a graph.
#pragma once

#include <optional>
#include <vector>

#include "lib/scalars/code.hpp"

namespace tapeflow::scalars {

class Builder;

class Scalar {
 public:
  Scalar(Builder& builder, Register number) : builder_(&builder), number_(number) {}

  Builder& builder() const { return *builder_; }
  Register number() const { return number_; }
  DType dtype() const;
  /// Its value if it is a constant. A large int64 is rounded.
  std::optional<double> known() const;
  /// A constant of the same dtype.
  Scalar like(double value) const;

 private:
  Builder* builder_;
  Register number_;
};

using Scalars = std::vector<Scalar>;

/// A function of one, two or three numbers.
Scalar apply(Primitive function, Scalar x);
Scalar apply(Primitive function, Scalar x, Scalar y);
Scalar where(Scalar condition, Scalar chosen, Scalar otherwise);

/// Converts as `tf::cast` does.
Scalar cast(Scalar x, DType dtype);

#define TAPEFLOW_SCALAR_OPERATOR(symbol, function)                                                       \
  inline Scalar operator symbol(Scalar x, Scalar y) { return apply(Primitive::function, x, y); }         \
  inline Scalar operator symbol(Scalar x, double y) { return apply(Primitive::function, x, x.like(y)); } \
  inline Scalar operator symbol(double x, Scalar y) { return apply(Primitive::function, y.like(x), y); }

TAPEFLOW_SCALAR_OPERATOR(+, add)
TAPEFLOW_SCALAR_OPERATOR(-, subtract)
TAPEFLOW_SCALAR_OPERATOR(*, multiply)
TAPEFLOW_SCALAR_OPERATOR(/, divide)
TAPEFLOW_SCALAR_OPERATOR(==, equal)
TAPEFLOW_SCALAR_OPERATOR(!=, not_equal)
TAPEFLOW_SCALAR_OPERATOR(<, less)
TAPEFLOW_SCALAR_OPERATOR(<=, less_equal)
TAPEFLOW_SCALAR_OPERATOR(>, greater)
TAPEFLOW_SCALAR_OPERATOR(>=, greater_equal)
TAPEFLOW_SCALAR_OPERATOR(&, logical_and)
TAPEFLOW_SCALAR_OPERATOR(|, logical_or)
#undef TAPEFLOW_SCALAR_OPERATOR

inline Scalar operator-(Scalar x) { return apply(Primitive::negative, x); }
inline Scalar operator~(Scalar x) { return apply(Primitive::logical_not, x); }

inline Scalar abs(Scalar x) { return apply(Primitive::abs, x); }
inline Scalar exp(Scalar x) { return apply(Primitive::exp, x); }
inline Scalar log(Scalar x) { return apply(Primitive::log, x); }
inline Scalar sqrt(Scalar x) { return apply(Primitive::sqrt, x); }
inline Scalar is_nan(Scalar x) { return apply(Primitive::is_nan, x); }
inline Scalar is_finite(Scalar x) { return apply(Primitive::is_finite, x); }
inline Scalar pow(Scalar x, Scalar y) { return apply(Primitive::pow, x, y); }
inline Scalar maximum(Scalar x, Scalar y) { return apply(Primitive::maximum, x, y); }
inline Scalar minimum(Scalar x, Scalar y) { return apply(Primitive::minimum, x, y); }

}  // namespace tapeflow::scalars
