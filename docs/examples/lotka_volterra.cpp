// Recovers the four rates of the Lotka-Volterra equations from noisy counts of prey and predators, by least squares
// through the ODE solver. Flags: --plot FILE.
#include <tapeflow/tapeflow.hpp>

#include "flags.hpp"

namespace tf = tapeflow;

namespace {

// The prey and the predators at each time, [times, 2].
tf::Tensor populations(const tf::Tensor& rates, const tf::Tensor& times) {
  const auto slope = [&](const tf::Tensor& /*t*/, const tf::Tensor& y) {
    const tf::Tensor meetings = y(0) * y(1);
    return tf::stack({rates(0) * y(0) - rates(1) * meetings, rates(2) * meetings - rates(3) * y(1)});
  };
  return tf::solvers::odeint(slope, tf::constant({1.0, 1.0}), times);
}

void save_fit(const std::string& path, const tf::Tensor& times, const tf::Tensor& counts, const tf::Tensor& fit) {
  tf::train::save_plot(path,
                       {{"prey", times, counts(tf::all, 0), tf::train::LineStyle::dots},
                        {"predators", times, counts(tf::all, 1), tf::train::LineStyle::dots},
                        {"fitted prey", times, fit(tf::all, 0)},
                        {"fitted predators", times, fit(tf::all, 1)}},
                       {.x_label = "time"});
}

}  // namespace

int main(int argc, char** argv) try {
  std::string plot;
  parse_flags(argc, argv, {{"plot", &plot}});

  tf::random::set_seed(1);
  const tf::Tensor times = tf::linspace(0.0, 5.0, 101);
  const tf::Tensor truth = tf::constant({1.5, 1.0, 1.0, 3.0});
  const tf::Tensor noise = tf::random::normal({times.size(), 2}, {.stddev = 0.05, .dtype = tf::float64});
  const tf::Tensor counts = populations(truth, times) + noise;

  const auto residuals = [&](const tf::Tensor& rates) { return populations(rates, times) - counts; };
  const auto fit = tf::solvers::least_squares(residuals, tf::constant({1.0, 1.0, 1.0, 2.0}), {.lower = 0});
  if (!fit.converged) throw tf::Error("the fit failed: " + fit.reason);

  if (!plot.empty()) save_fit(plot, times, counts, populations(fit.x, times));
  tf::print("true rates     ", truth);
  tf::print("fitted rates   ", tf::round(1000 * fit.x) / 1000);
  tf::print("standard errors", tf::round(1000 * fit.standard_errors) / 1000);
  std::printf("largest relative error %.4f\n", tf::reduce_max(tf::abs(fit.x / truth - 1)).item<double>());
} catch (const tf::Error& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
