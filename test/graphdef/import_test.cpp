// Importing frozen GraphDefs. write_translations.py makes the cases of the ops that are translated.
#include "tapeflow/graph_def.hpp"

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/graph/gradients.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/reduction.hpp"
#include "test/graphdef/run_graph.hpp"
#include "test/support/expect.hpp"
#include "test/support/json_tensor.hpp"
#include "test/support/scratch_folder.hpp"

namespace {

const std::string kModels = "test/fixtures/reference/graphs/";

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
enum GraphField { kNode = 1, kLibrary = 2, kVersions = 4 };
enum LibraryField { kFunction = 1 };
enum FunctionField { kSignature = 1, kBodyNode = 3, kResult = 4 };
enum SignatureField { kInputArgument = 2, kOutputArgument = 3 };
enum VersionsField { kProducer = 1, kMinConsumer = 2 };
enum NodeField { kName = 1, kOp = 2, kInput = 3, kAttr = 5 };
enum AttrField { kKey = 1, kValue = 2 };
enum ValueField { kText = 2, kInteger = 3, kFlag = 5, kType = 6, kShape = 7, kTensor = 8 };
enum ShapeField { kAxis = 2, kUnknownRank = 3 };
enum AxisField { kExtent = 1 };
enum TensorField { kTensorType = 1, kTensorShape = 2, kContent = 4, kInt32Element = 7, kTextElement = 8 };

// TensorFlow's numbers for some dtypes.
constexpr uint64_t kFloat32 = 1;
constexpr uint64_t kInt32 = 3;
constexpr uint64_t kString = 7;
constexpr uint64_t kComplex64 = 8;
constexpr uint64_t kFloat16 = 19;

std::string attr(const std::string& name, const std::string& value) {
  return field(kAttr, field(kKey, name) + field(kValue, value));
}

// `list` is the field that holds the nodes, of a graph or of a function.
std::string node(const std::string& name, const std::string& op, const std::vector<std::string>& inputs = {},
                 const std::string& attrs = "", int list = kNode) {
  std::string bytes = field(kName, name) + field(kOp, op);
  for (const std::string& input : inputs) bytes += field(kInput, input);
  return field(list, bytes + attrs);
}

// An int32 vector.
std::string constant_node(const std::string& name, uint64_t length, const std::string& elements) {
  const std::string shape = field(kAxis, field(kExtent, length));
  const std::string tensor = field(kTensorType, kInt32) + field(kTensorShape, shape) + elements;
  return node(name, "Const", {}, attr("dtype", field(kType, kInt32)) + attr("value", field(kTensor, tensor)));
}

std::string shape_attr(const tf::Shape& shape) {
  std::string axes;
  for (const int64_t extent : shape) axes += field(kAxis, field(kExtent, extent));
  return attr("shape", field(kShape, axes));
}

std::string placeholder_node(const std::string& name, uint64_t dtype, const tf::Shape& shape) {
  return node(name, "Placeholder", {}, attr("dtype", field(kType, dtype)) + shape_attr(shape));
}

// A library with a function from the argument "a" to `result`.
std::string function(const std::string& name, const std::string& body, const std::string& result) {
  const std::string signature =
      field(kName, name) + field(kInputArgument, field(kName, "a")) + field(kOutputArgument, field(kName, "out"));
  const std::string results = field(kResult, field(kKey, "out") + field(kValue, result));
  return field(kLibrary, field(kFunction, field(kSignature, signature) + body + results));
}

std::vector<nlohmann::json> translation_cases() {
  std::vector<nlohmann::json> cases;
  std::ifstream file(kModels + "translations.jsonl");
  for (std::string line; std::getline(file, line);) cases.push_back(nlohmann::json::parse(line));
  return cases;
}

tf::Graph import_bytes(const std::string& bytes, const tf::io::ImportOptions& options = {}) {
  const ScratchFolder folder;
  return tf::io::import_graph_def(folder.write("model.pb", bytes), options);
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
  refuse(node("a", "FFT") + node("b", "VarHandleOp") + node("d", "FFT") + node("e", "Enter"),
         {"model.pb", "'FFT' (in 'a')", "'Enter'", "'VarHandleOp'", "freeze"});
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
  refuse(c + node("a", "Cast", {"c"}, attr("DstT", field(kType, kComplex64))), {"'a'", "DstT", "number 8"});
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

TEST_CASE("ordinary frozen graphs import") {
  const auto result = [](const std::string& file, const tf::Shape& shape, const tf::io::ImportOptions& options = {}) {
    return run(tf::io::import_graph_def(kModels + file, options), tf::constant({1.0F, 2.0F, 3.0F, 4.0F}, shape), "y:0");
  };
  expect_values(result("dilated_conv.pb", {1, 4, 1}), {31, 42});
  expect_values(result("select_v1.pb", {4}), {-1, -2, 3, 4});
  expect_close(result("depth_to_space.pb", {1, 1, 1, 4}), tf::constant({1.0F, 2.0F, 3.0F, 4.0F}, {1, 2, 2, 1}));
  expect_values(result("unneeded_op.pb", {4}, {.outputs = {"y"}}), {2, 4, 6, 8});
  expect_error([&] { result("unneeded_op.pb", {4}); }, {"lacks", ".outputs"});
}

TEST_CASE("translated ops give TensorFlow's results and gradients, whether or not the extents are known") {
  const std::vector<nlohmann::json> cases = translation_cases();
  REQUIRE(cases.size() > 100);
  const std::string path = kModels + "translations.pb";
  const tf::Graph whole = tf::io::import_graph_def(path);
  for (const nlohmann::json& reference : cases) {
    const std::string name = reference["name"];
    INFO(name << ": " << reference["description"]);
    const tf::Tensor value = tensor_from_json(reference["x"]);
    const auto check = [&](const tf::Graph& graph) {
      const tf::Tensor x = graph.get_tensor(name + "/x:0");
      const tf::Tensor y = graph.get_tensor(name + "/Identity:0");
      expect_close(tf::Session(graph).run(y, {{x, value}}), tensor_from_json(reference["y"]));
      if (!reference.contains("gradient")) return;
      const tf::Tensor gradient = tf::gradients(tf::reduce_sum(tf::sin(y)), {x})[0].dense();
      expect_close(tf::Session(graph).run(gradient, {{x, value}}), tensor_from_json(reference["gradient"]), 1e-4);
    };
    CHECK_NOTHROW(check(whole));
    const tf::io::ImportOptions known = {{{name + "/x", value.shape()}}, /*outputs=*/{name + "/Identity"}};
    CHECK_NOTHROW(check(tf::io::import_graph_def(path, known)));
  }
}

TEST_CASE("assertions are checked, inside a branch or not") {
  const std::string name = translation_cases().back()["name"];
  const tf::Graph graph = tf::io::import_graph_def(kModels + "translations.pb", {.outputs = {name + "/Identity"}});
  const auto run_on = [&](const tf::Tensor& x) {
    return tf::Session(graph).run(graph.get_tensor(name + "/Identity:0"), {{graph.get_tensor(name + "/x:0"), x}});
  };
  expect_values(run_on(tf::constant({1.0F, 2.0F})), {2, 4});
  expect_error([&] { run_on(tf::constant({1.0F, 3.0F})); }, {"assertion failed", "too large"});
  expect_error([&] { run_on(tf::constant({1.0F})); }, {"assertion failed: [too few] [1]"});
}

TEST_CASE("any node can be fed, and what only it needed is dropped") {
  const std::string bytes = node("file", "ReadFile") + node("shared", "Neg", {"x"}) +
                            placeholder_node("x", kInt32, {}) + node("decode", "Decode", {"file", "shared"}) +
                            node("other", "Neg", {"shared"}) + node("first", "Neg", {"decode"}) +
                            node("sum", "Add", {"decode:1", "first"});
  const tf::TensorSpec vector = {tf::float32, {-1}};
  const tf::Graph graph = import_bytes(bytes, {.inputs = {{"decode", vector}, {"decode:1", vector}}});
  const tf::Feeds feeds = {{graph.get_tensor("decode:0"), tf::constant({1.0F, 2.0F})},
                           {graph.get_tensor("decode:1"), tf::constant({10.0F, 20.0F})}};
  expect_values(tf::Session(graph).run(graph.get_tensor("sum:0"), feeds), {9, 18});
  expect_values(run(graph, tf::constant(3), "other:0"), {3});
  expect_error([&] { graph.get_operation("file"); });

  const tf::Graph part = import_bytes(bytes, {.outputs = {"first:0"}, .inputs = {{"decode", vector}}});
  CHECK(part.operations().size() == 2);
  CHECK(part.get_operation("decode").type() == "Placeholder");

  const auto refuse = [&](const tf::io::ImportOptions& options, std::initializer_list<const char*> mentions) {
    expect_error([&] { import_bytes(bytes, options); }, mentions);
  };
  refuse({.inputs = {{"decode", vector}}}, {"'sum'", "no output 1", ".inputs"});
  refuse({.inputs = {{"decode:1", vector}}}, {"'decode'", "those before"});
  refuse({.inputs = {{"decode", vector}, {"decode:0", vector}}}, {"twice"});
  refuse({.inputs = {{"absent", vector}}}, {"'absent'", ".inputs"});
  refuse({.outputs = {"absent"}}, {"'absent'", ".outputs"});
  refuse({.outputs = {"other:1"}}, {"'other'", "no output 1"});
  refuse({.input_shapes = {{"shared", {}}}, .outputs = {"other"}}, {"'shared'", "no placeholder"});
}

TEST_CASE("a placeholder with a default has its declared shape, and what follows from it is not fixed") {
  const std::string bytes = constant_node("c", 2, field(kInt32Element, 1) + field(kInt32Element, 2)) +
                            node("x", "PlaceholderWithDefault", {"c"}, shape_attr({-1})) +
                            node("count", "Prod", {"x", "axes"}) + constant_node("axes", 1, "") +
                            node("Identity", "Fill", {"x", "count"});
  const tf::Graph graph = import_bytes(bytes, {.outputs = {"count"}});
  CHECK(graph.get_tensor("x:0").shape() == tf::Shape{-1});
  expect_values(tf::Session(graph).run(graph.get_tensor("count:0")), {2});
  expect_values(run(graph, tf::constant({2, 3, 4}), "count:0"), {24});

  const tf::Graph pair = import_bytes(bytes, {.input_shapes = {{"x", {2}}}});
  expect_close(run(pair, tf::constant({3, 1})), tf::constant({{3}, {3}, {3}}));
  expect_error([&] { run(pair, tf::constant({3, 1, 1})); }, {"int32[2]"});
}

TEST_CASE("the parts of a translated node leave the file's names alone") {
  const tf::Graph graph = import_bytes(placeholder_node("x", kFloat32, {2}) + node("a", "Xdivy", {"x", "x"}) +
                                       node("a/parts", "Neg", {"a"}) + node("A/parts_/Equal", "Neg", {"a/parts"}));
  expect_values(run(graph, tf::constant({0.0F, 2.0F}), "a/parts:0"), {0, -1});
  expect_values(run(graph, tf::constant({0.0F, 2.0F}), "A/parts_/Equal:0"), {0, 1});
}

TEST_CASE("functions are inlined, however they are nested") {
  const std::string library =
      function("top", node("k", "TopK", {"a"}, attr("k", field(kInteger, 2)), kBodyNode), "k:indices:0") +
      function("outer", node("inner", "top", {"a"}, "", kBodyNode) + node("n", "Neg", {"inner:out:0"}, "", kBodyNode),
               "n:y:0");
  const std::string x = placeholder_node("x", kFloat32, {3});
  expect_values(run(import_bytes(x + node("Identity", "outer", {"x"}) + library), tf::constant({5.0F, 1.0F, 7.0F})),
                {-2, 0});

  const auto refuse = [&](const std::string& bytes, std::initializer_list<const char*> mentions) {
    expect_error([&] { import_bytes(x + bytes); }, mentions);
  };
  refuse(node("y", "outer", {"x", "x"}) + library, {"'y'", "2 inputs"});
  refuse(node("y", "PartitionedCall", {"x"}), {"'y'", "no function"});
  refuse(node("y", "f", {"x"}) + function("f", node("b", "FFT", {"a"}, "", kBodyNode), "b:output:0"), {"'FFT'"});
  refuse(node("y", "f", {"x"}) + function("f", "", "b:output:0"), {"'b:output:0'", "does not exist"});
  refuse(node("y", "f", {"x"}) + function("f", node("b", "f", {"a"}, "", kBodyNode), "b:out:0"), {"64 levels"});
}

TEST_CASE("a translation refuses what TensorFlow does, and ignores no attribute") {
  const std::string text = field(kTensorType, kString) + field(kTextElement, "a");
  const std::string halves = field(kTensorType, kFloat16) + field(kContent, "abc");
  const std::string inputs = placeholder_node("x", kFloat32, {1, 3, 3, 2}) + placeholder_node("m", kFloat32, {3, 3}) +
                             placeholder_node("fed", kInt32, {2}) + node("positive", "Less", {"twos", "fed"}) +
                             constant_node("twos", 2, field(kInt32Element, 2)) + constant_node("zeros", 4, "") +
                             constant_node("three", 1, field(kInt32Element, 3)) +
                             node("text", "Const", {}, attr("value", field(kTensor, text)));
  const auto refuse = [&](const std::string& bytes, std::initializer_list<const char*> mentions) {
    expect_error([&] { import_bytes(inputs + bytes); }, mentions);
  };
  refuse(node("y", "Select", {"positive", "m", "m"}), {"'y'", "condition", "[3]", "bool[2]"});
  refuse(node("y", "Select", {"positive", "m"}), {"3 inputs", "has 2"});
  refuse(node("y", "SpaceToBatchND", {"x", "twos", "zeros"}), {"multiple of 2", "is 3"});
  refuse(node("y", "SpaceToBatchND", {"x", "fed", "zeros"}), {"must be a constant", "'fed:0'"});
  refuse(node("y", "BatchToSpaceND", {"x", "zeros", "zeros"}), {"blocks of [0, 0, 0, 0]"});
  refuse(node("y", "MatrixSetDiagV3", {"m", "m", "three"}), {"diagonal", "is 0"});
  refuse(node("y", "MatrixSetDiag", {"m", "m"}), {"diagonals", "[3]", "[3, 3]"});
  refuse(node("y", "MirrorPad", {"m", "twos"}, attr("mode", field(kText, "WRAP"))), {"'WRAP'"});
  refuse(node("y", "DepthToSpace", {"x"}), {"block_size"});
  refuse(node("y", "MaxPool", {"x"}, attr("data_format", field(kText, "NCHW_VECT_C"))), {"'NCHW_VECT_C'"});
  refuse(node("y", "ResizeBilinear", {"x", "twos"}, attr("antialias", field(kFlag, 1))), {"'antialias'"});
  refuse(node("y", "RandomUniform", {"twos"}, attr("seed", field(kInteger, 1))), {"seed"});
  refuse(node("y", "Neg", {"text"}), {"'y'", "string"});
  refuse(node("y", "Assert", {"positive"}), {"one bool", "bool[2]"});
  refuse(node("y", "Const", {}, attr("value", field(kTensor, halves))), {"2 bytes", "there are 3"});
}

TEST_CASE("a draw with a seed is an error only if its side of a Switch is taken") {
  constexpr uint64_t kBool = 10;
  const std::string seeded = attr("dtype", field(kType, kFloat32)) + attr("seed", field(kInteger, 1));
  const tf::Graph graph =
      import_bytes(placeholder_node("x", kFloat32, {2}) + placeholder_node("training", kBool, {}) +
                   node("sides", "Switch", {"x", "training"}) + node("dims", "Shape", {"sides:1"}) +
                   node("noise", "RandomUniform", {"dims"}, seeded) + node("y", "Merge", {"sides:0", "noise"}));
  const auto run_with = [&](bool training) {
    const tf::Feeds feeds = {{graph.get_tensor("x:0"), tf::constant({1.0F, 2.0F})},
                             {graph.get_tensor("training:0"), tf::constant(training)}};
    return tf::Session(graph).run(graph.get_tensor("y:0"), feeds);
  };
  expect_values(run_with(false), {1, 2});
  expect_error([&] { run_with(true); }, {"RandomUniform", "has a seed"});
}

TEST_CASE("an error in an old graph names the placeholder that was taken for a scalar") {
  const std::string nodes = placeholder_node("x", kFloat32, {}) + node("y", "MatMul", {"x", "x"});
  const std::string old = nodes + field(kVersions, field(kProducer, 21));
  expect_error([&] { import_bytes(old); }, {"'y'", "MatMul", "the placeholder 'x'", ".input_shapes"});
  expect_values(run(import_bytes(old, {.input_shapes = {{"x", {1, 1}}}}), tf::constant({{3.0F}}), "y:0"), {9});
  CHECK_THROWS_WITH(import_bytes(nodes + field(kVersions, field(kProducer, 22))), !contains_text("old graph"));
}
