// Ranks that drift apart, or that exit.
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "tapeflow/tapeflow.hpp"
#include "test/distribute/scenarios.hpp"

namespace {

/// A model in which each rank has its own batch norm statistics, which are listed for the optimizer too.
class Training {
 public:
  explicit Training(bool traced) {
    if (traced) run_step_ = tf::function(run_step_);
  }

  void take_steps(int count) {
    for (int i = 0; i < count; ++i) run_step_();
  }

  const tf::Variable w{1.0, {.name = "scale"}};
  const tf::train::Adam adam;

 private:
  void step() const {
    tf::Variables variables = norm_.variables();
    variables.push_back(w);
    const tf::Tensor x = tf::random::normal({4, 2}, {.dtype = tf::float64});
    adam.minimize([&] { return tf::reduce_mean(tf::square(w * norm_(x) - x)); }, variables);
  }

  tf::nn::BatchNorm norm_{2, {.dtype = tf::float64}};
  std::function<void()> run_step_ = [this] { step(); };
};

void check_drift(const Replicas& replicas, bool traced) {
  const bool is_last = replicas.rank() == replicas.size() - 1;
  const auto require_same = [&](const tf::Tensor& own) {
    const tf::Tensor first = replicas.sum(replicas.rank() == 0 ? own : tf::zeros_like(own));
    require((first == own).item<bool>(), "the ranks have the same weight");
  };
  Training training(traced);
  training.take_steps(120);
  require_same(training.w);

  if (is_last) training.w.assign(training.w * (1 + 1e-15));
  training.take_steps(100);
  require_same(training.w);

  if (is_last) training.adam.set_learning_rate(0.002);
  require_refusal("different learning rates", [&] { training.take_steps(1); });
  require(training.adam.iterations() == 220, "a refused step changes nothing");
  training.adam.set_learning_rate(0.002);
  training.take_steps(1);

  if (is_last) training.w += 1e-9;
  require_refusal("scale float64[] differs", [&] { training.take_steps(100); });
  require_refusal("scale float64[] differs", [&] { training.take_steps(1); });
}

void check_drift_of_untrained(const Replicas& replicas) {
  const tf::train::GradientDescent descent;
  const auto refuse = [](const std::string& name, const std::function<void()>& step) {
    require_refusal("variable " + name, [&] {
      for (int i = 0; i < 100; ++i) step();
    });
  };
  const double rank = replicas.rank();
  const tf::Variable w(1.0);

  const tf::Variable frozen(1.0, {.name = "frozen"});
  frozen.set_trainable(false);
  frozen.assign(rank);
  const auto step = [&] { descent.minimize([&] { return w * frozen; }, {w, frozen}); };
  refuse("frozen", step);
  refuse("frozen", tf::function(step));

  const tf::Variable by_hand(1.0, {.name = "by_hand", .trainable = false});
  by_hand.assign(rank);
  for (int i = 0; i < 100; ++i) descent.minimize([&] { return w * w; }, {w, by_hand});  // It is not updated here.
  refuse("by_hand", [&] { descent.apply_gradients({tf::constant(1.0)}, {by_hand}); });

  const tf::Variable mixed(tf::constant({1e4F, 0.0F}), {.name = "mixed"});
  refuse("mixed", [&] {
    descent.minimize([&] { return 0 * mixed; }, {mixed});
    mixed += tf::constant({0.0F, 1e-3F}) * rank;
  });
}

}  // namespace

void drifting(const Arguments& /*arguments*/) {
  const Replicas replicas;
  for (const bool traced : {false, true}) check_drift(replicas, traced);
  check_drift_of_untrained(replicas);
  std::puts("done");
}

/// Arguments: the status with which rank 1 exits, and what rank 0 does meanwhile.
void exiting(const Arguments& arguments) {
  const int status = std::stoi(arguments[0]);
  const std::string& meanwhile = arguments[1];
  std::optional<Replicas> replicas(std::in_place);
  const int rank = replicas->rank();
  const tf::Variable w(1.0);
  if (meanwhile == "start again") replicas.reset();
  if (rank == 1 || meanwhile == "exit") std::exit(status);
  if (meanwhile == "step") tf::train::Adam().minimize([&] { return w * w; }, {w});
  if (meanwhile == "start again") replicas.emplace();
  while (meanwhile == "sleep") pause();
}
