// The options of the cross-entropy losses.
//
// The losses themselves are in nn/softmax.hpp and nn/losses.hpp.
#pragma once

#include <optional>

#include "tapeflow/tensor.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::nn {

/// The options of `sparse_softmax_cross_entropy_with_logits`, `softmax_cross_entropy_with_logits` and
/// `sigmoid_cross_entropy_with_logits`.
struct CrossEntropyOptions {
  /// An example with this label has a loss and derivatives of exactly 0, whatever its logits hold. Use it for padding.
  /// Only the sparse loss takes it, and the other two throw.
  std::optional<int64_t> ignore_label = {};
  /// From 0 to 1. With a value s, the labels become (1 - s) * labels + s / classes. The sigmoid loss has two classes.
  double label_smoothing = 0;
};

namespace detail {

// A function of labels and logits that also takes options. It is an object so that its name can be passed to `vmap`,
// a std::function or a function pointer. An overload would rule out the first two, and a default argument all three.
class CrossEntropy {
 public:
  using WithOptions = Tensor(const Tensor& labels, const Tensor& logits, const CrossEntropyOptions& options);
  using Plain = Tensor(const Tensor& labels, const Tensor& logits);

  template <WithOptions* kFunction>
  static constexpr CrossEntropy of() {
    return {kFunction, [](const Tensor& labels, const Tensor& logits) { return kFunction(labels, logits, {}); }};
  }

  Tensor operator()(const Tensor& labels, const Tensor& logits, const CrossEntropyOptions& options = {}) const {
    return with_options_(labels, logits, options);
  }
  constexpr operator Plain*() const { return plain_; }
  constexpr Plain* operator&() const { return plain_; }

 private:
  constexpr CrossEntropy(WithOptions* with_options, Plain* plain) : with_options_(with_options), plain_(plain) {}

  WithOptions* with_options_;
  Plain* plain_;
};

CrossEntropy::WithOptions dense_cross_entropy;
CrossEntropy::WithOptions sparse_cross_entropy;
CrossEntropy::WithOptions sigmoid_cross_entropy;

}  // namespace detail
}  // namespace tapeflow::nn
#pragma GCC visibility pop
