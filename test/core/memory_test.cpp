// Who owns storage: borrowed buffers, temporaries, variables and the pool.
#include "tapeflow/measure/memory.hpp"

#include <thread>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/variable.hpp"
#include "test/support/expect.hpp"

namespace {

using tf::Tensor;

constexpr int kCount = 1000;  // Large enough that an elementwise op reuses the storage of a temporary.

const float* address_of(const Tensor& x) { return x.values<float>().data(); }

}  // namespace

TEST_CASE("a borrowed buffer is never copied or written, and its owner lives as long as any view") {
  auto buffer = std::make_shared<std::vector<float>>(kCount, 2.0F);
  const std::weak_ptr<void> owner = buffer;
  const float* data = buffer->data();
  expect_values(Tensor::borrow(data, {kCount}) + 1, std::vector<double>(kCount, 3));
  const tf::Variable w(Tensor::borrow(data, {kCount}));
  w += tf::ones({kCount});
  CHECK(data[0] == 2);

  Tensor view = tf::reshape(Tensor::borrow(data, {kCount}, std::move(buffer)), {10, -1});
  CHECK(address_of(view) == data);
  CHECK(!owner.expired());
  view = Tensor();
  CHECK(owner.expired());
  expect_error([] { Tensor::borrow(static_cast<const float*>(nullptr), {2}); }, {"null"});
}

TEST_CASE("a temporary's storage is reused only if nobody else holds it") {
  Tensor x = tf::ones({kCount});
  const float* storage = address_of(x);
  x = std::move(x) * 2;
  CHECK(address_of(x) == storage);

  const Tensor reshaped = tf::reshape(x, {10, -1});
  x = std::move(x) * 2;
  expect_values(reshaped, std::vector<double>(kCount, 2));
  const auto view = x.values<float>();
  x = std::move(x) * 2;
  CHECK(view[0] == 4);
  CHECK(address_of(x)[0] == 8);
}

TEST_CASE("a variable is written in place unless a snapshot is alive") {
  const Tensor step = tf::ones({kCount});
  const tf::Variable w(tf::zeros({kCount}));
  const float* storage = address_of(w);
  w += step;
  const Tensor snapshot = w;
  CHECK(address_of(snapshot) == storage);
  w += step;
  expect_close(snapshot, step);
  expect_close(w, step * 2);
}

TEST_CASE("copies of a variable share it, and it keeps its dtype and shape") {
  const tf::Variable w(tf::constant({1, 2}), {.name = "counts"});
  const tf::Variables copies{w};
  expect_values(copies[0].assign_sub(tf::constant({1, 1})), {0, 1});
  CHECK(copies[0].id() == w.id());
  CHECK(w.name() == "counts");
  CHECK(!w.trainable());
  expect_error([&] { w.set_trainable(true); }, {"counts", "int32"});
  expect_error([&] { w.assign(tf::constant({1, 2, 3})); }, {"[2]", "[3]"});
  expect_error([&] { w.assign(tf::ones({2})); }, {"int32", "float32"});
  expect_values(w, {0, 1});
  expect_error([] { tf::Variable().value(); }, {"empty handle"});
}

TEST_CASE("memory_stats follows what is live, and remembers the peak") {
  constexpr size_t kBytes = 1 << 20;
  const size_t before = tf::memory_stats().live_bytes;
  Tensor x = tf::zeros({kBytes}, tf::uint8);
  const size_t taken = tf::memory_stats().live_bytes - before;
  CHECK(taken >= kBytes);
  CHECK(taken <= kBytes + kBytes / 8);
  x = Tensor();
  CHECK(tf::memory_stats().live_bytes == before);
  CHECK(tf::memory_stats().peak_bytes >= before + kBytes);
  tf::reset_peak_memory();
  CHECK(tf::memory_stats().peak_bytes == before);
  tf::release_cached_memory();
  CHECK(tf::memory_stats().cached_bytes == 0);
}

TEST_CASE("tensors outlive their thread, and any thread may free them", "[threads]") {
  const size_t before = tf::memory_stats().live_bytes;
  const auto refill = [](tf::Tensors& tensors, int value) {
    for (size_t i = 0; i < tensors.size(); ++i) tensors[i] = tf::fill({i * i}, value);
  };
  {
    tf::Tensors first(150);
    tf::Tensors second(150);
    for (int round = 0; round < 4; ++round) {
      std::thread worker([&] { refill(first, round); });
      refill(second, -round);
      worker.join();
      expect_values(first[3], std::vector<double>(9, round));
      first.swap(second);
    }
  }
  CHECK(tf::memory_stats().live_bytes == before);
}

TEST_CASE("a variable's updates are atomic, and its snapshots are never torn", "[threads]") {
  const tf::Variable w(tf::zeros({kCount}));
  const Tensor step = tf::ones({kCount});
  std::thread worker([&] {
    for (int i = 0; i < 2000; ++i) w += step;
  });
  int torn = 0;
  for (int i = 0; i < 2000; ++i) {
    const auto seen = w.assign_add(step).values<float>();
    if (seen[0] != seen[kCount - 1]) ++torn;
  }
  worker.join();
  CHECK(torn == 0);
  expect_close(w, step * 4000);
}
