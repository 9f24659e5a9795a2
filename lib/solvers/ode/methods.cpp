#include "lib/solvers/ode/methods.hpp"

#include <array>
#include <span>

#include "lib/solvers/linearization.hpp"
#include "tapeflow/autodiff/derivatives.hpp"

namespace tapeflow::solvers {
namespace {

/// The sum of the stages so far, each times its weight. At least one of their weights must not be zero.
Tensor weighted_sum(std::span<const double> weights, const Tensors& stages) {
  Tensor sum;
  for (size_t i = 0; i < stages.size(); ++i) {
    if (weights[i] == 0) continue;
    sum = sum.defined() ? sum + weights[i] * stages[i] : weights[i] * stages[i];
  }
  return sum;
}

// Dormand and Prince, "A family of embedded Runge-Kutta formulae" (1980), with the interpolant of order 4 from
// Shampine, "Some practical Runge-Kutta formulas" (1986).
namespace dormand_prince {

constexpr size_t kStages = 7;
using Row = std::array<double, kStages>;

constexpr Row kStageTimes{0, 1.0 / 5, 3.0 / 10, 4.0 / 5, 8.0 / 9, 1, 1};
// The last stage is at the end of the step, and so is the first stage of the next.
constexpr std::array<Row, kStages> kWeights{{
    {},
    {1.0 / 5},
    {3.0 / 40, 9.0 / 40},
    {44.0 / 45, -56.0 / 15, 32.0 / 9},
    {19372.0 / 6561, -25360.0 / 2187, 64448.0 / 6561, -212.0 / 729},
    {9017.0 / 3168, -355.0 / 33, 46732.0 / 5247, 49.0 / 176, -5103.0 / 18656},
    {35.0 / 384, 0, 500.0 / 1113, 125.0 / 192, -2187.0 / 6784, 11.0 / 84},
}};
constexpr Row kErrorWeights{71.0 / 57600, 0, -71.0 / 16695, 71.0 / 1920, -17253.0 / 339200, 22.0 / 525, -1.0 / 40};
// For the coefficients of the second, third and fourth power of the fraction of the step.
constexpr std::array<Row, 3> kCurveWeights{{
    {-8048581381.0 / 2820520608, 0, 131558114200.0 / 32700410799, -1754552775.0 / 470086768,
     127303824393.0 / 49829197408, -282668133.0 / 205662961, 40617522.0 / 29380423},
    {8663915743.0 / 2820520608, 0, -68118460800.0 / 10900136933, 14199869525.0 / 1410260304,
     -318862633887.0 / 49829197408, 2019193451.0 / 616988883, -110615467.0 / 29380423},
    {-12715105075.0 / 11282082432, 0, 87487479700.0 / 32700410799, -10690763975.0 / 1880347072,
     701980252875.0 / 199316789632, -1453857185.0 / 822651844, 69997945.0 / 29380423},
}};

OdeStep step(const Slope& slope, const Tensor& time, const OdePoint& start, const Tensor& size) {
  const Tensor h = cast(size, start.y.dtype());
  Tensors slopes{start.slope};
  Tensor y;
  for (size_t stage = 1; stage < kStages; ++stage) {
    y = start.y + h * weighted_sum(kWeights[stage], slopes);
    slopes.push_back(slope(time + kStageTimes[stage] * size, y));
  }

  Tensors curve;
  for (const Row& weights : kCurveWeights) curve.push_back(weighted_sum(weights, slopes));
  return {.end = {y, slopes.back()}, .error = h * weighted_sum(kErrorWeights, slopes), .curve = curve};
}

Tensor interpolate(const Slope& /*slope*/, const Tensor& /*time*/, const OdePoint& start, const Tensor& size,
                   const Tensors& curve, const Tensor& offset) {
  const Tensor fraction = cast(divide_no_nan(offset, size), start.y.dtype());
  const Tensor mean_slope = start.slope + fraction * (curve[0] + fraction * (curve[1] + fraction * curve[2]));
  return start.y + cast(offset, start.y.dtype()) * mean_slope;
}

}  // namespace dormand_prince

// Rodas5P, from Steinebach, "Construction of Rosenbrock-Wanner method Rodas5P and numerical benchmarks within the Julia
// Differential Equations package" (2023). With J = df/dy, stage i solves
//
//   (I - h gamma J) k_i = gamma (h f(t + c_i h, y + sum a_ij k_j) + sum c_ij k_j + h^2 d_i df/dt).
//
// There is no Newton iteration, so a step is a fixed sequence of ops, and is differentiated like an explicit one.
namespace rosenbrock {

constexpr size_t kStages = 8;
using Row = std::array<double, kStages>;

constexpr double kGamma = 0.21193756319429014;
constexpr Row kStageTimes{0, 0.6358126895828704, 0.4095798393397535, 0.9769306725060716, 0.4288403609558664, 1, 1, 1};
constexpr Row kDriftWeights{kGamma, -0.42387512638858027, -0.3384627126235924, 1.8046452872882734, 2.325825639765069};
// Each later stage, and the result, adds the stage before it to that stage's state.
constexpr std::array<Row, 6> kStateWeights{{
    {},
    {3},
    {2.849394379747939, 0.45842242204463923},
    {-6.954028509809101, 2.489845061869568, -10.358996098473584},
    {2.8029986275628964, 0.5072464736228206, -0.3988312541770524, -0.04721187230404641},
    {-7.502846399306121, 2.561846144803919, -11.627539656261098, -0.18268767659942256, 0.030198172008377946},
}};
constexpr std::array<Row, kStages> kCouplings{{
    {},
    {-14.155112264123755},
    {-17.97296035885952, -2.859693295451294},
    {147.12150275711716, -1.41221402718213, 71.68940251302358},
    {165.43517024871676, -0.4592823456491126, 42.90938336958603, -5.961986721573306},
    {24.854864614690072, -3.0009227002832186, 47.4931110020768, 5.5814197821558125, -0.6610691825249471},
    {30.91273214028599, -3.1208243349937974, 77.79954646070892, 34.28646028294783, -19.097331116725623,
     -28.087943162872662},
    {37.80277123390563, -3.2571969029072276, 112.26918849496327, 66.9347231244047, -40.06618937091002,
     -54.66780262877968, -9.48861652309627},
}};

// The stages are float64 vectors, since the matrix of a stiff problem has a condition number beyond float32.
OdeStep step(const Slope& slope, const Tensor& time, const OdePoint& start, const Tensor& size) {
  const auto like_state = [&](const Tensor& x) { return shaped_like(cast(x, start.y.dtype()), start.y); };
  const auto by_state = [&](const Tensor& y) { return slope(time, y); };
  const auto by_time = [&](const Tensor& t) { return slope(t, start.y); };
  // An infinite derivative, as of sqrt(y) at zero, is left out. The error estimate then calls for a short step.
  const Tensor jacobian = cast(finite_or_zero(jacobian_matrix(by_state, start.y)), float64);
  const Tensor drift = size * size * widened(finite_or_zero(jvp(by_time, time, ones_like(time)).second));

  const Tensor first_y = widened(start.y);
  const FactoredMatrix matrix(linalg::diag(ones_like(first_y)) - kGamma * size * jacobian);
  Tensors stages{matrix.solve(kGamma * (size * widened(start.slope) + kDriftWeights[0] * drift))};
  Tensor y;
  for (size_t stage = 1; stage < kStages; ++stage) {
    y = stage < kStateWeights.size() ? first_y + weighted_sum(kStateWeights[stage], stages) : y + stages.back();
    const Tensor stage_slope = widened(slope(time + kStageTimes[stage] * size, like_state(y)));
    Tensor rhs = size * stage_slope + weighted_sum(kCouplings[stage], stages);
    if (kDriftWeights[stage] != 0) rhs += kDriftWeights[stage] * drift;
    stages.push_back(matrix.solve(kGamma * rhs));
  }

  const Tensor end = like_state(y + stages.back());
  return {.end = {end, slope(time + size, end)}, .error = like_state(stages.back()), .curve = {}};
}

// A stiff method takes steps that are accurate at their ends, but far too long for any polynomial to follow.
Tensor interpolate(const Slope& slope, const Tensor& time, const OdePoint& start, const Tensor& /*size*/,
                   const Tensors& /*curve*/, const Tensor& offset) {
  return step(slope, time, start, offset).end.y;
}

}  // namespace rosenbrock

constexpr StepMethod kDormandPrince{.step = dormand_prince::step,
                                    .interpolate = dormand_prince::interpolate,
                                    .curve_length = dormand_prince::kCurveWeights.size(),
                                    .rounding_noise = 0.125};
constexpr StepMethod kRosenbrock{
    .step = rosenbrock::step, .interpolate = rosenbrock::interpolate, .curve_length = 0, .rounding_noise = 4};

}  // namespace

const StepMethod& step_method(OdeMethod method) {
  switch (method) {
    case OdeMethod::dormand_prince:
      return kDormandPrince;
    case OdeMethod::rosenbrock:
      return kRosenbrock;
  }
  fail("odeint: {} is no method", static_cast<int>(method));
}

}  // namespace tapeflow::solvers
