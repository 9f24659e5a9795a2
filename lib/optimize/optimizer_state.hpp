// What an optimizer's handles share.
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

  /// A variable's slots, made now if it has none. They stay where they are as long as the variable lives.
  const Variables& slots_of(const Variable& variable);
  /// Null if the variable has none yet.
  const Variables* find_slots(const Variable& variable) const;
  /// Takes back slots that were just made, and that nothing has used.
  void forget_slots(const Variable& variable);
  /// Those that anything but this optimizer still holds.
  Variables variables_with_slots();

  Variable add(const std::string& state_name, const Tensor& initial_value);
  /// Everything but the slots, by name.
  const std::map<std::string, Variable>& own_variables() const { return own_variables_; }

  const std::string name;
  const bool use_locking;
  const std::vector<Slot> slots;
  bool fused = false;  // Whether each update is one op, and so is atomic already.
  Variable iterations;
  Variable schedule;

 private:
  struct Slotted {
    Variable variable;
    Variables slots;
  };

  void forget_dead_variables();

  std::map<std::string, Variable> own_variables_;
  mutable std::mutex mutex_;
  std::unordered_map<uint64_t, Slotted> by_id_;
  size_t next_sweep_ = 0;  // The number of variables at which to look for dead ones again.
};

struct OptimizerAccess {
  static const std::shared_ptr<detail::OptimizerState>& state(const Optimizer& optimizer) {
    HandleWatch::note_read(optimizer.identity_);
    return optimizer.state_;
  }
};

/// A concrete tensor with the value at which a variable's slot starts.
Tensor initial_slot_value(const Slot& slot, const Variable& variable);

}  // namespace tapeflow::train
