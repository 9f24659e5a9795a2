// Fits a damped oscillation to measurements, gives each parameter's standard error, and plots the fit with its
// residuals. Flags: --data FILE, a table with the columns "time" and "position"; --plot FILE.
#include <cmath>
#include <tapeflow/tapeflow.hpp>

#include "flags.hpp"

namespace tf = tapeflow;

namespace {

const std::vector<std::string> kNames = {"amplitude", "damping", "frequency", "phase", "offset"};

tf::Tensor oscillation(const tf::Tensor& p, const tf::Tensor& time) {
  return p(0) * tf::exp(-p(1) * time) * tf::cos(p(2) * time + p(3)) + p(4);
}

void save_fit(const std::string& path, const tf::Tensor& time, const tf::Tensor& position,
              const tf::solvers::LeastSquaresResult& fit) {
  const tf::Tensor fine_time = tf::linspace(tf::reduce_min(time), tf::reduce_max(time), 500);
  tf::train::save_plot(path,
                       {{"measured", time, position, tf::train::LineStyle::dots},
                        {"fit", fine_time, oscillation(fit.x, fine_time)},
                        {"residuals", time, fit.residuals, tf::train::LineStyle::dots}},
                       {.x_label = "time", .y_label = "position"});
}

// A search can converge to a minimum that explains nothing, as from a wrong guess of the frequency.
void check_fit(const tf::solvers::LeastSquaresResult& fit, const tf::Tensor& position) {
  if (!fit.converged) throw tf::Error("the fit failed: " + fit.reason);
  if (!tf::reduce_all(tf::is_finite(fit.standard_errors))) {
    throw tf::Error("the fit failed: the data do not determine all the parameters");
  }
  if (tf::reduce_variance(fit.residuals) >= tf::reduce_variance(position) / 2) {
    throw tf::Error("the fit failed: it explains at most half of the variance; guess another frequency");
  }
}

}  // namespace

int main(int argc, char** argv) try {
  std::string data = "docs/examples/oscillation.csv";
  std::string plot = "fit.svg";
  parse_flags(argc, argv, {{"data", &data}, {"plot", &plot}});

  const tf::io::Table table = tf::io::load_csv(data, {.columns = {"time", "position"}});
  const tf::Tensor complete = tf::reduce_all(tf::is_finite(table.values), 1);  // An empty cell is NaN.
  const tf::Tensor time = tf::boolean_mask(table.column("time"), complete);
  const tf::Tensor position = tf::boolean_mask(table.column("position"), complete);
  if (time.size() <= std::ssize(kNames)) {
    throw tf::Error(data + ": the fit needs more complete rows than it has parameters");
  }

  // The frequency has to be roughly right. The amplitude is in the units of the data.
  const tf::Tensor guess = tf::constant({tf::reduce_std(position).item<double>(), 0.1, 3.0, 0.0, 0.0});
  const auto residuals = [&](const tf::Tensor& p) { return position - oscillation(p, time); };
  const tf::solvers::LeastSquaresResult fit = tf::solvers::least_squares(residuals, guess);
  save_fit(plot, time, position, fit);  // The picture of a failed fit shows what went wrong.
  check_fit(fit, position);

  const std::vector<double> values = fit.x.to_vector<double>();
  const std::vector<double> errors = fit.standard_errors.to_vector<double>();
  for (size_t i = 0; i < kNames.size(); ++i) {
    std::printf("%-10s %11.5g +- %.2g\n", kNames[i].c_str(), values[i], errors[i]);
  }
  std::printf("noise      %11.5g\n", std::sqrt(fit.residual_sum / static_cast<double>(fit.degrees_of_freedom)));
} catch (const tf::Error& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
