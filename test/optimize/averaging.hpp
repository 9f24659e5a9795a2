// An optimizer derived through the public API alone, with a slot, state of its own and a sparse update.
#pragma once

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/train/optimizer.hpp"

namespace tf = tapeflow;

/// Steps against the sum of all gradients so far, divided by the number of steps.
class Averaging : public tf::train::Optimizer {
 public:
  struct Options {
    bool use_locking;
  };

  explicit Averaging(double rate, Options options = {.use_locking = false})
      : Optimizer({.learning_rate = rate, .name = "Averaging", .use_locking = options.use_locking, .slots = {{"sum"}}}),
        steps_(add_state("steps", tf::constant(0.0))) {}

 private:
  tf::Tensor prepare() const override { return steps_.assign_add(1); }

  void apply_dense(const tf::train::Update& update, const tf::Tensor& gradient) const override {
    const tf::Variable& sum = update.slots[0];
    sum.assign(sum + gradient);
    update.variable.assign(update.variable - scale(update) * sum);
  }

  void apply_sparse(const tf::train::Update& update, const tf::IndexedSlices& gradient) const override {
    const tf::Tensor& rows = gradient.indices;
    const tf::Tensor sum = tf::gather(update.slots[0], rows) + gradient.values;
    tf::train::assign_rows(update.slots[0], rows, sum);
    tf::train::assign_rows(update.variable, rows, tf::gather(update.variable, rows) - scale(update) * sum);
  }

  static tf::Tensor scale(const tf::train::Update& update) {
    return update.learning_rate() / tf::cast(update.prepared, update.variable.dtype());
  }

  tf::Variable steps_;
};
