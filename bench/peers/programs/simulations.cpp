// Gradients through the steps of a simulation.
#include <optional>
#include <utility>

#include "programs.hpp"

namespace programs {
namespace {

// The sum of both populations of the Lotka-Volterra equations, after 10,000 Runge-Kutta steps.
Tensor final_population(const Tensor& rates) {
  constexpr double h = 1e-3;
  const Tensors rate = tf::unstack(rates);
  auto slope = [&](const Tensor& prey, const Tensor& predators) {
    return std::pair{rate[0] * prey - rate[1] * prey * predators, rate[2] * prey * predators - rate[3] * predators};
  };
  auto runge_kutta = [&](const Tensor& /*index*/, const Tensors& state) {
    const Tensor& x = state[0];
    const Tensor& y = state[1];
    const auto [dx1, dy1] = slope(x, y);
    const auto [dx2, dy2] = slope(x + h / 2 * dx1, y + h / 2 * dy1);
    const auto [dx3, dy3] = slope(x + h / 2 * dx2, y + h / 2 * dy2);
    const auto [dx4, dy4] = slope(x + h * dx3, y + h * dy3);
    const Tensor next_x = x + h / 6 * (dx1 + 2 * dx2 + 2 * dx3 + dx4);
    const Tensor next_y = y + h / 6 * (dy1 + 2 * dy2 + 2 * dy3 + dy4);
    return Tensors{next_x, next_y};
  };
  const Tensors end = tf::for_loop(10'000, runge_kutta, Tensors{tf::constant(1.0), tf::constant(1.0)});
  return end[0] + end[1];
}

// The cost of 200 steps of a pendulum that a two-layer policy drives. A state is the angle from upright, and its rate.
Tensor rollout_cost(const Tensors& policy, const Tensor& start) {
  constexpr double h = 0.02;
  auto step = [&](const Tensor& state, const Tensors& /*no inputs*/) {
    const Tensor angle = state(0);
    const Tensor rate = state(1);
    const Tensor observation = tf::stack({tf::cos(angle), tf::sin(angle), rate});
    const Tensor hidden = tf::tanh(tf::linalg::matvec(policy[0], observation) + policy[1]);
    const Tensor torque = 2 * tf::tanh(tf::reduce_sum(policy[2] * hidden));
    const Tensor next_rate = rate + h * (9.81 * tf::sin(angle) - 0.1 * rate + torque);
    const Tensor cost = 1 - tf::cos(angle) + 0.1 * rate * rate + 0.01 * torque * torque;
    return std::pair{tf::stack({angle + h * next_rate, next_rate}), cost};
  };
  return tf::reduce_sum(tf::scan(step, start, {}, {.length = 200}).second);
}

}  // namespace

Program ode() {
  auto run = [](const Tensors& arguments) { return Tensors{tf::grad(final_population)(arguments[0])}; };
  return {run, {tf::constant({1.5, 1.0, 1.0, 3.0})}};
}

Program recurrence() {
  auto last_state = [](const Tensors& arguments) {
    auto step = [](const Tensor& state, const Tensor& input) {
      return std::pair{tf::tanh(0.99 * state + 0.01 * input), Tensors{}};
    };
    return tf::scan(step, tf::zeros({8}, tf::float64), arguments[0]).first;
  };
  return {tf::grad(last_state), {pattern({10'000, 8}, 4)}};
}

Program trajectory() {
  auto run = [](const Tensors& arguments) {
    const Tensor& observed = arguments[1];
    auto misfit = [&](const Tensor& gain) {
      auto step = [&](const Tensor& state, const Tensor& /*observation*/) {
        const Tensor next = tf::tanh(gain * state + 0.1);
        return std::pair{next, next};
      };
      const Tensor path = tf::scan(step, tf::zeros_like(gain), observed).second;
      return tf::square(path - observed);
    };
    return Tensors{tf::grad(misfit)(arguments[0])};
  };
  const Tensor gain = pattern({64}, 1);
  const Tensor observed = pattern({4000, 64}, 2);
  return {run, {gain, observed}};
}

Program rollouts() {
  auto run = [](const Tensors& arguments) {
    const Tensor& starts = arguments[3];
    auto mean_cost = [&](const Tensors& policy) {
      return tf::reduce_mean(tf::vmap(rollout_cost, {.in_axes = {std::nullopt, 0}})(policy, starts));
    };
    return tf::grad(mean_cost)(Tensors{arguments[0], arguments[1], arguments[2]});
  };
  const Tensor first_layer = 0.5 * pattern({8, 3}, 1);
  const Tensor bias = 0.1 * pattern({8}, 2);
  const Tensor second_layer = 0.5 * pattern({8}, 3);
  const Tensor starts = 3 * pattern({256, 2}, 4);
  return {run, {first_layer, bias, second_layer, starts}};
}

// The misfit of a bouncing ball's heights. Its parameters are the first height, gravity, drag and restitution.
Program bounce() {
  constexpr double h = 1e-3;
  auto run = [](const Tensors& arguments) {
    const Tensor& observed = arguments[1];
    auto misfit = [&](const Tensor& p) {
      auto step = [&](const Tensors& state, const Tensor& observation) {
        const Tensor velocity = state[1] - h * (p(1) + p(2) * state[1]);
        const Tensor height = state[0] + h * velocity;
        auto rebound = [&] { return Tensors{-p(3) * height, -p(3) * velocity}; };
        auto fly = [&] { return Tensors{height, velocity}; };
        const Tensors next = tf::cond(height < 0, rebound, fly);
        return std::pair{next, tf::square(next[0] - observation)};
      };
      return tf::scan(step, Tensors{p(0), tf::constant(0.0)}, observed).second;
    };
    return Tensors{tf::grad(misfit)(arguments[0])};
  };
  const Tensor parameters = tf::constant({3.0, 9.81, 0.05, 0.9});
  const Tensor observed = 1 + pattern({10'000}, 1);
  return {run, {parameters, observed}};
}

}  // namespace programs
