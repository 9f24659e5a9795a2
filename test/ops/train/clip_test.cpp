// Clipping by norm, at extreme scales and limits.
#include "tapeflow/train/clip.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/autodiff/derivatives.hpp"
#include "tapeflow/identity.hpp"
#include "test/ops/table/numerics.hpp"
#include "test/ops/table/rows.hpp"

using tf::Tensor;

TEST_CASE("clipping by norm works at every scale", "[clip]") {
  for (const auto& [dtype, factor] : kExtremeScales) {
    CAPTURE(factor);
    const Tensor x = tf::cast(tf::constant({3.0, -4.0}), dtype);
    const auto clip_to = [](double limit) {
      return [=](const Tensor& t) { return tf::clip_by_global_norm({t, t * 0}, limit)[0].dense(); };
    };
    expect_values(clip_to(factor)(x * factor) / factor, {0.6, -0.8});
    expect_values(tf::clip_by_norm(x * factor, 6 * factor) / factor, {3, -4});
    expect_eager_and_traced(tf::grad(clip_to(factor)), x * factor, tf::grad(clip_to(1))(x));
    if (factor > 1) expect_values(tf::clip_by_norm(x * factor, 1 / factor) * factor, {0.6, -0.8});
  }
}

TEST_CASE("an infinite limit clips nothing", "[clip]") {
  const Tensor x = tf::constant({3e300, kInfinity, -4.0});
  const UnaryFunction forms[] = {
      [](const Tensor& t) { return tf::clip_by_norm(t, kInfinity); },
      [](const Tensor& t) { return tf::clip_by_norm(tf::Gradients{t}, kInfinity)[0].dense(); },
      [](const Tensor& t) { return tf::clip_by_global_norm({t}, kInfinity)[0].dense(); }};
  for (const UnaryFunction& clip : forms) {
    expect_eager_and_traced(clip, x, x);
    expect_eager_and_traced(tf::grad(clip), x, tf::ones_like(x));
  }
  expect_error([&] { return tf::clip_by_norm(x, kNan); }, {"clip_norm"});
  expect_error([] { return tf::clip_by_norm(ints({1}), 1); }, {"clip_by_norm", "int32"});
}
