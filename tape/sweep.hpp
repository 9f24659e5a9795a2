// The sweep: the backward pass over a recording, which serves both tapes and the `gradients` of a Graph.
#pragma once

#include <functional>
#include <span>

#include "tape/mask.hpp"
#include "tape/recording.hpp"

namespace tapeflow {

struct SweepOptions {
  Tensors seeds = {};  // The upstream gradient of each target. If there are none, they are all ones.
  std::vector<Support> supports_of_seeds = {};  // If there are none, they are all full.
  /// If set, it receives the support of each source's gradient, and the gradients themselves carry no conditions.
  std::vector<Support>* supports_of_sources = nullptr;
  Tensors stops = {};  // Tensors that receive a gradient but pass none on.
  Unconnected unconnected = Unconnected::none;
  bool release = false;        // Whether each record frees its kept tensors once the sweep has passed it.
  bool collect_terms = false;  // Whether the terms of a gradient go into one AddN, instead of being added one by one.
  /// If set, this wraps the gradient rules of each record. It must call `run_rules`, and may then change the `results`,
  /// which are the gradients of the record's inputs.
  std::function<void(const Record&, const std::function<void()>& run_rules, std::span<Gradient> results)> around = {};
};

/// Checks that there are no seeds, or one for each target with that target's dtype and shape. The seeds that it gives
/// back also check any unknown extents when their graph runs.
Tensors checked_seeds(const Tensors& targets, const Tensors& seeds);

/// The gradient of the sum of the targets with respect to each source. The recording may grow during the sweep, as that
/// of a persistent tape does.
Gradients sweep(const Recording& recording, const Tensors& targets, const Tensors& sources,
                const SweepOptions& options);

}  // namespace tapeflow
