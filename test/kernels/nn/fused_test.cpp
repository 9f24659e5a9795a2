// Softmax, normalisation and attention against plain float64 loops, on every instruction set.
#include <algorithm>
#include <cmath>
#include <limits>
#include <memory>
#include <utility>
#include <vector>

#include "kernels/nn/attention.hpp"
#include "kernels/nn/normalization.hpp"
#include "kernels/nn/softmax.hpp"
#include "test/kernels/support.hpp"
#include "test/support/catch.hpp"

namespace {

namespace kernels = tapeflow::kernels;
using Exact = std::vector<double>;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Multiples of a quarter, within 1 of `offset`.
template <class T>
std::vector<T> samples(int64_t count, unsigned seed, T offset = 0) {
  std::vector<T> values = exact_values<T>(count, seed);
  for (T& value : values) value = value / 4 + offset;
  return values;
}

// Whether every value is close to the expected one, relative to the largest finite expected value.
template <class T>
bool close(const std::vector<T>& got, const Exact& want) {
  double size = 1;
  for (const double value : want) {
    if (std::isfinite(value)) size = std::max(size, std::abs(value));
  }
  const double tolerance = 64 * std::numeric_limits<T>::epsilon() * size;
  return std::equal(got.begin(), got.end(), want.begin(), want.end(),
                    [=](T a, double b) { return a == b || std::abs(a - b) <= tolerance; });
}

struct Normalized {
  Exact y;
  Exact x_gradient;
  Exact gain_gradient;
  Exact bias_gradient;
};

// The reference for layer normalisation if `by_rows`, and else for batch normalisation. `gain` is also the bias.
template <class T>
Normalized normalize(const kernels::Normalization& shape, bool by_rows, const std::vector<T>& x,
                     const std::vector<T>& gain, const std::vector<T>& upstream) {
  Normalized out = {.y = Exact(x.size()),
                    .x_gradient = Exact(x.size()),
                    .gain_gradient = Exact(gain.size()),
                    .bias_gradient = Exact(gain.size())};
  const int64_t width = shape.columns;
  const int64_t lines = by_rows ? shape.rows : width;
  const int64_t line_length = by_rows ? width : shape.rows;
  for (int64_t line = 0; line < lines; ++line) {
    const auto offset_of = [&](int64_t i) { return by_rows ? line * width + i : i * width + line; };
    const auto average = [&](const auto& term) {
      long double sum = 0;
      for (int64_t i = 0; i < line_length; ++i) sum += term(offset_of(i));
      return static_cast<double>(sum / line_length);
    };
    const double mean = average([&](int64_t p) { return x[p]; });
    const double variance = average([&](int64_t p) { return (x[p] - mean) * (x[p] - mean); });
    const double scale = 1 / std::sqrt(variance + shape.epsilon);
    const double via_mean = average([&](int64_t p) { return upstream[p] * gain[p % width]; });
    const double via_variance =
        average([&](int64_t p) { return upstream[p] * gain[p % width] * (x[p] - mean) * scale; });

    for (int64_t i = 0; i < line_length; ++i) {
      const int64_t p = offset_of(i);
      const int64_t column = p % width;
      const double normalised = (x[p] - mean) * scale;
      out.y[p] = normalised * gain[column] + gain[column];
      out.x_gradient[p] = (upstream[p] * gain[column] - via_mean - normalised * via_variance) * scale;
      out.gain_gradient[column] += upstream[p] * normalised;
      out.bias_gradient[column] += upstream[p];
    }
  }
  return out;
}

struct Attended {
  Exact out;
  Exact query_gradient;
  Exact key_gradient;
  Exact value_gradient;
};

template <class T>
double dot(const T* a, const T* b, int64_t count) {
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += a[i] * b[i];
  return sum;
}

// The reference for attention. A mask has the full shape of the scores.
template <class T>
Attended attend_plainly(const kernels::Attention& shape, const kernels::AttentionInputs<T>& in, const T* upstream) {
  const int64_t depth = shape.depth;
  const int64_t width = shape.value_depth;
  const int64_t all_queries = shape.batches * shape.queries;
  const int64_t all_keys = shape.batches * shape.keys;
  Attended result = {.out = Exact(all_queries * width),
                     .query_gradient = Exact(all_queries * depth),
                     .key_gradient = Exact(all_keys * depth),
                     .value_gradient = Exact(all_keys * width)};

  for (int64_t q = 0; q < all_queries; ++q) {
    const int64_t first_key = q / shape.queries * shape.keys;
    Exact exponentials(shape.keys);
    Exact weight_gradients(shape.keys);
    double total = 0;
    double weighted_gradient_sum = 0;
    for (int64_t j = 0; j < shape.keys; ++j) {
      const bool is_later = shape.causal && j > q % shape.queries;
      const bool is_masked = in.mask != nullptr && !in.mask[q * shape.keys + j];
      if (is_later || is_masked) continue;
      const int64_t k = first_key + j;
      exponentials[j] = std::exp(dot(in.query + q * depth, in.key + k * depth, depth) * shape.scale);
      weight_gradients[j] = dot(upstream + q * width, in.value + k * width, width);
      total += exponentials[j];
      weighted_gradient_sum += exponentials[j] * weight_gradients[j];
    }
    if (total == 0) continue;  // Every key is hidden from this query.

    for (int64_t j = 0; j < shape.keys; ++j) {
      const int64_t k = first_key + j;
      const double weight = exponentials[j] / total;
      const double score_gradient = weight * (weight_gradients[j] - weighted_gradient_sum / total) * shape.scale;
      for (int64_t d = 0; d < width; ++d) {
        result.out[q * width + d] += weight * in.value[k * width + d];
        result.value_gradient[k * width + d] += weight * upstream[q * width + d];
      }
      for (int64_t d = 0; d < depth; ++d) {
        result.query_gradient[q * depth + d] += score_gradient * in.key[k * depth + d];
        result.key_gradient[k * depth + d] += score_gradient * in.query[q * depth + d];
      }
    }
  }
  return result;
}

}  // namespace

