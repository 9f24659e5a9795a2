// Module itself: the names of its parts, modes, moving, cloning, weights and the summary.
#include "tapeflow/nn/module.hpp"

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/graph/function.hpp"
#include "tapeflow/graph/graph.hpp"
#include "test/support/expect.hpp"

namespace {

using Names = std::vector<std::string>;

struct Scale : tf::nn::Cloneable<Scale> {
  tf::Variable gain{tf::ones({2})};
  tf::Variable calls{tf::zeros({}), {.trainable = false}};

  void list_parts(tf::nn::Parts& parts) const override {
    parts.add("gain", gain);
    parts.add_state("calls", calls);
  }
  tf::Tensor forward(const tf::Tensor& x) const override { return training() ? x * gain : -x * gain; }
  Scale rebuild() const override { return {}; }
};

struct Stack : tf::nn::Cloneable<Stack> {
  explicit Stack(size_t depth) : scales(depth), tied(scales[0].gain) {}

  std::vector<Scale> scales;
  tf::Variable tied;
  tf::Variable absent;

  void list_parts(tf::nn::Parts& parts) const override {
    parts.add("scales", scales);
    parts.add("tied", tied);
    parts.add("absent", absent);
  }
  tf::Tensor forward(const tf::Tensor& x) const override { return scales.back()(x) + tied; }
  Stack rebuild() const override { return Stack(scales.size()); }
};

struct Listed : tf::nn::Module {
  explicit Listed(Names given) : names(std::move(given)) {}

  Names names;

  void list_parts(tf::nn::Parts& parts) const override {
    for (const std::string& name : names) parts.add(name, tf::Variable(1.0F));
  }
};

struct Borrower : tf::nn::Cloneable<Borrower> {
  explicit Borrower(tf::Variable given) : weight(std::move(given)) {}

  tf::Variable weight;

  void list_parts(tf::nn::Parts& parts) const override { parts.add("weight", weight); }
  Borrower rebuild() const override { return Borrower(weight); }
};

Names names_in(const tf::nn::Module& module) {
  Names names;
  for (const tf::nn::NamedVariable& named : module.named_variables()) names.push_back(named.name);
  return names;
}

static_assert(!std::is_copy_constructible_v<Scale> && !std::is_copy_assignable_v<Scale>);
static_assert(!std::is_constructible_v<tf::nn::Sequential, tf::nn::Sequential&>);
static_assert(std::is_nothrow_move_constructible_v<Stack> && std::is_nothrow_move_assignable_v<Stack>);

}  // namespace

TEST_CASE("a module names the variables of its sub-modules, each once") {
  const tf::nn::Sequential model{Scale(), Stack(2)};
  CHECK(names_in(model) ==
        Names{"0/gain", "0/calls", "1/scales/0/gain", "1/scales/0/calls", "1/scales/1/gain", "1/scales/1/calls"});
  CHECK(model.variables().size() == 6);
  CHECK(model.trainable_variables().size() == 3);
  expect_error([] { Listed({"a", "a"}).variables(); }, {"Listed", "\"a\""});
  expect_error([] { Listed({"a/b"}).variables(); }, {"a/b"});
  expect_error([] { Listed({""}).variables(); }, {"empty"});
  expect_error([] { Listed({})(tf::ones({1})); }, {"Listed", "forward"});
}

TEST_CASE("the mode and freezing reach sub-modules, and state never becomes trainable") {
  const tf::nn::Sequential model{Scale(), Stack(1)};
  CHECK(model[-1].training());
  model.set_training(false);
  CHECK(!model[0].training());
  model[0].set_training(true);
  expect_values(model(tf::constant({3.0F, 4.0F})), {-2, -3});
  model[1].set_trainable(false);
  CHECK(model.trainable_variables().size() == 1);
  model.set_trainable(true);
  CHECK(model.trainable_variables().size() == 2);
  CHECK(!model.variables()[1].trainable());
  expect_error([&] { model[2]; }, {"no layer 2"});
}

