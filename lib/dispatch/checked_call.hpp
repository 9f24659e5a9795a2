// A call that has passed its signature and its shape rule. Eager ops, graphs and plans all go through it.
#pragma once

#include <span>

#include "lib/core/pool.hpp"
#include "lib/dispatch/op_access.hpp"

namespace tapeflow {

struct CheckedCall {
  CheckedCall(const OpDef& op, ListOf<Input> inputs, ListOf<Attr> attrs);
  CheckedCall(const CheckedCall&) = delete;

  /// Whether the shapes, and the values that the shape rule asked for, are all known, so that a kernel can be prepared.
  bool is_static() const;
  /// Whether the output can share the first input's storage.
  bool aliases_input() const;
  /// Whether there are outputs and none has an element.
  bool has_nothing_to_compute() const;
  Kernel prepare() const;

  /// Computes the outputs of concrete inputs, and tells no tape.
  void run(std::span<Tensor> results, bool last_output_used = true) const;

  OpCall call;
  pool::Vector<TensorSpec> outputs;
};

/// In a catch block: throws the exception on, as an Error that starts with `where` if it is about bad input.
[[noreturn]] void rethrow_from(std::string_view where);

}  // namespace tapeflow
