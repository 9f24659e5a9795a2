// Optimizers in traced functions, in a Session and on several threads.
#include <algorithm>
#include <thread>

#include "tapeflow/context.hpp"
#include "tapeflow/graph/function.hpp"
#include "tapeflow/graph/session.hpp"
#include "tapeflow/reduction.hpp"
#include "tapeflow/train/checkpoint.hpp"
#include "tapeflow/train/clip.hpp"
#include "tapeflow/train/optimizers.hpp"
#include "test/optimize/averaging.hpp"
#include "test/support/expect.hpp"
#include "test/support/scratch_folder.hpp"

using namespace tf::train;

namespace {

int count_nodes(const tf::Graph& graph, const std::function<bool(const tf::Operation&)>& counts) {
  const tf::Operations nodes = graph.operations();
  return static_cast<int>(std::count_if(nodes.begin(), nodes.end(), counts));
}

/// Whether `node` depends on `other`, through any chain of inputs and control inputs.
bool waits_for(const tf::Operation& node, const tf::Operation& other) {
  tf::Operations before = node.control_inputs();
  for (const tf::Tensor& input : node.inputs()) before.push_back(input.op());
  return std::any_of(before.begin(), before.end(), [&](const auto& op) { return op == other || waits_for(op, other); });
}

}  // namespace

TEST_CASE("a traced step reads the rate afresh, be it a number or a schedule", "[optimizers]") {
  const tf::Variable w(0.0);
  const GradientDescent descent({.learning_rate = 0.1});
  int traces = 0;
  auto step = tf::function([&] {
    ++traces;
    descent.minimize([&] { return -w; }, {w});
  });
  const auto next_rate = [&] {
    w.assign(0);
    step();
    return w.item<double>();
  };
  CHECK(next_rate() == 0.1);
  descent.set_learning_rate(step_decay(8, 1, 0.5));
  CHECK(next_rate() == 4);
  CHECK(next_rate() == 2);
  auto set_rate = tf::function([&](double rate) { descent.set_learning_rate(rate); });
  for (const double rate : {0.3, 0.7, 0.3}) {
    set_rate(rate);
    CHECK(next_rate() == rate);
  }
  CHECK(traces == 1);
}

TEST_CASE("a step is the same eagerly, traced and in a Session", "[optimizers]") {
  const std::string kind = GENERATE("built in", "derived", "derived and locking");
  const auto train = [&](const std::string& mode) {
    const AdamW adam({.learning_rate = cosine_decay(0.1, 5)});
    const Averaging averaging(0.1, {.use_locking = kind == "derived and locking"});
    const Optimizer& optimizer = kind == "built in" ? static_cast<const Optimizer&>(adam) : averaging;

    const tf::Graph graph;
    std::optional<tf::ScopeGuard> scope;
    if (mode == "session") scope.emplace(graph.as_default());
    const auto make = [&](const tf::Tensor& value) { return scope ? tf::RefVariable(value) : tf::Variable(value); };
    const tf::Variables variables{make(tf::constant({1.0, 2.0, 3.0})), make(tf::constant(2.0)), tf::Variable(0.5)};
    const auto loss = [&](const tf::Tensor& rows) {
      return tf::reduce_sum(tf::gather(variables[0], rows) * variables[1] * variables[2]);
    };
    const auto clip = [](const tf::Gradients& gradients) { return tf::clip_by_global_norm(gradients, 4); };
    const tf::Tensors batches{tf::constant({0, 2, 0}), tf::constant({1}), tf::constant({2, 2, 1})};
    if (mode == "session") {
      const tf::Tensor rows = tf::placeholder(tf::int32, {-1});
      const tf::Operation step = optimizer.minimize(loss(rows), {.transform = clip});
      scope.reset();
      for (const tf::Tensor& batch : batches) tf::Session(graph).run(step, {{rows, batch}});
      return tf::Session(graph).run(tf::Tensors{variables[0], variables[1]});
    }
    const auto step = [&](const tf::Tensor& rows) {
      optimizer.minimize([&] { return loss(rows); }, variables, {.transform = clip});
    };
    std::function<void(const tf::Tensor&)> run_step = step;
    if (mode == "traced") run_step = tf::function(step);
    for (const tf::Tensor& batch : batches) run_step(batch);
    return tf::Tensors{variables[0], variables[1]};
  };
  const tf::Tensors eager = train("eager");
  for (const char* mode : {"traced", "session"}) {
    const tf::Tensors other = train(mode);
    for (size_t i = 0; i < eager.size(); ++i) expect_close(other[i], eager[i], 1e-14);
  }
}

TEST_CASE("a bad index stops a traced step or a Session's before anything changes", "[optimizers]") {
  const tf::Variable first(1.0);
  const tf::Variable table(tf::constant({1.0, 2.0}), {.name = "table"});
  const Adagrad adagrad;
  const auto step = [&](const tf::Tensor& rows) {
    return adagrad.apply_gradients({tf::constant(1.0), tf::IndexedSlices{tf::constant({1.0}), rows, {2}}},
                                   {first, table});
  };
  expect_error([&] { tf::function([&](const tf::Tensor& rows) { step(rows); })(tf::constant({2})); },
               {"table", "index 2"});
  const tf::Graph graph;
  const tf::ScopeGuard scope = graph.as_default();
  const tf::Tensor rows = tf::placeholder(tf::int32, {1});
  const tf::Operation train = step(rows);
  const tf::ScopeGuard eagerly = tf::init_scope();
  expect_error([&] { tf::Session(graph).run(train, {{rows, tf::constant({2})}}); }, {"table", "index 2"});
  expect_values(first, {1}, 0);
  CHECK(adagrad.iterations() == 0);
}

