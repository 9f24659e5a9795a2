// The state that all handles to a variable share, and the library's ways to reach it.
//
// A variable's "handle" is a Tensor with Role::variable, whose data pointer is the VariableState. Ops take it as an
// input like any other tensor.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "lib/core/tensor_impl.hpp"
#include "lib/core/tracking/constructions.hpp"
#include "tapeflow/extend/op_def.hpp"
#include "tapeflow/variable.hpp"

namespace tapeflow {

class VariableState;

/// Keeps plans that depend on a variable's staying as it is. It is told of a change with the variable locked.
class VariableWatcher {
 public:
  enum class Change { written, frozen };

  virtual ~VariableWatcher() = default;
  virtual void before_change(const VariableState& variable, Change change) = 0;
};

class VariableState : public Payload {
 public:
  VariableState(Tensor value, const VariableOptions& options)
      : name(options.name),
        trainable(options.trainable && is_differentiable(value.dtype())),
        value_(std::move(value)) {}

  Tensor snapshot() const {
    const std::lock_guard lock(mutex_);
    return value_;
  }

  /// The watcher is told once, when the variable next stops being trainable.
  void watch_for_freezing(const std::shared_ptr<VariableWatcher>& watcher);
  /// Gives a snapshot. The watcher is told once, before the next write, which needs no copy if it lets go of that.
  Tensor snapshot_until_written(const std::shared_ptr<VariableWatcher>& watcher);
  void set_trainable(bool is_trainable);

  ConstructionPointer construction;  // The log entry from which a module learns that its list_parts omits the variable.
  const std::string name;
  std::atomic<bool> trainable;
  // Optimizers skip a frozen variable. It is frozen by set_trainable(false), or by being a module's state.
  std::atomic<bool> frozen{false};
  // A module's state, such as a running mean, may have a different value in each replica.
  std::atomic<bool> is_module_state{false};

 private:
  friend class VariableWrite;

  using Watchers = std::vector<std::weak_ptr<VariableWatcher>>;

  void tell(Watchers& watchers, VariableWatcher::Change change) const;

  mutable std::mutex mutex_;  // It guards the members below.
  Tensor value_;
  Watchers write_watchers_;
  Watchers freeze_watchers_;
};

/// Holds a variable's lock and gives its storage, after copying that if a snapshot shares it. To avoid deadlock, a
/// kernel locks a variable before the optimizer's slots for it.
class VariableWrite {
 public:
  /// For the input of a kernel that was declared with ArgRole::variable.
  VariableWrite(Buffers buffers, int input)
      : VariableWrite(*const_cast<VariableState*>(buffers.in<VariableState>(input))) {}
  explicit VariableWrite(VariableState& state);

  template <class T>
  T* data() const {
    return static_cast<T*>(data_);
  }

 private:
  std::lock_guard<std::mutex> lock_;
  void* data_;
};

/// The state behind a concrete handle.
inline VariableState& state_of(const Tensor& handle) { return *static_cast<VariableState*>(impl(handle).data); }

/// The library's access to the private members of Variable and Source.
struct VariableAccess {
  /// The tensor to pass for an input declared with ArgRole::variable.
  static const Tensor& handle(const Variable& variable);
  /// A RefVariable's tensor, or an empty handle for a plain Variable.
  static const Tensor& reference(const Variable& variable) { return variable.reference_; }
  /// The tensor whose id tapes and graphs use for a source: a Variable's handle, or a RefVariable's tensor.
  static const Tensor& target(const Source& source) { return source.target_; }
  static const Tensor& target(const Variable& variable) {
    return variable.reference_.defined() ? variable.reference_ : handle(variable);
  }
  static Tensors targets(const Sources& sources);
  static Variable make(Tensor handle, Tensor reference = {});
};

/// A plain Variable that shares the storage of `variable`. Unlike a RefVariable, it works in any mode.
inline Variable by_handle(const Variable& variable) { return VariableAccess::make(VariableAccess::handle(variable)); }

/// A variable for the library's own use, made from a concrete value. No graph and no other replica is told of it.
Variable private_variable(const Tensor& value, const std::string& name);

/// For a variable that belongs to a metric or an optimizer: a module that has such a member need not list the variable.
inline void exempt_from_list_parts(const Variable& variable) {
  const ConstructionPointer entry = std::move(state_of(VariableAccess::handle(variable)).construction);
  if (entry != nullptr) remove_from_log(*entry);
}

/// The variable of a concrete handle or of a RefVariable's tensor; an empty handle for any other tensor.
Variable variable_behind(const Tensor& tensor);

/// The op that takes a variable's handle and gives a snapshot of its value.
extern const OpDef kReadVariable;

}  // namespace tapeflow
