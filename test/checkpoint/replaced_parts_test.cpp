// Parts whose objects are destroyed while other handles keep their state alive. Only debug information can tell
// whether such an object was replaced or went out of scope.
#include <functional>
#include <optional>

#include "tapeflow/tapeflow.hpp"
#include "test/checkpoint/with_checkpoint.hpp"
#include "test/support/expect.hpp"

namespace {

using tf::Variable;
using tf::Variables;
using tf::nn::Dense;

// NOLINTNEXTLINE(performance-unnecessary-value-param): the copies are what is tested.
void add_copies(tf::Checkpoint& checkpoint, Variable w, Variables list, tf::train::Adam adam) {
  checkpoint.add("w", w);
  checkpoint.add("list", list);
  checkpoint.add("adam", adam);
}

}  // namespace

TEST_CASE_METHOD(WithCheckpoint, "a list that was given other variables is refused") {
  tf::nn::Sequential model{Dense(1, 1)};
  const Dense other(1, 1);
  Variables list = model.variables();
  Variables other_list = other.variables();
  checkpoint.add("part", list);
  SECTION("after its model grew") {
    model.add(Dense(1, 1));
    list = model.variables();
  }
  SECTION("those of another part") {
    checkpoint.add("other", other);
    list = other.variables();
  }
  SECTION("in its own storage") {
    list.clear();
    list.insert(list.end(), other_list.begin(), other_list.end());
  }
  SECTION("by a swap") {
    checkpoint.add("other", other_list);
    std::swap(list, other_list);
  }
  expect_refusal({"'part'", "new Checkpoint"});
}

TEST_CASE_METHOD(WithCheckpoint, "a replaced module is refused although its variables are kept") {
  auto pointer = std::make_unique<Dense>(1, 1);
  std::optional<Dense> optional(std::in_place, 1, 1);
  Variables kept;
  SECTION("behind a pointer") {
    kept = pointer->variables();
    checkpoint.add("part", *pointer);
    pointer = std::make_unique<Dense>(1, 1);
  }
  SECTION("in an optional") {
    kept = optional->variables();
    checkpoint.add("part", *optional);
    optional.emplace(1, 1);
  }
  expect_refusal({"'part'", "new Checkpoint"});
}

TEST_CASE_METHOD(WithCheckpoint, "a replaced variable is refused although a copy is kept") {
  const Variable kept(1.0);
  const Variable other(2.0);
  std::optional<Variable> optional(kept);
  auto pointer = std::make_unique<Variable>(kept);
  checkpoint.add("other", other);
  SECTION("by one that is in the checkpoint") {
    const bool keeps_a_copy = GENERATE(true, false);
    if (!keeps_a_copy) optional.emplace(4.0);
    checkpoint.add("part", *optional);
    optional.emplace(other);
  }
  SECTION("behind a pointer") {
    checkpoint.add("part", *pointer);
    pointer = std::make_unique<Variable>(3.0);
  }
  expect_refusal({"'part'", "new Checkpoint"});
}

TEST_CASE_METHOD(WithCheckpoint, "copies that go out of scope are not mistaken for replaced parts") {
  const Variable w(1.0);
  const Dense model(1, 1);
  const Dense outside(1, 1);
  const tf::train::Adam adam;
  add_copies(checkpoint, w, model.variables(), adam);
  for (const auto& [name, variable] : model.named_variables()) checkpoint.add(name, variable);
  const std::function<void(Variable)> add_copy = [&](const Variable& copy) { checkpoint.add("copy", copy); };
  add_copy(w);
  const Variables in_the_same_memory = outside.variables();
  w.assign(2.0);
  const tf::io::NamedTensors tensors = saved();
  expect_values(tensors.at("w"), {2});
  expect_values(tensors.at("copy"), {2});
  expect_close(tensors.at("list/0"), model.kernel());
}

TEST_CASE_METHOD(WithCheckpoint, "a list may be refreshed, reused for the next part, or moved") {
  const Dense first(1, 1);
  const Dense second(1, 1);
  const Variable outside(0.0);
  Variables list = first.variables();
  Variables moved;
  checkpoint.add("first", list);
  SECTION("refreshed") { list = first.variables(); }
  SECTION("reused") {
    list = second.variables();
    checkpoint.add("second", list);
  }
  SECTION("moved") { moved = std::move(list); }
  expect_close(saved().at("first/0"), first.kernel());
}
