// Searching and interpolating in tables. The values for special cases are NumPy's.
#include "tapeflow/interpolation.hpp"

#include <algorithm>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/autodiff/derivatives.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/context.hpp"
#include "tapeflow/graph/control_flow.hpp"
#include "tapeflow/graph/session.hpp"
#include "tapeflow/order.hpp"
#include "tapeflow/reduction.hpp"
#include "tapeflow/transform/scan.hpp"
#include "tapeflow/transform/vmap.hpp"
#include "test/ops/table/numerics.hpp"
#include "test/ops/table/rows.hpp"
#include "test/support/eager_and_traced.hpp"
#include "test/support/plan_passes.hpp"
#include "test/support/threads.hpp"

namespace {

using tf::Tensor;
using tf::Tensors;
using Numbers = std::vector<double>;

Tensor interp_of_list(const Tensors& inputs) { return tf::interp(inputs[0], inputs[1], inputs[2]); }

/// Checks the values eagerly, traced, and one at a time in a small program.
void expect_interp(const Numbers& x, const Numbers& xp, const Numbers& fp, const Numbers& want) {
  for (const tf::DType dtype : {tf::float32, tf::float64}) {
    const auto tensor = [&](const Numbers& numbers) { return tf::cast(tf::constant(numbers), dtype); };
    const auto lookup = [&](const Tensor& at) { return tf::interp(at, tensor(xp), tensor(fp)); };
    expect_eager_and_traced(lookup, tensor(x), tensor(want), 0);
    const auto body = [&](const Tensors& none, const Tensor& at) { return std::pair(none, lookup(at)); };
    expect_values(tf::scan(body, Tensors(), tensor(x)).second, want, 0);
  }
}

/// Checks the gradients of the sum by x, xp and fp.
void expect_gradients(const Numbers& x, const Numbers& xp, const Numbers& fp, const std::vector<Numbers>& want) {
  const Tensors inputs = {tf::constant(x), tf::constant(xp), tf::constant(fp)};
  const auto gradients_at = [](const Tensors& point) { return tf::grad(interp_of_list)(point); };
  for (const Tensors& gradients : {gradients_at(inputs), tf::function(gradients_at)(inputs)}) {
    for (size_t input = 0; input < want.size(); ++input) {
      CAPTURE(input);
      expect_values(gradients[input], want[input], 1e-12);
    }
  }
}

int64_t runs_of(const std::string& op, const std::function<void()>& code) {
  return std::ranges::count(kernels_run_by(code), op);
}

}  // namespace

TEST_CASE_METHOD(Threads<3>, "searchsorted agrees with the standard library at every length", "[interpolation]") {
  for (const int length : {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 1000}) {
    const Tensor rows = tf::sort(values({2, length}, -20, 20, tf::int32));
    const Tensor sought = values({2, 3001}, -22, 22, tf::int32);
    const auto before = tf::searchsorted(rows, sought).to_vector<int64_t>();
    const auto after = tf::searchsorted(rows, sought, {.side = tf::Side::right}).to_vector<int64_t>();
    std::vector<int64_t> want_before;
    std::vector<int64_t> want_after;
    for (int row = 0; row < 2; ++row) {
      const auto sorted = rows(row).to_vector<int>();
      for (const int value : sought(row).to_vector<int>()) {
        want_before.push_back(std::ranges::lower_bound(sorted, value) - sorted.begin());
        want_after.push_back(std::ranges::upper_bound(sorted, value) - sorted.begin());
      }
    }
    CHECK(before == want_before);
    CHECK(after == want_after);
  }
}

TEST_CASE("searchsorted takes values of any shape in a vector, and sorts NaN last", "[interpolation]") {
  const Tensor sorted = tf::constant({-kInfinity, -0.0, 0.0, 2.0, kInfinity, kNan, kNan});
  const Tensor sought = tf::constant({{kNan, kInfinity}, {0.0, -kInfinity}});
  const auto before = [&](const Tensor& x) { return tf::searchsorted(sorted, x); };
  const auto after = [&](const Tensor& x) { return tf::searchsorted(sorted, x, {tf::Side::right, tf::int64}); };
  expect_eager_and_traced(before, sought, tf::constant({{5, 4}, {1, 0}}));
  expect_eager_and_traced(after, sought, tf::constant({{7, 5}, {3, 1}}, tf::int64));
  expect_close(tf::searchsorted(sorted, 1), tf::constant(3));
  CHECK(before(tf::zeros({2, 0}, tf::float64)).shape() == tf::Shape{2, 0});
}

