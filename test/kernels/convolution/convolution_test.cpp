// Convolutions, pools and their gradients against their definitions, on every SIMD target.
#include "kernels/convolution/convolution.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>
#include <vector>

#include "kernels/convolution/packed_filter.hpp"
#include "kernels/convolution/pooling.hpp"
#include "kernels/convolution/winograd.hpp"
#include "test/kernels/support.hpp"
#include "test/support/catch.hpp"

namespace kernels = tapeflow::kernels;
using kernels::Convolution;
using kernels::WindowAxis;
using kernels::Windows;

namespace {

struct AxisOptions {
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t before = 0;  // Padding.
  int64_t after = 0;
};

WindowAxis axis(int64_t input, int64_t taps, const AxisOptions& options = {}) {
  const int64_t window_span = (taps - 1) * options.dilation + 1;
  const int64_t room_to_slide = input + options.before + options.after - window_span;
  return {.input = input,
          .output = room_to_slide < 0 ? 0 : room_to_slide / options.stride + 1,
          .taps = taps,
          .stride = options.stride,
          .dilation = options.dilation,
          .padding = options.before};
}

// Three taps, padded so that the output is as long as the input.
WindowAxis same_axis(int64_t input) { return axis(input, 3, {.before = 1, .after = 1}); }

Convolution convolution(int64_t batch, WindowAxis rows, WindowAxis columns, int64_t channels, int64_t filters) {
  return {.windows = {.batch = batch, .rows = rows, .columns = columns, .channels = channels}, .filters = filters};
}

// Pools have no dilation, and no window that lies wholly in the padding.
enum class Use { convolution, pooling };

Windows random_windows(unsigned seed, Use use) {
  std::mt19937 random(seed);
  const auto between = [&](int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random() % (high - low + 1));
  };
  const auto random_axis = [&] {
    const int64_t input = between(1, 7);
    const int64_t taps = between(1, 3);
    const int64_t most_padding = use == Use::pooling ? taps - 1 : 3;
    return axis(input, taps,
                {.stride = seed % 2 == 0 ? 1 : between(1, 3),
                 .dilation = use == Use::pooling ? 1 : between(1, 2),
                 .before = between(0, most_padding),
                 .after = between(0, most_padding)});
  };
  const int64_t channels[] = {1, 2, 3, 5, 8, 16, 21};
  return {.batch = between(1, 3), .rows = random_axis(), .columns = random_axis(), .channels = channels[seed % 7]};
}

// Calls `visit(window, tap, pixel)` for every tap that lies inside an image.
template <class Visit>
void for_each_tap(const Windows& w, const Visit& visit) {
  for (int64_t window = 0; window < w.batch * w.image_windows(); ++window) {
    const int64_t image = window / w.image_windows();
    const int64_t row = window / w.columns.output % w.rows.output;
    const int64_t column = window % w.columns.output;
    for (int64_t tap = 0; tap < w.taps(); ++tap) {
      const int64_t y = row * w.rows.stride + tap / w.columns.taps * w.rows.dilation - w.rows.padding;
      const int64_t x = column * w.columns.stride + tap % w.columns.taps * w.columns.dilation - w.columns.padding;
      if (y < 0 || y >= w.rows.input || x < 0 || x >= w.columns.input) continue;
      visit(window, tap, (image * w.rows.input + y) * w.columns.input + x);
    }
  }
}

// Whether `kernel` overwrites a buffer of other values with exactly `expected`.
template <class T, class Kernel>
bool writes(const std::vector<T>& expected, const Kernel& kernel) {
  std::vector<T> result(expected.size(), T{99});
  kernel(result.data());
  return result == expected;
}

