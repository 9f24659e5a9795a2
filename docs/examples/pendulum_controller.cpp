// Trains a small network to swing a pendulum up and balance it, by differentiating through the simulation, and writes
// it as plain C for a microcontroller. Flags: --steps N, --output FILE.
#include <cmath>
#include <numbers>
#include <tapeflow/tapeflow.hpp>

#include "flags.hpp"

namespace tf = tapeflow;
namespace nn = tf::nn;

namespace {

constexpr double kPi = std::numbers::pi;
constexpr double kTimeStep = 0.05;
constexpr double kGravity = 10;
constexpr double kMaxTorque = 5;  // Too weak to lift the pendulum, so the controller must swing it.

// From the state {cos(angle), sin(angle), speed}, [1, 3], to a torque, [1, 1]. The angle is 0 upright.
tf::Tensor control(const nn::Module& network, const tf::Tensor& state) { return kMaxTorque * tf::tanh(network(state)); }

// Lets go of the pendulum at an angle. Gives its last angle, and the mean cost of its steps.
std::pair<tf::Tensor, tf::Tensor> simulate(const nn::Module& network, const tf::Tensor& start, int length) {
  const auto advance = [&](const tf::Tensors& pendulum, const tf::Tensors& /*no inputs*/) {
    const tf::Tensor& angle = pendulum[0];
    const tf::Tensor& speed = pendulum[1];
    const tf::Tensor state = tf::stack({tf::cos(angle), tf::sin(angle), speed});
    const tf::Tensor torque = control(network, state(tf::newaxis))(0, 0);
    const tf::Tensor next_speed = speed + kTimeStep * (kGravity * tf::sin(angle) + torque);
    const tf::Tensor cost = 1 - tf::cos(angle) + 0.01 * tf::square(speed) + 0.001 * tf::square(torque);
    return std::pair(tf::Tensors{angle + kTimeStep * next_speed, next_speed}, cost);
  };
  const auto [last, costs] = tf::scan(advance, tf::Tensors{start, tf::zeros_like(start)}, {}, {.length = length});
  return {last[0], tf::reduce_mean(costs)};
}

nn::Sequential train_network(int steps) {
  nn::Sequential network{nn::Dense(3, 16), nn::Tanh(), nn::Dense(16, 1)};

  // Each step simulates four seconds from 32 new angles.
  const auto costs = tf::vmap([&](const tf::Tensor& start) { return simulate(network, start, 80).second; });
  const auto loss = [&] { return tf::reduce_mean(costs(tf::random::uniform({32}, {.minval = -kPi, .maxval = kPi}))); };
  // A pendulum that only just gets over the top has a huge gradient.
  const auto clip = [](const tf::Gradients& gradients) { return tf::clip_by_global_norm(gradients, 1.0); };
  const tf::train::Adam adam({.learning_rate = 0.03});
  const auto step =
      tf::function([&] { return adam.minimize(loss, network.trainable_variables(), {.transform = clip}); });
  tf::train::Progress progress(steps);
  for (int i = 0; i < steps; ++i) progress.step({{"cost", step()}});
  return network;
}

// How many of 100 evenly spaced starts are upright after ten seconds.
int count_upright(const nn::Module& network) {
  const auto last_angles = tf::vmap([&](const tf::Tensor& start) { return simulate(network, start, 200).first; });
  const tf::Tensor starts = tf::cast(tf::linspace(-kPi, kPi, 100), tf::float32);
  const tf::Tensor upright = tf::cos(last_angles(starts)) > std::cos(0.1);
  return tf::reduce_sum(tf::cast(upright, tf::int32)).item<int>();
}

}  // namespace

int main(int argc, char** argv) try {
  int steps = 400;
  std::string output = "controller.c";
  parse_flags(argc, argv, {{"steps", &steps}, {"output", &output}});

  // Training often ends in a local minimum, where some pendulums stay down. It then starts again from new weights.
  constexpr int kMostAttempts = 20;
  tf::random::set_seed(1);
  nn::Sequential network = train_network(steps);
  for (int attempt = 1; attempt < kMostAttempts && count_upright(network) < 100; ++attempt) {
    network = train_network(steps);
  }

  // The header beside it declares `int controller(const float state[3], float output[1])`.
  const auto policy = [&](const tf::Tensor& state) { return control(network, state); };
  tf::io::export_c(output, policy, {{"state", tf::float32, {1, 3}}});
  tf::print("wrote", output);
  tf::print("of 100 starts, upright after ten seconds:", count_upright(network));
} catch (const tf::Error& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
