// Saving and restoring: resuming a run, the file format, and failures that must change nothing.
#include "tapeflow/train/checkpoint.hpp"

#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/io/io.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/matmul.hpp"
#include "tapeflow/measure/memory.hpp"
#include "tapeflow/nn/dropout.hpp"
#include "tapeflow/nn/layers.hpp"
#include "tapeflow/random.hpp"
#include "tapeflow/random_state.hpp"
#include "tapeflow/reduction.hpp"
#include "tapeflow/train/optimizers.hpp"
#include "test/support/child_process.hpp"
#include "test/support/expect.hpp"
#include "test/support/scratch_folder.hpp"

namespace {

struct Model : tf::nn::Module {
  void list_parts(tf::nn::Parts& parts) const override {
    parts.add("kernel", kernel);
    parts.add("bias", bias);
    parts.add_state("calls", calls);
  }
  tf::Tensor forward(const tf::Tensor& x) const override {
    calls += 1;
    return tf::matmul(tf::nn::dropout(x, 0.25), kernel) + bias;
  }

  tf::Variable kernel{tf::random::normal({3, 2})};
  tf::Variable bias{tf::zeros({2})};
  tf::Variable calls{0.0F};
};

/// Five examples of three features.
tf::Tensor examples() {
  return tf::sin(tf::constant({{1.F, 2.F, 3.F}}) * tf::constant({1.F, 2.F, 3.F, 4.F, 5.F}, {5, 1}));
}

/// A run with every kind of part. Its epochs have three batches.
struct Run {
  explicit Run(double learning_rate = 0.1) : adam({.learning_rate = tf::train::cosine_decay(learning_rate, 20)}) {
    checkpoint.add("model", model);
    checkpoint.add("optimizer", adam);
    checkpoint.add("batches", batches);
  }
  void train(int steps) {
    while (steps > 0) {
      const auto batch = batches.next();
      if (!batch) continue;
      const tf::Tensor& x = batch->front();
      adam.minimize([&] { return tf::reduce_mean(tf::square(model(x) - 1)); }, model.trainable_variables());
      --steps;
    }
  }

  Model model;
  tf::train::Adam adam;
  tf::data::Batches batches{examples(), {.batch_size = 2}};
  tf::Checkpoint checkpoint;
};

/// The bytes of a checkpoint's file, which are all of a run's state.
std::string state_of(const tf::Checkpoint& checkpoint) {
  const ScratchFolder folder;
  checkpoint.save(folder.path("state"));
  return folder.read("state");
}

/// A safetensors file with that JSON header and those bytes of values.
std::string safetensors_bytes(const std::string& header, const std::string& values) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + header + values;
}

// The exit statuses of the child in `save_with_limit`.
constexpr int kSaved = 0;
constexpr int kErrorNamesPath = 1;
constexpr int kErrorLacksPath = 2;

/// Saves in a child process whose files cannot grow beyond `limit` bytes, and gives its wait status.
int save_with_limit(const tf::Checkpoint& checkpoint, const std::string& path, rlim_t limit, void (*at_limit)(int)) {
  const pid_t child = fork();
  if (child == 0) {
    const rlimit bytes{limit, limit};
    setrlimit(RLIMIT_FSIZE, &bytes);
    std::signal(SIGXFSZ, at_limit);
    try {
      checkpoint.save(path);
    } catch (const tf::Error& error) {
      const bool names_path = std::string(error.what()).find(path) != std::string::npos;
      _exit(names_path ? kErrorNamesPath : kErrorLacksPath);
    }
    _exit(kSaved);
  }
  int status = 0;
  waitpid(child, &status, 0);
  return status;
}

}  // namespace

