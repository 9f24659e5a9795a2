// What replicas_test.py runs under mpirun: `scenarios NAME [ARGUMENTS]`. A failed check throws.
#include "test/distribute/scenarios.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <map>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/graph/function.hpp"
#include "tapeflow/graph/session.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/matmul.hpp"
#include "tapeflow/random.hpp"
#include "tapeflow/random_state.hpp"
#include "tapeflow/reduction.hpp"
#include "tapeflow/train/checkpoint.hpp"
#include "tapeflow/train/clip.hpp"
#include "tapeflow/train/lbfgs.hpp"
#include "tapeflow/train/metrics.hpp"
#include "tapeflow/train/optimizers.hpp"
#include "tapeflow/train/progress.hpp"

void require(bool holds, const std::string& what) {
  if (!holds) throw tf::Error("failed: " + what);
}

void require_refusal(const std::string& mention, const std::function<void()>& action) {
  try {
    action();
  } catch (const tf::Error& error) {
    require(std::string(error.what()).find(mention) != std::string::npos, error.what());
    return;
  }
  require(false, "a refusal that mentions " + mention);
}

namespace {

tf::Tensor draw(const tf::Shape& shape) { return tf::cast(tf::random::normal(shape), tf::float64); }

/// A model whose gradients differ in kind among the ranks. Its 11 examples make batches of 5, 5 and 1.
struct Problem {
  // Only example 0 uses the `rare` variables. A shard without it leaves them out, and reads `mixed` sparsely.
  tf::Tensor losses(const tf::Tensor& ids, bool has_first) const {
    const tf::Tensor rows = tf::floormod(ids, 4);
    tf::Tensor sums = tf::matmul(tf::gather(table, rows), kernel) + tf::cast(narrow, tf::float64);
    sums += has_first ? tf::matmul(tf::one_hot(rows, 4, tf::float64), mixed) : tf::gather(mixed, rows);
    const tf::Tensor x = tf::expand_dims(tf::cast(ids, tf::float64), 1);
    if (has_first) sums += tf::cast(x == 0, tf::float64) * (rare_scalar + rare_vector + tf::gather(rare_table, rows));
    return tf::square(sums - tf::sin(x));
  }
  static bool has_first(const tf::Tensor& ids) { return tf::reduce_any(ids == 0).item<bool>(); }

