// scan and for_loop against the plain C++ loop, and what their plans save and skip.
#include <map>

#include "test/support/plan_passes.hpp"
#include "test/transform/modes.hpp"

namespace {

using Cell = std::function<std::pair<Tensor, Tensor>(const Tensor& carry, const Tensor& x)>;
using Scanner = std::function<std::pair<Tensor, Tensor>(const Cell&, const Tensor& carry, const Tensor& xs)>;
using Program = std::function<Tensor(const Scanner&, const Tensor& x)>;

Scanner with_scan(const tf::ScanOptions& options) {
  return [=](const Cell& cell, const Tensor& carry, const Tensor& xs) { return tf::scan(cell, carry, xs, options); };
}

Scanner with_plain_loop(bool reverse) {
  return [=](const Cell& cell, Tensor carry, const Tensor& xs) {
    Tensors outputs = tf::unstack(xs);
    for (size_t i = 0; i < outputs.size(); ++i) {
      Tensor& slot = outputs[reverse ? outputs.size() - 1 - i : i];
      std::tie(carry, slot) = cell(carry, slot);
    }
    return std::pair(carry, tf::stack(outputs));
  };
}

void expect_scan_is_the_loop(const Program& program, const Tensor& x, const tf::ScanOptions& options = {}) {
  expect_like_plain_code([&](const Tensor& t) { return program(with_scan(options), t); },
                         [&](const Tensor& t) { return program(with_plain_loop(options.reverse), t); }, x);
}

Tensor noise() { return tf::random::uniform({}, {.minval = 0.5, .maxval = 1, .dtype = tf::float64}); }

Tensor repeat_while(const Unary& goes_on, const Unary& step, const Tensor& start) {
  return tf::while_loop([&](const Tensors& now) { return goes_on(now[0]); },
                        [&](const Tensors& now) { return Tensors{step(now[0])}; }, {start})[0];
}

/// Runs `step` eagerly, or traced.
void run_in_mode(bool traced, const std::function<void(const Tensor&)>& step, const Tensor& argument) {
  if (traced) {
    tf::function(step)(argument);
  } else {
    step(argument);
  }
}

}  // namespace

TEST_CASE("scan is the loop in either direction, with and without recomputation") {
  const tf::ScanOptions options{.reverse = GENERATE(false, true), .recompute = GENERATE(false, true)};
  CAPTURE(options.reverse, options.recompute);
  const Program program = [](const Scanner& scan, const Tensor& x) {
    const Tensor w = tf::matmul(x, x, {.transpose_a = true}) / 7;
    const Cell cell = [&](const Tensor& h, const Tensor& row) {
      return std::pair(tf::tanh(tf::linalg::matvec(w, h) + row * noise()), tf::nn::dropout(tf::exp(h) * row, 0.3));
    };
    const auto [last, outputs] = scan(cell, x(0), x);
    return outputs + last;
  };
  expect_scan_is_the_loop(program, sample({7, 3}, 1), options);
}

TEST_CASE("loops and branches inside a scan may draw, and differ in their iterations") {
  const Program program = [](const Scanner& scan, const Tensor& x) {
    const Cell cell = [&](const Tensor& h, const Tensor& value) {
      const Tensor shrunk = repeat_while([](const Tensor& t) { return t > 0.5; },
                                         [&](const Tensor& t) { return t * noise() * tf::cos(x(0)); }, 2 + h * value);
      const Tensor output = tf::cond(
          value > 0, [&] { return tf::sqrt(value) * noise(); }, [&] { return h; });
      return std::pair(shrunk, output);
    };
    const auto [last, outputs] = scan(cell, x(1), x);
    return outputs * last;
  };
  expect_scan_is_the_loop(program, sample({5}, 2));
}

TEST_CASE("scans nest, and a body may assign, read back and use a custom gradient") {
  const tf::Variable total(0.0);
  const auto halved_slope =
      tf::custom_gradient([](const Tensor& x) { return std::pair(x * x, [x](const Tensor& dy) { return dy * x; }); });
  const Program program = [&](const Scanner& scan, const Tensor& x) {
    total.assign(1.0);
    const Cell inner = [&](const Tensor& sum, const Tensor& value) {
      total += 0.25;
      return std::pair(tf::sin(sum + halved_slope(value) * total), sum);
    };
    const Cell outer = [&](const Tensor& sum, const Tensor& row) { return scan(inner, sum, row); };
    return scan(outer, tf::constant(0.5), x).second;
  };
  expect_scan_is_the_loop(program, sample({3, 2}, 3));
  expect_values(total, {2.5});
}

