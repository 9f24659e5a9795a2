// Writing into a part of a variable.
#include "tapeflow/assign_slice.hpp"

#include <limits>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/context.hpp"
#include "tapeflow/graph/function.hpp"
#include "tapeflow/graph/session.hpp"
#include "tapeflow/measure/memory.hpp"
#include "tapeflow/nn/attention.hpp"
#include "tapeflow/transform/scan.hpp"
#include "test/ops/table/rows.hpp"
#include "test/support/expect.hpp"

using tf::Tensor;

TEST_CASE("assign_slice writes along any axis, and leaves snapshots alone", "[assign_slice]") {
  const int axis = GENERATE(0, 1, -1);
  const tf::DType dtype = GENERATE(tf::float32, tf::int64, tf::uint8);
  const Tensor initial = tf::cast(tf::reshape(tf::range(64), {4, 4, 4}), dtype);
  const tf::Tensors parts = tf::split(initial, {1, 2, 1}, axis);
  const tf::Variable variable(initial);
  const Tensor snapshot = variable;
  const Tensor result = tf::assign_slice(variable, parts[1] + 100, 1, axis);
  expect_close(variable, tf::concat({parts[0], parts[1] + 100, parts[2]}, axis));
  expect_close(result, variable);
  expect_close(snapshot, tf::concat(parts, axis));
}

TEST_CASE("a decoding step writes and reads its cache without copying it", "[assign_slice]") {
  constexpr int kPositions = 10000;
  const Tensor x = values({1, 2, 6, 8});
  const Tensor whole = tf::nn::scaled_dot_product_attention(x, x, x, {.causal = true});
  const tf::Variable cache(tf::zeros({1, 2, kPositions, 8}, tf::float64));
  const auto step = [&](const Tensor& tokens, const Tensor& position) {
    const Tensor keys = tf::assign_slice(cache, tokens, position, 2);
    return tf::nn::scaled_dot_product_attention(tokens, keys, cache, {.causal = true, .query_offset = position});
  };
  const auto traced = tf::function(step, {.input_shapes = {{1, 2, -1, 8}, {}}});
  const bool is_traced = GENERATE(false, true);

  tf::reset_peak_memory();
  const size_t before = tf::memory_stats().live_bytes;
  for (const auto& [first, end] : {std::pair{0, 4}, std::pair{4, 5}, std::pair{5, 6}}) {
    const Tensor tokens = x(tf::all, tf::all, tf::Slice{first, end});
    const Tensor result = is_traced ? traced(tokens, integer(first)) : step(tokens, integer(first));
    expect_close(result, whole(tf::all, tf::all, tf::Slice{first, end}), 1e-12);
  }
  CHECK(tf::memory_stats().peak_bytes < before + cache.size() * sizeof(double) / 2);
  CHECK(traced.trace_count() == (is_traced ? 1 : 0));
}

TEST_CASE("assign_slice keeps its order in traces, loops and graphs", "[assign_slice]") {
  const tf::Variable variable(tf::zeros({3}, tf::int32));
  const auto read_around_write = tf::function([&](const Tensor& position) {
    const Tensor before = variable;
    tf::assign_slice(variable, ints({7}), position);
    return tf::concat({before, variable}, 0);
  });
  expect_values(read_around_write(integer(2)), {0, 0, 0, 0, 0, 7});

  const auto body = [&](const Tensor& position, const Tensor& row) {
    return std::pair(position + 1, tf::assign_slice(variable, row, position));
  };
  const auto fill = tf::function([&](const Tensor& rows) { return tf::scan(body, integer(0), rows).second; });
  expect_values(fill(tf::constant({1, 2, 3}, {3, 1})), {1, 0, 7, 1, 2, 7, 1, 2, 3});

  const tf::Graph graph;
  const auto building = graph.as_default();
  const Tensor position = tf::placeholder(tf::int64, {});
  const Tensor written = tf::assign_slice(variable, ints({9}), position);
  const auto eager = tf::init_scope();
  expect_values(tf::Session(graph).run(written, {{position, tf::cast(integer(1), tf::int64)}}), {1, 9, 3});
}

TEST_CASE("assign_slice refuses a slice outside the variable, and writes nothing", "[assign_slice]") {
  const tf::Variable variable(tf::zeros({2, 3}));
  const Tensor value = tf::ones({2, 2});
  const auto write = tf::function([&](const Tensor& start) { tf::assign_slice(variable, value, start, 1); });
  for (const int64_t start : {int64_t{-1}, int64_t{2}, std::numeric_limits<int64_t>::max()}) {
    expect_error([&] { write(tf::constant(start)); }, {"AssignSlice", "[2, 3]", "length 2"});
  }
  expect_error([&] { tf::assign_slice(variable, value, 0, 0); }, {"[2, 2]", "[2, 3]", "axis 0"});
  expect_error([&] { tf::assign_slice(variable, value, 0, 2); }, {"axis"});
  expect_error([&] { tf::assign_slice(variable, value, ints({0, 1}), 1); }, {"start", "[2]"});
  expect_error([&] { tf::assign_slice(variable, value, 0.5, 1); }, {"0.5"});
  expect_error([&] { tf::assign_slice(variable, values({2, 2}), 0, 1); }, {"float64"});
  tf::assign_slice(variable, tf::ones({2, 0}), 3, 1);
  expect_close(variable, tf::zeros({2, 3}));
}
