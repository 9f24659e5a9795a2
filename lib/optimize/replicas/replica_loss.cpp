#include "lib/optimize/replicas/replica_loss.hpp"

#include "lib/ops/state/host_state.hpp"
#include "lib/ops/support/op.hpp"
#include "lib/ops/train/replicas.hpp"
#include "lib/optimize/replicas/replica_group.hpp"
#include "lib/trace/call.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow::train {
namespace {

/// The exchange as a node of a trace. It takes this replica's loss, and gives whether to replace it, and by what.
class LossReplacement final : public Routine {
 public:
  bool has_effects() const override { return true; }

  Tensors call(const Tensors& inputs) const override {
    const std::optional<Tensor> whole = replica_group()->loss_for_empty_shard(inputs[0]);
    return {scalar(whole.has_value(), boolean), whole.value_or(inputs[0])};
  }
};

}  // namespace

Tensor replace_loss_of_empty_shard(const Tensor& loss) {
  if (loss.rank() != 0) return loss;
  if (is_tracing()) {
    const Tensors results = call_op(std::make_shared<LossReplacement>(), {stop_gradient(loss)},
                                    {{boolean, Shape()}, {loss.dtype(), Shape()}}, "replace_loss");
    const Tensor& should_replace = results[0];
    const Tensor& whole_loss = results[1];
    return where(should_replace, whole_loss, loss);
  }

  // In a Graph, one replica may fetch the loss alone, without the step, so the loss must not need the other replicas.
  if (loss.is_symbolic()) return loss;
  return replica_group()->loss_for_empty_shard(loss).value_or(loss);
}

Tensor mean_loss_for_step(const Tensor& losses, int64_t num_examples) {
  Tensor mean = reduce_mean(losses);
  if (!has_replicas() || replica_group()->size == 1) return mean;

  // The number of losses matters only if it depends on the data, as when labels are ignored. Otherwise it is either in
  // proportion to the examples, or the losses are means over them already.
  const bool count_is_fixed = losses.rank() == 0 || (losses.is_symbolic() && losses.shape().is_fully_defined());
  const Tensor examples = scalar(num_examples, float64);
  const Tensor count = count_is_fixed ? examples : cast(size(losses, int64), float64);
  const Tensor totals = sum_over_replicas(stack({count, examples}));

  const Tensor share = count / totals(0);
  const Tensor factor = replica_group()->sums_losses() ? share : share / (examples / totals(1));
  return mean * cast(where(count == 0, 0, factor), mean.dtype());
}

}  // namespace tapeflow::train
