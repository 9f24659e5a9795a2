#include "kernels/convolution/convolution.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>
#include <vector>

#include "kernels/convolution/pooling.hpp"
#include "kernels/convolution/winograd.hpp"
#include "test/kernels/elementwise/exact_values.hpp"
#include "test/support/catch.hpp"

namespace kernels = tapeflow::kernels;
using kernels::Convolution;
using kernels::WindowAxis;
using kernels::Windows;

namespace {

WindowAxis axis(int64_t input, int64_t taps, int64_t stride, int64_t dilation, int64_t before, int64_t after) {
  const int64_t room = input + before + after - ((taps - 1) * dilation + 1);
  return {input, room < 0 ? 0 : room / stride + 1, taps, stride, dilation, before};
}

Windows random_windows(unsigned seed, bool for_pooling) {
  std::mt19937 random(seed);
  const auto between = [&](int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random() % (high - low + 1));
  };
  const auto random_axis = [&] {
    const int64_t input = between(1, 7), taps = between(1, 3), stride = seed % 2 == 0 ? 1 : between(1, 3);
    const int64_t dilation = for_pooling ? 1 : between(1, 2), most_padding = for_pooling ? taps - 1 : 3;
    const int64_t before = between(0, most_padding);
    return axis(input, taps, stride, dilation, before, between(0, most_padding));
  };
  const int64_t channels[] = {1, 2, 3, 5, 8, 16, 21};
  return {between(1, 3), random_axis(), random_axis(), channels[seed % 7]};
}

// Calls `visit(window, tap, pixel)` for every tap that lies inside an image.
template <class Visit>
void for_each_tap(const Windows& w, const Visit& visit) {
  for (int64_t window = 0; window < w.batch * w.image_windows(); ++window) {
    const int64_t image = window / w.image_windows(), row = window / w.columns.output % w.rows.output;
    for (int64_t tap = 0; tap < w.taps(); ++tap) {
      const int64_t y = row * w.rows.stride + tap / w.columns.taps * w.rows.dilation - w.rows.padding;
      const int64_t x =
          window % w.columns.output * w.columns.stride + tap % w.columns.taps * w.columns.dilation - w.columns.padding;
      if (y < 0 || y >= w.rows.input || x < 0 || x >= w.columns.input) continue;
      visit(window, tap, (image * w.rows.input + y) * w.columns.input + x);
    }
  }
}

// Whether `kernel`, given memory full of something else, writes exactly `expected`.
template <class T, class Kernel>
bool writes(const std::vector<T>& expected, const Kernel& kernel) {
  std::vector<T> result(expected.size(), T{99});
  kernel(result.data());
  return result == expected;
}

template <class T>
struct Solved {
  Solved(const Convolution& shape, bool depthwise) {
    const Windows& w = shape.windows;
    const int64_t depth = depthwise ? w.channels * shape.filters : shape.filters;
    input = exact_values<T>(w.batch * w.image_size(), 1);
    filter = exact_values<T>(shape.filter_size(), 2);
    upstream = exact_values<T>(w.batch * w.image_windows() * depth, 3);
    output.resize(upstream.size());
    input_gradient.resize(input.size());
    filter_gradient.resize(filter.size());
    for_each_tap(w, [&](int64_t window, int64_t tap, int64_t pixel) {
      for (int64_t c = 0; c < w.channels; ++c) {
        for (int64_t f = 0; f < shape.filters; ++f) {
          const int64_t x = pixel * w.channels + c, weight = (tap * w.channels + c) * shape.filters + f;
          const int64_t y = window * depth + (depthwise ? c * shape.filters : 0) + f;
          output[y] += input[x] * filter[weight];
          input_gradient[x] += filter[weight] * upstream[y];
          filter_gradient[weight] += input[x] * upstream[y];
        }
      }
    });
  }

  std::vector<T> input, filter, upstream, output, input_gradient, filter_gradient;
};

template <class T>
void check_convolution(const Convolution& shape) {
  const Solved<T> solved(shape, false);
  const T *x = solved.input.data(), *w = solved.filter.data(), *dy = solved.upstream.data();
  const std::vector<T> bias = exact_values<T>(shape.filters, 4);
  std::vector<T> activated = solved.output;
  for (size_t i = 0; i < activated.size(); ++i) activated[i] = std::max<T>(0, activated[i] + bias[i % bias.size()]);
  on_every_target([&] {
    REQUIRE(writes(solved.output, [&](T* y) { kernels::convolve(shape, x, w, y); }));
    REQUIRE(writes(activated, [&](T* y) { kernels::convolve(shape, x, w, y, bias.data(), true); }));
    REQUIRE(writes(solved.input_gradient, [&](T* dx) { kernels::convolve_input_gradient(shape, w, dy, dx); }));
    REQUIRE(writes(solved.filter_gradient, [&](T* dw) { kernels::convolve_filter_gradient(shape, x, dy, dw); }));
  });
}

