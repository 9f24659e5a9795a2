// Running code that may be refused, eagerly and traced. Faults are thrown, because it runs in a child process.
#pragma once

#include <functional>
#include <string>

#include "tapeflow/tensor.hpp"

namespace tf = tapeflow;

using Code = std::function<tf::Tensors(const tf::Tensors&)>;

/// The results of `code` and then its gradients. Each result seeds its own, so that no further op is involved.
Code with_gradients(const Code& code);

/// What a run from a fixed random seed gave.
struct Outcome {
  Outcome(const Code& code, const tf::Tensors& inputs);

  bool refused() const { return !refusal.empty(); }

  tf::Tensors results;
  std::string refusal;
};

/// Demands that both gave the same results, or that both were refused. `mode` is that of `other`.
void demand_alike(const Outcome& eager, const Outcome& other, const std::string& mode);

/// Whether both modes gave results, rather than both refusing.
bool check_both_modes(const Code& code, const tf::Tensors& inputs);