TEST_CASE("a resumed run equals the uninterrupted one bit for bit", "[checkpoint]") {
  const int saved_after = GENERATE(0, 3, 4);
  const int steps_before_restore = GENERATE(0, 2);
  const ScratchFolder folder;
  tf::random::set_seed(1);
  Run first;
  first.train(saved_after);
  first.checkpoint.save(folder.path("run"));
  first.train(7);
  const std::string uninterrupted = state_of(first.checkpoint);

  tf::random::set_seed(2);
  Run resumed(0.5);
  resumed.train(steps_before_restore);
  resumed.checkpoint.restore(folder.path("run"));
  CHECK(resumed.adam.iterations() == saved_after);
  resumed.train(7);
  expect_close(resumed.model.kernel, first.model.kernel, 0);
  CHECK((state_of(resumed.checkpoint) == uninterrupted));
}

TEST_CASE("a checkpoint of format version 1 still opens and resumes", "[checkpoint]") {
  const std::string kept = "test/fixtures/checkpoint-v1.safetensors";
  tf::random::set_seed(1);
  Run first;
  first.train(4);
  first.train(3);

  tf::random::set_seed(2);
  Run resumed(0.5);
  resumed.checkpoint.restore(kept);
  CHECK(resumed.batches.position() == tf::data::Position{.seed = 1, .epoch = 1, .offset = 2});
  CHECK(resumed.adam.learning_rate() == tf::train::cosine_decay(0.1, 20)(4));
  expect_close(*resumed.adam.get_slot(resumed.model.bias, "v"),
               tf::io::load_safetensors(kept).at("optimizer/v/model/bias"), 0);
  resumed.train(3);
  expect_close(resumed.model.kernel, first.model.kernel);
}

TEST_CASE("slots are named after the checkpoint's names, whatever the order of creation", "[checkpoint]") {
  const ScratchFolder folder;
  for (const bool saving : {true, false}) {
    tf::Variables both{tf::Variable(1.0), tf::Variable(1.0)};
    if (!saving) std::swap(both[0], both[1]);
    const tf::train::Momentum momentum;
    tf::Checkpoint checkpoint;
    checkpoint.add("optimizer", momentum);
    if (saving) checkpoint.add("z", both[0]);
    checkpoint.add("w", both);
    if (saving) {
      momentum.apply_gradients({tf::constant(2.0), tf::constant(3.0)}, both);
      checkpoint.save(folder.path("run"));
    } else {
      checkpoint.add("z", both[0]);
      checkpoint.restore(folder.path("run"));
    }
    expect_values(*momentum.get_slot(both[1], "momentum"), {3});
  }
  expect_values(tf::io::load_safetensors(folder.path("run")).at("optimizer/momentum/w/0"), {2});
}

TEST_CASE("a refused restore lists every fault and changes nothing", "[checkpoint]") {
  const ScratchFolder folder;
  const std::string path = folder.path("run");
  Run other;
  other.train(2);
  other.checkpoint.save(path);
  tf::io::Metadata metadata;
  tf::io::NamedTensors tensors = tf::io::load_safetensors(path, &metadata);
  Run run;
  const std::string before = state_of(run.checkpoint);
  const auto expect_refusal = [&](std::initializer_list<const char*> mentions, tf::RestoreOptions options = {}) {
    tf::io::save_safetensors(path, tensors, metadata);
    expect_error([&] { run.checkpoint.restore(path, options); }, mentions);
    CHECK((state_of(run.checkpoint) == before));
  };

  SECTION("names and shapes") {
    tensors.erase("optimizer/v/model/kernel");
    tensors.erase("model/bias");
    tensors["stranger"] = tf::zeros({1});
    tensors["model/kernel"] = tf::zeros({2, 3});
    tensors["optimizer/m/model/bias"] = tf::zeros({2}, tf::float64);
    expect_refusal({path.c_str(), "optimizer/v/model/kernel", "'model/bias'", "stranger", "[2, 3]", "[3, 2]",
                    "float64[2]", "partial"});
    expect_refusal({"[2, 3]"}, {.partial = true});
  }
  SECTION("values") {
    tensors["batches/position"] = tf::constant({0, 0, 6}, tf::int64);
    tensors["optimizer/iterations"] = tf::constant(-1, tf::int64);
    tensors["optimizer/learning_rate"] = tf::constant({9.0, 1.0, 1.0, 1.0, 1.0});
    expect_refusal({"batches/position", "optimizer/iterations", "optimizer/learning_rate"});
  }
  SECTION("a later version") {
    metadata["format_version"] = "3";
    expect_refusal({"version 3", "newer tapeflow"});
  }
  SECTION("a damaged random state") {
    metadata["random_draws"] = "12x";
    expect_refusal({"random_draws", "12x"});
  }
  SECTION("nothing in common") {
    tensors = {{"stranger", tf::zeros({1})}};
    expect_refusal({"stranger", "model/bias"}, {.partial = true});
  }
}

