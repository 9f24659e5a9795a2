// The objects that were added to a checkpoint, and what they hold when it is saved or restored.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>

#include "lib/core/tracking/follower.hpp"
#include "tapeflow/train/checkpoint.hpp"

namespace tapeflow::detail {

/// What the parts hold at one moment, by name. The handles are the library's own, and count as no holders.
struct CheckpointContents {
  std::map<std::string, Variable> variables;
  std::map<std::string, std::shared_ptr<train::detail::OptimizerState>> optimizers;
  std::map<std::string, data::Batches> batches;
  /// The ids of variables that were added, and that the program has dropped or replaced since.
  std::set<uint64_t> dropped_variables;
};

struct Survey;

using CheckpointParts = std::span<const std::shared_ptr<CheckpointPart>>;

/// What one call of `Checkpoint::add` took.
class CheckpointPart {
 public:
  virtual ~CheckpointPart() = default;

  /// Enters what it holds now. Throws if that cannot be told.
  virtual void enter(Survey& survey) const = 0;
  /// For a temporary: becomes the holder of whatever state only the temporary holds.
  virtual void adopt() = 0;
  /// Keeps to what it was added with, if it was added through that object and the object has been assigned to since.
  virtual void release_if_reused(const Anchor& anchor) = 0;
  /// The same if it was added through an object at that address, which was destroyed or refilled since.
  virtual void release_address(const void* /*address*/) {}
  /// Has the earlier parts release its objects, since a program may reuse one to add one thing after another.
  virtual void take_over_from(CheckpointParts earlier) const = 0;
};

std::shared_ptr<CheckpointPart> make_part(const std::string& name, const Variable& variable);
std::shared_ptr<CheckpointPart> make_part(const std::string& name, const Variables& variables);
std::shared_ptr<CheckpointPart> make_part(const std::string& name, const nn::Module& module);
std::shared_ptr<CheckpointPart> make_part(const std::string& name, const train::Optimizer& optimizer);
std::shared_ptr<CheckpointPart> make_part(const std::string& name, const data::Batches& batches);

/// The names that a part has now.
std::set<std::string> names_in(const CheckpointPart& part);

/// Throws if a name may stand for something that the checkpoint cannot reach.
CheckpointContents contents_of(CheckpointParts parts);

}  // namespace tapeflow::detail
