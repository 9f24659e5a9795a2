// Traced functions give what eager code gives, or say why they cannot.
#include "tapeflow/graph/function.hpp"

#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <sstream>
#include <stdexcept>
#include <thread>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/autodiff/check_gradients.hpp"
#include "tapeflow/autodiff/check_numerics.hpp"
#include "tapeflow/autodiff/tape.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/context.hpp"
#include "tapeflow/extend/signature.hpp"
#include "tapeflow/format.hpp"
#include "tapeflow/graph/control_flow.hpp"
#include "tapeflow/graph/gradients.hpp"
#include "tapeflow/measure/benchmark.hpp"
#include "tapeflow/measure/memory.hpp"
#include "tapeflow/print.hpp"
#include "tapeflow/random.hpp"
#include "tapeflow/reduction.hpp"
#include "tapeflow/solvers/least_squares.hpp"
#include "tapeflow/train/lbfgs.hpp"
#include "tapeflow/train/optimizers.hpp"
#include "test/support/in_graph.hpp"

using tf::Tensor;
using tf::Tensors;

namespace {

/// The text that `action` writes to stdout or stderr.
std::string written_to(FILE* stream, const std::function<void()>& action) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::tmpfile(), std::fclose);
  std::fflush(stream);
  const int original = dup(fileno(stream));
  dup2(fileno(file.get()), fileno(stream));
  action();
  std::fflush(stream);
  dup2(original, fileno(stream));
  close(original);

  std::rewind(file.get());
  std::string text(4096, ' ');
  text.resize(std::fread(text.data(), 1, text.size(), file.get()));
  return text;
}

/// One type for most of the functions here, which keeps this file quick to compile.
auto traced(std::function<Tensor(const Tensor&)> body) { return tf::function(std::move(body)); }

}  // namespace

TEST_CASE("there is one trace for each signature, and a call leaves earlier results alone") {
  const auto mean = traced([](const Tensor& x) { return tf::reduce_mean(x); });
  const Tensor first = mean(tf::constant({1.0F, 2.0F}));
  expect_values(mean(tf::constant({3.0F, 4.0F})), {3.5});
  expect_values(first, {1.5});
  CHECK(mean.trace_count() == 1);
  expect_values(mean(tf::constant({1.0F, 2.0F, 3.0F})), {2});
  expect_values(mean(tf::constant({1.0, 2.0})), {1.5});
  CHECK(mean.trace_count() == 3);
}

TEST_CASE("arguments and results nest, and arguments other than tensors are part of the signature") {
  const auto f = tf::function([](const std::pair<Tensor, Tensors>& in, const tf::Variable& v, double scale, bool flag) {
    return std::tuple(flag ? in.first * v : in.first, Tensors{tf::add_n(in.second) * scale}, in.second.size());
  });
  const Tensor one = tf::constant(1.0F);
  const tf::Variable v(2.0F);
  const auto call = [&](size_t count, const tf::Variable& variable, double scale, bool flag) {
    const auto [product, sums, size] = f(std::pair(one, Tensors(count, one)), variable, scale, flag);
    CHECK(size == count);
    return product * 100 + sums.at(0);
  };
  expect_values(call(2, v, 3, true), {206});
  v.assign(4);
  expect_values(call(2, v, 3, true), {406});
  CHECK(f.trace_count() == 1);
  expect_values(call(3, v, 3, true), {409});
  expect_values(call(2, tf::Variable(5.0F), 3, true), {506});
  expect_values(call(2, v, 4, true), {408});
  expect_values(call(2, v, 3, false), {106});
}

TEST_CASE("reads, writes and prints keep program order, whether or not a result needs them") {
  const tf::Variable v(1);
  const auto bump = traced([&](const Tensor& x) {
    const Tensor before = v.value();
    tf::print("from", v);
    v += x;
    tf::print("to", v);
    return before * 100 + v;
  });
  Tensors results;
  const std::string printed = written_to(stdout, [&] { results = {bump(tf::constant(2)), bump(tf::constant(2))}; });
  CHECK(printed == "from 1\nto 3\nfrom 3\nto 5\n");
  expect_values(tf::stack(results), {103, 305});
}

