// Collecting what all the parts of a checkpoint hold, at the moment of a save or a restore.
//
// Seeing all the parts together catches a replacement that no single part can be sure of:
//
//     checkpoint.add("model", *pointer);
//     pointer = std::make_unique<Net>();  // `save` throws, rather than write the old Net's weights.
//
// The part knows only that its object was destroyed. Its old state is safe to use if the program holds no variable,
// optimizer or Batches outside the checkpoint, since then nothing can have taken its place.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "lib/checkpoint/documents.hpp"
#include "lib/core/tracking/follower.hpp"
#include "tapeflow/train/checkpoint.hpp"

namespace tapeflow::detail {

using OptimizerHandle = std::shared_ptr<train::detail::OptimizerState>;

/// A handle to the same state that does not count among the program's handles (see `HandleToken`). Checkpoints keep
/// only these, so that they can tell when the program has dropped its last one.
Variable uncounted_handle(const Variable& variable);
OptimizerHandle uncounted_handle(const train::Optimizer& optimizer);
data::Batches uncounted_handle(data::Batches batches);

/// What the parts hold at one moment, as uncounted handles by their full names.
struct CheckpointContents {
  std::map<std::string, Variable> variables;
  std::map<std::string, OptimizerHandle> optimizers;
  std::map<std::string, data::Batches> batches;
  std::map<std::string, Document> documents;
  /// The ids of variables that were added, and that the program has dropped or replaced since.
  std::set<uint64_t> dropped_variables;
};

class ContentsCollector {
 public:
  /// Adds the state of one of the program's own objects.
  template <class Object>
  void add_object(const std::string& name, const Object& object) {
    add_handle(name, uncounted_handle(object));
    note_reached(AnchorAccess::holders(object));
  }

  /// Adds an uncounted handle. Throws if another of its kind has that name.
  void add_handle(const std::string& name, const Variable& variable);
  void add_handle(const std::string& name, const OptimizerHandle& optimizer);
  void add_handle(const std::string& name, const data::Batches& batches);
  void add_handle(const std::string& name, const Document& document);

  /// Notes that the variable, optimizer or Batches with this token is in the checkpoint.
  void note_reached(const HandleToken& holders) { reached_.insert(holders); }
  void note_dropped(const Variable& variable) { contents_.dropped_variables.insert(variable.id()); }
  /// Notes that a part's object is gone, and that the program may have put another in its place.
  void note_possibly_replaced(const std::string& name) { possibly_replaced_ = name; }

  /// All the names added so far.
  std::set<std::string> names() const;

  /// Throws if a part was possibly replaced, and the program holds state that is not in the checkpoint.
  CheckpointContents finish() &&;

 private:
  CheckpointContents contents_;
  std::set<HandleToken, std::owner_less<>> reached_;
  std::optional<std::string> possibly_replaced_;
};

}  // namespace tapeflow::detail
