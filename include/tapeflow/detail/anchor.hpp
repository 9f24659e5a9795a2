// The member through which checkpoints and modules keep track of a user's object when it is moved, assigned to or
// destroyed. It is not for users; lib/core/tracking/follower.hpp describes the mechanism.
#pragma once

#include <memory>
#include <utility>

#pragma GCC visibility push(default)
namespace tapeflow::detail {

struct AnchorAccess;
struct AnchorHistory;

/// A member of each class that a Checkpoint takes. Its special member functions run along with those of its object, and
/// record what happens to that object if anything is following it. A copy is a new object, which nothing follows yet.
class Anchor {
 public:
  /// For an empty handle, or for a copy that the library keeps and that should not count as one of the user's.
  Anchor() = default;
  /// For the user's first handle to a new variable, optimizer or Batches.
  static Anchor for_new_state();

  Anchor(const Anchor& other) noexcept : holders_(other.holders_) {}
  Anchor(Anchor&& other) noexcept : holders_(std::move(other.holders_)) {
    if (other.history_ != nullptr) report_move_from(other);
  }
  Anchor& operator=(const Anchor& other) noexcept;
  Anchor& operator=(Anchor&& other) noexcept;
  ~Anchor() {
    if (history_ != nullptr) report_destruction();
  }

 private:
  friend struct AnchorAccess;

  void report_move_from(const Anchor& source) noexcept;
  void report_assignment() noexcept;
  void report_destruction() noexcept;

  std::shared_ptr<const void> holders_;             // A token that the user's handles to one state share, and so count.
  mutable std::shared_ptr<AnchorHistory> history_;  // Null until something follows this object.
};

}  // namespace tapeflow::detail
#pragma GCC visibility pop
