// Exporting frozen GraphDefs. check_exports.py runs exports in TensorFlow itself.
#include "tapeflow/graph_def.hpp"

#include <algorithm>

#include "tapeflow/activation.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/autodiff/derivatives.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/convolution.hpp"
#include "tapeflow/einsum.hpp"
#include "tapeflow/ensure.hpp"
#include "tapeflow/extend/execute.hpp"
#include "tapeflow/extend/registry.hpp"
#include "tapeflow/graph/function.hpp"
#include "tapeflow/graph/session.hpp"
#include "tapeflow/image.hpp"
#include "tapeflow/linalg.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/matmul.hpp"
#include "tapeflow/nn/attention.hpp"
#include "tapeflow/nn/cross_entropy.hpp"
#include "tapeflow/nn/layers.hpp"
#include "tapeflow/nn/normalization.hpp"
#include "tapeflow/nn/normalization_layers.hpp"
#include "tapeflow/nn/softmax.hpp"
#include "tapeflow/order.hpp"
#include "tapeflow/random.hpp"
#include "tapeflow/reduction.hpp"
#include "tapeflow/special.hpp"
#include "tapeflow/statistics.hpp"
#include "tapeflow/transform/vmap.hpp"
#include "test/graphdef/run_graph.hpp"
#include "test/support/expect.hpp"
#include "test/support/json_tensor.hpp"
#include "test/support/scratch_folder.hpp"

namespace {

using Forward = std::function<tf::Tensor(const tf::Tensor&)>;

// Exports with an unknown batch size and imports again. The graph must compute what the function does, with no ops
// other than TensorFlow's.
void expect_round_trip(const Forward& forward, const tf::Tensor& x) {
  const ScratchFolder folder;
  tf::Shape shape = x.shape();
  shape.set(0, -1);
  tf::io::export_graph_def(folder.path("model.pb"), forward, x.dtype(), shape);
  const tf::Graph graph = tf::io::import_graph_def(folder.path("model.pb"));
  expect_close(run(graph, x), forward(x), x.dtype() == tf::float32 ? 1e-5 : 1e-12);

  static const auto standard = nlohmann::json::parse(std::ifstream("test/fixtures/reference/signatures.json"));
  for (const tf::Operation& operation : graph.operations()) {
    const std::string type = operation.type();
    INFO(type);
    CHECK((standard.contains(type) || type == "Const" || type == "Placeholder" || type == "IdentityN"));
  }
}

// Exports with unknown extents, and checks that the file computes what the function does. Gives the value that input
// `input` of each node of the op `type` then has, which is what TensorFlow's kernel would get.
tf::Tensors arguments_after_export(const Forward& forward, const tf::Tensor& x, const std::string& type,
                                   int input = 0) {
  INFO(type);
  const ScratchFolder folder;
  tf::io::export_graph_def(folder.path("a.pb"), forward, x.dtype(), std::vector<int64_t>(x.rank(), -1));
  const tf::Graph graph = tf::io::import_graph_def(folder.path("a.pb"));
  expect_close(run(graph, x), forward(x));
  tf::Tensors arguments;
  for (const tf::Operation& node : graph.operations()) {
    if (node.type() == type) arguments.push_back(run(graph, x, node.input(input).name().c_str()));
  }
  return arguments;
}

// The same, for a file that must have the op. Each of its first inputs must satisfy `is_taken`.
void expect_arguments(const Forward& forward, const tf::Tensor& x, const std::string& type,
                      const std::function<bool(const tf::Tensor&)>& is_taken) {
  const tf::Tensors arguments = arguments_after_export(forward, x, type);
  INFO(type);
  CHECK(!arguments.empty());
  CHECK(std::ranges::all_of(arguments, is_taken));
}

tf::Kernel cube_kernel(const tf::OpCall& call) {
  return [count = call.shape(0).num_elements()](tf::Buffers buffers) {
    const auto* x = buffers.in<float>(0);
    for (int64_t i = 0; i < count; ++i) buffers.out<float>()[i] = x[i] * x[i] * x[i];
  };
}

// A user's op that cubes its input, and has no decomposition yet.
constexpr tf::OpDef cube_op(std::string_view name) {
  return tf::OpDef(name)
      .input("x", tf::float32)
      .output("y", tf::float32)
      .trait(tf::Trait::no_derivative)
      .shape([](const tf::OpCall& call) { return call.shape(0); })
      .kernel(cube_kernel);
}

tf::Tensors as_product(const tf::FusedCall& call) { return {call.input(0) * tf::square(call.input(0))}; }

constexpr tf::OpDef kCube = cube_op("Cube").decomposition(as_product);
constexpr tf::OpDef kOpaqueCube = cube_op("OpaqueCube");

// A decomposition into ops that have decompositions of their own. It gives the cube, since silu(y) - silu(-y) = y.
tf::Tensors through_fused_ops(const tf::FusedCall& call) {
  const tf::Tensor cube = tf::execute(kCube, {call.input(0)});
  return {tf::nn::silu(cube) - tf::nn::silu(-cube)};
}

tf::Tensors through_opaque_op(const tf::FusedCall& call) { return {tf::execute(kOpaqueCube, {call.input(0)})}; }
tf::Tensors through_itself(const tf::FusedCall& call) { return {tf::execute(call.op(), {call.input(0)})}; }

constexpr tf::OpDef kNestedCube = cube_op("NestedCube").decomposition(through_fused_ops);
constexpr tf::OpDef kHalfOpaqueCube = cube_op("HalfOpaqueCube").decomposition(through_opaque_op);
constexpr tf::OpDef kEndlessCube = cube_op("EndlessCube").decomposition(through_itself);

// Registers the op, and gives the function that runs it.
Forward registered(const tf::OpDef& op) {
  tf::register_op(op);
  return [&op](const tf::Tensor& x) { return tf::execute(op, {x}); };
}

}  // namespace

