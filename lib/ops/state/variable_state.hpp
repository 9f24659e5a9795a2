// What a variable's handles share, and how ops reach it.
#pragma once

#include <atomic>
#include <mutex>
#include <string>

#include "lib/core/tensor_impl.hpp"
#include "lib/core/tracking/constructions.hpp"
#include "tapeflow/extend/op_def.hpp"
#include "tapeflow/variable.hpp"

namespace tapeflow {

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

  ConstructionPointer construction;  // Tells a module that list_parts has left it out.
  const std::string name;
  std::atomic<bool> trainable;
  std::atomic<bool> frozen{false};  // By set_trainable(false), or as a module's state. Optimizers leave it alone.
  std::atomic<bool> is_module_state{false};  // Replicas may each have their own value in such a one.

 private:
  friend class VariableWrite;

  mutable std::mutex mutex_;
  Tensor value_;
};

/// Holds a variable's lock and gives storage that no snapshot shares. A kernel locks a variable before its slots.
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

struct VariableAccess {
  /// The tensor to pass for an input declared with ArgRole::variable.
  static const Tensor& handle(const Variable& variable);
  /// The tensor by whose id tapes and graphs know a source.
  static const Tensor& target(const Source& source) { return source.target_; }
  static const Tensor& target(const Variable& variable) {
    return variable.reference_.defined() ? variable.reference_ : handle(variable);
  }
  static Tensors targets(const Sources& sources);
  static Variable make(Tensor handle, Tensor reference = {});
};

/// The same storage as a plain Variable, which unlike a RefVariable works in any mode.
inline Variable by_handle(const Variable& variable) { return VariableAccess::make(VariableAccess::handle(variable)); }

/// A variable of the library's own, made from a concrete value unknown to any graph or other replica.
Variable private_variable(const Tensor& value, const std::string& name);

/// Says that a metric or an optimizer holds the variable, so that a module which holds that need not list it.
inline void exempt_from_list_parts(const Variable& variable) {
  const ConstructionPointer entry = std::move(state_of(VariableAccess::handle(variable)).construction);
  if (entry != nullptr) remove_from_log(*entry);
}

/// The variable of a concrete handle or of a RefVariable's tensor; an empty handle for any other tensor.
Variable variable_behind(const Tensor& tensor);

/// Takes a snapshot through the handle.
extern const OpDef kReadVariable;

}  // namespace tapeflow
