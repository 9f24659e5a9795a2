// Gradients of the likelihood of a time series.
#include <utility>

#include "programs.hpp"

namespace programs {
namespace {

// The negative log-likelihood of each reading under a Kalman filter, up to a constant.
Tensor kalman_losses(const Tensor& motion, const Tensor& readings, const Tensor& sensor) {
  const Tensor identity = tf::eye(4, tf::float64);
  const Tensor sensor_noise = 0.5 * tf::eye(2, tf::float64);
  auto step = [&](const Tensors& estimate, const Tensor& reading) {
    // Predict.
    const Tensor mean = tf::matmul(motion, estimate[0]);
    const Tensor moved = tf::matmul(motion, estimate[1]);
    const Tensor covariance = tf::matmul(moved, motion, {.transpose_b = true}) + 0.1 * identity;

    // Whiten by the Cholesky factor of the innovation's covariance.
    const Tensor cross = tf::matmul(sensor, covariance);
    const Tensor factor = tf::linalg::cholesky(tf::matmul(cross, sensor, {.transpose_b = true}) + sensor_noise);
    const Tensor innovation = tf::linalg::triangular_solve(factor, reading - tf::matmul(sensor, mean));
    const Tensor gain = tf::linalg::triangular_solve(factor, cross);

    // Update.
    const Tensor next_mean = mean + tf::matmul(gain, innovation, {.transpose_a = true});
    const Tensor next_covariance = covariance - tf::matmul(gain, gain, {.transpose_a = true});
    const Tensor loss =
        0.5 * tf::reduce_sum(innovation * innovation) + tf::reduce_sum(tf::log(tf::linalg::diag_part(factor)));
    return std::pair{Tensors{next_mean, next_covariance}, loss};
  };
  return tf::scan(step, Tensors{tf::zeros({4, 1}, tf::float64), identity}, readings).second;
}

}  // namespace

Program kalman() {
  auto run = [](const Tensors& arguments) {
    auto losses = [&](const Tensor& motion) { return kalman_losses(motion, arguments[1], arguments[2]); };
    return Tensors{tf::grad(losses)(arguments[0])};
  };
  const Tensor motion = 0.4 * pattern({4, 4}, 3);
  const Tensor readings = pattern({10'000, 2, 1}, 1);
  const Tensor sensor = pattern({2, 4}, 2);
  return {run, {motion, readings, sensor}};
}

// The negative log-likelihood of returns under an EGARCH(1, 1) model, up to a constant.
Program volatility() {
  constexpr double kMeanSize = 0.7978845608028654;  // Of a standard normal shock: sqrt(2 / pi).
  auto run = [](const Tensors& arguments) {
    const Tensor& returns = arguments[1];
    auto losses = [&](const Tensor& parameters) {
      const Tensor mu = parameters(0);
      const Tensor omega = parameters(1);
      const Tensor alpha = parameters(2);
      const Tensor gamma = parameters(3);
      const Tensor beta = parameters(4);
      auto step = [&](const Tensor& log_variance, const Tensor& observed) {
        const Tensor shock = (observed - mu) * tf::exp(-0.5 * log_variance);
        const Tensor next = omega + alpha * (tf::abs(shock) - kMeanSize) + gamma * shock + beta * log_variance;
        return std::pair{next, 0.5 * (log_variance + shock * shock)};
      };
      return tf::scan(step, tf::log(tf::reduce_variance(returns)), returns).second;
    };
    return Tensors{tf::grad(losses)(arguments[0])};
  };
  const Tensor parameters = tf::constant({0.05, 0.01, 0.15, -0.08, 0.95});
  const Tensor returns = 2 * pattern({10'000}, 1);
  return {run, {parameters, returns}};
}

// The log-likelihood of a hidden Markov model with 6 states and 10 symbols, by the forward algorithm.
Program markov() {
  auto run = [](const Tensors& arguments) {
    const Tensor& symbols = arguments[3];
    auto log_likelihood = [&](const Tensors& logits) {
      const Tensor initial = tf::nn::log_softmax(logits[0]);
      const Tensor transition = tf::nn::log_softmax(logits[1]);  // [from, to]
      const Tensor emission = tf::nn::log_softmax(logits[2]);    // [state, symbol]
      auto step = [&](const Tensor& predicted, const Tensor& symbol) {
        const Tensor joint = predicted + tf::gather(emission, symbol, 1);
        return std::pair{tf::reduce_logsumexp(joint(tf::all, tf::newaxis) + transition, 0), Tensors{}};
      };
      return tf::reduce_logsumexp(tf::scan(step, initial, symbols).first);
    };
    return tf::grad(log_likelihood)(Tensors{arguments[0], arguments[1], arguments[2]});
  };
  const Tensor initial = pattern({6}, 1);
  const Tensor transition = 2 * pattern({6, 6}, 2);
  const Tensor emission = 2 * pattern({6, 10}, 3);
  const Tensor symbols = tf::cast(5 + 5 * pattern({5000}, 4), tf::int32);
  return {run, {initial, transition, emission, symbols}};
}

}  // namespace programs