TEST_CASE("fused ops are exported as standard ones") {
  tf::random::set_seed(1);
  for (const tf::DType dtype : {tf::float32, tf::float64}) {
    const auto draw = [&](const tf::IntList& shape) { return tf::random::normal(shape, {.dtype = dtype}); };
    const tf::Variable scale(draw({4}));
    const tf::Variable offset(draw({4}));
    const tf::Variable filter(draw({3, 2, 4, 2}));
    const tf::Tensor mask = tf::constant({true, false, true, true, true, true, true}, {7, 1});
    for (const Forward& forward : std::vector<Forward>{
             [](auto x) { return tf::nn::gelu(x) + tf::nn::gelu(x, {.approximate = true}) * tf::nn::silu(x); },
             [&](auto x) { return tf::nn::layer_norm(x, scale, offset, {.epsilon = 0.1}); },
             [&](auto x) { return tf::nn::batch_normalization(x, offset, tf::exp(scale), offset, scale); },
             [](auto x) { return tf::nn::scaled_dot_product_attention(x, x * 0.5, -x); },
             [&](auto x) {
               return tf::nn::scaled_dot_product_attention(x, -x, x, {.mask = mask, .causal = true, .scale = 0.3});
             },
             [](auto x) {
               const tf::Tensor query = x(tf::all, tf::all, tf::Slice{2, 4});
               return tf::nn::scaled_dot_product_attention(query, x, x, {.causal = true, .query_offset = 2});
             },
             [](auto x) {
               const tf::Tensor shared = tf::nn::rotary_embedding(x(tf::all, tf::Slice{0, 1}), {.width = 2});
               return tf::nn::scaled_dot_product_attention(x, shared, shared, {.bias = x(0, 0, tf::all, 0)});
             },
             [&](auto x) {
               const tf::Tensor padded = tf::where(mask, x, NAN);
               return tf::nn::scaled_dot_product_attention(x, padded, padded, {.mask = tf::transpose(mask)}) +
                      tf::nn::scaled_dot_product_attention(x, x, padded, {.causal = true});
             },
             [](auto x) {
               return tf::norm(x * 1e30, {.axis = {1, 3}}) + tf::norm(x * 1e30, {.ord = 3});
             },
             [](auto x) {
               return tf::reduce_std(x, 1, {.keepdims = true}) + tf::reduce_logsumexp(x) + tf::norm(x * 0);
             },
             [](auto x) { return tf::grad([](const tf::Tensor& t) { return tf::norm(t); })(x); },
             [](auto x) { return tf::reduce_variance(x, 1) + tf::reduce_variance(x * 0); },
             [](auto x) { return tf::sort(x, 1) + tf::sort(x, -1, tf::Direction::descending); },
             [](auto x) { return tf::argsort(tf::cast(x, tf::int32)); },
             [](auto x) {
               return tf::repeat(tf::repeat(x, {2, 0, 1, 3}, 3), 2, 0);
             },
             [&](auto x) {
               return tf::nn::depthwise_conv2d(x, filter, {.padding = tf::Padding::same, .dilations = {2, 3}});
             },
             [&](auto x) {
               return tf::nn::depthwise_conv2d(x, filter, {.strides = {1, 2}});
             },
             [&](auto x) {
               return tf::nn::conv2d_transpose(x, tf::transpose(filter, {0, 1, 3, 2}), {2, 10, 9, 2}, {.dilations = 2});
             },
             [&](auto x) {
               const tf::Tensor halves = tf::reshape(filter, {3, 2, 2, 4});
               return tf::nn::conv2d_transpose(tf::nn::conv2d(x, halves, {.groups = 2}), halves, {6, 7}, {.groups = 2});
             },
             [&](auto x) { return tf::nn::group_norm(x, 2, scale, offset) + tf::nn::rms_norm(x, scale); },
             [](auto x) {
               return tf::image::depth_to_space(tf::image::resize(x, {4, 9}), 2);
             },
             tf::function([&](const tf::Tensor& x) { return tf::nn::conv2d(x, filter) * scale(0); }),
         }) {
      expect_round_trip(forward, draw({2, 6, 7, 4}));
    }
  }
}

