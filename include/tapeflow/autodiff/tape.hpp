// Recording ops, and differentiating what was recorded.
#pragma once

#include <initializer_list>
#include <memory>

#include "tapeflow/autodiff/gradient.hpp"
#include "tapeflow/scope_guard.hpp"
#include "tapeflow/variable.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

namespace detail {
class Tape;
}

/// The options of a GradientTape.
struct TapeOptions {
  bool persistent = false;               ///< Whether it gives any number of gradients, and records on after each.
  bool watch_accessed_variables = true;  ///< Whether it watches the trainable variables that are read.
};

/// The options of `GradientTape::gradient`.
struct GradientOptions {
  TensorList output_gradients = {};             ///< The seed of each target, in place of ones.
  Unconnected unconnected = Unconnected::none;  ///< What to give for a source that no target depends on.
};

/// Records the ops of its own thread that depend on what it watches. It starts when it is made, and ends at `stop`, at
/// its destruction or, unless it is persistent, at its one `gradient` call.
class GradientTape {
 public:
  /// Starts recording.
  GradientTape() : GradientTape(TapeOptions{}) {}
  explicit GradientTape(const TapeOptions& options);
  GradientTape(const GradientTape&) = delete;
  GradientTape& operator=(const GradientTape&) = delete;
  ~GradientTape();

  /// Records what depends on these from now on.
  void watch(const Source& source);
  void watch(std::initializer_list<Source> sources) { watch(Sources(sources)); }
  void watch(const Sources& sources);
  /// The variables that it has watched, in the order in which it met them.
  Variables watched_variables() const;

  /// Ends the recording. Gradients can still be taken.
  void stop();
  /// Records nothing while the guard lives.
  ScopeGuard pause();
  /// Forgets what it recorded and watched, and records again.
  void reset();

  /// The gradient of the sum of `targets`. Throws if the source is unconnected, saying why.
  Tensor gradient(const TensorList& targets, const Source& source, const GradientOptions& options = {});
  /// The same for each of several sources, where a gradient may be unconnected or sparse.
  Gradients gradient(const TensorList& targets, const Sources& sources, const GradientOptions& options = {});
  Gradients gradient(const TensorList& targets, std::initializer_list<Source> sources,
                     const GradientOptions& options = {}) {
    return gradient(targets, Sources(sources), options);
  }

  /// The derivative of each element of `target` by each of `source`, shaped as their shapes joined.
  /// It costs one backward pass for each element of `target`.
  Tensor jacobian(const Tensor& target, const Source& source, Unconnected unconnected = Unconnected::none);
  /// The Jacobian of each row of `target` by the same row of `source`, given that rows depend on no others.
  Tensor batch_jacobian(const Tensor& target, const Source& source, Unconnected unconnected = Unconnected::none);

 private:
  std::shared_ptr<detail::Tape> tape_;
};

}  // namespace tapeflow
#pragma GCC visibility pop
