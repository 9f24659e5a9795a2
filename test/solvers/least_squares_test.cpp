// `least_squares`: its minima, its errors, and that it claims no success that it has not had.
#include <limits>

#include "tapeflow/tapeflow.hpp"
#include "test/acceptance/sample.hpp"
#include "test/support/eager_and_traced.hpp"

using tf::constant;
using tf::Tensor;
using tf::solvers::least_squares;
using tf::solvers::LeastSquaresResult;
using tf::solvers::LeastSquaresStop;
using tf::solvers::Loss;

namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// Noisy samples of 3 exp(-0.7 t).
struct Decay {
  Tensor t = tf::linspace(0.0, 10.0, 50);
  Tensor y = 3 * tf::exp(-0.7 * t) + 0.05 * sample({50}, 1);

  Tensor operator()(const Tensor& p) const { return p(0) * tf::exp(-p(1) * t) - y; }
};

// The fit of those samples by `curve_fit` in SciPy 1.17.
const std::vector<double> kDecayFit{3.01301026, 0.70499908};
const std::vector<double> kDecayErrors{0.02127354, 0.00755195};

LeastSquaresResult converged(const LeastSquaresResult& fit) {
  INFO(fit.reason);
  CHECK(fit.converged);
  CHECK(to_string(fit.stop) == "converged");
  return fit;
}

}  // namespace

TEST_CASE("A fit and its errors depend on no units", "[least_squares]") {
  const Decay decay;
  const double unit = GENERATE(1.0, 1e-200, 1e200);
  const Tensor units = constant({1e-15, 1e15});
  const auto residuals = [&](const Tensor& p) { return unit * decay(p / units); };
  const LeastSquaresResult fit = converged(least_squares(residuals, GENERATE(0, 1) * units));
  expect_values(fit.x / units, kDecayFit, 1e-8);
  expect_values(fit.standard_errors / units, kDecayErrors, 1e-8);
  expect_close(tf::sqrt(tf::linalg::diag_part(fit.covariance)) / units, fit.standard_errors / units, 1e-12);
  expect_close(fit.residuals / unit, decay(fit.x / units), 1e-12);
  CHECK(fit.degrees_of_freedom == 48);
  CHECK(fit.iterations < 15);
}

TEST_CASE("The result has the shape and dtype of the start", "[least_squares]") {
  const Decay decay;
  const auto residuals = [&](const Tensor& p) {
    return tf::cast(tf::reshape(decay(tf::cast(p(0), tf::float64)), {5, 10}), tf::float32);
  };
  const LeastSquaresResult fit = converged(least_squares(residuals, tf::ones({1, 2})));
  expect_close(fit.x, constant(kDecayFit, {.dtype = tf::float32, .shape = tf::Shape{1, 2}}), 1e-6);
  expect_close(fit.standard_errors, constant(kDecayErrors, {.dtype = tf::float32, .shape = tf::Shape{1, 2}}), 1e-6);
  CHECK(fit.covariance.shape() == tf::Shape{2, 2});
  expect_values(tf::reduce_sum(tf::square(fit.residuals)), {fit.residual_sum}, 1e-7);
}

