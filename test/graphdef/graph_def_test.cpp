// Importing and exporting frozen GraphDefs.
#include "tapeflow/graph_def.hpp"

#include "tapeflow/activation.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/autodiff/derivatives.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/convolution.hpp"
#include "tapeflow/extend/execute.hpp"
#include "tapeflow/extend/registry.hpp"
#include "tapeflow/graph/function.hpp"
#include "tapeflow/graph/gradients.hpp"
#include "tapeflow/graph/session.hpp"
#include "tapeflow/image.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/matmul.hpp"
#include "tapeflow/nn/attention.hpp"
#include "tapeflow/nn/normalization.hpp"
#include "tapeflow/order.hpp"
#include "tapeflow/random.hpp"
#include "tapeflow/reduction.hpp"
#include "tapeflow/special.hpp"
#include "tapeflow/statistics.hpp"
#include "test/support/expect.hpp"
#include "test/support/json_tensor.hpp"
#include "test/support/scratch_folder.hpp"

namespace {

using Forward = std::function<tf::Tensor(const tf::Tensor&)>;

const std::string kModels = "test/fixtures/reference/graphs/";

tf::Tensor run(const tf::Graph& graph, const tf::Tensor& x, const char* fetch = "Identity:0") {
  return tf::Session(graph).run(graph.get_tensor(fetch), {{graph.get_tensor("x:0"), x}});
}

// Protobuf's wire format, written out here so that these tests do not depend on the library's own schema.
std::string varint(uint64_t number) {
  if (number < 128) return std::string(1, static_cast<char>(number));
  return static_cast<char>(number | 128) + varint(number >> 7);
}
std::string field(int number, uint64_t value) { return varint(number << 3) + varint(value); }
std::string field(int number, const std::string& bytes) {
  constexpr int kLengthDelimited = 2;
  return varint(number << 3 | kLengthDelimited) + varint(bytes.size()) + bytes;
}

// The numbers of the fields of TensorFlow's messages.
enum GraphField { kNode = 1, kVersions = 4 };
enum VersionsField { kMinConsumer = 2 };
enum NodeField { kName = 1, kOp = 2, kInput = 3, kAttr = 5 };
enum AttrField { kKey = 1, kValue = 2 };
enum ValueField { kInteger = 3, kFlag = 5, kType = 6, kShape = 7, kTensor = 8 };
enum ShapeField { kAxis = 2, kUnknownRank = 3 };
enum AxisField { kExtent = 1 };
enum TensorField { kTensorType = 1, kTensorShape = 2, kContent = 4, kInt32Element = 7 };

// TensorFlow's numbers for two dtypes.
constexpr uint64_t kInt32 = 3;
constexpr uint64_t kFloat16 = 19;

std::string attr(const std::string& name, const std::string& value) {
  return field(kAttr, field(kKey, name) + field(kValue, value));
}

std::string node(const std::string& name, const std::string& op, const std::vector<std::string>& inputs = {},
                 const std::string& attrs = "") {
  std::string bytes = field(kName, name) + field(kOp, op);
  for (const std::string& input : inputs) bytes += field(kInput, input);
  return field(kNode, bytes + attrs);
}

// An int32 vector.
std::string constant_node(const std::string& name, uint64_t length, const std::string& elements) {
  const std::string shape = field(kAxis, field(kExtent, length));
  const std::string tensor = field(kTensorType, kInt32) + field(kTensorShape, shape) + elements;
  return node(name, "Const", {}, attr("dtype", field(kType, kInt32)) + attr("value", field(kTensor, tensor)));
}

tf::Graph import_bytes(const std::string& bytes, const tf::io::ImportOptions& options = {}) {
  const ScratchFolder folder;
  return tf::io::import_graph_def(folder.write("model.pb", bytes), options);
}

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

TEST_CASE("frozen Keras models give TensorFlow's results and can be differentiated") {
  const std::string name = GENERATE("mlp", "cnn", "attention");
  INFO(name);
  const auto reference = nlohmann::json::parse(std::ifstream(kModels + name + ".json"));
  const tf::Tensor x = tensor_from_json(reference["feeds"]["x:0"]);
  const tf::Tensor y = tensor_from_json(reference["fetches"]["Identity:0"]);
  const tf::Graph graph = tf::io::import_graph_def(kModels + name + ".pb");
  expect_close(run(graph, x), y);
  for (const tf::Tensor& rows : {tf::constant({1}), tf::constant({1, 0, 0, 1, 1, 0, 1})}) {
    expect_close(run(graph, tf::gather(x, rows)), tf::gather(y, rows));
  }

  // The gradient of the first weight passes through the whole model. Check it by finite differences: the derivative of
  // the loss in the direction of the gradient must be the gradient's length.
  const tf::Operations nodes = graph.operations();
  const auto is_weight = [](const tf::Operation& node) { return node.type() == "Const" && node.output().rank() > 1; };
  const tf::Tensor weight = std::find_if(nodes.begin(), nodes.end(), is_weight)->output();
  const tf::Tensor loss = tf::reduce_sum(tf::square(graph.get_tensor("Identity:0")));
  const tf::Tensor input = graph.get_tensor("x:0");
  const tf::Session session(graph);
  const tf::Tensors found = session.run({weight, tf::gradients(loss, {weight})[0].dense()}, {{input, x}});
  const tf::Tensor length = tf::sqrt(tf::reduce_sum(tf::square(found[1])));
  const auto loss_at = [&](double step) {
    return session.run(loss, {{input, x}, {weight, found[0] + found[1] * step / length}}).item<double>();
  };
  REQUIRE(length.item<double>() > 0.01);
  CHECK(std::abs((loss_at(2e-3) - loss_at(-2e-3)) / 4e-3 / length.item<double>() - 1) < 0.02);
}

TEST_CASE("nodes may come in any order, with older ops and abbreviated constants") {
  const std::string graph =
      node("Identity", "Add", {"x:0", "c", "^x"}) +
      constant_node("c", 3, field(kInt32Element, 1) + field(kInt32Element, 5)) +
      node("x", "Placeholder", {},
           attr("dtype", field(kType, kInt32)) + attr("shape", field(kShape, field(kUnknownRank, 1))));
  expect_values(run(import_bytes(graph, {.input_shapes = {{"x", {-1}}}}), tf::constant({10, 20, 30})), {11, 25, 35});
  expect_error([&] { import_bytes(graph); }, {"model.pb", "'x'", "input_shapes"});
  expect_error([&] { import_bytes(graph, {.input_shapes = {{"x", {3}}, {"y", {3}}}}); }, {"'y'", "input_shapes"});
}

TEST_CASE("bad graphs are refused by name") {
  const auto refuse = [](const std::string& bytes, std::initializer_list<const char*> mentions) {
    expect_error([&] { import_bytes(bytes); }, mentions);
  };
  const std::string c = constant_node("c", 2, "");
  refuse(node("a", "FFT") + node("b", "VarHandleOp") + node("d", "FFT") + node("e", "Switch"),
         {"model.pb", "'FFT' (in 'a')", "'Switch'", "'VarHandleOp'", "freeze"});
  refuse("", {"model.pb", "not a GraphDef"});
  refuse("node { name: \"x\" }", {"binary"});
  refuse(c.substr(0, c.size() - 1), {"truncated"});
  refuse(c + field(kVersions, field(kMinConsumer, 99999)), {"99999"});
  refuse(c + c, {"two nodes", "'c'"});
  refuse(c + node("C", "Neg", {"c"}), {"'C'", "case"});
  refuse(node("a", "Neg", {"b"}), {"'b'", "does not exist"});
  refuse(node("a", "Neg", {"b"}) + node("b", "Neg", {"a"}), {"cycle"});
  refuse(c + node("a", "Neg", {"c:1"}), {"'a'", "no output 1"});
  refuse(c + node("a", "Neg", {"c", "c"}), {"'a'", "Neg"});
  refuse(c + node("a", "Neg", {"c"}, attr("fast", field(kFlag, 1))), {"'a'", "'fast'"});
  refuse(c + node("a", "Cast", {"c"}, attr("DstT", field(kType, kFloat16))), {"'a'", "DstT", "19"});
  refuse(c + node("a", "Cast", {"c"}, attr("DstT", field(kInteger, 1))), {"'a'", "DstT", "kind"});
  refuse(constant_node("c", 2, field(kContent, "abc")), {"8 bytes", "there are 3"});
  refuse(constant_node("c", 1, field(kInt32Element, 1) + field(kInt32Element, 2)), {"2 elements"});
  refuse(constant_node("c", uint64_t{1} << 40, field(kInt32Element, 1)), {"limit"});
  refuse(constant_node("c", -1, ""), {"unknown"});
  refuse(std::string(100000, '\x7b'), {"not a GraphDef"});  // Each byte opens a group.

  const std::string many = attr("num", field(kInteger, 530000));
  refuse(constant_node("c", 530000, "") + node("a", "Unpack", {"c"}, many) + node("b", "Unpack", {"c"}, many),
         {"'b'", "limit", "outputs"});
}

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

TEST_CASE("a user's op is exported through its decomposition, whose parts may have their own") {
  const tf::Tensor x = tf::constant({{1.0F, -2.0F}, {0.5F, 3.0F}});
  expect_round_trip(registered(kCube), x);
  expect_round_trip(registered(kNestedCube), x);
}

TEST_CASE("an op is refused unless its decomposition ends in TensorFlow's ops") {
  const ScratchFolder folder;
  const auto refuse = [&](const Forward& forward, std::initializer_list<const char*> mentions) {
    expect_error([&] { tf::io::export_graph_def(folder.path("a.pb"), forward, tf::float32, {-1, 2}); }, mentions);
  };
  refuse(registered(kOpaqueCube), {"no place", "'OpaqueCube' (in 'forward/OpaqueCube')"});
  refuse(registered(kHalfOpaqueCube), {"no place", "'OpaqueCube' (in 'forward/HalfOpaqueCube/OpaqueCube')"});
  refuse(registered(kEndlessCube), {"'forward/EndlessCube'", "lead back"});

  const tf::Tensor ones = tf::ones({2});
  const auto in_training = [&](const tf::Tensor& x) { return tf::nn::fused_batch_norm(x, ones, ones).y; };
  refuse(in_training, {"no place", "'BatchNorm'", "training mode"});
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
