// Saving a training run to a file, and resuming it.
//
// See docs/guide/checkpoints.md for examples, and docs/reference/checkpoint_format.md for the file's contents.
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
  /// Whether to restore only the names that are both in the file and in the checkpoint, and skip the others. It still
  /// throws if there is no such name.
  bool partial = false;
  bool random_state = true;  ///< Whether to restore the random number generator too.
};

/// The names that a partial restore skipped.
struct Unrestored {
  std::vector<std::string> missing;  ///< The names that the file lacks. Their values stay as they were.
  std::vector<std::string> extra;    ///< The names that only the file has.
};

/// Saves models, optimizers and other parts of a training run to a safetensors file, along with the random state, and
/// restores them. Add each part under a name of its own, and then call `save` or `restore`.
///
/// It refers to the objects that were added: `save` and `restore` use what those objects hold at the time of the call,
/// even after an assignment, a swap or a move. It keeps a part alive if the program drops it. If it can no longer tell
/// which object a name stands for, `save` and `restore` throw. They also throw inside a traced function.
class Checkpoint {
 public:
  /// Adds a variable.
  void add(const std::string& name, const Variable& variable);
  /// Adds a list of variables, as `name/0`, `name/1` and so on. The list's length must not change afterwards.
  void add(const std::string& name, const Variables& variables);
  /// Adds a module's variables, each as `name/` followed by its path. That includes the layers that the module gets
  /// later.
  void add(const std::string& name, const nn::Module& module);
  /// Adds an optimizer's step count, learning rate, slots and other state. The variables that it trains must be added
  /// too.
  void add(const std::string& name, const train::Optimizer& optimizer);
  /// Adds the position of the next batch.
  void add(const std::string& name, const data::Batches& batches);
  /// Adds the metrics that a History has recorded.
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

  /// Reads a checkpoint, or any safetensors file with the right names, into the parts. Returns the names that a partial
  /// restore skipped.
  ///
  /// It checks the whole file first. If names are missing, extra, or of another dtype or shape, it throws an Error that
  /// lists them all, and changes nothing. The values go straight into the variables, so it needs no memory for a copy
  /// of the file.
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