// These are problems 2, 3, 6, 13 and 16 of Moré, Garbow and Hillstrom (1981), whose least sums are known.
TEST_CASE("Minima with large residuals, singular Jacobians and bad scaling are found", "[least_squares]") {
  const auto expect_sum = [](const UnaryFunction& residuals, const Tensor& start, double sum) {
    expect_values(constant(converged(least_squares(residuals, start)).residual_sum), {sum}, sum == 0 ? 1e-25 : 1e-5);
  };
  const auto freudenstein_roth = [](const Tensor& p) {
    return p(0) + tf::stack({-13 + ((5 - p(1)) * p(1) - 2) * p(1), -29 + ((p(1) + 1) * p(1) - 14) * p(1)});
  };
  expect_sum(freudenstein_roth, constant({0.5, -2.0}), 48.9842);
  const auto powell_badly_scaled = [](const Tensor& p) {
    return tf::stack({1e4 * p(0) * p(1) - 1, tf::exp(-p(0)) + tf::exp(-p(1)) - 1.0001});
  };
  expect_sum(powell_badly_scaled, constant({0.0, 1.0}), 0);
  const auto jennrich_sampson = [](const Tensor& p) {
    const Tensor i = tf::linspace(1.0, 10.0, 10);
    return 2 + 2 * i - tf::exp(i * p(0)) - tf::exp(i * p(1));
  };
  expect_sum(jennrich_sampson, constant({0.3, 0.4}), 124.362);
  const auto powell_singular = [](const Tensor& p) {
    return tf::stack({p(0) + 10 * p(1), std::sqrt(5) * (p(2) - p(3)), tf::square(p(1) - 2 * p(2)),
                      std::sqrt(10) * tf::square(p(0) - p(3))});
  };
  expect_sum(powell_singular, constant({3.0, -1.0, 0.0, 1.0}), 0);
  const auto brown_dennis = [](const Tensor& p) {
    const Tensor t = tf::linspace(0.2, 4.0, 20);
    return tf::square(p(0) + t * p(1) - tf::exp(t)) + tf::square(p(2) + p(3) * tf::sin(t) - tf::cos(t));
  };
  expect_sum(brown_dennis, constant({25.0, 5.0, -5.0, -1.0}), 85822.2);
  expect_sum([](const Tensor& p) { return p * p; }, constant(1.0), 0);
  expect_sum([](const Tensor& p) { return tf::square(p - 1) + 1; }, constant(1.0), 1);
}

TEST_CASE("A narrow curved valley takes few steps", "[least_squares]") {
  const auto valley = [](const Tensor& p) { return tf::stack({1e4 * (p(1) - p(0) * p(0)), 1 - p(0)}); };
  const LeastSquaresResult fit = converged(least_squares(valley, constant({-1.2, 1.0})));
  expect_values(fit.x, {1, 1}, 1e-12);
  CHECK(fit.iterations < 60);
}

TEST_CASE("Rounding inside the residuals costs no more digits than it must", "[least_squares]") {
  const Decay decay;
  const auto with_offset = [&](const Tensor& p) { return (1e9 + decay(p)) - 1e9; };
  expect_values(converged(least_squares(with_offset, constant({1.0, 1.0}))).x, kDecayFit, 1e-6);
}

TEST_CASE("A symmetric start leaves its saddle point", "[least_squares]") {
  const Tensor t = tf::linspace(0.0, 10.0, 50);
  const auto two_decays = [&](const Tensor& p) { return p(0) * tf::exp(-p(1) * t) + p(2) * tf::exp(-p(3) * t); };
  const Tensor y = two_decays(constant({2.0, 0.3, 3.0, 2.5}));
  const auto residuals = [&](const Tensor& p) { return two_decays(p) - y; };
  expect_values(tf::sort(converged(least_squares(residuals, tf::ones({4}, tf::float64))).x), {0.3, 2, 2.5, 3}, 1e-10);
  expect_values(tf::abs(converged(least_squares([](const Tensor& p) { return p * p - 4; }, constant(0.0))).x), {2});
}

TEST_CASE("So does one with a Jacobian of full rank, and one that is flat to a high order", "[least_squares]") {
  const Tensor t = tf::linspace(-5.0, 5.0, 101);
  const auto peak = [&](const Tensor& centre) { return tf::exp(-tf::square(t - centre)); };
  const Tensor two_peaks = peak(constant(-1.5)) + peak(constant(1.5));
  const auto one_peak = [&](const Tensor& p) { return p(0) * peak(p(1)) - two_peaks; };
  CHECK(tf::abs(converged(least_squares(one_peak, constant({1.0, 0.0}))).x(1)) > 1.4);

  const auto opposite_phase = [&](const Tensor& p) { return tf::sin(t + p) + tf::sin(t); };
  CHECK(converged(least_squares(opposite_phase, constant(0.0))).residual_sum < 1e-25);
  const auto cubed = [&](const Tensor& p) { return (p(0) * p(0) * p(0) - 8) * t + p(1); };
  expect_values(converged(least_squares(cubed, constant({0.0, 0.0}))).x, {2, 0}, 1e-12);
}