  tf::Variable table{draw({6, 3})};
  tf::Variable kernel{draw({3, 1})};
  tf::Variable mixed{draw({4, 1})};
  tf::Variable narrow{tf::random::normal({1})};  // The only float32 one.
  tf::Variable rare_scalar{draw({})};
  tf::Variable rare_vector{draw({1})};
  tf::Variable rare_table{draw({4, 1})};
  tf::Variable unused{draw({2})};
  tf::Variables variables{table, kernel, mixed, narrow, rare_scalar, rare_vector, rare_table, unused};
  tf::data::Batches batches{tf::range(11), {.batch_size = 5}};
};

tf::Tensors train(const std::string& mode, LossReduction reduction) {
  Problem problem;
  const tf::train::AdamW optimizer({.learning_rate = 0.05, .weight_decay = 0.1, .epsilon = 0.1});
  const tf::train::Mean mean;
  const auto clip = [](const tf::Gradients& gradients) { return tf::clip_by_global_norm(gradients, 3); };
  const auto step = [&](const tf::Tensor& ids, bool has_first) {
    const auto loss = [&] {
      const tf::Tensor losses = problem.losses(ids, has_first);
      return reduction == LossReduction::mean ? tf::reduce_mean(losses) : tf::reduce_sum(losses);
    };
    const tf::Tensor value = optimizer.minimize(loss, problem.variables, {.transform = clip});
    mean.add(value, reduction == LossReduction::mean ? tf::size(ids) : tf::constant(0));
  };
  auto traced = tf::function(step);
  const auto in_session = [&](const tf::Tensor& ids, bool has_first) {
    const tf::Graph graph;
    const tf::ScopeGuard scope = graph.as_default();
    const tf::Tensor fed = tf::placeholder(tf::int32, {-1});
    tf::Session(graph).run(tf::group_effects([&] { step(fed, has_first); }), {{fed, ids}});
  };
  while (problem.batches.epoch() < 2) {
    for (const tf::Tensors& batch : problem.batches) {
      const bool has_first = Problem::has_first(batch[0]);
      if (mode == "eager") step(batch[0], has_first);
      if (mode == "traced") traced(batch[0], has_first);
      if (mode == "session") in_session(batch[0], has_first);
    }
  }
  tf::Tensors results(problem.variables.begin(), problem.variables.end());
  results.push_back(mean.state());
  return results;
}

/// Runs `work` alone and then as replicas, and compares what it gives.
void compare(const std::string& what, LossReduction reduction,
             const std::function<tf::Tensors(const Replicas*)>& work) {
  tf::random::set_seed(1);
  const tf::Tensors alone = work(nullptr);
  tf::random::set_seed(1);
  const Replicas replicas({.loss_reduction = reduction});
  const tf::Tensors together = work(&replicas);
  for (size_t i = 0; i < alone.size(); ++i) {
    require(tf::reduce_all(tf::abs(together[i] - alone[i]) < 2e-6).item<bool>(),
            what + ": " + to_string(together[i]) + " is not " + to_string(alone[i]));
  }
  std::printf("%s agrees\n", what.c_str());
}

void whole_batch(const Arguments& /*arguments*/) {
  for (const std::string mode : {"eager", "traced", "session"}) {
    compare(mode + " mean", LossReduction::mean, [&](const Replicas*) { return train(mode, LossReduction::mean); });
    compare(mode + " sum", LossReduction::sum, [&](const Replicas*) { return train(mode, LossReduction::sum); });
  }
  compare("L-BFGS", LossReduction::mean, [](const Replicas* replicas) {
    const tf::Tensor all = tf::constant({1.0, 2.0, 4.0, 8.0, 16.0});
    const tf::Tensor own = replicas != nullptr ? replicas->shard(all) : all;
    const tf::Variable center(0.0);
    const auto result = tf::train::lbfgs_minimize([&] { return tf::reduce_mean(tf::cosh(center - own)); }, {center});
    return tf::Tensors{center, tf::constant(result.loss)};
  });
  compare("several buckets", LossReduction::mean, [](const Replicas*) {
    const tf::Variables large{tf::Variable(tf::ones({2'500'000})), tf::Variable(tf::ones({2'500'000}))};
    tf::train::GradientDescent().minimize([&] { return large[0] * 2 + large[1]; }, large);
    return tf::Tensors(large.begin(), large.end());
  });
}

bool forked_child_exits() {
  const pid_t child = fork();
  if (child == 0) std::exit(EXIT_SUCCESS);
  int status = 0;
  return waitpid(child, &status, 0) == child && status == 0;
}

void services(const Arguments& /*arguments*/) {
  const Replicas replicas;
  require(forked_child_exits(), "a forked child leaves MPI to its parent");
  const auto count_equal = [&](const tf::Tensor& scalar) {
    const tf::Tensor by_rank = replicas.sum(tf::one_hot(tf::constant(replicas.rank()), replicas.size()) * scalar);
    return tf::reduce_sum(tf::cast(by_rank == scalar, tf::int32)).item<int>();
  };
  require(count_equal(tf::random::normal({})) == 1, "each rank has its own random stream");
  const tf::Variable w(tf::random::normal({}));
  require(count_equal(w) == replicas.size(), "variables are broadcast");

  const tf::Variable table(tf::zeros({100, 2}));
  const auto look = [&](const tf::Gradients& summed) {
    require(summed[0].slices().indices.size() == replicas.size(), "sparse gradients stay sparse");
    return summed;
  };
  const tf::train::GradientDescent descent;
  descent.minimize([&] { return tf::gather(table, tf::constant({replicas.rank()})); }, {table}, {.transform = look});
  tf::data::Batches own(tf::range(3 + replicas.rank()), {.shard = false});
  require(own.next()->front().size() == 3 + replicas.rank(), "batches that are not sharded stay whole");

  require_refusal("transform", [&] { tf::clip_by_global_norm({w.value()}, 1); });
  require_refusal("no gradient", [&] { descent.minimize([] { return tf::constant(1.0F); }, {w}); });
  require_refusal("another is alive", [] { const Replicas second; });
  tf::train::Progress(1, {.label = "progress", .stream = stderr}).step();
  std::printf("rank %d of %d\n", replicas.rank(), replicas.size());
}

/// Arguments: what differs in rank 1.
void differing(const Arguments& arguments) {
  const tf::Variable early(static_cast<double>(getpid()));
  const Replicas replicas;
  const auto differs = [&](const char* what) { return replicas.rank() == 1 && arguments[0] == what; };
  const tf::Variable w(tf::ones({differs("shape") ? 4 : 3}), {.name = "kernel"});
  if (differs("count")) static_cast<void>(tf::Variable(1.0, {.name = "extra"}));
  tf::data::Batches(tf::range(differs("data") ? 9 : 8)).next();
  const tf::Variable& trained = arguments[0] == "values" ? early : w;
  tf::train::Adam().minimize([&] { return trained * 2; }, {trained});
}

/// Arguments: a checkpoint, and how the last rank fails in the second epoch, if at all.
void resumable(const Arguments& arguments) {
  const Replicas replicas;
  Problem problem;
  const tf::train::Momentum optimizer({.learning_rate = tf::train::cosine_decay(0.02, 9)});
  tf::Checkpoint checkpoint;
  checkpoint.add("model", problem.variables);
  checkpoint.add("optimizer", optimizer);
  checkpoint.add("batches", problem.batches);
  if (access(arguments[0].c_str(), F_OK) == 0) checkpoint.restore(arguments[0]);
  std::printf("%d\n", static_cast<int>(optimizer.iterations()));
  while (problem.batches.epoch() < 3) {
    for (const tf::Tensors& batch : problem.batches) {
      const auto loss = [&] { return tf::reduce_mean(problem.losses(batch[0], Problem::has_first(batch[0]))); };
      optimizer.minimize(loss, problem.variables);
      if (optimizer.iterations() == 5 && replicas.rank() == replicas.size() - 1 && arguments.size() > 1) {
        if (arguments[1] == "kill") raise(SIGKILL);
        if (arguments[1] == "throw") throw tf::Error("this rank gives up");
        return;
      }
      checkpoint.save(arguments[0]);
    }
  }
  for (const double weight : problem.table.to_vector<double>()) std::printf("%.12f\n", weight);
}

}  // namespace

// An error ends the process with status 0, so that any other status is the library's doing.
int main(int argc, char** argv) try {
  const std::map<std::string, void (*)(const Arguments&)> scenarios{{"whole_batch", whole_batch},
                                                                    {"services", services},
                                                                    {"differing", differing},
                                                                    {"resumable", resumable},
                                                                    {"batch_weights", batch_weights},
                                                                    {"empty_shards", empty_shards},
                                                                    {"drifting", drifting},
                                                                    {"exiting", exiting},
                                                                    {"everyday", everyday}};
  scenarios.at(argv[1])({argv + 2, argv + argc});
} catch (const tf::Error& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
}
