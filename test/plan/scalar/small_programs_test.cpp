// Which steps become small programs, and that those give what kernels give, whether interpreted or compiled.
// test/ops/table/scalar_forms_test.cpp has each op on its own.
#include <thread>

#include "tapeflow/tapeflow.hpp"
#include "test/acceptance/sample.hpp"
#include "test/support/child_process.hpp"
#include "test/support/expect.hpp"
#include "test/support/plan_passes.hpp"
#include "test/support/scratch_folder.hpp"

namespace {

using tf::Tensor;
using tf::Tensors;
using Code = std::function<Tensors(const Tensors&)>;
using Names = std::vector<std::string>;

/// Compares both backends with a plan of kernels, and gives what the interpreter's plan ran.
Names check_backends(const Code& code, const Tensors& inputs) {
  const Tensors want = [&] {
    const WithoutSmallPrograms kernels_only;
    return tf::function(code)(inputs);
  }();
  const auto interpreted = tf::function(code);
  for (const Tensors& got : {interpreted(inputs), tf::function(code, {.jit_compile = true})(inputs)}) {
    REQUIRE(got.size() == want.size());
    for (size_t i = 0; i < want.size(); ++i) expect_close(got[i], want[i], 1e-10);
  }
  return kernels_run_by([&] { interpreted(inputs); });
}

Code with_gradient(const Code& code) {
  return [code](const Tensors& inputs) {
    auto [results, gradients] = tf::value_and_grad(code)(inputs);
    results.insert(results.end(), gradients.begin(), gradients.end());
    return results;
  };
}

/// Whether running `code` puts something in an empty cache.
bool compiles(const std::function<void()>& code) {
  const ScratchFolder cache;
  const std::string failure = failure_in_child([&](const Announce&) {
    setenv("TAPEFLOW_CACHE_DIR", cache.path("").c_str(), /*replace=*/1);
    code();
  });
  CHECK(failure.empty());
  return cache.file_count() > 0;
}

Tensor polynomial(const Tensor& x) { return (x * x + 2 * x) * x - 1; }

}  // namespace

TEST_CASE("steps on a few numbers become one step", "[small_programs]") {
  const Code code = [](const Tensors& x) {
    const Tensor rotated = tf::matmul(x[0], tf::stack({tf::cos(x[1]), tf::sin(x[1])})(tf::all, tf::newaxis));
    return Tensors{tf::norm(rotated) * rotated(0, 0), tf::transpose(rotated)};
  };
  CHECK(check_backends(with_gradient(code), {sample({2, 2}, 1), sample({}, 2)}).size() == 1);
}

