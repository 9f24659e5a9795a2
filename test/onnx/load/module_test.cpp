// A loaded ONNX model as a module: its weights, its modes, and the models of PyTorch's exporters.
#include <algorithm>
#include <sstream>

#include "tapeflow/tapeflow.hpp"
#include "test/onnx/load/model_file.hpp"
#include "test/support/scratch_folder.hpp"

namespace {

Names names_of(const tf::Variables& variables) {
  Names names;
  for (const tf::Variable& variable : variables) names.push_back(variable.name());
  return names;
}

// The fields of an entry of metadata.
std::string entry(const std::string& key, const std::string& value) { return field(1, key) + field(2, value); }

// A dense layer and a batch norm. The file also lists an initializer as an input, as old exporters do.
tf::io::OnnxModel small_network() {
  return GraphFile()
      .input("x", tf::float32, {-1, 2})
      .input("dense/kernel", tf::float32, {2, 2})
      .initializer("dense/kernel", tf::constant({{1.0F, 2.0F}, {3.0F, 4.0F}}))
      .initializer("gamma", tf::ones({2}))
      .initializer("mean", tf::zeros({2}))
      .initializer("variance", tf::fill({2}, 4.0F))
      .constant("beta", tf::zeros({2}))
      .node("MatMul", {"x", "dense/kernel"}, {"h"})
      .node("BatchNormalization", {"h", "gamma", "beta", "mean", "variance"}, {"y"},
            {{"epsilon", 0.0}, {"momentum", 0.5}})
      .output("y")
      .load();
}

const tf::Tensor& small_batch() {
  static const tf::Tensor kBatch = tf::constant({{1.0F, 0.0F}, {0.0F, 1.0F}});
  return kBatch;
}

}  // namespace

TEST_CASE("A loaded ONNX model tells its weights from its state and its constants") {
  CHECK(names_of(small_network().variables()) == Names{"dense.kernel", "gamma", "mean", "variance"});
  CHECK(names_of(small_network().trainable_variables()) == Names{"dense.kernel", "gamma"});

  const Names terms = {"head.bias", "val_7", "half", "block.gain", "mask", "table", "a/b", "a.b"};
  GraphFile graph = GraphFile()
                        .initializer("head.bias", tf::ones({1}))
                        .initializer("val_7", tf::ones({1}))
                        .initializer("half", tf::ones({}))
                        .initializer("block.gain", tf::ones({}))
                        .initializer("mask", tf::constant({0.0F, -1e30F}))
                        .initializer("table", tf::ones({2}))
                        .initializer("a/b", tf::ones({2}))
                        .initializer("a.b", tf::ones({2}))
                        .initializer("exponents", tf::ones({2}))
                        .initializer("unused", tf::ones({2}));
  graph.node("Sum", terms, {"sum"}).node("Pow", {"sum", "exponents"}, {"y"}).output("y");
  CHECK(names_of(graph.load().variables()) == Names{"head.bias", "block.gain", "table", "a.b", "a.b_1"});
  CHECK(names_of(graph.load(23, {.weights = {"half"}}).variables())[1] == "half");
  expect_error([&] { graph.load(23, {.weights = {"unused"}}); }, {"'unused'"});
}

TEST_CASE("An ONNX initializer is a weight or not by what it is used for in the end") {
  const auto model = GraphFile()
                         .input("x", tf::float32, {1, 1, 2})
                         .initializer("leading", tf::ones({2}))
                         .initializer("norm.running_mean", tf::zeros({1}))
                         .initializer("val_3", tf::ones({1, 1, 1}))
                         .constant("last", tf::constant({2.0F}))
                         .node("Concat", {"leading", "last"}, {"scales"}, {{"axis", 0}})
                         .node("Resize", {"x", "", "scales"}, {"large"})
                         .node("Sub", {"large", "norm.running_mean"}, {"centred"})
                         .node("Cast", {"val_3"}, {"filter"}, {{"to", 1}})
                         .node("Conv", {"centred", "filter"}, {"y"})
                         .output("y")
                         .load();
  CHECK(names_of(model.variables()) == Names{"norm.running_mean", "val_3"});
  CHECK(names_of(model.trainable_variables()) == Names{"val_3"});
  expect_values(run_in_all_modes(model, {tf::constant({{{1.0F, 2.0F}}})})[0], {1, 1, 2, 2});
}

