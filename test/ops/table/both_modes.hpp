// Comparing eager and traced runs of code that may throw a tf::Error. A mismatch throws too, because these checks run
// in a child process, where Catch's macros cannot report.
#pragma once

#include <functional>
#include <string>

#include "tapeflow/tensor.hpp"

namespace tf = tapeflow;

using Code = std::function<tf::Tensors(const tf::Tensors&)>;

/// The results of `code` and then its gradients. Each result is its own upstream gradient, so no loss adds other ops.
Code with_gradients(const Code& code);

/// The results of running code from a fixed random seed, or the message of the error that it threw.
struct Outcome {
  Outcome(const Code& code, const tf::Tensors& inputs);

  bool refused() const { return !refusal.empty(); }

  tf::Tensors results;
  std::string refusal;
};

/// Demands that both gave the same results, or that both were refused. `mode` says how `other` was run.
void demand_alike(const Outcome& eager, const Outcome& other, const std::string& mode);

/// Demands that `code` behaves alike eagerly and traced. Returns whether it gave results, rather than being refused.
bool check_both_modes(const Code& code, const tf::Tensors& inputs);
