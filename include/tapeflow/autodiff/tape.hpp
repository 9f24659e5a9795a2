// GradientTape, which records ops and computes their gradients.
//
// See docs/guide/gradients.md for examples.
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
  /// Whether the tape can compute gradients more than once. It then goes on recording after each.
  bool persistent = false;
  bool watch_accessed_variables = true;  ///< Whether the tape watches each trainable variable that is read.
};

/// The options of `GradientTape::gradient`.
struct GradientOptions {
  /// The upstream gradient of each target, with that target's shape. By default it is ones.
  TensorList output_gradients = {};
  Unconnected unconnected = Unconnected::none;  ///< What to return for a source that no target depends on.
};

/// Records ops for reverse-mode differentiation. It records the ops of its own thread that depend on what it watches.
/// Trainable variables are watched as soon as they are read, and a tensor must be passed to `watch`.
///
///     tf::Variable w(2.0F);
///     tf::GradientTape tape;
///     tf::Tensor loss = w * w;
///     tf::Tensor slope = tape.gradient(loss, w);
///
/// Recording starts when the tape is made, and ends at `stop` or at the tape's destruction. Unless the tape is
/// persistent, it can compute gradients only once, and doing so also ends the recording.
class GradientTape {
 public:
  /// Starts recording.
  GradientTape() : GradientTape(TapeOptions{}) {}
  explicit GradientTape(const TapeOptions& options);
  GradientTape(const GradientTape&) = delete;
  GradientTape& operator=(const GradientTape&) = delete;
  ~GradientTape();

  /// From now on, records the ops that depend on these tensors or variables.
  void watch(const Source& source);
  void watch(std::initializer_list<Source> sources) { watch(Sources(sources)); }
  void watch(const Sources& sources);
  /// The variables that the tape watches, in the order in which it started to watch them.
  Variables watched_variables() const;

  /// Ends the recording. Gradients can still be taken.
  void stop();
  /// Records nothing while the guard lives.
  ScopeGuard pause();
  /// Forgets all that was recorded and watched, and starts recording again.
  void reset();

  /// Returns the gradient of `targets` with respect to `source`, in the shape of `source`. `targets` is one tensor or
  /// several, and all their elements are summed. If no target depends on the source, it throws an Error that says why,
  /// unless `options.unconnected` asks for zeros.
  Tensor gradient(const TensorList& targets, const Source& source, const GradientOptions& options = {});
  /// Returns a Gradient for each of several sources, in order. A gradient may be sparse. If no target depends on a
  /// source, its gradient is unconnected, and nothing is thrown.
  Gradients gradient(const TensorList& targets, const Sources& sources, const GradientOptions& options = {});
  Gradients gradient(const TensorList& targets, std::initializer_list<Source> sources,
                     const GradientOptions& options = {}) {
    return gradient(targets, Sources(sources), options);
  }

  /// Returns the derivative of each element of `target` with respect to each element of `source`. Its shape is that of
  /// `target` followed by that of `source`. It is computed in one batched pass, in forward mode if `source` has fewer
  /// elements than `target`.
  Tensor jacobian(const Tensor& target, const Source& source, Unconnected unconnected = Unconnected::none);
  /// Returns a Jacobian for each of several sources. Throws if the target does not depend on one, unless `unconnected`
  /// asks for zeros.
  Tensors jacobian(const Tensor& target, const Sources& sources, Unconnected unconnected = Unconnected::none);
  Tensors jacobian(const Tensor& target, std::initializer_list<Source> sources,
                   Unconnected unconnected = Unconnected::none);
  /// Returns the Jacobian of each row of `target`, [batch, m...], with respect to the same row of `source`,
  /// [batch, n...]. The result is [batch, m..., n...]. It assumes that no row of `target` depends on any other row of
  /// `source`.
  Tensor batch_jacobian(const Tensor& target, const Source& source, Unconnected unconnected = Unconnected::none);
  /// The same for each of several sources.
  Tensors batch_jacobian(const Tensor& target, const Sources& sources, Unconnected unconnected = Unconnected::none);
  Tensors batch_jacobian(const Tensor& target, std::initializer_list<Source> sources,
                         Unconnected unconnected = Unconnected::none);

 private:
  std::shared_ptr<detail::Tape> tape_;
};

}  // namespace tapeflow
#pragma GCC visibility pop
