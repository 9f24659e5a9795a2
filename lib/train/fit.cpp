// `fit`: a whole training run, written with the public API, apart from `mean_loss_for_step`.
#include "tapeflow/train/fit.hpp"

#include <cmath>
#include <set>

#include "lib/optimize/replicas/replica_loss.hpp"
#include "lib/train/saved_run.hpp"
#include "lib/train/scorer.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/autodiff/tape.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/context.hpp"
#include "tapeflow/ensure.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/order.hpp"
#include "tapeflow/print.hpp"
#include "tapeflow/random_state.hpp"
#include "tapeflow/reduction.hpp"
#include "tapeflow/train/clip.hpp"
#include "tapeflow/train/progress.hpp"

namespace tapeflow::train {
namespace {

void assign_all(const Variables& variables, const Tensors& values) {
  for (size_t i = 0; i < variables.size(); ++i) variables[i].assign(values[i]);
}

Variables without(Variables variables, const Variables& others) {
  std::set<uint64_t> ids;
  for (const Variable& other : others) ids.insert(other.id());
  std::erase_if(variables, [&](const Variable& variable) { return ids.contains(variable.id()); });
  return variables;
}

void require_parts_of(const nn::Module& model, const Variables& used) {
  const Variables outside_model = without(used, model.variables());
  if (outside_model.empty()) return;
  throw Error("the trainable variable " + outside_model[0].name() +
              " is used, but is no part of the model, and would not be trained; "
              "make it one, or freeze its module and put that in evaluation mode");
}

/// The seed includes the optimizer's step count, so that a second call of `fit` shuffles differently.
data::BatchOptions batch_options(const Optimizer& optimizer, const FitOptions& options) {
  data::BatchOptions batching{
      .batch_size = options.batch_size, .shuffle = options.shuffle, .drop_remainder = options.drop_remainder};
  if (options.shuffle) batching.seed = random::get_state().seed + optimizer.iterations();
  return batching;
}

/// Counted from the history, so a resumed run needs no counter.
int64_t epochs_since_best(const History& history) {
  if (history.names().empty()) return 0;
  const Tensor losses = history.series("validation_loss").y;
  return losses.size() - 1 - argmin(losses).item<int64_t>();
}

class Run {
 public:
  Run(const nn::Module& model, const Optimizer& optimizer, const BatchFunction& loss, const Tensors& examples,
      const FitOptions& options)
      : model_(model),
        optimizer_(optimizer),
        options_(options),
        scorer_("fit", forward_of("fit", model, options.forward, std::ssize(examples) - 1), loss, options.metrics),
        batches_(examples, batch_options(optimizer, options)),
        step_([this](const Tensors& batch) { take_step(batch); }) {
    if (!options.validation.empty()) {
      validation_ = data::Batches(options.validation, {.batch_size = options.batch_size, .shuffle = false});
    }
    if (options.patience) {
      for (const Variable& variable : model.variables()) {
        best_.emplace_back(variable.value(), VariableOptions{.trainable = false});
      }
    }
    if (options.checkpoint.empty()) return;

    Checkpoint& checkpoint = saved_.emplace(model, optimizer, examples, options).checkpoint();
    checkpoint.add("batches", batches_);
    checkpoint.add("history", history_);
    const std::vector<nn::NamedVariable> named = model.named_variables();
    for (size_t i = 0; i < best_.size(); ++i) checkpoint.add("best/" + named[i].name, best_[i]);
  }

  History train() {
    if (saved_ && saved_->resume() && options_.progress) {
      print("resuming from", options_.checkpoint, "after epoch", batches_.epoch());
    }
    try {
      while (batches_.epoch() < options_.epochs && !should_stop_early()) {
        train_one_epoch();
        if (options_.patience && epochs_since_best(history_) == 0) assign_all(best_, model_.get_weights());
        if (options_.on_epoch) options_.on_epoch(batches_.epoch(), history_);
        if (saved_) saved_->save();
      }
    } catch (...) {
      restore_best_weights();
      throw;
    }
    restore_best_weights();
    return history_;
  }

 private:
  bool should_stop_early() const { return options_.patience && epochs_since_best(history_) >= *options_.patience; }

  void restore_best_weights() const {
    if (options_.patience && !history_.names().empty()) model_.set_weights({best_.begin(), best_.end()});
  }