TEST_CASE("A heavily weighted residual does not hide the others", "[least_squares]") {
  const Decay decay;
  const auto pinned = [&](const Tensor& p) {
    return tf::concat({tf::cast(decay(tf::cast(p, tf::float64)), tf::float32), 1e8 * (p(tf::Slice{2, 3}) - 100)}, 0);
  };
  expect_values(converged(least_squares(pinned, constant({1.F, 1.F, 100.F}))).x(tf::Slice{0, 2}), kDecayFit, 1e-5);
}

TEST_CASE("A model fits at a point where the chain rule gives zero times infinity", "[least_squares]") {
  const Tensor t = tf::linspace(0.0, 5.0, 20);
  const auto stretched = [&](const Tensor& p) { return tf::exp(-tf::pow(t / p(0), p(1))); };
  const Tensor y = stretched(constant({1.5, 0.6}));
  const auto residuals = [&](const Tensor& p) { return stretched(p) - y; };
  expect_values(converged(least_squares(residuals, constant({1.0, 1.0}))).x, {1.5, 0.6}, 1e-12);
  expect_values(
      converged(least_squares([](const Tensor& p) { return tf::sqrt(p) + 1; }, constant(1.0), {.lower = 0})).x, {0});
}

TEST_CASE("A point that is no minimum is not called converged", "[least_squares]") {
  const Decay decay;
  const auto expect_stop = [](const LeastSquaresResult& fit, LeastSquaresStop stop, const std::string& mention) {
    INFO(fit.reason);
    CHECK(!fit.converged);
    CHECK(fit.stop == stop);
    CHECK(fit.reason.find(mention) != std::string::npos);
  };
  const Tensor start = constant({1.0, 1.0});
  expect_stop(least_squares(decay, start, {.max_iterations = 2}), LeastSquaresStop::max_iterations, "2 iterations");
  expect_stop(least_squares(decay, start, {.max_iterations = 1}), LeastSquaresStop::max_iterations, "1 iteration;");
  expect_stop(least_squares(decay, constant({1.0, 200.0})), LeastSquaresStop::plateau, "parameter 1");
  expect_stop(least_squares(decay, constant({1.0, 1e4})), LeastSquaresStop::plateau, "parameter 1");

  const Tensor peak = 1 + 2 * tf::exp(-tf::square(decay.t - 5));
  const auto gaussian = [&](const Tensor& p) {
    return p(0) * tf::exp(-tf::square((decay.t - p(1)) / p(2))) + p(3) - peak;
  };
  expect_stop(least_squares(gaussian, constant({1.0, 20.0, 1.0, 0.0})), LeastSquaresStop::plateau, "better start");
  expect_stop(least_squares(gaussian, constant({1.0, 100.0, 1.0, 0.0})), LeastSquaresStop::plateau, "better start");

  const auto wrong_slope = [&](const Tensor& p) { return tf::stop_gradient(2 * decay(p)) - decay(p); };
  expect_stop(least_squares(wrong_slope, start), LeastSquaresStop::no_progress, "no step");
  const auto rate_as_number = [&](const Tensor& p) { return p(0) * tf::exp(-p(1).item<double>() * decay.t) - decay.y; };
  expect_stop(least_squares(rate_as_number, start), LeastSquaresStop::no_progress, "item()");
  const auto no_slope = [&](const Tensor& p) { return p(0).item<double>() - decay.y; };
  CHECK(!least_squares(no_slope, constant({0.0})).converged);

  // The amplitude first falls to 1e-43, which is no reason to stop.
  CHECK(least_squares(decay, constant({1.0, -10.0})).x(1) > -9);
}

