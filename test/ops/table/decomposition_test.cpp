// The decomposition of every op that has one, against its kernel, on the op's rows in the table.
#include "tapeflow/extend/registry.hpp"
#include "tapeflow/graph/session.hpp"
#include "tapeflow/reduction.hpp"
#include "test/ops/table/rows.hpp"
#include "test/support/expect.hpp"

namespace {

// Runs the decomposition on placeholders with unknown extents, as an exporter does. Integer inputs keep their shapes,
// since the length of a list of axes decides the rank of a result.
tf::Tensors decompose_in_graph(const tf::OpDef& op, const Row& row) {
  const tf::Graph graph;
  const auto building = graph.as_default();
  tf::Tensors placeholders;
  tf::Feeds feeds;
  for (const tf::Tensor& input : row.inputs) {
    const tf::Shape unknown = std::vector<int64_t>(input.rank(), tf::Shape::kUnknown);
    placeholders.push_back(tf::placeholder(input.dtype(), is_integer(input.dtype()) ? input.shape() : unknown));
    feeds.emplace_back(placeholders.back(), input);
  }

  const tf::Tensors results = op.decompose(placeholders, row.attrs_in_order());
  for (const tf::Operation& part : graph.operations()) CHECK(part.type() != row.op);
  return tf::Session(graph).run(results, feeds);
}

void expect_all_close(const char* mode, const tf::Tensors& got, const tf::Tensors& want) {
  INFO(mode);
  REQUIRE(got.size() == want.size());
  for (size_t output = 0; output < want.size(); ++output) {
    CAPTURE(output);
    expect_close(got[output], want[output], want[output].dtype() == tf::float32 ? 1e-5 : 1e-12);
  }
}

// An op whose output is like its input, and which has nothing but a decomposition.
constexpr tf::OpDef op_with(tf::Tensors (*decomposition)(const tf::FusedCall&)) {
  return tf::OpDef("Faulty")
      .input("x", tf::float64)
      .output("y", tf::float64)
      .shape([](const tf::OpCall& call) { return call.shape(0); })
      .decomposition(decomposition);
}

tf::Tensors too_many(const tf::FusedCall& call) { return {call.input(0), call.input(0)}; }
tf::Tensors wrong_dtype(const tf::FusedCall& call) { return {tf::cast(call.input(0), tf::float32)}; }
tf::Tensors wrong_shape(const tf::FusedCall& call) { return {tf::reduce_sum(call.input(0))}; }

}  // namespace

TEST_CASE("a decomposition agrees with its op's kernel, eagerly and with unknown extents", "[table][decomposition]") {
  for (const std::string& name : tf::list_ops()) {
    const tf::OpDef& op = tf::find_op(name);
    if (!op.has_decomposition()) continue;
    DYNAMIC_SECTION(name) {
      int rows_checked = 0;
      for (const Row& row : all_rows()) {
        if (row.op != name || row.call || !op.can_decompose(row.attrs_in_order())) continue;
        CAPTURE(rows_checked);
        const tf::Tensors from_kernel = row.run(row.inputs);
        expect_all_close("eagerly", op.decompose(row.inputs, row.attrs_in_order()), from_kernel);
        expect_all_close("in a graph", decompose_in_graph(op, row), from_kernel);
        ++rows_checked;
      }
      CHECK(rows_checked > 0);
    }
  }
}

TEST_CASE("a call that has no decomposition says so beforehand, and is refused", "[decomposition]") {
  const tf::OpDef& tanh = tf::find_op("Tanh");
  CHECK_FALSE(tanh.can_decompose({}));
  expect_error([&] { tanh.decompose({values({2})}); }, {"Tanh", "no decomposition"});

  const tf::Tensor channels = values({2}, 1, 2);
  const Row training = {"BatchNorm", {values({3, 2}), channels, channels, channels, channels}};
  const tf::OpDef& batch_norm = tf::find_op(training.op);
  CHECK(batch_norm.has_decomposition());
  CHECK_FALSE(batch_norm.can_decompose(training.attrs_in_order()));
  expect_error([&] { batch_norm.decompose(training.inputs, training.attrs_in_order()); },
               {"BatchNorm", "these attributes"});
}

TEST_CASE("decomposing checks the call, and then the results against the shape rule", "[decomposition]") {
  const tf::Tensor x = values({2, 3});
  expect_error([&] { tf::find_op("LayerNorm").decompose({x, values({1}), values({3})}, {0.1}); }, {"the scale", "[1]"});
  expect_error([&] { tf::find_op("LayerNorm").can_decompose({}); }, {"epsilon"});
  expect_error([&] { op_with(too_many).decompose({x}); }, {"Faulty", "1 outputs", "gives 2"});
  expect_error([&] { op_with(wrong_dtype).decompose({x}); }, {"Faulty", "float64[2, 3]", "float32[2, 3]"});
  expect_error([&] { op_with(wrong_shape).decompose({x}); }, {"Faulty", "float64[2, 3]", "float64[]"});
}
