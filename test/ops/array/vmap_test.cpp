// What the table of ops cannot show about the array ops under `vmap`: bad indices and axes, the highest rank, and which
// ops a batch runs.
#include "tapeflow/transform/vmap.hpp"

#include <algorithm>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/context.hpp"
#include "tapeflow/graph/session.hpp"
#include "tapeflow/reduction.hpp"
#include "test/ops/table/numerics.hpp"
#include "test/ops/table/rows.hpp"

using tf::Tensor;

namespace {

int64_t count_nodes(const tf::Graph& graph, const std::string& op) {
  const tf::Operations nodes = graph.operations();
  return std::count_if(nodes.begin(), nodes.end(), [&](const tf::Operation& node) { return node.type() == op; });
}

}  // namespace

TEST_CASE("an index that is out of range never reaches another example", "[batching]") {
  const std::function<Tensor(const Tensor&, const Tensor&)> uses[] = {
      [](const Tensor& x, const Tensor& i) { return tf::gather(x, i); },
      [](const Tensor& x, const Tensor& i) { return tf::gather_nd(x, i); },
      [](const Tensor& x, const Tensor& i) { return tf::scatter_nd(i, x(0), {3}); },
      [](const Tensor& x, const Tensor& i) { return tf::tensor_scatter_nd_add(x, i, x(0)); },
      [](const Tensor& x, const Tensor& i) { return tf::tensor_scatter_nd_update(x, i, x(0)); }};
  const Tensor batch = values({2, 3});
  for (const auto& use : uses) {
    expect_error([&] { return tf::vmap(use)(batch, tf::constant({{3}, {0}})); }, {"index 3", "[0, 3)"});
    expect_error([&] { return tf::vmap(use)(batch, tf::constant({{0}, {-1}})); }, {"index -1", "[0, 3)"});
  }
}

TEST_CASE("a batch of segment sums leaves out negative ids and refuses large ones", "[batching]") {
  const auto sums = tf::vmap([](const Tensor& x, const Tensor& ids) { return tf::unsorted_segment_sum(x, ids, 2); });
  const Tensor data = tf::constant({{1.0, 2.0}, {kNan, 8.0}});
  expect_values(sums(data, tf::constant({{1, 1}, {-1, 0}})), {0, 3, 8, 0});
  expect_error([&] { return sums(data, tf::constant({{2, 1}, {0, 0}})); }, {"index 2", "[0, 2)"});
}

TEST_CASE("an axis that is out of range for an example never names the batch", "[batching]") {
  const tf::Graph graph;
  const auto building = graph.as_default();
  const Tensor axis = tf::placeholder(tf::int32, {1});
  const Tensor sums = tf::vmap([&](const Tensor& x) { return tf::reduce_sum(x, axis); })(tf::ones({2, 2}));
  const auto eager = tf::init_scope();
  expect_values(tf::Session(graph).run(sums, {{axis, ints({-1})}}), {2, 2});
  expect_error([&] { return tf::Session(graph).run(sums, {{axis, ints({-2})}}); }, {"out of range"});
}

TEST_CASE("indexing with a tensor is one gather for the whole batch", "[batching]") {
  const Tensor table = tf::constant({1.0, 2.0, 3.0, 4.0});
  const Tensor rows = tf::stack({table, table * 10});
  const Tensor positions = ints({-1, 1});
  const Tensor offsets = ints({0, 1});
  const tf::Graph graph;
  const auto building = graph.as_default();
  const tf::Tensors picked = {tf::vmap([&](const Tensor& i) { return table(i); })(positions),
                              tf::vmap([&](const Tensor& i) { return table(i + offsets); })(positions),
                              tf::vmap([](const Tensor& x, const Tensor& i) { return x(i); })(rows, positions)};
  CHECK(count_nodes(graph, "GatherV2") == 3);
  CHECK(count_nodes(graph, "BroadcastTo") == 0);

  const tf::Tensors results = tf::Session(graph).run(picked);
  expect_values(results[0], {4, 2});
  expect_values(results[1], {4, 1, 2, 3});
  expect_values(results[2], {4, 20});
}

TEST_CASE("the gradient of a table that all examples gather from is sparse", "[batching]") {
  const Tensor table = values({5, 2});
  tf::GradientTape tape;
  tape.watch(table);
  const Tensor rows = tf::vmap([&](const Tensor& i) { return tf::gather(table, i); })(tf::constant({{4, 0}, {4, 1}}));
  const tf::Gradient gradient = tape.gradient(rows, {table})[0];
  CHECK(gradient.is_sparse());
  expect_values(gradient.dense(), {1, 1, 1, 1, 0, 0, 0, 0, 2, 2});
}

TEST_CASE("a batch works where only its result has room for another axis", "[batching]") {
  const Tensor batch = tf::constant({{1.0, 2.0}, {3.0, 4.0}});
  const Tensor tuples = tf::ones({1, 1, 1, 1, 1, 1, 1, 1}, tf::int32);
  expect_values(tf::vmap([&](const Tensor& x) { return tf::gather_nd(x, tuples); })(batch), {2, 4});

  const Tensor ids = tf::reshape(ints({1, 0}), {2, 1, 1, 1, 1, 1, 1, 1});
  const auto count = [](const Tensor& id) { return tf::unsorted_segment_sum(tf::ones_like(id), id, 2); };
  expect_values(tf::vmap(count)(ids), {0, 1, 1, 0});
}