// Operands for a convolution, with its output and both gradients computed from the definition.
template <class T>
struct Solved {
  Solved(const Convolution& shape, int64_t groups) {
    const Windows& w = shape.windows;
    const int64_t depth = shape.filters;
    const int64_t group_channels = w.channels / groups;
    const int64_t group_filters = shape.filters / groups;
    input = exact_values<T>(w.batch * w.image_size(), 1);
    filter = exact_values<T>(shape.filter_size() / groups, 2);
    upstream = exact_values<T>(w.batch * w.image_windows() * depth, 3);

    output.resize(upstream.size());
    input_gradient.resize(input.size());
    filter_gradient.resize(filter.size());
    for_each_tap(w, [&](int64_t window, int64_t tap, int64_t pixel) {
      for (int64_t c = 0; c < w.channels; ++c) {
        const int64_t group = c / group_channels;
        for (int64_t f = group * group_filters; f < (group + 1) * group_filters; ++f) {
          const int64_t x = pixel * w.channels + c;
          const int64_t weight = (tap * group_channels + c % group_channels) * depth + f;
          const int64_t y = window * depth + f;
          output[y] += input[x] * filter[weight];
          input_gradient[x] += filter[weight] * upstream[y];
          filter_gradient[weight] += input[x] * upstream[y];
        }
      }
    });

    bias = exact_values<T>(depth, 4);
    addend = exact_values<T>(output.size(), 5);
    epilogue = {.bias = bias.data(), .addend = addend.data(), .addend_stride = depth, .relu = true, .ceiling = 30};
    for (size_t i = 0; i < output.size(); ++i)
      activated.push_back(std::clamp<T>(output[i] + bias[i % depth] + addend[i], 0, 30));
  }

  std::vector<T> input;
  std::vector<T> filter;
  std::vector<T> upstream;
  std::vector<T> output;
  std::vector<T> input_gradient;
  std::vector<T> filter_gradient;

  std::vector<T> bias;
  std::vector<T> addend;
  kernels::Epilogue<T> epilogue;
  std::vector<T> activated;  // The output after the epilogue.
};

template <class T>
void check_packed(const Convolution& shape, int64_t groups, const Solved<T>& solved) {
  if constexpr (std::is_floating_point_v<T>) {
    const kernels::PackedConvolution packing = {shape, groups, kernels::fastest_filter_form<T>(shape, groups)};
    std::vector<T> packed(kernels::packed_filter_size<T>(packing));
    kernels::pack_filter(packing, solved.filter.data(), packed.data());
    const T* x = solved.input.data();
    REQUIRE(writes(solved.output, [&](T* y) { kernels::convolve_packed(packing, x, packed.data(), y, {}); }));
    REQUIRE(writes(solved.activated,
                   [&](T* y) { kernels::convolve_packed(packing, x, packed.data(), y, solved.epilogue); }));
  }
}

template <class T>
void check_convolution(const Convolution& shape) {
  const Solved<T> solved(shape, /*groups=*/1);
  const T* x = solved.input.data();
  const T* w = solved.filter.data();
  const T* dy = solved.upstream.data();
  on_every_target([&] {
    REQUIRE(writes(solved.output, [&](T* y) { kernels::convolve(shape, x, w, y); }));
    REQUIRE(writes(solved.activated, [&](T* y) { kernels::convolve(shape, x, w, y, solved.epilogue); }));
    check_packed(shape, /*groups=*/1, solved);
    REQUIRE(writes(solved.input_gradient, [&](T* dx) { kernels::convolve_input_gradient(shape, w, dy, dx); }));
    REQUIRE(writes(solved.filter_gradient, [&](T* dw) { kernels::convolve_filter_gradient(shape, x, dy, dw); }));
  });
}

template <class T>
void check_depthwise(const Convolution& shape) {
  const int64_t channels = shape.windows.channels;
  const Solved<T> solved({.windows = shape.windows, .filters = channels * shape.filters},
                         /*groups=*/std::max<int64_t>(1, channels));
  const T* x = solved.input.data();
  const T* w = solved.filter.data();
  const T* dy = solved.upstream.data();
  on_every_target([&] {
    REQUIRE(writes(solved.output, [&](T* y) { kernels::depthwise_convolve(shape, x, w, y); }));
    REQUIRE(writes(solved.activated, [&](T* y) { kernels::depthwise_convolve(shape, x, w, y, solved.epilogue); }));
    REQUIRE(writes(solved.input_gradient, [&](T* dx) { kernels::depthwise_input_gradient(shape, w, dy, dx); }));
    REQUIRE(writes(solved.filter_gradient, [&](T* dw) { kernels::depthwise_filter_gradient(shape, x, dy, dw); }));
  });
}

