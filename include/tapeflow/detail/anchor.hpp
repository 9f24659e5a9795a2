// How a Checkpoint finds the program's objects again, after they were assigned to, moved or destroyed.
#pragma once

#include <memory>
#include <utility>

#pragma GCC visibility push(default)
namespace tapeflow::detail {

struct AnchorAccess;
struct Place;

/// A member of each class that a Checkpoint takes. It reports what happens to its object, if anything follows that.
class Anchor {
 public:
  /// For an empty handle, or one that the library keeps for itself.
  Anchor() = default;
  /// For the program's first handle to some state.
  static Anchor for_new_state();

  Anchor(const Anchor& other) noexcept : holders_(other.holders_) {}
  Anchor(Anchor&& other) noexcept : holders_(std::move(other.holders_)) {
    if (other.place_ != nullptr) report_move_from(other);
  }
  Anchor& operator=(const Anchor& other) noexcept;
  Anchor& operator=(Anchor&& other) noexcept;
  ~Anchor() {
    if (place_ != nullptr) report_destruction();
  }

 private:
  friend struct AnchorAccess;

  void report_move_from(const Anchor& source) noexcept;
  void report_assignment() noexcept;
  void report_destruction() noexcept;

  std::shared_ptr<const void> holders_;   // Shared by the program's handles to one state, so it ends with the last.
  mutable std::shared_ptr<Place> place_;  // Null until something follows this object.
};

}  // namespace tapeflow::detail
#pragma GCC visibility pop
