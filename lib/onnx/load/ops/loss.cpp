// The losses of classifiers.

#include "lib/onnx/load/ops/checks.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/nn/softmax.hpp"

namespace tapeflow::onnx {
namespace {

// What both losses do with their labels, their weights and their reduction.
class Loss {
 public:
  explicit Loss(Attributes& attributes)
      : ignored_(attributes.find<int64_t>("ignore_index")),
        reduction_(attributes.choice("reduction", {"mean", "sum", "none"})) {}

  std::optional<int64_t> ignored() const { return ignored_; }

  static Tensor labels_of(const Call& call) {
    if (!is_integer(call[1].dtype())) fail("the labels must be integers, not {}", call[1].dtype());
    Extents extents = call[0].extents();
    extents.erase(extents.begin() + call[0].axis(1));
    return cast(with_extents(call[1], extents, "the labels").tensor(), int64);
  }

  // Replaces `x` by zero wherever the label is ignored.
  Tensor unless_ignored(const Tensor& labels, const Tensor& x) const {
    return ignored_ ? where(labels == *ignored_, 0, x) : x;
  }

  // The losses are zero at the ignored labels.
  Tensor reduced(const Call& call, const Tensor& labels, Tensor losses) const {
    Tensor weights = ones_like(losses);
    if (call.has(2)) {
      const Tensor by_class = with_extents(call[2], {call[0].extent(1)}, "the weights").tensor();
      weights = gather(by_class, unless_ignored(labels, labels));
      losses = losses * weights;
    }
    if (reduction_ == "none") return losses;
    if (reduction_ == "sum") return reduce_sum(losses);
    return reduce_sum(losses) / reduce_sum(unless_ignored(labels, weights));
  }

 private:
  std::optional<int64_t> ignored_;
  std::string reduction_;
};

Translation negative_log_likelihood(Attributes& attributes) {
  return [loss = Loss(attributes)](const Call& call) {
    const Tensor labels = Loss::labels_of(call);
    const Tensor picked =
        gather(call[0].channels_last(), loss.unless_ignored(labels, labels), {.batch_dims = labels.rank()});
    return loss.reduced(call, labels, loss.unless_ignored(labels, -picked));
  };
}

Translation softmax_cross_entropy(Attributes& attributes) {
  return [loss = Loss(attributes)](const Call& call) {
    const Tensor labels = Loss::labels_of(call);
    const Tensor logits = call[0].channels_last();
    const Tensor losses =
        nn::sparse_softmax_cross_entropy_with_logits(labels, logits, {.ignore_label = loss.ignored()});
    Values results = loss.reduced(call, labels, losses);
    if (call.wants(1)) results.push_back(Value::from_channels_last(nn::log_softmax(logits)));
    return results;
  };
}

constexpr Row kLossRows[] = {
    {"NegativeLogLikelihoodLoss", {2, 3}, negative_log_likelihood},
    {"SoftmaxCrossEntropyLoss", {2, 3}, softmax_cross_entropy, 2},
};

}  // namespace

Rows loss_rows() { return kLossRows; }

}  // namespace tapeflow::onnx
