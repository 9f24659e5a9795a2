// The special functions in their tails, at the edges of their domains, and at high orders. The figures are mpmath's.
#include "tapeflow/special.hpp"

#include <algorithm>
#include <numbers>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/autodiff/derivatives.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/extend/registry.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/transform/scan.hpp"
#include "test/ops/table/numerics.hpp"
#include "test/support/plan_passes.hpp"

namespace {

using tf::Tensor;

// Unlike that of `expect_values`, the tolerance is relative for small values too.
void expect_relative(const Tensor& got, double want, double tolerance) {
  if (want == 0 || !std::isfinite(want)) return expect_values(got, {want}, 0);
  CAPTURE(want);
  expect_values(tf::cast(got, tf::float64) / want, {1}, tolerance);
}

// `want` has the value at x, and then the derivatives in order. Float32 is checked too, where the figure fits in it.
void expect_derivatives(UnaryFunction function, double x, const std::vector<double>& want, bool in_float32 = true) {
  for (size_t order = 0; order < want.size(); ++order) {
    CAPTURE(x, order);
    expect_relative(function(tf::constant(x)), want[order], 1e-12);
    expect_relative(tf::function(function)(tf::constant(x)), want[order], 1e-12);
    if (in_float32 && (want[order] == 0 || std::isnormal(static_cast<float>(want[order])))) {
      expect_relative(function(tf::constant(static_cast<float>(x))), want[order], 1e-5);
    }
    function = gradient_of(function);
  }
}

UnaryFunction igamma_of_x(double a) {
  return [=](const Tensor& x) { return tf::igamma(a, x); };
}
UnaryFunction igamma_of_a(double x) {
  return [=](const Tensor& a) { return tf::igamma(a, x); };
}
UnaryFunction betainc_of_x(double a, double b) {
  return [=](const Tensor& x) { return tf::betainc(a, b, x); };
}
UnaryFunction betainc_of_a(double b, double x) {
  return [=](const Tensor& a) { return tf::betainc(a, b, x); };
}
UnaryFunction betainc_of_b(double a, double x) {
  return [=](const Tensor& b) { return tf::betainc(a, b, x); };
}

}  // namespace

TEST_CASE("ndtr and the inverses are accurate in the tails", "[special]") {
  expect_derivatives(tf::ndtr, 1.5, {0.9331927987311419, 0.1295175956658917, -0.1942763934988376, 0.1618969945823647});
  expect_derivatives(tf::ndtr, -9, {1.128588405953841e-19, 1.027977357166891e-18, 9.251796214502023e-18});
  expect_relative(tf::ndtr(tf::constant(-37.0)), 5.725571222524577e-300, 2e-15);
  expect_derivatives(tf::ndtr, kInfinity, {1, 0, 0, 0});
  expect_derivatives(tf::ndtr, -kInfinity, {0, 0, 0, 0});

  expect_derivatives(tf::erfinv, 0.75, {0.8134198475976185, 1.717499769367452, 4.798860611815591, 36.94954255749769});
  expect_derivatives(tf::ndtri, 0.125, {-1.150349380376008, 4.857822934424228, -27.14645504467063, 418.0363536663607});
  expect_derivatives(tf::ndtri, 5.725571222524577e-300, {-37, 1 / 2.120006551524606e-298}, /*in_float32=*/false);
  expect_values(tf::erfinv(tf::constant({-2.0, -1.0, 0.0, 1.0, kNan})), {kNan, -kInfinity, 0, kInfinity, kNan}, 0);
  expect_values(tf::ndtri(tf::constant({-1.0, 0.0, 0.5, 1.0, 2.0})), {kNan, -kInfinity, 0, kInfinity, kNan}, 0);
}

TEST_CASE("the derivatives of log_ndtr do not cancel", "[special]") {
  const UnaryFunction f = tf::log_ndtr;
  expect_derivatives(f, -kInfinity, {-kInfinity, kInfinity, -1, 0});
  expect_derivatives(f, -1e8, {-5000000000000019.0, 1e8, -1, 2e-24});
  expect_derivatives(f, -1e3, {-500007.8266948122, 1000.000999998, -0.999999000006, 1.999976000299996e-9});
  expect_derivatives(f, -40, {-804.6084420137538, 40.02496884720726, -0.9993773316214086, 3.101744039648625e-5});
  expect_derivatives(f, -3, {-6.60772622151035, 3.283098654930437, -0.9294408132147319, 0.03147067283084249});
  expect_derivatives(f, -0.5, {-1.175911761593619, 1.141077770368064, -0.7315195928441211, 0.162603925176123});
  expect_derivatives(f, 10, {-7.619853024160526e-24, 7.694598626706419e-23, -7.694598626706419e-22});
  expect_derivatives(f, 40, {0, 0, 0, 0});
  expect_derivatives(f, kInfinity, {0, 0, 0, 0});
  expect_derivatives(f, kNan, {kNan, kNan, kNan});
}

