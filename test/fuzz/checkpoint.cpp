// Restoring checkpoints of both versions.
#include <cmath>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/random.hpp"
#include "tapeflow/reduction.hpp"
#include "tapeflow/train/checkpoint.hpp"
#include "tapeflow/train/optimizers.hpp"
#include "test/fuzz/target.hpp"

namespace tapeflow::fuzz {
namespace {

io::Table some_table() {
  return {.columns = {"age", "town"},
          .values = constant({{30.0, 0.0}, {45.0, 1.0}, {52.0, 0.0}}),
          .categories = {{"town", {"Alby", "Brå"}}}};
}

// A training run with every kind of checkpoint part. Only the kernel is trained, so the bias has no optimizer slots.
// A history and an encoder are stored as JSON documents, which make the file's version 2.
struct Run {
  explicit Run(bool has_documents) {
    checkpoint.add("model", Variables{kernel, bias});
    checkpoint.add("optimizer", adam);
    checkpoint.add("batches", batches);
    if (!has_documents) return;
    history.add(0, {{"loss", 0.5}});
    history.add(1, {{"loss", NAN}, {"accuracy", 1.0}});
    checkpoint.add("history", history);
    checkpoint.add("encoder", encoder);
  }
  void step() {
    if (const auto batch = batches.next()) {
      adam.minimize([&] { return reduce_sum((*batch)[0] * kernel + bias); }, {kernel});
    }
  }
  std::string state() const {
    checkpoint.save(kCopy);
    return contents(kCopy);
  }

  Variable kernel{ones({2})};
  Variable bias{0.0F};
  train::Adam adam{{.learning_rate = train::cosine_decay(0.1, 20)}};
  data::Batches batches{ones({5, 2}), {.batch_size = 2}};
  train::History history;
  data::TableEncoder encoder{some_table()};
  Checkpoint checkpoint;
};

Texts checkpoint_seeds() {
  Texts seeds = {contents("test/fixtures/checkpoint-v2.safetensors")};
  for (const bool has_documents : {false, true}) {
    Run run(has_documents);
    seeds.push_back(run.state());
    run.step();
    run.step();
    seeds.push_back(run.state());
  }
  return seeds;
}

// What was restored need not suit the table, so an Error is no finding.
void use_documents(const Run& run) {
  succeeds([&] { run.history.save_csv(kFolder.path("history.csv")); }, kAnyError);
  succeeds([&] { run.history.save_plot(kFolder.path("history.svg")); }, kAnyError);
  succeeds([&] { run.encoder.codes(some_table(), "town"); }, kAnyError);
  succeeds([&] { run.encoder.targets(some_table(), "age"); }, kAnyError);
  Tensor features;
  if (!succeeds([&] { features = run.encoder(some_table()); }, kAnyError)) return;
  require(features.shape()[1] == std::ssize(run.encoder.feature_names()), "each feature has a name");
}

void fuzz_checkpoint(const std::string& input) {
  kFolder.write("input", input);
  random::set_seed(1);
  const bool has_documents = input.find("/json") != std::string::npos;
  Run run(has_documents);
  if (input.size() % 2 == 0) run.step();  // Half of the inputs are restored into a run that has already trained.
  const std::string before = run.state();
  for (const bool partial : {false, true}) {
    if (succeeds([&] { run.checkpoint.restore(kInput, {.partial = partial}); })) {
      const std::string restored = run.state();
      const Run other(has_documents);
      other.checkpoint.restore(kCopy);
      require(other.state() == restored, "a saved run is restored exactly");
      succeeds([&] { run.step(); }, "Batches");
      if (has_documents) use_documents(run);
      return;
    }
    require(run.state() == before, "a refused restore changes nothing");
  }
}

}  // namespace

constinit const Target kCheckpoint{"checkpoint", checkpoint_seeds, fuzz_checkpoint};

}  // namespace tapeflow::fuzz
