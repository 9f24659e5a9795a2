// Each algorithm splits its matrices into blocks until they are small, so that nearly all its arithmetic is in `gemm`.
// Unlike LAPACK, that needs no transposed copies and no lock, and runs on the vectors that Highway chose.
//
// The algorithms subtract products from what is left of their input, but `gemm` can only add them. So each starts from
// the negated input, and overwrites that with the result. The sign is turned back by subtracting from zero, since
// negating would turn zeros into -0.
#include "kernels/linalg/triangular.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/linalg/substitution.hpp"
#include "kernels/product/gemm.hpp"
#include "kernels/runtime/parallel.hpp"
#include "kernels/runtime/scratch.hpp"

namespace tapeflow::kernels {
namespace {

// Up to these orders, plain loops are faster than splitting a matrix.
constexpr int64_t kSmallSolve = 16;
constexpr int64_t kSmallFactor = 8;

// Part of a row-major matrix.
template <class T>
struct Block {
  T* values;
  int64_t stride;

  T& operator()(int64_t row, int64_t column) const { return values[row * stride + column]; }
  Block from(int64_t row, int64_t column) const { return {&(*this)(row, column), stride}; }
};

// A block that is only read, as it is stored or transposed.
template <class T>
struct Operand {
  const T* values;
  int64_t stride;
  bool is_transposed = false;

  int64_t row_stride() const { return is_transposed ? 1 : stride; }
  int64_t column_stride() const { return is_transposed ? stride : 1; }
  Operand from(int64_t row, int64_t column) const {
    return {values + row * row_stride() + column * column_stride(), stride, is_transposed};
  }
  Operand transposed() const { return {values, stride, !is_transposed}; }
};

template <class T>
Operand<T> operand(const Block<T>& block) {
  return {block.values, block.stride};
}

// c[m, n] += a[m, k] * b[k, n].
template <class T>
void add_product(int64_t m, int64_t n, int64_t k, const Operand<T>& a, const Operand<T>& b, const Block<T>& c) {
  const Gemm shape = {.m = m,
                      .n = n,
                      .k = k,
                      .transpose_a = a.is_transposed,
                      .transpose_b = b.is_transposed,
                      .a_stride = a.stride,
                      .b_stride = b.stride,
                      .c_stride = c.stride};
  gemm(shape, a.values, b.values, c.values, {.addend = c.values, .addend_stride = c.stride});
}

// Copies a block of `rows` by `columns` values to its transpose.
template <class T>
void transpose(int64_t rows, int64_t columns, const Block<T>& from, const Block<T>& to) {
  constexpr int64_t kRowsAtOnce = 8;  // Few enough to stay in the cache even if they all fall in one of its sets.
  int64_t first = 0;
  for (; first + kRowsAtOnce <= rows; first += kRowsAtOnce) {
    for (int64_t j = 0; j < columns; ++j) {
#pragma GCC unroll 8
      for (int64_t i = 0; i < kRowsAtOnce; ++i) to(j, first + i) = from(first + i, j);
    }
  }
  for (int64_t i = first; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j) to(j, i) = from(i, j);
  }
}

template <class T>
void scale(const T* from, int64_t count, T factor, T* to) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) to[i] = factor * from[i];
}

int64_t round_up(int64_t count, int64_t multiple) { return (count + multiple - 1) / multiple * multiple; }

// Solves A X + R = 0 for a triangular A of order n. `x` holds R, which has `columns` columns.
template <class T>
void solve_left(int64_t n, int64_t columns, const Operand<T>& a, bool is_lower, const Block<T>& x) {
  if (n <= kSmallSolve) {
    const int64_t start = is_lower ? 0 : n - 1;
    const int64_t step = is_lower ? 1 : -1;
    substitute<T>({.order = n,
                   .lower = a.from(start, start).values,
                   .row_stride = step * a.row_stride(),
                   .column_stride = step * a.column_stride(),
                   .x = &x(start, 0),
                   .x_stride = step * x.stride,
                   .columns = columns});
    return;
  }

  const int64_t top = round_up(n / 2, kSmallSolve / 2);
  const int64_t bottom = n - top;
  const Block<T> x_bottom = x.from(top, 0);
  if (is_lower) {
    solve_left(top, columns, a, is_lower, x);
    add_product(bottom, columns, top, a.from(top, 0), operand(x), x_bottom);
    solve_left(bottom, columns, a.from(top, top), is_lower, x_bottom);
  } else {
    solve_left(bottom, columns, a.from(top, top), is_lower, x_bottom);
    add_product(top, columns, bottom, a.from(0, top), operand(x_bottom), x);
    solve_left(top, columns, a, is_lower, x);
  }
}

