// What a checkpoint holds after the objects that were added to it are assigned to, moved or destroyed.
#include <deque>
#include <optional>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/io/io.hpp"
#include "tapeflow/nn/layers.hpp"
#include "tapeflow/train/checkpoint.hpp"
#include "tapeflow/train/metrics.hpp"
#include "tapeflow/train/optimizers.hpp"
#include "test/checkpoint/with_checkpoint.hpp"
#include "test/support/expect.hpp"

namespace {

using tf::Variable;
using tf::nn::Dense;

struct Scalar : tf::nn::Module {
  explicit Scalar(double value) : w(value) {}
  void list_parts(tf::nn::Parts& parts) const override { parts.add("w", w); }

  Variable w;
};

}  // namespace

TEST_CASE_METHOD(WithCheckpoint, "a layer that comes later is saved and restored", "[checkpoint]") {
  tf::nn::Sequential model;
  auto& inner = model.add(tf::nn::Sequential());
  checkpoint.add("model", model);
  const Scalar& last = model.add(Scalar(1));
  const Scalar& nested = inner.add(Scalar(2));
  expect_values(saved().at("model/0/0/w"), {2});
  last.w.assign(0.0);
  nested.w.assign(0.0);
  checkpoint.restore(path);
  expect_values(last.w, {1});
  expect_values(nested.w, {2});
}

TEST_CASE_METHOD(WithCheckpoint, "parts that are made anew are saved and restored", "[checkpoint]") {
  Variable best(1.0);
  Scalar whole(1);
  Scalar member(1);
  tf::Variables list{Variable(1.0)};
  tf::train::Mean loss;
  tf::train::Adam adam;
  tf::data::Batches batches(tf::ones({8}), {.batch_size = 2});
  checkpoint.add("best", best);
  checkpoint.add("whole", whole);
  checkpoint.add("member", member);
  checkpoint.add("list", list);
  checkpoint.add("loss", loss.state());
  checkpoint.add("adam", adam);
  checkpoint.add("batches", batches);
  const auto make_anew = [&](double value) {
    best = Variable(value);
    whole = Scalar(value);
    member.w = Variable(value);
    list[0] = Variable(value);
    loss = tf::train::Mean();
    adam = tf::train::Adam();
    batches = tf::data::Batches(tf::ones({8}), {.batch_size = 2});
  };

  make_anew(7);
  loss.add(3.0);
  adam.apply_gradients({tf::constant(0.0)}, {best});
  batches.next();
  expect_values(saved().at("best"), {7});

  make_anew(9);
  checkpoint.restore(path);
  for (const Variable& variable : {best, whole.w, member.w, list[0]}) expect_values(variable, {7});
  CHECK(loss.result() == 3);
  CHECK(adam.iterations() == 1);
  CHECK(batches.position().offset == 2);
}

TEST_CASE_METHOD(WithCheckpoint, "an optimizer's slots for a replaced variable are left out", "[checkpoint]") {
  Variable w(1.0);
  Scalar model(1);
  const tf::train::Momentum momentum;
  checkpoint.add("w", w);
  checkpoint.add("model", model);
  checkpoint.add("momentum", momentum);
  for (const double gradient : {2.0, 3.0, 4.0}) {
    momentum.apply_gradients({tf::constant(gradient), tf::constant(gradient)}, {w, model.w});
    expect_values(saved().at("momentum/momentum/w"), {gradient});
    w = Variable(1.0);
    model = Scalar(1);
  }
}

TEST_CASE_METHOD(WithCheckpoint, "after a swap each name stands for its own object", "[checkpoint]") {
  Variable a(1.0);
  Variable b(2.0);
  Scalar model(3);
  Scalar outsider(4);
  tf::train::Adam adam({.learning_rate = 5});
  tf::train::Adam other({.learning_rate = 6});
  checkpoint.add("a", a);
  checkpoint.add("b", b);
  checkpoint.add("model", model);
  checkpoint.add("adam", adam);
  std::swap(a, b);
  std::swap(outsider, model);
  std::swap(adam, other);
  const tf::io::NamedTensors tensors = saved();
  expect_values(tensors.at("a"), {2});
  expect_values(tensors.at("b"), {1});
  expect_values(tensors.at("model/w"), {4});
  expect_values(tensors.at("adam/learning_rate")(1), {6});
}

TEST_CASE_METHOD(WithCheckpoint, "a part is followed to where it moves", "[checkpoint]") {
  SECTION("in a vector that grows") {
    std::vector<Scalar> models;
    models.emplace_back(1);
    checkpoint.add("model", models[0]);
    for (int i = 0; i < 100; ++i) models.emplace_back(2);
    models[0].w = Variable(3.0);
    expect_values(saved().at("model/w"), {3});
  }
  SECTION("by assignment, until the first object gets other contents") {
    Scalar first(1);
    Scalar second(2);
    checkpoint.add("model", first);
    second = std::move(first);
    expect_values(saved().at("model/w"), {1});
    first = Scalar(3);
    expect_values(saved().at("model/w"), {3});
  }
  SECTION("very often") {
    std::deque<Variable> queue{Variable(1.0)};
    checkpoint.add("w", queue.front());
    for (int i = 0; i < 500'000; ++i) {
      queue.push_back(std::move(queue.front()));
      queue.pop_front();
    }
    queue.front() = Variable(2.0);
    expect_values(saved().at("w"), {2});
  }
}

