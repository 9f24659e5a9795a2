// One use of an op, checked against its signature and its shape rule. Eager ops, graphs and plans all go through it.
#pragma once

#include <span>

#include "lib/core/pool.hpp"
#include "lib/dispatch/op_access.hpp"

namespace tapeflow {

struct CheckedCall {
  /// Infers the dtypes and shapes of the outputs. Throws if the signature or the shape rule refuses the call.
  CheckedCall(const OpDef& op, ListOf<Input> inputs, ListOf<Attr> attrs);
  CheckedCall(const CheckedCall&) = delete;

  /// Whether the shapes, and the values that the shape rule asked for, are all known, so that a kernel can be prepared.
  bool is_static() const;
  /// Whether the output can share the first input's storage.
  bool aliases_input() const;
  /// Whether the kernel can be skipped: the op is not stateful, and it has outputs, all of which are empty.
  bool has_nothing_to_compute() const;
  Kernel prepare() const;

  /// Computes the outputs from concrete inputs, without telling any recorder. If `last_output_used` is false, the op
  /// may leave its last output an empty handle.
  void run(std::span<Tensor> results, bool last_output_used = true) const;

  /// The tensor behind an input of any call. The public OpCall does not show it.
  static const Tensor& input_of(const OpCall& call, int input) { return *call.inputs_[input]; }

  OpCall call;
  pool::Vector<TensorSpec> outputs;
};

/// For a catch block. Rethrows an Error, a std::logic_error or a std::bad_alloc as an Error whose message starts with
/// `where`, and any other exception as it is.
[[noreturn]] void rethrow_from(std::string_view where);

}  // namespace tapeflow
