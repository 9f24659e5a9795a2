// The gradient of `ode` in plain doubles, with an adjoint derived by hand: the floor for that program's time.
#include <vector>

#include "programs.hpp"

namespace programs {
namespace {

constexpr int kSteps = 10'000;
constexpr double h = 1e-3;

// The two populations, their slopes, or the adjoints of either.
struct State {
  double prey;
  double predators;
};

State operator+(State a, State b) { return {a.prey + b.prey, a.predators + b.predators}; }
State operator*(double scale, State a) { return {scale * a.prey, scale * a.predators}; }

struct Rates {
  double birth;
  double predation;
  double growth;
  double death;
};

State slope(const Rates& rates, State at) {
  return {rates.birth * at.prey - rates.predation * at.prey * at.predators,
          rates.growth * at.prey * at.predators - rates.death * at.predators};
}

// From the adjoint of `slope(rates, at)`, gives that of `at`, and adds that of the rates to `gradient`.
inline State pull_back_slope(const Rates& rates, State at, State adjoint, Rates& gradient) {
  const double meetings = at.prey * at.predators;
  gradient.birth += adjoint.prey * at.prey;
  gradient.predation -= adjoint.prey * meetings;
  gradient.growth += adjoint.predators * meetings;
  gradient.death -= adjoint.predators * at.predators;
  const double of_meetings = rates.growth * adjoint.predators - rates.predation * adjoint.prey;
  return {rates.birth * adjoint.prey + of_meetings * at.predators,
          of_meetings * at.prey - rates.death * adjoint.predators};
}

// The four states at which a Runge-Kutta step takes the slope.
struct Stages {
  State first;
  State second;
  State third;
  State fourth;
};

std::vector<Stages> solve(const Rates& rates) {
  std::vector<Stages> path;
  path.reserve(kSteps);
  State state = {1, 1};
  for (int i = 0; i < kSteps; ++i) {
    const State k1 = slope(rates, state);
    const State second = state + h / 2 * k1;
    const State k2 = slope(rates, second);
    const State third = state + h / 2 * k2;
    const State k3 = slope(rates, third);
    const State fourth = state + h * k3;
    const State k4 = slope(rates, fourth);
    path.push_back({state, second, third, fourth});
    state = state + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4);
  }
  return path;
}

Rates gradient_of_final_population(const Rates& rates) {
  const std::vector<Stages> path = solve(rates);
  Rates gradient = {};
  State adjoint = {1, 1};
  for (int i = kSteps - 1; i >= 0; --i) {
    const State fourth = pull_back_slope(rates, path[i].fourth, h / 6 * adjoint, gradient);
    const State third = pull_back_slope(rates, path[i].third, h / 3 * adjoint + h * fourth, gradient);
    const State second = pull_back_slope(rates, path[i].second, h / 3 * adjoint + h / 2 * third, gradient);
    const State first = pull_back_slope(rates, path[i].first, h / 6 * adjoint + h / 2 * second, gradient);
    adjoint = adjoint + fourth + third + second + first;
  }
  return gradient;
}

}  // namespace

Tensors ode_by_hand(const Tensors& arguments) {
  const std::vector<double> rates = arguments[0].to_vector<double>();
  const Rates gradient = gradient_of_final_population({rates[0], rates[1], rates[2], rates[3]});
  return {tf::constant({gradient.birth, gradient.predation, gradient.growth, gradient.death})};
}

}  // namespace programs
