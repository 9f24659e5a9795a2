// What a tensor was computed from, where the tapes of other threads or the replicas need to know.
//
// A tape records only the ops of its own thread. So that it never gives a partial gradient, an op that runs while
// another thread has a tape open notes on its results the variables and tracked tensors behind them. A tape that meets
// such a result refuses to take a gradient through it. Likewise a graph that is being built refuses to capture one.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <thread>
#include <vector>

#include "lib/core/tensor_impl.hpp"
#include "tapeflow/extend/op_call.hpp"

namespace tapeflow {

/// Time, counted in tapes and graphs opened by any thread. This advances it for a new one, and gives its time.
uint64_t advance_tape_clock();

/// The payload of such a result.
struct Lineage : Payload {
  struct Root {
    uint64_t id;
    uint64_t time;    // When it was used last. Only tapes that were open by then are concerned.
    Tensor variable;  // Its handle, if it is a variable.
  };
  struct Roots {
    std::vector<Root> by_id = {};
    uint64_t forgotten_until = 0;  // The list is bounded, and lacks some roots that were used up to this time.
  };

  std::shared_ptr<const Roots> roots;                   // Null if there are none.
  std::thread::id thread = std::this_thread::get_id();  // The one that computed the tensor.
  std::optional<double> batch_weight;                   // As in BatchWeight.
};

/// Null if the tensor has none.
inline const Lineage* lineage_of(const Tensor& tensor) {
  return impl(tensor).has_lineage ? static_cast<const Lineage*>(impl(tensor).payload.get()) : nullptr;
}

/// That of a tensor which no other thread has seen yet, made if need be. Null if its payload is something else.
Lineage* lineage_to_fill(const Tensor& tensor);

/// Gives new floating tensors the roots of the inputs from which they were computed.
void pass_on_lineage(ListOf<Input> inputs, std::span<const Tensor> outputs);

}  // namespace tapeflow
