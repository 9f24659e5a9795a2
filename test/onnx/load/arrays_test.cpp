// The ops of ONNX that move, pick, reduce and multiply elements.
#include <algorithm>

#include "tapeflow/tapeflow.hpp"
#include "test/onnx/load/model_file.hpp"

namespace {

tf::Tensor ramp(const tf::Shape& shape) { return tf::reshape(tf::range(shape.num_elements(), tf::float32), shape); }

tf::Tensor ints(const Ints& numbers) { return tf::constant(numbers); }

}  // namespace

TEST_CASE("ONNX's Reshape gives the same for every order of the stored axes") {
  const tf::Shapes shapes = {{2, 6, 1, 4}, {48}, {2, 2, 3, 4}, {12, 4}, {2, 24}, {1, 2, 6, 2, 2, 1}, {8, 6}, {4, 3, 4}};
  Ints order = {0, 1, 2, 3};
  do {
    for (const tf::Shape& from : {shapes[0], shapes[2]}) {
      for (const tf::Shape& to : shapes) {
        const tf::Tensor x = ramp(from);
        const auto model = GraphFile()
                               .input("x", tf::float32, {-1, -1, -1, -1})
                               .constant("to", ints(to.to_vector()))
                               .node("Transpose", {"x"}, {"t"}, {{"perm", order}})
                               .node("Reshape", {"t", "to"}, {"y"})
                               .output("y")
                               .load();
        expect_close(run_in_all_modes(model, {x})[0], tf::reshape(tf::transpose(x, order), to));
      }
    }
  } while (std::ranges::next_permutation(order).found);
}

TEST_CASE("ONNX's ops on shapes") {
  const tf::Tensor x = ramp({2, 3, 1, 4});
  expect_close(run_op("Reshape", {x, ints({0, -1, 2})})[0], ramp({2, 6, 2}));
  expect_close(run_op("Reshape", {ramp({0, 3}), ints({3, 0})}, {{"allowzero", 1}})[0], ramp({3, 0}));
  expect_close(run_op("Flatten", {x}, {{"axis", -2}})[0], ramp({6, 4}));
  expect_close(run_op("Squeeze", {x, ints({-2})})[0], ramp({2, 3, 4}));
  expect_close(run_op("Unsqueeze", {x}, {{"axes", Ints{5, 1}}}, {.opset = 11})[0], ramp({2, 1, 3, 1, 4, 1}));
  expect_close(run_op("Expand", {x, ints({5, 1, 1, 2, 1})})[0], tf::broadcast_to(x, {5, 2, 3, 2, 4}));
  expect_close(run_op("Tile", {x, ints({1, 2, 3, 1})})[0], tf::tile(x, {1, 2, 3, 1}));
  expect_close(run_op("Concat", {x, x + 1}, {{"axis", 1}})[0], tf::concat({x, x + 1}, 1));
  expect_close(run_op("Shape", {x}, {{"start", -9}, {"end", -1}})[0], ints({2, 3, 1}));
  expect_values(run_op("Size", {x})[0], {24});
  expect_values(run_op("EyeLike", {ramp({2, 3})}, {{"k", 1}})[0], {0, 1, 0, 0, 0, 1});
  expect_values(run_op("Split", {ramp({5})}, {{"num_outputs", 2}}, {.num_outputs = 2})[1], {3, 4});
  expect_values(run_op("Split", {ramp({1, 5}), ints({1, 4})}, {{"axis", 1}}, {.num_outputs = 2})[1], {1, 2, 3, 4});

  expect_error([&] { run_op("Reshape", {x, ints({5, 5})}); }, {"Reshape node 'output0'", "[2, 3, 1, 4]", "[5, 5]"});
  expect_error([&] { run_op("Squeeze", {x, ints({1})}); }, {"axis 1"});
  expect_error([&] { run_op("Unsqueeze", {x, ints({1, 1})}); }, {"[1, 1]"});
  expect_error([&] { run_op("Transpose", {x}, {{"perm", Ints{0, 0, 1, 2}}}); }, {"[0, 0, 1, 2]"});
  expect_error([&] { run_op("Squeeze", {x, ints({2})}, {}, {.opset = 11}); }, {"opset"});
}

