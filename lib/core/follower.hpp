// Following an object through its Anchor, with no reference that could dangle.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "tapeflow/anchor.hpp"

namespace tapeflow::detail {

/// Expires when the program has no handle left to some state.
using Holders = std::weak_ptr<const void>;

/// How many variables, optimizers and Batches the program has handles to.
int64_t held_state_count();

/// What became of an object.
struct Fate {
  const Anchor* anchor = nullptr;  // Of the object that stands for it now. Null if that was destroyed.
  bool assigned = false;           // Whether it got other contents on the way.
  bool moved = false;              // Whether it is, or last was, at another address.
};

/// Follows an object: to another one if it is moved from, and back when it is assigned to, as in a swap.
class Trail {
 public:
  /// Follows nothing.
  Trail() = default;
  explicit Trail(const Anchor& anchor);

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
  explicit Follower(const Object& object)
      : Trail(AnchorAccess::anchor(object)), offset_(bytes(&AnchorAccess::anchor(object)) - bytes(&object)) {}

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
