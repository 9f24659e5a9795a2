// The checkpoint of `fit`: saving a run after each epoch, and resuming it only with the examples that it was started
// on.
#pragma once

#include "tapeflow/train/checkpoint.hpp"
#include "tapeflow/train/fit.hpp"

namespace tapeflow::train {

class SavedRun {
 public:
  /// Notes the optimizer's rate and which weights are frozen, as the program has set them.
  SavedRun(const nn::Module& model, const Optimizer& optimizer, const Tensors& examples, const FitOptions& options);

  /// For the other parts of the run.
  Checkpoint& checkpoint() { return checkpoint_; }

  /// Restores the checkpoint if it exists, and returns whether it did. If the program now sets another learning rate,
  /// or freezes other weights, than it did when the run began, the new setting applies to the remaining epochs.
  /// Otherwise both continue from their saved state.
  bool resume() const;
  void save() const;

 private:
  void require_same_examples() const;

  const nn::Module& model_;
  const Optimizer& optimizer_;
  std::string path_;
  Variable settings_;
  Variable first_rates_;
  Variable first_trainable_;
  Variable trainable_;
  Checkpoint checkpoint_;
};

}  // namespace tapeflow::train
