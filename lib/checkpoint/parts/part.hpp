// A part is what one call of `Checkpoint::add` took, such as a variable, a list of them, a module or an optimizer.
//
// A checkpoint that merely copied the handles would silently save stale weights after this:
//
//     checkpoint.add("best", best);
//     best = model.clone();  // `save` must write the new weights.
//
// So a part follows the program's own object through assignments and moves (lib/core/tracking/follower.hpp). It also
// keeps what the object held when it was added, to fall back on if the object is destroyed. Where that fallback may be
// stale, `save` and `restore` throw. docs/reference/checkpoint_format.md has the rules, under "Objects that change".
#pragma once

#include <memory>
#include <set>
#include <span>
#include <string>

#include "lib/checkpoint/parts/contents.hpp"
#include "lib/core/tracking/follower.hpp"
#include "tapeflow/train/checkpoint.hpp"

namespace tapeflow::detail {

using CheckpointParts = std::span<const std::shared_ptr<CheckpointPart>>;

class CheckpointPart {
 public:
  virtual ~CheckpointPart() = default;

  /// Gives the collector what the part holds now. Throws if that cannot be determined.
  virtual void collect(ContentsCollector& collector) const = 0;

  /// Says that the object is a temporary, whose destruction is therefore no sign of a replacement. The part becomes the
  /// holder of any state that only the temporary holds.
  virtual void adopt_temporary() = 0;

  // A program may reuse one object to add several parts. Each name must then keep what it was added with:
  //
  //     for (const std::string& name : names) { w = load(name); checkpoint.add(name, w); }

  /// Called on a new part. It calls the next two functions on each earlier part, with its own object and address.
  virtual void detach_earlier_parts(CheckpointParts earlier) const = 0;
  /// Stops following the object with this anchor, if the part was added through it and it has been assigned to since.
  virtual void detach_if_reassigned(const Anchor& anchor) = 0;
  /// If the part was added through an object at this address that has been destroyed or refilled since, stops treating
  /// that as a replacement.
  virtual void detach_from_address(const void* /*address*/) {}
};

/// The two halves of `detach_earlier_parts`, for a new part whose object has that trail or that address.
void detach_parts_from_object(CheckpointParts earlier, const Trail& trail);
void detach_parts_from_address(CheckpointParts earlier, const void* address);

// These are defined in handle_part.cpp, list_part.cpp and module_part.cpp.
std::shared_ptr<CheckpointPart> make_part(const std::string& name, const Variable& variable);
std::shared_ptr<CheckpointPart> make_part(const std::string& name, const train::Optimizer& optimizer);
std::shared_ptr<CheckpointPart> make_part(const std::string& name, const data::Batches& batches);
std::shared_ptr<CheckpointPart> make_part(const std::string& name, const train::History& history);
std::shared_ptr<CheckpointPart> make_part(const std::string& name, const data::TableEncoder& encoder);
std::shared_ptr<CheckpointPart> make_part(const std::string& name, const Variables& variables);
std::shared_ptr<CheckpointPart> make_part(const std::string& name, const nn::Module& module);

/// The full names of what a part holds now, such as "model/kernel".
std::set<std::string> names_in(const CheckpointPart& part);

/// What the parts hold now. Throws if the program may have replaced one with an object outside the checkpoint.
CheckpointContents contents_of(CheckpointParts parts);

}  // namespace tapeflow::detail
