#include "lib/distribute/mpi_group.hpp"

#include <algorithm>
#include <cmath>

#include "lib/distribute/gradient_exchange.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/format.hpp"

namespace tapeflow::distribute {
namespace {

bool are_equal_in_all_ranks(const Communicator& ranks, const Gradients& gradients) {
  Fingerprint own;
  for (const Gradient& gradient : gradients) {
    own.add(gradient.connected() ? 1 : 0);
    if (gradient.is_sparse()) {
      own.add_values(gradient.slices().values);
      own.add_values(gradient.slices().indices);
    } else if (gradient.connected()) {
      own.add_values(gradient.dense());
    }
  }
  const std::vector<Fingerprint> everyone = ranks.gather(own);
  return std::count(everyone.begin(), everyone.end(), own) == ranks.size();
}

void require_equal_learning_rates(const std::vector<StepReport>& reports) {
  for (size_t rank = 1; rank < reports.size(); ++rank) {
    if (reports[rank].schedule == reports[0].schedule) continue;
    throw Error(
        fmt::format("Replicas: ranks 0 and {} have different learning rates; choose the rate from figures that all "
                    "ranks share, such as a Mean's result or replicas.sum(loss), not from a rank's own loss",
                    rank));
  }
}

bool variables_differ(const std::vector<StepReport>& reports) {
  return std::ranges::any_of(reports,
                             [&](const StepReport& report) { return report.variables != reports[0].variables; });
}

Gradients with_zeros_for_nan(Gradients gradients) {
  for (Gradient& gradient : gradients) {
    if (!gradient.connected() || gradient.is_sparse()) continue;
    const Tensor values = gradient.dense();
    gradient = where(is_nan(values), 0, values);
  }
  return gradients;
}

[[noreturn]] void fail_unknown_weight(const GradientWeight& weight) {
  if (weight.is_from_marks) {
    throw Error(
        "Replicas: the step's gradients come from several batches that the ranks share in different proportions, so "
        "no one weight is right; take a step for each batch, or use .drop_remainder and batch sizes that the number "
        "of ranks divides, or sum the losses with LossReduction::sum");
  }
  throw Error(
      "Replicas: the step's gradients show no batch, yet one of several batches that the ranks share unevenly may have "
      "reached them through a Variable or the host's memory; if so, compute the loss from the batch's tensors with "
      "ops; if the step has examples of its own, such as random draws, make the whole batch of them and use "
      "replicas.shard(examples)");
}

}  // namespace

void MpiGroup::meet(std::string_view what, std::span<const Tensor> contents) {
  Fingerprint details;
  for (const Tensor& tensor : contents) {
    details.add_dtype_and_shape(tensor.dtype(), tensor.shape());
    details.add_values(tensor);
  }
  const std::lock_guard lock(ranks_.mutex);
  agree(ranks_, what, details);
}

void MpiGroup::broadcast(std::string_view what, const Tensor& value) {
  const std::lock_guard lock(ranks_.mutex);
  agree(ranks_, fmt::format("{} {}{}", what, value.dtype(), value.shape()));
  ranks_.broadcast(raw_bytes(value).data(), raw_bytes(value).size());
}

void MpiGroup::sum(const Tensor& value) {
  const std::lock_guard lock(ranks_.mutex);
  agree(ranks_, fmt::format("summing a metric or tensor of {}{}", value.dtype(), value.shape()));
  ranks_.sum(raw_bytes(value).data(), value.dtype(), value.size());
}

std::vector<StepReport> MpiGroup::agree_on_step(const ReplicaStep& step) {
  Variables shared = step.variables;
  for (const Variable& weight : step.frozen_weights) {
    comparisons_.include(weight);
    shared.push_back(weight);
  }

  StepReport own{.weight = step.weight.value.value_or(NAN)};
  if (step.schedule.defined()) own.schedule.add_values(step.schedule);
  Fingerprint details;
  Variables compared;
  for (const Variable& variable : shared) {
    const bool is_due = comparisons_.is_due(variable);
    details.add_dtype_and_shape(variable.dtype(), variable.shape());
    details.add(is_due ? 1 : 0);
    if (is_due) {
      compared.push_back(variable);
      own.variables.add_values(variable.value());
    }
  }

  const std::string what = fmt::format("taking a step on {} variables", step.variables.size());
  std::vector<StepReport> reports = agree(ranks_, what, details, own);

  require_equal_learning_rates(reports);
  if (variables_differ(reports)) reconcile(ranks_, compared);
  comparisons_.count_step(compared);
  return reports;
}

std::vector<double> MpiGroup::shares_of(const std::vector<StepReport>& reports, const ReplicaStep& step) const {
  double total = 0;
  for (const StepReport& report : reports) total += report.weight;

  if (std::isnan(total)) {
    // Some rank's weight is unknown. If the gradients are equal that does not matter, since the weighted sum is then
    // the same however the shares are chosen.
    if (!are_equal_in_all_ranks(ranks_, step.gradients)) fail_unknown_weight(step.weight);
    return std::vector<double>(size, 1.0 / size);
  }

  std::vector<double> shares;
  shares.reserve(reports.size());
  for (const StepReport& report : reports) shares.push_back(total == 0 ? 0 : report.weight / total);
  return shares;
}

Gradients MpiGroup::reduce(const ReplicaStep& step) {
  const std::lock_guard lock(ranks_.mutex);
  const std::vector<StepReport> reports = agree_on_step(step);
  if (reduction_ == LossReduction::mean) latest_shares_ = shares_of(reports, step);
  Gradients summed = exchange(step);

  // A variable that a step updates must stay equal in all ranks, even if it is not trainable.
  for (size_t i = 0; i < summed.size(); ++i) {
    if (summed[i].connected()) comparisons_.include(step.variables[i]);
  }
  return summed;
}

Gradients MpiGroup::exchange(const ReplicaStep& step) try {
  if (reduction_ == LossReduction::mean) {
    return exchange_gradients(ranks_, step.gradients, step.variables, latest_shares_[rank]);
  }

  // With summed losses, an empty shard still adds the terms that need no examples, such as a penalty on the weights.
  // Only the NaN that comes from a mean over no examples is left out.
  const bool shard_is_empty = step.weight.value == 0;
  const Gradients own = shard_is_empty ? with_zeros_for_nan(step.gradients) : step.gradients;
  return exchange_gradients(ranks_, own, step.variables, /*weight=*/1);
} catch (...) {
  ranks_.fail_job();  // The other ranks are in the middle of the exchange, and would wait for ever.
  throw;
}

std::optional<Tensor> MpiGroup::loss_for_empty_shard(const Tensor& loss) {
  const std::lock_guard lock(ranks_.mutex);
  const auto empty_shards = std::count(latest_shares_.begin(), latest_shares_.end(), 0);
  if (empty_shards == 0 || empty_shards == size) return std::nullopt;

  // Every rank takes part in the sum, but only those with empty shards use it.
  agree(ranks_, "sharing a step's loss");
  const double share = latest_shares_[rank];
  double whole = share == 0 ? 0 : share * loss.item<double>();
  ranks_.sum(&whole, float64, 1);
  if (share != 0) return std::nullopt;
  return constant(whole, loss.dtype());
}

}  // namespace tapeflow::distribute
