// The elementwise loops: their accuracy, their special values, their calling convention, and broadcasting.
#include "kernels/elementwise/elementwise.hpp"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <limits>
#include <numbers>
#include <numeric>
#include <random>
#include <span>
#include <stdexcept>
#include <type_traits>
#include <vector>

#include "kernels/elementwise/broadcast.hpp"
#include "kernels/runtime/parallel.hpp"
#include "test/kernels/support.hpp"
#include "test/support/catch.hpp"

namespace {

namespace kernels = tapeflow::kernels;
using kernels::Loop;
using kernels::LoopInput;
using kernels::Loops;
using Bytes = std::vector<uint8_t>;
using Dims = std::vector<int64_t>;
using Function = const Loops& (*)();
using Wide = long double;

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr float kInfinity = std::numeric_limits<float>::infinity();

LoopInput one_row(const void* data) { return {.data = data, .row_stride = 0, .repeated = false}; }

// Runs a loop on inputs of one row each.
template <class Out, class First, class... Rest>
std::vector<Out> run(Loop loop, const std::vector<First>& first, const std::vector<Rest>&... rest) {
  const LoopInput inputs[] = {one_row(first.data()), one_row(rest.data())...};
  std::vector<Out> out(first.size());
  loop(inputs, out.data(), /*out_stride=*/0, /*rows=*/1, std::ssize(out));
  return out;
}

template <class T>
Loop floating_loop(Function function) {
  static_assert(std::is_same_v<T, float> || std::is_same_v<T, double>);
  return std::is_same_v<T, float> ? function().float32 : function().float64;
}

template <class T>
bool identical(T x, T y) {
  return std::isnan(x) ? std::isnan(y) : x == y && std::signbit(x) == std::signbit(y);
}

// Arguments of both signs: special values, both sides of each threshold in the vector code, random bit patterns,
// multiples of pi / 2, and random values in the ranges where the functions change most.
template <class T>
std::vector<T> arguments() {
  using Limits = std::numeric_limits<T>;
  std::vector<T> values = {0,
                           1,
                           Limits::infinity(),
                           Limits::quiet_NaN(),
                           Limits::max(),
                           Limits::min(),
                           Limits::denorm_min(),
                           Limits::epsilon()};
  const T thresholds[] = {
      std::log(Limits::max()), std::log(Limits::min()), std::log(Limits::denorm_min()), T{1}, T{0x1p16}, T{0x1p30}};
  for (const T edge : thresholds) {
    values.insert(values.end(), {std::nextafter(edge, T{0}), edge, std::nextafter(edge, 2 * edge)});
  }

  std::mt19937_64 engine(1);
  std::uniform_real_distribution<T> uniform;
  for (int i = 1; i <= 500; ++i) {
    T any{};
    const uint64_t bits = engine();
    std::memcpy(&any, &bits, sizeof(any));
    values.insert(values.end(), {any, static_cast<T>(i * i * std::numbers::pi_v<Wide> / 2)});
    for (const T limit : {T{0.5}, T{3}, T{16}, T{120}, T{800}}) values.push_back(limit * uniform(engine));
  }

  const size_t count = values.size();
  for (size_t i = 0; i < count; ++i) values.push_back(-values[i]);
  return values;
}

template <class T>
Wide ulps_apart(T got, Wide want) {
  const T rounded = static_cast<T>(want);
  if (identical(got, rounded)) return 0;
  if (want == 0 || !std::isfinite(rounded) || !std::isfinite(got)) return kInfinity;
  const Wide ulp = std::ldexp(Wide{1}, std::ilogb(want) + 1 - std::numeric_limits<T>::digits);
  return std::abs(got - want) / std::max<Wide>(ulp, std::numeric_limits<T>::denorm_min());
}

Wide sigmoid(Wide x) { return 1 / (1 + std::exp(-x)); }
Wide normal_cdf(Wide x) { return std::erfc(-x / std::numbers::sqrt2_v<Wide>) / 2; }
// x * gate, except that minus infinity times a gate of 0 is -0.
Wide gated(Wide x, Wide gate) { return gate == 0 ? -0.0L : x * gate; }
Wide gelu(Wide x) { return gated(x, normal_cdf(x)); }
Wide silu(Wide x) { return gated(x, sigmoid(x)); }
Wide gelu_tanh(Wide x) {
  return gated(x, sigmoid(std::sqrt(8 / std::numbers::pi_v<Wide>) * (x + 0.044715L * x * x * x)));
}

struct Exact {
  const char* name;
  Function function;
  Wide (*exact)(Wide);
};

const Exact kExact[] = {
    {"exp", kernels::exp, std::exp},
    {"log", kernels::log, std::log},
    {"sin", kernels::sin, std::sin},
    {"cos", kernels::cos, std::cos},
    {"tanh", kernels::tanh, std::tanh},
    {"erf", kernels::erf, std::erf},
    {"sqrt", kernels::sqrt, std::sqrt},
    {"rsqrt", kernels::rsqrt, [](Wide x) { return 1 / std::sqrt(x); }},
    {"sigmoid", kernels::sigmoid, sigmoid},
    {"silu", kernels::silu, silu},
    {"gelu", kernels::gelu, gelu},
    {"elu", kernels::elu, [](Wide x) { return x < 0 ? std::expm1(x) : x; }},
    {"selu", kernels::selu,
     [](Wide x) { return kernels::kSeluScale * (x < 0 ? kernels::kSeluAlpha * std::expm1(x) : x); }},
    {"softplus", kernels::softplus, [](Wide x) { return x > 1000 ? x : std::log1p(std::exp(x)); }},
};

// Element `i` of a first input: a boolean for `select`, or else a moderate number, with now and then a large negative
// one that takes the slow paths of `sin` and `log`.
template <class First>
First first_input_value(size_t i) {
  if (std::is_same_v<First, uint8_t>) return static_cast<First>(i % 3 % 2);
  return static_cast<First>(i % 11 == 5 ? -1e10 : 3 * std::sin(i));
}

// Whether a loop of up to three inputs gives the same results for a block as for each of its elements alone. Bit `i` of
// `repeated` makes input `i` a repeated one. The buffers have no slack, so a sanitizer sees any access out of bounds,
// and the gaps between the output's rows must stay as they were.
template <class Out, class First, class T>
bool block_matches_single_values(Loop loop, int64_t columns, unsigned repeated) {
  constexpr int64_t kRows = 3;
  const int64_t stride = columns + 2;
  const size_t size = (kRows - 1) * stride + columns;
  std::vector<First> first(size);
  std::vector<T> second(size);
  std::vector<T> third(columns);
  for (size_t i = 0; i < size; ++i) {
    first[i] = first_input_value<First>(i);
    second[i] = static_cast<T>(std::cos(i));
    third[i % columns] = second[i];
  }

  const LoopInput block[] = {{.data = first.data(), .row_stride = stride, .repeated = (repeated & 1) != 0},
                             {.data = second.data(), .row_stride = stride, .repeated = (repeated & 2) != 0},
                             {.data = third.data(), .row_stride = 0, .repeated = (repeated & 4) != 0}};
  constexpr Out kUntouched = 7;
  std::vector<Out> got(size, kUntouched);
  loop(block, got.data(), stride, kRows, columns);

  std::vector<Out> want(size, kUntouched);
  for (int64_t row = 0; row < kRows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      const auto at = [&](int input) { return row * block[input].row_stride + (block[input].repeated ? 0 : column); };
      const LoopInput single[] = {one_row(&first[at(0)]), one_row(&second[at(1)]), one_row(&third[at(2)])};
      loop(single, &want[row * stride + column], /*out_stride=*/0, /*rows=*/1, /*columns=*/1);
    }
  }
  return std::equal(got.begin(), got.end(), want.begin(), identical<Out>);
}

