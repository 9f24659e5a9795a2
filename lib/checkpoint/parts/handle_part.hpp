// The part for a Variable, an optimizer, a Batches or a document, which are all handles to shared state. Lists and
// modules use one for each of their variables.
//
// While the object lives, the part gives whatever it holds. Afterwards the part gives what the object held when it was
// added, unless the object had been given something else in between:
//
//     { Variable w(1.0); checkpoint.add("w", w); w = Variable(2.0); }
//     checkpoint.save(path);  // Throws: the second variable is lost, and the first is stale.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "lib/checkpoint/parts/part.hpp"

namespace tapeflow::detail {

template <class Object>
class HandlePart final : public CheckpointPart {
 public:
  /// With a `follower` that follows nothing, the part always gives what `object` held when the part was made.
  HandlePart(std::string name, const Object& object, Follower<Object> follower);

  void collect(ContentsCollector& collector) const override;
  void adopt_temporary() override;
  void detach_earlier_parts(CheckpointParts earlier) const override;
  void detach_if_reassigned(const Anchor& anchor) override;
  void detach_from_address(const void* address) override;

  /// What has become of the object.
  Fate fate() const { return follower_.follow(); }
  /// Stops asking why the object was destroyed.
  void ignore_destruction() { address_ = nullptr; }
  /// Tells the collector if the program no longer holds the variable that was added. An optimizer may still have slots
  /// for that variable, which are then left out of the file without an error.
  void note_if_dropped(ContentsCollector& collector) const;

 private:
  using Handle = decltype(uncounted_handle(std::declval<const Object&>()));

  void collect_as_added(ContentsCollector& collector) const;
  bool is_dropped() const { return holders_ && holders_->expired(); }

  std::string name_;
  Follower<Object> follower_;
  const void* address_ = nullptr;  // Where the object was added from. Null if its destruction is to be ignored.
  Handle as_added_;
  // Counts the program's handles to `as_added_`. Empty for a variable of the library's own, such as a slot.
  std::optional<HandleToken> holders_;
  std::shared_ptr<const void> adopted_;  // Stands in for a temporary's handle, so that `holders_` does not expire.
};

using VariablePart = HandlePart<Variable>;
extern template class HandlePart<Variable>;

}  // namespace tapeflow::detail
