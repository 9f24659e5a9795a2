// Random programs, with many of the patterns that a plan's passes rewrite and could get wrong.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tapeflow/variable.hpp"

namespace tf = tapeflow;

/// What a program works on. Its values are numbered in the order in which its instructions give them.
struct Machine {
  tf::Tensors arguments;
  tf::Variables variables;
  tf::Tensors captures = {};    // A traced function gets these, and the variables, by reference.
  bool runs_plain_code = true;  // Whether C++ loops and `if` take the place of `scan`, `vmap`, `cond` and the like.
  tf::Tensors values = {};

  tf::Tensors values_at(const std::vector<int>& numbers) const;
};

struct Instruction {
  std::string text;
  std::function<tf::Tensors(const Machine&)> run;
  bool is_stateful = false;
};

struct RandomProgram {
  tf::DType dtype = tf::float32;
  int order = 0;  // The order of the highest derivative among its results.
  bool has_control_flow = false;
  tf::Shapes arguments;
  tf::Shapes variables;
  tf::Shapes captures;
  std::vector<Instruction> instructions;
  std::vector<int> results;

  std::string listing() const;
};

enum class Scale {
  small,
  nested,  // Tiny tensors, and few instructions besides loops, branches and mapped functions inside each other.
  tall,    // Many narrow products, with enough rows to be computed in slices.
  large,   // Tensors that are large enough for two threads.
};

RandomProgram make_random_program(unsigned seed, Scale scale);

/// Values in [-1, 1) from the library's random state.
tf::Tensor random_values(const tf::Shape& shape, tf::DType dtype);
