// What the families' tests of derivatives and of extreme values share.
#pragma once

#include <limits>

#include "tapeflow/autodiff/tape.hpp"
#include "tapeflow/graph/session.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/random_state.hpp"
#include "test/support/eager_and_traced.hpp"

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

/// A factor that takes the squares of ordinary numbers out of the range of a dtype.
struct ExtremeScale {
  tf::DType dtype;
  double factor;
};

inline constexpr ExtremeScale kExtremeScales[] = {
    {tf::float32, 1e30}, {tf::float32, 1e-21}, {tf::float32, 1e-30}, {tf::float64, 1e300}, {tf::float64, 1e-300}};

/// The gradient of the sum of the function's results. Unlike `tf::grad`, it throws if that is unconnected.
inline UnaryFunction gradient_of(const UnaryFunction& function) {
  return [=](const tf::Tensor& x) {
    tf::GradientTape tape;
    tape.watch(x);
    return tape.gradient(function(x), x);
  };
}

/// Checks that a second derivative through `function` is the same eagerly and in a graph that knows only the rank of x.
inline void expect_second_derivative_needs_no_extents(const UnaryFunction& function, const tf::Tensor& x) {
  const UnaryFunction first = gradient_of([&](const tf::Tensor& t) { return tf::sin(function(t)); });
  const UnaryFunction second = gradient_of([&](const tf::Tensor& t) { return tf::square(first(t)); });
  tf::random::set_seed(1);
  const tf::Tensor expected = second(x);

  const tf::Graph graph;
  const auto scope = graph.as_default();
  const tf::Tensor input = tf::placeholder(x.dtype(), std::vector<int64_t>(x.rank(), tf::Shape::kUnknown));
  tf::random::set_seed(1);
  expect_close(tf::Session(graph).run(second(input), {{input, x}}), expected, 1e-9);
}