TEST_CASE("the Bessel functions and their derivatives are accurate near 0 and far from it", "[special]") {
  const UnaryFunction i0e = tf::bessel_i0e;
  expect_derivatives(i0e, 1e-9, {0.999999999, -0.9999999985, 1.4999999975, -2.499999995625});
  expect_derivatives(i0e, -12, {0.1164262212134404, 0.004961921923259467, 6.351522390038518e-4, 1.356827036934788e-4});
  expect_derivatives(i0e, 1e8, {3.989422809001105e-5, -1.994711409487331e-13, 2.992067121711165e-21});

  const UnaryFunction i1e = tf::bessel_i1e;
  expect_derivatives(i1e, 1e-9, {4.999999995e-10, 0.499999999, -0.999999998125, 1.8749999965});
  expect_derivatives(i1e, -12, {-0.111464299290181, -0.004326769684255615, -4.994695353103729e-4});
  expect_derivatives(i1e, 1e8, {3.989422789053991e-5, -1.99471137956666e-13, 2.992067046909486e-21});

  const UnaryFunction k0e = tf::bessel_k0e;
  expect_derivatives(k0e, 1e-9, {20.83919737344402, -999999980.1608026, 9.99999999e17, -1.999999999e27});
  expect_derivatives(k0e, 12, {0.3581948784890782, -0.01463687488063166, 0.001795563019545835, -3.673531843238845e-4});
  expect_derivatives(k0e, 1e8, {1.253314135748858e-4, -6.266570663077861e-13, 9.399855971117152e-21});

  const UnaryFunction k1e = tf::bessel_k1e;
  expect_derivatives(k1e, 1e-9, {1000000001, -1e18, 2e27});
  expect_derivatives(k1e, 12, {0.3728317533697099, -0.0164324379001775, 0.002162916203869719, -4.726363699011845e-4});
  expect_derivatives(k1e, 1e8, {1.253314142015428e-4, -6.266570757076421e-13, 9.399856206113551e-21});

  for (const UnaryFunction& function : {i0e, i1e, k0e, k1e}) {
    expect_derivatives(function, kInfinity, {0, 0, 0});
    expect_derivatives(function, kNan, {kNan, kNan, kNan});
  }
  for (const UnaryFunction& function : {k0e, k1e}) {
    expect_derivatives(function, 0, {kInfinity, -kInfinity, kInfinity});
    expect_derivatives(function, -1, {kNan, kNan, kNan});
  }
}

TEST_CASE("undoing the scaling gives the derivatives of I0 and I1 at 0", "[special]") {
  expect_derivatives([](const Tensor& x) { return tf::bessel_i0e(x) * tf::exp(tf::abs(x)); }, 0, {1, 0, 0.5, 0, 0.375});
  expect_derivatives([](const Tensor& x) { return tf::bessel_i1e(x) * tf::exp(tf::abs(x)); }, 0, {0, 0.5, 0, 0.375});
}

TEST_CASE("igamma and igammac are accurate for small, large and huge shapes", "[special]") {
  expect_derivatives(igamma_of_a(0.125), 0.25, {0.6401572060830841, -1.236078280675297, 1.698481494394786});
  expect_derivatives(igamma_of_x(0.25), 0.125, {0.6401572060830841, 1.15784281496092, -8.104899704726438});
  expect_derivatives(igamma_of_a(1.5), 2, {0.4421745996289254, -0.3134886378250793, 0.1005891983925436});
  expect_derivatives(igamma_of_a(2400), 2500, {0.02165968786536333, -0.001043084650327019, 4.25822291830819e-5});
  expect_derivatives(igamma_of_x(2500), 2400,
                     {0.02165968786536333, 0.001064596762707574, 4.391461646168743e-5, 1.349598187724081e-6});
  expect_derivatives(igamma_of_a(1e12 + 1e6), 1e12, {0.8413447460685832, -2.419706841907027e-7}, /*in_float32=*/false);
  expect_derivatives(igamma_of_x(1e12), 1e12 + 1e6, {0.8413447460685832, 2.419705632054211e-7, -2.419705632054211e-13},
                     /*in_float32=*/false);
  expect_values(tf::igamma(1e300, tf::constant({0.9e300, 1e300, 1.1e300})), {0, 0.5, 1}, 1e-15);
  expect_values(tf::igamma(1e-310, 0.1), {1}, 0);

  expect_derivatives([](const Tensor& a) { return tf::igammac(a, 40); }, 3,
                     {3.572865928700226e-15, 9.974330300089282e-15, 2.643640506693295e-14});
  expect_derivatives([](const Tensor& x) { return tf::igammac(3, x); }, 40,
                     {3.572865928700226e-15, -3.398683404233271e-15, 3.228749234021608e-15});
  expect_relative(tf::igammac(1e12, 1e12 + 1e6), 0.1586552539314167, 1e-14);
}

