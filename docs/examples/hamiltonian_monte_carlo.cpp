// Samples the posterior of a straight line and its noise with Hamiltonian Monte Carlo, and checks it against the exact
// one. The whole chain is one compiled function. Flags: --samples N, --plot FILE.
#include <cmath>
#include <functional>
#include <tapeflow/tapeflow.hpp>

#include "flags.hpp"

namespace tf = tapeflow;

namespace {

constexpr int kPoints = 50;
constexpr int kWarmUp = 200;
constexpr int kLeapfrogSteps = 10;

// The negative logarithm of a density, up to a constant.
using Energy = std::function<tf::Tensor(const tf::Tensor&)>;

// Follows a particle's position and momentum over the energy's landscape.
tf::Tensors leapfrog(const Energy& energy, const tf::Tensors& start, const tf::Tensor& step_size) {
  const auto advance = [&](const tf::Tensor& /*i*/, const tf::Tensors& particle) {
    const tf::Tensor halfway = particle[0] + step_size / 2 * particle[1];
    const tf::Tensor momentum = particle[1] - step_size * tf::grad(energy)(halfway);
    return tf::Tensors{halfway + step_size / 2 * momentum, momentum};
  };
  return tf::for_loop(kLeapfrogSteps, advance, start);
}

// Gives each position of the chain, and whether it was a proposal that was accepted.
std::pair<tf::Tensor, tf::Tensor> run_chain(const Energy& energy, const tf::Tensor& first, int length) {
  const auto total_energy = [&](const tf::Tensors& particle) {
    return energy(particle[0]) + tf::reduce_sum(tf::square(particle[1])) / 2;
  };
  const auto transition = [&](const tf::Tensor& position, const tf::Tensors& /*no inputs*/) {
    // With one fixed step size, every path could happen to end where it began.
    const tf::Tensor step_size = tf::random::uniform({}, {.minval = 0.02, .maxval = 0.1, .dtype = tf::float64});
    const tf::Tensors start = {position, tf::random::normal(position.shape(), {.dtype = tf::float64})};
    const tf::Tensors end = leapfrog(energy, start, step_size);
    const tf::Tensor chance = tf::exp(total_energy(start) - total_energy(end));
    const tf::Tensor accepted = tf::random::uniform({}, {.dtype = tf::float64}) < chance;
    const tf::Tensor next = tf::where(accepted, end[0], position);
    return std::pair(next, std::pair(next, accepted));
  };
  return tf::scan(transition, first, {}, {.length = length}).second;
}

// The posterior means of the intercept, the slope and the noise's variance, by least squares. `x` must sum to zero.
tf::Tensor exact_means(const tf::Tensor& x, const tf::Tensor& y) {
  const tf::Tensor intercept = tf::reduce_mean(y);
  const tf::Tensor slope = tf::reduce_sum(x * y) / tf::reduce_sum(x * x);
  const tf::Tensor variance = tf::reduce_sum(tf::square(y - intercept - slope * x)) / (kPoints - 4);
  return tf::stack({intercept, slope, variance});
}

void save_traces(const std::string& path, const tf::Tensor& draws) {
  const tf::Tensor index = tf::range(draws.shape()[0]);
  tf::train::save_plot(path,
                       {{"intercept", index, draws(tf::all, 0)},
                        {"slope", index, draws(tf::all, 1)},
                        {"variance", index, draws(tf::all, 2)}},
                       {.title = "Hamiltonian Monte Carlo", .x_label = "sample"});
}

}  // namespace

int main(int argc, char** argv) try {
  int samples = 4000;
  std::string plot = "traces.svg";
  parse_flags(argc, argv, {{"samples", &samples}, {"plot", &plot}});

  tf::random::set_seed(1);
  const tf::Tensor x = tf::linspace(-1.0, 1.0, kPoints);
  const tf::Tensor y = 1 + 2 * x + tf::random::normal({kPoints}, {.stddev = 0.5, .dtype = tf::float64});

  // A position is {intercept, slope, logarithm of the noise's deviation}, and the prior is flat in all three.
  const Energy energy = [&](const tf::Tensor& position) {
    const tf::Tensor residuals = (y - position(0) - position(1) * x) / tf::exp(position(2));
    return kPoints * position(2) + tf::reduce_sum(tf::square(residuals)) / 2;
  };
  const auto sample = [&](const tf::Tensor& first) { return run_chain(energy, first, kWarmUp + samples); };
  const auto [chain, accepted] = tf::function(sample, {.jit_compile = true})(tf::zeros({3}, tf::float64));

  const tf::Tensor kept = chain(tf::Slice{kWarmUp});
  const tf::Tensor draws = tf::stack({kept(tf::all, 0), kept(tf::all, 1), tf::exp(2 * kept(tf::all, 2))}, 1);
  save_traces(plot, draws);
  tf::print("plotted the traces in", plot);

  const tf::Tensor means = tf::reduce_mean(draws, 0);
  const tf::Tensor exact = exact_means(x, y);
  std::printf("acceptance rate %.2f\n", tf::reduce_mean(tf::cast(accepted, tf::float64)).item<double>());
  tf::print("posterior means", tf::round(1000 * means) / 1000);
  tf::print("exact means    ", tf::round(1000 * exact) / 1000);

  // The widest posterior, the slope's, has a deviation of about 0.12, so this allows some five standard errors.
  const double tolerance = 0.6 / std::sqrt(samples);
  const double largest_error = tf::reduce_max(tf::abs(means - exact)).item<double>();
  std::printf("largest error %.4f\n", largest_error);
  if (largest_error < tolerance) return 0;
  std::fprintf(stderr, "error: the means should be within %.4f of the exact ones\n", tolerance);
  return 1;
} catch (const tf::Error& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
