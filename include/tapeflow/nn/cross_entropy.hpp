// What the three cross-entropies share. They themselves are in softmax.hpp and losses.hpp.
#pragma once

#include <optional>

#include "tapeflow/tensor.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::nn {

/// The options of the cross-entropies.
struct CrossEntropyOptions {
  /// An example with this label has a loss and derivatives of exactly 0, whatever its logits hold. Only integer labels
  /// can be ignored, so the other cross-entropies refuse it.
  std::optional<int64_t> ignore_label = {};
  double label_smoothing = 0;  ///< The share of each label that is spread evenly over all classes, from 0 to 1.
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
