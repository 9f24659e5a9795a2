// A traced function notices when what it captured is replaced, and treats aliased arguments as eager code does.
#include <map>
#include <memory>
#include <thread>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/autodiff/tape.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/graph/control_flow.hpp"
#include "tapeflow/graph/function.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/measure/memory.hpp"
#include "tapeflow/nn/activation_layers.hpp"
#include "tapeflow/nn/layers.hpp"
#include "tapeflow/train/metrics.hpp"
#include "tapeflow/train/optimizers.hpp"
#include "test/support/expect.hpp"

namespace {

using tf::Tensor;
using tf::Tensors;

Tensor number(double value) { return tf::constant(value); }

/// After each change the traced function must agree with the plain one, and be traced once more.
void expect_to_follow(const std::function<Tensor()>& plain, const std::vector<std::function<void()>>& changes) {
  const auto traced = tf::function(plain);
  traced();
  int traces = 1;
  for (const auto& change : changes) {
    INFO("change " << traces);
    change();
    expect_close(traced(), plain());
    traced();
    ++traces;
    CHECK(traced.trace_count() == traces);
  }
}

}  // namespace

TEST_CASE("a captured tensor may be assigned to, swapped, or replaced with its container") {
  Tensor a = number(1);
  Tensor b = a;
  Tensors list{number(2)};
  Tensors backup;
  auto pointer = std::make_unique<Tensor>(number(3));
  std::map<int, Tensor> table{{0, number(4)}};
  const auto plain = [&] { return tf::exp(a) + b * 10 + list[0] * 100 + *pointer * 1000 + table.at(0) * 10'000; };

  const auto assign = [&] { b = number(5); };
  const auto swap = [&] { std::swap(a, b); };
  const auto add_to = [&] { a += 1; };
  const auto replace_list = [&] { list = Tensors{number(6)}; };
  const auto replace_list_but_keep_a_copy = [&] {
    backup = list;
    list = Tensors{number(7)};
  };
  const auto replace_pointer = [&] { pointer = std::make_unique<Tensor>(number(8)); };
  const auto replace_entry = [&] {
    table.erase(0);
    table.emplace(0, number(9));
  };
  const auto assign_on_another_thread = [&] { std::thread([&] { a = number(0.5); }).join(); };
  expect_to_follow(plain, {assign, swap, add_to, replace_list, replace_list_but_keep_a_copy, replace_pointer,
                           replace_entry, assign_on_another_thread});
}

TEST_CASE("a captured tensor is followed however it was used") {
  Tensor rate = number(2);
  Tensor data = tf::ones({3});
  Tensor in_branch = number(3);
  Tensor in_loop = number(4);
  Tensor in_function = number(5);
  const auto inner = tf::function([&](const Tensor& x) { return x * in_function; });
  inner(number(1));  // So that the outer function reuses an existing trace of it.
  const auto plain = [&] {
    const Tensor start = number(rate.item<double>()) * data.shape()[0];
    const Tensor chosen = tf::cond(
        start > 0, [&] { return start + in_branch; }, [&] { return start; });
    const auto is_small = [](const Tensors& now) { return now[0] < 50; };
    const auto grow = [&](const Tensors& now) { return Tensors{now[0] + in_loop}; };
    return inner(tf::while_loop(is_small, grow, {chosen})[0]);
  };
  expect_to_follow(plain, {[&] { rate = number(3); }, [&] { data = tf::ones({5}); }, [&] { in_branch = number(9); },
                           [&] { in_loop = number(7); }, [&] { in_function = number(11); }});
}

TEST_CASE("captured layers are followed, even those that have no variables") {
  const Tensor x = tf::constant({{-1.0F, 2.0F}});
  std::unique_ptr<tf::nn::Module> activation = std::make_unique<tf::nn::ReLU>();
  std::vector<tf::nn::Dense> layers;
  layers.emplace_back(2, 2);
  layers.emplace_back(2, 2);
  tf::nn::Sequential model{tf::nn::Tanh()};
  expect_to_follow([&] { return model(layers[1](layers[0]((*activation)(x)))); },
                   {[&] { activation = std::make_unique<tf::nn::Sigmoid>(); }, [&] { std::swap(layers[0], layers[1]); },
                    [&] { model.add(tf::nn::Sigmoid()); }, [&] { model = tf::nn::Sequential{tf::nn::ReLU()}; }});
}

TEST_CASE("captured optimizers and metrics are followed, though other handles keep the old ones alive") {
  const tf::Variable w(0.0);
  tf::train::GradientDescent first({.learning_rate = 1});
  tf::train::GradientDescent second({.learning_rate = 10});
  tf::train::Mean mean;
  const tf::train::Mean old_mean = mean;
  const auto step = tf::function([&] { mean.add(first.minimize([&] { return 3 - w; }, {w})); });
  step();
  std::swap(first, second);
  step();
  expect_values(w, {11});
  mean = tf::train::Mean();
  step();
  CHECK(old_mean.result() == 2.5);
  CHECK(mean.result() == -8);
}

TEST_CASE("copies, arguments and a function's own locals cause no new trace") {
  const Tensor scale = number(2);
  const tf::Variable w(1.0);
  const auto step = tf::function([&](const Tensor& x, const tf::Variable& given) {
    Tensor local = scale;
    const auto inner = tf::function([&](const Tensor& v) { return v * local; });
    const Tensor product = inner(x) + tf::nn::ReLU()(local);
    local = local * w;
    return product + local * given;
  });
  Tensor x = number(0);
  for (int i = 0; i < 3; ++i) {
    x = step(x, tf::Variable(w));
    Tensor copy = scale;
    copy = tf::exp(copy);
    w.assign(w + 0);
  }
  expect_values(x, {28});
  CHECK(step.trace_count() == 1);
}

TEST_CASE("a function that assigns to a tensor which it captured is refused on the next call") {
  Tensor state = number(0);
  const auto count = tf::function([&] {
    state = state + 1;
    return state;
  });
  expect_values(count(), {1});
  expect_error([&] { count(); }, {"Variable"});

  Tensors states{number(0)};
  const auto count_all = tf::function([&] {
    states = Tensors{states[0] + 1};
    return states;
  });
  count_all();
  expect_error([&] { count_all(); }, {"Variable"});
}

TEST_CASE("a trace lets go of a capture that was replaced") {
  Tensor data = tf::ones({100'000});
  const auto f = tf::function([&](const Tensor& x) { return x * data; });
  f(tf::constant(1.0F));
  const size_t before = tf::memory_stats().live_bytes;
  for (int i = 0; i < 5; ++i) {
    data = tf::ones({100'000});
    f(tf::constant(1.0F));
  }
  CHECK(tf::memory_stats().live_bytes < before + 400'000);
}

TEST_CASE("arguments and captures that are one tensor have one gradient, as in eager code") {
  const Tensor x = number(3);
  const Tensor y = number(5);
  const Tensor captured = number(7);
  const auto by_argument = [&](const Tensor& a, const Tensor& b) {
    tf::GradientTape tape;
    tape.watch(a);
    return tape.gradient(a * b * captured, a);
  };
  const auto by_capture = [&](const Tensor& a, const Tensor& b) {
    tf::GradientTape tape;
    tape.watch(captured);
    return tape.gradient(a * b, captured, {.unconnected = tf::Unconnected::zero});
  };
  // This gradient does not depend on the value of the captured tensor.
  const auto by_argument_of_sum = [&](const Tensor& a, const Tensor& b) {
    tf::GradientTape tape;
    tape.watch(a);
    return tape.gradient(a + b + captured, a);
  };
  for (const auto& plain :
       std::vector<std::function<Tensor(const Tensor&, const Tensor&)>>{by_argument, by_capture, by_argument_of_sum}) {
    const auto traced = tf::function(plain);
    const auto outer = tf::function([&](const Tensor& a, const Tensor& b) { return traced(a, b); });
    for (const Tensor& a : {y, x, captured}) {
      for (const Tensor& b : {x, y, captured}) {
        expect_close(traced(a, b), plain(a, b));
        expect_close(outer(a, b), plain(a, b));
      }
    }
  }

  const auto product = tf::function([](const Tensor& a, const Tensor& b) { return a * b; });
  product(x, y);
  product(x, x);
  CHECK(product.trace_count() == 1);
}

TEST_CASE("a variable is not made from one that the call has assigned") {
  const tf::Variable a(1.0);
  tf::Variable b;
  const auto make = tf::function([&] {
    if (!b.defined()) b = tf::Variable(a * 2);
  });
  const auto f = tf::function([&] {
    a.assign(5.0);
    make();
  });
  expect_error([&] { f(); }, {"initial value", "make the new variable first"});
}

TEST_CASE("the results of branches and loops are tensors of their own in both modes") {
  const auto slope_of_product = [](const Tensor& a, const Tensor& b) {
    tf::GradientTape tape;
    tape.watch(a);
    return tape.gradient(a * b, a);
  };
  const auto after_branch = [&](const Tensor& x) {
    const Tensor magnitude = tf::cond(
        x > 0, [&] { return x; }, [&] { return -x; });
    return slope_of_product(magnitude, x);
  };
  const auto in_loop = [&](const Tensor& x) {
    const auto turn = [&](const Tensors& now) {
      const Tensor slope = slope_of_product(now[0], now[1]) + slope_of_product(now[0], x);
      return Tensors{slope, slope, now[2] + 1};
    };
    return tf::while_loop([](const Tensors& now) { return now[2] < 2; }, turn, {x, x, tf::constant(0)})[0];
  };
  expect_values(after_branch(number(3)), {3});
  expect_values(tf::function(after_branch)(number(3)), {3});
  expect_values(in_loop(number(3)), {9});
  expect_values(tf::function(in_loop)(number(3)), {9});
}

TEST_CASE("a traced function may not pause, stop or reset a tape that is open around it") {
  tf::GradientTape tape;
  expect_error([&] { tf::function([&] { const auto paused = tape.pause(); })(); }, {"pause", "stop_recording"});
  expect_error([&] { tf::function([&] { tape.stop(); })(); }, {"stop", "opened outside"});
  expect_error([&] { tf::function([&] { tape.reset(); })(); }, {"reset", "opened outside"});
}

TEST_CASE("a swapped module is followed when its own function calls the layers in its vector") {
  struct Tower : tf::nn::Module {
    explicit Tower(float weight) {
      layers.emplace_back(1, 1, tf::nn::DenseOptions{.kernel_initializer = tf::initializers::constant(weight)});
    }
    void list_parts(tf::nn::Parts& parts) const override { parts.add("layers", layers); }
    Tensor score(const Tensor& a, const Tensor& b) const { return layers[0](a + b); }

    std::vector<tf::nn::Dense> layers;
  };
  Tower first(1);
  Tower second(2);
  REQUIRE(first.trainable_variables().size() == 2);  // Listing its parts tells the layers which module owns them.
  const auto score = tf::function([&](const Tensor& x) { return first.score(x, x); });
  expect_values(score(tf::ones({1, 1})), {2});
  std::swap(first, second);
  expect_values(score(tf::ones({1, 1})), {4});
}

TEST_CASE("a captured vector is followed when its elements live on elsewhere") {
  tf::Variables current{tf::Variable(1.0)};
  tf::Variables other{tf::Variable(2.0)};
  const auto inner = tf::function([&] { return current[0] * 1; });
  const auto outer = tf::function([&] { return inner() * 1; });
  for (int round = 0; round < 2; ++round) {
    expect_values(outer(), {1});
    std::swap(current, other);
    expect_values(outer(), {2});
    std::swap(current, other);
  }
  CHECK(outer.trace_count() == 2);

  const tf::Variables earlier_fold = std::move(current);
  current = {tf::Variable(3.0)};
  expect_values(inner(), {3});
  expect_values(outer(), {3});
}

TEST_CASE("a captured pointer is followed when its target lives on elsewhere") {
  const auto make_layer = [](float weight) {
    const tf::nn::DenseOptions options{.kernel_initializer = tf::initializers::constant(weight)};
    return std::make_shared<tf::nn::Dense>(1, 1, options);
  };
  auto model = make_layer(1);
  const auto predict = tf::function([&](const Tensor& x) { return (*model)(x); });
  expect_values(predict(tf::ones({1, 1})), {1});
  const auto old_model = model;
  model = make_layer(2);
  expect_values(predict(tf::ones({1, 1})), {2});
}

TEST_CASE("a function that swaps its captured vectors does so on every call") {
  tf::Variables now{tf::Variable(1.0)};
  tf::Variables next{tf::Variable(0.0)};
  const auto step = tf::function([&] {
    next[0].assign(now[0] * 2);
    std::swap(now, next);
  });
  for (int call = 0; call < 4; ++call) step();
  expect_values(now[0], {16});
}

TEST_CASE("the locals that a function inside a trace captures cause no new trace") {
  const tf::Variable w(2.0);
  const auto outer = tf::function([&] {
    const tf::Variables locals{w};
    const tf::Variable* pointer = &w;
    return tf::function([&] { return locals[0] * *pointer; })();
  });
  for (int call = 0; call < 3; ++call) expect_values(outer(), {4});
  CHECK(outer.trace_count() == 1);
}

TEST_CASE("a variable with an empty name can be traced") {
  const tf::Variable unnamed(2.0F, {.name = ""});
  expect_values(tf::function([&](const tf::Tensor& x) { return x * unnamed; })(tf::constant(3.0F)), {6});
}
