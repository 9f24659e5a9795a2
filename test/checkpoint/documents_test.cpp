// Histories and table encoders in a checkpoint, which version 2 of the format added.
#include <cmath>

#include "tapeflow/constant.hpp"
#include "tapeflow/io/io.hpp"
#include "tapeflow/train/checkpoint.hpp"
#include "test/support/expect.hpp"
#include "test/support/scratch_folder.hpp"

using tf::data::TableEncoder;
using tf::train::History;

namespace {

tf::io::Table people() {
  return {.columns = {"town", "age"},
          .values = tf::constant({{1.0, 0.1}, {0.0, 0.7}}),
          .categories = {{"town", {"Åby", "\"Bode\"\n"}}}};
}

struct Run {
  Run() {
    checkpoint.add("weight", weight);
    checkpoint.add("history", history);
    checkpoint.add("encoder", encoder);
  }
  void learn() {
    weight.assign(2.0);
    history = History("step");
    history.add(1, {{"loss", 0.1}});
    history.add(5, {{"accuracy", NAN}});
    history.add(7, {{"loss", -INFINITY}});
    encoder = TableEncoder(people());
  }
  void expect_learned() const {
    expect_values(weight, {2});
    expect_values(history.series("loss").x, {1, 7}, 0);
    expect_values(history.series("loss").y, {0.1, -INFINITY}, 0);
    expect_values(history.series("accuracy").y, {NAN});
    expect_values(encoder(people()), {0, 1, -1, 1, 0, 1}, 1e-7);
    expect_values(encoder.codes(people(), "age"), {0, 1});
  }

  tf::Variable weight{1.0};
  History history;
  TableEncoder encoder;
  tf::Checkpoint checkpoint;
};

std::string version_of(const std::string& path) {
  tf::io::Metadata metadata;
  tf::io::load_safetensors(path, &metadata);
  return metadata.at("format_version");
}

}  // namespace

TEST_CASE("A history and an encoder are restored, whatever they held before", "[checkpoint]") {
  const ScratchFolder folder;
  Run saved;
  saved.learn();
  saved.checkpoint.save(folder.path("run"));

  Run restored;
  restored.history.add(9, {{"other", 1}});
  const History copy = restored.history;
  restored.checkpoint.restore(folder.path("run"));
  restored.expect_learned();
  CHECK(copy.names() == std::vector<std::string>{"other"});
}

TEST_CASE("A checkpoint follows a history that is moved", "[checkpoint]") {
  const ScratchFolder folder;
  std::vector<History> histories(1);
  tf::Checkpoint checkpoint;
  checkpoint.add("history", histories[0]);
  histories.resize(100);
  histories[0].add(1, {{"loss", 0.5}});
  checkpoint.save(folder.path("run"));
  histories[0] = History();
  checkpoint.restore(folder.path("run"));
  expect_values(histories[0].series("loss").y, {0.5});
}

TEST_CASE("Only a checkpoint that needs version 2 has it, and that version still opens", "[checkpoint]") {
  const ScratchFolder folder;
  tf::Checkpoint plain;
  plain.add("weight", tf::Variable(1.0));
  plain.save(folder.path("plain"));
  CHECK(version_of(folder.path("plain")) == "1");

  const std::string kept = "test/fixtures/checkpoint-v2.safetensors";
  CHECK(version_of(kept) == "2");
  const Run restored;
  restored.checkpoint.restore(kept);
  restored.expect_learned();
}

TEST_CASE("A damaged document is refused, and nothing is restored", "[checkpoint]") {
  const ScratchFolder folder;
  const auto expect_refusal = [&](const std::string& name, const std::string& text, const char* cause) {
    tf::io::NamedTensors tensors = tf::io::load_safetensors("test/fixtures/checkpoint-v2.safetensors");
    tensors[name + "/json"] = tf::constant(std::vector<uint8_t>(text.begin(), text.end()));
    tf::io::save_safetensors(folder.path("run"), tensors);
    const Run run;
    expect_error([&] { run.checkpoint.restore(folder.path("run")); }, {name.c_str(), cause});
    expect_values(run.weight, {1});
    CHECK(run.history.names().empty());
  };
  expect_refusal("history", "{", "damaged");
  expect_refusal("history", std::string(100'000, '[') + std::string(100'000, ']'), "damaged");
  expect_refusal("history", R"({"step_name": "", "names": [], "rows": [{"step": 1, "values": [1]}]})", "more values");
  expect_refusal("history", R"({"step_name": "", "names": [], "rows": [{"step": 1e300, "values": []}]})", "whole");
  expect_refusal("encoder", R"({"step_name": "", "names": [], "rows": []})", "another kind");
  expect_refusal("encoder", R"({"columns": [], "features": [0], "dtype": "float32"})", "no column 0");
}