TEST_CASE("print takes gradients and lists") {
  const tf::Variables variables{tf::Variable(2.5), tf::Variable(0.5)};
  const auto show = tf::function([&](const Tensor& x) {
    tf::GradientTape tape;
    tf::print(variables, std::vector{7, 8}, tape.gradient(variables[0] * x, variables));
  });
  CHECK(written_to(stdout, [&] { show(tf::constant(1.5)); }) == "2.5 0.5 7 8 1.5 <unconnected>\n");
}

namespace {

struct Metres {
  int length;
};
std::ostream& operator<<(std::ostream& out, const Metres& metres) { return out << metres.length << " m"; }

struct Label {};
std::string to_string(const Label& /*label*/) { return "label"; }

template <class T>
void expect_one_text(const T& value, const std::string& text) {
  CHECK(written_to(stdout, [&] { tf::print(value); }) == text + "\n");
  CHECK(fmt::format("{}", value) == text);
  std::ostringstream stream;
  stream << value;
  CHECK(stream.str() == text);
}

}  // namespace

TEST_CASE("print takes pairs, tuples, optionals and maps, and shows the tensors in them on each call") {
  const auto show = tf::function([](const Tensor& x) {
    tf::print(tf::value_and_grad([](const Tensor& a) { return a * a; })(x));
    tf::print(std::tuple("x", std::optional(x), std::optional<int>()), std::map<std::string, Tensor>{{"next", x + 1}});
  });
  CHECK(written_to(stdout, [&] { show(tf::constant(1.5)); }) == "2.25 3\nx 1.5 <none> next 2.5\n");
  CHECK(written_to(stdout, [&] { show(tf::constant(2.5)); }) == "6.25 5\nx 2.5 <none> next 3.5\n");
  CHECK(show.trace_count() == 1);
}

TEST_CASE("print takes a user's types that can be turned into text") {
  const auto show = [] { tf::print(Metres{3}, Label(), std::array{Metres{1}, Metres{2}}, std::vector<int64_t>{4, 5}); };
  CHECK(written_to(stdout, show) == "3 m label 1 m 2 m 4 5\n");
}

TEST_CASE("print, fmt::format and operator<< agree on the library's types") {
  expect_one_text(tf::constant(2.5), "2.5");
  expect_one_text(tf::Variable(2.5), "2.5");
  expect_one_text(tf::Gradient(tf::constant(2.5)), "2.5");
  expect_one_text(tf::Gradient(), "<unconnected>");
  expect_one_text(tf::Shape{2, 3}, "[2, 3]");
  expect_one_text(tf::float64, "float64");
  expect_one_text(tf::solvers::LeastSquaresStop::plateau, "plateau");
  expect_one_text(tf::train::LbfgsStop::converged, "converged");

  const auto report = tf::check_gradients([](const Tensor& x) { return x * x; }, tf::constant(1.5));
  expect_one_text(report, to_string(report));
  expect_one_text(tf::BenchmarkResult(), to_string(tf::BenchmarkResult()));
  expect_one_text(tf::Signature(), to_string(tf::Signature()));
  expect_one_text(tf::AttrKind(), to_string(tf::AttrKind()));
}

TEST_CASE("the C++ code runs on every call when functions run eagerly") {
  int runs = 0;
  const auto f = traced([&](const Tensor& x) {
    ++runs;
    return x * runs;
  });
  tf::run_functions_eagerly(true);
  f(tf::constant(5.0F));
  const Tensor second = f(tf::constant(5.0F));
  tf::run_functions_eagerly(false);
  expect_values(second, {10});
}

TEST_CASE("draws are fresh and follow the seed, also where they make a variable") {
  const auto three_calls = [](bool trace) {
    tf::random::set_seed(7);
    tf::Variable lazy;
    const std::function<Tensor(const Tensor&)> body = [&](const Tensor& x) {
      const Tensor noise = tf::random::normal({4});
      if (!lazy.defined()) lazy = tf::Variable(tf::random::uniform({4}) + noise);
      return x * lazy + noise + tf::random::uniform({4});
    };
    const std::function<Tensor(const Tensor&)> f = trace ? traced(body) : body;
    const Tensor x = tf::ones({4});
    return tf::stack({f(x), f(x), f(x)});
  };
  expect_close(three_calls(/*trace=*/true), three_calls(/*trace=*/false));
}

