// Fits a damped oscillation to measurements, and gives each parameter's standard error.
// Flags: --data FILE, a table with the columns "time" and "position".
#include <cmath>
#include <tapeflow/tapeflow.hpp>

#include "flags.hpp"

namespace tf = tapeflow;

const std::vector<std::string> kNames = {"amplitude", "damping", "frequency", "phase", "offset"};

tf::Tensor oscillation(const tf::Tensor& p, const tf::Tensor& time) {
  return p(0) * tf::exp(-p(1) * time) * tf::cos(p(2) * time + p(3)) + p(4);
}

int main(int argc, char** argv) try {
  std::string data = "docs/examples/oscillation.csv";
  parse_flags(argc, argv, {{"data", &data}});

  const tf::io::Table table = tf::io::load_csv(data, {.columns = {"time", "position"}});
  const tf::Tensor complete = tf::reduce_all(tf::is_finite(table.values), 1);  // An empty cell is NaN.
  const tf::Tensor time = tf::boolean_mask(table.column("time"), complete);
  const tf::Tensor position = tf::boolean_mask(table.column("position"), complete);
  const int64_t freedom = time.size() - std::ssize(kNames);
  if (freedom < 1) throw tf::Error(data + ": the fit needs more complete rows than it has parameters");

  const auto squared_error = [&](const tf::Tensor& p) {
    return tf::reduce_sum(tf::square(oscillation(p, time) - position));
  };
  const tf::Variable p(tf::constant({1.0, 0.1, 3.0, 0.0, 0.0}));  // A guess; the frequency has to be roughly right.
  const tf::train::LbfgsResult fit = tf::train::lbfgs_minimize([&] { return squared_error(p); }, {p});
  if (fit.stop == tf::train::LbfgsStop::max_iterations) throw tf::Error("the fit did not settle; try another guess");

  // With Gaussian noise the negative log-likelihood is squared_error / (2 * variance), and the inverse of its Hessian
  // is the parameters' covariance.
  const double variance = fit.loss / static_cast<double>(freedom);
  const tf::Tensor covariance = tf::linalg::inv(tf::hessian(squared_error)(p.value())) * (2 * variance);
  const std::vector<double> errors = tf::sqrt(tf::linalg::diag_part(covariance)).to_vector<double>();
  const std::vector<double> values = p.to_vector<double>();

  for (size_t i = 0; i < kNames.size(); ++i) {
    std::printf("%-10s %8.4f +- %.4f\n", kNames[i].c_str(), values[i], errors[i]);
  }
  std::printf("noise      %8.4f\n", std::sqrt(variance));
} catch (const tf::Error& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
