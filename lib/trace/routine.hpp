// The forms in which a function from tensors to tensors travels through the library.
//
// A function that an op has as an attribute is a Callable, which has these descendants:
//
//   LibraryCallable  A Callable of the library's own, which tells dispatch whether it has stateful ops.
//   Routine          A LibraryCallable for the op Call: C++ code that a graph cannot see into, such as an eager
//                    `recompute_grad` or an exchange between replicas.
//   Control          A LibraryCallable for the ops Loop and Branch, which run traced functions (control/control.hpp).
//
// A traced function is a GraphFunction, which runs the nodes of a TraceGraph, either one by one or as a plan. Two
// structs hold one together with what is needed to use it:
//
//   TraceResult      What `trace` returns: a GraphFunction, and the captured tensors to pass after its arguments.
//   CachedTrace      One entry in the cache of a `tf::Function`: a TraceResult, and the conditions for reusing it.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "lib/dispatch/op_access.hpp"

namespace tapeflow {

/// C++ code that has not been traced or wrapped yet.
using TensorFunction = std::function<Tensors(const Tensors&)>;

using CallablePointer = std::shared_ptr<const Callable>;

class Routine : public LibraryCallable {
 public:
  /// Returns the same results as `call`, perhaps faster, for when no recorder needs to see the ops.
  virtual Tensors run(const Tensors& inputs) const { return call(inputs); }
  /// Like `call`, for a backward pass whose tapes watch the inputs at the positions `watched`.
  virtual Tensors call_watched(const Tensors& inputs, const std::vector<int>& /*watched*/) const {
    return call(inputs);
  }
  /// Whether an input is a tensor that the routine's C++ code has captured. The code uses its own capture and ignores
  /// what is passed at that position, so a tape must watch that very tensor, and not a copy of it.
  virtual bool is_captured(size_t /*input*/) const { return false; }
  /// Whether it may gather rows of an input, whose gradient is then sparse.
  virtual bool may_gather_rows(size_t /*input*/) const { return false; }
  /// A hash of whatever it does that no graph shows, such as the ops of C++ code that ran eagerly.
  virtual uint64_t fingerprint() const { return 0; }
};

/// Null if the function is no Routine, as when a user wrote it.
inline const Routine* as_routine(const CallablePointer& function) {
  return dynamic_cast<const Routine*>(function.get());
}

}  // namespace tapeflow
