// The one backward pass, which tapes and graphs share.
#pragma once

#include <functional>
#include <span>

#include "tape/recording.hpp"

namespace tapeflow {

struct SweepOptions {
  Tensors seeds = {};  // One for each target, or none for ones.
  Tensors stops = {};  // These receive a gradient and pass none on.
  Unconnected unconnected = Unconnected::none;
  bool release = false;        // Whether records let go of their tensors once they are done.
  bool collect_terms = false;  // Whether a tensor's terms meet in one AddN, rather than being added as they come.
  /// If set, it must call `run_rules`, after which it may replace the results.
  std::function<void(const Record&, const std::function<void()>& run_rules, std::span<Gradient> results)> around = {};
};

/// The seeds: none, or one for each target with its dtype and shape. Unknown extents are checked when a graph runs.
Tensors checked_seeds(const Tensors& targets, const Tensors& seeds);

/// The gradient of the sum of the targets for each source. The recording may grow meanwhile.
Gradients sweep(const Recording& recording, const Tensors& targets, const Tensors& sources,
                const SweepOptions& options);

}  // namespace tapeflow
