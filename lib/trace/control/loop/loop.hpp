// Loop, the op behind `scan`, `for_loop`, a traced `while_loop`, and the gradients of all three.
//
//   inputs:            count,      carries, sequences, the body's captures, the condition's captures
//   the body takes:                carries, slices,    the body's captures
//   the body gives:                carries, outputs
//   outputs:           iterations, carries, stacks
//
// The loop runs `count` times, or until its condition fails. A "carry" is a value that one iteration passes to the
// next. A "sequence" is an input with one "slice" for each iteration along its first axis. A "stack" collects one of
// the body's outputs in the same way. "Captures" are the same in every iteration.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "lib/trace/control/control.hpp"

namespace tapeflow {

/// A value of the body that is stacked for the backward pass.
struct SavedInLoop {
  static constexpr int kNotFlattened = -1;

  Endpoint at;
  int fetch;
  /// If the value's shape changes or its rank is high, `fetch` gives it as a vector, and this fetch gives its shape.
  int fetch_of_dims = kNotFlattened;
};

/// A value of the body that needs no stack, because it is a carry that the next iteration saves.
struct SavedAsCarry {
  Endpoint at;
  size_t carry;
};

struct LoopForm {
  std::string caller;  // The function that the user called, for errors.
  FunctionPointer body;
  FunctionPointer condition;  // Null if only the count ends the loop. It takes the carries and then its captures.
  size_t num_carries;
  size_t num_sequences;
  int64_t length;  // The number of iterations, or Shape::kUnknown.
  bool reverse;    // Whether it goes from the last slice to the first. Outputs are stacked at their slice's position.
  bool carries_change_shape;  // Whether they may, along the axes that are unknown in the body.
  /// For each fetch, whether its shape may differ between iterations. Its stack is then padded with zeros.
  Flags is_padded;
  size_t num_unsaved_fetches;
  std::vector<SavedInLoop> saved;
  std::vector<SavedAsCarry> saved_as_carries;
};

class LoopRunner;

class Loop final : public Control {
 public:
  static constexpr int kCountInput = 0;
  static constexpr int kIterationsOutput = 0;
  static int input_of_feed(size_t feed) { return static_cast<int>(feed) + 1; }
  static int output_of_fetch(size_t fetch) { return static_cast<int>(fetch) + 1; }

  explicit Loop(LoopForm form);

  const LoopForm& form() const { return form_; }
  size_t first_capture() const { return form_.num_carries + form_.num_sequences; }
  int input_of_condition_feed(size_t feed) const;
  /// The body's fetches that a run needs: the carries on which anything depends, and the outputs of the used stacks.
  Flags needed_fetches(const Flags& used_outputs) const;

  const std::vector<TensorSpec>& output_specs() const override { return specs_; }
  size_t num_saved() const override { return form_.is_padded.size() - form_.num_unsaved_fetches; }
  std::vector<FunctionPointer> functions() const override;
  uint64_t settings_hash() const override;

  // These are in loop_run.cpp.
  Tensors run(const Tensors& inputs, const Flags& used_outputs) const override;
  Tensors run_op_by_op(const Tensors& inputs, const Flags& used_outputs) const override;

  // This is in loop_gradient.cpp.
  void differentiate(RuleCall& call) const override;

 private:
  Flags find_needed_inputs(const Flags& used_outputs) const override;
  PreparedControl prepare_for_shapes(const Tensors& inputs, const Flags& used_outputs,
                                     const BackendPointer& backend) const override;

  LoopForm form_;
  std::vector<TensorSpec> specs_;
  mutable LruCache<LoopRunner> runners_;
};

/// Throws unless a loop of that count has an iteration for each slice of its sequences.
void check_count_of_slices(std::string_view caller, int64_t count, int64_t slices);

/// Throws unless a body gave each carry back with the dtype and the shape that it must keep.
void check_carry(std::string_view caller, size_t position, const TensorSpec& kept, const TensorSpec& given);
void check_carries(std::string_view caller, std::span<const TensorSpec> kept, std::span<const TensorSpec> given);

inline bool is_loop(const Node& node) { return dynamic_cast<const Loop*>(control_of(node.attrs)) != nullptr; }

}  // namespace tapeflow
