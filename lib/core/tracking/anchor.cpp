#include "tapeflow/detail/anchor.hpp"

#include <algorithm>
#include <atomic>

#include "kernels/runtime/fork_safe_mutex.hpp"
#include "lib/core/tracking/follower.hpp"
#include "lib/core/tracking/peek.hpp"

namespace tapeflow::detail {

/// The record of one object that is followed. It outlives the object.
struct Place {
  explicit Place(const Anchor& owner) : anchor(&owner) {}
  // A loop, since each move adds a link, and recursion over a long chain would overflow the stack.
  ~Place() {
    std::shared_ptr<Place>& next = moved_to.start_;
    while (next.use_count() == 1) next = std::exchange(next->moved_to.start_, nullptr);
  }

  void keep_too(StacksToKeep more) {
    stacks.of_destruction = stacks.of_destruction || more.of_destruction;
    stacks.of_moves = std::max(stacks.of_moves, more.of_moves);
  }

  const Anchor* anchor;  // Null once the object is destroyed.
  uint64_t assignments = 0;
  Trail moved_to;
  StacksToKeep stacks;
  CallStack left_in;  // The calls in which the object was moved from or destroyed.
  bool ended_on_stack = false;
};

namespace {

std::mutex& places_mutex() { return kernels::fork_safe_mutex<Place>(); }

std::atomic<int64_t> held_states{0};

struct HeldState {
  HeldState() { ++held_states; }
  ~HeldState() {
    --held_states;
    mark = 0;
  }

  static constexpr uint64_t kMark = 0x4865'6c64'5374'6174;
  volatile uint64_t mark = kMark;  // Volatile, or the compiler would drop the destructor's store.
};

}  // namespace

int64_t held_state_count() { return held_states; }

bool is_held_state(const void* address) {
  uint64_t mark = 0;
  return peek(address, &mark, sizeof(mark)) && mark == HeldState::kMark;
}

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
  Place& from = *source.place_;
  from.moved_to = std::move(to_here);
  from.left_in = from.stacks.of_moves > 0 ? call_stack() : CallStack();
  place_->keep_too({.of_destruction = from.stacks.of_destruction, .of_moves = from.stacks.of_moves - 1});
}

void Anchor::report_assignment() noexcept {
  const std::lock_guard lock(places_mutex());
  ++place_->assignments;
  place_->moved_to = Trail();
  place_->left_in.clear();
}

void Anchor::report_destruction() noexcept {
  const std::lock_guard lock(places_mutex());
  place_->anchor = nullptr;
  const bool ends_a_trail = place_.use_count() > 1 && place_->moved_to.follows_nothing();
  if (!ends_a_trail || !place_->stacks.of_destruction) return;
  place_->left_in = call_stack();
  place_->ended_on_stack = is_on_this_stack(this);
}

Trail::Trail(const Anchor& anchor, StacksToKeep stacks) {
  const std::lock_guard lock(places_mutex());
  std::shared_ptr<Place>& place = AnchorAccess::place(anchor);
  if (place == nullptr) place = std::make_shared<Place>(anchor);
  place->keep_too(stacks);
  start_ = place;
  assignments_ = place->assignments;
}

Fate Trail::follow() const {
  const std::lock_guard lock(places_mutex());
  Fate fate;
  const Place* last_left = nullptr;
  for (const Trail* leg = this; leg->start_ != nullptr; leg = &leg->start_->moved_to) {
    fate.anchor = leg->start_->anchor;
    fate.assigned = fate.assigned || leg->start_->assignments != leg->assignments_;
    fate.moved = leg != this;
    if (fate.anchor == nullptr || !leg->start_->moved_to.follows_nothing()) last_left = leg->start_.get();
  }
  if (last_left != nullptr) {
    fate.calls = last_left->left_in;
    fate.ended_on_stack = last_left->ended_on_stack;
  }
  return fate;
}

bool Trail::starts_at_reassigned(const Anchor& anchor) const {
  const std::lock_guard lock(places_mutex());
  return start_ != nullptr && start_->anchor == &anchor && start_->assignments != assignments_;
}

}  // namespace tapeflow::detail