  void train_one_epoch() {
    const int64_t epoch = batches_.epoch() + 1;
    const std::string label = "epoch " + std::to_string(epoch);
    std::optional<Progress> progress;
    if (options_.progress) progress.emplace(batches_.size(), ProgressOptions{.label = label});

    // A forward pass may change state, such as BatchNorm's statistics, before its loss is known to be NaN.
    const Variables state = without(model_.variables(), model_.trainable_variables());

    scorer_.reset();
    for (const Tensors& batch : batches_) {
      const Tensors state_before(state.begin(), state.end());
      try {
        step_(batch);
      } catch (const Error& error) {
        assign_all(state, state_before);
        const int64_t number = batches_.size() - batches_.remaining();
        throw Error("fit: " + label + ", batch " + std::to_string(number) + ": " + error.message(), error);
      }
      if (progress && batches_.remaining() > 0) progress->step(scorer_.results());
    }

    for (const Tensor& weights : model_.get_weights()) {
      if (is_floating(weights.dtype()) && reduce_any(is_nan(weights))) {
        throw Error("fit: " + label + " left NaN in the weights");
      }
    }

    Metrics results = scorer_.results();
    if (validation_) {
      const Metrics held_out = scorer_.evaluate(model_, *validation_, "validation_");
      if (!std::isfinite(held_out[0].value)) throw Error("fit: " + label + ": the validation loss is NaN or infinite");
      results.insert(results.end(), held_out.begin(), held_out.end());
    }
    if (progress) progress->step(results);  // The final update of the bar includes the validation results.
    history_.add(epoch, results);
  }

  void take_step(const Tensors& batch) const {
    // Replicas have summed the gradients and the losses by now, so they all stop or none does.
    const auto checked = [&](const Gradients& gradients) {
      Gradients transformed = options_.transform ? options_.transform(gradients) : gradients;
      Tensor norm = ensure(global_norm(transformed), scorer_.has_finite_loss(),
                           "the loss is NaN or infinite; check the data, or lower the rate");
      // Most optimizers square the gradient.
      norm = ensure(norm, is_finite(norm * norm),
                    "the gradient is NaN or too large, with the norm {}; check the data, or clip it", {norm});
      // Assignments keep their order in a trace, so this one makes the checks run before any weight is updated.
      gradient_norm_.assign(cast(norm, float64));
      return transformed;
    };
    const auto loss = [&] {
      const GradientTape tape;  // It is only there to list the trainable variables that the loss reads.
      Tensor value = mean_loss_for_step(scorer_.score(batch), batch.back().shape()[0]);
      require_parts_of(model_, tape.watched_variables());
      return value;
    };
    optimizer_.minimize(loss, model_.trainable_variables(), {.transform = checked});
  }

  const nn::Module& model_;
  const Optimizer& optimizer_;
  const FitOptions& options_;
  Scorer scorer_;
  data::Batches batches_;
  std::optional<data::Batches> validation_;
  Function<std::function<void(const Tensors&)>> step_;
  Variable gradient_norm_{0.0, {.trainable = false}};
  Variables best_;
  History history_;
  std::optional<SavedRun> saved_;
};

void check_options(const Tensors& examples, const FitOptions& options) {
  if (options.epochs < 0) throw Error("fit: epochs is " + std::to_string(options.epochs));
  if (options.patience && *options.patience < 1) throw Error("fit: patience must be at least 1");
  if (options.patience && options.validation.empty()) throw Error("fit: patience needs examples in .validation");
  if (!options.validation.empty() && options.validation.size() != examples.size()) {
    throw Error("fit: the examples are " + std::to_string(examples.size()) + " tensors, but those for validation " +
                std::to_string(options.validation.size()));
  }
}

}  // namespace

History fit(const nn::Module& model, const Optimizer& optimizer, const BatchFunction& loss, const Tensors& examples,
            const FitOptions& options) {
  require_eager_mode("fit");
  check_options(examples, options);
  const ScopeGuard unrecorded = stop_recording();
  // A model in training mode may have parts that are in evaluation mode on purpose, such as a frozen backbone.
  const ScopeGuard training = model.training() ? ScopeGuard(nullptr) : model.with_training(true);
  return Run(model, optimizer, loss, examples, options).train();
}

}  // namespace tapeflow::train