TEST_CASE("Only what the data do not determine has infinite errors", "[least_squares]") {
  const Decay decay;
  const auto redundant = [&](const Tensor& p) { return decay(tf::stack({p(0) * p(1), p(2)})); };
  const LeastSquaresResult fit = converged(least_squares(redundant, constant({1.0, 2.0, 1.0, 5.0})));
  expect_values(fit.standard_errors, {kInfinity, kInfinity, kDecayErrors[1], kInfinity}, 1e-8);
  CHECK(fit.degrees_of_freedom == 48);
  CHECK(fit.x(3).item<double>() == 5);

  const auto exact = [](const Tensor& p) { return p - 1; };
  expect_values(converged(least_squares(exact, constant({0.0, 0.0}))).standard_errors, {kInfinity, kInfinity});
  const auto too_few = [](const Tensor& p) { return p(0) + p(1) - 1; };
  expect_values(converged(least_squares(too_few, constant({0.0, 0.0}))).x, {0.5, 0.5});
}

TEST_CASE("An exact fit claims no precision for a parameter whose effect is lost in rounding", "[least_squares]") {
  const Tensor t = tf::linspace(0.0, 10.0, 50);
  const auto flat_data = [&](const Tensor& p) { return p(0) * tf::exp(-p(1) * t) + p(2) - 1; };
  const LeastSquaresResult fit = converged(least_squares(flat_data, constant({1e-18, 0.5, 1.0})));
  REQUIRE(fit.residual_sum == 0);
  CHECK(fit.standard_errors(1) > 10);
  CHECK(fit.standard_errors(2) < 1e-15);

  const auto faint_slope = [&](const Tensor& p) { return p(0) + p(1) * 1e-20 * t - 1; };
  const tf::solvers::LeastSquaresOptions fixed_offset{.lower = constant({1.0, -kInfinity}),
                                                      .upper = constant({1.0, kInfinity})};
  CHECK(least_squares(faint_slope, constant({1.0, 3.0}), fixed_offset).standard_errors(1) > 10);
}

TEST_CASE("Undetermined parameters of an ODE have infinite errors, despite its inexact derivatives",
          "[least_squares]") {
  const Decay decay;
  const auto solved = [&](const Tensor& p) {
    const auto slope = [&](const Tensor& /*t*/, const Tensor& y) { return -p(1) * y; };
    return tf::solvers::odeint(slope, p(0), decay.t) * tf::exp(-p(2) * decay.t) - decay.y;
  };
  const LeastSquaresResult fit = converged(least_squares(solved, constant({1.0, 0.4, 0.4})));
  expect_values(fit.x, {kDecayFit[0], kDecayFit[1] / 2, kDecayFit[1] / 2}, 1e-6);
  expect_values(fit.standard_errors, {kDecayErrors[0], kInfinity, kInfinity}, 1e-6);
  CHECK(fit.degrees_of_freedom == 48);
}

TEST_CASE("Large terms that cancel in float32 do not pass for a minimum", "[least_squares]") {
  const Tensor t = 10 * tf::range(33, tf::float32);
  const auto model = [&](const Tensor& p) { return p(0) + p(1) * tf::exp(-t * p(3)) + p(2) * tf::exp(-t * p(4)); };
  const Tensor truth = constant({0.375F, 1.94F, -1.46F, 0.0129F, 0.0221F});
  const Tensor y = model(truth) + 0.002 * tf::cast(sample({33}, 1), tf::float32);
  const auto residuals = [&](const Tensor& p) { return model(p) - y; };
  const double least_sum = converged(least_squares(residuals, truth)).residual_sum;
  const Tensor start = constant({0.382F, 123.2F, -122.75F, 0.01664F, 0.01676F});
  CHECK(converged(least_squares(residuals, start)).residual_sum < 1.001 * least_sum);
}