TEST_CASE("special functions are exported, and Betainc gets inputs of one shape") {
  const tf::Tensor x = tf::constant({{0.2}, {0.7}});
  expect_round_trip([](const tf::Tensor& t) { return tf::logaddexp(tf::ndtr(t), t); }, x);

  const Forward forward = [](const tf::Tensor& t) {
    return tf::betainc(tf::constant({1.0, 2.0, 3.0}), 2, t) + tf::igamma(2, tf::bessel_k0e(t)) + tf::ndtri(t);
  };
  const ScratchFolder folder;
  tf::io::export_graph_def(folder.path("model.pb"), forward, tf::float64, {-1, 1});
  const tf::Graph graph = tf::io::import_graph_def(folder.path("model.pb"));
  expect_close(run(graph, x), forward(x), 1e-12);

  const tf::Operations nodes = graph.operations();
  const auto betainc = std::ranges::find(nodes, "Betainc", &tf::Operation::type);
  REQUIRE(betainc != nodes.end());
  for (const tf::Tensor& input : betainc->inputs()) CHECK(input.shape() == tf::Shape{-1, 3});
}

TEST_CASE("TensorFlow's kernels get only the ranks, shapes and dtypes that they take") {
  tf::random::set_seed(1);
  const auto has_rank = [](int rank) { return [rank](const tf::Tensor& x) { return x.rank() == rank; }; };
  const tf::Tensor scores = tf::random::normal({2, 2, 3});
  const tf::Tensor labels = tf::constant({{0, 2}, {1, 1}});
  const tf::Tensor many_axes = tf::random::normal({2, 1, 2, 1, 2, 1, 2, 3});
  const tf::Tensor other_axes = tf::random::normal({2, 1, 2, 1, 2, 1, 1});
  const tf::Shape common = {2, 2, 2, 2, 2, 2, 2, 3};

  expect_arguments([&](auto x) { return tf::nn::sparse_softmax_cross_entropy_with_logits(labels, x); }, scores,
                   "SparseSoftmaxCrossEntropyWithLogits", has_rank(2));
  expect_arguments([](auto x) { return tf::nn::softmax(x); }, many_axes, "Softmax", has_rank(2));
  expect_arguments([](auto x) { return tf::argmin(x, -2); }, many_axes, "ArgMin", has_rank(3));
  const tf::Tensor amounts = tf::stack({tf::range(8) == 1, tf::range(8) == 6}, 1);
  expect_arguments([&](auto x) { return tf::pad(x, tf::cast(amounts, tf::int32), 5); }, many_axes, "PadV2",
                   has_rank(3));
  const auto is_broadcast = [&](const tf::Tensor& x) { return x.shape() == common; };
  expect_arguments([&](auto x) { return x - other_axes; }, many_axes, "Sub", is_broadcast);
  expect_arguments([&](auto x) { return x != other_axes; }, many_axes, "NotEqual", is_broadcast);
  expect_arguments([](auto x) { return tf::matmul(x, x); }, tf::constant({{200, 3}, {7, 90}}, tf::uint8), "MatMul",
                   [](const tf::Tensor& x) { return x.dtype() == tf::int64; });
  expect_arguments(
      [](auto x) {
        return tf::scatter_nd(tf::constant({1, 0}), x, {2, 2, 3});
      },
      scores(0, 0), "ScatterNd", has_rank(2));
  const Forward wide_band = [](auto x) { return tf::linalg::band_part(x, 5, 0); };
  expect_values(arguments_after_export(wide_band, scores, "MatrixBandPart", 1).at(0), {2});

  const auto expect_without = [](const std::string& type, const tf::Tensor& x, const Forward& forward) {
    CHECK(arguments_after_export(forward, x, type).empty());
  };
  expect_without("ClipByValue", scores, [](auto x) {
    return tf::clip_by_value(x, tf::constant({-1.0F, 0.0F, 1.0F}), 1);
  });
  expect_without("BroadcastTo", many_axes, [&](auto x) { return tf::broadcast_to(x, common); });
  expect_without("SoftmaxCrossEntropyWithLogits", scores,
                 [&](auto x) { return tf::nn::softmax_cross_entropy_with_logits(tf::abs(scores), x); });
  expect_without("RealDiv", tf::constant({7, -7, 6, 0}), [](auto x) { return tf::execute_op("RealDiv", {x, -2})[0]; });
  expect_without("Mean", tf::constant({{INT64_MAX, INT64_MAX}, {int64_t{-4}, int64_t{1}}}),
                 [](auto x) { return tf::reduce_mean(x, 1); });
}