TEST_CASE("ONNX's Slice clamps its bounds") {
  const tf::Tensor x = ramp({2, 4});
  constexpr int64_t kHuge = std::numeric_limits<int64_t>::max();
  expect_values(run_op("Slice", {x, ints({1}), ints({kHuge}), ints({-1}), ints({2})})[0], {1, 3, 5, 7});
  expect_values(run_op("Slice", {x, ints({-1}), ints({-kHuge}), ints({0}), ints({-1})})[0], {4, 5, 6, 7, 0, 1, 2, 3});
  expect_values(run_op("Slice", {x, ints({-9}), ints({-kHuge}), ints({1}), ints({-1})})[0], {0, 4});
  expect_values(run_op("Slice", {x}, {{"starts", Ints{1, 0}}, {"ends", Ints{2, -2}}}, {.opset = 9})[0], {4, 5});
  expect_error([&] { run_op("Slice", {x, ints({0, 0}), ints({1, 1}), ints({1, -1})}); }, {"twice"});
}

TEST_CASE("ONNX's Pad adds and removes") {
  const tf::Tensor x = ramp({1, 3});
  const tf::Tensor pads = ints({0, 2, 0, 1});
  expect_values(run_op("Pad", {x, pads, tf::constant(9.0F)})[0], {9, 9, 0, 1, 2, 9});
  expect_values(run_op("Pad", {x, pads}, {{"mode", "reflect"}})[0], {2, 1, 0, 1, 2, 1});
  expect_values(run_op("Pad", {x, pads}, {{"mode", "edge"}})[0], {0, 0, 0, 1, 2, 2});
  expect_values(run_op("Pad", {x, pads}, {{"mode", "wrap"}})[0], {1, 2, 0, 1, 2, 0});
  expect_values(run_op("Pad", {x, ints({-1, 2}), {}, ints({-1})})[0], {1, 2, 0, 0});
  expect_values(run_op("Pad", {x}, {{"pads", Ints{0, 0, 0, 1}}, {"value", 5.0}}, {.opset = 9})[0], {0, 1, 2, 5});
  expect_values(run_op("CenterCropPad", {ramp({4, 1}) + 1, ints({1, 4})})[0], {0, 2, 0, 0});
  expect_values(run_op("Trilu", {ramp({2, 3}), tf::constant(int64_t{1})})[0], {0, 1, 2, 0, 0, 5});
  expect_values(run_op("Trilu", {ramp({2, 2}) >= 0}, {{"upper", 0}})[0], {1, 0, 1, 1});
}

TEST_CASE("ONNX's gathers count negative indices from the end, and refuse those out of range") {
  const tf::Tensor x = ramp({2, 3, 2});
  const tf::Tensor indices = tf::constant({{-1, 0}, {1, 1}});
  expect_close(run_op("Gather", {x, indices}, {{"axis", 1}}, {.num_fed = 2})[0],
               tf::gather(x, tf::constant({{2, 0}, {1, 1}}), 1));
  expect_close(run_op("Gather", {x, tf::constant(-2)}, {{"axis", 1}})[0], x(tf::all, 1));
  expect_values(run_op("GatherElements", {ramp({3, 3}), indices}, {}, {.num_fed = 2})[0], {6, 1, 3, 4});
  expect_values(run_op("GatherND", {x, indices})[0], {6, 7, 8, 9});
  expect_values(run_op("GatherND", {x, indices}, {{"batch_dims", 1}})[0], {4, 9});
  expect_error([&] { run_op("Gather", {x, tf::constant(-3)}); }, {"-3"});
}

TEST_CASE("ONNX's scatters") {
  const tf::Tensor x = tf::constant({{1.0F, 5.0F, 9.0F}});
  const tf::Tensors inputs = {x, tf::constant({{1, -2, 2}}), tf::constant({{7.0F, 3.0F, 4.0F}})};
  const auto reduced = [&](const char* reduction) {
    return run_op("ScatterElements", inputs, {{"axis", 1}, {"reduction", reduction}}, {.num_fed = 3})[0];
  };
  expect_values(reduced("add"), {1, 15, 13});
  expect_values(reduced("max"), {1, 7, 9});
  expect_values(reduced("min"), {1, 3, 4});
  expect_error([&] { reduced("mul"); }, {"ScatterElements", "reduction = 'mul'"});
  expect_values(run_op("ScatterND", {x, tf::constant({{0, -1}}), tf::constant({2.0F})})[0], {1, 5, 2});
  const tf::Tensors cache = {tf::zeros({2, 3, 1}), ramp({2, 2, 1}) + 1, ints({0, 2})};
  expect_values(run_op("TensorScatter", cache, {{"mode", "circular"}}, {.opset = 24})[0], {1, 2, 0, 4, 0, 3});
}

