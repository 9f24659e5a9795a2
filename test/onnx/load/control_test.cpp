// ONNX's branches, loops, sequences and random draws.
#include <set>

#include "tapeflow/tapeflow.hpp"
#include "test/onnx/load/model_file.hpp"

namespace {

tf::Tensor count(int64_t number) { return tf::constant(number); }

GraphFile loop_body(const tf::Shape& carry = {2}) {
  return GraphFile().input("i", tf::int64, {}).input("go", tf::boolean, {}).input("carry", tf::float64, carry);
}

// Multiplies x by a weight of 2 and stacks each product, for at most n iterations.
tf::io::OnnxModel doubling(const GraphFile& condition) {
  GraphFile body = loop_body().node("Mul", {"carry", "gain"}, {"next"}).add(condition.fields());
  return GraphFile()
      .input("x", tf::float64, {-1})
      .input("n", tf::int64, {})
      .initializer("gain", tf::constant({2.0, 2.0}))
      .node("Loop", {"n", "", "x"}, {"last", "all"}, {{"body", body.output("next").output("next")}})
      .output("last")
      .output("all")
      .load();
}

std::multiset<std::string> traced_ops(const tf::io::OnnxModel& model, const tf::Tensors& inputs) {
  const tf::Graph graph;
  const auto scope = graph.as_default();
  model.run(inputs);
  std::multiset<std::string> ops;
  for (const tf::Operation& node : graph.operations()) ops.insert(node.type());
  return ops;
}

// Checks the gradients of the sum of all outputs by the first input and the first weight, eagerly and traced.
void expect_gradients(const tf::io::OnnxModel& model, const tf::Tensors& inputs, const std::vector<double>& by_input,
                      const std::vector<double>& by_weight) {
  const auto gradients = [&](const tf::Tensors& given) {
    tf::GradientTape tape;
    tape.watch(given[0]);
    tf::Tensor sum = tf::constant(0.0);
    for (const tf::Tensor& output : model.run(given)) sum += tf::reduce_sum(output);
    const tf::Gradients found = tape.gradient(sum, {given[0], model.variables().at(0)});
    return tf::Tensors{found[0].dense(), found[1].dense()};
  };
  for (const tf::Tensors& found : {gradients(inputs), tf::function(gradients)(inputs)}) {
    expect_values(found[0], by_input);
    expect_values(found[1], by_weight);
  }
}

}  // namespace

TEST_CASE("ONNX's If follows its input, and its branches see the values and weights around them") {
  const auto model = GraphFile()
                         .input("x", tf::float64, {-1})
                         .input("which", tf::boolean, {})
                         .node("If", {"which"}, {"y"},
                               {{"then_branch", GraphFile()
                                                    .initializer("gain", tf::constant({3.0, 4.0}))
                                                    .node("Mul", {"x", "gain"}, {"scaled"})
                                                    .output("scaled")},
                                {"else_branch", GraphFile().output("x")}})
                         .output("y")
                         .load();
  const tf::Tensor x = tf::constant({1.0, 2.0});
  expect_values(run_in_all_modes(model, {x, tf::constant(true)})[0], {3, 8});
  expect_values(run_in_all_modes(model, {x, tf::constant(false)})[0], {1, 2});
  expect_gradients(model, {x, tf::constant(true)}, {3, 4}, {1, 2});
}

TEST_CASE("An ONNX If on a shape traces only the branch that is taken") {
  const auto model = GraphFile()
                         .input("x", tf::float32, {-1, -1})
                         .constant("one", tf::constant(Ints{1}))
                         .node("Shape", {"x"}, {"width"}, {{"start", 1}})
                         .node("Equal", {"width", "one"}, {"is_column"})
                         .node("If", {"is_column"}, {"y"},
                               {{"then_branch", GraphFile().node("Squeeze", {"x", "one"}, {"flat"}).output("flat")},
                                {"else_branch", GraphFile().output("x")}})
                         .output("y")
                         .load();
  CHECK(run_in_all_modes(model, {tf::zeros({3, 1})})[0].shape() == tf::Shape{3});
  CHECK(run_in_all_modes(model, {tf::zeros({3, 2})})[0].shape() == tf::Shape{3, 2});
}

