// The parts of an OpDef that only the library sets or reads.
#pragma once

#include <span>

#include "tapeflow/extend/execute.hpp"

namespace tapeflow {
namespace detail {

/// The arguments of an op that works on whole tensors rather than buffers, as one that reads a variable does.
struct Evaluation {
  const OpCall& call;
  ListOf<Input> inputs;
  std::span<Tensor> outputs;
  bool last_output_used;  // If false, the op may leave its last output an empty handle.
};

struct OpAccess {
  static constexpr const Behaviour& behaviour(const OpDef& op) { return op.behaviour_; }
  static constexpr Behaviour& behaviour(OpDef& op) { return op.behaviour_; }
};

}  // namespace detail

using detail::Evaluation;
using LoopsGetter = const kernels::Loops& (*)();
using OpList = std::span<const OpDef* const>;

constexpr const detail::Behaviour& behaviour(const OpDef& op) { return detail::OpAccess::behaviour(op); }

/// Gives an op a function that works on whole tensors, in place of a kernel.
constexpr OpDef evaluated_by(void (*evaluate)(const Evaluation&), OpDef op) {
  detail::OpAccess::behaviour(op).evaluate = evaluate;
  return op;
}

/// Whether the op runs on the shared elementwise loops, so that its calls can be fused or run in place. That is a
/// stronger condition than Trait::elementwise, which an op with a kernel of its own can have too.
inline bool is_elementwise(const OpDef& op) { return behaviour(op).loops != nullptr; }

/// A Callable that the library traced, and that therefore knows whether it contains stateful ops.
class LibraryCallable : public Callable {
 public:
  virtual bool has_effects() const = 0;
};

/// Whether this use of an op is stateful, because the op is or because a function among its attributes is.
bool has_effects(const OpAttributes& call);

/// Whether `reads` has any of the tensors in `part`.
constexpr bool includes(Reads reads, Reads part) {
  return (static_cast<uint32_t>(reads) & static_cast<uint32_t>(part)) != 0;
}

/// The tensors of the forward pass that the gradient of one input reads.
inline Reads reads_of(const OpDef& op, size_t input) {
  const detail::Behaviour& rules = behaviour(op);
  return input < std::size(rules.rules) ? rules.rules[input].reads | rules.joint_reads : rules.joint_reads;
}

}  // namespace tapeflow
