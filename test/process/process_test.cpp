// Whatever goes wrong, and whatever the host program does, the process is left working and as it was.
#include <cblas.h>
#include <link.h>
#include <omp.h>

#include <atomic>
#include <cfenv>
#include <cstdlib>
#include <limits>
#include <thread>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/autodiff/tape.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/convolution.hpp"
#include "tapeflow/extend/execute.hpp"
#include "tapeflow/extend/registry.hpp"
#include "tapeflow/graph/function.hpp"
#include "tapeflow/linalg.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/matmul.hpp"
#include "tapeflow/measure/memory.hpp"
#include "tapeflow/measure/runtime.hpp"
#include "tapeflow/random_state.hpp"
#include "tapeflow/reduction.hpp"
#include "tapeflow/train/optimizers.hpp"
#include "test/support/child_process.hpp"
#include "test/support/expect.hpp"
#include "test/support/threads.hpp"

namespace {

using tf::Tensor;

constexpr size_t kMiB = 1 << 20;

/// Uses products, vector loops, LAPACK, a tape and a plan, on enough elements for two threads.
bool library_works() {
  const auto slope = [](const Tensor& x) {
    tf::GradientTape tape;
    tape.watch(x);
    return tape.gradient(tf::reduce_sum(tf::matmul(x, x) * 0.5), x);
  };
  const Tensor ones = tf::ones({256, 256});
  return tf::reduce_min(slope(ones)).item<float>() == 256 &&
         tf::reduce_max(tf::function(slope)(ones)).item<float>() == 256 &&
         tf::reduce_sum(tf::linalg::inv(tf::eye(128) * 2)).item<float>() == 64;
}

void expect_success_in_child(const std::function<void()>& action) {
  CHECK(failure_in_child([&](const Announce&) { action(); }) == "");
}

enum class Stage { none, shape_rule, preparation, kernel, gradient_rule };

struct Mishap {};  // Not even a std::exception.

Stage failing_stage = Stage::none;

void reach(Stage stage) {
  if (stage == failing_stage) throw Mishap();
}

tf::Shape fragile_shape(const tf::OpCall& call) {
  reach(Stage::shape_rule);
  return call.shape(0);
}

tf::Kernel fragile_kernel(const tf::OpCall& call) {
  reach(Stage::preparation);
  return [count = call.shape(0).num_elements()](tf::Buffers buffers) {
    reach(Stage::kernel);
    std::copy_n(buffers.in<float>(0), count, buffers.out<float>());
  };
}

Tensor fragile_gradient(const tf::Backward& b) {
  reach(Stage::gradient_rule);
  return b.upstream();
}

constexpr tf::OpDef kFragileCopy = tf::OpDef("FragileCopy")
                                       .input("x", tf::float32)
                                       .output("y", tf::float32)
                                       .shape(fragile_shape)
                                       .kernel(fragile_kernel)
                                       .gradient(0, tf::kNothing, fragile_gradient);

/// Made before main, and so destroyed after the statics that the library makes on first use.
struct AfterMain {
  Tensor kept;
  ~AfterMain() {
    if (!kept.defined()) return;
    const bool intact = tf::reduce_sum(kept).item<float>() == static_cast<float>(kept.size());
    kept = Tensor();
    _exit(intact && library_works() ? 0 : 1);
  }
} after_main;

Tensor trained_weights(const Tensor& inputs, bool traced) {
  const tf::Variable weights(tf::zeros({inputs.shape()[1], 16}, inputs.dtype()));
  const tf::train::Adam optimizer;
  const auto step = [&](const Tensor& x) {
    return optimizer.minimize([&] { return tf::reduce_mean(tf::square(tf::tanh(tf::matmul(x, weights)) - 0.5)); },
                              {weights});
  };
  const auto traced_step = tf::function(step);
  for (int turn = 0; turn < 20; ++turn) {
    if (traced) {
      traced_step(inputs);
    } else {
      step(inputs);
    }
  }
  return weights.value();
}

}  // namespace

// This test comes first, so that the library has not run before the fork.
TEST_CASE("a child works when only the host has started OpenMP's threads") {
  if (kSanitized) return;
  std::atomic<int> workers = 0;
#pragma omp parallel num_threads(2)
  ++workers;
  expect_success_in_child([] {
    tf::set_num_threads(2);
    demand(library_works(), "wrong results");
  });
}

