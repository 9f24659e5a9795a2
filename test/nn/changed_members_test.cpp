// What list_parts must name when a module's members are changed between its construction and its first use.
#include <memory>
#include <optional>
#include <utility>

#include "tapeflow/tapeflow.hpp"
#include "test/support/expect.hpp"

namespace {

namespace nn = tf::nn;
using nn::Dense;
using tf::Tensor;
using tf::Variable;

Tensor input() { return tf::ones({1, 2}); }

/// Lists all its members.
struct Net : nn::Module {
  Net() {
    for (int i = 0; i < 2; ++i) layers.emplace_back(2, 2);
    while (blocks.size() < 3) blocks.push_back(std::make_unique<Dense>(2, 2));
  }

  Dense head{2, 2};
  nn::Sequential body{Dense(2, 2)};
  std::vector<Dense> layers;
  std::unique_ptr<Dense> pointer = std::make_unique<Dense>(2, 2);
  std::vector<std::unique_ptr<Dense>> blocks;
  Variable gain{1.0F};
  tf::Variables scales{Variable(1.0F), Variable(2.0F)};

  void list_parts(nn::Parts& parts) const override {
    parts.add("head", head);
    parts.add("body", body);
    parts.add("layers", layers);
    parts.add("pointer", *pointer);
    for (size_t i = 0; i < blocks.size(); ++i) parts.add(std::to_string(i), *blocks[i]);
    parts.add("gain", gain);
    parts.add("scales", scales);
  }
  Tensor forward(const Tensor& x) const override { return gain * head(body(x)); }
};

const nn::Module& shared_teacher() {
  static const nn::Sequential teacher{Dense(2, 2)};
  return teacher;
}

}  // namespace

TEST_CASE("a listed member may be moved out, swapped or replaced before the first use") {
  Net net;
  Net other;
  std::vector<Dense> layers;
  std::unique_ptr<Dense> pointer;
  tf::Variables kept;
  SECTION("moved out and replaced") {
    layers.push_back(std::exchange(net.head, Dense(2, 2)));
    kept.push_back(std::exchange(net.gain, Variable(2.0F)));
  }
  SECTION("replaced, with its variables kept") {
    kept = {net.head.kernel(), net.gain, net.scales[0]};
    net.head = Dense(2, 2);
    net.gain = Variable(2.0F);
    net.scales[0] = Variable(2.0F);
  }
  SECTION("swapped") {
    std::swap(net.head, other.head);
    std::swap(net.body, other.body);
    std::swap(net.gain, other.gain);
  }
  SECTION("swapped with its container") {
    std::swap(net.layers, other.layers);
    std::swap(net.scales, other.scales);
  }
  SECTION("swapped with the whole module") { std::swap(net, other); }
  SECTION("taken out of a vector") {
    layers.push_back(std::move(net.layers.back()));
    net.layers.pop_back();
    kept.push_back(std::move(net.scales.back()));
    net.scales.pop_back();
  }
  SECTION("taken out of a vector of pointers") {
    pointer = std::move(net.blocks.back());
    net.blocks.pop_back();
  }
  SECTION("behind a pointer") { pointer = std::exchange(net.pointer, std::make_unique<Dense>(2, 2)); }
  SECTION("tied to another's") { net.gain = other.gain; }
  CHECK_NOTHROW(net(input()));
  CHECK_NOTHROW(other.variables());
}

TEST_CASE("a static that a constructor happens to make is borrowed") {
  struct Student : nn::Module {
    const nn::Module& teacher = shared_teacher();
    Tensor forward(const Tensor& x) const override { return teacher(x); }
  };
  CHECK_NOTHROW(Student()(input()));

  struct Unlisted : nn::Module {
    Dense member{2, 2};
  };
  static const Unlisted itself_static;
  expect_error([] { itself_static.variables(); }, {"Unlisted", "list_parts"});
}

TEST_CASE("an unlisted member is refused after it is assigned anew") {
  struct Headless : nn::Module {
    Dense body{2, 2};
    Dense head{2, 2};
    void list_parts(nn::Parts& parts) const override { parts.add("body", body); }
    Tensor forward(const Tensor& x) const override { return head(body(x)); }
  };
  Headless model;
  model.head = Dense(2, 5);
  SECTION("alone") {
    expect_error([&] { model.variables(); }, {"Headless", "list_parts", "a Dense"});
  }
  SECTION("along with a listed one") {
    model.body = Dense(2, 2);
    expect_error([&] { model(input()); }, {"Headless", "list_parts", "a Dense"});
  }
}

TEST_CASE("an unlisted variable is refused after it is assigned anew") {
  struct Scaled : nn::Module {
    Variable gain{1.0F};
  };
  Scaled model;
  model.gain = Variable(2.0F, {.name = "second"});
  expect_error([&] { model.variables(); }, {"Scaled", "list_parts", "second"});
}

TEST_CASE("a variable that is moved into a Cloneable is a member, and a copy of another's handle is not") {
  struct Built : nn::Cloneable<Built> {
    explicit Built(Variable given = {}) : gain(std::move(given)) {}
    Variable gain;
    Built rebuild() const override { return Built(); }
  };
  Built late;
  late.gain = Variable(1.0F, {.name = "gain"});
  expect_error([&] { late.variables(); }, {"Built", "list_parts", "gain"});
  const Built given(Variable(1.0F, {.name = "gain"}));
  expect_error([&] { given.variables(); }, {"Built", "list_parts", "gain"});
  const Variable borrowed(1.0F);
  CHECK(Built(borrowed).variables().empty());
}

TEST_CASE("a variable that forward makes and keeps must be listed") {
  struct Lazy : nn::Module {
    bool lists = false;
    mutable Variable gain;
    mutable std::optional<tf::train::Mean> calls;
    void list_parts(nn::Parts& parts) const override {
      if (lists) parts.add("gain", gain);
    }
    Tensor forward(const Tensor& x) const override {
      if (!gain.defined()) gain = Variable(1.0F, {.name = "gain"});
      if (!calls) calls.emplace();
      const Variable scratch(1.0F);
      return gain * scratch * x;
    }
  };
  Lazy model;
  model(input());
  expect_error([&] { model(input()); }, {"Lazy", "list_parts", "gain"});
  expect_error([&] { model.variables(); }, {"Lazy", "list_parts", "gain"});
  model.lists = true;
  model(input());
  CHECK(model.variables().size() == 1);
}
