// Figures that are gathered over many batches. They live in variables, so a traced function can add to them.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "tapeflow/variable.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::train {

/// A figure to show or keep, as in `{"loss", 0.25}`. A tensor must have one element.
struct Metric {
  /// From either.
  Metric(std::string label, double number) : name(std::move(label)), value(number) {}
  Metric(std::string label, const Tensor& number) : Metric(std::move(label), number.item<double>()) {}

  std::string name;  ///< What it is shown as.
  double value;      ///< The figure.
};

/// A list of figures.
using Metrics = std::vector<Metric>;

/// A running mean, kept in float64. Copies share it.
class Mean {
 public:
  /// Starts with nothing added.
  Mean();

  /// Adds each element of `values`. `weight` is a number, or has their shape: give a batch's mean loss its batch size.
  /// Gives the new `state`; in a Graph, running that does the adding.
  Tensor add(const Operand& values, const Operand& weight = 1) const;
  /// The mean so far, or NaN if nothing was added. Call it in eager mode.
  double result() const;
  /// Forgets what was added, and gives the new `state` as `add` does.
  Tensor reset() const;
  /// The weighted sum and the sum of the weights, as a float64[2] that a checkpoint can hold.
  const Variable& state() const& { return state_; }
  Variable state() const&& { return state_; }

 private:
  Variable state_;
};

/// The running share of examples that were classified correctly. Copies share it.
class Accuracy : private Mean {
 public:
  /// Takes integer labels [...], and either floating scores [..., classes] or integer classes [...].
  /// Gives the new `state`; in a Graph, running that does the adding.
  Tensor add(const Tensor& labels, const Tensor& predictions) const;

  /// As for a Mean.
  using Mean::reset;
  using Mean::result;
  using Mean::state;
};

}  // namespace tapeflow::train
#pragma GCC visibility pop