TEST_CASE("A counted ONNX Loop is one loop in a trace") {
  const auto model = doubling(GraphFile().output("go"));
  const tf::Tensors inputs = {tf::constant({1.0, 3.0}), count(3)};
  const tf::Tensors outputs = run_in_all_modes(model, inputs);
  expect_values(outputs[0], {8, 24});
  expect_close(outputs[1], tf::constant({{2.0, 6.0}, {4.0, 12.0}, {8.0, 24.0}}));
  expect_gradients(model, inputs, {22, 22}, {29, 87});
  CHECK(traced_ops(model, inputs).count("Mul") == 0);
}

TEST_CASE("An ONNX Loop ends on its condition or its count") {
  const auto model = doubling(GraphFile()
                                  .constant("limit", tf::constant(20.0))
                                  .node("ReduceMax", {"next"}, {"largest"}, {{"keepdims", 0}})
                                  .node("Less", {"largest", "limit"}, {"again"})
                                  .output("again"));
  const tf::Tensor x = tf::constant({1.0, 3.0});
  expect_values(run_in_all_modes(model, {x, count(100)})[1], {2, 6, 4, 12, 8, 24});
  expect_values(run_in_all_modes(model, {x, count(1)})[1], {2, 6});
  expect_gradients(model, {x, count(100)}, {22, 22}, {29, 87});
}

TEST_CASE("The carry of an ONNX Loop may grow") {
  const GraphFile body =
      loop_body({-1}).node("Concat", {"carry", "x"}, {"longer"}, {{"axis", 0}}).output("go").output("longer");
  const auto model = GraphFile()
                         .input("x", tf::float64, {-1})
                         .input("n", tf::int64, {})
                         .node("Loop", {"n", "", "x"}, {"y"}, {{"body", body}})
                         .output("y")
                         .load();
  expect_values(run_in_all_modes(model, {tf::constant({1.0, 3.0}), count(2)})[0], {1, 3, 1, 3, 1, 3});
  expect_values(run_in_all_modes(model, {tf::constant({1.0, 3.0}), count(0)})[0], {1, 3});
}

TEST_CASE("An ONNX Loop may fill a sequence") {
  const GraphFile body = loop_body()
                             .node("SequenceAt", {"columns", "i"}, {"column"})
                             .node("SequenceInsert", {"carry", "column", "front"}, {"longer"})
                             .output("go")
                             .output("longer");
  const auto model = GraphFile()
                         .input("x", tf::float64, {-1, 3})
                         .constant("front", count(0))
                         .node("SplitToSequence", {"x"}, {"columns"}, {{"axis", 1}, {"keepdims", 0}})
                         .node("SequenceLength", {"columns"}, {"n"})
                         .node("SequenceEmpty", {}, {"none"})
                         .node("Loop", {"n", "", "none"}, {"reversed"}, {{"body", body}})
                         .node("SequenceErase", {"reversed"}, {"shorter"})
                         .node("ConcatFromSequence", {"shorter"}, {"y"}, {{"axis", -1}, {"new_axis", 1}})
                         .output("y")
                         .load();
  expect_close(run_in_all_modes(model, {tf::constant({{1.0, 2.0, 3.0}})})[0], tf::constant({{3.0, 2.0}}));
}

TEST_CASE("A traced ONNX Loop may go through a sequence from outside its body") {
  const GraphFile body = loop_body({-1})
                             .node("SequenceAt", {"columns", "i"}, {"column"})
                             .node("Mul", {"carry", "column"}, {"next"})
                             .output("go")
                             .output("next");
  const auto model = GraphFile()
                         .input("x", tf::float64, {-1, 3})
                         .constant("one", tf::constant({1.0}))
                         .node("SplitToSequence", {"x"}, {"columns"}, {{"axis", 1}, {"keepdims", 0}})
                         .node("SequenceLength", {"columns"}, {"n"})
                         .node("Loop", {"n", "", "one"}, {"y"}, {{"body", body}})
                         .output("y")
                         .load();
  expect_values(run_in_all_modes(model, {tf::constant({{2.0, 3.0, 4.0}})})[0], {24});
}

