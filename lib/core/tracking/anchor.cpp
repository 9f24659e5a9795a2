// Anchor, which records what happens to an object, and Trail, which reads those records. See follower.hpp.
#include "tapeflow/detail/anchor.hpp"

#include <algorithm>
#include <atomic>

#include "kernels/runtime/fork_safe_mutex.hpp"
#include "lib/core/tracking/follower.hpp"
#include "lib/core/tracking/peek.hpp"

namespace tapeflow::detail {

/// What has happened to one object that is being followed. It outlives the object. `history_mutex` guards its members.
struct AnchorHistory {
  explicit AnchorHistory(const Anchor& owner) : anchor(&owner) {}

  // Each move adds a link to the chain, and freeing a long chain recursively would overflow the stack. So this unlinks
  // each history that only the chain holds before it frees that history.
  ~AnchorHistory() {
    std::shared_ptr<AnchorHistory>& next = moved_to.start_;
    while (next.use_count() == 1) {
      std::shared_ptr<AnchorHistory> after_next = std::move(next->moved_to.start_);
      next = std::move(after_next);
    }
  }

  /// Several trails may follow one object, so their requests add up.
  void also_keep(StacksToKeep more) {
    stacks.of_destruction = stacks.of_destruction || more.of_destruction;
    stacks.of_moves = std::max(stacks.of_moves, more.of_moves);
  }

  const Anchor* anchor;  // Null once the object is destroyed.
  uint64_t assignments = 0;
  Trail moved_to;  // Where its contents went, if it was moved from and has not been assigned to since.
  StacksToKeep stacks;
  CallStack departure;  // The call stack when it was moved from or destroyed, if `stacks` asked for that.
  bool ended_on_stack = false;
};

namespace {

std::mutex& history_mutex() { return kernels::fork_safe_mutex<AnchorHistory>(); }

std::atomic<int64_t> held_states{0};

/// The token that `Anchor::holders_` points to. While it is alive it holds a magic number, for `is_held_state`.
struct HeldState {
  HeldState() { ++held_states; }
  ~HeldState() {
    --held_states;
    mark = 0;
  }

  static constexpr uint64_t kMark = 0x4865'6c64'5374'6174;  // "HeldStat" in ASCII.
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
  if (history_ != nullptr) report_assignment();
  return *this;
}

Anchor& Anchor::operator=(Anchor&& other) noexcept {
  if (this == &other) return *this;
  holders_ = std::move(other.holders_);
  if (history_ != nullptr) report_assignment();
  if (other.history_ != nullptr) report_move_from(other);
  return *this;
}

void Anchor::report_move_from(const Anchor& source) noexcept {
  Trail to_here(*this);  // This takes the lock itself, and gives this anchor a history.
  const std::lock_guard lock(history_mutex());
  AnchorHistory& from = *source.history_;
  from.moved_to = std::move(to_here);
  from.departure = from.stacks.of_moves > 0 ? call_stack() : CallStack();
  history_->also_keep({.of_destruction = from.stacks.of_destruction, .of_moves = from.stacks.of_moves - 1});
}

void Anchor::report_assignment() noexcept {
  const std::lock_guard lock(history_mutex());
  ++history_->assignments;
  history_->moved_to = Trail();
  history_->departure.clear();
}

void Anchor::report_destruction() noexcept {
  const std::lock_guard lock(history_mutex());
  history_->anchor = nullptr;

  // The stack is of use only if some trail still leads here and goes no further.
  const bool ends_a_trail = history_.use_count() > 1 && history_->moved_to.follows_nothing();
  if (!ends_a_trail || !history_->stacks.of_destruction) return;
  history_->departure = call_stack();
  history_->ended_on_stack = is_on_this_stack(this);
}

Trail::Trail(const Anchor& anchor, StacksToKeep stacks) {
  const std::lock_guard lock(history_mutex());
  std::shared_ptr<AnchorHistory>& history = AnchorAccess::history(anchor);
  if (history == nullptr) history = std::make_shared<AnchorHistory>(anchor);
  history->also_keep(stacks);
  start_ = history;
  assignments_before_ = history->assignments;
}

Fate Trail::follow() const {
  const std::lock_guard lock(history_mutex());
  Fate fate;
  const AnchorHistory* last_departed = nullptr;
  for (const Trail* link = this; !link->follows_nothing(); link = &link->start_->moved_to) {
    const AnchorHistory& history = *link->start_;
    fate.anchor = history.anchor;
    fate.moved = link != this;
    if (history.assignments != link->assignments_before_) fate.assigned = true;

    const bool was_destroyed = history.anchor == nullptr;
    const bool was_moved_from = !history.moved_to.follows_nothing();
    if (was_destroyed || was_moved_from) last_departed = &history;
  }
  if (last_departed != nullptr) {
    fate.calls = last_departed->departure;
    fate.ended_on_stack = last_departed->ended_on_stack;
  }
  return fate;
}

bool Trail::starts_at_reassigned(const Anchor& anchor) const {
  const std::lock_guard lock(history_mutex());
  return start_ != nullptr && start_->anchor == &anchor && start_->assignments != assignments_before_;
}

}  // namespace tapeflow::detail