TEMPLATE_TEST_CASE("softmax and cross-entropy, with large and masked logits", "", float, double) {
  using T = TestType;
  constexpr double kOffset = 1000;  // The exponential of this overflows.
  const int64_t rows = 131;
  const int64_t columns = GENERATE(2, 10, 16, 97);
  CAPTURE(columns);
  auto logits = samples<T>(rows * columns, /*seed=*/1, kOffset);
  logits[1] = -kInfinity;
  const auto upstream = samples<T>(rows * columns, /*seed=*/2);

  std::vector<int32_t> classes(rows);
  std::vector<T> labels(logits.size());
  Exact log_probabilities(logits.size());
  Exact probabilities(logits.size());
  Exact softmax_gradient(logits.size());
  Exact loss_gradient(logits.size());
  Exact losses(rows);
  for (int64_t r = 0; r < rows; ++r) {
    const int64_t first = r * columns;
    const int64_t end = first + columns;
    classes[r] = static_cast<int32_t>(r % columns);
    labels[first + classes[r]] = 1;

    double total = 0;
    for (int64_t i = first; i < end; ++i) total += std::exp(logits[i] - kOffset);
    double expected_upstream = 0;
    for (int64_t i = first; i < end; ++i) {
      log_probabilities[i] = logits[i] - kOffset - std::log(total);
      probabilities[i] = std::exp(log_probabilities[i]);
      loss_gradient[i] = probabilities[i] - labels[i];
      expected_upstream += probabilities[i] * upstream[i];
    }
    for (int64_t i = first; i < end; ++i) softmax_gradient[i] = probabilities[i] * (upstream[i] - expected_upstream);
    losses[r] = -log_probabilities[first + classes[r]];
  }

  on_every_target([&] {
    std::vector<T> out(logits.size());
    std::vector<T> gradient(logits.size());
    kernels::softmax(logits.data(), rows, columns, out.data());
    kernels::softmax_backward(out.data(), upstream.data(), rows, columns, gradient.data());
    CHECK(close(out, probabilities));
    CHECK(close(gradient, softmax_gradient));

    kernels::log_softmax(logits.data(), rows, columns, out.data());
    CHECK(close(out, log_probabilities));

    std::vector<T> dense_losses(rows);
    kernels::cross_entropy(logits.data(), labels.data(), rows, columns, dense_losses.data(), out.data());
    CHECK(close(dense_losses, losses));
    CHECK(close(out, loss_gradient));

    std::vector<T> sparse_losses(rows);
    kernels::sparse_cross_entropy(logits.data(), classes.data(), rows, columns, sparse_losses.data(), gradient.data());
    CHECK(close(sparse_losses, losses));
    CHECK(close(gradient, loss_gradient));
  });
}

