// Ops that users define, and the faults in a definition that are caught.
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/autodiff/derivatives.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/extend/execute.hpp"
#include "tapeflow/extend/registry.hpp"
#include "tapeflow/graph/function.hpp"
#include "tapeflow/reduction.hpp"
#include "test/support/expect.hpp"

namespace {

using tf::Tensor;
using Unary = std::function<Tensor(const Tensor&)>;

tf::Shape vector_shape(const tf::OpCall& call) {
  if (call.shape(0).rank() != 1) throw tf::Error("x must be a vector");
  return call.shape(0);
}

tf::Kernel cube_kernel(const tf::OpCall& call) {
  return [count = call.shape(0)[0], scale = call.attr<double>("scale")](tf::Buffers buffers) {
    for (int64_t i = 0; i < count; ++i) buffers.out<double>()[i] = scale * std::pow(buffers.in<double>(0)[i], 3);
  };
}

Tensor cube_gradient(const tf::Backward& b) {
  return b.upstream() * 3 * b.attr<double>("scale") * b.input(0) * b.input(0);
}

constexpr tf::OpDef declared(std::string_view name) {
  return tf::OpDef(name).input("x", tf::float64).output("y", tf::float64).attr("scale", 1.0);
}
constexpr tf::OpDef runnable(std::string_view name) { return declared(name).shape(vector_shape).kernel(cube_kernel); }
constexpr tf::OpDef complete(std::string_view name) { return runnable(name).gradient(0, tf::kInput0, cube_gradient); }

Unary function_of(const tf::OpDef& op) {
  return [&op](const Tensor& x) { return tf::execute(op, {x}, {2.0}); };
}

Unary slope_of(const Unary& f) { return tf::grad(f); }

}  // namespace

TEST_CASE("a user's op works eagerly, traced, by name and at second order") {
  static constexpr tf::OpDef kCube = complete("Cube");
  const Unary cube = function_of(kCube);
  const Tensor x = tf::constant({1.0, 2.0});
  expect_values(cube(x), {2, 16});
  expect_values(tf::function(cube)(x), {2, 16});
  expect_values(slope_of(slope_of(cube))(x), {12, 24});
  expect_values(tf::function(slope_of(slope_of(cube)))(x), {12, 24});
  expect_error([&] { cube(tf::constant(1.0)); }, {"Cube: x must be a vector"});
  expect_error([&] { cube(tf::ones({2})); }, {"Cube", "float32"});

  expect_error([&] { tf::execute_op("Cube", {x}); }, {"no op named Cube"});
  tf::register_op(kCube);
  tf::register_op(kCube);
  expect_values(tf::execute_op("Cube", {x})[0], {1, 8});
  expect_values(tf::execute_op("Cube", {x}, {{"scale", 3}})[0], {3, 24});
}

TEST_CASE("register_op refuses an incomplete definition, or a name that is taken") {
  static constexpr tf::OpDef kShapeless = declared("Faulty").kernel(cube_kernel).trait(tf::Trait::no_derivative);
  static constexpr tf::OpDef kIdle = declared("Faulty").shape(vector_shape).trait(tf::Trait::no_derivative);
  static constexpr tf::OpDef kRuleless = runnable("Faulty");
  static constexpr tf::OpDef kUndecided = complete("Faulty").trait(tf::Trait::no_derivative);
  static constexpr tf::OpDef kUntyped = complete("Faulty").input("extra", "U");
  static constexpr tf::OpDef kImpostor = complete("MatMul");
  expect_error([] { tf::register_op(kShapeless); }, {"Faulty", "no shape rule"});
  expect_error([] { tf::register_op(kIdle); }, {"no kernel"});
  expect_error([] { tf::register_op(kRuleless); }, {"gradient rule", "no_derivative"});
  expect_error([] { tf::register_op(kUndecided); }, {"either"});
  expect_error([] { tf::register_op(kUntyped); }, {"extra", "attribute U"});
  expect_error([] { tf::register_op(kImpostor); }, {"MatMul is taken"});
  expect_error([] { tf::find_op("Faulty"); }, {"no op named"});
  CHECK(&tf::find_op("MatMul") != &kImpostor);
}

TEST_CASE("a faulty gradient rule is reported when it is needed") {
  static constexpr tf::OpDef kRuleless = runnable("Ruleless");
  static constexpr tf::OpDef kSecretive = runnable("Secretive").gradient(0, tf::kNothing, cube_gradient);
  static constexpr tf::OpDef kSumming =
      runnable("Summing").gradient(0, tf::kNothing, [](const tf::Backward& b) { return tf::reduce_sum(b.upstream()); });
  const Tensor x = tf::constant({1.0, 2.0});
  expect_error([&] { slope_of(function_of(kRuleless))(x); }, {"Ruleless has no gradient rule"});
  expect_error([&] { slope_of(function_of(kSecretive))(x); }, {"Secretive", "does not declare"});
  expect_error([&] { slope_of(function_of(kSumming))(x); }, {"Summing", "float64[]", "float64[2]"});
}