// Solves X A + R = 0, where R has `rows` rows. Substitution works on whole rows, so this solves the transposed system,
// a few rows of X at a time.
template <class T>
void solve_right(int64_t rows, int64_t n, const Operand<T>& a, bool is_lower, const Block<T>& x) {
  constexpr int64_t kRowsAtOnce = 64;
  const int64_t groups = (rows + kRowsAtOnce - 1) / kRowsAtOnce;
  constexpr int64_t kMultiplyAddsPerUnit = 8;
  parallel_for(groups, kRowsAtOnce * n * n / 2 / kMultiplyAddsPerUnit, [&](int64_t begin, int64_t end) {
    const Scratch<T> scratch(n * kRowsAtOnce);
    const Block<T> transposed = {scratch.data(), kRowsAtOnce};
    for (int64_t group = begin; group < end; ++group) {
      const Block<T> part = x.from(group * kRowsAtOnce, 0);
      const int64_t count = std::min(kRowsAtOnce, rows - group * kRowsAtOnce);
      transpose(count, n, part, transposed);
      solve_left(n, count, a.transposed(), !is_lower, transposed);
      transpose(n, count, transposed, part);
    }
  });
}

// How many columns the factorisation and its gradient take at a time. Each computes both triangles of a diagonal block
// but needs one, and blocks of about an eighth of the matrix keep that waste small.
int64_t panel_width(int64_t n) {
  constexpr int64_t kWidest = 128;
  return std::min(round_up(n / 8, n > 2 * kSmallSolve ? kSmallSolve : kSmallFactor), kWidest);
}

template <class T>
bool factor_small(int64_t n, const Block<T>& l) {
  for (int64_t j = 0; j < n; ++j) {
    T pivot = -l(j, j);
    for (int64_t k = 0; k < j; ++k) pivot -= l(j, k) * l(j, k);
    // NaN or infinity anywhere in a row of the input ends up in that row's pivot.
    if (pivot <= 0 || !std::isfinite(pivot)) return false;
    const T diagonal = std::sqrt(pivot);
    l(j, j) = diagonal;

    for (int64_t i = j + 1; i < n; ++i) {
      T rest = 0 - l(i, j);
      for (int64_t k = 0; k < j; ++k) rest -= l(i, k) * l(j, k);
      l(i, j) = rest / diagonal;
    }
  }
  return true;
}

// Overwrites the lower triangle of -A with L, from left to right, and leaves partial sums above the diagonal. Returns
// whether A is positive definite.
template <class T>
bool factor(int64_t n, const Block<T>& l) {
  if (n <= kSmallFactor) return factor_small(n, l);

  const int64_t most_columns = panel_width(n);
  for (int64_t first = 0; first < n; first += most_columns) {
    const int64_t width = std::min(most_columns, n - first);
    const int64_t end = first + width;
    const Block<T> diagonal = l.from(first, first);
    const Operand<T> finished = operand(l.from(first, 0));
    if (first > 0) add_product(n - first, width, first, finished, finished.transposed(), diagonal);
    if (!factor(width, diagonal)) return false;
    if (end < n) solve_right(n - end, width, operand(diagonal).transposed(), /*is_lower=*/false, l.from(end, first));
  }
  return true;
}

// For A = L L^T and a symmetric gradient G with respect to A, the gradient with respect to L is the lower triangle of
// 2 G L. So with R as minus half of that, G solves G L + R = 0 on and below the diagonal. In blocks:
//
//   G22 L22 + R22 = 0,   G21 L11 + (G22 L21 + R21) = 0,   G11 L11 + (G21^T L21 + R11) = 0.
//
// Solving these in turn takes 2/3 n^3 operations. The closed form with two triangular solves takes 4 n^3.

template <class T>
void solve_for_small_gradient(int64_t n, const Operand<T>& lower, const Block<T>& g) {
  const Block<const T> l = {lower.values, lower.stride};
  for (int64_t j = n - 1; j >= 0; --j) {
    for (int64_t i = n - 1; i >= j; --i) {
      T rest = 0 - g(i, j);
      for (int64_t k = j + 1; k < n; ++k) rest -= g(i, k) * l(k, j);
      g(i, j) = rest / l(j, j);
      g(j, i) = g(i, j);
    }
  }
}

