// Derivatives of programs that have no loop: Jacobians, Hessians, batches and linear algebra.
#include <cstdint>
#include <optional>
#include <vector>

#include "programs.hpp"

namespace programs {
namespace {

// Where the tip of an arm with three joints lies, as a direction and a distance from a camera. The first joint turns
// the arm about the vertical axis, and the others bend it.
Tensor tip_from_camera(const Tensor& angles, const Tensor& lengths, const Tensor& rotation, const Tensor& camera) {
  const Tensor shoulder = angles(1);
  const Tensor elbow = angles(1) + angles(2);
  const Tensor reach = lengths(1) * tf::cos(shoulder) + lengths(2) * tf::cos(elbow);
  const Tensor height = lengths(0) + lengths(1) * tf::sin(shoulder) + lengths(2) * tf::sin(elbow);
  const Tensor tip = tf::stack({reach * tf::cos(angles(0)), reach * tf::sin(angles(0)), height});
  const Tensor seen = tf::linalg::matvec(rotation, tip - camera);
  return tf::stack({seen(0) / seen(2), seen(1) / seen(2), tf::norm(seen)});
}

}  // namespace

// Two Gaussian peaks on a decaying baseline.
Program jacobian() {
  auto run = [](const Tensors& arguments) {
    const Tensor& x = arguments[1];
    auto peak = [&](const Tensor& height, const Tensor& centre, const Tensor& width) {
      return height * tf::exp(-tf::square((x - centre) / width));
    };
    auto curve = [&](const Tensor& p) {
      return p(0) * tf::exp(-p(1) * x) + peak(p(2), p(3), p(4)) + peak(p(5), p(6), p(7));
    };
    return Tensors{tf::jacobian(curve)(arguments[0])};
  };
  const Tensor parameters = tf::constant({97.0, 0.009, 100.0, 65.0, 20.0, 70.0, 178.0, 16.5});
  const Tensor x = 125 + 125 * pattern({10'000}, 1);
  return {run, {parameters, x}};
}

Program hessian() {
  auto run = [](const Tensors& arguments) {
    const Tensor& features = arguments[1];
    auto losses = [&](const Tensor& weights) { return tf::nn::softplus(tf::linalg::matvec(features, weights)); };
    return Tensors{tf::hessian(losses)(arguments[0])};
  };
  const Tensor weights = 0.1 * pattern({100}, 1);
  const Tensor features = pattern({1000, 100}, 2);
  return {run, {weights, features}};
}

// The gradient of a three-layer network's loss for each example of a batch.
Program examples() {
  auto gradients_for_one = [](const Tensors& weights, const Tensor& x, const Tensor& y) {
    auto loss = [&](const Tensors& layers) {
      const Tensor first = tf::tanh(tf::linalg::matvec(layers[0], x));
      const Tensor second = tf::tanh(tf::linalg::matvec(layers[1], first));
      return tf::square(tf::linalg::matvec(layers[2], second) - y);
    };
    return tf::grad(loss)(weights);
  };
  auto run = [=](const Tensors& arguments) {
    const Tensors weights = {arguments[0], arguments[1], arguments[2]};
    return tf::vmap(gradients_for_one, {.in_axes = {std::nullopt, 0, 0}})(weights, arguments[3], arguments[4]);
  };
  const Tensor first_layer = 0.3 * pattern({32, 16}, 1);
  const Tensor second_layer = 0.3 * pattern({32, 32}, 2);
  const Tensor third_layer = 0.3 * pattern({10, 32}, 3);
  const Tensor x = pattern({256, 16}, 7);
  const Tensor y = pattern({256, 10}, 8);
  return {run, {first_layer, second_layer, third_layer, x, y}};
}

// The negative log-likelihood of a Gaussian process. Its parameters are a variance, a length scale and the noise.
Program process() {
  constexpr int64_t kPoints = 500;
  auto run = [](const Tensors& arguments) {
    const Tensor& x = arguments[1];
    const Tensor& y = arguments[2];
    auto loss = [&](const Tensor& log_parameters) {
      const Tensor p = tf::exp(log_parameters);
      const Tensor distance = (x(tf::all, tf::newaxis) - x) / p(1);
      const Tensor covariance = p(0) * tf::exp(-0.5 * tf::square(distance)) + p(2) * tf::eye(kPoints, tf::float64);
      const Tensor factor = tf::linalg::cholesky(covariance);
      const Tensor whitened = tf::linalg::triangular_solve(factor, y);
      return 0.5 * tf::reduce_sum(tf::square(whitened)) + tf::reduce_sum(tf::log(tf::linalg::diag_part(factor)));
    };
    return Tensors{tf::grad(loss)(arguments[0])};
  };
  const Tensor log_parameters = tf::constant({0.0, 0.0, -2.0});
  const Tensor x = 5 * pattern({kPoints}, 1);
  const Tensor y = pattern({kPoints, 1}, 2);
  return {run, {log_parameters, x, y}};
}

// The Jacobian of what the camera sees by the joints' angles, for each of 10,000 poses.
Program kinematics() {
  auto run = [](const Tensors& arguments) {
    auto view = [&](const Tensor& angles) { return tip_from_camera(angles, arguments[1], arguments[2], arguments[3]); };
    return Tensors{tf::vmap(tf::jacobian(view))(arguments[0])};
  };
  const Tensor poses = 3 * pattern({10'000, 3}, 1);
  const Tensor lengths = tf::constant({0.5, 0.4, 0.3});
  const Tensor rotation = tf::constant(std::vector{0.8, -0.6, 0.0, 0.48, 0.64, -0.6, 0.36, 0.48, 0.8}, {3, 3});
  const Tensor camera = tf::constant({-1.0, -1.5, -2.0});
  return {run, {poses, lengths, rotation, camera}};
}

}  // namespace programs