TEST_CASE("betainc is accurate for small, large and huge shapes", "[special]") {
  expect_derivatives(betainc_of_a(0.25, 0.125), 0.5, {0.1393532841191012, -0.4400767198885414, 1.605574561835212});
  expect_derivatives(betainc_of_b(0.5, 0.125), 0.25, {0.1393532841191012, 0.431589100847462, -0.705395622260263});
  expect_derivatives(betainc_of_x(0.5, 0.25), 0.125, {0.1393532841191012, 0.5961653599113061, -1.873662559721248});
  expect_derivatives(betainc_of_a(3, 0.75), 2, {0.94921875, -0.04455759221008893, -0.01776517811715429});
  expect_derivatives(betainc_of_b(2, 0.75), 3, {0.94921875, 0.05867901052561945, -0.06510074436338723});
  expect_derivatives(betainc_of_x(2, 3), 0.75, {0.94921875, 0.5625, -3.75, 6, 72, 0});
  expect_derivatives(betainc_of_a(2500, 0.359375), 1500, {0.02016354442605897, -0.00101070127625939});
  expect_derivatives(betainc_of_x(1500, 2500), 0.359375,
                     {0.02016354442605897, 6.44568891446121, 1741.962808560563, 356707.9878999314});
  expect_derivatives(betainc_of_b(2.5, 0x1p-40), 1e12, {0.1264187786830719, 2.389877846954087e-13});
  expect_derivatives(betainc_of_a(3e12, 0.25 + 0x1p-22), 1e12, {0.8645969743951983, -1.884147572691331e-7},
                     /*in_float32=*/false);
  for (const double shape : {1e-300, 1e18, 1e300}) expect_values(tf::betainc(shape, shape, 0.5), {0.5}, 1e-15);
}

TEST_CASE("the incomplete functions have SciPy's values at the edges of their domains", "[special]") {
  const Tensor a = tf::constant({{-1.0}, {0.0}, {1.0}, {kInfinity}});
  const Tensor x = tf::constant({-1.0, 0.0, std::numbers::ln2, kInfinity, kNan});
  // clang-format off
  const Tensor lower = tf::constant({{kNan, kNan, kNan, kNan, kNan},
                                     {kNan, kNan, 1.0,  1.0,  kNan},
                                     {kNan, 0.0,  0.5,  1.0,  kNan},
                                     {kNan, 0.0,  0.0,  kNan, kNan}});
  // clang-format on
  expect_close(tf::igamma(a, x), lower, 1e-15);
  expect_close(tf::igammac(a, x), 1 - lower, 1e-15);

  const Tensor unit = tf::constant({-0.1, 0.0, 0.3, 1.0, 1.1});
  expect_values(tf::betainc(0, 2, unit), {kNan, 0, 1, 1, kNan}, 0);
  expect_values(tf::betainc(2, kInfinity, unit), {kNan, 0, 1, 1, kNan}, 0);
  expect_values(tf::betainc(2, 0, unit), {kNan, 0, 0, 1, kNan}, 0);
  expect_values(tf::betainc(kInfinity, 2, unit), {kNan, 0, 0, 1, kNan}, 0);
  for (const double shape : {-1.0, 0.0, kInfinity, kNan}) expect_values(tf::betainc(shape, shape, 0.3), {kNan});
}