template <class T>
void check_grouped(const Convolution& shape, int64_t groups) {
  const Solved<T> solved(shape, groups);
  const T* x = solved.input.data();
  const T* w = solved.filter.data();
  const T* dy = solved.upstream.data();
  on_every_target([&] {
    REQUIRE(writes(solved.output, [&](T* y) { kernels::grouped_convolve(shape, groups, x, w, y); }));
    REQUIRE(
        writes(solved.activated, [&](T* y) { kernels::grouped_convolve(shape, groups, x, w, y, solved.epilogue); }));
    check_packed(shape, groups, solved);
    REQUIRE(writes(solved.input_gradient, [&](T* dx) { kernels::grouped_input_gradient(shape, groups, w, dy, dx); }));
    REQUIRE(writes(solved.filter_gradient, [&](T* dw) { kernels::grouped_filter_gradient(shape, groups, x, dy, dw); }));
  });
}

template <class T>
void check_pooling(const Windows& w) {
  const size_t outputs = w.batch * w.image_windows() * w.channels;
  const std::vector<T> x = exact_values<T>(w.batch * w.image_size(), 1);
  const std::vector<T> values = exact_values<T>(x.size(), 2);
  const std::vector<T> dy = exact_values<T>(outputs, 3);

  std::vector<T> counts(outputs);
  std::vector<T> averages(outputs);
  std::vector<int64_t> winners(outputs, -1);  // Where in `x` each maximum is.
  const auto for_each_value = [&](const auto& visit) {
    for_each_tap(w, [&](int64_t window, int64_t /*tap*/, int64_t pixel) {
      for (int64_t c = 0; c < w.channels; ++c) visit(pixel * w.channels + c, window * w.channels + c);
    });
  };
  for_each_value([&](int64_t in, int64_t out) {
    if (winners[out] < 0 || x[in] > x[winners[out]]) winners[out] = in;
    averages[out] += x[in];
    counts[out] += 1;
  });

  std::vector<T> maxima(outputs);
  std::vector<T> selected(outputs);
  std::vector<T> max_gradient(x.size());
  std::vector<T> average_gradient(x.size());
  for_each_value([&](int64_t in, int64_t out) { average_gradient[in] += dy[out] / counts[out]; });
  for (size_t out = 0; out < outputs; ++out) {
    maxima[out] = x[winners[out]];
    selected[out] = values[winners[out]];
    max_gradient[winners[out]] += dy[out];
    averages[out] /= counts[out];
  }

  on_every_target([&] {
    REQUIRE(writes(maxima, [&](T* y) { kernels::max_pool(w, x.data(), y); }));
    if constexpr (std::is_floating_point_v<T>) {
      REQUIRE(writes(max_gradient, [&](T* dx) { kernels::max_pool_gradient(w, x.data(), dy.data(), dx); }));
      REQUIRE(writes(selected, [&](T* y) { kernels::max_pool_select(w, x.data(), values.data(), y); }));
      REQUIRE(writes(averages, [&](T* y) { kernels::average_pool(w, x.data(), y); }));
      REQUIRE(writes(average_gradient, [&](T* dx) { kernels::average_pool_gradient(w, dy.data(), dx); }));
    }
  });
}

}  // namespace

TEMPLATE_TEST_CASE("convolutions and pools of random geometry match their definitions", "", float, double, int32_t) {
  for (unsigned seed = 0; seed < 140; ++seed) {
    CAPTURE(seed);
    const int64_t filters[] = {1, 3, 10, 16, 35};
    check_convolution<TestType>({.windows = random_windows(seed, Use::convolution), .filters = filters[seed % 5]});
    check_pooling<TestType>(random_windows(seed, Use::pooling));
    if constexpr (std::is_floating_point_v<TestType>) {
      check_depthwise<TestType>({.windows = random_windows(seed, Use::convolution), .filters = 1 + seed % 3});
    }
  }
}

