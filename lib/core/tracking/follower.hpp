// Following an object through its Anchor, with no reference that could dangle.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "lib/core/errors/call_stack.hpp"
#include "tapeflow/detail/anchor.hpp"

namespace tapeflow::detail {

/// Expires when the program has no handle left to some state.
using Holders = std::weak_ptr<const void>;

/// How many variables, optimizers and Batches the program has handles to.
int64_t held_state_count();

/// Whether an address, which may be any, is that of the holders of such a state.
bool is_held_state(const void* address);

/// The events whose call stacks a Trail keeps. Each costs as much as making several variables.
struct StacksToKeep {
  bool of_destruction = false;
  int of_moves = 0;  // How many.
};

/// What became of an object.
struct Fate {
  const Anchor* anchor = nullptr;  // Of the object that stands for it now. Null if that was destroyed.
  bool assigned = false;           // Whether it got other contents on the way.
  bool moved = false;              // Whether it is, or last was, at another address.
  CallStack calls = {};            // Of its destruction, or else of its last move. Empty if they were not kept.
  bool ended_on_stack = false;     // Whether it was destroyed as a local variable, or a part of one.
};

/// Follows an object: to another one if it is moved from, and back when it is assigned to, as in a swap.
class Trail {
 public:
  /// Follows nothing.
  Trail() = default;
  explicit Trail(const Anchor& anchor, StacksToKeep stacks = {});

  bool follows_nothing() const { return start_ == nullptr; }
  Fate follow() const;
  /// Whether the object was assigned to before this trail was laid, while another followed it.
  bool start_was_assigned_to() const { return assignments_ > 0; }
  /// Whether this trail starts at that object, and the object has been assigned to since.
  bool starts_at_reassigned(const Anchor& anchor) const;

 private:
  friend struct Place;

  std::shared_ptr<Place> start_;
  uint64_t assignments_ = 0;  // The start's count when the trail was laid.
};

struct AnchorAccess {
  template <class Object>
  static auto& anchor(Object& object) {
    return object.anchor_;
  }
  template <class Object>
  static const std::shared_ptr<const void>& holders(const Object& object) {
    return object.anchor_.holders_;
  }
  static std::shared_ptr<Place>& place(const Anchor& anchor) { return anchor.place_; }
};

/// A Trail that leads to the object itself.
template <class Object>
class Follower : public Trail {
 public:
  Follower() = default;
  explicit Follower(const Object& object, StacksToKeep stacks = {})
      : Trail(AnchorAccess::anchor(object), stacks), offset_(bytes(&AnchorAccess::anchor(object)) - bytes(&object)) {}

  /// Null if the object was destroyed.
  const Object* find() const {
    const Anchor* anchor = follow().anchor;
    return anchor == nullptr ? nullptr : reinterpret_cast<const Object*>(bytes(anchor) - offset_);
  }

 private:
  static const char* bytes(const void* address) { return static_cast<const char*>(address); }

  std::ptrdiff_t offset_ = 0;  // Of the anchor within an Object.
};

}  // namespace tapeflow::detail
