// A tensor's lineage: the variables and tracked tensors, called its roots, from which it was computed.
//
// A tape records only the ops of its own thread, so work on another thread could give it a partial gradient. To prevent
// that, an op that runs while another thread has a tape open marks its results with their roots. A tape that meets a
// marked tensor refuses to take a gradient through it, and a graph that is being built refuses to capture it.
// Replicas use the same payload to carry a batch's weight along with the tensors that are computed from the batch.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <thread>
#include <vector>

#include "lib/core/tensor_impl.hpp"
#include "tapeflow/extend/op_call.hpp"

namespace tapeflow {

/// Increments the tape clock, which counts the tapes and graphs that all threads have opened, and gives the new time.
uint64_t advance_tape_clock();

/// The payload of a marked tensor.
struct Lineage : Payload {
  struct Root {
    uint64_t id;
    uint64_t time;    // The tape clock at its last use. A tape that was opened later has missed nothing.
    Tensor variable;  // Its handle, if it is a variable.
  };
  struct Roots {
    std::vector<Root> by_id = {};
    uint64_t forgotten_until = 0;  // The list is bounded, and lacks some roots that were used up to this time.
  };

  std::shared_ptr<const Roots> roots;                   // Null if there are none.
  std::thread::id thread = std::this_thread::get_id();  // The thread that computed the tensor.
  std::optional<double> batch_weight;                   // The value of its BatchWeight, if it has one.
};

/// Null if the tensor is not marked.
inline const Lineage* lineage_of(const Tensor& tensor) {
  return impl(tensor).has_lineage ? static_cast<const Lineage*>(impl(tensor).payload.get()) : nullptr;
}

/// The tensor's lineage, which is created if need be. No other thread may have seen the tensor yet. Gives null if the
/// tensor has a payload of another kind.
Lineage* lineage_to_fill(const Tensor& tensor);

/// Marks the differentiable outputs of an op with the roots of its inputs.
void pass_on_lineage(ListOf<Input> inputs, std::span<const Tensor> outputs);

}  // namespace tapeflow