TEST_CASE("A bounded fit meets the optimality conditions, and never looks outside", "[least_squares]") {
  const Tensor a = sample({60, 30}, 2);
  const Tensor b = sample({60}, 3);
  bool has_left = false;
  const auto residuals = [&](const Tensor& p) {
    if (tf::reduce_any((p < 0) | (p > 0.1))) has_left = true;
    return tf::linalg::matvec(a, p) - b;
  };
  const LeastSquaresResult fit =
      converged(least_squares(residuals, tf::zeros({30}, tf::float64), {.lower = 0, .upper = 0.1}));
  CHECK(!has_left);
  const Tensor gradient = tf::linalg::matvec(a, fit.residuals, {.transpose_a = true});
  expect_close(tf::clip_by_value(fit.x - gradient, 0, 0.1), fit.x, 1e-10);
  CHECK(tf::reduce_any(fit.x == 0));
  CHECK(tf::reduce_any(fit.x == 0.1));
}

TEST_CASE("A fit of many parameters has the solution and rank of the pseudoinverse", "[least_squares]") {
  const double overlap = GENERATE(0.0, 1 - 1e-6, 1.0);
  const Tensor independent = sample({80, 40}, 2);
  const Tensor last = overlap * independent(tf::all, tf::Slice{0, 1}) + (1 - overlap) * sample({80, 1}, 4);
  const Tensor a = tf::concat({independent, last}, 1);
  const Tensor b = sample({80}, 3);
  const Tensor units = tf::pow(10.0, tf::linspace(-100.0, 100.0, 41));

  const auto residuals = [&](const Tensor& p) { return tf::linalg::matvec(a, p / units) - b; };
  const LeastSquaresResult fit = converged(least_squares(residuals, tf::zeros({41}, tf::float64)));
  expect_close(fit.x / units, tf::linalg::matvec(tf::linalg::pinv(a), b), 1e-7);
  CHECK(fit.degrees_of_freedom == (overlap == 1 ? 40 : 39));
  CHECK(tf::is_inf(fit.standard_errors(0)).item<bool>() == (overlap == 1));
}

TEST_CASE("Equal bounds fix a parameter", "[least_squares]") {
  const Decay decay;
  const LeastSquaresResult fit = converged(
      least_squares(decay, constant({1.0, 0.5}), {.lower = constant({0.0, 0.5}), .upper = constant({kInfinity, 0.5})}));
  const auto amplitude_alone = [&](const Tensor& a) { return decay(tf::stack({a, constant(0.5)})); };
  const LeastSquaresResult alone = least_squares(amplitude_alone, constant(1.0));
  expect_values(fit.x, {alone.x.item<double>(), 0.5}, 1e-12);
  expect_values(fit.standard_errors, {alone.standard_errors.item<double>(), 0}, 1e-12);
}

// The figures are from `least_squares` in SciPy 1.17, with f_scale = 0.05.
TEST_CASE("A robust loss limits the pull of an outlier, on the errors too", "[least_squares]") {
  Decay decay;
  decay.y += 1000 * tf::one_hot(constant(7), 50, tf::float64);
  const auto expect_fit = [&](Loss loss, const std::vector<double>& x, double sum) {
    const LeastSquaresResult fit =
        converged(least_squares(decay, constant({1.0, 1.0}), {.loss = loss, .loss_scale = 0.05}));
    expect_values(fit.x, x, 1e-7);
    expect_values(constant(fit.residual_sum), {sum}, 1e-6);
    expect_values(fit.standard_errors / constant(kDecayErrors), {1, 1}, 0.5);
    expect_close(fit.residuals, decay(fit.x), 1e-12);
  };
  expect_fit(Loss::huber, {3.01311481, 0.70288763}, 100.048093);
  expect_fit(Loss::soft_l1, {3.01441449, 0.70186349}, 100.039064);
  expect_fit(Loss::cauchy, {3.01641551, 0.70557992}, 0.08733829);

  // With a scale far below the noise, the residuals cannot tell how uncertain the fit is.
  const auto sharp = least_squares(decay, constant({1.0, 1.0}), {.loss = Loss::huber, .loss_scale = 1e-6});
  expect_values(sharp.standard_errors, {kInfinity, kInfinity});
}