TEST_CASE("ONNX's SplitToSequence does not cut an empty tensor into endless pieces") {
  const tf::Tensor x = tf::zeros({0, int64_t{1} << 40});
  expect_error([&] { model_of_op("SplitToSequence", {x}, {{"axis", 1}})(x); }, {"1099511627776 pieces"});
}

TEST_CASE("ONNX's Scan follows its axes and directions") {
  const GraphFile body = GraphFile()
                             .input("sum", tf::float64, {2})
                             .input("column", tf::float64, {2})
                             .node("Add", {"sum", "column"}, {"next"})
                             .output("next")
                             .output("next");
  const Settings settings = {{"body", body},
                             {"num_scan_inputs", 1},
                             {"scan_input_axes", Ints{-1}},
                             {"scan_input_directions", Ints{1}},
                             {"scan_output_axes", Ints{1}},
                             {"scan_output_directions", Ints{1}}};
  const auto model = GraphFile()
                         .input("x", tf::float64, {-1, -1})
                         .initializer("start", tf::constant({0.0, 0.0}))
                         .node("Scan", {"start", "x"}, {"total", "sums"}, settings)
                         .output("total")
                         .output("sums")
                         .load();
  const tf::Tensor x = tf::constant({{1.0, 2.0, 3.0}, {4.0, 5.0, 6.0}});
  expect_close(run_in_all_modes(model, {x})[1], tf::cumsum(x, 1, {.reverse = true}));
  expect_gradients(model, {x}, {2, 3, 4, 2, 3, 4}, {4, 4});
}

TEST_CASE("ONNX's Dropout drops in training mode, or if the node says so") {
  tf::random::set_seed(1);
  const tf::Tensor x = tf::ones({4000});
  const auto model = model_of_op("Dropout", {x, tf::constant(0.75F)}, {}, {.num_outputs = 2});
  const auto traced = tf::function([&](const tf::Tensor& input) { return model.run({input}); });
  expect_close(traced(x)[0], x);
  model.set_training(true);
  const tf::Tensors dropped = traced(x);
  expect_close(dropped[0], tf::where(dropped[1], 4 * x, 0));
  expect_values(tf::reduce_mean(dropped[0]), {1}, 0.1);

  const auto always = model_of_op("Dropout", {x, {}, tf::constant(true)});
  expect_values(tf::reduce_max(always(x)), {2});
  expect_error([&] { model_of_op("Dropout", {x, {}, tf::constant(true)}, {{"seed", 1}})(x); }, {"seed"});
}

TEST_CASE("ONNX's random ops draw anew on each call of a trace") {
  tf::random::set_seed(1);
  const auto model = model_of_op("RandomNormal", {}, {{"shape", Ints{4000}}, {"mean", 3.0}, {"scale", 0.5}});
  const auto draw = tf::function([&] { return model.run({})[0]; });
  expect_values(tf::reduce_mean(draw()), {3}, 0.02);
  expect_values(tf::reduce_std(draw() - draw()), {std::sqrt(0.5)}, 0.05);

  const tf::Tensor quarter = tf::fill({4000}, 0.25);
  expect_values(tf::reduce_mean(model_of_op("Bernoulli", {quarter})(quarter)), {0.25}, 0.03);
  expect_values(tf::reduce_mean(model_of_op("RandomUniformLike", {quarter}, {{"low", -1.0}})(quarter)), {0}, 0.05);
  const tf::Tensor logits = tf::constant({{0.0F, 50.0F}});
  expect_close(model_of_op("Multinomial", {logits}, {{"sample_size", 2}})(logits), tf::constant({{1, 1}}));
  expect_error([&] { model_of_op("Bernoulli", {quarter}, {{"seed", 1.0}}); }, {"'seed'"});
}
