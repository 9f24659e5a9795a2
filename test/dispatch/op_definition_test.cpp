// The rules by which a call is checked against its op's definition, which are the same in both modes.
#include <algorithm>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/extend/registry.hpp"
#include "test/support/in_graph.hpp"

using tf::AttrKind;
using tf::Tensor;

namespace {

/// An op that gives its input unchanged.
constexpr tf::OpDef handing_on(std::string_view name) {
  return tf::OpDef(name)
      .input("x", "T")
      .output("y", "T")
      .type("T", tf::kNumeric, tf::int64)
      .trait(tf::Trait::aliases_input)
      .trait(tf::Trait::no_derivative)
      .shape([](const tf::OpCall& call) { return call.shape(0); });
}

constexpr tf::OpDef kOld = handing_on("TestOld").deprecated(17, "use Identity");
constexpr tf::OpDef kLimited = handing_on("TestLimited")
                                   .attr("count", 3)
                                   .at_least(2)
                                   .attr("sizes", {1, 2})
                                   .at_least(1)
                                   .attr("mode", "up")
                                   .one_of("up|down")
                                   .attr("rate", 0.5)
                                   .attr("flag", true);
constexpr tf::OpDef kKinds = handing_on("TestKinds")
                                 .attr("shape", AttrKind::shape)
                                 .attr("tensor", AttrKind::tensor)
                                 .attr("function", AttrKind::function)
                                 .attr("flags", AttrKind::boolean_list)
                                 .attr("rates", AttrKind::floating_list)
                                 .attr("types", AttrKind::type_list)
                                 .attr("names", AttrKind::string_list)
                                 .attr("shapes", AttrKind::shape_list)
                                 .attr("tensors", AttrKind::tensor_list);

enum class Mode { eager, graph };

/// A fixture that registers the ops above, and can enter either mode.
struct EitherMode {
  EitherMode() {
    for (const tf::OpDef* op : {&kOld, &kLimited, &kKinds}) tf::register_op(*op);
  }
  static tf::ScopeGuard enter(Mode mode) {
    return mode == Mode::graph ? tf::Graph().as_default() : tf::ScopeGuard(nullptr);
  }
};

void expect_refusal(const char* op, const tf::Tensors& inputs, const tf::Attrs& attrs,
                    std::initializer_list<const char*> mentions) {
  expect_error([&] { return tf::execute_op(op, inputs, attrs); }, mentions);
}

}  // namespace

TEST_CASE("an op runs by name, and its signature can be read") {
  const Tensor m = tf::constant({{1.0F, 2.0F}});
  expect_values(tf::execute_op("MatMul", {m, m}, {{"transpose_b", true}})[0], {5});
  expect_values(tf::execute_op("AddN", {m, m, m})[0], {3, 6});
  const std::vector<std::string> names = tf::list_ops();
  CHECK(std::is_sorted(names.begin(), names.end()));
  CHECK(std::count(names.begin(), names.end(), "MatMul") == 1);
  CHECK(to_string(tf::find_op("Tanh").signature()) == "Tanh(x: T) -> (y: T) where T in {float32, float64}");
}

TEST_CASE_METHOD(EitherMode, "unknown, missing and inferred parts of a call are refused") {
  const auto mode = enter(GENERATE(Mode::eager, Mode::graph));
  const Tensor m = tf::ones({2, 2});
  expect_refusal("MatMull", {m, m}, {}, {"MatMull"});
  expect_refusal("MatMul", {m, m}, {{"transpose", true}}, {"MatMul", "transpose"});
  expect_refusal("MatMul", {m}, {}, {"input b", "missing"});
  expect_refusal("MatMul", {m, m, m}, {}, {"2", "3"});
  expect_refusal("MatMul", {m, Tensor()}, {}, {"input b", "empty"});
  expect_refusal("MatMul", {m, m}, {{"T", tf::float32}}, {"T", "inferred"});
  expect_refusal("MatMul", {m, m}, {{"transpose_a", "yes"}}, {"transpose_a", "bool"});
  expect_refusal("Cast", {m}, {}, {"DstT", "no default"});
}

TEST_CASE_METHOD(EitherMode, "an input has a fixed dtype or binds one, and is never promoted") {
  const auto mode = enter(GENERATE(Mode::eager, Mode::graph));
  const Tensor x = tf::ones({2});
  expect_refusal("Tanh", {tf::constant(1)}, {}, {"Tanh", "int32", "float32"});
  expect_refusal("AddV2", {x, tf::constant(1.0)}, {}, {"input y is float64", "input x", "float32"});
  expect_refusal("LogicalNot", {x}, {}, {"bool", "float32"});
  expect_refusal("Shape", {x}, {{"out_type", tf::float32}}, {"out_type", "int64"});
}