TEST_CASE("A step to where the model fails is shortened, unless every step is", "[least_squares]") {
  const auto logarithm = [](const Tensor& p) { return tf::log(p) + 20; };
  expect_values(converged(least_squares(logarithm, constant(1.0))).x / std::exp(-20), {1}, 1e-12);
  const auto guarded = [&](const Tensor& p) { return logarithm(tf::ensure(p, p > 0, "it must be positive")); };
  expect_values(converged(least_squares(guarded, constant(1.0))).x / std::exp(-20), {1}, 1e-12);

  const auto only_at_start = [&](const Tensor& p) { return logarithm(tf::ensure(p, p == 1, "it must be one")); };
  expect_error([&] { least_squares(only_at_start, constant(1.0)); }, {"it must be one"});
}

TEST_CASE("The fit has derivatives by the data and by the bounds", "[least_squares]") {
  const Decay decay;
  const auto fitted = [&](const Tensor& drift_and_bound) {
    const auto residuals = [&](const Tensor& p) { return decay(p) - drift_and_bound(0) * decay.t; };
    const Tensor upper = tf::stack({drift_and_bound(1), constant(kInfinity)});
    const LeastSquaresResult fit = least_squares(residuals, constant({1.0, 0.1}), {.upper = upper, .tolerance = 0});
    return tf::concat({fit.x, fit.residuals(tf::Slice{0, 3})}, 0);
  };
  CHECK(tf::check_gradients(fitted, constant({0.01, 9.0}), {.order = 2}).ok());
  CHECK(tf::check_gradients(fitted, constant({0.01, 2.0}), {.order = 2}).ok());
}

TEST_CASE("A derivative that the fit lacks is an error", "[least_squares]") {
  const Decay decay;
  const auto expect_refusal = [&](const std::function<Tensor(const UnaryFunction&)>& use, const char* cause) {
    const auto of_shift = [&](const Tensor& shift) {
      return shift + use([&](const Tensor& p) { return decay(p) - shift; });
    };
    expect_error([&] { tf::grad(of_shift)(constant(0.0)); }, {"least_squares", cause});
  };
  const Tensor start = constant({1.0, 1.0});
  expect_refusal([&](const auto& f) { return least_squares(f, start).standard_errors; }, "standard errors");
  expect_refusal([&](const auto& f) { return least_squares(f, start, {.max_iterations = 1}).x; }, "no minimum");
  expect_refusal([&](const auto& f) { return least_squares(f, tf::ones({3}, tf::float64)).x; }, "do not determine");
  const auto reading_values = [&](const UnaryFunction& f) {
    return least_squares([&](const Tensor& p) { return p(0) > 0 ? f(p) : -f(p); }, start).x;
  };
  expect_refusal(reading_values, "cannot be traced");
}