TEST_CASE("running out of memory is an error that leaks nothing") {
  if (kSanitized) return;
  expect_success_in_child([] {
    const Tensor column = tf::ones({1 << 15, 1});
    const Tensor row = tf::ones({1, 1 << 15});
    const auto hoard = [] {
      tf::Tensors kept;
      while (true) kept.push_back(tf::zeros({1 << 10, 1 << 10}));
    };
    const auto outer_product = [&](const Tensor& x) { return tf::reduce_sum(tf::sin(tf::matmul(x, row))); };
    const std::function<void()> greedy[] = {
        hoard,
        [&] { outer_product(column); },
        [&] { tf::function(outer_product)(column); },
        [&] {
          tf::nn::conv2d(tf::ones({1, 1 << 8, 1 << 7, 1}), tf::ones({1, 1, 1, 1 << 15}));
        },
    };
    const auto total = tf::function([](const Tensor& x) { return tf::reduce_sum(x + x); });
    total(row);
    limit_address_space(64 * kMiB);
    const size_t live = tf::memory_stats().live_bytes;
    for (const auto& action : greedy) {
      try {
        action();
        demand(false, "the limit was not reached");
      } catch (const tf::Error& error) {
        demand(std::string(error.what()).find("out of memory") != std::string::npos, error.what());
      }
      demand(tf::memory_stats().live_bytes == live, "memory leaked");
      demand(total(row).item<float>() == 1 << 16, "it stopped working");
    }
    limit_address_space(16'384 * kMiB);
    demand(library_works(), "it did not recover");
  });
}

TEST_CASE("an exception from any part of a user's op reaches the caller, and the next call works") {
  const Stage stage = GENERATE(Stage::shape_rule, Stage::preparation, Stage::kernel, Stage::gradient_rule);
  const auto slope = [](const Tensor& x) {
    tf::GradientTape tape;
    tape.watch(x);
    return tape.gradient(tf::square(tf::execute(kFragileCopy, {x})), x);
  };
  const Tensor x = tf::constant({1.0F, 2.0F});
  const size_t live = tf::memory_stats().live_bytes;
  for (const std::function<Tensor(const Tensor&)>& code :
       std::initializer_list<std::function<Tensor(const Tensor&)>>{slope, tf::function(slope)}) {
    tf::GradientTape outer;
    outer.watch(x);
    failing_stage = stage;
    CHECK_THROWS_AS(code(x), Mishap);
    failing_stage = Stage::none;
    expect_values(outer.gradient(code(x), x), {2, 2});
  }
  CHECK(tf::memory_stats().live_bytes == live);
}

TEST_CASE_METHOD(Threads<2>, "a child works after threads have run, and while others are running") {
  if (kSanitized) return;  // A sanitizer's allocator may be locked at the fork.
  REQUIRE(library_works());
  const auto take_every_lock = [] {
    tf::random::get_state();
    tf::execute_op("MatrixInverse", {tf::eye(2)});
    tf::memory_stats();
  };
  const std::jthread busy([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) take_every_lock();
  });
  for (int child = 0; child < 10; ++child) {
    expect_success_in_child([&] {
      take_every_lock();
      demand(library_works(), "wrong results");
    });
  }
  CHECK(library_works());
}

TEST_CASE("tensors are used and freed after main has ended") {
  const int64_t size = GENERATE(4, 1 << 20);
  expect_success_in_child([&] {
    demand(library_works(), "wrong results");
    after_main.kept = tf::ones({size});
    std::exit(1);  // Only the destructor can make this a success.
  });
}

TEST_CASE("eight threads train at once, each as it would alone", "[threads]") {
  const Tensor inputs = tf::sin(tf::reshape(tf::range(32.0 * 24), {32, 24}));
  const Tensor alone = trained_weights(inputs, false);
  REQUIRE(tf::reduce_max(tf::abs(alone)).item<double>() > 0);
  tf::Tensors results(8);
  std::vector<std::jthread> threads;
  threads.reserve(results.size());
  for (size_t i = 0; i < results.size(); ++i) {
    threads.emplace_back([&, i] { results[i] = trained_weights(inputs, i % 2 == 0); });
  }
  threads.clear();
  for (const Tensor& result : results) expect_close(result, alone, 1e-10);
}

// A program has about 1,600 bytes for the static thread-local storage of all the libraries that it loads later.
TEST_CASE("the library leaves other plugins room for their thread-local variables") {
  if (kSanitized) return;
  size_t bytes = 0;
  const auto note_storage = [](dl_phdr_info* library, size_t /*size*/, void* found) {
    if (std::string_view(library->dlpi_name).find("libtapeflow.so") == std::string_view::npos) return 0;
    for (const auto& segment : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
      if (segment.p_type == PT_TLS) *static_cast<size_t*>(found) = segment.p_memsz;
    }
    return 1;
  };
  REQUIRE(dl_iterate_phdr(note_storage, &bytes) == 1);
  CHECK(bytes < 256);
}

TEST_CASE("ever-changing shapes keep the cache of memory bounded") {
  tf::release_cached_memory();
  const tf::MemoryStats before = tf::memory_stats();
  size_t most_cached = 0;
  // One block of every size would come to over 300 MiB.
  for (int64_t bytes = 64; bytes < int64_t{24} << 20; bytes += bytes / 16) {
    tf::zeros({bytes}, tf::uint8);
    most_cached = std::max(most_cached, tf::memory_stats().cached_bytes);
  }
  CHECK(most_cached <= (64 + 4) * kMiB + before.cached_bytes);
  CHECK(tf::memory_stats().live_bytes == before.live_bytes);
}

TEST_CASE_METHOD(Threads<2>, "the host's OpenMP, OpenBLAS and floating-point settings stay as they were") {
  const int blas_threads = openblas_get_num_threads();
  const int openmp_threads = omp_get_max_threads();
  const int dynamic = omp_get_dynamic();
  const int levels = omp_get_max_active_levels();
  openblas_set_num_threads(3);
  const int host_blas_threads = openblas_get_num_threads();  // A serial build stays at 1.
  omp_set_num_threads(5);
  std::fesetround(FE_TOWARDZERO);

  const Tensor images = tf::ones({4, 16, 16, 32});
  trained_weights(tf::ones({64, 64}), true);
  tf::nn::conv2d(tf::exp(images), tf::ones({3, 3, 32, 32}));
  tf::linalg::svd(tf::eye(64));
  CHECK(library_works());
  expect_error([] { return tf::linalg::inv(tf::zeros({64, 64})); });

  CHECK(openblas_get_num_threads() == host_blas_threads);
  CHECK(omp_get_max_threads() == 5);
  CHECK(omp_get_dynamic() == dynamic);
  CHECK(omp_get_max_active_levels() == levels);
  CHECK(std::fegetround() == FE_TOWARDZERO);
  const volatile float least_normal = std::numeric_limits<float>::min();
  const volatile float subnormal = least_normal / 2;
  CHECK(subnormal * 2 == least_normal);

  std::fesetround(FE_TONEAREST);
  openblas_set_num_threads(blas_threads);
  omp_set_num_threads(openmp_threads);
}
