// Metrics that accumulate over many batches: a running mean and accuracy.
//
// Their state is in variables, so a traced function can add to them.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tapeflow/variable.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::train {

/// A named number to show or record, as in `{"loss", 0.25}`.
struct Metric {
  /// Converts from a name and either a number or a tensor with one element.
  Metric(std::string label, double number) : name(std::move(label)), value(number) {}
  Metric(std::string label, const Tensor& number) : Metric(std::move(label), number.item<double>()) {}

  std::string name;  ///< The label that is shown.
  double value;      ///< The number.
};

/// A list of metrics.
using Metrics = std::vector<Metric>;

/// A running mean, kept in float64. Copies share their state.
class Mean {
 public:
  /// Starts with nothing added.
  Mean();

  /// Adds each element of `values` to the mean. `weight` is a scalar, or has the shape of `values`. To average the mean
  /// losses of batches, weight each by its batch size.
  ///
  /// Returns the new `state`. In a Graph, the values are added when that tensor is run.
  Tensor add(const Operand& values, const Operand& weight = 1) const;
  /// The mean so far, or NaN if nothing was added. Throws inside a traced function.
  double result() const;
  /// Forgets what was added, and returns the new `state` as `add` does.
  Tensor reset() const;
  /// The weighted sum and the sum of the weights, as a float64 variable of shape [2]. Add it to a Checkpoint to save
  /// the metric.
  const Variable& state() const& { return state_; }
  Variable state() const&& { return state_; }

 private:
  Variable state_;
};

/// Returns booleans [...] that are true where the label was predicted. `labels` is integers [...]. `predictions` is
/// either floating-point scores [..., classes], of which the largest counts, or integer classes [...].
Tensor is_correct(const Tensor& labels, const Tensor& predictions);

/// The options of Accuracy and of `accuracy`.
struct AccuracyOptions {
  std::optional<int64_t> ignore_label = {};  ///< Examples with this label count as neither right nor wrong.
};

/// The running fraction of examples that were classified correctly. Copies share their state.
class Accuracy : private Mean {
 public:
  /// Starts with nothing added.
  Accuracy() = default;
  explicit Accuracy(const AccuracyOptions& options) : options_(options) {}

  /// Adds a batch, whose labels and predictions are as for `is_correct`. Returns the new `state`. In a Graph, the batch
  /// is added when that tensor is run. With scores, throws for a label that is neither one of their classes nor
  /// ignored.
  Tensor add(const Tensor& labels, const Tensor& predictions) const;

  /// Forgets what was added.
  using Mean::reset;
  /// The accuracy so far, from 0 to 1, or NaN if nothing was added.
  using Mean::result;
  /// The variable that holds the counts, to add to a Checkpoint.
  using Mean::state;

 private:
  AccuracyOptions options_ = {};
};

}  // namespace tapeflow::train
#pragma GCC visibility pop