TEMPLATE_TEST_CASE("grouped convolutions of random geometry match their definition", "", float, double, int32_t) {
  unsigned seed = 0;
  for (const int64_t groups : {2, 5, 16, 19}) {
    for (const int64_t channels : {1, 2, 3, 4, 8}) {
      for (const int64_t filters : {1, 2, 3, 4, 8}) {
        CAPTURE(groups, channels, filters);
        Windows windows = random_windows(++seed, Use::convolution);
        windows.channels = groups * channels;
        check_grouped<TestType>({.windows = windows, .filters = groups * filters}, groups);
      }
    }
  }
}

TEST_CASE("depthwise windows that share their pixels match the definition") {
  const int64_t taps = GENERATE(3, 5, 7);
  const int64_t stride = GENERATE(1, 2);
  for (const int64_t channels : {1, 6, 16, 37}) {
    CAPTURE(taps, stride, channels);
    const WindowAxis columns = axis(17 + channels % 4, taps, {.stride = stride, .before = taps / 2, .after = 1});
    const WindowAxis rows = axis(6, 3, {.dilation = 2, .before = 5, .after = 1});
    check_depthwise<float>(convolution(2, rows, columns, channels, /*filters=*/1));
  }
}

TEST_CASE("convolutions and pools of several bands are right on any number of threads", "[threads]") {
  const ThreadLimit threads(GENERATE(1, 3));
  const WindowAxis same = same_axis(28);
  const WindowAxis halved = axis(29, 3, {.stride = 2, .before = 1, .after = 1});
  const WindowAxis small = same_axis(4);
  check_convolution<float>(convolution(7, same, same, /*channels=*/1, /*filters=*/16));
  check_convolution<float>(convolution(3, same, same, /*channels=*/5, /*filters=*/9));
  check_convolution<float>(convolution(9, halved, halved, /*channels=*/4, /*filters=*/12));
  check_convolution<double>(convolution(9, small, small, /*channels=*/40, /*filters=*/70));
  check_convolution<float>(convolution(1, small, small, /*channels=*/101, /*filters=*/130));
  check_convolution<float>(convolution(2, axis(1, 1), axis(2100, 3, {.dilation = 4}), /*channels=*/4, /*filters=*/8));
  check_grouped<float>(convolution(3, same, halved, /*channels=*/20, /*filters=*/20), /*groups=*/5);
  check_grouped<float>(convolution(2, same, halved, /*channels=*/21, /*filters=*/14), /*groups=*/7);
  check_grouped<float>(convolution(1, same, same, /*channels=*/32, /*filters=*/34), /*groups=*/2);
  check_grouped<float>(convolution(5, halved, same, /*channels=*/30, /*filters=*/51), /*groups=*/3);
  check_depthwise<float>(convolution(1, same, same, /*channels=*/40, /*filters=*/1));
  check_depthwise<float>(convolution(5, same, halved, /*channels=*/9, /*filters=*/2));

  const WindowAxis even_pairs = axis(28, 2, {.stride = 2});
  const WindowAxis padded_pairs = axis(27, 2, {.stride = 2, .after = 1});
  check_pooling<float>({.batch = 9, .rows = even_pairs, .columns = padded_pairs, .channels = 17});
  check_pooling<float>({.batch = 5, .rows = halved, .columns = halved, .channels = 16});
}

TEST_CASE("convolutions by Winograd's method match their definition") {
  const ThreadLimit threads(GENERATE(1, 3));
  const Convolution shapes[] = {
      convolution(3, same_axis(14), same_axis(14), /*channels=*/16, /*filters=*/32),
      convolution(4, same_axis(7), axis(7, 3), /*channels=*/13, /*filters=*/21),
      convolution(2, axis(10, 3), axis(12, 3), /*channels=*/19, /*filters=*/14),
      convolution(2, axis(7, 3, {.before = 3}), axis(10, 3, {.after = 4}), /*channels=*/12, /*filters=*/70),
  };
  for (const Convolution& shape : shapes) {
    REQUIRE(kernels::suits_winograd(shape));
    check_convolution<float>(shape);
  }
}