TEST_CASE("a partial restore reports what it skipped", "[checkpoint]") {
  const ScratchFolder folder;
  Run run;
  run.train(2);
  run.checkpoint.save(folder.path("run"));
  const Model model;
  const tf::Variable head(7.0);
  tf::Checkpoint checkpoint;
  checkpoint.add("model", model);
  checkpoint.add("head", head);
  tf::random::set_seed(99);
  const tf::Unrestored left = checkpoint.restore(folder.path("run"), {.partial = true, .random_state = false});
  CHECK(left.missing == std::vector<std::string>{"head"});
  CHECK(left.extra.front() == "batches/position");
  expect_close(model.kernel, run.model.kernel, 0);
  expect_values(head, {7});
  CHECK(tf::random::get_state().seed == 99);
}

TEST_CASE("plain safetensors files restore as weights", "[checkpoint]") {
  const ScratchFolder folder;
  tf::io::save_safetensors(folder.path("weights"), {{"w", tf::constant(2.0)}}, {{"format", "pt"}});
  const tf::Variable w(1.0);
  tf::Checkpoint checkpoint;
  checkpoint.add("w", w);
  checkpoint.restore(folder.path("weights"));
  expect_values(w, {2});
}

TEST_CASE("a kill or a full disk in mid-save leaves the previous checkpoint whole", "[checkpoint]") {
  const ScratchFolder folder;
  const std::string path = folder.path("run");
  Run run;
  run.train(1);
  run.checkpoint.save(path);
  const std::string previous = folder.read("run");
  run.train(1);
  const rlim_t limit = previous.size() * GENERATE(0, 50, 99) / 100;

  const int full = save_with_limit(run.checkpoint, path, limit, SIG_IGN);
  CHECK((WIFEXITED(full) && WEXITSTATUS(full) == kErrorNamesPath));
  CHECK(folder.file_count() == 1);
  const int killed = save_with_limit(run.checkpoint, path, limit, [](int) { raise(SIGKILL); });
  CHECK((WIFSIGNALED(killed) && WTERMSIG(killed) == SIGKILL));
  CHECK((folder.read("run") == previous));
  run.checkpoint.restore(path);
  CHECK(run.adam.iterations() == 1);
}

TEST_CASE("a checkpoint refuses parts that it could not restore", "[checkpoint]") {
  Run run;
  expect_error([&] { run.checkpoint.add("", tf::Variable(1)); }, {"empty"});
  expect_error([&] { run.checkpoint.add("w", tf::Variable()); }, {"'w'", "empty handle"});
  expect_error([&] { run.checkpoint.add("model/bias", tf::Variable(1)); }, {"model/bias", "taken"});
  {
    const tf::Variable forgotten(1.0, {.name = "temperature"});
    run.adam.minimize([&] { return forgotten * 2; }, {forgotten});
    expect_error([&] { state_of(run.checkpoint); }, {"temperature", "add it"});
  }
  CHECK_NOTHROW(state_of(run.checkpoint));
  run.checkpoint.add("optimizer/iterations", tf::Variable(1));
  expect_error([&] { state_of(run.checkpoint); }, {"optimizer/iterations", "rename"});
}