TEST_CASE("interp gives NumPy's values", "[interpolation]") {
  expect_interp({-kInfinity, -1, 0, 0.5, 1, 2, 3, kInfinity, kNan}, {0, 1, 3}, {1, 2, 0},
                {1, 1, 1, 1.5, 2, 1, 0, 0, kNan});
  expect_interp({-1, 0, 0.5, 1, 1.5, 2, 3}, {0, 0, 1, 1, 2, 2}, {9, 0, 2, 4, 6, 7}, {9, 0, 1, 4, 5, 7, 7});
  expect_interp({0, 1, 2, kNan}, {1}, {5}, {5, 5, 5, 5});
  expect_interp({0, 0.5, 1.5, 2.5, 3.5, 4, 4.5, 6}, {0, 1, 2, 3, 4, 5, 6},
                {1, kInfinity, kInfinity, -kInfinity, 2, kNan, 3},
                {1, kInfinity, kInfinity, kNan, -kInfinity, 2, kNan, 3});
  expect_interp({-kInfinity, -5, 5, kInfinity}, {-kInfinity, 0, kInfinity}, {1, 2, 3}, {1, 2, 2, 3});
  expect_interp({}, {0, 1}, {0, 1}, {});

  const Tensor knots = tf::constant({0.0, 1.0});
  expect_close(tf::interp(0.25, knots, 2 * knots), tf::constant(0.5));
  const auto fenced = [&](const Tensor& x) { return tf::interp(x, knots, knots, {.left = -7, .right = 2 * x}); };
  const Tensor x = tf::constant({-1.0, 0.0, 1.0, 3.0});
  expect_eager_and_traced(fenced, x, tf::constant({-7.0, 0.0, 1.0, 6.0}));
  expect_values(tf::grad(fenced)(x), {0, 1, 1, 2});
  expect_values(tf::interp(x, tf::constant(Numbers{1}), tf::constant(Numbers{5}), {.left = 4, .right = 6}),
                {4, 4, 5, 6});
}

TEST_CASE("the gradients of interp stay finite wherever the true ones are", "[interpolation]") {
  expect_gradients({0.25, 2}, {0, 1, 3}, {0, 2, 0}, {{2, -1}, {-1.5, 0, 0.5}, {0.75, 0.75, 0.5}});
  // A knot takes the slope after it, and the last knot the slope before it.
  expect_gradients({0, 1, 3}, {0, 1, 3}, {0, 2, 0}, {{2, -1, -1}, {-2, 1, 1}, {1, 1, 1}});
  expect_gradients({-kInfinity, -1, 5, kInfinity}, {0, 1}, {kInfinity, kNan}, {{0, 0, 0, 0}, {0, 0}, {2, 2}});
  expect_gradients({kNan, 0.5}, {0, 1}, {0, 2}, {{kNan, 2}, {-1, -1}, {0.5, 0.5}});
  expect_gradients({-1, 1}, {0, 0, 1, 1}, {5, 0, 2, 7}, {{0, 0}, {0, 0, 0, 0}, {1, 0, 0, 1}});
  expect_gradients({0, 1, 2}, {1}, {5}, {{0, 0, 0}, {0}, {3}});
  expect_gradients({0}, {0, 1}, {1, kInfinity}, {{kInfinity}, {-kInfinity, 0}, {1, 0}});
  expect_gradients({0.25}, {0, 1}, {kInfinity, kInfinity}, {{0}, {0, 0}, {0.75, 0.25}});
  expect_gradients({-5, 5}, {-kInfinity, 0, kInfinity}, {1, 2, 3}, {{0, 0}, {0, 0, 0}, {0, 2, 0}});
}

