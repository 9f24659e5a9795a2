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
#include <stdexcept>
#include <vector>

#include "kernels/elementwise/broadcast.hpp"
#include "kernels/runtime/parallel.hpp"
#include "test/kernels/elementwise/exact_values.hpp"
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

template <class Out, class First, class... Rest>
std::vector<Out> run(Loop loop, const std::vector<First>& first, const std::vector<Rest>&... rest) {
  const LoopInput inputs[] = {{first.data(), 0, false}, {rest.data(), 0, false}...};
  std::vector<Out> out(first.size());
  loop(inputs, out.data(), 0, 1, std::ssize(out));
  return out;
}

template <class T>
Loop floating_loop(Function function) {
  return sizeof(T) == 4 ? function().float32 : function().float64;
}

template <class T>
bool identical(T x, T y) {
  return std::isnan(x) ? std::isnan(y) : x == y && std::signbit(x) == std::signbit(y);
}

// Special values, the edges of every branch, any bit patterns, and the range where functions change most.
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
  for (const T edge :
       {std::log(Limits::max()), std::log(Limits::min()), std::log(Limits::denorm_min()), T{1}, T{0x1p16}, T{0x1p30}}) {
    values.insert(values.end(), {std::nextafter(edge, T{0}), edge, std::nextafter(edge, 2 * edge)});
  }
  std::mt19937_64 engine(1);
  std::uniform_real_distribution<T> uniform;
  for (int i = 1; i <= 500; ++i) {
    T any{};
    const uint64_t bits = engine();
    std::memcpy(&any, &bits, sizeof(any));
    values.insert(values.end(), {any, static_cast<T>(i * i * std::numbers::pi_v<Wide> / 2)});
    for (const T reach : {T{0.5}, T{3}, T{16}, T{120}, T{800}}) values.push_back(reach * uniform(engine));
  }
  for (size_t i = values.size(); i-- > 0;) values.push_back(-values[i]);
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

// Whether a loop of three inputs gives for a block just what it gives for each value alone. The buffers have no slack,
// so a sanitizer sees any access out of bounds; the gaps between the output's rows must stay as they were.
template <class Out, class First, class T>
bool block_matches_single_values(Loop loop, int64_t columns, unsigned repeated) {
  constexpr int64_t kRows = 3;
  const int64_t stride = columns + 2;
  const size_t size = (kRows - 1) * stride + columns;
  std::vector<First> first(size);
  std::vector<T> second(size);
  std::vector<T> third(columns);
  for (size_t i = 0; i < size; ++i) {
    first[i] = static_cast<First>(sizeof(First) == 1 ? i % 3 % 2 : i % 11 == 5 ? -1e10 : 3 * std::sin(i));
    second[i] = third[i % columns] = static_cast<T>(std::cos(i));
  }
  const LoopInput block[] = {{first.data(), stride, (repeated & 1) != 0},
                             {second.data(), stride, (repeated & 2) != 0},
                             {third.data(), 0, (repeated & 4) != 0}};
  std::vector<Out> got(size, 7);
  std::vector<Out> want = got;
  loop(block, got.data(), stride, kRows, columns);
  for (int64_t row = 0; row < kRows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      const auto at = [&](int i) { return row * block[i].row_stride + (block[i].repeated ? 0 : column); };
      const LoopInput single[] = {{&first[at(0)], 0, false}, {&second[at(1)], 0, false}, {&third[at(2)], 0, false}};
      loop(single, &want[row * stride + column], 0, 1, 1);
    }
  }
  return std::equal(got.begin(), got.end(), want.begin(), identical<Out>);
}

int64_t count_of(const Dims& dims) {
  return std::accumulate(dims.begin(), dims.end(), int64_t{1}, std::multiplies<>());
}

// The element of an input that a result element reads.
int64_t source_of(int64_t position, const Dims& out, const Dims& in) {
  int64_t source = 0;
  int64_t stride = 1;
  for (auto o = out.rbegin(), i = in.rbegin(); i != in.rend(); position /= *o++, stride *= *i++) {
    source += position % *o % *i * stride;
  }
  return source;
}

