// Using the library's state in traced code must either take effect on every call, or be refused.
#include <map>

#include "tapeflow/tapeflow.hpp"
#include "test/support/expect.hpp"
#include "test/support/scratch_folder.hpp"

using namespace tf::train;

namespace {

using Action = std::function<void()>;

/// Traces `action` as a function, a branch or a loop body.
void trace_as(const std::string& place, const Action& action) {
  const auto turn = [&](const tf::Tensors& now) {
    action();
    return tf::Tensors{now[0] + 1};
  };
  tf::function([&](const tf::Tensor& x) {
    if (place == "function") action();
    if (place == "branch") tf::cond(x > 0, action, [] {});
    if (place == "loop") tf::while_loop([](const tf::Tensors& now) { return now[0] < 2; }, turn, {x});
  })(tf::constant(0));
}

}  // namespace

TEST_CASE("what a trace would do only once is refused, and changes nothing", "[traced state]") {
  const std::string place = GENERATE("function", "branch", "loop");
  const ScratchFolder folder;
  const std::string path = folder.path("file");
  const tf::Tensor examples = tf::range(4);
  const tf::Variable w(1.0);
  tf::data::Batches batches(examples, {.batch_size = 1});
  const Adam adam;
  const Mean mean;
  const Accuracy accuracy;
  History history;
  history.add(0, {{"loss", 1.0}});
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> log(std::tmpfile(), std::fclose);
  Progress progress(1, {.stream = log.get()});
  const tf::Checkpoint checkpoint;
  const tf::Session session{tf::Graph()};
  tf::random::set_seed(7);

  const std::multimap<std::string, Action> actions{
      {"Batches", [&] { static_cast<void>(tf::data::Batches(examples)); }},
      {"Batches::next", [&] { batches.next(); }},
      {"Batches::next", [&] { batches.begin(); }},
      {"Batches::remaining", [&] { batches.remaining(); }},
      {"epoch", [&] { batches.epoch(); }},
      {"set_position", [&] { batches.set_position({.offset = 1}); }},
      {"train_validation_split", [&] { tf::data::train_validation_split(examples, 0.5); }},
      {"global_step", [&] { adam.iterations(); }},
      {"learning_rate", [&] { adam.learning_rate(); }},
      {"get_slot", [&] { adam.get_slot(w, "m"); }},
      {"state()", [&] { mean.result(); }},
      {"state()", [&] { accuracy.result(); }},
      {"History::add", [&] { history.add(1, {}); }},
      {"History::names", [&] { history.names(); }},
      {"History::series", [&] { history.series("loss"); }},
      {"History::save_plot", [&] { history.save_plot(path); }},
      {"Progress", [&] { const Progress inner(1); }},
      {"Progress::step", [&] { progress.step(); }},
      {"Progress::finish", [&] { progress.finish(); }},
      {"lbfgs_minimize", [&] { lbfgs_minimize([&] { return w * w; }, {w}); }},
      {"set_seed", [] { tf::random::set_seed(1); }},
      {"get_state", [] { tf::random::get_state(); }},
      {"set_state", [] { tf::random::set_state({}); }},
      {"Checkpoint::save", [&] { checkpoint.save(path); }},
      {"Checkpoint::restore", [&] { checkpoint.restore(path); }},
      {"saving", [&] { tf::io::save_npy(path, examples); }},
      {"saving",
       [&] {
         tf::io::save_safetensors(path, {{"x", examples}});
       }},
      {"saving", [&] { history.save_csv(path); }},
      {"Session::run", [&] { session.run(examples); }},
      {"Profiler", [] { const tf::Profiler profiler; }},
      {"memory_stats", [] { tf::memory_stats(); }},
      {"reset_peak_memory", [] { tf::reset_peak_memory(); }},
      {"release_cached_memory", [] { tf::release_cached_memory(); }},
      {"set_num_threads", [] { tf::set_num_threads(1); }},
      {"set_plan_pass_enabled", [] { tf::set_plan_pass_enabled(tf::plan_passes()[0], true); }},
  };
  for (const auto& named : actions) {
    INFO(named.first << " in a " << place);
    expect_error([&] { trace_as(place, named.second); }, {named.first.c_str(), "trace"});
  }
  CHECK(batches.remaining() == 4);
  CHECK(tf::random::get_state().seed == 7);
  CHECK(folder.file_count() == 0);
  CHECK_NOTHROW(progress.step());
}