TEST_CASE_METHOD(WithCheckpoint, "temporaries and out-of-scope copies stay in the checkpoint", "[checkpoint]") {
  const Scalar model(1);
  tf::Variables weights;
  checkpoint.add("variable", Variable(2.0));
  checkpoint.add("module", Scalar(3));
  checkpoint.add("adam", tf::train::Adam());
  checkpoint.add("batches", tf::data::Batches(tf::ones({8})));
  checkpoint.add("list", model.variables());
  checkpoint.add("none", tf::Variables());
  for (const char* name : {"x", "y"}) {
    const Variable local(4.0);
    checkpoint.add(name, local);
    weights.push_back(local);
  }
  const Variable unrelated(0.0);
  model.w.assign(5.0);
  weights[1].assign(6.0);
  const tf::io::NamedTensors tensors = saved();
  expect_values(tensors.at("variable"), {2});
  expect_values(tensors.at("module/w"), {3});
  expect_values(tensors.at("list/0"), {5});
  expect_values(tensors.at("y"), {6});
}

TEST_CASE_METHOD(WithCheckpoint, "a checkpoint outlives its parts", "[checkpoint]") {
  {
    const Scalar model(1);
    const tf::Variables list{Variable(2.0)};
    const tf::train::Adam adam;
    const tf::data::Batches batches(tf::ones({8}));
    checkpoint.add("model", model);
    checkpoint.add("list", list);
    checkpoint.add("adam", adam);
    checkpoint.add("batches", batches);
    model.w.assign(3.0);
  }
  expect_values(saved().at("model/w"), {3});
  CHECK_NOTHROW(checkpoint.restore(path));
}

TEST_CASE_METHOD(WithCheckpoint, "one object may be reused to add several parts", "[checkpoint]") {
  tf::Variables weights;
  std::vector<Scalar> models;
  Variable weight;
  Scalar model(0);
  for (const int i : {1, 2, 3}) {
    weight = Variable(1.0 * i);
    model = Scalar(i);
    checkpoint.add("weight" + std::to_string(i), weight);
    checkpoint.add("model" + std::to_string(i), model);
    weights.push_back(weight);
    models.push_back(std::exchange(model, Scalar(0)));
  }
  for (const int i : {1, 2}) {
    expect_values(saved().at("weight" + std::to_string(i)), {1.0 * i});
    expect_values(saved().at("model" + std::to_string(i) + "/w"), {1.0 * i});
  }
}

TEST_CASE_METHOD(WithCheckpoint, "a part that was replaced with its container is refused", "[checkpoint]") {
  auto model = std::make_unique<Scalar>(1);
  std::optional<tf::train::Adam> adam(std::in_place);
  std::optional<tf::data::Batches> batches(std::in_place, tf::ones({8}));
  tf::Variables list{Variable(1.0)};
  Variable listed(1.0);
  SECTION("a pointer") {
    checkpoint.add("part", *model);
    model = std::make_unique<Scalar>(2);
  }
  SECTION("an optional optimizer") {
    checkpoint.add("part", *adam);
    adam.emplace();
  }
  SECTION("optional batches") {
    checkpoint.add("part", *batches);
    batches.emplace(tf::ones({8}));
  }
  SECTION("a list") {
    checkpoint.add("part", list);
    list = tf::Variables{Variable(2.0)};
  }
  SECTION("a variable of which a copy was added") {
    checkpoint.add("part", {listed, list[0]});
    listed = Variable(2.0);
  }
  SECTION("a module whose variables were added") {
    checkpoint.add("part", model->variables());
    *model = Scalar(2);
  }
  SECTION("a list that was empty") {
    list.clear();
    checkpoint.add("part", list);
    list.emplace_back(2.0);
  }
  expect_refusal({"'part", "new Checkpoint"});
}

TEST_CASE_METHOD(WithCheckpoint, "a list whose length changes is refused", "[checkpoint]") {
  tf::Variables list{Variable(1.0), Variable(2.0)};
  list.reserve(GENERATE(2, 8));
  checkpoint.add("list", list);
  CHECK(saved().size() == 2);
  SECTION("longer") { list.emplace_back(3.0); }
  SECTION("shorter") { list.erase(list.begin()); }
  expect_refusal({"'list'", "resized"});
}

TEST_CASE_METHOD(WithCheckpoint, "a part that changed before it was destroyed is refused", "[checkpoint]") {
  SECTION("a variable") {
    Variable w(1.0);
    checkpoint.add("part", w);
    w = Variable(2.0);
  }
  SECTION("a module") {
    tf::nn::Sequential model{Dense(1, 1)};
    checkpoint.add("part", model);
    model.add(Dense(1, 1));
  }
  expect_refusal({"'part'", "keep it alive"});
}
