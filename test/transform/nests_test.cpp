// The containers that the transforms take and return. test/project/compile_errors.cpp has those that they reject.
#include <array>
#include <map>
#include <string>

#include "test/transform/modes.hpp"

namespace {

using TwoTensors = std::array<Tensor, 2>;
using Named = std::map<std::string, Tensor>;

}  // namespace

TEST_CASE("a traced function takes and returns arrays, maps, numbers and variables") {
  const Tensor two = tf::constant(2.0);
  const auto named = tf::function([](const TwoTensors& x) { return Named{{"product", x[0] * x[1]}}; });
  expect_values(named(TwoTensors{two, two + 1}).at("product"), {6});

  const auto halved = tf::function([](double number) { return number / 2; });
  CHECK(halved(3.0) == 1.5);

  const tf::Variable total(1.0);
  const auto add_to = tf::function([](tf::Variable& variable, const Tensor& x) {
    variable += x;
    return variable;
  });
  CHECK(add_to(total, two).id() == total.id());
  expect_values(total, {3});
}

TEST_CASE("whether a traced function can be called is known without a compile error") {
  using OneArgument = decltype(tf::function([](const Tensor& x) { return x; }));
  STATIC_REQUIRE(std::is_invocable_v<OneArgument, Tensor>);
  STATIC_REQUIRE(!std::is_invocable_v<OneArgument, Tensor, Tensor>);
}

TEST_CASE("a function that is differentiated can take an array or a pair as one argument") {
  const TwoTensors point{tf::constant(2.0), tf::constant(3.0)};
  const TwoTensors of_array = tf::grad([](const TwoTensors& x) { return x[0] * x[1]; })(point);
  expect_values(tf::stack({of_array[0], of_array[1]}), {3, 2});

  const auto product = [](const std::pair<Tensor, Tensor>& x) { return x.first * x.second; };
  const auto of_pair = tf::grad(product)(std::pair(point[0], point[1]));
  expect_values(tf::stack({of_pair.first, of_pair.second}), {3, 2});

  const auto separate = [](const Tensor& a, const Tensor& b) { return a * b; };
  const auto [by_a, by_b] = tf::vjp(separate, point, tf::constant(10.0)).second;
  expect_values(tf::stack({by_a, by_b}), {30, 20});
}

TEST_CASE("variables that a differentiated function returns stand for their values") {
  const tf::Variable weight(5.0);
  const auto weights = [&](const Tensor&) { return tf::Variables{weight}; };
  const auto [values, tangents] = tf::jvp(weights, tf::constant(1.0), tf::constant(1.0));
  expect_values(values.at(0), {5});
  expect_values(tangents.at(0), {0});
}

TEST_CASE("vmap, scan and cond return arrays and maps") {
  const Tensor xs = tf::constant({1.0, 2.0, 3.0});
  expect_values(tf::vmap([](const Tensor& x) { return Named{{"twice", 2 * x}}; })(xs).at("twice"), {2, 4, 6});

  const auto step = [](const Named& carry, const Tensor& x) {
    return std::pair(Named{{"sum", carry.at("sum") + x}}, TwoTensors{x, -x});
  };
  const auto [last, outputs] = tf::scan(step, Named{{"sum", tf::constant(0.0)}}, xs);
  expect_values(last.at("sum"), {6});
  expect_values(outputs[1], {-1, -2, -3});

  const auto ordered = tf::function([](const Tensor& a, const Tensor& b) {
    return tf::cond(
        a < b,
        [&] {
          return TwoTensors{a, b};
        },
        [&] {
          return TwoTensors{b, a};
        });
  });
  expect_values(ordered(xs(2), xs(0))[0], {1});
}
