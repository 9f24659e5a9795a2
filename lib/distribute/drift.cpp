#include "lib/distribute/drift.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "lib/distribute/raw_bytes.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/format.hpp"

namespace tapeflow::distribute {
namespace {

// A comparison reads every weight once, which costs less than one step's exchange of gradients.
constexpr int64_t kStepsBetweenComparisons = 50;
constexpr int64_t kRoundingErrorsPerStep = 4;
constexpr int64_t kNoVariable = -1;

Tensor value_of_rank_0(const Communicator& ranks, const Tensor& own) {
  Tensor first = ranks.rank() == 0 ? own : zeros(own.shape(), own.dtype());
  ranks.broadcast(raw_bytes(first).data(), raw_bytes(first).size());
  return first;
}

template <class T>
bool differ_only_by_rounding(const Values<T>& reference, const Values<T>& other) {
  T largest = 0;
  for (const T value : reference) {
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  // An element near zero still has the rounding errors of its updates. Updates are rarely larger than 1 or than the
  // largest element, so the tolerance is relative to at least that much.
  const T least_scale = std::min(largest, T{1});
  const T relative_tolerance = std::numeric_limits<T>::epsilon() * (kStepsBetweenComparisons * kRoundingErrorsPerStep);

  const auto are_close = [&](T x, T y) {
    if (!std::isfinite(x)) return x == y || (std::isnan(x) && std::isnan(y));
    return std::abs(x - y) <= relative_tolerance * std::max(std::abs(x), least_scale);
  };
  return std::equal(reference.begin(), reference.end(), other.begin(), are_close);
}

bool differ_only_by_rounding(const Tensor& reference, const Tensor& other) {
  return visit_floating(other.dtype(),
                        [&]<class T>() { return differ_only_by_rounding(reference.values<T>(), other.values<T>()); });
}

}  // namespace

bool ComparisonSchedule::is_due(const Variable& variable) const {
  const auto next = next_step_by_id_.find(variable.id());
  if (next == next_step_by_id_.end()) return variable.trainable();
  return next->second <= step_;
}

void ComparisonSchedule::include(const Variable& variable) { next_step_by_id_.try_emplace(variable.id(), step_); }

void ComparisonSchedule::count_step(const Variables& compared) {
  for (const Variable& variable : compared) next_step_by_id_[variable.id()] = step_ + kStepsBetweenComparisons;
  ++step_;
}

void reconcile(const Communicator& ranks, const Variables& variables) {
  Tensors values_of_rank_0;
  int64_t first_drifted = kNoVariable;
  for (int64_t i = 0; i < std::ssize(variables); ++i) {
    const Tensor own = variables[i].value();
    values_of_rank_0.push_back(value_of_rank_0(ranks, own));
    const bool has_drifted = !differ_only_by_rounding(values_of_rank_0.back(), own);
    if (has_drifted && first_drifted == kNoVariable) first_drifted = i;
  }

  // The ranks share their findings, so that all of them throw the same error.
  const std::vector<int64_t> drifted_by_rank = ranks.gather(first_drifted);
  for (int rank = 0; rank < ranks.size(); ++rank) {
    if (drifted_by_rank[rank] == kNoVariable) continue;
    const Variable& variable = variables[drifted_by_rank[rank]];
    throw Error(
        fmt::format("Replicas: the variable {} {}{} differs between ranks 0 and {}; make variables inside the scope, "
                    "and assign or update them only with values that all ranks share, not with a rank's own data, "
                    "loss or random draws; list what each rank keeps for itself with parts.add_state",
                    variable.name(), variable.dtype(), variable.shape(), rank));
  }

  for (size_t i = 0; i < variables.size(); ++i) variables[i].assign(values_of_rank_0[i]);
}

}  // namespace tapeflow::distribute