TEST_CASE("making a variable freezes no draw and repeats no assignment") {
  tf::Variable lazy;
  const auto noisy = traced([&](const Tensor& x) {
    const Tensor noise = tf::random::normal({4});
    const auto outside = tf::init_scope();
    if (!lazy.defined()) lazy = tf::Variable(x);
    return x + noise;
  });
  const Tensor x = tf::ones({4});
  CHECK(noisy(x).to_vector<float>() != noisy(x).to_vector<float>());

  const tf::Variable count(0);
  tf::Variable first;
  const auto counting = traced([&](const Tensor& t) {
    const Tensor now = count.assign_add(1);
    if (!first.defined()) first = tf::Variable(now);
    return t;
  });
  expect_error([&] { return counting(x); }, {"initial value", "AssignAddVariableOp"});
  expect_values(count, {0});
}

TEST_CASE("a training step traces once, reads its learning rate afresh, and notices a frozen variable") {
  const tf::Variable w(1.0F);
  const tf::Variable b(1.0F);
  const tf::train::GradientDescent sgd({.learning_rate = 0.1});
  const auto step = traced([&](const Tensor& x) {
    tf::GradientTape tape;
    const Tensor loss = w * x + b;
    sgd.apply_gradients(tape.gradient(loss, {w, b}), {w, b});
    return loss;
  });
  step(tf::constant(1.0F));
  sgd.set_learning_rate(0.01);
  step(tf::constant(1.0F));
  CHECK(step.trace_count() == 1);
  b.set_trainable(false);
  step(tf::constant(1.0F));
  expect_values(tf::stack({w, b}), {0.88, 0.89});
}

TEST_CASE("variables may be made on the first call only, however deep") {
  tf::Variable total;
  const auto inner = traced([&](const Tensor& x) {
    if (!total.defined()) {
      total = tf::Variable(x * 100);
      total += 10;
    }
    return total.assign_add(x);
  });
  const bool is_nested = GENERATE(false, true);
  const auto f = is_nested ? traced([&](const Tensor& x) { return inner(x); }) : inner;
  expect_values(f(tf::constant(1.0F)), {111});
  expect_values(f(tf::constant(2.0F)), {113});
  CHECK(f.trace_count() == 2);
  expect_error([] { return traced([](const Tensor& x) { return tf::Variable(x).value(); })(tf::constant(1)); },
               {"first call"});
}

TEST_CASE("functions nest, and may capture the tensors of the trace around them") {
  const auto square = traced([](const Tensor& x) { return x * x; });
  const auto f = traced([&](const Tensor& x) {
    const auto captures_x = traced([&](const Tensor& y) { return square(y) + x; });
    return captures_x(square(x));
  });
  expect_values(f(tf::constant(2.0F)), {18});
  expect_values(f(tf::constant(3.0F)), {84});
  CHECK(square.trace_count() == 1);

  std::function<Tensor(const Tensor&)> endless;
  endless = traced([&](const Tensor& x) { return endless(x); });
  expect_error([&] { return endless(tf::constant(1)); }, {"while_loop"});
}

TEST_CASE("a function that captures an extent of the trace around it is traced again for each such trace") {
  Tensor length;
  const auto times_length = traced([&](const Tensor& x) {
    return tf::cond(
        x > 0, [&] { return x * length; }, [&] { return x; });
  });
  const auto f = traced([&](const Tensor& x) {
    length = tf::shape(x)(0);
    return times_length(tf::constant(10));
  });
  expect_values(f(tf::ones({2})), {20});
  expect_values(f(tf::ones({3})), {30});
}

TEST_CASE("each call gives tensors of its own, even for a constant") {
  const auto start = tf::function([](const Tensor& x) { return std::pair(x * 2, tf::constant(1.0F)); });
  const tf::Variable w(1.0F);
  tf::GradientTape tape;
  const Tensor a = start(w.value()).second;
  const Tensor b = start(w.value()).second;
  tape.watch({a, b});
  expect_values(tape.gradient(a * 3 + b * 4, a), {3});
}

TEST_CASE("check_numerics reaches into a function that has no arguments") {
  const auto f = tf::function([] {
    const Tensor zero = tf::zeros_like(tf::random::normal({}));
    return zero / zero;
  });
  const auto checking = tf::check_numerics();
  expect_error(f, {"NaN"});
}