TEST_CASE("An ONNX file's record of PyTorch's parameters says which initializers are weights") {
  const auto folded = [](const std::string& name, const std::string& sources) {
    return field(13, field(1, name) + field(4, entry("pkg.onnxscript.optimizer.folded_from", sources)));
  };
  const std::string signature =
      "\n# inputs\np_gain: PARAMETER target='gain'\np_power: PARAMETER target='power'\n"
      "p_log_scale: PARAMETER target='log_scale'\nb_table: BUFFER target='table' persistent=True\n"
      "b_running_mean: BUFFER target='running_mean' persistent=True\nx: USER_INPUT\n";
  GraphFile graph = GraphFile()
                        .add(field(16, entry("pkg.torch.export.ExportedProgram.graph_signature", signature)))
                        .add(folded("exp", "['log_scale', 'val_0']"))
                        .add(folded("tril", "['table', 'val_1']"));
  for (const char* name : {"gain", "power", "exp"}) graph.initializer(name, tf::ones({}));
  for (const char* name : {"table", "tril", "running_mean", "unrecorded"}) graph.initializer(name, tf::ones({2}));
  const auto model = graph.node("Sum", {"gain", "exp", "table", "tril", "running_mean", "unrecorded"}, {"sum"})
                         .node("Pow", {"sum", "power"}, {"y"})
                         .output("y")
                         .load();
  CHECK(names_of(model.variables()) == Names{"gain", "power", "exp", "running_mean", "unrecorded"});
  CHECK(names_of(model.trainable_variables()) == Names{"gain", "power", "exp", "unrecorded"});
}

TEST_CASE("Equal parameters that PyTorch's older exporter merged are separate weights") {
  const auto identity = [](const std::string& input, const std::string& output) {
    return field(1, node_fields("Identity", {input}, {output}) + field(3, "Identity_0"));
  };
  const GraphFile graph = GraphFile()
                              .initializer("a.bias", tf::ones({2}))
                              .initializer("embedding.weight", tf::ones({1, 2}))
                              .add(identity("a.bias", "b.bias"))
                              .add(identity("a.bias", "onnx::Add_7"))
                              .add(identity("embedding.weight", "head.weight"))
                              .node("Sum", {"a.bias", "b.bias", "onnx::Add_7", "head.weight"}, {"y"})
                              .add(identity("a.bias", "output.1"))
                              .output("y")
                              .output("output.1");
  const auto model = load_bytes(graph.model() + field(2, "pytorch"));
  REQUIRE(names_of(model.variables()) == Names{"a.bias", "embedding.weight", "b.bias"});
  model.variables()[2].assign(tf::constant({10.0F, 20.0F}));
  expect_values(model.run({})[0], {13, 23});
  CHECK(graph.load().variables().size() == 2);
}

TEST_CASE("Equal parameters that PyTorch's newer exporter merged are separate weights") {
  const auto add_bias = [](const std::string& module, const std::string& input, const std::string& output) {
    const std::string scopes = entry("pkg.torch.onnx.name_scopes", "['', '" + module + "', 'add']");
    return field(1, node_fields("Add", {input, "a.bias"}, {output}) + field(9, scopes));
  };
  const std::string signature = "p_a_bias: PARAMETER target='a.bias'\np_b_bias: PARAMETER target='b.bias'\n";
  const auto model = GraphFile()
                         .add(field(16, entry("pkg.torch.export.ExportedProgram.graph_signature", signature)))
                         .input("x", tf::float32, {1})
                         .initializer("a.bias", tf::ones({1}))
                         .add(add_bias("a", "x", "first"))
                         .add(add_bias("b", "first", "second"))
                         .add(add_bias("b", "second", "third"))
                         .add(add_bias("borrower", "third", "y"))
                         .output("y")
                         .load();
  REQUIRE(names_of(model.variables()) == Names{"a.bias", "b.bias"});
  model.variables()[1].assign(tf::constant({10.0F}));
  expect_values(model(tf::zeros({1})), {22});
}

TEST_CASE("A batch norm whose parameters were merged with its statistics trains") {
  const auto model =
      GraphFile()
          .input("x", tf::float32, {-1, 2})
          .initializer("ones", tf::ones({2}))
          .initializer("zeros", tf::zeros({2}))
          .node("BatchNormalization", {"x", "ones", "zeros", "zeros", "ones"}, {"y"}, {{"momentum", 0.5}})
          .output("y")
          .load();
  REQUIRE(names_of(model.variables()) == Names{"y.weight", "y.bias", "y.running_mean", "y.running_var"});
  model.set_training(true);
  model(small_batch());
  expect_values(model.variables()[1], {0, 0});
  expect_values(model.variables()[2], {0.25, 0.25});
}

TEST_CASE("A loaded batch norm learns its statistics only in training mode, and while it is not frozen") {
  const auto model = small_network();
  const auto traced = tf::function([&](const tf::Tensor& x) { return model(x); });
  CHECK(!model.training());
  expect_values(traced(small_batch()), {0.5, 1, 1.5, 2});

  model.set_training(true);
  expect_values(traced(small_batch()), {-1, -1, 1, 1});
  expect_values(model.variables()[2], {1, 1.5});
  expect_values(model.variables()[3], {2.5, 2.5});

  model.set_trainable(false);
  expect_values(traced(small_batch())(0, 0), {0});
  expect_values(model.variables()[2], {1, 1.5});
}

