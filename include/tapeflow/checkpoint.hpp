// Saving a training run, and resuming it. docs/checkpoints.md has the format.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "tapeflow/data.hpp"
#include "tapeflow/module.hpp"
#include "tapeflow/optimizer.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// The options of `Checkpoint::restore`.
struct RestoreOptions {
  bool partial = false;      ///< Whether to restore the names that both sides have, and pass over the others.
  bool random_state = true;  ///< Whether random draws go on from where the saved run was.
};

/// The names that a partial restore passed over.
struct Unrestored {
  std::vector<std::string> missing;  ///< Those that the file lacks. They keep their values.
  std::vector<std::string> extra;    ///< Those that only the file has.
};

/// Names the parts of a run, and moves their values to and from a safetensors file, along with the random state.
/// It shares those parts, so it sees their latest values and keeps them alive.
class Checkpoint {
 public:
  /// Adds a variable.
  void add(const std::string& name, const Variable& variable);
  /// Adds a list of them, as `name/0`, `name/1` and so on.
  void add(const std::string& name, const Variables& variables);
  /// Adds the variables that a module has now, as `name/PATH`. Once another module is assigned over it or over one of
  /// its parts, `save` and `restore` throw.
  void add(const std::string& name, const nn::Module& module);
  /// Adds an optimizer's step count, learning rate, other state and slots. Its variables must be added too.
  void add(const std::string& name, const train::Optimizer& optimizer);
  /// Adds the position of the next batch.
  void add(const std::string& name, const data::Batches& batches);

  /// Writes the file. After a failure, a kill or a power cut, the path holds its previous file or the whole new one.
  void save(const std::string& path) const;

  /// Reads a checkpoint, or any safetensors file with the right names. It checks everything first; if it refuses, it
  /// lists every name that is missing, extra or of another dtype or shape, and has changed nothing.
  Unrestored restore(const std::string& path, const RestoreOptions& options = {}) const;

 private:
  friend class CheckpointEntries;

  void claim(const std::string& name) const;
  void require_same_modules(const std::string& path) const;
  void add_all(const std::string& name, const std::vector<nn::NamedVariable>& variables);

  std::map<std::string, Variable> variables_;
  std::map<std::string, std::shared_ptr<train::detail::OptimizerState>> optimizers_;
  std::map<std::string, data::Batches> batches_;
  std::map<std::string, std::function<bool()>> was_replaced_;  // For each module.
};

}  // namespace tapeflow
#pragma GCC visibility pop
