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
  explicit Training(bool traced) : traced_(traced) {}

  void take_steps(int count) {
    for (int i = 0; i < count; ++i) traced_ ? traced_step_() : step();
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

  bool traced_;
  tf::nn::BatchNorm norm_{2, {.dtype = tf::float64}};
  std::function<void()> traced_step_ = tf::function([this] { step(); });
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

}  // namespace

void drifting(const Arguments& /*arguments*/) {
  const Replicas replicas;
  for (const bool traced : {false, true}) check_drift(replicas, traced);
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
