// Keeping track of a user's object (a variable, module, optimizer or Batches) that may be moved, assigned to or
// destroyed, without a pointer that could dangle:
//
//   checkpoint.add("w", weights[0]);
//   weights.push_back(another);  // The vector moves its elements. The checkpoint must still find "w".
//
// Each such object has an Anchor as a member. While the object is followed, its Anchor writes those three events into
// an AnchorHistory, which outlives the object. A move links the source's history to the destination's, and a Trail
// walks those links to where the object is now. A Follower is a Trail that also knows the type of the object.
//
// handle_watch.hpp explains why tensors have a mechanism of their own.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "lib/core/errors/call_stack.hpp"
#include "tapeflow/detail/anchor.hpp"

namespace tapeflow::detail {

/// A weak pointer to the token that the user's handles to one variable, optimizer or Batches share. Its use count is
/// the number of those handles, and it expires with the last. Copies that the library keeps for itself do not count.
using HandleToken = std::weak_ptr<const void>;

/// How many of those tokens are alive: the number of variables, optimizers and Batches that the user has a handle to.
int64_t held_state_count();

/// Whether a live token is at `address`. Any address is safe to pass, even an invalid one.
bool is_held_state(const void* address);

/// Which events should record their call stack. Recording one costs as much as constructing several variables.
struct StacksToKeep {
  bool of_destruction = false;
  int of_moves = 0;  // For how many successive moves.
};

/// What has happened to an object since a Trail began to follow it.
struct Fate {
  const Anchor* anchor = nullptr;  // The anchor at the end of the trail, or null if its object was destroyed.
  bool assigned = false;           // Whether the object was assigned to along the way.
  bool moved = false;              // Whether the trail ends at another object than it starts at.
  CallStack calls = {};            // The stack of its destruction, or else of its last move. Empty if not recorded.
  bool ended_on_stack = false;     // Whether it was a local variable, or part of one, when it was destroyed.
};

/// Follows an object. If the object is moved from, the trail continues at the destination. If the moved-from object is
/// then assigned to, as in a swap, the trail ends there again.
class Trail {
 public:
  /// Follows nothing.
  Trail() = default;
  explicit Trail(const Anchor& anchor, StacksToKeep stacks = {});

  bool follows_nothing() const { return start_ == nullptr; }
  Fate follow() const;
  /// Whether the object had been assigned to before this trail was made. Assignments are counted only from the time
  /// that the object was first followed.
  bool start_was_assigned_to() const { return assignments_before_ > 0; }
  /// Whether this trail starts at the object with that anchor, and the object has been assigned to since.
  bool starts_at_reassigned(const Anchor& anchor) const;

 private:
  friend struct AnchorHistory;

  std::shared_ptr<AnchorHistory> start_;
  uint64_t assignments_before_ = 0;  // The count of assignments in `start_` when this trail was made.
};

/// The library's access to the Anchor of an object, and to the Anchor's private members.
struct AnchorAccess {
  template <class Object>
  static auto& anchor(Object& object) {
    return object.anchor_;
  }
  template <class Object>
  static const std::shared_ptr<const void>& holders(const Object& object) {
    return object.anchor_.holders_;
  }
  static std::shared_ptr<AnchorHistory>& history(const Anchor& anchor) { return anchor.history_; }
};

/// A Trail that can give the object itself, and not only its Anchor.
template <class Object>
class Follower : public Trail {
 public:
  Follower() = default;
  explicit Follower(const Object& object, StacksToKeep stacks = {})
      : Trail(AnchorAccess::anchor(object), stacks), offset_(offset_of_anchor(object)) {}

  /// The object at the end of the trail, or null if it was destroyed.
  const Object* find() const {
    const Anchor* anchor = follow().anchor;
    return anchor == nullptr ? nullptr : reinterpret_cast<const Object*>(bytes(anchor) - offset_);
  }

 private:
  static const char* bytes(const void* address) { return static_cast<const char*>(address); }
  static std::ptrdiff_t offset_of_anchor(const Object& object) {
    return bytes(&AnchorAccess::anchor(object)) - bytes(&object);
  }

  std::ptrdiff_t offset_ = 0;  // Of the anchor within an Object.
};

}  // namespace tapeflow::detail