int64_t count_of(const Dims& dims) {
  return std::accumulate(dims.begin(), dims.end(), int64_t{1}, std::multiplies<>());
}

// The index of the input element that is broadcast to `position` in the result.
int64_t source_of(int64_t position, const Dims& out, const Dims& in) {
  int64_t source = 0;
  int64_t stride = 1;
  for (size_t from_end = 1; from_end <= in.size(); ++from_end) {
    const int64_t out_extent = out[out.size() - from_end];
    const int64_t in_extent = in[in.size() - from_end];
    source += position % out_extent % in_extent * stride;
    position /= out_extent;
    stride *= in_extent;
  }
  return source;
}

void check_broadcast(const Dims& out, const Dims& x_dims, const Dims& y_dims) {
  CAPTURE(out, x_dims, y_dims);
  std::vector<float> x(count_of(x_dims));
  std::vector<float> y(count_of(y_dims));
  std::iota(x.begin(), x.end(), 0.0F);
  // Steps larger than any x make each difference show which two elements it came from.
  for (size_t i = 0; i < y.size(); ++i) y[i] = 4096 * static_cast<float>(i + 1);
  std::vector<float> want(count_of(out));
  for (int64_t i = 0; i < std::ssize(want); ++i) want[i] = x[source_of(i, out, x_dims)] - y[source_of(i, out, y_dims)];

  const std::span<const int64_t> in_dims[] = {x_dims, y_dims};
  const void* const in[] = {x.data(), y.data()};
  const int item_bytes[] = {sizeof(float), sizeof(float)};
  // The high cost makes even a small result be split among threads.
  for (const int cost : {1, int{kernels::kWorkPerThread}}) {
    std::vector<float> got(want.size());
    kernels::run_broadcast(kernels::plan_broadcast(out, in_dims), kernels::subtract().float32, cost, in, item_bytes,
                           got.data(), sizeof(float));
    CHECK(got == want);
  }
}

}  // namespace

