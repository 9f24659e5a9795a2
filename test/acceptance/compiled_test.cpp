// Small programs as machine code, and as C for a machine without the library. These cases need a C compiler.
#include <cmath>
#include <cstdlib>
#include <iterator>
#include <limits>
#include <sstream>

#include "tapeflow/tapeflow.hpp"
#include "test/acceptance/sample.hpp"
#include "test/support/expect.hpp"
#include "test/support/scratch_folder.hpp"

using tf::Tensor;
using tf::Tensors;
namespace nn = tf::nn;

namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// The last angle of a damped pendulum.
Tensor swing(const Tensor& parameters) {
  const auto step = [&](const Tensor& /*i*/, const Tensors& state) {
    const Tensor speed = state[1] - 0.01 * (parameters(0) * tf::sin(state[0]) + parameters(1) * state[1]);
    return Tensors{state[0] + 0.01 * speed, speed};
  };
  return tf::for_loop(200, step, Tensors{tf::constant(1.0), tf::constant(0.0)})[0];
}

/// Builds a program from NAME.c and the statements of its `main`, and gives the numbers that it prints.
std::vector<double> printed_by(const ScratchFolder& folder, const std::string& name, const std::string& statements) {
  folder.write("main.c",
               "#include <stdio.h>\n#include \"" + name + ".h\"\nint main(void) {" + statements + "return 0; }\n");
  const std::string command = "cd '" + folder.path("") +
                              "' && cc -std=c99 -pedantic -Wall -Wextra -Werror -O2 main.c " + name +
                              ".c -lm -o program && ./program >printed";
  REQUIRE(std::system(command.c_str()) == 0);
  std::istringstream printed(folder.read("printed"));
  return {std::istream_iterator<double>(printed), {}};
}

}  // namespace

TEST_CASE("a compiled loop and its derivatives") {
  const Tensor p = tf::constant({9.8, 0.3});
  expect_close(tf::function(swing, {.jit_compile = true})(p), swing(p), 1e-12);
  expect_close(tf::function(tf::hessian(swing), {.jit_compile = true})(p), tf::hessian(swing)(p), 1e-12);
  expect_close(tf::grad(tf::function(swing, {.jit_compile = true}))(p), tf::grad(swing)(p), 1e-12);
}

TEST_CASE("compiled code keeps NaN, infinity and signed zeros") {
  const auto f = [](const Tensor& x) { return tf::stack({tf::maximum(x, 0), x * 0, 1 / x, tf::tanh(x), tf::log(x)}); };
  const auto compiled = tf::function(f, {.jit_compile = true});
  for (const double x : {std::nan(""), kInfinity, -kInfinity, -0.0, -1.0}) {
    expect_close(compiled(tf::constant(x)), f(tf::constant(x)), 0);
  }
}

TEST_CASE("compiled code checks indices") {
  const auto pick =
      tf::function([](const Tensor& x, const Tensor& i) { return 2 * tf::gather(x, i); }, {.jit_compile = true});
  expect_values(pick(tf::constant({1.0, 2.0}), tf::constant(1)), {4});
  expect_error([&] { pick(tf::constant({1.0, 2.0}), tf::constant(7)); }, {"7"});
}

TEST_CASE("any function may be compiled") {
  const nn::Sequential model{nn::Conv2D(1, 8, 3), nn::ReLU(), nn::Flatten(), nn::Dense(288, 2)};
  const Tensor images = sample({4, 8, 8, 1}, 1, tf::float32);
  const auto sorted_scores = [&](const Tensor& x) { return tf::sort(model(x)); };
  expect_close(tf::function(sorted_scores, {.jit_compile = true})(images), sorted_scores(images));
}

TEST_CASE("a network as C") {
  const ScratchFolder folder;
  const nn::Sequential policy{nn::Dense(3, 16), nn::Tanh(), nn::Dense(16, 2), nn::Softmax()};
  tf::io::export_c(folder.path("policy.c"), [&](const Tensor& x) { return policy(x); }, {{"x", tf::float32, {1, 3}}});
  const std::vector<double> printed = printed_by(folder, "policy", R"(
      const float x[3] = {0.5f, -1, 2};
      float y[2];
      policy(x, y);
      printf("%.9g %.9g\n", y[0], y[1]);)");
  expect_values(policy(tf::constant({{0.5F, -1.0F, 2.0F}})), printed);
}

TEST_CASE("a simulation and its gradient as C") {
  const ScratchFolder folder;
  tf::io::export_c(folder.path("swing.c"), tf::value_and_grad(swing), {{"p", tf::float64, {2}}});
  const std::vector<double> printed = printed_by(folder, "swing", R"(
      const double p[2] = {9.8, 0.3};
      double y, g[2];
      swing(p, &y, g);
      printf("%.17g %.17g %.17g\n", y, g[0], g[1]);)");
  const auto [value, slope] = tf::value_and_grad(swing)(tf::constant({9.8, 0.3}));
  expect_values(tf::concat({value(tf::newaxis), slope}, 0), printed, 1e-12);
}