TEST_CASE("a table that is out of order is an error in every mode", "[interpolation]") {
  const Tensor bad = tf::constant({0.0, 2.0, 1.0, 3.0});
  const Tensor x = tf::constant({0.5, 2.5});
  const auto interpolate = [&](const Tensor& xp) { return tf::interp(x, xp, xp); };
  const auto search = [&](const Tensor& xp) { return tf::searchsorted(xp, x); };
  expect_error([&] { return interpolate(bad); }, {"interp", "ascending", "element 2"});
  expect_error([&] { return tf::function(interpolate)(bad); }, {"interp", "element 2"});
  expect_error([&] { return tf::function(search)(bad); }, {"searchsorted", "element 2"});
  expect_error([&] { return tf::vmap(search)(tf::stack({tf::sort(bad), bad})); }, {"element 2 of row 1"});
  expect_error([&] { return search(tf::constant({kNan, 1.0})); }, {"element 1"});
  expect_error([&] { return interpolate(tf::constant({0.0, kNan})); }, {"NaN", "element 1"});

  const auto iterate = [&](const Tensor& count, const Tensor& xp) {
    return tf::for_loop(
        count, [&](const Tensor&, const Tensor& y) { return tf::interp(y, xp, xp); }, x);
  };
  expect_error([&] { return iterate(integer(1), bad); }, {"interp", "element 2"});
  expect_error([&] { return tf::function(iterate)(integer(1), bad); }, {"interp", "element 2"});
  expect_close(tf::function(iterate)(integer(0), bad), x);
}

TEST_CASE("eager code checks a long table once, and again when it has changed", "[interpolation]") {
  Tensor knots = tf::range(1000.0);
  CHECK(runs_of("SortedLength", [&] {
          for (int i = 0; i < 5; ++i) expect_values(tf::interp(i, knots, knots), {1.0 * i});
        }) == 1);
  knots = std::move(knots) * -1;
  expect_error([&] { return tf::interp(1, knots, knots); }, {"element 1"});

  const tf::Variable table(tf::range(1000.0));
  expect_values(tf::searchsorted(table, 2.5), {3});
  table.assign_sub(2 * tf::range(1000.0));
  expect_error([&] { return tf::searchsorted(table, 2.5); }, {"element 1"});
}

TEST_CASE("lookups refuse tables and values that do not fit", "[interpolation]") {
  const Tensor knots = tf::constant({0.0, 1.0});
  expect_error([&] { return tf::interp(0.5, knots, values({3})); }, {"interp", "[2]", "[3]"});
  expect_error([&] { return tf::interp(0.5, values({0}), values({0})); }, {"interp", "empty"});
  expect_error([&] { return tf::interp(1, ints({0, 1}), ints({0, 1})); }, {"interp", "int32"});
  expect_error([&] { return tf::interp(tf::constant(0.5F), knots, knots); }, {"interp", "float32", "float64"});
  expect_error([&] { return tf::interp(0.5, knots, knots, {.left = knots}); }, {"interp", "left", "[2]"});
  expect_error([&] { return tf::searchsorted(tf::constant(1.0), 1); }, {"searchsorted", "vector"});
  expect_error([&] { return tf::searchsorted(tf::zeros({2, 3}), tf::zeros({2})); }, {"[2, 3]", "[2]"});
  expect_error([&] { return tf::searchsorted(tf::zeros({2, 3}), tf::zeros({3, 1})); }, {"[2]", "[3]"});
  expect_error([&] { return tf::searchsorted(ints({0, 1}), 0.5); }, {"searchsorted", "0.5", "int32"});
}