TEMPLATE_TEST_CASE("vector functions are within 4 ULP, and exact at special values", "[elementwise]", float, double) {
  // The reference values need a long double that is more precise than the type under test.
  if (std::numeric_limits<Wide>::digits < std::numeric_limits<TestType>::digits + 8) return;
  const std::vector<TestType> x = arguments<TestType>();
  for (const Exact& entry : kExact) {
    std::vector<Wide> want(x.size());
    std::transform(x.begin(), x.end(), want.begin(), entry.exact);
    on_every_target([&] {
      const auto got = run<TestType>(floating_loop<TestType>(entry.function), x);
      std::vector<Wide> errors(x.size());
      std::transform(got.begin(), got.end(), want.begin(), errors.begin(), ulps_apart<TestType>);
      const size_t worst = std::max_element(errors.begin(), errors.end()) - errors.begin();
      CAPTURE(entry.name, x[worst], got[worst], want[worst]);
      CHECK(errors[worst] <= 4);
    });
  }
}

TEMPLATE_TEST_CASE("bounded functions reach their bounds and never pass them", "[elementwise]", float, double) {
  using Values = std::vector<TestType>;
  on_every_target([] {
    const Values ends = {-kInfinity, -1e4F, 0, 1e4F, kInfinity};
    CHECK(run<TestType>(floating_loop<TestType>(kernels::tanh), ends) == Values{-1, -1, 0, 1, 1});
    CHECK(run<TestType>(floating_loop<TestType>(kernels::erf), ends) == Values{-1, -1, 0, 1, 1});
    CHECK(run<TestType>(floating_loop<TestType>(kernels::sigmoid), ends) == Values{0, 0, 0.5, 1, 1});
    CHECK(run<TestType>(floating_loop<TestType>(kernels::exp), ends) == Values{0, 0, 1, kInfinity, kInfinity});
    CHECK(run<TestType>(floating_loop<TestType>(kernels::gelu_tanh), ends) == Values{0, 0, 0, 1e4, kInfinity});
    CHECK(run<TestType>(floating_loop<TestType>(kernels::cos), Values{0}) == Values{1});
    for (const Function slope : {kernels::gelu_grad, kernels::gelu_tanh_grad, kernels::silu_grad}) {
      CHECK(run<TestType>(floating_loop<TestType>(slope), Values(5, 2), ends) == Values{0, 0, 1, 2, 2});
    }
    for (const Function function : {kernels::tanh, kernels::erf, kernels::sigmoid, kernels::sin, kernels::cos}) {
      const Values y = run<TestType>(floating_loop<TestType>(function), arguments<TestType>());
      CHECK(std::none_of(y.begin(), y.end(), [](TestType value) { return std::abs(value) > 1; }));
    }
  });
}

TEMPLATE_TEST_CASE("gated activations and their slopes match their formulas", "[elementwise]", float, double) {
  struct Gated {
    Function value;
    Function slope;
    Wide (*exact)(Wide);
  };
  const Gated activations[] = {
      {.value = kernels::gelu, .slope = kernels::gelu_grad, .exact = gelu},
      {.value = kernels::silu, .slope = kernels::silu_grad, .exact = silu},
      {.value = kernels::gelu_tanh, .slope = kernels::gelu_tanh_grad, .exact = gelu_tanh},
  };
  const double tolerance = 4 * std::numeric_limits<TestType>::epsilon();
  std::vector<TestType> x;
  for (int i = -300; i <= 300; ++i) x.push_back(static_cast<TestType>(i * std::abs(i)) / 2000);
  on_every_target([&] {
    for (const Gated& f : activations) {
      const auto values = run<TestType>(floating_loop<TestType>(f.value), x);
      const auto slopes = run<TestType>(floating_loop<TestType>(f.slope), std::vector<TestType>(x.size(), 1), x);
      int wrong = 0;
      for (size_t i = 0; i < x.size(); ++i) {
        const Wide at = x[i];
        const Wide difference = (f.exact(at + 1e-5L) - f.exact(at - 1e-5L)) / 2e-5L;
        const bool value_is_close = std::abs(values[i] - f.exact(at)) <= tolerance * std::abs(at);
        const bool slope_is_close = std::abs(slopes[i] - difference) <= tolerance + 1e-9;
        if (!value_is_close || !slope_is_close) ++wrong;
      }
      CHECK(wrong == 0);
    }
  });
}

