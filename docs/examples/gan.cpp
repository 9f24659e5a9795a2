// A Wasserstein GAN with a gradient penalty, which learns to draw points from a ring. The penalty is a function of a
// gradient, so the critic's step differentiates twice. Flags: --steps N, --eager to do without tracing, --plot FILE.
#include <numbers>
#include <tapeflow/tapeflow.hpp>

#include "flags.hpp"

namespace tf = tapeflow;
namespace nn = tf::nn;

namespace {

constexpr int kBatch = 128;
constexpr int kNoise = 4;
constexpr int kCriticSteps = 5;
constexpr double kPenaltyWeight = 0.1;
constexpr double kTurn = 2 * std::numbers::pi;

tf::Tensor ring(int count) {
  const tf::Tensor angle = tf::random::uniform({count}, {.maxval = kTurn});
  return 2 * tf::stack({tf::cos(angle), tf::sin(angle)}, 1) + tf::random::normal({count, 2}, {.stddev = 0.1});
}

nn::Sequential network(int inputs, int outputs) {
  return {nn::Dense(inputs, 64), nn::LeakyReLU(), nn::Dense(64, 64), nn::LeakyReLU(), nn::Dense(64, outputs)};
}

// How far the critic's slope is from 1, between real and generated points.
tf::Tensor gradient_penalty(const nn::Module& critic, const tf::Tensor& real, const tf::Tensor& fake) {
  const tf::Tensor between = real + tf::random::uniform({kBatch, 1}) * (fake - real);
  const tf::Tensor slopes = tf::grad([&](const tf::Tensor& x) { return critic(x); })(between);
  return tf::reduce_mean(tf::square(tf::norm(slopes, {.axis = 1}) - 1));
}

// A generator that has collapsed onto a part of the ring leaves some eighth of it empty.
void report(const char* name, const tf::Tensor& points) {
  const tf::Tensor radius = tf::norm(points, {.axis = 1});
  const tf::Tensor turns = tf::atan2(points(tf::all, 1), points(tf::all, 0)) / kTurn + 0.5;
  const tf::Tensor shares = tf::reduce_mean(tf::one_hot(tf::cast(8 * turns, tf::int32), 8), 0);
  std::printf("%-9s radius %.3f +- %.3f, share of the emptiest eighth %.3f\n", name,
              tf::reduce_mean(radius).item<double>(), tf::reduce_std(radius).item<double>(),
              tf::reduce_min(shares).item<double>());
}

tf::train::Series scatter(const char* name, const tf::Tensor& points) {
  return {name, points(tf::all, 0), points(tf::all, 1), tf::train::LineStyle::dots};
}

}  // namespace

int main(int argc, char** argv) try {
  int steps = 3000;
  bool eager = false;
  std::string plot;
  parse_flags(argc, argv, {{"steps", &steps}, {"eager", &eager}, {"plot", &plot}});
  tf::run_functions_eagerly(eager);

  tf::random::set_seed(1);
  const nn::Sequential generator = network(kNoise, 2);
  const nn::Sequential critic = network(2, 1);
  const auto generate = [&](int count) { return generator(tf::random::normal({count, kNoise})); };

  // Each optimizer changes only the variables that it is given, so neither network needs freezing.
  const tf::train::Adam generator_adam(
      {.learning_rate = tf::train::cosine_decay(2e-3, steps), .beta1 = 0.5, .beta2 = 0.9});
  const tf::train::Adam critic_adam({.learning_rate = 2e-3, .beta1 = 0.5, .beta2 = 0.9});
  const auto critic_step = tf::function([&] {
    const tf::Tensor real = ring(kBatch);
    const tf::Tensor fake = generate(kBatch);
    const auto loss = [&] {
      return tf::reduce_mean(critic(fake) - critic(real)) + kPenaltyWeight * gradient_penalty(critic, real, fake);
    };
    return critic_adam.minimize(loss, critic.trainable_variables());
  });
  const auto generator_step = tf::function([&] {
    const auto loss = [&] { return -tf::reduce_mean(critic(generate(kBatch))); };
    generator_adam.minimize(loss, generator.trainable_variables());
  });

  tf::train::Progress progress(steps);
  for (int step = 0; step < steps; ++step) {
    tf::Tensor critic_loss;
    for (int i = 0; i < kCriticSteps; ++i) critic_loss = critic_step();
    generator_step();
    progress.step({{"critic's loss", critic_loss}});
  }

  const tf::Tensor real = ring(2000);
  const tf::Tensor fake = generate(2000);
  if (!plot.empty()) tf::train::save_plot(plot, {scatter("real", real), scatter("generated", fake)});
  report("real", real);
  report("generated", fake);
} catch (const tf::Error& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
