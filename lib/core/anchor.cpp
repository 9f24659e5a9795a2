#include "tapeflow/anchor.hpp"

#include <atomic>

#include "kernels/fork_safe_mutex.hpp"
#include "lib/core/follower.hpp"

namespace tapeflow::detail {

/// The record of one object that is followed. It outlives the object.
struct Place {
  explicit Place(const Anchor& owner) : anchor(&owner) {}
  // A loop, since each move adds a link, and recursion over a long chain would overflow the stack.
  ~Place() {
    std::shared_ptr<Place>& next = moved_to.start_;
    while (next.use_count() == 1) next = std::exchange(next->moved_to.start_, nullptr);
  }

  const Anchor* anchor;  // Null once the object is destroyed.
  uint64_t assignments = 0;
  Trail moved_to;
};

namespace {

std::mutex& places_mutex() { return kernels::fork_safe_mutex<Place>(); }

std::atomic<int64_t> held_states{0};

struct HeldState {
  HeldState() { ++held_states; }
  ~HeldState() { --held_states; }
};

}  // namespace

int64_t held_state_count() { return held_states; }

Anchor Anchor::for_new_state() {
  Anchor anchor;
  anchor.holders_ = std::make_shared<HeldState>();
  return anchor;
}

Anchor& Anchor::operator=(const Anchor& other) noexcept {
  if (this == &other) return *this;
  holders_ = other.holders_;
  if (place_ != nullptr) report_assignment();
  return *this;
}

Anchor& Anchor::operator=(Anchor&& other) noexcept {
  if (this == &other) return *this;
  holders_ = std::move(other.holders_);
  if (place_ != nullptr) report_assignment();
  if (other.place_ != nullptr) report_move_from(other);
  return *this;
}

void Anchor::report_move_from(const Anchor& source) noexcept {
  Trail to_here(*this);
  const std::lock_guard lock(places_mutex());
  source.place_->moved_to = std::move(to_here);
}

void Anchor::report_assignment() noexcept {
  const std::lock_guard lock(places_mutex());
  ++place_->assignments;
  place_->moved_to = Trail();
}

void Anchor::report_destruction() noexcept {
  const std::lock_guard lock(places_mutex());
  place_->anchor = nullptr;
}

Trail::Trail(const Anchor& anchor) {
  const std::lock_guard lock(places_mutex());
  std::shared_ptr<Place>& place = AnchorAccess::place(anchor);
  if (place == nullptr) place = std::make_shared<Place>(anchor);
  start_ = place;
  assignments_ = place->assignments;
}

Fate Trail::follow() const {
  const std::lock_guard lock(places_mutex());
  Fate fate;
  for (const Trail* leg = this; leg->start_ != nullptr; leg = &leg->start_->moved_to) {
    fate.anchor = leg->start_->anchor;
    fate.assigned = fate.assigned || leg->start_->assignments != leg->assignments_;
    fate.moved = leg != this;
  }
  return fate;
}

bool Trail::starts_at_reassigned(const Anchor& anchor) const {
  const std::lock_guard lock(places_mutex());
  return start_ != nullptr && start_->anchor == &anchor && start_->assignments != assignments_;
}

}  // namespace tapeflow::detail