TEMPLATE_TEST_CASE("a result does not depend on its place in a block", "[elementwise]", float, double) {
  using T = TestType;
  on_every_target([] {
    for (const int64_t columns : {1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 33, 70}) {
      for (unsigned repeated = 0; repeated < 8; ++repeated) {
        CAPTURE(columns, repeated);
        for (const Function f :
             {kernels::subtract, kernels::clip, kernels::sin, kernels::log, kernels::gelu_grad, kernels::atan2}) {
          CHECK(block_matches_single_values<T, T, T>(floating_loop<T>(f), columns, repeated));
        }
        CHECK(block_matches_single_values<uint8_t, T, T>(floating_loop<T>(kernels::less), columns, repeated));
        CHECK(block_matches_single_values<T, uint8_t, T>(floating_loop<T>(kernels::select), columns, repeated));
        CHECK(block_matches_single_values<int32_t, T, T>(floating_loop<T>(kernels::to_int32), columns, repeated));
      }
    }
  });
}

TEST_CASE("a loop may overwrite its input", "[elementwise]") {
  on_every_target([] {
    for (int64_t columns = 0; columns < 40; ++columns) {
      std::vector<float> x(columns, 3);
      const LoopInput input = one_row(x.data());
      kernels::square().float32(&input, x.data(), /*out_stride=*/0, /*rows=*/1, columns);
      CHECK(x == std::vector<float>(columns, 9));
    }
  });
}

TEST_CASE("NaN passes through choices and fails comparisons", "[elementwise]") {
  const std::vector<float> x = {kNan, 1, 1, 2, 3};
  const std::vector<float> y = {1, kNan, 2, 2, 2};
  const auto same = [](const std::vector<float>& got, const std::vector<float>& want) {
    return std::equal(got.begin(), got.end(), want.begin(), identical<float>);
  };
  on_every_target([&] {
    CHECK(same(run<float>(kernels::maximum().float32, x, y), {kNan, kNan, 2, 2, 3}));
    CHECK(same(run<float>(kernels::minimum().float32, x, y), {kNan, kNan, 1, 2, 2}));
    CHECK(same(run<float>(kernels::relu().float32, x), x));
    CHECK(same(run<float>(kernels::sign().float32, x), {kNan, 1, 1, 1, 1}));
    CHECK(same(run<float>(kernels::select().float32, Bytes{0, 1, 0, 1, 1}, x, y), {1, 1, 2, 2, 3}));
    CHECK(run<uint8_t>(kernels::equal().float32, x, y) == Bytes{0, 0, 0, 1, 0});
    CHECK(run<uint8_t>(kernels::not_equal().float32, x, y) == Bytes{1, 1, 1, 0, 1});
    CHECK(run<uint8_t>(kernels::less().float32, x, y) == Bytes{0, 0, 1, 0, 0});
    CHECK(run<uint8_t>(kernels::greater_equal().float32, x, y) == Bytes{0, 0, 0, 1, 1});
  });
}

TEST_CASE("integers wrap, and what has no result throws", "[elementwise]") {
  using Ints = std::vector<int32_t>;
  const Ints x = {INT32_MIN, -7, 7, INT32_MAX};
  const Ints y = {-1, 2, -2, 1};
  CHECK(run<int32_t>(kernels::add().int32, x, y) == Ints{INT32_MAX, -5, 5, INT32_MIN});
  CHECK(run<int32_t>(kernels::abs().int32, x) == Ints{INT32_MIN, 7, 7, INT32_MAX});
  CHECK(run<int32_t>(kernels::divide().int32, x, y) == Ints{INT32_MIN, -3, -3, INT32_MAX});
  CHECK(run<int32_t>(kernels::floordiv().int32, x, y) == Ints{INT32_MIN, -4, -4, INT32_MAX});
  CHECK(run<int32_t>(kernels::floormod().int32, x, y) == Ints{0, 1, -1, 0});
  CHECK(run<int32_t>(kernels::pow().int32, Ints{0, -3, 2, -1}, Ints{0, 3, 32, INT32_MAX}) == Ints{1, -27, 0, -1});
  CHECK(run<uint8_t>(kernels::floordiv().uint8, Bytes{254}, Bytes{255}) == Bytes{0});
  CHECK_THROWS_AS(run<int32_t>(kernels::floormod().int32, x, Ints(4, 0)), std::domain_error);
  CHECK_THROWS_AS(run<int32_t>(kernels::pow().int32, x, y), std::domain_error);
}