TEST_CASE("a zero from a where, or from a carry that nothing uses, meets no infinite slope") {
  const Tensor x = tf::constant({{1.0, -2.0}, {-3.0, 4.0}, {0.0, 0.0}});
  SECTION("inside one iteration") {
    const Cell cell = [](const Tensor& h, const Tensor& row) {
      return std::pair(h + tf::where(row > 0, tf::sqrt(row) * h, 0), h);
    };
    expect_scan_is_the_loop([&](const Scanner& scan, const Tensor& t) { return scan(cell, t(0), t).first; }, x);
  }
  SECTION("in the last carry") {
    const Cell cell = [](const Tensor& h, const Tensor& row) { return std::pair(tf::sqrt(tf::abs(row * h)), h); };
    expect_scan_is_the_loop([&](const Scanner& scan, const Tensor& t) { return scan(cell, t(0), t).second; }, x);
  }
  SECTION("in a capture and a carry") {
    const Program program = [](const Scanner& scan, const Tensor& t) {
      const Tensor root = tf::sqrt(t(0));
      const Cell cell = [&](const Tensor& h, const Tensor& row) {
        return std::pair(tf::log(t(1)) * row, tf::where(t(0) > 0, root * row, 1) * tf::where(t(1) > 0, h, 2));
      };
      return scan(cell, tf::log(t(1)), t).second;
    };
    expect_scan_is_the_loop(program, x);
  }
}

TEST_CASE("for_loop gives its index in the count's dtype, and may not iterate at all") {
  const auto weighted = [](const Tensor& x, const tf::Operand& count) {
    const auto add = [&](const Tensor& i, const Tensor& sum) {
      CHECK(i.dtype() == count.dtype());
      return tf::sin(sum) + x(i) * tf::cast(i + 1, tf::float64);
    };
    return tf::for_loop(count, add, x(0), {.recompute = count.dtype() == tf::int64});
  };
  const int count = GENERATE(-2, 0, 1, 5);
  CAPTURE(count);
  const Unary plain = [&](const Tensor& x) {
    Tensor sum = x(0);
    for (int i = 0; i < count; ++i) sum = tf::sin(sum) + x(i) * (i + 1);
    return sum;
  };
  const Tensor x = sample({5}, 4);
  expect_like_plain_code([&](const Tensor& t) { return weighted(t, count); }, plain, x);
  const tf::Variable unknown_count(int64_t{count});
  expect_like_plain_code([&](const Tensor& t) { return weighted(t, unknown_count); }, plain, x);
}

TEST_CASE("scan takes containers, variables and a length without xs") {
  const tf::Variable start(1.0);
  const std::map<std::string, Tensor> xs{{"a", tf::constant({1.0, 2.0})}, {"b", tf::constant({3, 4})}};
  const auto body = [](const Tensor& carry, const std::map<std::string, Tensor>& x) {
    return std::pair(carry + x.at("a"), std::tuple(x.at("b") * 2, Tensors{carry, tf::constant(true)}));
  };
  const auto [last, outputs] = tf::scan(body, start, xs);
  expect_values(last, {4});
  expect_values(std::get<0>(outputs), {6, 8});
  expect_values(std::get<1>(outputs)[0], {1, 2});
  expect_values(std::get<1>(outputs)[1], {1, 1});

  const auto swap = [](const Tensors& pair, const Tensors&) { return std::pair(Tensors{pair[1], pair[0]}, pair[0]); };
  expect_values(tf::scan(swap, {tf::constant(1), tf::constant(2)}, {}, {.length = 3}).second, {1, 2, 1});
}

TEST_CASE("bad loops are refused") {
  const auto keep = [](const Tensor& carry, const auto&) { return std::pair(carry, carry); };
  const Tensor zero = tf::constant(0.0);
  expect_error([&] { tf::scan(keep, zero, Tensors{tf::zeros({2}), tf::zeros({3})}); }, {"scan", "2", "3"});
  expect_error([&] { tf::scan(keep, zero, zero); }, {"scan", "scalar"});
  expect_error([&] { tf::scan(keep, zero, Tensors{}); }, {"scan", "length"});
  expect_error([&] { tf::scan(keep, zero, tf::zeros({2}), {.length = 3}); }, {"scan", "3", "[2]"});
  expect_error([&] { tf::scan(keep, zero, Tensors{}, {.length = -1}); }, {"scan", "-1"});

  const auto to_int = [](const Tensor& i, const Tensor&) { return i; };
  expect_error([&] { tf::for_loop(2, to_int, zero); }, {"for_loop", "float64", "int32"});
  expect_error([&] { tf::for_loop(2.0, to_int, zero); }, {"for_loop", "count"});
  expect_error([&] { tf::for_loop(2, [](const Tensor&, const Tensors&) { return Tensors(); }, {zero}); }, {"for_loop"});

  const auto positives = [](const Tensor& carry, const Tensor& x) {
    return std::pair(carry, tf::boolean_mask(x, x > 0));
  };
  expect_error([&] { tf::scan(positives, zero, tf::constant({{1, 1}, {1, -1}})); }, {"scan", "[2]", "[1]"});

  const auto both = tf::function(
      [&](const Tensor& a, const Tensor& b) {
        return tf::scan(keep, zero, Tensors{a, b}).second;
      },
      {.input_shapes = {{-1}, {-1}}});
  expect_error([&] { both(tf::zeros({2}), tf::zeros({3})); }, {"scan", "2", "3"});

  const tf::Variable counter(0);
  const auto counting = [&](const Tensor&, const Tensor& carry) {
    counter += 1;
    return carry;
  };
  expect_error([&] { tf::for_loop(4, counting, zero, {.recompute = true}); }, {"for_loop", "recompute"});
  expect_values(counter, {0});

  const auto making = [](const Tensor&, const Tensor& carry) { return carry + tf::Variable(1.0); };
  expect_error([&] { tf::for_loop(2, making, zero); }, {"for_loop", "variable"});
}