TEMPLATE_TEST_CASE("layer and batch normalisation, forward and backward", "", float, double) {
  using T = TestType;
  using Shape = kernels::Normalization;
  const Shape shape = GENERATE(Shape{5, 1, 0.1}, Shape{2101, 3, 0.1}, Shape{70, 16, 0.1}, Shape{37, 1100, 0.1});
  const bool by_rows = GENERATE(true, false);
  CAPTURE(shape.columns, by_rows);
  const auto x = samples<T>(shape.rows * shape.columns, /*seed=*/1, /*offset=*/1);
  const auto upstream = samples<T>(std::ssize(x), /*seed=*/2);
  const auto gain = samples<T>(shape.columns, /*seed=*/3, /*offset=*/2);
  const Normalized want = normalize(shape, by_rows, x, gain, upstream);

  const ThreadLimit two(2);
  on_every_target([&] {
    std::vector<T> y(x.size());
    std::vector<T> x_gradient(x.size());
    std::vector<T> gain_gradient(gain.size());
    std::vector<T> bias_gradient(gain.size());
    const kernels::NormGradients<T> gradients = {
        .x = x_gradient.data(), .gain = gain_gradient.data(), .bias = bias_gradient.data()};
    if (by_rows) {
      kernels::layer_norm(shape, x.data(), gain.data(), gain.data(), y.data());
      kernels::layer_norm_backward(shape, x.data(), gain.data(), upstream.data(), gradients);
    } else {
      // These start with wrong values, which the kernel must overwrite.
      std::vector<T> mean = gain;
      std::vector<T> variance = gain;
      kernels::column_moments(x.data(), shape.rows, shape.columns, mean.data(), variance.data());
      const kernels::ColumnStatistics<T> statistics = {.mean = mean.data(), .variance = variance.data()};
      kernels::batch_norm(shape, x.data(), statistics, gain.data(), gain.data(), y.data());
      kernels::batch_norm_backward(shape, /*training=*/true, x.data(), statistics, gain.data(), upstream.data(),
                                   gradients);
    }
    CHECK(close(y, want.y));
    CHECK(close(x_gradient, want.x_gradient));
    CHECK(close(gain_gradient, want.gain_gradient));
    CHECK(close(bias_gradient, want.bias_gradient));
  });
}

TEMPLATE_TEST_CASE("attention, forward and backward, with every kind of mask", "", float, double) {
  using T = TestType;
  constexpr int kBatches = 2;
  const auto [queries, keys] = GENERATE(std::pair{1, 1}, std::pair{3, 0}, std::pair{70, 37}, std::pair{19, 45});
  const bool causal = GENERATE(false, true);
  const bool masked = GENERATE(false, true);
  CAPTURE(queries, keys, causal, masked);
  const kernels::Attention shape = {.batches = kBatches,
                                    .queries = queries,
                                    .keys = keys,
                                    .depth = 5,
                                    .value_depth = 17,
                                    .scale = 0.5,
                                    .causal = causal,
                                    .mask = {.batch_rank = 1,
                                             .batch_dims = {kBatches},
                                             .batch_strides = {int64_t{queries} * keys},
                                             .query_stride = keys,
                                             .key_stride = 1}};

  const auto query = samples<T>(kBatches * queries * shape.depth, /*seed=*/1);
  const auto key = samples<T>(kBatches * keys * shape.depth, /*seed=*/2);
  const auto value = samples<T>(kBatches * keys * shape.value_depth, /*seed=*/3);
  const auto upstream = samples<T>(kBatches * queries * shape.value_depth, /*seed=*/4);
  const auto mask = std::make_unique<bool[]>(shape.batches * queries * keys);
  // The first row stays false, which hides every key from the first query.
  for (int i = keys; i < kBatches * queries * keys; ++i) mask[i] = i % 7 > 1;
  const kernels::AttentionInputs<T> in = {
      .query = query.data(), .key = key.data(), .value = value.data(), .mask = masked ? mask.get() : nullptr};
  const Attended want = attend_plainly(shape, in, upstream.data());

  on_every_target([&] {
    // These start with wrong values, which the kernels must overwrite.
    auto out = upstream;
    auto query_gradient = query;
    auto key_gradient = key;
    auto value_gradient = value;
    kernels::attend(shape, in, out.data());
    kernels::attend_backward(
        shape, in, upstream.data(),
        {.query = query_gradient.data(), .key = key_gradient.data(), .value = value_gradient.data()});
    CHECK(close(out, want.out));
    CHECK(close(query_gradient, want.query_gradient));
    CHECK(close(key_gradient, want.key_gradient));
    CHECK(close(value_gradient, want.value_gradient));
  });
}