TEST_CASE("minimize on a symbolic loss follows its options", "[optimizers]") {
  const tf::Graph graph;
  std::optional<tf::ScopeGuard> scope(graph.as_default());
  const tf::RefVariable a(2.0, {.name = "a"});
  const tf::Variable b(3.0, {.name = "b"});
  const tf::Variable c(1.0, {.name = "c"});
  const tf::RefVariable steps(0, {.name = "steps"});
  const tf::Tensor read_c = c;
  const tf::Tensor loss = [&] {
    const tf::ScopeGuard placed = tf::device("/cpu:1");
    return a * b + tf::add_n({read_c, read_c, read_c});
  }();
  scope.reset();
  const GradientDescent descent({.learning_rate = 0.5});
  const tf::Session session(graph);

  SECTION("var_list, grad_loss, global_step and name") {
    const tf::Operation step = descent.minimize(
        loss, {.global_step = steps, .var_list = {a, c}, .name = "fit", .grad_loss = tf::constant(2.0)});
    CHECK(step.name() == "fit/step");
    CHECK(
        waits_for(graph.get_operation("fit/AssignAddVariableOp"), graph.get_operation("fit/UpdateGradientDescent_1")));
    expect_values(session.run(a.value()), {2});
    session.run(step);
    expect_values(tf::stack(session.run({a.value(), read_c})), {-1, -2});
    expect_values(b, {3});
    expect_values(session.run(steps.value()), {1});
  }
  SECTION("gates") {
    const auto gate = GENERATE(GateGradients::none, GateGradients::op, GateGradients::graph);
    const GradientsAndVariables pairs = descent.compute_gradients(loss, {.gate_gradients = gate});
    REQUIRE(pairs.size() == 3);
    const auto maker_of = [&](int variable) {
      tf::Operation node = pairs[variable].first.dense().op();
      while (node.type() == "Identity") node = node.input(0).op();
      return node;
    };
    CHECK(waits_for(pairs[0].first.dense().op(), maker_of(1)) == (gate != GateGradients::none));
    CHECK(waits_for(pairs[0].first.dense().op(), maker_of(2)) == (gate == GateGradients::graph));
    session.run(descent.apply_gradients(pairs));
    expect_values(tf::stack({session.run(a.value()), b, c}), {0.5, 2, -0.5});
  }
  SECTION("aggregation and colocation") {
    const bool changed = GENERATE(false, true);
    descent.minimize(loss, {.aggregation_method = changed ? tf::AggregationMethod::tree : tf::AggregationMethod::add_n,
                            .colocate_gradients_with_ops = changed});
    const auto is_wide_sum = [](const tf::Operation& node) {
      return node.name().starts_with("gradients/") && node.inputs().size() == 3;
    };
    const auto is_placed = [](const tf::Operation& node) {
      return node.name().starts_with("gradients/") && node.device() == "/cpu:1";
    };
    CHECK((count_nodes(graph, is_wide_sum) == 0) == changed);
    CHECK((count_nodes(graph, is_placed) > 0) == changed);
  }
  SECTION("refusals") {
    expect_error([&] { descent.minimize(tf::constant(1.0)); }, {"computed already"});
    expect_error([&] { descent.minimize(loss, {.var_list = tf::Variables()}); }, {"no variables"});
    expect_error([&] { descent.minimize(read_c, {.var_list = {a, b}}); }, {"a float64[]", "b float64[]"});
  }
}

TEST_CASE("a checkpoint acts at once under a Graph, and is refused in a trace", "[checkpoint]") {
  const ScratchFolder folder;
  tf::Checkpoint checkpoint;
  expect_error([&] { tf::function([&] { checkpoint.save(folder.path("run")); })(); }, {"traced"});
  const tf::Graph graph;
  const tf::ScopeGuard scope = graph.as_default();
  const tf::RefVariable w(1.0);
  const Adam adam({.learning_rate = 0.1});
  checkpoint.add("w", w);
  checkpoint.add("adam", adam);
  const tf::Operation step = adam.minimize(w * w);
  const tf::Session session(graph);
  session.run(step);
  checkpoint.save(folder.path("run"));
  session.run(step);
  const tf::Tensor second = session.run(w.value());
  adam.set_learning_rate(5);
  CHECK(adam.learning_rate() == 5);
  checkpoint.restore(folder.path("run"));
  session.run(step);
  expect_close(session.run(w.value()), second, 0);
}

// With equal gradients the order of the steps does not matter, but a lost or torn update does.
TEST_CASE("use_locking makes a variable's update atomic with its slots", "[optimizers][threads]") {
  constexpr int kThreads = 3;
  constexpr int kSteps = 400;
  const bool traced = GENERATE(false, true);
  const tf::Variable w(tf::zeros({3000}, tf::float64));
  const tf::Variable other(tf::zeros({3000}, tf::float64));
  const Momentum momentum({.learning_rate = 1, .momentum = 1, .use_locking = true});
  const Averaging averaging(1, {.use_locking = true});
  const auto step = [&] {
    momentum.apply_gradients({tf::ones({3000}, tf::float64)}, {w});
    averaging.apply_gradients({tf::ones({3000}, tf::float64)}, {other});
  };
  std::function<void()> run_step = step;
  if (traced) run_step = tf::function(step);
  std::vector<std::thread> threads;
  for (int thread = 0; thread < kThreads; ++thread) {
    threads.emplace_back([&] {
      for (int i = 0; i < kSteps; ++i) run_step();
    });
  }
  for (std::thread& thread : threads) thread.join();
  constexpr double kAll = kThreads * kSteps;
  expect_values(w, std::vector<double>(3000, -kAll * (kAll + 1) / 2), 0);
  expect_values(*averaging.get_slot(other, "sum"), std::vector<double>(3000, kAll), 0);
  CHECK(momentum.iterations() == kAll);
}
