// A physics-informed network. It solves u'' + 2u' + 65u = 0 for u(0) = 1 and u(1) = cos(8) / e, from the equation
// alone, with Adam and then L-BFGS. Flags: --adam-steps N, --lbfgs-steps N, --plot FILE.
#include <cmath>
#include <tapeflow/tapeflow.hpp>

#include "flags.hpp"

namespace tf = tapeflow;
namespace nn = tf::nn;

namespace {

tf::Tensor points(int count) { return tf::reshape(tf::linspace(0.0, 1.0, count), {count, 1}); }

// The straight line between the boundary values, plus a term that vanishes at both ends: those values always hold.
tf::Tensor solution(const nn::Module& network, const tf::Tensor& x) {
  return 1 - x + x * (std::cos(8.0) / std::exp(1.0)) + 4 * x * (1 - x) * network(4 * x - 2);
}

// Each u depends on its own x alone, so the gradient of their sum is the derivative at every point.
tf::Tensor mean_squared_residual(const nn::Module& network, const tf::Tensor& x) {
  tf::GradientTape outer({.watch_accessed_variables = false});
  tf::GradientTape inner({.watch_accessed_variables = false});
  outer.watch(x);
  inner.watch(x);
  const tf::Tensor u = solution(network, x);
  const tf::Tensor du = inner.gradient(u, x);
  const tf::Tensor ddu = outer.gradient(du, x);
  return tf::reduce_mean(tf::square(ddu + 2 * du + 65 * u));
}

}  // namespace

int main(int argc, char** argv) try {
  int adam_steps = 2000;
  int lbfgs_steps = 2000;
  std::string plot = "pinn.svg";
  parse_flags(argc, argv, {{"adam-steps", &adam_steps}, {"lbfgs-steps", &lbfgs_steps}, {"plot", &plot}});

  tf::random::set_seed(1);
  const nn::DenseOptions precise = {.dtype = tf::float64};
  nn::Sequential network{nn::Dense(1, 24, precise), nn::Tanh(), nn::Dense(24, 24, precise), nn::Tanh(),
                         nn::Dense(24, 1, precise)};
  const tf::Tensor collocation = points(64);
  const auto loss = [&] { return mean_squared_residual(network, collocation); };

  // Adam finds the right valley, and L-BFGS its floor.
  tf::train::Adam adam({.learning_rate = 3e-3});
  const auto step = tf::function([&] { return adam.minimize(loss, network.trainable_variables()); });
  tf::train::Progress progress(adam_steps, {.label = "Adam"});
  for (int i = 0; i < adam_steps; ++i) progress.step({{"loss", step()}});
  const tf::train::LbfgsResult result =
      tf::train::lbfgs_minimize(loss, network.trainable_variables(), {.max_iterations = lbfgs_steps, .history = 50});
  tf::print("L-BFGS took", result.iterations, "steps to a loss of", result.loss);

  const tf::Tensor x = points(1001);
  const tf::Tensor u = solution(network, x);
  const tf::Tensor exact = tf::exp(-x) * tf::cos(8 * x);
  tf::train::save_plot(plot, {{"exact", x, exact}, {"network", x, u, tf::train::LineStyle::dashed}},
                       {.title = "u'' + 2u' + 65u = 0", .x_label = "x", .y_label = "u"});
  tf::print("plotted both in", plot);
  std::printf("largest error %.2e\n", tf::reduce_max(tf::abs(u - exact)).item<double>());
} catch (const tf::Error& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
