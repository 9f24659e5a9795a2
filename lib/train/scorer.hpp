// What `fit`, `evaluate` and `predict` share: applying a model to a batch, and keeping the means of a loss and metrics.
#pragma once

#include "tapeflow/graph/function.hpp"
#include "tapeflow/train/data.hpp"
#include "tapeflow/train/fit.hpp"

namespace tapeflow::train {

/// `forward`, or if it is empty the model itself. Throws unless that can take so many inputs.
ForwardFunction forward_of(const std::string& caller, const nn::Module& model, const ForwardFunction& forward,
                           int64_t num_inputs);

void require_eager_mode(const std::string& caller);

class Scorer {
 public:
  Scorer(const std::string& caller, ForwardFunction forward, BatchFunction loss, std::vector<BatchMetric> metrics);
  Scorer(const Scorer&) = delete;

  /// Returns a batch's losses, and adds to the means. It can be traced.
  Tensor score(const Tensors& batch) const;
  /// Whether every loss since the last `reset` was finite, on all replicas, as a bool scalar.
  Tensor has_finite_loss() const;
  /// The means since the last `reset`, with the loss first.
  Metrics results(const std::string& prefix = "") const;
  void reset() const;

  /// The results for one epoch of `batches`, in evaluation mode.
  Metrics evaluate(const nn::Module& model, data::Batches batches, const std::string& prefix = "") const;

 private:
  ForwardFunction forward_;
  std::vector<BatchMetric> metrics_;  // The first is the loss.
  std::vector<Mean> means_;
  Function<std::function<void(const Tensors&)>> traced_score_;
};

}  // namespace tapeflow::train
