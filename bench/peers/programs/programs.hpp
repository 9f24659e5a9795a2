// The programs of the comparison, as a tapeflow user would write them. programs_jax.py has their twins.
#pragma once

#include <tapeflow/tapeflow.hpp>

#include <cstdint>
#include <functional>
#include <vector>

namespace programs {

namespace tf = tapeflow;
using tf::Tensor;
using tf::Tensors;

// Everything that varies is an argument, so that no contender can fold the work away.
struct Program {
  std::function<Tensors(const Tensors&)> run;
  Tensors arguments;
};

// Float64 values in [-1, 1), the same as those of `pattern` in programs_jax.py.
inline Tensor pattern(const tf::Shape& shape, int64_t salt) {
  constexpr int64_t kPrime = 1'000'003;
  std::vector<double> values(shape.num_elements());
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const int64_t residue = (i * i % kPrime * 7717 + i * 611953 + salt * 104729) % kPrime;
    values[i] = static_cast<double>(residue) / (kPrime / 2.0) - 1;
  }
  return tf::constant(values, shape);
}

// simulations.cpp
Program ode();
Program recurrence();
Program trajectory();
Program rollouts();
Program bounce();

// time_series.cpp
Program kalman();
Program volatility();
Program markov();

// leapfrog.cpp
Program schools();
Program logistic();

// arrays.cpp
Program jacobian();
Program hessian();
Program examples();
Program process();
Program kinematics();

// ode_by_hand.cpp: what `ode` computes from the same arguments, in plain C++.
Tensors ode_by_hand(const Tensors& arguments);

}  // namespace programs