TEST_CASE("a restore holds no copy of the file", "[checkpoint]") {
  constexpr int64_t kElements = 1 << 20;
  constexpr size_t kSlack = 256 << 10;
  const ScratchFolder folder;
  for (const bool saving : {true, false}) {
    const tf::Variable w(tf::ones({kElements}));
    const tf::train::Adam adam;
    tf::Checkpoint checkpoint;
    checkpoint.add("w", w);
    checkpoint.add("adam", adam);
    if (saving) {
      adam.minimize([&] { return w * w; }, {w});
      checkpoint.save(folder.path("run"));
      continue;
    }
    for (int restores = 0; restores < 2; ++restores) {  // The first also makes the slots.
      tf::reset_peak_memory();
      checkpoint.restore(folder.path("run"));
      CHECK(tf::memory_stats().peak_bytes <= tf::memory_stats().live_bytes + kSlack);
    }
    expect_values(tf::reduce_min(*adam.get_slot(w, "m")), {0.2});
  }
}

TEST_CASE("a restore leaves snapshots alone, and widens narrow types", "[checkpoint]") {
  const ScratchFolder folder;
  const std::string header = R"({"w":{"dtype":"I8","shape":[70000],"data_offsets":[0,70000]}})";
  folder.write("narrow", safetensors_bytes(header, std::string(70000, '\3')));
  const tf::Variable w(tf::zeros({70000}, tf::int32));
  const tf::Tensor snapshot = w;
  tf::Checkpoint checkpoint;
  checkpoint.add("w", w);
  checkpoint.restore(folder.path("narrow"));
  expect_values(tf::reduce_sum(w), {210000}, 0);
  expect_values(tf::reduce_sum(snapshot), {0}, 0);
}

TEST_CASE("a value that cannot be loaded, late in the file, changes nothing", "[checkpoint]") {
  const ScratchFolder folder;
  const std::string header = R"({"a":{"dtype":"U64","shape":[],"data_offsets":[0,8]},)"
                             R"("b":{"dtype":"U64","shape":[],"data_offsets":[8,16]}})";
  const std::string values = std::string(8, '\0') + std::string(8, '\xff');
  folder.write("wide", safetensors_bytes(header, values));
  const tf::Variable a(tf::constant(5, tf::int64));
  const tf::Variable b(tf::constant(6, tf::int64));
  tf::Checkpoint checkpoint;
  checkpoint.add("a", a);
  checkpoint.add("b", b);
  expect_error([&] { checkpoint.restore(folder.path("wide")); }, {"'b'", "does not fit"});
  expect_values(a, {5});
}

TEST_CASE("a restore that runs out of memory changes nothing", "[checkpoint]") {
  if (kSanitized) return;
  const ScratchFolder folder;
  const std::string failure = failure_in_child([&](const Announce&) {
    const tf::Variables both{tf::Variable(tf::ones({4})), tf::Variable(tf::ones({20 << 20}))};
    const tf::train::Momentum trained;
    const tf::train::Momentum fresh;
    trained.minimize([&] { return tf::reduce_sum(both[0]) + tf::reduce_sum(both[1]); }, both);
    tf::Checkpoint saved;
    saved.add("both", both);
    saved.add("momentum", trained);
    saved.save(folder.path("run"));

    tf::Checkpoint checkpoint;
    checkpoint.add("both", both);
    checkpoint.add("momentum", fresh);
    both[0].assign(tf::zeros({4}));
    tf::release_cached_memory();
    limit_address_space(8 << 20);
    try {
      checkpoint.restore(folder.path("run"));
      demand(false, "the limit was not reached");
    } catch (const tf::Error& error) {
      demand(std::string(error.what()).find("out of memory") != std::string::npos, error.what());
    }
    demand(tf::reduce_sum(both[0]).item<float>() == 0, "a variable changed");
    demand(fresh.iterations() == 0 && !fresh.get_slot(both[0], "momentum"), "the optimizer changed");
  });
  CHECK(failure == "");
}