TEST_CASE("a Graph and init_scope use library state at once", "[traced state]") {
  tf::data::Batches batches(tf::range(4), {.batch_size = 1});
  const Adam adam;
  const auto use = [&] {
    tf::random::set_seed(3);
    batches.next();
    CHECK(adam.iterations() == 0);
  };
  trace_as("function", [&] {
    const tf::ScopeGuard once = tf::init_scope();
    use();
  });
  const tf::Graph graph;
  const tf::ScopeGuard building = graph.as_default();
  use();
  CHECK(batches.remaining() == 2);
}

TEST_CASE("a traced function may load a file only for its first call", "[traced state]") {
  const ScratchFolder folder;
  const std::string path = folder.path("w.npy");
  tf::io::save_npy(path, tf::constant(2.0));

  tf::Variable w;
  auto lazy = tf::function([&] {
    if (!w.defined()) w = tf::Variable(tf::io::load_npy(path));
    return w.assign_add(1.0);
  });
  for (const double expected : {3, 4, 5}) expect_values(lazy(), {expected});

  auto reads = tf::function([&] { return tf::io::load_npy(path) * 2; });
  auto calls_it = tf::function([&] { return reads(); });
  expect_values(calls_it(), {4});
  expect_error([&] { calls_it(); }, {"w.npy", "load it outside"});
  expect_error([&] { reads(); }, {"w.npy", "load it outside"});
}

TEST_CASE("a trace follows the number of threads", "[traced state]") {
  const int before = tf::num_threads();
  auto threads = tf::function([] { return tf::constant(tf::num_threads()); });
  for (const int count : {1, 3, before}) {
    tf::set_num_threads(count);
    CHECK(threads().item<int>() == count);
  }
}

TEST_CASE("a metric is reset on each call, and cannot be made on each call", "[traced state]") {
  const Mean mean;
  auto restart = tf::function([&](const tf::Tensor& x) {
    mean.reset();
    mean.add(x);
  });
  for (const double x : {1, 5}) restart(tf::constant(x));
  CHECK(mean.result() == 5);
  expect_error([] { tf::function([] { return Mean().add(1.0); })(); }, {"first call"});
}

TEST_CASE("a clone made in a trace has the values from that point of the first call", "[traced state]") {
  const tf::nn::Dense model(1, 1);
  std::optional<tf::nn::Dense> copy;
  auto lazy = tf::function([&] {
    model.bias().assign_add(tf::ones({1}));
    if (!copy) copy = model.clone();
  });
  lazy();
  lazy();
  expect_values(copy->bias(), {1});
  expect_error([&] { tf::function([&] { return model.clone().bias().value(); })(); }, {"first call"});
}

TEST_CASE("a traced function sets training and trainable flags on each call", "[traced state]") {
  const tf::nn::Dense model(1, 1);
  auto evaluate = tf::function([&] { model.set_training(false); });
  auto freeze = tf::function([&] { model.set_trainable(false); });
  for (int call = 0; call < 3; ++call) {
    model.set_training(true);
    model.set_trainable(true);
    evaluate();
    freeze();
    CHECK(!model.training());
    CHECK(model.trainable_variables().empty());
  }
  const int traces = evaluate.trace_count();
  evaluate();
  CHECK(evaluate.trace_count() == traces);

  for (const char* place : {"branch", "loop"}) {
    expect_error([&] { trace_as(place, [&] { model.set_training(true); }); }, {"set_training", "outside"});
    expect_error([&] { trace_as(place, [&] { model.set_trainable(true); }); }, {"set_trainable", "outside"});
  }
  CHECK(!model.training());
}