TEST_CASE("least_squares refuses bad input", "[least_squares]") {
  const Decay decay;
  const Tensor start = constant({1.0, 1.0});
  expect_error(
      [&] {
        least_squares([](const Tensor& p) { return tf::log(p); }, constant({1.0, -1.0}));
      },
      {"least_squares", "start", "number 1 is NaN"});
  expect_error([&] { least_squares([](const Tensor& p) { return tf::sqrt(-p * p); }, constant(0.0)); },
               {"no derivative"});
  expect_error([&] { least_squares(decay, start / 0); }, {"start", "infinity"});
  expect_error([&] { least_squares(decay, constant({1, 1})); }, {"not floating"});
  expect_error([&] { least_squares(decay, tf::zeros({0})); }, {"no parameters"});
  expect_error([&] { least_squares(decay, tf::zeros({10'001})); }, {"10001"});
  expect_error([&] { least_squares([](const Tensor& p) { return p > 0; }, start); }, {"bool[2]"});
  expect_error([&] { least_squares(decay, start, {.lower = constant({0.0, 2.0})}); }, {"parameter 1", "outside"});
  expect_error([&] { least_squares(decay, start, {.lower = 2, .upper = 0}); }, {"lower bound 2"});
  expect_error([&] { least_squares(decay, start, {.upper = tf::ones({3})}); }, {"upper", "[3]"});
  expect_error([&] { least_squares(decay, start, {.loss = Loss::huber}); }, {"loss_scale"});
  expect_error([&] { least_squares(decay, start, {.loss_scale = 1}); }, {"robust loss"});
  expect_error([&] { least_squares(decay, start, {.loss = Loss::huber, .loss_scale = 0}); }, {"positive"});
  expect_error([&] { least_squares(decay, start, {.tolerance = -1}); }, {"tolerance"});
  expect_error([&] { least_squares(decay, start, {.max_iterations = -1}); }, {"max_iterations"});
  expect_error([&] { tf::function([&](const Tensor& x) { return least_squares(decay, x).x; })(start); }, {"outside"});
}

TEST_CASE("least_squares fits a list of tensors as it does their concatenation") {
  const Decay decay;
  const auto of_list = [&](const tf::Tensors& p) { return decay(tf::stack({p[0], p[1](0, 0)})); };
  const tf::Tensors start = {constant(1.0), constant({{1.0}})};
  const auto expect_same = [&](const tf::solvers::LeastSquaresOptions& for_list,
                               const tf::solvers::LeastSquaresOptions& for_vector) {
    const auto fit = least_squares(of_list, start, for_list);
    const LeastSquaresResult expected = least_squares(decay, constant({1.0, 1.0}), for_vector);
    REQUIRE(fit.converged);
    expect_close(fit.x[0], expected.x(0));
    expect_close(fit.x[1], tf::reshape(expected.x(1), {1, 1}));
    expect_close(fit.standard_errors[1], tf::reshape(expected.standard_errors(1), {1, 1}));
    expect_close(fit.covariance, expected.covariance);
    CHECK(fit.degrees_of_freedom == expected.degrees_of_freedom);
  };
  expect_same({}, {});
  expect_same({.lower = 0.9}, {.lower = 0.9});
  expect_same({.lower = {{}, constant({0.9})}, .upper = {2, kInfinity}},
              {.lower = constant({-kInfinity, 0.9}), .upper = constant({2.0, kInfinity})});
  expect_same({.upper = start}, {.upper = 1});

  expect_error([&] { least_squares(of_list, start, {.lower = {0, 0, 0}}); }, {"list of 3", "list of 2"});
  expect_error([&] { least_squares(of_list, start, {.lower = {0, constant({0, 0})}}); }, {"lower for tensor 1"});
  expect_error([&] { least_squares(of_list, {constant(1.0), constant({{1.0F}})}); }, {"one dtype"});
  expect_error([&] { least_squares(of_list, tf::Tensors{}); }, {"empty list"});
  CHECK(least_squares([&](const auto& p) { return p(0) - 2; }, constant({1.0})).converged);
}

TEST_CASE("a fitted list of tensors has derivatives with respect to the data") {
  const auto fitted_slope = [](const Tensor& y) {
    const auto line = [&](const tf::Tensors& p) { return p[0] * constant({-1.0, 0.0, 1.0}) + p[1] - y; };
    return least_squares(line, {constant(0.0), constant(0.0)}).x[0];
  };
  expect_close(tf::grad(fitted_slope)(constant({1.0, 2.5, 3.0})), constant({-0.5, 0.0, 0.5}));
}
