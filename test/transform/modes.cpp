#include "test/transform/modes.hpp"

namespace {

Unary slope_of(const Unary& f) {
  return tf::grad([f](const Tensor& x) { return tf::sin(f(x)); });
}

Unary traced_for_any_length(const Unary& f, tf::Shape shape) {
  if (shape.rank() > 0) shape.set(0, -1);
  return tf::function(f, {.input_shapes = {shape}});
}

}  // namespace

void expect_like_plain_code(const Unary& transformed, const Unary& plain, const Tensor& x, int order) {
  Unary got = transformed;
  Unary under_tapes = tf::function(transformed);
  Unary want = plain;
  for (int derivative = 0; derivative <= order; ++derivative) {
    CAPTURE(derivative);
    tf::random::set_seed(5);
    const Tensor expected = want(x);
    const uint64_t draws = tf::random::get_state().draws;
    REQUIRE(tf::reduce_all(tf::is_finite(expected)).item<bool>());

    const auto check = [&](const char* mode, const Unary& f) {
      INFO(mode);
      tf::random::set_seed(5);
      expect_close(f(x), expected, 1e-9);
      CHECK(tf::random::get_state().draws == draws);
    };
    check("eager", got);
    check("traced", tf::function(got));
    check("traced, under tapes", under_tapes);
    check("traced for any length", traced_for_any_length(got, x.shape()));

    got = slope_of(got);
    under_tapes = slope_of(under_tapes);
    want = slope_of(want);
  }
}

Unary looped(const Unary& f) {
  return [f](const Tensor& x) {
    Tensors results;
    for (const Tensor& example : tf::unstack(x)) results.push_back(f(example));
    return tf::stack(results);
  };
}

Unary row_by_row(const Unary& f) {
  return [f](const Tensor& x) {
    tf::GradientTape tape({.persistent = true});
    tape.watch(x);
    const Tensor y = f(x);
    Tensors rows;
    for (const Tensor& element : tf::unstack(tf::reshape(y, -1))) {
      rows.push_back(tape.gradient(element, x, {.unconnected = tf::Unconnected::zero}));
    }
    return tf::reshape(tf::stack(rows), tf::concat({tf::shape(y), tf::shape(x)}, 0));
  };
}

OpCount count_ops(std::string_view name, const std::function<void()>& code) {
  tf::Profiler profiler;
  code();
  profiler.stop();
  OpCount count;
  for (const tf::ProfileEntry& entry : profiler.entries()) {
    if (entry.op.find(name) == std::string::npos) continue;
    int64_t& calls = entry.traced ? count.traced : count.eager;
    calls += entry.calls;
  }
  return count;
}

int64_t peak_bytes_of(const std::function<void()>& code) {
  tf::reset_peak_memory();
  const size_t before = tf::memory_stats().live_bytes;
  code();
  return static_cast<int64_t>(tf::memory_stats().peak_bytes - before);
}
