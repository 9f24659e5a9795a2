// Softmax, normalisation and attention against plain float64 loops, on every instruction set.
#include <algorithm>
#include <cmath>
#include <limits>
#include <memory>
#include <vector>

#include "kernels/nn/attention.hpp"
#include "kernels/nn/normalization.hpp"
#include "kernels/nn/softmax.hpp"
#include "test/kernels/elementwise/exact_values.hpp"
#include "test/support/catch.hpp"

namespace {

namespace kernels = tapeflow::kernels;
using Exact = std::vector<double>;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

template <class T>
std::vector<T> samples(int64_t count, unsigned seed, T offset = 0) {
  std::vector<T> values = exact_values<T>(count, seed);
  for (T& value : values) value = value / 4 + offset;
  return values;
}

// Whether every value is close, relative to the largest that is expected.
template <class T>
bool close(const std::vector<T>& got, const Exact& want) {
  double size = 1;
  for (const double value : want) size = std::isfinite(value) ? std::max(size, std::abs(value)) : size;
  const double tolerance = 64 * std::numeric_limits<T>::epsilon() * size;
  return std::equal(got.begin(), got.end(), want.begin(), want.end(),
                    [=](T a, double b) { return a == b || std::abs(a - b) <= tolerance; });
}

struct Normalized {
  Exact y, x_slope, gain_slope, bias_slope;
};

// Normalises each row, or each column.
template <class T>
Normalized normalize(const kernels::Normalization& shape, bool rows, const std::vector<T>& x,
                     const std::vector<T>& gain, const std::vector<T>& upstream) {
  Normalized out = {Exact(x.size()), Exact(x.size()), Exact(gain.size()), Exact(gain.size())};
  const int64_t width = shape.columns, count = rows ? width : shape.rows;
  for (int64_t line = 0; line < (rows ? shape.rows : width); ++line) {
    const auto place = [&](int64_t i) { return rows ? line * width + i : i * width + line; };
    const auto average = [&](const auto& term) {
      long double sum = 0;
      for (int64_t i = 0; i < count; ++i) sum += term(place(i));
      return static_cast<double>(sum / count);
    };
    const double mean = average([&](int64_t p) { return x[p]; });
    const double scale =
        1 / std::sqrt(average([&](int64_t p) { return (x[p] - mean) * (x[p] - mean); }) + shape.epsilon);
    const double level = average([&](int64_t p) { return upstream[p] * gain[p % width]; });
    const double tilt = average([&](int64_t p) { return upstream[p] * gain[p % width] * (x[p] - mean) * scale; });
    for (int64_t i = 0; i < count; ++i) {
      const int64_t p = place(i), column = p % width;
      const double normal = (x[p] - mean) * scale;
      out.y[p] = normal * gain[column] + gain[column];
      out.x_slope[p] = (upstream[p] * gain[column] - level - normal * tilt) * scale;
      out.gain_slope[column] += upstream[p] * normal;
      out.bias_slope[column] += upstream[p];
    }
  }
  return out;
}

struct Attended {
  Exact out, query_slope, key_slope, value_slope;
};

template <class T>
Attended attend_plainly(const kernels::Attention& s, const kernels::AttentionInputs<T>& in, const T* upstream) {
  const int64_t depth = s.depth, width = s.value_depth;
  Attended r = {Exact(s.batches * s.queries * width), Exact(s.batches * s.queries * depth),
                Exact(s.batches * s.keys * depth), Exact(s.batches * s.keys * width)};
  for (int64_t q = 0; q < s.batches * s.queries; ++q) {
    const int64_t first = q / s.queries * s.keys;
    Exact weights(s.keys), slopes(s.keys);
    double total = 0, expected = 0;
    for (int64_t j = 0; j < s.keys; ++j) {
      if ((s.causal && j > q % s.queries) || (in.mask != nullptr && !in.mask[q * s.keys + j])) continue;
      double score = 0;
      for (int64_t d = 0; d < depth; ++d) score += in.query[q * depth + d] * in.key[(first + j) * depth + d];
      for (int64_t d = 0; d < width; ++d) slopes[j] += upstream[q * width + d] * in.value[(first + j) * width + d];
      total += weights[j] = std::exp(score * s.scale);
      expected += weights[j] * slopes[j];
    }
    for (int64_t j = 0; j < s.keys && total > 0; ++j) {
      const double weight = weights[j] / total, slope = weight * (slopes[j] - expected / total) * s.scale;
      for (int64_t d = 0; d < width; ++d) {
        r.out[q * width + d] += weight * in.value[(first + j) * width + d];
        r.value_slope[(first + j) * width + d] += weight * upstream[q * width + d];
      }
      for (int64_t d = 0; d < depth; ++d) {
        r.query_slope[q * depth + d] += slope * in.key[(first + j) * depth + d];
        r.key_slope[(first + j) * depth + d] += slope * in.query[q * depth + d];
      }
    }
  }
  return r;
}

}  // namespace