TEST_CASE("a batch of small tensors runs in lanes, on any number of threads", "[small_programs][threads]") {
  const int64_t batch = GENERATE(255, 256, 257, 20'001);
  const auto bent = [](const Tensor& p) {
    return tf::stack({p(0) * tf::sin(p(1)), tf::exp(p(2)) * p(0), tf::reduce_sum(p * p)});
  };
  const Code code = [&](const Tensors& x) { return Tensors{tf::vmap(tf::jacobian(bent))(x[0])}; };
  const Names kernels = check_backends(code, {sample({batch, 3}, 1)});
  CHECK(kernels.size() <= 2);
}

TEST_CASE("steps that mix the lanes do not join those that keep them apart", "[small_programs]") {
  const Code code = [](const Tensors& x) {
    const Tensor y = tf::stack({x[0](tf::all, 0) * x[0](tf::all, 1), x[0](tf::all, 1) + 1}, 1);
    const Tensor shifted = tf::reshape(y, {-1})(tf::Slice{1, 301});
    const Tensor regrouped = tf::reshape(y, {2, 300});
    return Tensors{tf::reverse(y, {0}) * y, shifted * y(tf::all, 0), regrouped(0) + y(tf::all, 1),
                   y - tf::reduce_mean(y, 0), tf::cumsum(y, 0)};
  };
  check_backends(with_gradient(code), {sample({300, 2}, 1)});
}

TEST_CASE("whole loops and branches are small programs, with carries in registers or in memory", "[small_programs]") {
  const int64_t width = GENERATE(1, 3, 8, 12, 40, 300);
  const int64_t length = GENERATE(0, 1, 131);
  const Code code = [](const Tensors& x) {
    const auto step = [&](const Tensors& state, const Tensor& drive) {
      const Tensor pushed = tf::tanh(state[1] * tf::cos(x[0]) + tf::exp(drive) * drive);
      const Tensor next = tf::cond(
          drive(0) > 0, [&] { return pushed; }, [&] { return state[0] - 0.5 * pushed; });
      // The carries change places, one stays as it is, and one becomes the slice.
      return std::pair(Tensors{state[1], next, state[2], drive}, Tensors{state[3], next, next});
    };
    auto [last, stacks] = tf::scan(step, Tensors{x[0], 2 * x[0], 3 * x[0], x[0]}, x[1], {.reverse = true});
    last.insert(last.end(), stacks.begin(), stacks.end());
    return last;
  };
  const Tensors inputs = {sample({width}, 1), sample({length, width}, 2)};
  const Names kernels = check_backends(code, inputs);
  CHECK(std::ranges::count(kernels, "Branch") == 0);
  if (length > 1) check_backends(with_gradient(code), inputs);
}

TEST_CASE("what a loop computes from its sequences is right in every block of iterations", "[small_programs]") {
  const int64_t length = GENERATE(16, 64, 65, 200);
  const Code code = [](const Tensors& x) {
    const auto step = [](const Tensor& level, const Tensors& at) {
      const Tensor next = level * tf::sigmoid(at[0]) + tf::where(at[1] > 0, tf::log1p(at[1]), at[0] * at[1]);
      return std::pair(tf::sin(next), next * at[0]);
    };
    return Tensors{tf::scan(step, x[0](0), x).second};
  };
  check_backends(with_gradient(code), {sample({length}, 1), sample({length}, 2)});
}

TEST_CASE("a loop with a condition and a loop inside it are one small program", "[small_programs]") {
  const Code code = [](const Tensors& x) {
    const auto goes_on = [&](const Tensors& state) { return tf::reduce_sum(state[0]) < x[1]; };
    const auto grow = [](const Tensor& i, const Tensor& y) {
      return y * 1.1 + tf::cast(tf::floormod(i, 2), tf::float64);
    };
    const auto body = [&](const Tensors& state) { return Tensors{tf::for_loop(3, grow, state[0]), state[1] + 1}; };
    return tf::while_loop(goes_on, body, {tf::abs(x[0]), tf::constant(0)});
  };
  for (const double limit : {-1.0, 500.0}) {
    CHECK(check_backends(code, {sample({3}, 1), tf::constant(limit)}) == Names{"Abs", "Loop"});
  }
}

TEST_CASE("the profiler shows an eager loop that is a small program", "[small_programs]") {
  const Tensor start = tf::constant(0.5);
  const auto step = [](const Tensor& /*i*/, const Tensor& x) { return polynomial(x); };
  const Names kernels = kernels_run_by([&] { tf::for_loop(3, step, start); });
  CHECK(std::ranges::count(kernels, "Loop") == 1);
}

TEST_CASE("a loop may hold a branch that gives nothing, and whose effect is never reached", "[small_programs]") {
  const tf::Variable count(0);
  const Tensor is_counting = tf::constant(false);
  const auto body = [&](const Tensor& /*i*/, const Tensor& x) {
    tf::cond(
        is_counting, [&] { count.assign_add(1); }, [] {});
    return x * 2;
  };
  const Code code = [&](const Tensors& x) { return Tensors{tf::for_loop(3, body, x[0])}; };
  expect_values(code({tf::constant(1.0)})[0], {8});
  check_backends(code, {tf::constant(1.0)});
  expect_values(count, {0});
}

TEST_CASE("an inner loop that could be hoisted does not run if the outer one does not", "[small_programs]") {
  const Code code = [](const Tensors& x) {
    const auto endless = [](const Tensor& /*i*/, const Tensor& y) { return tf::sin(y); };
    const auto body = [&](const Tensor& /*i*/, const Tensor& y) { return y + tf::for_loop(x[2], endless, x[0]); };
    return Tensors{tf::for_loop(x[1], body, x[0])};
  };
  const std::string failure = failure_in_child([&](const Announce&) {
    for (const bool is_compiled : {false, true}) {
      const Tensors inputs = {tf::constant(1.0), tf::constant(0), tf::constant(int64_t{1} << 50)};
      demand(tf::function(code, {.jit_compile = is_compiled})(inputs)[0].item<double>() == 1, "the result is wrong");
    }
  });
  CHECK(failure.empty());
  check_backends(code, {tf::constant(1.0), tf::constant(2), tf::constant(3)});
}

TEST_CASE("a branch that is not taken may hold a loop that would keep gigabytes", "[small_programs]") {
  const auto end = [](const Tensor& start) {
    return tf::for_loop(
        300'000, [](const Tensor& /*i*/, const Tensor& y) { return y * y; }, start);
  };
  const auto guarded = [&](const Tensor& x, const Tensor& is_wanted) {
    return tf::cond(
        is_wanted, [&] { return tf::grad(end)(x); }, [&] { return x + 1; });
  };
  const Tensor x = sample({2048}, 1);
  expect_close(tf::function(guarded)(x, tf::constant(false)), x + 1, 0);
}

TEST_CASE("a compiled loop refuses a singular matrix as the kernel does", "[small_programs]") {
  const auto solve = [](const Tensor& a) {
    const auto step = [&](const Tensor& /*i*/, const Tensor& x) { return tf::linalg::solve(a, x); };
    return tf::for_loop(2, step, tf::ones({3, 1}, tf::float64));
  };
  const Tensor singular = tf::constant({{18.0, -22.0, -6.0}, {15.0, -17.0, 3.0}, {-12.0, 12.0, -12.0}});
  expect_error([&] { tf::function(solve, {.jit_compile = true})(singular); }, {"MatrixSolve", "is singular"});
}

TEST_CASE("straight-line code that is too long to compile is interpreted", "[small_programs]") {
  const Code code = [](const Tensors& x) {
    Tensor y = x[0];
    for (int i = 1; i <= 100; ++i) y = tf::tanh(y / i + 0.1 * tf::transpose(y) + x[0]);
    return Tensors{y};
  };
  CHECK(!compiles([&] { tf::function(code, {.jit_compile = true})(Tensors{sample({8, 8}, 1)}); }));
  check_backends(code, {sample({8, 8}, 1)});
}

TEST_CASE("a check inside a loop fails only when it is reached, and names its op", "[small_programs]") {
  const auto pick = [](const Tensor& table, const Tensor& index, const Tensor& count) {
    const auto add = [&](const Tensor& /*i*/, const Tensor& total) { return total + tf::gather(table, index); };
    return tf::for_loop(count, add, tf::constant(0.0));
  };
  const auto traced = tf::function(pick, {.jit_compile = GENERATE(false, true)});
  const Tensor table = sample({1000}, 1);
  expect_close(traced(table, tf::constant(999), tf::constant(2)), 2 * table(999));
  expect_values(traced(table, tf::constant(1'000'000'000), tf::constant(0)), {0});
  expect_error([&] { traced(table, tf::constant(1'000'000'000), tf::constant(2)); },
               {"GatherV2", "1000000000", "[0, 1000)"});
}

TEST_CASE("a compiled loop takes in steps that are too large to unroll", "[small_programs]") {
  const auto attract = [](const Tensor& /*i*/, const Tensor& places) {
    const Tensor apart = places(tf::all, tf::newaxis) - places;
    const Tensor nearness = tf::exp(-tf::square(apart));
    return places - 0.1 * tf::reduce_sum(apart * nearness, 1);
  };
  const auto diffuse = [](const Tensor& /*i*/, const Tensor& u) {
    const Tensor inner = 0.25 * (u(tf::Slice{0, 98}) + u(tf::Slice{2, 100})) + 0.5 * u(tf::Slice{1, 99});
    return tf::concat({u(tf::Slice{0, 1}), inner, u(tf::Slice{99, 100})}, 0);
  };
  const auto invert = [](const Tensor& /*i*/, const Tensor& matrix) {
    const Tensor shifted = matrix + 4 * tf::eye(3, tf::float64);
    return tf::linalg::solve(shifted, matrix) +
           tf::linalg::inv(shifted) / tf::linalg::slogdet(shifted).log_abs_determinant;
  };
  const auto check = [](const auto& body, const Tensor& start) {
    const Code code = with_gradient([body](const Tensors& x) { return Tensors{tf::for_loop(3, body, x[0])}; });
    check_backends(code, {start});
    const auto compiled = tf::function(code, {.jit_compile = true});
    const Names kernels = kernels_run_by([&] { compiled(Tensors{start}); });
    CAPTURE(kernels);
    CHECK(std::ranges::count(kernels, "Loop") == 2);
  };
  check(attract, sample({6, 3}, 1));
  check(diffuse, sample({100}, 2));
  check(invert, sample({3, 3}, 3));
}

TEST_CASE("a long body is compiled in parts", "[small_programs]") {
  const Code code = [](const Tensors& x) {
    const auto goes_on = [](const Tensors& state) { return state[1] < 3; };
    const auto body = [&](const Tensors& state) {
      Tensor y = state[0];
      for (int i = 1; i <= 300; ++i) y = 0.5 * y + state[0] / i + (i % 100 == 0 ? tf::sin(y) : x[0]);
      return Tensors{y, state[1] + 1};
    };
    return tf::while_loop(goes_on, body, {x[0], tf::constant(0)});
  };
  CHECK(check_backends(code, {sample({5}, 1)}) == Names{"Loop"});
}

TEST_CASE("compiled chains broadcast, and may overwrite their inputs", "[small_programs][threads]") {
  const Code code = [](const Tensors& x) {
    const Tensor cheap = tf::where(x[0] > x[1], x[0] * x[2], tf::clip_by_value(x[0], -0.5, 0.5));
    const Tensor first = tf::cumsum(cheap, 1);
    const Tensor second = tf::cumsum(first * 2 + x[1], 0);
    const Tensor costly = tf::sin(second);
    return Tensors{tf::cumsum(costly, 0), tf::cumsum(tf::exp(costly) * second + x[3], 1)};
  };
  check_backends(code, {sample({150, 700}, 1), sample({700}, 2), sample({150, 1}, 3), sample({}, 4)});
}

TEST_CASE("a mean and a norm in a small program keep their promises", "[small_programs]") {
  const Code code = [](const Tensors& x) {
    return Tensors{tf::reduce_mean(x[0]), tf::norm(x[0]) / tf::abs(x[0](0)), tf::reduce_std(x[0])};
  };
  const auto traced = tf::function(code, {.jit_compile = GENERATE(false, true)});
  for (const Tensor& number :
       {tf::constant(0.1), tf::constant(8e307), tf::constant(1e-300), tf::constant(1e38F), tf::constant(1e-30F)}) {
    const Tensors got = traced(Tensors{tf::fill({3}, number)});
    expect_close(got[0], number, 0);
    expect_values(got[1], {std::sqrt(3)}, 1e-6);
    expect_values(got[2], {0}, 0);
  }
}

TEST_CASE("the request to compile follows a function into callers and gradients, and no further", "[jit_compile]") {
  const Tensor x = tf::constant(0.5);
  const auto compiled = tf::function(polynomial, {.jit_compile = true});
  const auto plain = tf::function(polynomial);
  CHECK(compiles([&] { compiled(x); }));
  CHECK(compiles([&] { tf::function([&](const Tensor& t) { return compiled(t) * t; })(x); }));
  CHECK(compiles([&] { tf::grad(compiled)(x); }));
  CHECK(!compiles([&] { plain(x); }));

  tf::function([&](const Tensor& t) { return plain(t); }, {.jit_compile = true})(x);
  CHECK(!compiles([&] { plain(x); }));
}

TEST_CASE("without a compiler, only jit_compile fails, and says why", "[jit_compile]") {
  const std::string failure = failure_in_child([](const Announce& announce) {
    setenv("PATH", "", /*replace=*/1);
    unsetenv("CC");
    demand(tf::function(polynomial)(tf::constant(1.0)).item<double>() == 2, "the interpreter is wrong");
    announce("compiling");
    tf::function(polynomial, {.jit_compile = true})(tf::constant(1.0));
  });
  CHECK(failure.starts_with("compiling: jit_compile: "));
  CHECK(failure.find("C compiler") != std::string::npos);
}

TEST_CASE("no name reaches the compiler", "[jit_compile]") {
  const ScratchFolder cache;
  const std::string failure = failure_in_child([&](const Announce&) {
    setenv("TAPEFLOW_CACHE_DIR", cache.path("").c_str(), /*replace=*/1);
    const tf::Variable weight(2.0, {.name = "secret"});
    tf::function([&](const Tensor& x) { return polynomial(tf::identity(x * weight, {.name = "secret"})); },
                 {.jit_compile = true})(tf::constant(1.0));
  });
  REQUIRE(failure.empty());
  std::string stored;
  for (const auto& file : std::filesystem::recursive_directory_iterator(cache.path(""))) {
    if (file.is_regular_file()) stored += cache.read(std::filesystem::relative(file, cache.path("")));
  }
  CHECK(stored.find("double") != std::string::npos);
  CHECK(stored.find("secret") == std::string::npos);
}

TEST_CASE("several threads may make the first call of a compiled function at once", "[jit_compile][threads]") {
  const auto compiled = tf::function(polynomial, {.jit_compile = true});
  Tensors results(4);
  {
    std::vector<std::jthread> threads;
    for (int i = 0; i < 4; ++i) threads.emplace_back([&, i] { results[i] = compiled(sample({1 + i / 2}, i)); });
  }
  for (int i = 0; i < 4; ++i) expect_close(results[i], polynomial(sample({1 + i / 2}, i)), 0);
}
