// Saving a training run, and resuming it. docs/checkpoints.md has the format.
#pragma once

#include <memory>
#include <set>
#include <string>
#include <type_traits>
#include <vector>

#include "tapeflow/nn/module.hpp"
#include "tapeflow/train/data.hpp"
#include "tapeflow/train/history.hpp"
#include "tapeflow/train/optimizer.hpp"
#include "tapeflow/train/table_encoder.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

namespace detail {
class CheckpointPart;

template <class T, class... Kinds>
constexpr bool kConvertsToOneOf = (std::is_convertible_v<T, const Kinds&> || ...);
template <class T>
constexpr bool kIsCheckpointPart = kConvertsToOneOf<T, Variable, Variables, nn::Module, train::Optimizer, data::Batches,
                                                    train::History, data::TableEncoder>;
}  // namespace detail

/// The options of `Checkpoint::restore`.
struct RestoreOptions {
  bool partial = false;      ///< Whether to restore the names that both sides have, and skip the others.
  bool random_state = true;  ///< Whether random draws go on from where the saved run was.
};

/// The names that a partial restore skipped.
struct Unrestored {
  std::vector<std::string> missing;  ///< The names that the file lacks. Their parts keep their values.
  std::vector<std::string> extra;    ///< The names that only the file has.
};

/// Saves the named parts of a training run to a safetensors file, along with the random state, and restores them.
/// It follows the objects that were added: `save` and `restore` use what those objects hold at the time of the call,
/// even after an assignment, a swap or a move. It keeps a part alive if the program drops it. If it can no longer tell
/// which object a name stands for, `save` and `restore` throw.
class Checkpoint {
 public:
  /// Adds a variable.
  void add(const std::string& name, const Variable& variable);
  /// Adds a list of variables, as `name/0`, `name/1` and so on. The list's length must not change afterwards.
  void add(const std::string& name, const Variables& variables);
  /// Adds a module's variables, as `name/PATH`, and those of any layer that it gets later.
  void add(const std::string& name, const nn::Module& module);
  /// Adds an optimizer's step count, learning rate, other state and slots. The variables it trains must be added too.
  void add(const std::string& name, const train::Optimizer& optimizer);
  /// Adds the position of the next batch.
  void add(const std::string& name, const data::Batches& batches);
  /// Adds the metrics so far.
  void add(const std::string& name, const train::History& history);
  /// Adds what an encoder has learned.
  void add(const std::string& name, const data::TableEncoder& encoder);
  /// Adds a temporary of any of those kinds. The checkpoint keeps its state alive.
  template <class Part>
    requires(!std::is_reference_v<Part> || !detail::kIsCheckpointPart<Part>)
  void add(const std::string& name, Part&& temporary) {
    static_assert(detail::kIsCheckpointPart<Part>,
                  "Checkpoint::add takes a Variable, Variables, a module, an optimizer, Batches, a History or a "
                  "TableEncoder, and not a pointer to one. Keep a tensor or a number in a tf::Variable.");
    if constexpr (detail::kIsCheckpointPart<Part>) {
      add(name, static_cast<const Part&>(temporary));
      adopt_last_part();
    }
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