TEST_CASE("an error in an iteration names its op, and a body that never runs gives none") {
  const Tensor table = tf::constant({1.0, 2.0});
  const auto sum = tf::function([&](const Tensor& count) {
    return tf::for_loop(
        count,
        [&](const Tensor& i, const Tensor& total) { return total + table(i) + tf::gather(table, tf::constant(1)); },
        tf::constant(0.0));
  });
  expect_values(sum(tf::constant(2)), {7});
  expect_error([&] { sum(tf::constant(3)); }, {"Gather", "2"});

  const auto beyond = [&](const Tensor&, const Tensor& total) { return total + tf::gather(table, tf::constant(9)); };
  expect_values(tf::for_loop(0, beyond, tf::constant(5.0)), {5});
}

TEST_CASE("a table that a loop gathers from has a sparse gradient, and none if no iteration uses it") {
  const bool traced = GENERATE(false, true);
  const tf::Variable table(tf::ones({4, 2}, tf::float64));
  const tf::train::Momentum momentum({.learning_rate = 1, .momentum = 0.5});
  const auto step = [&](const Tensor& ids) {
    const auto add = [&](const Tensor& sum, const Tensor& id) {
      const auto with_row = [&] { return sum + tf::reduce_sum(tf::gather(table, id)); };
      return std::pair(tf::cond(id >= 0, with_row, [&] { return sum; }), Tensors{});
    };
    const auto loss = [&] { return tf::scan(add, tf::constant(0.0), ids).first; };
    momentum.minimize(loss, {table});
  };
  run_in_mode(traced, step, tf::constant({0, -1, 3, 3}));
  expect_values(table, {0, 0, 1, 1, 1, 1, -1, -1});
  // A dense gradient, or a row of padding, would let the momentum move rows 0 and 3 again.
  run_in_mode(traced, step, tf::constant({-1, 1}));
  expect_values(table, {0, 0, 0, 0, 1, 1, -1, -1});

  tf::GradientTape tape;
  const Tensor unchanged = tf::for_loop(
      0, [&](const Tensor&, const Tensor& x) { return x * table; }, tf::ones_like(table));
  CHECK_FALSE(tape.gradient(unchanged, {table})[0].connected());
}

TEST_CASE("a body is traced once, and a million iterations are differentiated in linear memory") {
  constexpr int kLength = 1'000'000;
  int calls = 0;
  const auto add = [&](const Tensor& sum, const Tensor& x) {
    ++calls;
    return std::pair(sum + x * x, Tensors{});
  };
  const Tensor xs = tf::ones({kLength}, tf::float64);
  Tensor slope;
  const int64_t peak = peak_bytes_of(
      [&] { slope = tf::grad([&](const Tensor& x) { return tf::scan(add, tf::constant(0.0), x).first; })(xs); });
  expect_values(tf::reduce_sum(slope), {2.0 * kLength});
  CHECK(calls == 1);
  CHECK(peak < 3 * 8 * kLength);
}

TEST_CASE("recomputing in segments keeps far fewer carries") {
  const bool traced = GENERATE(false, true);
  const Tensor start = sample({1000}, 1);
  const auto peak_with = [&](const tf::ForLoopOptions& options) {
    const auto step = [](const Tensor&, const Tensor& h) { return tf::tanh(h * h + noise()); };
    Unary slope = tf::grad([&](const Tensor& h) { return tf::for_loop(900, step, h, options); });
    if (traced) slope = tf::function(slope);
    return peak_bytes_of([&] { slope(start); });
  };
  CHECK(8 * peak_with({.recompute = true}) < peak_with({}));
}