TEST_CASE("interp works on a table of unknown length", "[interpolation]") {
  const tf::Graph graph;
  const auto building = graph.as_default();
  const Tensor xp = tf::placeholder(tf::float64, {-1});
  const Tensor fp = tf::placeholder(tf::float64, {-1});
  const Tensor y = tf::interp(tf::constant({0.5, kNan}), xp, fp);
  const auto eager = tf::init_scope();
  const auto run = [&](const Numbers& knots, const Numbers& heights) {
    return tf::Session(graph).run(y, {{xp, tf::constant(knots)}, {fp, tf::constant(heights)}});
  };
  expect_values(run({0, 2}, {0, 8}), {2, kNan});
  expect_values(run({0}, {8}), {8, 8});
  expect_error([&] { return run({0, 2}, {0, 8, 9}); }, {"interp", "2 and 3"});
  expect_error([&] { return run({}, {}); }, {"interp", "empty"});
}

TEST_CASE("a loop makes no whole gradient of a table of unknown length in each step", "[interpolation]") {
  const auto gradients = [](const Tensor& xp, const Tensor& fp) {
    const auto walk = [](const Tensors& table) {
      const auto step = [&](const Tensor& /*i*/, const Tensor& y) { return tf::interp(y, table[0], table[1]); };
      return tf::for_loop(10, step, tf::constant(0.5));
    };
    return tf::stack(tf::grad(walk)(Tensors{xp, fp}));
  };
  const auto of_any_length = tf::function(gradients, {.input_shapes = {{-1}, {-1}}});
  const Tensor xp = tf::range(1000.0);
  const Tensor fp = 1.5 * xp + 0.25;
  expect_close(of_any_length(xp, fp), gradients(xp, fp), 1e-12);
  CHECK(runs_of("GatherGrad", [&] { of_any_length(xp, fp); }) == 0);
}

TEST_CASE("a loop that looks up in a long table is one small program, with the check before it", "[interpolation]") {
  const Tensor xp = tf::range(100'000.0);
  const Tensor fp = xp + 0.25;
  const Tensor start = tf::constant(0.5);
  const auto walk = [](const Tensor& from, const auto& knots, const Tensor& heights) {
    const auto step = [&](const Tensor& /*i*/, const Tensor& y) {
      return tf::cond(
          y > 0, [&] { return tf::interp(y, knots, heights); }, [&] { return y; });
    };
    return tf::for_loop(
        10, [&](const Tensor& /*i*/, const Tensor& y) { return tf::for_loop(4, step, y); }, from);
  };
  const auto expect_one_loop = [&](const std::function<Tensor()>& code) {
    expect_values(code(), {10.5});
    const std::vector<std::string> kernels = kernels_run_by(code);
    CHECK(std::ranges::count(kernels, "SortedLength") == 1);
    CHECK(std::ranges::count(kernels, "Loop") == 1);
    CHECK(std::ranges::count(kernels, "SearchSorted") == 0);
  };
  expect_one_loop([&] { return walk(start, xp, fp); });
  const auto of_arguments = tf::function([&](const Tensor& y, const Tensor& knots) { return walk(y, knots, fp); });
  expect_one_loop([&] { return of_arguments(start, xp); });
  const tf::Variable variable(xp);
  const auto of_variable = tf::function([&](const Tensor& y) { return walk(y, variable, fp); });
  expect_one_loop([&] { return of_variable(start); });

  const Tensors gradients = tf::grad([&](const Tensors& at) { return walk(at[0], xp, at[1]); })(Tensors{start, fp});
  expect_values(gradients[0], {1});
  expect_values(tf::reduce_sum(gradients[1]), {40});
}

TEST_CASE("under vmap the examples share a table, or have their own", "[interpolation]") {
  // A copy of this table for each example would take 800 GB.
  const Tensor xp = tf::range(1'000'000.0);
  const Tensor x = values({100'000}, 0, 999'999);
  expect_close(tf::vmap([&](const Tensor& at) { return tf::interp(at, xp, 2 * xp); })(x), 2 * x, 1e-12);

  const Tensor tables = tf::constant({{0.0, 1.0}, {0.0, 4.0}});
  const auto in_each_table = [&](const Tensor& at) {
    return tf::vmap([&](const Tensor& knots) { return tf::interp(at, knots, tables(0)); })(tables);
  };
  expect_values(tf::vmap(in_each_table)(tf::constant({0.5, 2.0, 9.0})), {0.5, 0.125, 1, 0.5, 1, 1});
}