TEMPLATE_TEST_CASE("softmax and cross-entropy, with large and masked logits", "", float, double) {
  using T = TestType;
  const int64_t rows = 131, columns = GENERATE(2, 10, 16, 97);
  CAPTURE(columns);
  auto logits = samples<T>(rows * columns, 1, 1000);
  logits[1] = -kInfinity;
  const auto upstream = samples<T>(rows * columns, 2);
  std::vector<int32_t> classes(rows);
  std::vector<T> labels(logits.size());
  Exact logs(logits.size()), shares = logs, slopes = logs, pulled = logs, losses(rows);
  for (int64_t r = 0, first = 0; r < rows; ++r, first += columns) {
    classes[r] = static_cast<int32_t>(r % columns);
    labels[first + classes[r]] = 1;
    double total = 0, expected = 0;
    for (int64_t i = first; i < first + columns; ++i) total += std::exp(logits[i] - 1000.0);
    for (int64_t i = first; i < first + columns; ++i) {
      logs[i] = logits[i] - 1000.0 - std::log(total);
      shares[i] = std::exp(logs[i]);
      slopes[i] = shares[i] - labels[i];
      expected += shares[i] * upstream[i];
    }
    for (int64_t i = first; i < first + columns; ++i) pulled[i] = shares[i] * (upstream[i] - expected);
    losses[r] = -logs[first + classes[r]];
  }
  on_every_target([&] {
    std::vector<T> out(logits.size()), other(logits.size()), loss(rows);
    kernels::softmax(logits.data(), rows, columns, out.data());
    kernels::softmax_backward(out.data(), upstream.data(), rows, columns, other.data());
    CHECK((close(out, shares) && close(other, pulled)));
    kernels::log_softmax(logits.data(), rows, columns, out.data());
    CHECK(close(out, logs));
    kernels::cross_entropy(logits.data(), labels.data(), rows, columns, loss.data(), out.data());
    CHECK((close(loss, losses) && close(out, slopes)));
    std::fill(loss.begin(), loss.end(), 0);
    kernels::sparse_cross_entropy(logits.data(), classes.data(), rows, columns, loss.data(), other.data());
    CHECK((close(loss, losses) && close(other, slopes)));
  });
}

TEMPLATE_TEST_CASE("layer and batch normalisation, forward and backward", "", float, double) {
  using T = TestType;
  using Shape = kernels::Normalization;
  const Shape shape = GENERATE(Shape{5, 1, 0.1}, Shape{2101, 3, 0.1}, Shape{70, 16, 0.1}, Shape{37, 1100, 0.1});
  const bool by_rows = GENERATE(true, false);
  CAPTURE(shape.columns, by_rows);
  const auto x = samples<T>(shape.rows * shape.columns, 1, 1), upstream = samples<T>(std::ssize(x), 2);
  const auto gain = samples<T>(shape.columns, 3, 2);
  const Normalized want = normalize(shape, by_rows, x, gain, upstream);
  const ThreadLimit two(2);
  on_every_target([&] {
    std::vector<T> y(x.size()), x_slope = y, gain_slope(gain.size()), bias_slope = gain_slope, mean = gain,
                                variance = gain;
    const kernels::NormGradients<T> slopes = {x_slope.data(), gain_slope.data(), bias_slope.data()};
    if (by_rows) {
      kernels::layer_norm(shape, x.data(), gain.data(), gain.data(), y.data());
      kernels::layer_norm_backward(shape, x.data(), gain.data(), upstream.data(), slopes);
    } else {
      const kernels::ColumnStatistics<T> statistics = {mean.data(), variance.data()};
      kernels::column_moments(x.data(), shape.rows, shape.columns, mean.data(), variance.data());
      kernels::batch_norm(shape, x.data(), statistics, gain.data(), gain.data(), y.data());
      kernels::batch_norm_backward(shape, true, x.data(), statistics, gain.data(), upstream.data(), slopes);
    }
    CHECK(close(y, want.y));
    CHECK(close(x_slope, want.x_slope));
    CHECK(close(gain_slope, want.gain_slope));
    CHECK(close(bias_slope, want.bias_slope));
  });
}

TEMPLATE_TEST_CASE("attention, forward and backward, with every kind of mask", "", float, double) {
  using T = TestType;
  const auto [queries, keys] = GENERATE(std::pair{1, 1}, std::pair{3, 0}, std::pair{70, 37}, std::pair{19, 45});
  const bool causal = GENERATE(false, true), masked = GENERATE(false, true);
  CAPTURE(queries, keys, causal, masked);
  const kernels::Attention shape = {2, queries, keys, 5, 17, 0.5, causal, {1, {2}, {int64_t{queries} * keys}, keys, 1}};
  const auto query = samples<T>(2 * queries * shape.depth, 1), key = samples<T>(2 * keys * shape.depth, 2);
  const auto value = samples<T>(2 * keys * shape.value_depth, 3),
             upstream = samples<T>(2 * queries * shape.value_depth, 4);
  const auto mask = std::make_unique<bool[]>(shape.batches * queries * keys);
  for (int i = keys; i < 2 * queries * keys; ++i) mask[i] = i % 7 > 1;  // The first query sees nothing.
  const kernels::AttentionInputs<T> in = {query.data(), key.data(), value.data(), masked ? mask.get() : nullptr};
  const Attended want = attend_plainly(shape, in, upstream.data());
  on_every_target([&] {
    auto out = upstream, query_slope = query, key_slope = key, value_slope = value;
    kernels::attend(shape, in, out.data());
    kernels::attend_backward(shape, in, upstream.data(), {query_slope.data(), key_slope.data(), value_slope.data()});
    CHECK(close(out, want.out));
    CHECK(close(query_slope, want.query_slope));
    CHECK(close(key_slope, want.key_slope));
    CHECK(close(value_slope, want.value_slope));
  });
}