void check_broadcast(const Dims& out, const Dims& x_dims, const Dims& y_dims) {
  CAPTURE(out, x_dims, y_dims);
  std::vector<float> x(count_of(x_dims));
  std::vector<float> y(count_of(y_dims));
  std::iota(x.begin(), x.end(), 0.0F);
  std::generate(y.begin(), y.end(), [next = 0.0F]() mutable { return next += 4096; });
  std::vector<float> want(count_of(out));
  for (int64_t i = 0; i < std::ssize(want); ++i) want[i] = x[source_of(i, out, x_dims)] - y[source_of(i, out, y_dims)];

  const std::span<const int64_t> in_dims[] = {x_dims, y_dims};
  const void* const in[] = {x.data(), y.data()};
  const int item_bytes[] = {4, 4};
  for (const int cost : {1, int{kernels::kWorkPerThread}}) {
    std::vector<float> got(want.size());
    kernels::run_broadcast(kernels::plan_broadcast(out, in_dims), kernels::subtract().float32, cost, in, item_bytes,
                           got.data(), 4);
    CHECK(got == want);
  }
}

}  // namespace

TEMPLATE_TEST_CASE("vector functions are within 4 ULP, and exact at special values", "[elementwise]", float, double) {
  if (std::numeric_limits<Wide>::digits < std::numeric_limits<TestType>::digits + 8) return;  // No oracle here.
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
  const double tolerance = 4 * std::numeric_limits<TestType>::epsilon();
  std::vector<TestType> x;
  for (int i = -300; i <= 300; ++i) x.push_back(static_cast<TestType>(i * std::abs(i)) / 2000);
  on_every_target([&] {
    for (const Gated& f :
         {Gated{kernels::gelu, kernels::gelu_grad, gelu}, Gated{kernels::silu, kernels::silu_grad, silu},
          Gated{kernels::gelu_tanh, kernels::gelu_tanh_grad, gelu_tanh}}) {
      const auto values = run<TestType>(floating_loop<TestType>(f.value), x);
      const auto slopes = run<TestType>(floating_loop<TestType>(f.slope), std::vector<TestType>(x.size(), 1), x);
      int wrong = 0;
      for (size_t i = 0; i < x.size(); ++i) {
        const Wide at = x[i];
        const Wide difference = (f.exact(at + 1e-5L) - f.exact(at - 1e-5L)) / 2e-5L;
        wrong += !(std::abs(values[i] - f.exact(at)) <= tolerance * std::abs(at));
        wrong += !(std::abs(slopes[i] - difference) <= tolerance + 1e-9);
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
      const LoopInput input{x.data(), 0, false};
      kernels::square().float32(&input, x.data(), 0, 1, columns);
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

TEST_CASE("broadcasting follows NumPy's rules, on one thread and on several", "[elementwise]") {
  const ThreadLimit threads(3);
  check_broadcast({}, {}, {});
  check_broadcast({4, 0, 3}, {4, 0, 1}, {3});
  check_broadcast({100}, {100}, {});
  check_broadcast({1, 5, 1, 19}, {5, 1, 1}, {1, 1, 1, 19});
  check_broadcast({2, 2, 2, 2, 2, 2, 2, 2}, {2, 1, 2, 1, 2, 1, 2, 1}, {2, 1, 2, 1, 2, 1, 2});
  const Dims out = {2, 5, 11};
  const auto keep = [&](int mask) { return Dims{mask & 1 ? out[0] : 1, mask & 2 ? out[1] : 1, mask & 4 ? out[2] : 1}; };
  for (int masks = 0; masks < 64; ++masks) check_broadcast(out, keep(masks / 8), keep(masks % 8));
}

TEST_CASE("a bias over many axes is one block of rows", "[elementwise]") {
  const Dims image = {64, 28, 28, 16};
  const Dims bias = {16};
  const std::span<const int64_t> in_dims[] = {image, bias};
  const kernels::Broadcast plan = kernels::plan_broadcast(image, in_dims);
  CHECK(plan.rank == 2);
  CHECK(plan.axes[1].size == 64 * 28 * 28);
}