TEST_CASE("TensorFlow's kernels get no values that they treat differently") {
  const tf::Tensor x = tf::constant({{300.0F, -7.0F, INFINITY}, {NAN, 2.5F, NAN}, {-INFINITY, NAN, INFINITY}});
  const auto has_no_nan = [](const tf::Tensor& t) { return !tf::reduce_any(t != t); };
  expect_arguments([](auto t) { return tf::cast(t, tf::uint8); }, x, "Cast",
                   [](const tf::Tensor& t) { return tf::reduce_all((t >= 0) & (t < 256)).item<bool>(); });
  expect_arguments([](auto t) { return tf::cast(t, tf::int64); }, x, "Cast",
                   [](const tf::Tensor& t) { return tf::reduce_all((t >= -0x1p63) & (t < 0x1p63)).item<bool>(); });
  expect_arguments([](auto t) { return tf::top_k(t, 2).indices; }, x, "TopKV2", has_no_nan);
  expect_arguments([](auto t) { return tf::linalg::inv(t); }, x, "MatrixInverse", has_no_nan);
  expect_arguments([](auto t) { return tf::nn::silu(t); }, x(tf::all, 0), "Sigmoid",
                   [](const tf::Tensor& t) { return !tf::reduce_any(tf::is_inf(t)); });

  // These run a second time, on flags that say where the first result is to be replaced.
  CHECK(arguments_after_export([](auto t) { return tf::argmax(t, 1); }, x, "ArgMax").size() == 2);
  const Forward pool = [](auto t) { return tf::nn::max_pool(tf::reshape(t, {1, 9, 1, 1}), 1); };
  CHECK(arguments_after_export(pool, x, "MaxPool").size() == 2);
}