TEST_CASE("casts to integers truncate and saturate", "[elementwise]") {
  const std::vector<float> x = {kNan, -kInfinity, -1.9F, 0, 300.5F, 0x1p31F, 0x1p63F};
  CHECK(run<int32_t>(kernels::to_int32().float32, x) ==
        std::vector<int32_t>{0, INT32_MIN, -1, 0, 300, INT32_MAX, INT32_MAX});
  CHECK(run<int64_t>(kernels::to_int64().float32, x) == Dims{0, INT64_MIN, -1, 0, 300, int64_t{1} << 31, INT64_MAX});
  CHECK(run<uint8_t>(kernels::to_uint8().float32, x) == Bytes{0, 0, 0, 0, 255, 255, 255});
  CHECK(run<uint8_t>(kernels::to_boolean().float32, x) == Bytes{1, 1, 1, 0, 1, 1, 1});
}

TEST_CASE("digamma and polygamma take their known values", "[elementwise]") {
  constexpr double kPi = std::numbers::pi;
  constexpr double kZeta3 = 1.2020569031595942;
  const std::vector<double> orders = {0, 0, 1, 1, 2, 2, 3};
  const std::vector<double> x = {1, -0.5, 1, -0.5, 1, -0.5, 0.5};
  const std::vector<double> want = {-std::numbers::egamma, 2 - std::numbers::egamma - 2 * std::numbers::ln2,
                                    kPi * kPi / 6,         kPi * kPi / 2 + 4,
                                    -2 * kZeta3,           16 - 14 * kZeta3,
                                    std::pow(kPi, 4)};
  const std::vector<double> got = run<double>(kernels::polygamma().float64, orders, x);
  for (size_t i = 0; i < x.size(); ++i) CHECK(std::abs(got[i] - want[i]) < 1e-14 * (1 + std::abs(want[i])));
}

TEST_CASE("polygamma of a high order does not underflow before its result does", "[elementwise]") {
  const std::vector<double> orders = {170, 100};
  const std::vector<double> x = {100, 2000};
  const std::vector<double> want = {-8.884119378185605e-36, -7.547742835794974e-175};  // The series, to 40 digits.
  const std::vector<double> got = run<double>(kernels::polygamma().float64, orders, x);
  for (size_t i = 0; i < x.size(); ++i) CHECK(std::abs(got[i] / want[i] - 1) < 1e-13);
}

TEST_CASE("broadcasting follows NumPy's rules, on one thread and on several", "[elementwise]") {
  const ThreadLimit threads(3);
  check_broadcast({}, {}, {});
  check_broadcast({4, 0, 3}, {4, 0, 1}, {3});
  check_broadcast({100}, {100}, {});
  check_broadcast({1, 5, 1, 19}, {5, 1, 1}, {1, 1, 1, 19});
  check_broadcast({2, 2, 2, 2, 2, 2, 2, 2}, {2, 1, 2, 1, 2, 1, 2, 1}, {2, 1, 2, 1, 2, 1, 2});

  // Every way of broadcasting each input along a subset of three axes.
  const Dims out = {2, 5, 11};
  const auto keeping_axes = [&](int mask) {
    return Dims{mask & 1 ? out[0] : 1, mask & 2 ? out[1] : 1, mask & 4 ? out[2] : 1};
  };
  for (int x_mask = 0; x_mask < 8; ++x_mask) {
    for (int y_mask = 0; y_mask < 8; ++y_mask) check_broadcast(out, keeping_axes(x_mask), keeping_axes(y_mask));
  }
}

TEST_CASE("a bias over many axes is one block of rows", "[elementwise]") {
  const Dims image = {64, 28, 28, 16};
  const Dims bias = {16};
  const std::span<const int64_t> in_dims[] = {image, bias};
  const kernels::Broadcast plan = kernels::plan_broadcast(image, in_dims);
  CHECK(plan.rank == 2);
  CHECK(plan.axes[1].size == 64 * 28 * 28);
}
