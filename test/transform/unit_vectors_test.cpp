// The two shortcuts that a Jacobian takes because its seeds are unit vectors.
#include "test/transform/modes.hpp"

namespace {

constexpr int64_t kPoints = 600;  // Enough rows for the columns to be computed one by one.

/// One `jvp` for each element of a vector, which for tall Jacobians is far less work than a gradient for each row.
Unary column_by_column(const Unary& f) {
  return [f](const Tensor& x) {
    Tensors columns;
    for (const Tensor& unit : tf::unstack(tf::eye(x.size(), x.dtype()))) columns.push_back(tf::jvp(f, x, unit).second);
    return tf::stack(columns, -1);
  };
}

/// A sum of terms, each of which has its own element of `p` as a parameter.
Tensor sum_of_waves(const Tensor& p, const Tensor& t) {
  Tensor sum = t;
  for (const Tensor& frequency : tf::unstack(p, -1)) sum = tf::tanh(tf::expand_dims(frequency, -1) * t) - sum;
  return sum;
}

}  // namespace

TEST_CASE("the product of a matrix with a unit vector is a row or a column of the matrix") {
  const bool transpose_a = GENERATE(false, true);
  const bool transpose_b = GENERATE(false, true);
  const bool vector_is_left = GENERATE(false, true);
  const int64_t results = GENERATE(2, 5);  // Fewer and more than the 3 arguments, for reverse and forward mode.
  CAPTURE(transpose_a, transpose_b, vector_is_left, results);
  const Unary f = [&](const Tensor& x) {
    const Tensor matrix = sample({results, 3}, 1);
    const Tensor a = vector_is_left ? tf::expand_dims(x, 0) : matrix;
    const Tensor b = vector_is_left ? tf::transpose(matrix) : tf::expand_dims(x, 1);
    const auto stored = [](const Tensor& operand, bool transposed) {
      if (!transposed) return operand;
      const tf::Shape shape = operand.shape();
      return shape[0] == 1 || shape[1] == 1 ? tf::reshape(operand, {shape[1], shape[0]}) : tf::transpose(operand);
    };
    return tf::matmul(stored(a, transpose_a), stored(b, transpose_b), {transpose_a, transpose_b});
  };
  const Tensor x = sample({3}, 2);
  expect_close(tf::function(tf::jacobian(f))(x), row_by_row(f)(x), 1e-12);
  CHECK(count_ops("MatMul", [&] { tf::function(tf::jacobian(f))(x); }).traced == 0);
}

TEST_CASE("a selected matrix keeps its derivatives, and an outer product selects nothing") {
  const Tensor w = sample({5, 3}, 1);
  const Unary selected = [&](const Tensor& x) {
    return tf::jacobian([&](const Tensor& v) { return tf::linalg::matvec(tf::sin(w * x), v); })(sample({3}, 2));
  };
  expect_like_plain_code(
      selected, [&](const Tensor& x) { return tf::sin(w * x); }, sample({3}, 3));

  const Unary outer = [&](const Tensor& x) { return tf::sin(tf::matmul(tf::reshape(x, {3, 1}), sample({1, 4}, 4))); };
  expect_like_plain_code(tf::jacobian(outer), row_by_row(outer), sample({3}, 3), /*order=*/1);
}

TEST_CASE("each column of a sum of terms computes only its own term") {
  const Tensor t = sample({kPoints}, 1);
  const auto jacobian = tf::function(tf::jacobian([&](const Tensor& p) { return sum_of_waves(p, t); }));
  const Tensor p = sample({8}, 2);
  jacobian(p);

  tf::Profiler profiler;
  jacobian(p);
  profiler.stop();
  for (const tf::ProfileEntry& entry : profiler.entries()) {
    INFO(entry.op << " of " << entry.inputs);
    CHECK(entry.inputs.find("[8, 600]") == std::string::npos);
  }
}

TEST_CASE("columns that leave out zeros equal those that do not") {
  const Tensor t = sample({kPoints}, 1);
  const Tensor w = sample({kPoints, 2}, 2);
  const std::vector<Unary> parts = {
      [&](const Tensor& q) {
        return tf::concat({q(0) * t(tf::Slice{0, 100}), q(1) + t(tf::Slice{100})}, 0);
      },
      [&](const Tensor& q) {
        return tf::reshape(tf::stack({q(0) * t, t, tf::exp(q(1) * t)}), {3, -1})(2);
      },
      [&](const Tensor& q) { return tf::where(t > 0, tf::sqrt(t * q(0) * q(0)), q(1)); },
      [&](const Tensor& q) { return tf::reduce_mean(tf::exp(q(0) * t)) * t - tf::reduce_max(q); },
      [&](const Tensor& q) { return tf::cumsum(tf::linalg::matvec(w, q * q)); },
      [&](const Tensor& q) {
        return tf::cond(
            q(0) > 0, [&] { return q(1) * t; }, [&] { return q(0) * t; });
      },
  };
  const size_t part = GENERATE(range(0, 6));
  CAPTURE(part);
  const Unary f = [&](const Tensor& x) {
    const Tensor p = tf::ensure_shape(x, {8});
    return sum_of_waves(p(tf::Slice{2}), t) + parts[part](p(tf::Slice{0, 2}));
  };
  const Unary jacobian = [&](const Tensor& x) { return tf::jacobian(f)(tf::ensure_shape(x, {8})); };
  expect_like_plain_code(jacobian, column_by_column(f), sample({8}, 3), /*order=*/part == 2 ? 2 : 1);
}

TEST_CASE("columns that leave out zeros serve several sources and batch_jacobian") {
  const Tensor t = sample({kPoints}, 1);
  const auto f = [&](const Tensor& p, const Tensor& offset) { return sum_of_waves(p, t) + tf::square(offset); };
  const auto jacobians = [&](const Tensor& p, const Tensor& offset) {
    tf::GradientTape tape;
    tape.watch({p, offset});
    return tape.batch_jacobian(f(p, offset), {p, offset, p});
  };
  const Tensor p = sample({2, 6}, 2);
  const Tensor offset = sample({2, 1}, 3);
  const Tensors got = GENERATE(false, true) ? tf::function(jacobians)(p, offset) : jacobians(p, offset);

  const Tensor by_p = looped(column_by_column([&](const Tensor& row) { return sum_of_waves(row, t); }))(p);
  expect_close(got[0], by_p, 1e-12);
  expect_close(got[1], tf::broadcast_to(2 * tf::expand_dims(offset, 1), {2, kPoints, 1}), 1e-12);
  expect_close(got[2], by_p, 1e-12);
}
