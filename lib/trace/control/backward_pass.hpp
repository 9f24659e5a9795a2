// The backward pass of a traced function, as ordinary ops.
//
// The function is replayed under a tape, and the tape is then swept backwards. A node whose outputs the forward pass
// saved is recorded without being run, so no random draw, read or assignment happens twice. Inside a trace, the
// replayed nodes that no gradient rule reads are dead code, and cost nothing.
#pragma once

#include <map>

#include "lib/graph/control_function.hpp"
#include "lib/trace/control/cotangent.hpp"
#include "lib/trace/control/picked_feed.hpp"
#include "lib/trace/graph_function.hpp"

namespace tapeflow {

/// Which gradient is wanted for one feed. tape/mask.hpp explains masks.
enum class Want : uint8_t { nothing, gradient, gradient_with_mask };

/// What the sweep asks of an op for one of its inputs.
Want want_of(const RuleCall& call, int input);

/// The values of one run of the function.
struct ForwardValues {
  Tensors feeds;  // A carry that the loop had no need to save is an empty handle.
  std::map<Endpoint, Tensor> saved;
};

/// The gradient for each feed, given the upstream gradient of each fetch. Where `is_padded` is set, that may be larger
/// than the fetched value, and is cropped. The gradient of a `picked` feed comes as `PickedElements` gives it.
Cotangents backward_pass(const GraphFunction& function, const ForwardValues& forward, const Cotangents& upstream,
                         const std::vector<Want>& wanted, const Flags& is_padded = {},
                         std::span<const PickedFeed> picked = {});

/// A placeholder for a value that was not saved. Only its dtype and shape may be used. In a graph, any other use is an
/// error.
Tensor phantom_tensor(const TensorSpec& spec);

}  // namespace tapeflow
