// Loops with a gradient in their body.
#include <functional>

#include "programs.hpp"

namespace programs {
namespace {

// The position after 1,000 leapfrog steps, as Hamiltonian Monte Carlo takes them.
Tensor leapfrog(const std::function<Tensor(const Tensor&)>& energy, const Tensor& start) {
  constexpr double kStepSize = 0.002;
  auto step = [&](const Tensor& /*index*/, const Tensors& state) {
    const Tensor& position = state[0];
    const Tensor momentum = state[1] - kStepSize * tf::grad(energy)(position);
    return Tensors{position + kStepSize * momentum, momentum};
  };
  return tf::for_loop(1000, step, Tensors{start, tf::ones_like(start)})[0];
}

}  // namespace

// The eight schools model, not centred. A position is mu, log(tau), and an eta for each school.
Program schools() {
  auto run = [](const Tensors& arguments) {
    const Tensor& effects = arguments[1];
    const Tensor& errors = arguments[2];
    auto energy = [&](const Tensor& position) {
      const Tensor mu = position(0);
      const Tensor tau = tf::exp(position(1));
      const Tensor eta = position(tf::Slice{2});
      const Tensor residuals = (effects - mu - tau * eta) / errors;
      const Tensor of_schools = 0.5 * tf::reduce_sum(tf::square(residuals) + eta * eta);
      return of_schools + mu * mu / 50 + tf::log1p(tau * tau / 25) - position(1);
    };
    return Tensors{leapfrog(energy, arguments[0])};
  };
  const Tensor start = 0.1 * pattern({10}, 3);
  const Tensor effects = 15 * pattern({8}, 1);
  const Tensor errors = 13 + 4 * pattern({8}, 2);
  return {run, {start, effects, errors}};
}

Program logistic() {
  auto run = [](const Tensors& arguments) {
    const Tensor& features = arguments[1];
    const Tensor& labels = arguments[2];
    auto energy = [&](const Tensor& weights) {
      const Tensor logits = tf::linalg::matvec(features, weights);
      const Tensor loss = tf::reduce_sum(tf::nn::softplus(logits) - labels * logits);
      return loss + 0.5 * tf::reduce_sum(weights * weights);
    };
    return Tensors{leapfrog(energy, arguments[0])};
  };
  const Tensor start = 0.1 * pattern({25}, 3);
  const Tensor features = pattern({1000, 25}, 1);
  const Tensor labels = tf::cast(pattern({1000}, 2) > 0, tf::float64);
  return {run, {start, features, labels}};
}

}  // namespace programs