TEST_CASE("ONNX's ops that find indices") {
  const tf::Tensor x = tf::constant({{3, 0, 3}, {1, 5, 0}});
  expect_values(run_op("ArgMax", {x}, {{"axis", 1}, {"select_last_index", 1}})[0], {2, 1});
  expect_close(run_op("ArgMin", {x}, {{"keepdims", 0}})[0], ints({1, 0, 1}));
  expect_values(run_op("Hardmax", {tf::cast(x, tf::float32)}, {{"axis", 0}})[0], {1, 0, 1, 0, 1, 0});
  expect_values(run_op("NonZero", {x})[0], {0, 0, 1, 1, 0, 2, 0, 1});
  expect_values(run_op("Compress", {x, tf::constant({false, true})}, {{"axis", 1}})[0], {0, 5});
  expect_values(run_op("OneHot", {ints({-1, 0, 7}), tf::constant(2.0F), ints({4, 5})}, {{"axis", 0}})[0],
                {4, 5, 4, 5, 4, 4});
  expect_values(run_op("ReverseSequence", {x, ints({2, 3})}, {{"batch_axis", 0}, {"time_axis", 1}})[0],
                {0, 3, 3, 0, 5, 1});

  const tf::Tensors smallest = run_op("TopK", {x, ints({2})}, {{"largest", 0}}, {.num_outputs = 2, .num_fed = 2});
  expect_values(smallest[0], {0, 3, 0, 1});
  expect_values(smallest[1], {1, 0, 2, 0});
  const tf::Tensors distinct = run_op("Unique", {x}, {}, {.num_outputs = 4});
  expect_values(distinct[0], {0, 1, 3, 5});
  expect_values(distinct[1], {1, 3, 0, 4});
  expect_values(distinct[2], {2, 0, 2, 1, 3, 0});
  expect_values(distinct[3], {2, 1, 2, 1});
}

TEST_CASE("ONNX's reductions") {
  const tf::Tensor x = ramp({2, 3, 4}) - 5;
  expect_close(run_op("ReduceSum", {x, ints({-2})}, {{"keepdims", 0}})[0], tf::reduce_sum(x, 1));
  expect_close(run_op("ReduceMean", {x}, {{"axes", Ints{0}}}, {.opset = 13})[0], tf::reduce_mean(x, 0)(tf::newaxis));
  expect_close(run_op("ReduceMax", {x})[0], tf::fill({1, 1, 1}, 18.0F));
  expect_close(run_op("ReduceL1", {x}, {{"noop_with_empty_axes", 1}})[0], tf::abs(x));
  expect_values(run_op("ReduceL2", {tf::constant({{3.0, 4.0}, {0.0, 0.0}}), ints({1})})[0], {5, 0});
  expect_values(run_op("ReduceMin", {x > -5})[0], {0});
  expect_close(run_op("CumSum", {x, tf::constant(1)}, {{"reverse", 1}})[0], tf::cumsum(x, 1, {.reverse = true}));
}

TEST_CASE("ONNX's products") {
  const tf::Tensor a = ramp({2, 3, 4});
  const auto multiplied = [](const tf::Tensor& left, const tf::Tensor& right) {
    return run_op("MatMul", {left, right}, {}, {.num_fed = 2})[0];
  };
  expect_close(multiplied(a, ramp({4, 5})), tf::matmul(a, ramp({4, 5})));
  expect_close(multiplied(a, ramp({3, 1, 4, 5})), tf::matmul(a, ramp({3, 1, 4, 5})));
  expect_close(multiplied(a, ramp({4})), tf::einsum("bij,j", a, ramp({4})));
  expect_close(multiplied(ramp({3}), a), tf::einsum("i,bij->bj", ramp({3}), a));
  expect_close(multiplied(ramp({3}), ramp({3})), tf::constant(5.0F));
  expect_close(run_op("Einsum", {a}, {{"equation", "bij -> j"}})[0], tf::reduce_sum(a, {0, 1}));

  const Settings settings = {{"transA", 1}, {"transB", 1}, {"alpha", 2.0}, {"beta", 0.5}};
  expect_close(run_op("Gemm", {a(0), ramp({5, 3}), ramp({5})}, settings)[0],
               2 * tf::einsum("ki,jk", a(0), ramp({5, 3})) + 0.5 * ramp({5}));
}