TEST_CASE("at an end of the range of x, the derivatives are the one-sided ones", "[special]") {
  expect_derivatives(igamma_of_x(1), 0, {0, 1, -1, 1, -1});
  expect_derivatives(igamma_of_x(2), 0, {0, 0, 1, -2, 3});
  expect_derivatives(igamma_of_x(3), 1e-200, {0, 0, 1e-200, 1, -3}, /*in_float32=*/false);
  expect_derivatives(igamma_of_x(1.5), 0, {0, 0, kInfinity});
  expect_derivatives(igamma_of_x(2), kInfinity, {1, 0, 0});
  expect_derivatives(igamma_of_a(0), 0.5, {0, 0, 0});
  expect_derivatives(igamma_of_a(kInfinity), 0.5, {1, 0, 0});

  // The first is 6 x^2 - 8 x^3 + 3 x^4.
  expect_derivatives(betainc_of_x(2, 3), 0, {0, 0, 12, -48, 72, 0});
  expect_derivatives(betainc_of_x(2, 3), 1, {1, 0, 0, 24, 72, 0});
  expect_derivatives(betainc_of_x(1, 2.5), 0, {0, 2.5, -3.75});
  expect_derivatives(betainc_of_x(0.5, 0.5), 1, {1, kInfinity});
  expect_derivatives(betainc_of_a(0.5, 1), 0.5, {1, 0, 0});
}

TEST_CASE("a third derivative by a shape is refused, but only if it is asked for", "[special]") {
  const auto third = [](const UnaryFunction& f) { return gradient_of(gradient_of(gradient_of(f))); };
  const Tensor two = tf::constant(2.0);
  expect_error([&] { third(igamma_of_a(1.5))(two); }, {"igamma", "order 2", "order 3"});
  expect_error([&] { tf::function(third(betainc_of_b(1.5, 0.5)))(two); }, {"betainc", "order 2", "order 3"});
  expect_error([&] { tf::execute_op("IgammaDerivative", {two, two}, {{"orders", tf::Attr({1})}}); }, {"[1]"});

  // The tape watches the shape, and the function already has two derivatives by it.
  const auto curvature = [](const Tensor& a, const Tensor& x) {
    return gradient_of(gradient_of([&](const Tensor& shape) { return tf::igamma(shape, x); }))(a);
  };
  const auto slope = [&](const auto& function) {
    const Tensor x = tf::constant(1.0);
    tf::GradientTape tape;
    tape.watch({two, x});
    return Tensor(tape.gradient(function(two, x), x));
  };
  const double digamma = 1 - std::numbers::egamma;
  const double trigamma = std::numbers::pi * std::numbers::pi / 6 - 1;
  const double want = (digamma * digamma - trigamma) / std::numbers::e;
  expect_values(slope(curvature), {want}, 1e-14);
  expect_values(slope(tf::function(curvature)), {want}, 1e-14);
}

TEST_CASE("logaddexp has finite derivatives at ties and infinities", "[special]") {
  const auto beside = [](double y) { return [=](const Tensor& x) { return tf::logaddexp(x, y); }; };
  expect_derivatives(beside(1000), 1000, {1000 + std::numbers::ln2, 0.5, 0.25, 0, -0.125});
  expect_derivatives(beside(0), 50, {50, 1, std::exp(-50.0), -std::exp(-50.0)});
  expect_derivatives(beside(0), -50, {std::exp(-50.0), std::exp(-50.0), std::exp(-50.0)});
  expect_derivatives(beside(-kInfinity), 3, {3, 1, 0, 0});
  expect_derivatives(beside(3), -kInfinity, {3, 0, 0, 0});
  expect_derivatives(beside(3), kInfinity, {kInfinity, 1, 0, 0});
  expect_derivatives(beside(-kInfinity), -kInfinity, {-kInfinity, 0.5, 0.25});
  expect_derivatives(beside(kInfinity), kInfinity, {kInfinity, 0.5, 0.25});
  expect_derivatives(beside(kNan), kInfinity, {kNan, kNan});
  expect_derivatives(beside(1), kNan, {kNan, kNan});
}

TEST_CASE("a loop of logaddexp, ndtr and log_ndtr is a small program, and so is its gradient", "[special]") {
  const auto total = [](const Tensor& start) {
    const auto step = [](const Tensor& /*i*/, const Tensor& x) { return tf::logaddexp(tf::ndtr(x), tf::log_ndtr(x)); };
    return tf::for_loop(20, step, start);
  };
  const auto slope = tf::function(tf::grad(total));
  const std::vector<std::string> kernels = kernels_run_by([&] { slope(tf::constant(0.5)); });
  CHECK(std::ranges::count(kernels, "Loop") > 0);
  for (const std::string& kernel : kernels) {
    INFO(kernel);
    CHECK((kernel.find("Ndtr") == std::string::npos && kernel.find("LogAddExp") == std::string::npos));
  }
}
