#include "lib/train/saved_run.hpp"

#include <filesystem>
#include <span>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow::train {
namespace {

constexpr const char* kSettingsName = "fit/settings";
// The positions of the hashes in that variable. Its last element says whether the run stops early.
constexpr int kExamplesHash = 0;
constexpr int kValidationHash = 1;

Variable state_of(const Tensor& value) { return Variable(value, {.trainable = false}); }

/// FNV-1a of the tensors' bytes, which is the same on every system.
int64_t hash_of(const Tensors& tensors) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const Tensor& tensor : tensors) {
    visit_dtype(tensor.dtype(), [&]<class T>() {
      const Values<T> values = tensor.values<T>();
      for (const std::byte byte : std::as_bytes(std::span(values.data(), values.size()))) {
        hash = (hash ^ std::to_integer<uint64_t>(byte)) * 0x100000001b3;
      }
    });
  }
  return static_cast<int64_t>(hash);
}

/// The rates of steps 0, 1, 2, 4, 8 and so on.
Tensor samples_of(const Schedule& schedule) {
  constexpr int kDoublings = 40;
  std::vector<double> rates{schedule(0)};
  for (int power = 0; power < kDoublings; ++power) rates.push_back(schedule(int64_t{1} << power));
  return constant(rates);
}

Tensor trainable_flags(const nn::Module& model) {
  std::vector<bool> flags;
  for (const Variable& variable : model.variables()) flags.push_back(variable.trainable());
  return constant(flags);
}

}  // namespace

SavedRun::SavedRun(const nn::Module& model, const Optimizer& optimizer, const Tensors& examples,
                   const FitOptions& options)
    : model_(model),
      optimizer_(optimizer),
      path_(options.checkpoint),
      settings_(
          state_of(constant({hash_of(examples), hash_of(options.validation), int64_t{options.patience ? 1 : 0}}))),
      first_rates_(state_of(samples_of(optimizer.schedule()))),
      first_trainable_(state_of(trainable_flags(model))),
      trainable_(state_of(first_trainable_)) {
  const std::filesystem::path folder = std::filesystem::path(path_).parent_path();
  if (std::error_code unreadable; !folder.empty() && !std::filesystem::is_directory(folder, unreadable)) {
    throw Error("fit: there is no folder " + folder.string() + " for the checkpoint");
  }
  checkpoint_.add("model", model);
  checkpoint_.add("optimizer", optimizer);
  checkpoint_.add(kSettingsName, settings_);
  checkpoint_.add("fit/first_rates", first_rates_);
  checkpoint_.add("fit/first_trainable", first_trainable_);
  checkpoint_.add("fit/trainable", trainable_);
}

bool SavedRun::resume() const {
  if (std::error_code unreadable; !std::filesystem::exists(path_, unreadable)) return false;
  require_same_examples();

  const Schedule given_schedule = optimizer_.schedule();
  const Tensor given_rates = first_rates_;
  const Tensor given_trainable = first_trainable_;
  checkpoint_.restore(path_);

  constexpr double kRounding = 1e-12;
  if (reduce_any(abs(first_rates_ - given_rates) > kRounding * given_rates)) {
    optimizer_.set_learning_rate(given_schedule);
    first_rates_.assign(given_rates);
  }
  if (reduce_any(first_trainable_ != given_trainable)) {
    first_trainable_.assign(given_trainable);
    return true;
  }
  const std::vector<bool> flags = trainable_.to_vector<bool>();
  const Variables variables = model_.variables();
  for (size_t i = 0; i < variables.size(); ++i) {
    if (variables[i].trainable() != flags[i]) variables[i].set_trainable(flags[i]);
  }
  return true;
}

void SavedRun::save() const {
  trainable_.assign(trainable_flags(model_));
  checkpoint_.save(path_);
}

// Otherwise a file that was left by another run would pass for this run's result.
void SavedRun::require_same_examples() const {
  const Variable saved = state_of(settings_);
  Checkpoint only_settings;
  only_settings.add(kSettingsName, saved);
  only_settings.restore(path_, {.partial = true, .random_state = false});

  const Tensor differs = saved != settings_;
  if (!reduce_any(differs)) return;
  std::string cause = "that differs in whether it has patience";
  if (differs(kExamplesHash)) {
    cause = "on other examples";
  } else if (differs(kValidationHash)) {
    cause = "with other examples for validation";
  }
  throw Error("fit: " + path_ + " is the checkpoint of a run " + cause + "; delete it, or name another file");
}

}  // namespace tapeflow::train
