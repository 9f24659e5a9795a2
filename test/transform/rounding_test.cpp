// A backward pass may round differently from its forward pass, but must take the same path through loops and branches.
#include "test/transform/modes.hpp"

using tf::constant;
using tf::nn::relu;

namespace {

/// A chaotic map, so that a difference in the last bit soon changes every digit. A plan merges the bias into the
/// product, or not, according to which values it must keep.
struct Chaos {
  explicit Chaos(int64_t width)
      : weights(sample({width, width}, 1, tf::float32)),
        bias(sample({width}, 2, tf::float32)),
        start(sample({1, width}, 3, tf::float32)) {}

  /// The result does not change with `distance`, but a gradient passes through it.
  Tensor next(const Tensor& y, const Tensor& distance) const {
    return tf::sin(tf::matmul(relu(tf::matmul(y, weights) + bias), weights) + y + 0 * distance);
  }

  /// From {y, distance} to the same, by steps of chaotic sizes until a time has passed.
  Tensors adaptive_steps(const Tensors& from, const Tensor& speed) const {
    const auto step = [&](const Tensors& now) {
      const Tensor y = next(now[0], now[1]);
      const Tensor size = tf::stop_gradient(0.05 + 0.3 * tf::square(y(0, 0)));
      return Tensors{y, now[1] + size * speed, now[2] + size};
    };
    const Tensors end =
        tf::while_loop([](const Tensors& now) { return now[2] < 3; }, step, {from[0], from[1], constant(0.0F)});
    return {end[0], end[1]};
  }

  /// The same by a fixed number of steps, each of which moves or not.
  Tensors chosen_steps(const Tensors& from, const Tensor& speed) const {
    const auto step = [&](const Tensor& /*i*/, const Tensors& now) {
      const Tensor y = next(now[0], now[1]);
      return Tensors{y, tf::cond(
                            y(0, 0) > 0, [&] { return now[1] + speed; }, [&] { return now[1]; })};
    };
    return tf::for_loop(40, step, from);
  }

  Tensor weights;
  Tensor bias;
  Tensor start;
};

using Leg = std::function<Tensors(const Tensors&)>;
using Enclosure = std::function<Tensors(const Leg&, const Tensors& from, const Tensor& speed)>;

Tensors in_loop(const Leg& leg, const Tensors& from, const Tensor& /*speed*/) {
  return tf::for_loop(
      4, [&](const Tensor& /*i*/, const Tensors& now) { return leg(now); }, from);
}

Tensors in_branch(const Leg& leg, const Tensors& from, const Tensor& speed) {
  return tf::cond(
      speed > 0, [&] { return leg(leg(from)); }, [&] { return from; });
}

Tensors in_branch_in_loop(const Leg& leg, const Tensors& from, const Tensor& speed) {
  return in_loop([&](const Tensors& now) { return in_branch(leg, now, speed); }, from, speed);
}

Tensors in_segments(const Leg& leg, const Tensors& from, const Tensor& /*speed*/) {
  return tf::for_loop(5, [&](const Tensor& /*i*/, const Tensors& now) { return leg(now); }, from, {.recompute = true});
}

Tensors recomputed(const Leg& leg, const Tensors& from, const Tensor& /*speed*/) {
  return tf::recompute_grad(leg)(from);
}

Tensors recomputed_in_loop(const Leg& leg, const Tensors& from, const Tensor& speed) {
  return in_loop([&](const Tensors& now) { return recomputed(leg, now, speed); }, from, speed);
}

Tensors recomputed_twice_in_branch(const Leg& leg, const Tensors& from, const Tensor& speed) {
  const Leg once = [leg, speed](const Tensors& now) { return recomputed(leg, now, speed); };
  return in_branch([&](const Tensors& now) { return recomputed(once, now, speed); }, from, speed);
}

Tensors recomputed_with_a_draw(const Leg& leg, const Tensors& from, const Tensor& speed) {
  const Leg noisy = [leg](const Tensors& now) { return leg({now[0] + tf::random::normal({}), now[1]}); };
  return recomputed(noisy, from, speed);
}

Tensors value_and_derivative(const Unary& f, const Tensor& x) {
  tf::GradientTape tape;
  tape.watch(x);
  const Tensor y = f(x);
  return {y, tape.gradient(y, x)};
}

}  // namespace

// On any path the distance is proportional to the speed. So at a speed of 1 it equals its derivative, if and only if
// both are of the same path.
TEST_CASE("A gradient takes the steps that an inner loop took", "[rounding]") {
  const Enclosure enclose = GENERATE(Enclosure(in_loop), Enclosure(in_branch), Enclosure(in_branch_in_loop),
                                     Enclosure(in_segments), Enclosure(recomputed), Enclosure(recomputed_in_loop),
                                     Enclosure(recomputed_twice_in_branch), Enclosure(recomputed_with_a_draw));
  const auto steps = GENERATE(&Chaos::adaptive_steps, &Chaos::chosen_steps);
  const Chaos chaos(GENERATE(16, 24));
  const Unary distance = [&](const Tensor& speed) {
    const Leg leg = [&, speed](const Tensors& from) { return (chaos.*steps)(from, speed); };
    return enclose(leg, {chaos.start, constant(0.0F)}, speed)[1];
  };
  const auto both = [&](const Tensor& speed) { return value_and_derivative(distance, speed); };

  const Tensor speed = constant(1.0F);
  for (const Tensors& found :
       {both(speed), tf::function(both)(speed), value_and_derivative(tf::function(distance), speed)}) {
    expect_close(found[1], found[0]);
  }
}

