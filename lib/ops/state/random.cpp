// Random draws. Each op is a pure function of its key, which the typed function gets from `next_random_key`.
#include "tapeflow/random.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "kernels/random/random.hpp"
#include "lib/ops/state/random_keys.hpp"
#include "lib/ops/state/random_state.hpp"
#include "lib/ops/support/axis.hpp"
#include "lib/ops/support/batching.hpp"
#include "lib/ops/support/extents.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/identity.hpp"

namespace tapeflow {
namespace {

// The shape rule of an op whose first input is the shape to fill.
Shape drawn_shape(const OpCall& call) { return joined({axes_of_keys(call), shape_input(call, 0)}); }

// The output from an offset on. `dtype` is int32 or int64, which is all that the signatures allow.
kernels::IndexOutput indices_from(Buffers buffers, DType dtype, int64_t offset) {
  if (dtype == int64) return {.data = buffers.out<int64_t>() + offset, .wide = true};
  return {.data = buffers.out<int32_t>() + offset, .wide = false};
}

constexpr OpDef draw_op(std::string_view name, DTypes types, DType fallback) {
  return OpDef(name)
      .input("shape", "Tshape")
      .input("key", int64)
      .output("output", "dtype")
      .type("dtype", types, fallback)
      .type("Tshape", kIndex, int32)
      .trait(Trait::no_derivative)
      .batching(batch_unchanged);
}

Shape uniform_shape(const OpCall& call) {
  const auto low = call.attr<double>("minval");
  const auto high = call.attr<double>("maxval");
  const auto dtype = call.attr<DType>("dtype");
  const bool valid = visit_floating(dtype, [&]<class T>() {
    const T width = static_cast<T>(high) - static_cast<T>(low);
    return width > 0 && std::isfinite(width);
  });
  if (!valid) fail("the range [{}, {}) must be finite and not empty in {}", low, high, dtype);
  return drawn_shape(call);
}

Kernel uniform_kernel(const OpCall& call) {
  const PartPerKey parts(call);
  return visit_floating(call.output_dtype(), [&]<class T>() -> Kernel {
    const auto low = static_cast<T>(call.attr<double>("minval"));
    const auto high = static_cast<T>(call.attr<double>("maxval"));
    return [=](Buffers buffers) {
      parts.for_each(buffers, [&](kernels::RandomKey key, int64_t part) {
        kernels::draw_uniform(key, low, high, parts.size(), buffers.out<T>() + part * parts.size());
      });
    };
  });
}

constexpr OpDef kDrawUniform = draw_op("DrawUniform", kFloating, float32)
                                   .attr("minval", 0.0)
                                   .attr("maxval", 1.0)
                                   .shape(uniform_shape)
                                   .kernel(uniform_kernel);

Shape normal_shape(const OpCall& call) {
  const auto mean = call.attr<double>("mean");
  const auto stddev = call.attr<double>("stddev");
  if (!std::isfinite(mean) || !std::isfinite(stddev) || stddev < 0) {
    fail("the mean {} and the stddev {} must be finite, and the stddev not negative", mean, stddev);
  }
  return drawn_shape(call);
}

Kernel normal_kernel(const OpCall& call) {
  const PartPerKey parts(call);
  const auto mean = call.attr<double>("mean");
  const auto stddev = call.attr<double>("stddev");
  const auto truncated = call.attr<bool>("truncated");
  return visit_floating(call.output_dtype(), [&]<class T>() -> Kernel {
    return [=](Buffers buffers) {
      parts.for_each(buffers, [&](kernels::RandomKey key, int64_t part) {
        kernels::draw_normal(key, mean, stddev, truncated, parts.size(), buffers.out<T>() + part * parts.size());
      });
    };
  });
}

constexpr OpDef kDrawNormal = draw_op("DrawNormal", kFloating, float32)
                                  .attr("mean", 0.0)
                                  .attr("stddev", 1.0)
                                  .attr("truncated", false)
                                  .shape(normal_shape)
                                  .kernel(normal_kernel);

Shape integers_shape(const OpCall& call) {
  const auto low = call.attr<int64_t>("minval");
  const auto high = call.attr<int64_t>("maxval");
  if (low >= high) fail("the range [{}, {}) is empty", low, high);
  const bool fits_int32 = std::in_range<int32_t>(low) && std::in_range<int32_t>(high - 1);
  if (call.attr<DType>("dtype") == int32 && !fits_int32) {
    fail("the range [{}, {}) does not fit in int32; ask for int64", low, high);
  }
  return drawn_shape(call);
}

Kernel integers_kernel(const OpCall& call) {
  const PartPerKey parts(call);
  const auto low = call.attr<int64_t>("minval");
  const auto high = call.attr<int64_t>("maxval");
  return [=, dtype = call.output_dtype()](Buffers buffers) {
    parts.for_each(buffers, [&](kernels::RandomKey key, int64_t part) {
      kernels::draw_integers(key, low, high, parts.size(), indices_from(buffers, dtype, part * parts.size()));
    });
  };
}

constexpr OpDef kDrawIntegers = draw_op("DrawIntegers", kIndex, int32)
                                    .attr("minval", AttrKind::integer)
                                    .attr("maxval", AttrKind::integer)
                                    .shape(integers_shape)
                                    .kernel(integers_kernel);

Shape permutation_shape(const OpCall& call) {
  const Shape shape = shape_input(call, 0);
  if (shape.rank() != 1) fail("a permutation is a vector, and cannot have shape {}", shape);
  require_room_for_positions(shape.dim(0), call.attr<DType>("dtype"));
  return drawn_shape(call);
}

Kernel permutation_kernel(const OpCall& call) {
  const PartPerKey parts(call);
  const bool wide = call.output_dtype() == int64;  // The signature allows only int32 and int64.
  return [=](Buffers buffers) {
    parts.for_each(buffers, [&](kernels::RandomKey key, int64_t part) {
      if (wide) {
        kernels::draw_permutation(key, parts.size(), buffers.out<int64_t>() + part * parts.size());
      } else {
        kernels::draw_permutation(key, parts.size(), buffers.out<int32_t>() + part * parts.size());
      }
    });
  };
}

constexpr OpDef kDrawPermutation =
    draw_op("DrawPermutation", kIndex, int32).shape(permutation_shape).kernel(permutation_kernel);

Shape categorical_shape(const OpCall& call) {
  const Shape& logits = call.shape(0);
  if (logits.rank() == 0 || logits.dim(-1) == 0) fail("logits of shape {} have no classes to draw from", logits);
  Shape shape = shape_with_part_per_key(call, /*least_rank=*/1);
  require_room_for_positions(shape.dim(-1), call.attr<DType>("dtype"));
  shape.set(-1, call.attr<int64_t>("num_samples"));
  return shape;
}

// Throws unless each row of logits has a softmax to draw from.
template <class T>
void require_distributions(const T* logits, const kernels::AroundAxis& rows) {
  for (int64_t row = 0; row < rows.outer; ++row) {
    const T* begin = logits + row * rows.extent;
    const T* end = begin + rows.extent;
    const bool has_nan = std::any_of(begin, end, [](T x) { return std::isnan(x); });
    if (has_nan || std::isinf(*std::max_element(begin, end))) {
      fail("row {} of the logits has a NaN, plus infinity or nothing but minus infinity", row);
    }
  }
}

Kernel categorical_kernel(const OpCall& call) {
  const kernels::AroundAxis rows = around_axis(call.shape(0), -1);
  const auto samples = call.attr<int64_t>("num_samples");
  const PartPerKey parts(call);
  const int64_t rows_per_key = rows.outer / parts.keys();
  const DType dtype = call.output_dtype();
  return visit_floating(call.dtype(0), [&]<class T>() -> Kernel {
    return [=](Buffers buffers) {
      require_distributions(buffers.in<T>(0), rows);
      parts.for_each(buffers, [&](kernels::RandomKey key, int64_t part) {
        const T* logits = buffers.in<T>(0) + part * rows_per_key * rows.extent;
        const kernels::IndexOutput out = indices_from(buffers, dtype, part * parts.size());
        kernels::draw_categorical(key, logits, rows_per_key, rows.extent, samples, out);
      });
    };
  });
}

constexpr OpDef kDrawCategorical = OpDef("DrawCategorical")
                                       .input("logits", "T")
                                       .input("key", int64)
                                       .output("output", "dtype")
                                       .type("dtype", kIndex, int64)
                                       .attr("num_samples", 1)
                                       .at_least(0)
                                       .type("T", kFloating)
                                       .trait(Trait::no_derivative)
                                       .trait(Trait::maps_leading_axes)
                                       .shape(categorical_shape)
                                       .kernel(categorical_kernel);

// An op that draws a value for each element of its first input, which holds a parameter of the distribution.
constexpr OpDef draw_for_each_op(std::string_view name, std::string_view parameter) {
  return OpDef(name).input(parameter, float64).input("key", int64).trait(Trait::maps_leading_axes);
}

Shape shape_of_parameters(const OpCall& call) { return shape_with_part_per_key(call, /*least_rank=*/0); }

void require_positive(std::string_view name, const double* values, int64_t count) {
  const double* bad = std::find_if_not(values, values + count, [](double x) { return x > 0 && std::isfinite(x); });
  if (bad != values + count) fail("gamma needs {} to be positive and finite, but it has the value {}", name, *bad);
}

Kernel gamma_kernel(const OpCall& call) {
  return [parts = PartPerKey(call)](Buffers buffers) {
    require_positive("alpha", buffers.in<double>(0), parts.keys() * parts.size());
    parts.for_each(buffers, [&](kernels::RandomKey key, int64_t part) {
      const int64_t start = part * parts.size();
      kernels::draw_gamma(key, buffers.in<double>(0) + start, parts.size(), buffers.out<double>() + start);
    });
  };
}

Shape gamma_grad_shape(const OpCall& call) { return merge_shapes(call.shape(0), call.shape(1)); }

Kernel gamma_grad_kernel(const OpCall& call) {
  return visit_floating(call.dtype(0), [&]<class T>() -> Kernel {
    return [count = call.output_shape().num_elements()](Buffers buffers) {
      kernels::gamma_draw_slopes(buffers.in<T>(0), buffers.in<T>(1), count, buffers.out<T>());
    };
  });
}

void refuse_second_gamma_gradient(Backward& /*b*/) {
  fail("random::gamma: the draws have a first derivative by alpha, but no second");
}

/// The derivative of a gamma value by its alpha. Unlike TensorFlow's op, it does not broadcast.
constexpr OpDef kRandomGammaGrad = OpDef("RandomGammaGrad")
                                       .input("alpha", "T")
                                       .input("sample", "T")
                                       .output("output", "T")
                                       .type("T", kFloating)
                                       .trait(Trait::maps_leading_axes)
                                       .shape(gamma_grad_shape)
                                       .kernel(gamma_grad_kernel)
                                       .gradients(kNothing, refuse_second_gamma_gradient);

Tensor gamma_gradient(const Backward& b) { return b.upstream() * execute(kRandomGammaGrad, {b.input(0), b.output()}); }

/// Gamma values of rate 1.
constexpr OpDef kDrawGamma = draw_for_each_op("DrawGamma", "alpha")
                                 .output("output", float64)
                                 .shape(shape_of_parameters)
                                 .kernel(gamma_kernel)
                                 .gradient(0, kInput0 | kOutputs, gamma_gradient);

Kernel check_rate_kernel(const OpCall& call) {
  return [count = call.shape(0).num_elements()](Buffers buffers) {
    require_positive("beta", buffers.in<double>(0), count);
    std::copy_n(buffers.in<double>(0), count, buffers.out<double>());
  };
}

/// Gives its input, unless that is no rate of a gamma distribution. The rate is not an input of DrawGamma, so that its
/// derivatives never pass through those by alpha, which end at the first order.
constexpr OpDef kCheckGammaRate = OpDef("CheckGammaRate")
                                      .input("beta", float64)
                                      .output("output", float64)
                                      .trait(Trait::passes_gradient)
                                      .trait(Trait::maps_leading_axes)
                                      .shape(like_first_input)
                                      .kernel(check_rate_kernel);

// Throws unless T holds exactly every count that the rates can give. The kernel counts in float64.
template <class T>
void require_poisson_rates(const double* rates, int64_t count) {
  constexpr int kDigits = std::min(std::numeric_limits<T>::digits, std::numeric_limits<double>::digits);
  const double highest = kernels::highest_poisson_rate(std::ldexp(1.0, kDigits) - 1);
  const double* bad = std::find_if_not(rates, rates + count, [=](double rate) { return rate >= 0 && rate <= highest; });
  if (bad == rates + count) return;
  if (*bad < 0 || !std::isfinite(*bad)) fail("poisson needs a finite rate that is not negative, but has {}", *bad);
  fail("poisson cannot give exact {} counts for the rate {}, which is above {}{}", dtype_of<T>(), *bad, highest,
       kDigits < std::numeric_limits<double>::digits ? "; ask for float64 or int64" : "");
}

Kernel poisson_kernel(const OpCall& call) {
  const PartPerKey parts(call);
  return visit_dtype(call.output_dtype(), [&]<class T>() -> Kernel {
    if constexpr (std::is_signed_v<T>) {
      return [=](Buffers buffers) {
        require_poisson_rates<T>(buffers.in<double>(0), parts.keys() * parts.size());
        parts.for_each(buffers, [&](kernels::RandomKey key, int64_t part) {
          const int64_t start = part * parts.size();
          kernels::draw_poisson(key, buffers.in<double>(0) + start, parts.size(), buffers.out<T>() + start);
        });
      };
    } else {
      detail::refuse_dtype("DrawPoisson", call.output_dtype());
    }
  });
}

// The mean of a count does depend on the rate, so a gradient of zero would mislead.
Tensor refuse_poisson_gradient(const Backward& /*b*/) {
  fail("random::poisson: a count has no derivative by its rate; pass tf::stop_gradient(rate) to hold it constant");
}

constexpr OpDef kDrawPoisson = draw_for_each_op("DrawPoisson", "rate")
                                   .output("output", "dtype")
                                   .type("dtype", kSigned, float32)
                                   .shape(shape_of_parameters)
                                   .kernel(poisson_kernel)
                                   .gradient(0, kNothing, refuse_poisson_gradient);

DType dtype_of_draws(const random::DrawOptions& options, std::initializer_list<const Operand*> parameters) {
  if (options.dtype) return *options.dtype;
  for (const Operand* parameter : parameters) {
    if (!parameter->is_literal() && is_floating(parameter->dtype())) return parameter->dtype();
  }
  return float32;
}

Tensor wide_parameter(std::string_view function, const Operand& parameter) {
  if (parameter.dtype() == boolean) fail("{}: a parameter must be a number, and not a bool", function);
  return cast(parameter.tensor(float64), float64);
}

// The parameter of each draw: `parameter`, broadcast against `other` if there is one, and then repeated along new first
// axes of the given shape.
Tensor for_each_draw(std::string_view function, const IntList& shape, const Operand& parameter,
                     const Tensor& other = {}) {
  Tensor wide = wide_parameter(function, parameter);
  try {
    if (other.defined()) wide = wide + zeros_like(other);
    const Tensor zeros_of_shape = zeros(shape, float64);
    return with_trailing_axes(zeros_of_shape, zeros_of_shape.rank() + wide.rank()) + wide;
  } catch (const Error& error) {
    fail_in(function, error);
  }
}

// 1, with the derivatives of `x` relative to its size.
Tensor relative_change(const Tensor& x) { return x / stop_gradient(x); }

// Draws of rate 1, divided by `rate` if there is one. A small alpha often gives values that underflow. They become the
// least normal number, whose logarithm is finite, and that logarithm keeps the derivatives of the true one.
Tensor as_gamma_draws(const Tensor& standard, const Tensor& rate, DType dtype) {
  if (!is_floating(dtype)) fail("random::gamma: the dtype must be float32 or float64, not {}", dtype);
  const double least = visit_floating(dtype, []<class T>() -> double { return std::numeric_limits<T>::min(); });
  const Tensor draws = rate.defined() ? standard / rate : standard;

  const Tensor shortfall = maximum(std::numeric_limits<double>::min() - stop_gradient(standard), 0);
  Tensor raised = maximum(stop_gradient(draws), least) * relative_change(standard + shortfall);
  if (rate.defined()) raised = raised / relative_change(rate);
  return cast(where((draws < least) | (shortfall > 0), raised, draws), dtype);
}

// Runs a random op on its first input and a new key.
Tensor draw(const OpDef& op, const Tensor& first, ListOf<Attr> attrs) {
  return execute(op, {first, next_random_key()}, attrs);
}

}  // namespace

OpList random_ops() {
  static constexpr const OpDef* kOps[] = {&kDrawUniform,     &kDrawNormal,      &kDrawIntegers,
                                          &kDrawPermutation, &kDrawCategorical, &kDrawGamma,
                                          &kRandomGammaGrad, &kCheckGammaRate,  &kDrawPoisson};
  return kOps;
}

Tensor random::uniform(const IntList& shape, const UniformOptions& options) {
  return draw(kDrawUniform, shape.tensor(), {options.dtype, options.minval, options.maxval});
}

Tensor random::normal(const IntList& shape, const NormalOptions& options) {
  return draw(kDrawNormal, shape.tensor(), {options.dtype, options.mean, options.stddev, /*truncated=*/false});
}

Tensor random::truncated_normal(const IntList& shape, const NormalOptions& options) {
  return draw(kDrawNormal, shape.tensor(), {options.dtype, options.mean, options.stddev, /*truncated=*/true});
}

Tensor random::gamma(const IntList& shape, const Operand& alpha, const DrawOptions& options) {
  const Tensor alphas = for_each_draw("random::gamma", shape, alpha);
  return as_gamma_draws(draw(kDrawGamma, alphas, {}), /*rate=*/{}, dtype_of_draws(options, {&alpha}));
}

Tensor random::gamma(const IntList& shape, const Operand& alpha, const Operand& beta, const DrawOptions& options) {
  const Tensor rate = execute(kCheckGammaRate, {wide_parameter("random::gamma", beta)});
  const Tensor standard = draw(kDrawGamma, for_each_draw("random::gamma", shape, alpha, rate), {});
  return as_gamma_draws(standard, rate, dtype_of_draws(options, {&alpha, &beta}));
}

Tensor random::poisson(const IntList& shape, const Operand& rate, const DrawOptions& options) {
  const Tensor rates = for_each_draw("random::poisson", shape, rate);
  return draw(kDrawPoisson, rates, {dtype_of_draws(options, {&rate})});
}

Tensor random::integers(const IntList& shape, int64_t minval, int64_t maxval, DType dtype) {
  return draw(kDrawIntegers, shape.tensor(), {dtype, minval, maxval});
}

Tensor random::categorical(const Tensor& logits, int64_t num_samples, DType dtype) {
  return draw(kDrawCategorical, logits, {dtype, num_samples});
}

Tensor random::permutation(int64_t count, DType dtype) {
  return draw(kDrawPermutation, IntList(count).tensor(), {dtype});
}

Tensor random::shuffle(const Tensor& x) {
  if (x.rank() == 0) fail("shuffle: the input must have an axis to shuffle, but is a scalar");
  return gather(x, draw(kDrawPermutation, dims_between(x, 0, 1), {int64}));
}

}  // namespace tapeflow