TEST_CASE_METHOD(InGraph, "in a Graph a call's nodes keep their scopes, devices and colocation") {
  const auto f = traced([](const Tensor& x) {
    const auto scope = tf::name_scope("layer");
    const Tensor doubled = [&] {
      const auto there = tf::device("/GPU:1");
      return x * 2;
    }();
    const auto beside = tf::colocate_with(doubled);
    return doubled + 1;
  });
  const auto scope = tf::name_scope("model");
  const tf::Operation sum = f(tf::placeholder(tf::float32, {})).op();
  CHECK(sum.name() == "model/layer/add");
  CHECK(sum.device() == "/GPU:1");
  CHECK(sum.colocated_with() == sum.input(0).op());
}

TEST_CASE_METHOD(InGraph, "in a Graph a call adds its nodes, and its effects keep their order") {
  const tf::Variable v(1.0F);
  const auto f = traced([&](const Tensor& x) {
    v += 1;
    v.assign(v * 10);
    return x * x;
  });
  const Tensor x = tf::placeholder(tf::float32, {-1});
  const Tensor y = f(x);
  session.run(y, {{x, tf::ones({3})}});
  expect_values(session.run(v), {20});
  session.run(graph.get_operation("AssignVariableOp"));
  expect_values(session.run(v), {210});
  expect_values(session.run(tf::gradients(y, {x})[0].dense(), {{x, tf::constant({1.0F, 2.0F})}}), {2, 4});
}

TEST_CASE("outer tapes see through a call, to any order, captures included") {
  const tf::Variable x(2.0);
  const Tensor scale = tf::constant(5.0);
  const auto f = traced([&](const Tensor& t) {
    const Tensor hidden = [&] {
      const auto unseen = tf::stop_recording();
      return t / 2;
    }();
    return t * t * x * scale * hidden;
  });
  tf::GradientTape third;
  tf::GradientTape second;
  second.watch(scale);
  tf::GradientTape first;
  const Tensor slope = first.gradient(f(x), x);
  const tf::Gradients curvature = second.gradient(slope, {x, scale});
  expect_values(slope, {60});
  expect_values(curvature[0].dense(), {60});
  expect_values(curvature[1].dense(), {12});
  expect_values(third.gradient(curvature[0].dense(), x), {30});
}

TEST_CASE("a gradient that depends on an axis argument is traced for each axis") {
  const Tensor x = tf::constant({{1.0F, 2.0F}, {3.0F, 4.0F}});
  const auto slope = traced([&](const Tensor& axis) {
    tf::GradientTape tape;
    tape.watch(x);
    return tape.gradient(tf::reduce_prod(x, axis), x);
  });
  int axis = 0;
  expect_values(slope(Tensor::borrow(&axis, {})), {3, 4, 1, 2});
  axis = 1;
  expect_values(slope(Tensor::borrow(&axis, {})), {2, 1, 4, 3});
}

TEST_CASE("a host branch on a traced value, and a tensor that escapes its trace, are refused") {
  const Tensor one = tf::constant(1.0F);
  expect_error([&] { return traced([](const Tensor& x) { return x > 0 ? x : -x; })(one); }, {"cond"});
  Tensor escaped;
  const auto leak = traced([&](const Tensor& x) {
    escaped = x + 1;
    return escaped;
  });
  leak(one);
  expect_error([&] { return escaped * 2; }, {"trace"});
  expect_error([&] { return leak(escaped); }, {"trace"});
  expect_error([&] { return traced([&](const Tensor& x) { return x * escaped; })(one); }, {"trace"});
}

TEST_CASE("a failed trace or run caches nothing, and leaves the mode and the tapes as they were") {
  bool fails = true;
  const tf::Variable v(tf::constant({2.0F, 3.0F}));
  const auto f = traced([&](const Tensor& index) {
    const auto scope = tf::name_scope("inner");
    const tf::GradientTape inner;
    if (fails) throw std::runtime_error("the user's own");
    return tf::gather(v, index);
  });
  tf::GradientTape tape;
  const Tensor before = v * v;
  CHECK_THROWS_AS(f(tf::constant(0)), std::runtime_error);
  fails = false;
  expect_error([&] { return f(tf::constant(7)); }, {"7"});
  {
    const auto as_plan = tape.pause();
    expect_error([&] { return f(tf::constant(7)); }, {"7", "inner/"});
  }
  CHECK(tf::executing_eagerly());
  CHECK(f.trace_count() == 1);
  expect_values(tape.gradient({before, f(tf::constant(1))}, v), {4, 7});
}