TEST_CASE("So does a gradient under vmap, and one of second order", "[rounding]") {
  const Enclosure enclose = GENERATE(Enclosure(in_loop), Enclosure(in_segments), Enclosure(recomputed_in_loop));
  const Chaos chaos(16);
  const auto distance = [&](const Tensor& speed) {
    const Leg leg = [&, speed](const Tensors& from) { return chaos.adaptive_steps(from, speed); };
    return enclose(leg, {chaos.start + speed, constant(0.0F)}, speed)[1];
  };
  const Tensor speeds = constant({1.0F, 2.0F, 3.0F});
  const Tensors found = tf::vmap([&](const Tensor& speed) { return value_and_derivative(distance, speed); })(speeds);
  expect_close(found[1] * speeds, found[0]);
  const Tensors of_batch = value_and_derivative(tf::vmap(distance), speeds);
  expect_close(of_batch[1] * speeds, of_batch[0]);

  const auto slope_of_square = [&](const Tensor& speed) {
    return value_and_derivative([&](const Tensor& x) { return tf::square(distance(x)); }, speed)[1];
  };
  const Tensors second = value_and_derivative(slope_of_square, constant(1.0F));
  expect_close(second[1], second[0]);
}

TEST_CASE("The input of a recomputed function is saved if its rounding can change the path", "[rounding]") {
  const Chaos chaos(GENERATE(16, 24));
  const auto distance = [&](const Tensor& speed) {
    const Leg steps = [&, speed](const Tensors& from) { return chaos.adaptive_steps(from, speed); };
    const Leg leg = [&](const Tensors& from) {
      return recomputed(steps, {chaos.next(from[0], from[1]), from[1]}, speed);
    };
    return in_branch_in_loop(leg, {chaos.start, constant(0.0F)}, speed)[1];
  };
  const auto [value, derivative] = tf::function(tf::value_and_grad(distance))(constant(1.0F));
  expect_close(derivative, value);
}

TEST_CASE("An inner loop is saved only if rounding can change its path", "[rounding]") {
  const Tensor weights = sample({64, 64}, 1, tf::float32) / 8;
  const auto peak_of_gradient = [&](bool tests_values, const tf::ForLoopOptions& options) {
    const auto inner = [&](const Tensor& i, const Tensor& y) {
      const Tensor moved = tf::tanh(tf::matmul(y, weights));
      return tf::cond(
          tests_values ? moved(0, 0) < 2 : i < 100, [&] { return moved; }, [&] { return y; });
    };
    const auto outer = [&](const Tensor& /*i*/, const Tensor& y) { return tf::for_loop(20, inner, y); };
    const auto loss = [&](const Tensor& y) { return tf::reduce_sum(tf::for_loop(100, outer, y, options)); };
    return peak_bytes_of([&] { tf::function(tf::grad(loss))(tf::ones({16, 64})); });
  };
  const int64_t when_saved = peak_of_gradient(true, {});
  CHECK(peak_of_gradient(false, {}) < when_saved / 3);
  CHECK(peak_of_gradient(true, {.recompute = true}) < when_saved / 3);
}

TEST_CASE("A recomputed function repeats its path if only one pass is checked", "[rounding]") {
  const Chaos chaos(GENERATE(16, 24));
  const bool checks_forward = GENERATE(true, false);
  const auto distance = tf::function([&](const Tensor& speed) {
    const Leg leg = [&, speed](const Tensors& from) { return chaos.chosen_steps(from, speed); };
    return recomputed(leg, {chaos.start, constant(0.0F)}, speed)[1];
  });
  const auto checked_if = [](bool is_checked, const std::function<Tensor()>& pass) {
    if (!is_checked) return pass();
    const auto checking = tf::check_numerics();
    return pass();
  };

  const Tensor speed = constant(1.0F);
  tf::GradientTape tape;
  tape.watch(speed);
  const Tensor value = checked_if(checks_forward, [&] { return distance(speed); });
  expect_close(checked_if(!checks_forward, [&]() -> Tensor { return tape.gradient(value, speed); }), value);
}

TEST_CASE("Without a gradient, a recomputed function keeps no iterations and computes no unused result", "[rounding]") {
  const Tensor weights = sample({64, 64}, 1, tf::float32) / 8;
  const auto step = [&](const Tensors& now) {
    const Tensor y = tf::tanh(tf::matmul(now[0], weights));
    return Tensors{y, now[1] + 1 + tf::square(tf::reduce_mean(y))};
  };
  const auto adaptive = [&](const Tensor& start) {
    const Tensor y = tf::while_loop([](const Tensors& now) { return now[1] < 500; }, step, {start, constant(0.0F)})[0];
    return Tensors{y, tf::ensure(y, y > 2, "it was computed")};
  };
  const auto peak_of = [](const auto& f) {
    return peak_bytes_of([&] { tf::function([&](const Tensor& x) { return f(x)[0]; })(tf::ones({512, 64})); });
  };
  CHECK(peak_of(tf::recompute_grad(adaptive)) < 2 * peak_of(adaptive));
}