// Overwrites the lower triangle of R with all of G, from right to left.
template <class T>
void solve_for_gradient(int64_t n, const Operand<T>& l, const Block<T>& g) {
  if (n <= kSmallFactor) {
    solve_for_small_gradient(n, l, g);
    return;
  }

  const int64_t most_columns = panel_width(n);
  for (int64_t first = round_up(n, most_columns) - most_columns; first >= 0; first -= most_columns) {
    const int64_t width = std::min(most_columns, n - first);
    const int64_t end = first + width;
    const Operand<T> l11 = l.from(first, first);
    const Block<T> g11 = g.from(first, first);
    if (end < n) {
      const int64_t rows = n - end;
      const Operand<T> l21 = l.from(end, first);
      const Block<T> g21 = g.from(end, first);
      const Block<T> g12 = g.from(first, end);
      add_product(rows, width, rows, operand(g.from(end, end)), l21, g21);
      solve_right(rows, width, l11, /*is_lower=*/true, g21);
      transpose(rows, width, g21, g12);
      add_product(width, width, rows, operand(g12), l21, g11);
    }
    solve_for_gradient(width, l11, g11);
  }
}

// Sets the lower triangle of `to` to `factor` times that of `from`, and the rest to zero.
template <class T>
void scale_lower_triangle(const T* from, int64_t n, T factor, T* to) {
  std::fill_n(to, n * n, T{0});
  for (int64_t i = 0; i < n; ++i) scale(from + i * n, i + 1, factor, to + i * n);
}

template <class T>
void check_diagonal(const Matrices& shape, int64_t index, const T* matrix) {
  for (int64_t i = 0; i < shape.rows; ++i) {
    if (matrix[i * shape.rows + i] == 0) refuse_matrix(shape, index, kZeroOnDiagonal);
  }
}

// Calls `body(index)` for each matrix. A batch is split among the threads, and a single matrix leaves them to `gemm`.
template <class Body>
void for_each_matrix(const Matrices& shape, const Body& body) {
  constexpr int64_t kCostOfCall = 128;
  constexpr int64_t kCostOfElement = 8;
  const int64_t cost = kCostOfCall + shape.rows * shape.columns * (kCostOfElement + shape.rows / 8);
  parallel_for(shape.count, cost, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) body(index);
  });
}

}  // namespace

template <class T>
void Triangular<T>::solve(const Matrices& shape, const BatchPairs& pairs, bool lower, bool transpose, const T* a,
                          const T* rhs, T* x) {
  const int64_t n = shape.rows;
  const int64_t size = n * shape.columns;
  for_each_matrix(shape, [&](int64_t index) {
    const auto [a_index, rhs_index] = pairs[index];
    const Operand<T> matrix = {a + a_index * n * n, n, transpose};
    check_diagonal(shape, a_index, matrix.values);
    const Block<T> solution = {x + index * size, shape.columns};
    scale(rhs + rhs_index * size, size, T{-1}, solution.values);
    solve_left(n, shape.columns, matrix, /*is_lower=*/lower != transpose, solution);
  });
}

template <class T>
void Triangular<T>::cholesky(const Matrices& shape, const T* a, T* lower) {
  const int64_t n = shape.rows;
  for_each_matrix(shape, [&](int64_t index) {
    const Block<T> l = {lower + index * n * n, n};
    scale_lower_triangle(a + index * n * n, n, T{-1}, l.values);
    if (!factor(n, l)) {
      for (int64_t i = 0; i < n; ++i) std::fill_n(&l(i, 0), i + 1, std::numeric_limits<T>::quiet_NaN());
    }
    if (n <= kSmallFactor) return;

    // Only the diagonal blocks have partial sums above the diagonal.
    const int64_t width = panel_width(n);
    for (int64_t i = 0; i + 1 < n; ++i) std::fill_n(&l(i, i + 1), std::min(width, n - i - 1), T{0});
  });
}

template <class T>
void Triangular<T>::cholesky_gradient(const Matrices& shape, const T* lower, const T* lower_gradient, T* gradient) {
  const int64_t n = shape.rows;
  for_each_matrix(shape, [&](int64_t index) {
    const int64_t offset = index * n * n;
    check_diagonal(shape, index, lower + offset);
    scale_lower_triangle(lower_gradient + offset, n, T{-0.5}, gradient + offset);
    solve_for_gradient<T>(n, {lower + offset, n}, {gradient + offset, n});
  });
}

template struct Triangular<float>;
template struct Triangular<double>;

}  // namespace tapeflow::kernels