TEST_CASE("ONNX's Softmax works along one axis, and before opset 13 along all from that one on") {
  const tf::Tensor x = tf::sin(ramp({2, 3, 4}));
  expect_close(run_op("Softmax", {x}, {{"axis", 1}})[0], tf::nn::softmax(x, 1));
  expect_close(run_op("LogSoftmax", {x}, {}, {.opset = 11})[0],
               tf::reshape(tf::nn::log_softmax(tf::reshape(x, {2, 12})), {2, 3, 4}));
}

TEST_CASE("A trace with unknown extents knows those that an ONNX model picks from a shape") {
  const auto model = GraphFile()
                         .input("x", tf::float32, {-1, -1, 6})
                         .constant("first", ints({0, 1}))
                         .constant("last", ints({2}))
                         .constant("two", ints({2}))
                         .node("Shape", {"x"}, {"shape"})
                         .node("Gather", {"shape", "first"}, {"leading"})
                         .node("Gather", {"shape", "last"}, {"width"})
                         .node("Div", {"width", "two"}, {"half"})
                         .node("Concat", {"leading", "two", "half"}, {"to"}, {{"axis", 0}})
                         .node("Reshape", {"x", "to"}, {"y"})
                         .output("y")
                         .load();
  const tf::Graph graph;
  const auto scope = graph.as_default();
  CHECK(model(tf::placeholder(tf::float32, {-1, -1, -1})).shape() == tf::Shape{-1, -1, 2, 3});

  model(tf::placeholder(tf::float32, {4, 5, 6}));
  CHECK(graph.operations().end()[-3].type() == "Placeholder");  // Only the new shape and the Reshape follow.
}

TEST_CASE("Joining the heads of attention in an ONNX model takes one transposition") {
  const auto model = GraphFile()
                         .input("x", tf::float32, {-1, 2, -1, 4})
                         .constant("joined", ints({0, 0, 8}))
                         .constant("kernel", ramp({8, 3}))
                         .node("Transpose", {"x"}, {"by_position"}, {{"perm", Ints{0, 2, 1, 3}}})
                         .node("Reshape", {"by_position", "joined"}, {"rows"})
                         .node("MatMul", {"rows", "kernel"}, {"y"})
                         .output("y")
                         .load();
  for (const tf::Shape& shape : tf::Shapes{{5, 2, 6, 4}, {1, 2, 6, 4}, {-1, 2, -1, 4}}) {
    const tf::Graph graph;
    const auto scope = graph.as_default();
    model(tf::placeholder(tf::float32, shape));
    CHECK(std::ranges::count(graph.operations(), "Transpose", &tf::Operation::type) == 1);
  }
}

TEST_CASE("Flattening the pixels of an ONNX image moves nothing, even if the batch is unknown") {
  const auto model = GraphFile()
                         .input("x", tf::float32, {-1, -1, -1, 3})
                         .constant("rest", ints({-1}))
                         .constant("picks", tf::constant({{1}, {-1}}))
                         .node("Transpose", {"x"}, {"image"}, {{"perm", Ints{0, 3, 1, 2}}})
                         .node("Shape", {"image"}, {"leading"}, {{"end", 2}})
                         .node("Concat", {"leading", "rest"}, {"to"}, {{"axis", 0}})
                         .node("Reshape", {"image", "to"}, {"flat"})
                         .node("Transpose", {"flat"}, {"pixels_first"}, {{"perm", Ints{2, 0, 1}}})
                         .node("GatherND", {"pixels_first", "picks"}, {"picked"})
                         .node("Transpose", {"picked"}, {"y"}, {{"perm", Ints{1, 0, 2}}})
                         .output("y")
                         .load();
  expect_close(run_in_all_modes(model, {ramp({2, 2, 3, 3})})[0], tf::gather(ramp({2, 6, 3}), ints({1, 5}), 1));
  const tf::Graph graph;
  const auto scope = graph.as_default();
  model(tf::placeholder(tf::float32, {-1, -1, -1, 3}));
  CHECK(std::ranges::count(graph.operations(), "Transpose", &tf::Operation::type) == 0);
}