TEST_CASE("what does not change is computed once, and the backward pass repeats no product") {
  const tf::Variable w(sample({40, 40}, 1) / 40);
  const auto cell = [&](const Tensor&, const Tensor& h) { return tf::tanh(tf::matmul(h, tf::exp(w))); };
  const auto step = tf::function([&](const Tensor& h) {
    tf::GradientTape tape;
    return tape.gradient(tf::for_loop(10, cell, h), w);
  });
  const auto run = [&] { step(sample({32, 40}, 2)); };
  CHECK(count_ops("ReadVariableOp", run).traced == 1);
  CHECK(count_ops("Exp", run).traced == 2);
  CHECK(count_ops("PackWeight", run).traced <= 2);
  CHECK(count_ops("MatMul", run).traced == 30);
  CHECK(count_ops("MatMul", run).eager == 0);
}

TEST_CASE("gradients of while_loop, cond and recompute_grad run as plans, and not at all if unused") {
  const WithoutSmallPrograms each_op_shows;
  const tf::Variable w(0.5);
  const Unary step = [&](const Tensor& x) { return tf::sin(x) * w + 1; };
  const Unary wrappers[] = {
      [&](const Tensor& x) { return repeat_while([](const Tensor& t) { return t < 1.4; }, step, x); },
      [&](const Tensor& x) {
        return tf::cond(
            x < 1, [&] { return step(x); }, [&] { return x; });
      },
      tf::recompute_grad(step),
  };
  const Tensor x = tf::constant(0.1);
  for (const Unary& f : wrappers) {
    const auto used = tf::function(tf::grad(f));
    const OpCount cosines = count_ops("Cos", [&] { used(x); });
    CHECK(cosines.traced > 0);
    CHECK(cosines.eager == 0);
    const auto unused = tf::function([&](const Tensor& t) { return tf::value_and_grad(f)(t).first; });
    CHECK(count_ops("Cos", [&] { unused(x); }).traced == 0);
  }
}

TEST_CASE("jvp of a scan runs no loop for its dummy seeds") {
  const auto cell = [](const Tensor& h, const Tensor& x) { return std::pair(tf::tanh(tf::sin(h) * x), h); };
  const auto f = [&](const Tensor& x) { return tf::scan(cell, x(0), x).second; };
  const auto tangent = tf::function([&](const Tensor& x) { return tf::jvp(f, x, x).second; });
  const Tensor x = sample({5000, 2}, 1);
  CHECK(count_ops("FloorMod", [&] { tangent(x); }).traced == 0);
  const Tensor few = x(tf::Slice{0, 4});
  expect_close(tangent(few), (f(few * (1 + 1e-6)) - f(few * (1 - 1e-6))) / 2e-6);
}

TEST_CASE("under run_functions_eagerly a loop is plain C++, and under check_numerics it names the op") {
  std::vector<double> seen;
  const auto note = [&](const Tensor& sum, const Tensor& x) {
    seen.push_back(x.item<double>());
    return std::pair(sum + x, sum);
  };
  tf::run_functions_eagerly(true);
  const Tensor before = tf::scan(note, tf::constant(0.0), tf::constant({1.0, 2.0}), {.reverse = true}).second;
  tf::run_functions_eagerly(false);
  expect_values(before, {2, 0});
  CHECK(seen == std::vector{2.0, 1.0});

  const auto checking = tf::check_numerics();
  const auto roots = [](const Tensor& sum, const Tensor& x) { return std::pair(sum + tf::sqrt(x), sum); };
  const auto total = [&](const Tensor& xs) { return tf::scan(roots, tf::constant(0.0), xs).first; };
  expect_values(tf::grad(total)(tf::constant({1.0, 4.0})), {0.5, 0.25});
  expect_error([&] { total(tf::constant({1.0, -1.0})); }, {"Sqrt", "NaN"});
}

TEST_CASE("a loop frees its body and its plans, whether it is a small program or not") {
  const Tensor x = sample({50, GENERATE(1, 100, 5000)}, 1);
  const auto f = [](const Tensor& xs) {
    const auto cell = [](const Tensor& h, const Tensor& next) { return std::pair(tf::tanh(0.5 * h + next), h); };
    return tf::reduce_sum(tf::scan(cell, xs(0), xs).first);
  };
  const auto run_in_all_modes = [&] {
    f(x);
    tf::grad(f)(x);
    tf::jvp(f, x, x);
    tf::function(tf::grad(f))(x);
  };
  run_in_all_modes();
  const size_t before = tf::memory_stats().live_bytes;
  run_in_all_modes();
  CHECK(tf::memory_stats().live_bytes == before);
}
