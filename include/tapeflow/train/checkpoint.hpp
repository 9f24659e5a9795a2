// Saving a training run, and resuming it. docs/checkpoints.md has the format.
#pragma once

#include <memory>
#include <set>
#include <string>
#include <type_traits>
#include <vector>

#include "tapeflow/nn/module.hpp"
#include "tapeflow/train/data.hpp"
#include "tapeflow/train/optimizer.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

namespace detail {
class CheckpointPart;
}  // namespace detail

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
/// It follows the objects that were added, so `save` and `restore` use what those hold at that time, also after an
/// assignment, a swap or a move. It keeps a part alive if the program drops it. Where it cannot tell what a name stands
/// for any more, both throw.
class Checkpoint {
 public:
  /// Adds a variable.
  void add(const std::string& name, const Variable& variable);
  /// Adds a list of them, as `name/0`, `name/1` and so on. Its length must stay as it is.
  void add(const std::string& name, const Variables& variables);
  /// Adds a module's variables, as `name/PATH`, and those of any layer that it gets later.
  void add(const std::string& name, const nn::Module& module);
  /// Adds an optimizer's step count, learning rate, other state and slots. Its variables must be added too.
  void add(const std::string& name, const train::Optimizer& optimizer);
  /// Adds the position of the next batch.
  void add(const std::string& name, const data::Batches& batches);
  /// Adds a temporary of any of those kinds.
  template <class Part>
    requires(!std::is_reference_v<Part>)
  void add(const std::string& name, Part&& temporary) {
    add(name, static_cast<const Part&>(temporary));
    adopt_last_part();
  }

  /// Writes the file. After a failure, a kill or a power cut, the path holds its previous file or the whole new one.
  void save(const std::string& path) const;

  /// Reads a checkpoint, or any safetensors file with the right names. It checks everything first; if it refuses, it
  /// lists every name that is missing, extra or of another dtype or shape, and has changed nothing. The values
  /// go straight into the variables, so it needs no memory for a copy of the file.
  Unrestored restore(const std::string& path, const RestoreOptions& options = {}) const;

 private:
  template <class Object>
  void add_part(const std::string& name, const Object& object);
  void adopt_last_part();

  std::vector<std::shared_ptr<detail::CheckpointPart>> parts_;
  std::set<std::string> taken_names_;
};

}  // namespace tapeflow
#pragma GCC visibility pop
