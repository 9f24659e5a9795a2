// Batches that the ranks share unevenly.
#include <cmath>
#include <cstdio>
#include <future>

#include "tapeflow/tapeflow.hpp"
#include "test/distribute/scenarios.hpp"

namespace {

void require_near(const tf::Tensor& got, double want, const std::string& what) {
  require(std::abs(got.item<double>() - want) < 1e-12,
          what + ": " + to_string(got) + " is not " + std::to_string(want));
}

/// The numbers from 1 to `count`.
tf::data::Batches numbers(int count, int batch_size) {
  return tf::data::Batches(tf::range(count, tf::float64) + 1, {.batch_size = batch_size, .shuffle = false});
}

tf::Tensor next_of(tf::data::Batches batches) { return batches.next().value()[0]; }

/// A copy made from plain numbers, so that the library cannot tell which batch it came from.
tf::Tensor through_the_host(const tf::Tensor& x) { return tf::constant(x.to_vector<double>(), tf::float64); }

/// Takes one step on the mean of `w * x`, in the manner that `way` names. Gives the gradient that was applied, which
/// should be the mean of the whole batch.
tf::Tensor step_on(const tf::Tensor& x, const std::string& way) {
  const tf::Variable w(0.0);
  const tf::train::GradientDescent descent({.learning_rate = 1});
  const auto step = [&](const tf::Tensor& in) { descent.minimize([&] { return tf::reduce_mean(w * in); }, {w}); };
  if (way == "eager") step(x);
  if (way == "argument") tf::function(step)(x);
  if (way == "captured") tf::function([&] { step(x); })();
  if (way == "branch") {
    tf::function([&](const tf::Tensor& go) {
      tf::cond(
          go, [&] { step(x); }, [] {});
    })(tf::constant(true));
  }
  if (way == "scan") {
    const auto body = [&](const tf::Tensors& none, const tf::Tensor& batch) {
      step(batch);
      return std::pair(none, none);
    };
    tf::scan(body, tf::Tensors{}, tf::expand_dims(x, 0));
  }
  if (way == "integers in a loop") {
    const tf::Tensor integers = tf::cast(x, tf::int32);
    const auto body = [&](const tf::Tensor& /*i*/, const tf::Tensor& /*loss*/) {
      return tf::reduce_mean(w * tf::cast(integers, tf::float64));
    };
    descent.minimize([&] { return tf::for_loop(1, body, tf::constant(0.0)); }, {w});
  }
  if (way == "tape") {
    tf::GradientTape tape;
    descent.apply_gradients(tape.gradient(tf::reduce_mean(w * x), {w}), {w});
  }
  if (way == "session") {
    const tf::Graph graph;
    const tf::ScopeGuard scope = graph.as_default();
    const tf::Tensor fed = tf::placeholder(tf::float64, {-1});
    tf::Session(graph).run(descent.minimize(tf::reduce_mean(w * fed), {.var_list = {w}}), {{fed, x}});
  }
  return -w;
}

void check_marked_batches(const Replicas& replicas, const std::string& way) {
  std::vector<tf::Tensor> epoch;
  for (const tf::Tensors& batch : numbers(13, 6)) epoch.push_back(batch[0] * 2);
  require_near(step_on(epoch[0], way), 7, way + ", read ahead");
  require_near(step_on(epoch[2], way), 26, way + ", an empty shard that was read ahead");
  require_near(step_on(epoch[1], way), 19, way + ", out of order");

  const tf::Tensor by_hand = replicas.shard(tf::constant({1.0, 2.0, 3.0, 4.0, 10.0}));
  const tf::Tensor traced = tf::function([](const tf::Tensor& x) { return x + 1; })(next_of(numbers(7, 7)));
  const tf::Tensor loaded = std::async(std::launch::async, [] { return next_of(numbers(5, 5)) * 3; }).get();
  const tf::Tensor own =
      next_of(tf::data::Batches(tf::fill({1 + replicas.rank()}, 1.0 + replicas.rank()), {.shard = false}));
  for (const tf::Tensors& validation : numbers(7, 6)) tf::reduce_mean(validation[0]);
  require_near(step_on(by_hand, way), 4, way + ", sharded by hand");
  require_near(step_on(traced, way), 5, way + ", prepared by a traced function");
  require_near(step_on(loaded, way), 9, way + ", prepared on another thread");
  require_near(step_on(own, way), (2.0 * replicas.size() + 1) / 3, way + ", not sharded");

  require_refusal("several batches", [&] { step_on(epoch[0] + tf::reduce_sum(by_hand), way); });
  require_near(step_on(epoch[0] + 0 * tf::reduce_sum(next_of(numbers(12, 12))), way), 7, way + ", two even batches");
}

void check_unmarked_batches(const Replicas& replicas) {
  const tf::Tensor by_rank = tf::constant({static_cast<double>(replicas.rank())});
  tf::data::Batches batches = numbers(11, 6);
  for (const double mean : {3.5, 9.0}) {
    const tf::Tensor x = through_the_host(next_of(batches));
    require_near(step_on(x, "eager"), mean, "one batch at a time");
    require_near(step_on(x, "argument"), mean, "a second step on it");
  }
  batches.next();
  require_near(step_on(by_rank, "eager"), (replicas.size() - 1) / 2.0, "no batch, after the epoch");

  const tf::Tensor first = through_the_host(next_of(batches));
  batches.next();
  require_refusal("several batches", [&] { step_on(first, "eager"); });
  require_refusal("several batches", [&] { step_on(first, "argument"); });
  require_near(step_on(tf::constant({2.0}), "eager"), 2, "equal gradients need no weights");
}

void check_sums_have_no_share(const Replicas& replicas) {
  const auto total_of = [&](const tf::Tensor& x, const tf::Tensor& base) {
    return std::pair(base + replicas.sum(tf::reduce_sum(x)), x * 2);
  };
  const tf::Tensor uneven = next_of(numbers(7, 7));
  for (const bool traced : {false, true}) {
    const tf::Tensor base = tf::constant(2.0);
    const auto [total, doubled] = traced ? tf::function(total_of)(uneven, base) : total_of(uneven, base);
    require_near(step_on(next_of(numbers(6, 6)) + total, "eager"), 33.5, "a sum in the loss of another batch");
    require_near(step_on(doubled + total, "eager"), 38, "what was computed beside the sum");
  }

  const tf::Tensor base = tf::constant(2.0);
  tf::GradientTape tape;
  tape.watch(base);
  const tf::Tensor total = tf::function(total_of)(uneven, base).first;
  tape.stop();
  require_near(step_on(next_of(numbers(6, 6)) + total, "eager"), 33.5, "a sum from a traced function under a tape");
}

void check_own_examples_after_validation(const Replicas& replicas) {
  for (const tf::Tensors& validation : numbers(7, 6)) tf::reduce_mean(validation[0]);
  require_refusal("replicas.shard(examples)", [&] { step_on(tf::constant({1.0 * replicas.rank()}), "eager"); });
  require_near(step_on(replicas.shard(tf::range(6, tf::float64)), "eager"), 2.5, "the advice of the error");
}

void check_empty_shard(const Replicas& replicas, LossReduction reduction, bool traced) {
  const tf::Variable w(1.0);
  const tf::train::GradientDescent descent({.learning_rate = 1});
  const tf::train::Mean mean;
  const auto step = [&](const tf::Tensor& x) {
    mean.add(tf::reduce_mean(x));
    const tf::Tensor total = replicas.sum(tf::reduce_mean(x));
    return std::pair(total, descent.minimize([&] { return w * tf::reduce_mean(x); }, {w}));
  };
  const tf::Tensor x = replicas.shard(tf::constant({3.0}));
  const auto [total, loss] = traced ? tf::function(step)(x) : step(x);
  require_near(w, -2, "the weight");
  require_near(total, 3, "the sum of the shards' means");
  require_near(tf::constant(mean.result()), 3, "the metric");
  if (reduction == LossReduction::mean) require_near(loss, 3, "the loss");
}

}  // namespace

void batch_weights(const Arguments& /*arguments*/) {
  const Replicas replicas;
  for (const char* way : {"eager", "tape", "argument", "captured", "branch", "scan", "integers in a loop", "session"}) {
    check_marked_batches(replicas, way);
  }
  check_unmarked_batches(replicas);
  check_sums_have_no_share(replicas);
  check_own_examples_after_validation(replicas);
  std::puts("done");
}

void empty_shards(const Arguments& /*arguments*/) {
  for (const LossReduction reduction : {LossReduction::mean, LossReduction::sum}) {
    const Replicas replicas({.loss_reduction = reduction});
    for (const bool traced : {false, true}) check_empty_shard(replicas, reduction, traced);
  }
  std::puts("done");
}
