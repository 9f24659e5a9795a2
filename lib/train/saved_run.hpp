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

  /// Gives whether there was a file. If the program now starts with another rate, or freezes other weights, than when
  /// the run began, that is meant for the epochs to come. Otherwise both go on from where the run had got to.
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
