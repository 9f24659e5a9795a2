#include "lib/ops/reduce/reduction_forms.hpp"

#include <bit>
#include <limits>

#include "kernels/reduce/norm.hpp"
#include "lib/ops/support/extents.hpp"

namespace tapeflow {
namespace {

/// The identity of a maximum or, with `is_highest`, of a minimum.
Scalar end_of_range(const Terms& terms, bool is_highest) {
  scalars::Builder& builder = terms.call.constant(0, terms.dtype).builder();
  return visit_dtype(terms.dtype, [&]<class T>() {
    using Limits = std::numeric_limits<T>;
    if constexpr (Limits::has_infinity) {
      return builder.constant(is_highest ? Limits::infinity() : -Limits::infinity());
    } else {
      return builder.constant(is_highest ? Limits::max() : Limits::lowest());
    }
  });
}

Scalar sum_of_squares(const Terms& terms, Scalar scale) {
  return sum_of_terms(terms.mapped(terms.dtype, [&](Scalar term) { return apply(Primitive::square, term * scale); }));
}

}  // namespace

Terms Terms::mapped(DType result, const std::function<Scalar(Scalar)>& function) const {
  return {call, result, extents, [term = at, function](const Indices& indices) { return function(term(indices)); }};
}

Terms all_terms_of(ScalarCall& call, int input) {
  const Elements elements = call.input(input).flat();
  return {call, elements.dtype(), elements.shape(), elements};
}

Terms row_of(ScalarCall& call, const Elements& rows, const Indices& outer) {
  return {call, rows.dtype(), Shape{rows.shape()[-1]}, [=](const Indices& at) { return rows(joined(outer, at)); }};
}

Scalar sum_of_terms(const Terms& terms) {
  if (terms.count() == 1) return terms.at(Indices(terms.extents.rank()));
  return terms.call.sum(terms.extents, terms.dtype, terms.at);
}

Scalar mean_of_terms(const Terms& terms) {
  if (!is_floating(terms.dtype)) {
    terms.call.decline();
    return sum_of_terms(terms);
  }
  if (terms.count() == 1) return sum_of_terms(terms);
  if (terms.dtype == float32 && !terms.call.is_unrolled()) {
    // A sum in sequence is biased for terms that are far from zero, which would spoil their variance.
    const Terms widened = terms.mapped(float64, [](Scalar term) { return cast(term, float64); });
    return cast(sum_of_terms(widened) / static_cast<double>(terms.count()), float32);
  }
  const auto count = static_cast<double>(terms.count());
  const Scalar plain = sum_of_terms(terms) / count;
  if (terms.count() == 0) return plain;

  // In case the sum overflows, the terms are also summed after being scaled down by a power of two.
  const auto scale = static_cast<double>(std::bit_ceil(static_cast<uint64_t>(terms.count())));
  const Scalar scaled_sum = sum_of_terms(terms.mapped(terms.dtype, [&](Scalar term) { return term / scale; }));
  const Scalar mean = where(is_finite(plain), plain, scaled_sum / count * scale);

  const Scalar first = terms.at(Indices(terms.extents.rank()));
  const Scalar all_are_equal = all_of_terms(terms.mapped(boolean, [&](Scalar term) { return term == first; }));
  return where(all_are_equal, first + 0, mean);
}

Scalar product_of_terms(const Terms& terms) {
  return terms.combined(Primitive::multiply, terms.call.constant(1, terms.dtype));
}

Scalar largest_of_terms(const Terms& terms) {
  return terms.combined(Primitive::maximum, end_of_range(terms, /*is_highest=*/false));
}

Scalar smallest_of_terms(const Terms& terms) {
  return terms.combined(Primitive::minimum, end_of_range(terms, /*is_highest=*/true));
}

Scalar all_of_terms(const Terms& terms) {
  return terms.combined(Primitive::logical_and, terms.call.constant(1, boolean));
}

Scalar any_of_terms(const Terms& terms) {
  return terms.combined(Primitive::logical_or, terms.call.constant(0, boolean));
}

ScaledSquares scaled_squares_of(const Terms& terms) {
  // If the plain sum underflows, scaling the terms by `factor` brings the largest square well into range. If it
  // overflows, scaling them by `1 / factor` does.
  const bool is_float32 = terms.dtype == float32;
  const double factor = is_float32 ? 0x1p90 : 0x1p600;
  const double least_accurate = is_float32 ? kernels::kLeastAccurateSum<float> : kernels::kLeastAccurateSum<double>;

  const Scalar one = terms.call.constant(1, terms.dtype);
  const Scalar plain = sum_of_squares(terms, one);
  const Scalar scale_if_finite = where(plain < least_accurate, one.like(factor), one);
  const Scalar scale = where(is_finite(plain), scale_if_finite, one.like(1 / factor));
  return {.sum = sum_of_squares(terms, scale), .scale = scale};
}

void reduction_form(ScalarCall& call, uint32_t axes, const std::function<Scalar(const Terms&)>& reduce) {
  const Elements input = call.input(0);
  Shape kept = input.shape();
  Shape reduced = input.shape();
  for (int axis = 0; axis < kept.rank(); ++axis) {
    if ((axes >> axis & 1U) != 0) {
      kept.set(axis, 1);
    } else {
      reduced.set(axis, 1);
    }
  }

  call.for_each(kept, [&](const Indices& result_at) {
    const auto term = [&](Indices at) {
      for (size_t axis = 0; axis < at.size(); ++axis) at[axis] = at[axis] + result_at[axis];
      return input(at);
    };
    call.output().as(kept).set(result_at, reduce({call, input.dtype(), reduced, term}));
  });
}

void reduction_form(ScalarCall& call, const std::function<Scalar(const Terms&)>& reduce) {
  reduction_form(call, axis_mask(*call.ints(1), call.shape(0)), reduce);
}

}  // namespace tapeflow