TEST_CASE("Winograd's method is as accurate as a direct sum, and an infinity stays one") {
  const Convolution shape = convolution(1, same_axis(12), same_axis(12), /*channels=*/16, /*filters=*/16);
  REQUIRE(kernels::suits_winograd(shape));
  std::vector<float> x(shape.windows.image_size());
  std::vector<float> w(shape.filter_size());
  std::vector<float> y(x.size());
  std::vector<float> dw(w.size());
  for (size_t i = 0; i < x.size(); ++i) x[i] = 1.1F + std::sin(static_cast<float>(i));
  for (size_t i = 0; i < w.size(); ++i) w[i] = 1.1F + std::cos(static_cast<float>(i));

  const std::vector<double> wide_x(x.begin(), x.end());
  const std::vector<double> wide_w(w.begin(), w.end());
  std::vector<double> wide_y(y.size());
  kernels::convolve(shape, wide_x.data(), wide_w.data(), wide_y.data());
  kernels::convolve(shape, x.data(), w.data(), y.data());
  double worst = 0;
  for (size_t i = 0; i < y.size(); ++i) worst = std::max(worst, std::abs(y[i] / wide_y[i] - 1));
  CHECK(worst < 1e-6);

  // One infinite input value reaches 9 outputs and 9 weights of each of the 16 filters.
  const std::vector<float> upstream = y;
  const float infinity = std::numeric_limits<float>::infinity();
  x[(5 * 12 + 6) * 16] = infinity;
  on_every_target([&] {
    kernels::convolve(shape, x.data(), w.data(), y.data());
    kernels::convolve_filter_gradient(shape, x.data(), upstream.data(), dw.data());
    CHECK(std::count(y.begin(), y.end(), infinity) == 9 * 16);
    CHECK(std::count(dw.begin(), dw.end(), infinity) == 9 * 16);
  });
}

TEST_CASE("convolutions with nothing to sum, or with enormous dilations, are right") {
  const WindowAxis plain = same_axis(4);
  const WindowAxis only_padding = axis(0, 1, {.before = 1, .after = 1});
  const WindowAxis spread = axis(4, 3, {.dilation = 1 << 30, .before = 1 << 30, .after = 1 << 30});
  const Convolution shapes[] = {
      convolution(/*batch=*/0, plain, plain, /*channels=*/2, /*filters=*/3),
      convolution(2, plain, plain, /*channels=*/0, /*filters=*/3),
      convolution(2, plain, plain, /*channels=*/2, /*filters=*/0),
      convolution(2, only_padding, plain, /*channels=*/2, /*filters=*/3),
      convolution(2, spread, spread, /*channels=*/4, /*filters=*/3),
  };
  for (const Convolution& shape : shapes) {
    check_convolution<float>(shape);
    check_depthwise<float>(shape);
    Convolution doubled = shape;
    doubled.windows.channels *= 2;
    doubled.filters *= 2;
    check_grouped<float>(doubled, /*groups=*/2);
  }
}

TEST_CASE("a max pool takes a window's first NaN") {
  const float nan = std::numeric_limits<float>::quiet_NaN();
  const float upstream = 5;
  const WindowAxis pair = axis(2, 2, {.stride = 2});
  const Windows windows = {.batch = 1, .rows = pair, .columns = pair, .channels = 1};
  const std::vector<float> input = {1, nan, 7, nan};
  on_every_target([&] {
    float maximum = 0;
    kernels::max_pool(windows, input.data(), &maximum);
    CHECK(std::isnan(maximum));
    CHECK(writes<float>({0, 5, 0, 0}, [&](float* gradient) {
      kernels::max_pool_gradient(windows, input.data(), &upstream, gradient);
    }));
  });
}
