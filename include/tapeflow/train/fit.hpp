// Training, evaluating and applying a model, each in one call.
//
// The examples are a list of tensors with a row for each example: first the inputs, and last the labels. These
// functions trace their own steps, and throw inside a trace or a Graph. See docs/guide/training.md for examples.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tapeflow/io/name_map.hpp"
#include "tapeflow/nn/cross_entropy.hpp"
#include "tapeflow/nn/module.hpp"
#include "tapeflow/train/history.hpp"
#include "tapeflow/train/metrics.hpp"
#include "tapeflow/train/optimizer.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::train {

/// A loss or a metric, computed from a batch's labels and the model's outputs. It returns either the batch's mean as a
/// scalar, or a tensor of values that are then averaged.
using BatchFunction = std::function<Tensor(const Tensor& labels, const Tensor& outputs)>;

/// A metric for `fit` and `evaluate`, as in `{"error", tf::nn::mean_absolute_error}`.
struct BatchMetric {
  std::string name;        ///< Its name in the progress bar and the results.
  BatchFunction function;  ///< Computes the metric. It is traced, so it must use tensor ops.
};

/// Returns the metric "accuracy", for labels and outputs as `Accuracy::add` takes them.
BatchMetric accuracy(const AccuracyOptions& options = {});

/// Returns `nn::sparse_softmax_cross_entropy_with_logits` with the given options, as a loss for `fit`. Examples with
/// the ignored label do not count toward the mean.
BatchFunction cross_entropy(const nn::CrossEntropyOptions& options = {});

/// Computes a model's outputs from a batch's inputs, for a model that takes more than one tensor.
using ForwardFunction = std::function<Tensor(const Tensors& inputs)>;

/// The options of `fit`.
struct FitOptions {
  int64_t epochs = 1;       ///< The number of passes over the examples, including those before a resume.
  int64_t batch_size = 32;  ///< The number of examples in each step.
  Tensors validation = {};  ///< Examples to evaluate after each epoch, in the same form as those for training.
  std::vector<BatchMetric> metrics = {};  ///< The metrics to record beside the loss.
  /// Stops early after this many epochs without a lower validation loss. It needs `validation`. However training ends,
  /// the weights of the best epoch are restored.
  std::optional<int64_t> patience = {};
  std::string checkpoint = {};       ///< A file to save after each epoch, and to resume from if it exists.
  bool shuffle = true;               ///< Whether each epoch goes through the examples in a new random order.
  bool drop_remainder = false;       ///< Whether to leave out a short last batch.
  bool progress = true;              ///< Whether to show a progress bar for each epoch.
  GradientTransform transform = {};  ///< Applied to the gradients before the updates, as for clipping.
  /// Computes the outputs from a batch's inputs. By default the model is applied to the only input.
  ForwardFunction forward = {};
  /// Called after each epoch, before the checkpoint is saved. Epochs are counted from 1.
  std::function<void(int64_t epoch, const History& history)> on_epoch = {};
};

/// Trains the model's trainable variables to minimise `loss` over the examples. Returns a History that has, for each
/// epoch, "loss" and each metric. With validation examples it also has those names with "validation_" in front.
///
///     tf::train::fit(model, tf::train::Adam(), tf::nn::mean_squared_error, {x, y}, {.epochs = 10});
///
/// Throws if the loss or a gradient is not finite. The model and the optimizer are then as they were before that batch,
/// unless `patience` restores the best weights. It also throws if the step uses a trainable variable that is no part of
/// the model.
History fit(const nn::Module& model, const Optimizer& optimizer, const BatchFunction& loss, const Tensors& examples,
            const FitOptions& options = {});

/// The options of `evaluate`.
struct EvaluateOptions {
  int64_t batch_size = 256;               ///< The number of examples that are computed at once.
  std::vector<BatchMetric> metrics = {};  ///< The metrics to compute beside the loss.
  /// Computes the outputs from a batch's inputs. By default the model is applied to the only input.
  ForwardFunction forward = {};
};

/// Returns the means of "loss" and of each metric over the examples, by name. The model runs in evaluation mode, and
/// then gets its own mode back.
io::NameMap<double> evaluate(const nn::Module& model, const BatchFunction& loss, const Tensors& examples,
                             const EvaluateOptions& options = {});

/// The options of `predict`.
struct PredictOptions {
  int64_t batch_size = 256;  ///< The number of examples that are computed at once.
  /// Computes the outputs from a batch's inputs. By default the model is applied to the only input.
  ForwardFunction forward = {};
};

/// Returns the model's outputs for all rows of the inputs, computed in batches. The model runs in evaluation mode, and
/// then gets its own mode back.
Tensor predict(const nn::Module& model, const TensorList& inputs, const PredictOptions& options = {});

}  // namespace tapeflow::train
#pragma GCC visibility pop