TEST_CASE("calls that TensorFlow cannot run are refused by name") {
  const ScratchFolder folder;
  const auto refuse = [&](const Forward& forward, std::initializer_list<const char*> mentions) {
    const tf::Shape shape = std::vector<int64_t>(8, 1);
    expect_error([&] { tf::io::export_graph_def(folder.path("a.pb"), forward, tf::float32, shape); }, mentions);
  };
  refuse([](auto x) { return tf::gather_nd(x, tf::zeros({2, 8}, tf::int32)); }, {"'forward/GatherNd'", "1 to 7"});
  refuse([](auto x) { return tf::einsum("...ii->...i", x); }, {"'forward/Einsum'", "repeats a label"});
  CHECK(folder.file_count() == 0);
}

TEST_CASE("an exported check still throws") {
  const ScratchFolder folder;
  const auto checked = [](const tf::Tensor& x) { return tf::ensure(x, x > 0, "{} is too low", {tf::reduce_min(x)}); };
  tf::io::export_graph_def(folder.path("a.pb"), checked, tf::float32, {-1});
  const tf::Graph graph = tf::io::import_graph_def(folder.path("a.pb"));
  expect_values(run(graph, tf::constant({1.0F, 2.0F})), {1, 2});
  expect_error([&] { run(graph, tf::constant({1.0F, -2.0F})); }, {"is too low", "[-2]"});
}

TEST_CASE("a user's op is exported through its decomposition, whose parts may have their own") {
  const tf::Tensor x = tf::constant({{1.0F, -2.0F}, {0.5F, 3.0F}});
  expect_round_trip(registered(kCube), x);
  expect_round_trip(registered(kNestedCube), x);
}

TEST_CASE("what vmap adds for the gradient of a where is left out of the file") {
  const ScratchFolder folder;
  const auto guarded = [](const tf::Tensor& x) { return tf::where(x(0) > 0, tf::reduce_sum(tf::sqrt(x)), 0); };
  tf::io::export_graph_def(folder.path("a.pb"), tf::vmap(guarded), tf::float32, {-1, 2});
  const tf::Operations nodes = tf::io::import_graph_def(folder.path("a.pb")).operations();
  CHECK(std::ranges::count(nodes, "Sum", &tf::Operation::type) == 1);
}

TEST_CASE("an op is refused unless its decomposition ends in TensorFlow's ops") {
  const ScratchFolder folder;
  const auto refuse = [&](const Forward& forward, std::initializer_list<const char*> mentions) {
    expect_error([&] { tf::io::export_graph_def(folder.path("a.pb"), forward, tf::float32, {-1, 2}); }, mentions);
  };
  refuse(registered(kOpaqueCube), {"cannot be written", "'OpaqueCube' (in 'forward/OpaqueCube')"});
  refuse(registered(kHalfOpaqueCube), {"cannot be written", "'OpaqueCube' (in 'forward/HalfOpaqueCube/OpaqueCube')"});
  refuse(registered(kEndlessCube), {"'forward/EndlessCube'", "lead back"});

  const tf::Tensor ones = tf::ones({2});
  const auto in_training = [&](const tf::Tensor& x) { return tf::nn::fused_batch_norm(x, ones, ones).y; };
  refuse(in_training, {"cannot be written", "'BatchNorm'", "training mode"});
  const tf::nn::Dropout dropout(0.5);
  const tf::nn::BatchNorm batch_norm(2);
  refuse([&](const tf::Tensor& x) { return dropout(x); }, {"set_training(false)"});
  refuse([&](const tf::Tensor& x) { return batch_norm(x); }, {"set_training(false)"});
  CHECK(folder.file_count() == 0);
}