TEST_CASE_METHOD(EitherMode, "a literal takes another operand's dtype, else the op's default, else its own") {
  const auto mode = enter(GENERATE(Mode::eager, Mode::graph));
  CHECK(tf::execute_op("AddV2", {1, tf::constant(1.0)})[0].dtype() == tf::float64);
  CHECK(tf::execute_op("TestLimited", {1})[0].dtype() == tf::int64);
  CHECK(tf::execute_op("Neg", {0.0})[0].dtype() == tf::float64);
  CHECK(tf::execute_op("Neg", {0.0F})[0].dtype() == tf::float32);
  CHECK(tf::execute_op("Neg", {0})[0].dtype() == tf::int32);
  expect_error([] { return tf::constant(1) * 0.5; }, {"cast"});
  expect_error([] { return tf::constant(1) / 2; }, {"floordiv"});
  expect_error([] { return tf::constant({{1, 2}, {3}}); }, {"ragged"});
}

TEST_CASE_METHOD(EitherMode, "lists are counted or mixed, and have minimums") {
  const auto mode = enter(GENERATE(Mode::eager, Mode::graph));
  const Tensor x = tf::ones({4});
  const Tensor n = tf::constant(0);
  expect_refusal("AddN", {}, {}, {"AddN", "minimum"});
  expect_refusal("AddN", {x, n}, {}, {"int32", "float32"});
  CHECK(tf::execute_op("IdentityN", {x, n}).at(1).dtype() == tf::int32);
  CHECK(tf::execute_op("Split", {n, x}, {{"num_split", 4}}).size() == 4);
  expect_refusal("Split", {n, x}, {{"num_split", 0}}, {"num_split", "minimum"});
  expect_refusal("TestLimited", {x}, {{"count", 1}}, {"count", "minimum of 2"});
  expect_refusal("TestLimited", {x}, {{"sizes", std::vector<int64_t>()}}, {"sizes", "minimum length"});
  expect_refusal("TestLimited", {x}, {{"mode", "up|down"}}, {"mode", "one of"});
}

TEST_CASE_METHOD(EitherMode, "a node keeps attributes of every kind: given, defaulted and inferred") {
  const Tensor concrete = tf::ones({2});
  const auto mode = enter(Mode::graph);
  const Tensor x = tf::ones({2});
  const tf::Attrs defaults{{"T", tf::float32}, {"count", 3},  {"sizes", {1, 2}},
                           {"mode", "up"},     {"rate", 0.5}, {"flag", true}};
  CHECK(tf::execute_op("TestLimited", {x})[0].op().attrs() == defaults);
  CHECK(tf::execute_op("AddN", {x, x, x})[0].op().attr("N").get<int64_t>() == 3);
  CHECK(tf::execute_op("IdentityN", {x, 1})[0].op().attr("T") == tf::Attr(std::vector{tf::float32, tf::int32}));

  tf::Attrs given{{"shape", tf::Shape{2, -1}},
                  {"tensor", concrete},
                  {"function", std::shared_ptr<const tf::Callable>()},
                  {"flags", std::vector<bool>{true}},
                  {"rates", std::vector<double>{0.5}},
                  {"types", std::vector{tf::uint8}},
                  {"names", std::vector<std::string>{"a"}},
                  {"shapes", tf::Shapes{{1}}},
                  {"tensors", tf::Tensors{}}};
  const tf::Operation node = tf::execute_op("TestKinds", {x}, given, {.name = "named"})[0].op();

  // A symbolic tensor can be an attribute only if its values are known.
  tf::Attrs symbolic = given;
  symbolic["tensor"] = tf::constant(7);
  expect_values(tf::execute_op("TestKinds", {x}, symbolic)[0].op().attr("tensor").get<Tensor>(), {7});
  symbolic["tensors"] = tf::Tensors{x};
  expect_refusal("TestKinds", {x}, symbolic, {"attribute", "init_scope"});

  given["T"] = tf::float32;
  CHECK(node.attrs() == given);
  CHECK(node.name() == "named");
}

TEST_CASE_METHOD(InGraph, "a reference input accepts only a RefVariable's tensor, and takes its dtype") {
  const Tensor two = tf::constant(2.0F);
  expect_refusal("Assign", {tf::Variable(1.0F), two}, {}, {"ref", "RefVariable"});
  const Tensor assigned = tf::execute_op("Assign", {tf::RefVariable(1.0F), two})[0];
  CHECK(assigned.op().attr("T").get<tf::DType>() == tf::float32);
  expect_values(session.run(tf::execute_op("AssignAdd", {assigned, two})[0]), {4});
}

TEST_CASE_METHOD(EitherMode, "a deprecated op is refused from the version of its removal on") {
  const auto run_in_version = [](int version) {
    const auto building = tf::Graph({.producer_version = version}).as_default();
    return tf::execute_op("TestOld", {1})[0];
  };
  CHECK(run_in_version(16).is_symbolic());
  expect_error([&] { return run_in_version(17); }, {"TestOld", "17", "use Identity"});
}

TEST_CASE("an op that is incomplete, or whose name is taken, cannot be registered") {
  static constexpr tf::OpDef kTaken = handing_on("Tanh");
  static constexpr tf::OpDef kNoShape = tf::OpDef("TestNoShape").output("y", tf::float32);
  static constexpr tf::OpDef kNoType = handing_on("TestNoType").input("z", "U");
  expect_error([] { tf::register_op(kTaken); }, {"Tanh", "taken"});
  expect_error([] { tf::register_op(kNoShape); }, {"shape rule"});
  expect_error([] { tf::register_op(kNoType); }, {"U"});
}
