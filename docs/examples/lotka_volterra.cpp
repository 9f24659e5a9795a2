// Recovers the four rates of the Lotka-Volterra equations from noisy counts of prey and predators, by differentiating
// through every step of a Runge-Kutta solver. Flags: --adam-steps N, --plot FILE.
#include <tapeflow/tapeflow.hpp>

#include "flags.hpp"

namespace tf = tapeflow;

namespace {

constexpr int kSteps = 100;
constexpr double kStep = 0.05;

// The state is {prey, predators}.
tf::Tensor change(const tf::Tensor& state, const tf::Tensor& rates) {
  const tf::Tensor meetings = state(0) * state(1);
  return tf::stack({rates(0) * state(0) - rates(1) * meetings, rates(2) * meetings - rates(3) * state(1)});
}

// The classic fourth-order method. It gives the state at each time, [kSteps + 1, 2].
tf::Tensor solve(const tf::Tensor& rates) {
  const auto advance = [&](const tf::Tensor& state, const tf::Tensors& /*no inputs*/) {
    const tf::Tensor k1 = change(state, rates);
    const tf::Tensor k2 = change(state + kStep / 2 * k1, rates);
    const tf::Tensor k3 = change(state + kStep / 2 * k2, rates);
    const tf::Tensor k4 = change(state + kStep * k3, rates);
    const tf::Tensor next = state + kStep / 6 * (k1 + 2 * k2 + 2 * k3 + k4);
    return std::pair(next, state);  // The carry for the next step, and the row of the path for this time.
  };
  return tf::scan(advance, tf::constant({1.0, 1.0}), {}, {.length = kSteps + 1}).second;
}

void save_fit(const std::string& path, const tf::Tensor& counts, const tf::Tensor& fit) {
  const tf::Tensor time = tf::linspace(0.0, kSteps * kStep, kSteps + 1);
  tf::train::save_plot(path,
                       {{"prey", time, counts(tf::all, 0), tf::train::LineStyle::dots},
                        {"predators", time, counts(tf::all, 1), tf::train::LineStyle::dots},
                        {"fitted prey", time, fit(tf::all, 0)},
                        {"fitted predators", time, fit(tf::all, 1)}},
                       {.x_label = "time"});
}

}  // namespace

int main(int argc, char** argv) try {
  int adam_steps = 100;
  std::string plot;
  parse_flags(argc, argv, {{"adam-steps", &adam_steps}, {"plot", &plot}});

  tf::random::set_seed(1);
  const tf::Tensor truth = tf::constant({1.5, 1.0, 1.0, 3.0});
  const tf::Tensor counts = solve(truth) + tf::random::normal({kSteps + 1, 2}, {.stddev = 0.05, .dtype = tf::float64});

  const tf::Variable log_rates(tf::zeros({4}, tf::float64));  // Logarithms keep the rates positive.
  const auto loss = tf::function([&] { return tf::nn::mean_squared_error(counts, solve(tf::exp(log_rates))); });

  // Adam's bounded steps get near the answer, and L-BFGS finishes.
  const tf::train::Adam adam({.learning_rate = 0.05});
  const auto step = tf::function([&] { return adam.minimize(loss, {log_rates}); });
  for (int i = 0; i < adam_steps; ++i) step();
  const tf::train::LbfgsResult fit = tf::train::lbfgs_minimize(loss, {log_rates}, {.gradient_tolerance = 1e-6});
  tf::print("L-BFGS took", fit.iterations, "steps, and ended with:", to_string(fit.stop));

  const tf::Tensor rates = tf::exp(log_rates);
  if (!plot.empty()) save_fit(plot, counts, solve(rates));
  tf::print("true rates  ", truth);
  tf::print("fitted rates", tf::round(1000 * rates) / 1000);
  std::printf("largest relative error %.4f\n", tf::reduce_max(tf::abs(rates / truth - 1)).item<double>());
} catch (const tf::Error& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