TEST_CASE("a module stays right when it is moved or a part is replaced") {
  Stack first(2);
  const uint64_t id = first.tied.id();
  Stack second = std::move(first);
  CHECK(second.variables()[0].id() == id);
  expect_error([&] { first.variables(); }, {"Stack", "moved"});  // NOLINT(bugprone-use-after-move)
  second.scales[1] = Scale();
  CHECK(second.variables()[2].id() == second.scales[1].gain.id());
  first = std::move(second);
  expect_values(first(tf::ones({2})), {2, 2});
}

TEST_CASE("a clone has the values, modes and tied weights of the original, and shares nothing with it") {
  tf::nn::Sequential model;
  const Stack& stack = model.add(Stack(2));
  stack.tied.assign(tf::constant({5.0F, 6.0F}));
  stack.scales[1].set_training(false);
  stack.scales[1].set_trainable(false);
  const tf::nn::Sequential copy = model.clone();
  stack.tied.assign(tf::zeros({2}));
  model.set_training(true);
  expect_values(copy(tf::ones({2})), {4, 5});
  CHECK(names_in(copy) == names_in(model));
  CHECK(copy.trainable_variables().size() == 1);
}

TEST_CASE("a clone that would be wrong is refused") {
  expect_error([] { tf::nn::Sequential{Listed({})}.clone(); }, {"Listed", "Cloneable"});
  expect_error([] { Borrower(tf::Variable(1.0F)).clone(); }, {"shares", "weight"});
  Scale resized;
  resized.gain = tf::Variable(tf::ones({3}));
  expect_error([&] { resized.clone(); }, {"gain", "[3]", "[2]"});
}

TEST_CASE("weights are snapshots, state included, and go back into the same variables") {
  const Scale scale;
  const auto traced = tf::function([&](const tf::Tensor& x) { return scale(x); });
  const tf::Tensors saved = scale.get_weights();
  scale.gain += tf::ones({2});
  scale.calls += 1;
  expect_values(traced(tf::ones({2})), {2, 2});
  scale.set_weights(saved);
  expect_values(traced(tf::ones({2})), {1, 1});
  expect_values(scale.calls, {0});
  CHECK(traced.trace_count() == 1);
}

TEST_CASE("weights that do not fit change nothing") {
  const Scale scale;
  const tf::Tensor gain = tf::zeros({2});
  expect_error([&] { scale.set_weights({gain}); }, {"Scale", "2 variables", "1 tensors"});
  expect_error([&] { scale.set_weights({gain, gain}); }, {"\"calls\"", "float32[]", "float32[2]"});
  expect_error([&] { scale.set_weights({gain, tf::constant(1.0)}); }, {"float64[]"});
  expect_error([&] { scale.set_weights({gain, tf::Tensor()}); }, {"empty"});
  expect_values(scale.gain, {1, 1});
}

TEST_CASE("weights are copied on each call of a traced function, and at once under a Graph") {
  const Scale source;
  const Scale target;
  const auto follow = tf::function([&] { target.set_weights(source.get_weights()); });
  for (const double gain : {2, 3}) {
    source.gain += tf::ones({2});
    follow();
    expect_values(target.gain, {gain, gain});
  }
  source.gain += tf::ones({2});
  {
    const tf::Graph graph;
    const auto building = graph.as_default();
    target.set_weights(source.get_weights());
    expect_error([&] { target.set_weights({tf::placeholder(tf::float32, {2}), tf::zeros({})}); }, {"symbolic"});
  }
  expect_values(target.gain, {4, 4});
}

TEST_CASE("the summary is a table with totals") {
  tf::nn::Sequential model{Scale(), Borrower(tf::Variable(tf::zeros({40, 30}, tf::float64)))};
  model[0].set_trainable(false);
  CHECK(model.summary() ==
        "Name      Type             Values\n"
        "0         Scale\n"
        "0/gain    float32[2]            2  frozen\n"
        "0/calls   float32[]             1  state\n"
        "1         Borrower\n"
        "1/weight  float64[40, 30]   1,200\n"
        "Sequential: 1,203 values, 1,200 trainable, 9,612 bytes");
}
