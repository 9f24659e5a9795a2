// A neural ODE. A network learns the right-hand side of a damped Duffing oscillator, x'' = -0.3 x' - x - x^3, from
// short noisy trajectories, and then predicts a long one. Flags: --epochs N, --checkpoint FILE, --plot FILE.
#include <cmath>
#include <filesystem>
#include <tapeflow/tapeflow.hpp>
#include <utility>

#include "flags.hpp"

namespace tf = tapeflow;
namespace nn = tf::nn;

namespace {

// A state is a position and a velocity. A batch of them is [batch, 2].
tf::Tensor duffing(const tf::Tensor& states) {
  const tf::Tensor x = states(tf::all, 0);
  const tf::Tensor v = states(tf::all, 1);
  return tf::stack({v, -0.3 * v - x - x * x * x}, 1);
}

// Returns [batch, times, 2]. `odeint` puts the times first, but `Batches` needs the examples there.
tf::Tensor trajectories(const auto& slope, const tf::Tensor& starts, const tf::Tensor& times) {
  const auto at_any_time = [&](const tf::Tensor& /*t*/, const tf::Tensor& states) { return slope(states); };
  return tf::transpose(tf::solvers::odeint(at_any_time, starts, times), {1, 0, 2});
}

tf::Tensor prediction_error(const auto& slope, const tf::Tensor& observed, const tf::Tensor& times) {
  return nn::mean_squared_error(observed, trajectories(slope, observed(tf::all, 0), times));
}

// It checks only the last bias, since each number that is checked costs two solutions.
void check_gradient(const nn::Module& network, const tf::Tensor& observed, const tf::Tensor& times) {
  const auto error = [&] { return prediction_error(network, observed, times); };
  const tf::GradientReport report = tf::check_variable_gradients(error, {network.trainable_variables().back()});
  if (!report.ok()) throw tf::Error(tf::to_string(report));
  tf::print(report);
}

}  // namespace

int main(int argc, char** argv) try {
  int epochs = 20;
  std::string path;
  std::string plot = "neural_ode.svg";
  parse_flags(argc, argv, {{"epochs", &epochs}, {"checkpoint", &path}, {"plot", &plot}});

  tf::random::set_seed(1);
  const tf::Tensor times = tf::linspace(0.0, 1.0, 5);
  const tf::Tensor starts = tf::random::uniform({512, 2}, {.minval = -1.5, .maxval = 1.5, .dtype = tf::float64});
  const tf::Tensor exact = trajectories(duffing, starts, times);
  const tf::Tensor observed = exact + tf::random::normal(exact.shape(), {.stddev = 0.02, .dtype = tf::float64});

  const nn::DenseOptions precise = {.dtype = tf::float64};
  nn::Dense first(2, 24, precise);
  // With biases of zero every unit bends at the origin, and the network is slow to learn anything but a linear map.
  first.bias().assign(tf::random::normal({24}, {.dtype = tf::float64}));
  // The activation is smooth, since the solver would take tiny steps at each kink of a ReLU.
  nn::Sequential network{std::move(first), nn::Tanh(), nn::Dense(24, 24, precise), nn::Tanh(),
                         nn::Dense(24, 2, precise)};
  check_gradient(network, observed(tf::Slice{0, 4}), times);

  tf::train::Adam adam;
  const auto step = tf::function([&](const tf::Tensor& batch) {
    return adam.minimize([&] { return prediction_error(network, batch, times); }, network.trainable_variables());
  });
  tf::data::Batches batches({observed}, {.batch_size = 32});

  tf::Checkpoint checkpoint;
  checkpoint.add("network", network);
  checkpoint.add("optimizer", adam);
  checkpoint.add("batches", batches);
  if (!path.empty() && std::filesystem::exists(path)) checkpoint.restore(path);

  while (batches.epoch() < epochs) {
    adam.set_learning_rate(0.02 * std::pow(0.88, batches.epoch()));
    tf::train::Mean loss;
    for (const tf::Tensors& batch : batches) loss.add(step(batch[0]));
    if (batches.epoch() % 5 == 0) tf::print("epoch", batches.epoch(), "loss", static_cast<float>(loss.result()));
    if (!path.empty()) checkpoint.save(path);
  }

  // From a new start, and for ten times as long as any trajectory that it has seen.
  const tf::Tensor start = tf::constant({{1.2, 0.0}});
  const tf::Tensor long_times = tf::linspace(0.0, 10.0, 201);
  const tf::Tensor truth = trajectories(duffing, start, long_times)(0, tf::all, 0);
  const tf::Tensor learned = trajectories(network, start, long_times)(0, tf::all, 0);
  tf::train::save_plot(plot,
                       {{"exact", long_times, truth}, {"network", long_times, learned, tf::train::LineStyle::dashed}},
                       {.x_label = "time", .y_label = "position"});
  tf::print("plotted both in", plot);
  std::printf("largest error of the position %.3f\n", tf::reduce_max(tf::abs(learned - truth)).item<double>());
} catch (const tf::Error& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