TEST_CASE("the cache keeps the last 64 traces, and steady retracing warns once") {
  const auto f = traced([](const Tensor& x) { return x + 1; });
  const std::string warning = written_to(stderr, [&] {
    for (int size = 0; size < 100; ++size) f(tf::ones({size}));
  });
  CHECK(warning.find("traced again") != std::string::npos);
  CHECK(warning.find("input_shapes") != std::string::npos);
  CHECK(warning.find('\n') == warning.size() - 1);
  f(tf::ones({36}));
  CHECK(f.trace_count() == 100);
  f(tf::ones({35}));
  CHECK(f.trace_count() == 101);
}

TEST_CASE("call_into checks its buffers") {
  const auto f = traced([](const Tensor& x) { return x * 2; });
  std::vector<float> two(2);
  f.call_into({two}, tf::constant({1.0F, 2.0F}));
  CHECK(two == std::vector{2.0F, 4.0F});
  expect_error([&] { f.call_into({two}, tf::ones({3})); }, {"float32[3]", "2"});
  expect_error([&] { f.call_into({two}, tf::ones({2}, tf::float64)); }, {"float64[2]"});
  expect_error([&] { f.call_into({two, two}, tf::ones({2})); }, {"2 buffers"});
}

TEST_CASE("call_into may write to the memory that its arguments borrow") {
  const auto advance =
      tf::function([](const Tensor& now, const Tensor& before) { return std::pair(now + before, now); });
  int now = 5;
  int before = 3;
  advance.call_into({now, before}, Tensor::borrow(&now, {}), Tensor::borrow(&before, {}));
  CHECK(std::pair(now, before) == std::pair(8, 5));
}

TEST_CASE("graphs, traces and sessions free all that they held") {
  const auto use_everything = [] {
    const tf::Variable w(tf::ones({100}));
    const tf::train::Adam adam({.learning_rate = 0.1});
    const Tensor captured = tf::ones({100});
    const auto loss = traced([&](const Tensor& x) {
      const auto turn = [&](const Tensors& now) {
        return Tensors{tf::cond(
            tf::reduce_sum(x) > 0, [&] { return now[0] * w + 1; }, [&] { return captured; })};
      };
      return tf::while_loop([](const Tensors& now) { return now[0](0) < 3; }, turn, {x})[0];
    });
    traced([&](const Tensor& x) { return adam.minimize([&] { return loss(x); }, {w}); })(captured);
    const InGraph in;
    const tf::RefVariable r(captured);
    in.session.run(r.assign_add(tf::gradients(loss(r), {r})[0].dense()));
  };
  use_everything();
  const size_t before = tf::memory_stats().live_bytes;
  use_everything();
  CHECK(tf::memory_stats().live_bytes == before);
}

TEST_CASE("threads may trace and call one function at once, with tapes of their own", "[threads]") {
  const tf::Variable calls(0);
  const auto f = traced([&](const Tensor& x) {
    calls += 1;
    return tf::cond(
        x(0) > 1, [&] { return tf::reduce_sum(x * x); }, [&] { return tf::reduce_sum(x); });
  });
  std::atomic<int> wrong = 0;
  const auto work = [&](int value) {
    for (int call = 0; call < 100; ++call) {
      const Tensor x = tf::ones({1 + call % 3}) * value;
      if (f(x).item<int>() != x.size() * value * value) ++wrong;

      tf::GradientTape tape;
      tape.watch(x);
      const Tensor slopes = tape.gradient(f(x), x);
      const int expected_slope = value > 1 ? 2 * value : 1;
      if (slopes(0).item<int>() != expected_slope) ++wrong;
    }
  };
  std::vector<std::thread> threads;
  for (int value = 0; value < 4; ++value) threads.emplace_back(work, value);
  for (std::thread& thread : threads) thread.join();
  CHECK(wrong == 0);
  CHECK(f.trace_count() == 3);
  expect_values(calls, {800});
}