TEST_CASE("an exported sort is stable, and puts NaN above infinity") {
  const tf::Tensor x = tf::constant({{0.0F, NAN, -2.0F, -0.0F, INFINITY, -2.0F, NAN}});
  for (const tf::Direction direction : {tf::Direction::ascending, tf::Direction::descending}) {
    expect_round_trip([=](const tf::Tensor& t) { return tf::argsort(t, -1, direction); }, x);
  }
}

TEST_CASE("exported causal attention still refuses fewer queries than keys without an offset") {
  const ScratchFolder folder;
  const tf::Tensor cache = tf::ones({3, 2});
  const auto attend = [&](const tf::Tensor& x) {
    return tf::nn::scaled_dot_product_attention(x, cache, cache, {.causal = true});
  };
  tf::io::export_graph_def(folder.path("a.pb"), attend, tf::float32, {-1, 2});
  const tf::Graph graph = tf::io::import_graph_def(folder.path("a.pb"));
  expect_close(run(graph, cache), cache);
  expect_error([&] { return run(graph, tf::ones({1, 2})); }, {"Attention"});
}

TEST_CASE("an exported graph keeps names, devices, colocation and the variables' values") {
  const ScratchFolder folder;
  const tf::Graph graph;
  {
    const auto scope = graph.as_default();
    const tf::RefVariable weight(tf::zeros({2}), {.name = "weight"});
    tf::Session(graph).run(weight.assign(tf::constant({2.0F, 3.0F})));
    const tf::Tensor x = tf::placeholder(tf::float32, {-1, 2}, {.name = "x"});
    tf::identity(tf::random::normal({2}), {.name = "unused"});
    const tf::Tensor product = [&] {
      const auto on = tf::device("/device:GPU:1");
      return tf::identity(x * weight, {.name = "product"});
    }();
    const auto beside = tf::colocate_with(product);
    const auto after = tf::control_dependencies({x});
    tf::io::export_graph_def(folder.path("a.pb"), {tf::nn::silu(product), tf::identity(product, {.name = "y"})});
  }
  const tf::Graph copy = tf::io::import_graph_def(folder.path("a.pb"));
  expect_values(run(copy, tf::constant({{1.0F, 10.0F}, {2.0F, 0.0F}}), "y:0"), {2, 30, 4, 0});
  CHECK(copy.get_operation("weight").type() == "Const");
  expect_error([&] { copy.get_operation("unused"); });
  for (const char* name : {"y", "Silu", "Silu/Sigmoid"}) {
    CHECK(copy.get_operation(name).device() == "/device:GPU:1");
    CHECK(copy.get_operation(name).colocated_with() == copy.get_operation("product"));
  }
  CHECK(copy.get_operation("y").control_inputs() == tf::Operations{copy.get_operation("x")});
}

TEST_CASE("what cannot be frozen is listed, and nothing is written or changed") {
  const ScratchFolder folder;
  const std::string path = folder.path("a.pb");
  const tf::Variable calls(0.0F);
  const auto impure = [&](const tf::Tensor& x) {
    calls += 1;
    return x + tf::random::normal({2});
  };
  expect_error([&] { tf::io::export_graph_def(path, impure, tf::float32, {2}); },
               {"a.pb", "'AssignAddVariableOp'", "'DrawNormal'", "training mode"});
  const auto misnamed = [](const tf::Tensor& x) { return tf::identity(x, {.name = "a b"}); };
  expect_error([&] { tf::io::export_graph_def(path, misnamed, tf::float32, {2}); }, {"'forward/a b'"});
  expect_error([&] { tf::io::export_graph_def(path, tf::ones({2})); }, {"a.pb", "in no graph"});
  expect_error([&] { tf::io::export_graph_def(path, {}); }, {"no outputs"});
  CHECK(calls.item<float>() == 0);
  CHECK(folder.file_count() == 0);
}