template <class T>
void check_depthwise(const Convolution& shape) {
  const Solved<T> solved(shape, true);
  const T *x = solved.input.data(), *w = solved.filter.data(), *dy = solved.upstream.data();
  on_every_target([&] {
    REQUIRE(writes(solved.output, [&](T* y) { kernels::depthwise_convolve(shape, x, w, y); }));
    REQUIRE(writes(solved.input_gradient, [&](T* dx) { kernels::depthwise_input_gradient(shape, w, dy, dx); }));
    REQUIRE(writes(solved.filter_gradient, [&](T* dw) { kernels::depthwise_filter_gradient(shape, x, dy, dw); }));
  });
}

template <class T>
void check_pooling(const Windows& w) {
  const size_t outputs = w.batch * w.image_windows() * w.channels;
  const std::vector<T> x = exact_values<T>(w.batch * w.image_size(), 1), values = exact_values<T>(x.size(), 2);
  std::vector<T> dy = exact_values<T>(outputs, 3), counts(outputs), averages(outputs);
  std::vector<int64_t> winners(outputs, -1);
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

  std::vector<T> maxima(outputs), selected(outputs), max_gradient(x.size()), average_gradient(x.size());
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
    check_convolution<TestType>({random_windows(seed, false), filters[seed % 5]});
    check_pooling<TestType>(random_windows(seed, true));
    if constexpr (std::is_floating_point_v<TestType>) {
      check_depthwise<TestType>({random_windows(seed, false), 1 + seed % 3});
    }
  }
}

TEST_CASE("convolutions and pools of several bands are right on any number of threads", "[threads]") {
  const ThreadLimit threads(GENERATE(1, 3));
  const WindowAxis same = axis(28, 3, 1, 1, 1, 1), halved = axis(29, 3, 2, 1, 1, 1), small = axis(4, 3, 1, 1, 1, 1);
  check_convolution<float>({{7, same, same, 1}, 16});
  check_convolution<float>({{3, same, same, 5}, 9});
  check_convolution<float>({{9, halved, halved, 4}, 12});
  check_convolution<double>({{9, small, small, 40}, 70});
  check_convolution<float>({{1, small, small, 101}, 130});
  check_convolution<float>({{2, axis(1, 1, 1, 1, 0, 0), axis(2100, 3, 1, 4, 0, 0), 4}, 8});
  check_depthwise<float>({{5, same, halved, 9}, 2});
  check_pooling<float>({9, axis(28, 2, 2, 1, 0, 0), axis(27, 2, 2, 1, 0, 1), 17});
  check_pooling<float>({5, halved, halved, 16});
}

TEST_CASE("convolutions by Winograd's method match their definition") {
  const ThreadLimit threads(GENERATE(1, 3));
  for (const Convolution& shape :
       std::vector<Convolution>{{{3, axis(14, 3, 1, 1, 1, 1), axis(14, 3, 1, 1, 1, 1), 16}, 32},
                                {{4, axis(7, 3, 1, 1, 1, 1), axis(7, 3, 1, 1, 0, 0), 13}, 21},
                                {{2, axis(10, 3, 1, 1, 0, 0), axis(12, 3, 1, 1, 0, 0), 19}, 14},
                                {{2, axis(7, 3, 1, 1, 3, 0), axis(10, 3, 1, 1, 0, 4), 12}, 70}}) {
    REQUIRE(kernels::suits_winograd(shape));
    check_convolution<float>(shape);
  }
}

TEST_CASE("Winograd's method is as accurate as a direct sum, and an infinity stays one") {
  const WindowAxis same = axis(12, 3, 1, 1, 1, 1);
  const Convolution shape = {{1, same, same, 16}, 16};
  REQUIRE(kernels::suits_winograd(shape));
  std::vector<float> x(12 * 12 * 16), w(9 * 16 * 16), y(x.size()), dw(w.size());
  for (size_t i = 0; i < x.size(); ++i) x[i] = 1.1F + std::sin(static_cast<float>(i));
  for (size_t i = 0; i < w.size(); ++i) w[i] = 1.1F + std::cos(static_cast<float>(i));
  const std::vector<double> wide_x(x.begin(), x.end()), wide_w(w.begin(), w.end());
  std::vector<double> wide_y(y.size());
  kernels::convolve(shape, wide_x.data(), wide_w.data(), wide_y.data());
  kernels::convolve(shape, x.data(), w.data(), y.data());
  double worst = 0;
  for (size_t i = 0; i < y.size(); ++i) worst = std::max(worst, std::abs(y[i] / wide_y[i] - 1));
  CHECK(worst < 1e-6);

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
  const WindowAxis plain = axis(4, 3, 1, 1, 1, 1), spread = axis(4, 3, 1, 1 << 30, 1 << 30, 1 << 30);
  for (const Convolution& shape : std::vector<Convolution>{{{0, plain, plain, 2}, 3},
                                                           {{2, plain, plain, 0}, 3},
                                                           {{2, plain, plain, 2}, 0},
                                                           {{2, axis(0, 1, 1, 1, 1, 1), plain, 2}, 3},
                                                           {{2, spread, spread, 4}, 3}}) {
    check_convolution<float>(shape);
    check_depthwise<float>(shape);
  }
}

TEST_CASE("a max pool takes a window's first NaN") {
  const float nan = std::numeric_limits<float>::quiet_NaN(), upstream = 5;
  const Windows windows = {1, axis(2, 2, 2, 1, 0, 0), axis(2, 2, 2, 1, 0, 0), 1};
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