TEST_CASE("A loaded batch norm with no weights of its own learns its statistics unless the whole model is frozen") {
  const auto model =
      GraphFile()
          .input("x", tf::float32, {-1, 2})
          .initializer("mean", tf::zeros({2}))
          .initializer("variance", tf::ones({2}))
          .initializer("bias", tf::ones({2}))
          .constant("ones", tf::ones({2}))
          .constant("zeros", tf::zeros({2}))
          .node("BatchNormalization", {"x", "ones", "zeros", "mean", "variance"}, {"h"}, {{"momentum", 0.5}})
          .node("Add", {"h", "bias"}, {"y"})
          .output("y")
          .load();
  model.set_training(true);
  model(small_batch());
  expect_values(model.variables()[0], {0.25, 0.25});
  model.set_trainable(false);
  model(small_batch());
  expect_values(model.variables()[0], {0.25, 0.25});
}

TEST_CASE("A loaded ONNX model trains, is cloned and is restored like any module") {
  const auto model = small_network();
  const auto untrained = model.clone();
  const tf::train::Adam adam({.learning_rate = 0.1});
  const auto step = tf::function([&] {
    return adam.minimize([&] { return tf::reduce_mean(tf::square(model(small_batch()) - 1)); },
                         model.trainable_variables());
  });
  for (int i = 0; i < 300; ++i) step();
  CHECK(step().item<double>() < 1e-4);
  CHECK(step.trace_count() <= 2);  // The first call makes Adam's slots.
  expect_values(untrained(small_batch()), {0.5, 1, 1.5, 2});

  const ScratchFolder folder;
  const auto checkpoint_of = [](const tf::nn::Module& module) {
    tf::Checkpoint checkpoint;
    checkpoint.add("model", module);
    return checkpoint;
  };
  checkpoint_of(model).save(folder.path("run"));
  checkpoint_of(untrained).restore(folder.path("run"));
  expect_close(untrained(small_batch()), model(small_batch()));

  const tf::Tensor batches = tf::stack({small_batch(), 2 * small_batch()});
  expect_close(tf::vmap([&](const tf::Tensor& x) { return model(x); })(batches)(1), model(2 * small_batch()));
}

TEST_CASE("A traced call of an ONNX model follows the integer tensors that it captures") {
  const auto model = model_of_op("Gather", {tf::constant({5, 6}), tf::constant(1)});
  tf::Tensor ids = tf::constant({5, 6});
  const auto traced = tf::function([&] { return model(ids); });
  expect_values(traced(), {6});
  ids = tf::constant({7, 8});
  expect_values(traced(), {8});
}

TEST_CASE("An ONNX model checks its inputs") {
  auto model = small_network();
  CHECK(to_string(model.inputs().at(0)) == "float32['n', 2]");
  CHECK((std::ostringstream() << model.inputs().at(0)).str() == "float32['n', 2]");
  CHECK(model.output_names() == Names{"y"});
  expect_close(model.run_named({{"x", small_batch()}}).at("y"), model(small_batch()));

  expect_error([&] { model.run({}); }, {"1 inputs ('x')", "got 0"});
  expect_error([&] { model(tf::zeros({1, 3})); }, {"'x'", "float32['n', 2]", "float32[1, 3]"});
  expect_error([&] { model(tf::zeros({1, 2}, tf::float64)); }, {"float64"});
  expect_error([&] { model.run_named({{"z", small_batch()}}); }, {"no input 'z'", "'x'"});
  expect_error([&] { model.run_named({}); }, {"'x' is missing"});
  const auto moved = std::move(model);
  expect_error([&] { model.run({}); }, {"moved"});  // NOLINT(bugprone-use-after-move)
}

TEST_CASE("The models of both of PyTorch's exporters give its outputs and gradients") {
  for (const std::string name : {"encoder", "lstm", "resnet"}) {
    for (const std::string exporter : {"_dynamo", "_script"}) {
      INFO(name << exporter);
      const std::string stem = "test/fixtures/reference/onnx/" + (name + exporter);
      const auto model = tf::io::load_onnx(stem + ".onnx");
      const tf::io::NamedTensors arrays = tf::io::load_npz(stem + ".npz");
      expect_close(run_in_all_modes(model, {arrays.at("in_0")})[0], arrays.at("out_0"));
      const auto slope = tf::grad([&](const tf::Tensor& x) { return tf::sin(model(x)); });
      expect_close(slope(arrays.at("in_0")), arrays.at("slope_0"));
    }
  }
}

TEST_CASE("A loaded convolutional network transposes only its input") {
  const auto model = tf::io::load_onnx("test/fixtures/reference/onnx/resnet_script.onnx");
  CHECK(model.variables().at(0).shape() == tf::Shape{7, 7, 3, 8});
  const tf::Graph graph;
  const auto scope = graph.as_default();
  model(tf::placeholder(tf::float32, *model.inputs().at(0).shape));
  CHECK(std::ranges::count(graph.operations(), "Transpose", &tf::Operation::type) == 1);
}
