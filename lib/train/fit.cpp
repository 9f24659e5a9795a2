// A whole training run, written with the public API alone.
#include "tapeflow/train/fit.hpp"

#include <cmath>
#include <filesystem>
#include <set>

#include "lib/train/scorer.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/context.hpp"
#include "tapeflow/ensure.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/order.hpp"
#include "tapeflow/train/checkpoint.hpp"
#include "tapeflow/train/clip.hpp"
#include "tapeflow/train/progress.hpp"

namespace tapeflow::train {
namespace {

void assign_all(const Variables& variables, const Tensors& values) {
  for (size_t i = 0; i < variables.size(); ++i) variables[i].assign(values[i]);
}

Variables untrained_variables(const nn::Module& model) {
  std::set<uint64_t> trained;
  for (const Variable& variable : model.trainable_variables()) trained.insert(variable.id());
  Variables others = model.variables();
  std::erase_if(others, [&](const Variable& variable) { return trained.contains(variable.id()); });
  return others;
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
        batches_(examples, {.batch_size = options.batch_size, .shuffle = options.shuffle}),
        step_([this](const Tensors& batch) { take_step(batch); }) {
    if (!options.validation.empty()) {
      validation_ = data::Batches(options.validation, {.batch_size = options.batch_size, .shuffle = false});
    }
    for (const Variable& variable : model.variables()) {
      if (options.patience) best_.emplace_back(variable.value(), VariableOptions{.trainable = false});
    }
    checkpoint_.add("model", model);
    checkpoint_.add("optimizer", optimizer);
    checkpoint_.add("batches", batches_);
    checkpoint_.add("history", history_);
    if (options.patience) checkpoint_.add("best", best_);
  }

  History train() {
    if (std::error_code unreadable; std::filesystem::exists(options_.checkpoint, unreadable)) {
      checkpoint_.restore(options_.checkpoint);
    }
    while (batches_.epoch() < options_.epochs && !has_lost_patience()) {
      train_one_epoch();
      if (options_.patience && epochs_since_best(history_) == 0) assign_all(best_, model_.get_weights());
      if (options_.on_epoch) options_.on_epoch(batches_.epoch(), history_);
      if (!options_.checkpoint.empty()) checkpoint_.save(options_.checkpoint);
    }
    if (options_.patience) model_.set_weights({best_.begin(), best_.end()});
    return history_;
  }

 private:
  bool has_lost_patience() const { return options_.patience && epochs_since_best(history_) >= *options_.patience; }

  void train_one_epoch() {
    const int64_t epoch = batches_.epoch() + 1;
    const std::string label = "epoch " + std::to_string(epoch);
    std::optional<Progress> progress;
    if (options_.progress) progress.emplace(batches_.size(), ProgressOptions{.label = label});

    // A forward pass may change state, such as BatchNorm's statistics, before its loss is known to be NaN.
    const Variables state = untrained_variables(model_);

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

    Metrics results = scorer_.results();
    if (validation_) {
      const Metrics held_out = scorer_.evaluate(model_, *validation_, "validation_");
      if (!std::isfinite(held_out[0].value)) throw Error("fit: " + label + ": the validation loss is NaN or infinite");
      results.insert(results.end(), held_out.begin(), held_out.end());
    }
    if (progress) progress->step(results);  // The last line waits for the validation's figures.
    history_.add(epoch, results);
  }

  void take_step(const Tensors& batch) const {
    // Replicas have summed the gradients and the losses by now, so they all stop or none does.
    const auto checked = [&](const Gradients& gradients) {
      Tensor norm = cast(global_norm(gradients), float64);
      norm = ensure(norm, scorer_.has_finite_loss(), "the loss is NaN or infinite; check the data, or lower the rate");
      norm = ensure(norm, is_finite(norm), "the gradient is NaN or infinite; tf::check_numerics() finds the op");
      gradient_norm_.assign(norm);  // Assignments keep their order in a trace, so the checks precede every update.
      return options_.transform ? options_.transform(gradients) : gradients;
    };
    optimizer_.minimize([&] { return scorer_.score(batch); }, model_.trainable_variables(), {.transform = checked});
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
  Checkpoint checkpoint_;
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

int64_t count_rows(const Tensors& inputs, int64_t batch_size) {
  if (batch_size < 1) throw Error("predict: batch_size must be at least 1");
  for (const Tensor& input : inputs) {
    if (input.rank() == 0 || input.shape()[0] != inputs[0].shape()[0]) {
      throw Error("predict: each input needs a row for each example, but one has the shape " +
                  to_string(input.shape()));
    }
  }
  return inputs[0].shape()[0];
}

}  // namespace

BatchMetric accuracy(std::optional<int64_t> ignore_label) {
  const auto hits = [ignore_label](const Tensor& labels, const Tensor& outputs) {
    const Tensor is_hit = is_correct(labels, outputs);
    return ignore_label ? boolean_mask(is_hit, cast(labels, int64) != *ignore_label) : is_hit;
  };
  return {"accuracy", hits};
}

History fit(const nn::Module& model, const Optimizer& optimizer, const BatchFunction& loss, const Tensors& examples,
            const FitOptions& options) {
  require_eager_mode("fit");
  check_options(examples, options);
  const ScopeGuard unrecorded = stop_recording();
  // A model in training mode may have parts that are in evaluation mode on purpose, such as a frozen backbone.
  const ScopeGuard training = model.training() ? ScopeGuard(nullptr) : model.with_training(true);
  return Run(model, optimizer, loss, examples, options).train();
}

io::NameMap<double> evaluate(const nn::Module& model, const BatchFunction& loss, const Tensors& examples,
                             const EvaluateOptions& options) {
  require_eager_mode("evaluate");
  const ScopeGuard unrecorded = stop_recording();
  const ForwardFunction forward = forward_of("evaluate", model, options.forward, std::ssize(examples) - 1);
  const Scorer scorer("evaluate", forward, loss, options.metrics);
  const data::Batches batches(examples, {.batch_size = options.batch_size, .shuffle = false});

  io::NameMap<double> results;
  for (const Metric& metric : scorer.evaluate(model, batches)) results[metric.name] = metric.value;
  return results;
}

Tensor predict(const nn::Module& model, const TensorList& inputs, const PredictOptions& options) {
  require_eager_mode("predict");
  const auto forward = function(forward_of("predict", model, options.forward, std::ssize(inputs)));
  const ScopeGuard evaluating = model.with_training(false);
  const int64_t rows = count_rows(inputs, options.batch_size);

  // Slices, unlike Batches, give every replica all the rows.
  Tensors outputs;
  for (int64_t first = 0; first < rows || outputs.empty(); first += options.batch_size) {
    Tensors batch;
    for (const Tensor& input : inputs) batch.push_back(input(Slice{first, first + options.batch_size}));
    outputs.push_back(forward(batch));
  }
  return concat(outputs, 0);
}

}  // namespace tapeflow::train
