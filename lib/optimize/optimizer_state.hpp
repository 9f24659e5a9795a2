// The state that all the copies of one Optimizer share: its slots, step count, learning rate and other variables.
#pragma once

#include <map>
#include <mutex>
#include <unordered_map>

#include "lib/core/tracking/handle_watch.hpp"
#include "tapeflow/train/optimizer.hpp"

namespace tapeflow::train {

class detail::OptimizerState {
 public:
  explicit OptimizerState(const OptimizerOptions& options);

  /// A variable's slots, made now if it has none. The reference is valid as long as the variable lives.
  const Variables& slots_of(const Variable& variable);
  /// A variable's slots, or null if it has none yet.
  const Variables* find_slots(const Variable& variable) const;
  /// Discards a variable's slots. Use it only for slots that were just made, which no traced step can hold.
  void forget_slots(const Variable& variable);
  /// The variables that have slots, and that something other than this optimizer still holds.
  Variables variables_with_slots();

  /// Makes a variable that belongs to the optimizer as a whole, and that checkpoints save under that name.
  Variable add(const std::string& state_name, const Tensor& initial_value);
  /// The variables that `add` made, by name. They include `iterations` and `schedule`.
  const std::map<std::string, Variable>& own_variables() const { return own_variables_; }

  const std::string name;
  const bool use_locking;
  const std::vector<Slot> slots;
  bool is_fused = false;  // Whether each update is one op, and so is atomic already.
  Variable iterations;    // The number of steps taken.
  Variable schedule;      // The learning rate, in the form of schedule.hpp.

 private:
  struct VariableSlots {
    Variable variable;
    Variables slots;
  };

  /// Frees the slots of variables that only this optimizer holds. The caller holds the lock.
  void forget_dead_variables();

  std::map<std::string, Variable> own_variables_;
  mutable std::mutex mutex_;  // Guards the members below.
  std::unordered_map<uint64_t, VariableSlots> slots_by_id_;
  size_t next_cleanup_ = 0;  // The number of variables at which to look for dead ones again.
};

struct OptimizerAccess {
  /// Also makes a trace that is being built go stale if the Optimizer object is later assigned to.
  static const std::shared_ptr<detail::OptimizerState>& state(const Optimizer& optimizer) {
    HandleWatch::note_read(optimizer.identity_);
    return optimizer.state_;
  }
};

/// A concrete tensor with the value at which a variable's slot starts.
Tensor initial_slot_value(const Slot& slot, const Variable& variable);

}  // namespace tapeflow::train
