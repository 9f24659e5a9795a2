#include "lib/distribute/gradient_exchange.hpp"

#include <algorithm>
#include <map>
#include <numeric>

#include "lib/distribute/raw_bytes.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/identity.hpp"

namespace tapeflow::distribute {
namespace {

// Large enough that a bucket's transfer time outweighs the latency, and small enough that copies use little memory.
constexpr size_t kBucketBytes = 16 << 20;

/// What one rank has for one variable, as it is sent: the number of rows of a sparse gradient, or one of two codes.
using GradientSummary = int64_t;
constexpr GradientSummary kDense = -1;
constexpr GradientSummary kUnconnected = -2;

GradientSummary summarize(const Gradient& gradient) {
  if (!gradient.connected()) return kUnconnected;
  return gradient.is_sparse() ? gradient.slices().indices.size() : kDense;
}

/// For each variable, the summary of each rank's gradient.
std::vector<std::vector<GradientSummary>> gather_summaries(const Communicator& ranks, const Gradients& gradients) {
  std::vector<GradientSummary> own;
  for (const Gradient& gradient : gradients) own.push_back(summarize(gradient));
  std::vector<GradientSummary> by_rank(own.size() * ranks.size());
  ranks.gather(own.data(), own.size() * sizeof(GradientSummary), by_rank.data());

  std::vector<std::vector<GradientSummary>> by_variable(own.size());
  for (int rank = 0; rank < ranks.size(); ++rank) {
    for (size_t i = 0; i < own.size(); ++i) by_variable[i].push_back(by_rank[rank * own.size() + i]);
  }
  return by_variable;
}

/// `values * weight`, in a tensor that nothing else shares, so that MPI may overwrite it.
Tensor weighted(Tensor values, double weight) {
  return weight == 0 ? zeros(values.shape(), values.dtype()) : std::move(values) * weight;
}

/// Dense gradients of one dtype, which are concatenated and summed in one all-reduce.
class Bucket {
 public:
  Bucket(const Communicator& ranks, double weight, Gradients& results)
      : ranks_(ranks), weight_(weight), results_(results) {}

  /// The gradient's sum will be in `results[position]` after the next `flush`.
  void add(size_t position, const Tensor& gradient) {
    const size_t bytes = raw_bytes(gradient).size();
    if (bytes_ + bytes > kBucketBytes) flush();
    members_.push_back({.position = position, .shape = gradient.shape()});
    flat_gradients_.push_back(reshape(gradient, {gradient.size()}));
    bytes_ += bytes;
  }

  void flush() {
    if (members_.empty()) return;

    // The pieces are released at once, since some may be dense copies of sparse gradients.
    Tensor joined = concat(flat_gradients_, 0);
    flat_gradients_.clear();
    const auto sums = std::make_shared<Tensor>(weighted(std::move(joined), weight_));
    ranks_.sum(raw_bytes(*sums).data(), sums->dtype(), sums->size());

    // Each result is a view of `sums`, and keeps it alive.
    visit_floating(sums->dtype(), [&]<class T>() {
      const T* next = sums->values<T>().data();
      for (const Member& member : members_) {
        results_[member.position] = Tensor::borrow(next, member.shape, sums);
        next += member.shape.num_elements();
      }
    });
    members_.clear();
    bytes_ = 0;
  }

 private:
  struct Member {
    size_t position;
    Shape shape;
  };

  const Communicator& ranks_;
  double weight_;
  Gradients& results_;
  std::vector<Member> members_;
  Tensors flat_gradients_;
  size_t bytes_ = 0;
};

/// Concatenates every rank's rows. `own` is an empty handle if this rank has none. `shape` is that of the result,
/// except that its first extent is ignored.
Tensor gather_rows(const Communicator& ranks, const Tensor& own, const std::vector<int64_t>& rows_by_rank, Shape shape,
                   DType dtype) {
  shape.set(0, 1);
  const size_t row_bytes = shape.num_elements() * size_of(dtype);
  shape.set(0, std::accumulate(rows_by_rank.begin(), rows_by_rank.end(), int64_t{0}));

  Tensor all_rows = zeros(shape, dtype);
  const void* own_rows = own.defined() ? raw_bytes(own).data() : nullptr;
  ranks.gather_rows(own_rows, rows_by_rank, row_bytes, raw_bytes(all_rows).data());
  return all_rows;
}

/// The sum of gradients that are sparse or unconnected in every rank, which is just all their rows together.
IndexedSlices gather_slices(const Communicator& ranks, const Gradient& gradient, const Variable& variable,
                            double weight, const std::vector<GradientSummary>& summaries) {
  std::vector<int64_t> rows_by_rank;
  for (const GradientSummary summary : summaries) rows_by_rank.push_back(summary == kUnconnected ? 0 : summary);

  Tensor values;
  Tensor indices;
  if (gradient.is_sparse()) {
    values = weighted(gradient.slices().values, weight);
    indices = cast(gradient.slices().indices, int64);
  }

  const Tensor all_values = gather_rows(ranks, values, rows_by_rank, variable.shape(), variable.dtype());
  const Tensor all_indices = gather_rows(ranks, indices, rows_by_rank, {0}, int64);
  return {.values = all_values, .indices = all_indices, .dense_shape = variable.shape()};
}

}  // namespace

Gradients exchange_gradients(const Communicator& ranks, const Gradients& gradients, const Variables& variables,
                             double weight) {
  // Every decision below follows from the summaries, which all ranks share, so all make the same MPI calls.
  const std::vector<std::vector<GradientSummary>> summaries = gather_summaries(ranks, gradients);
  Gradients results(gradients.size());
  std::map<DType, Bucket> buckets;
  for (size_t i = 0; i < gradients.size(); ++i) {
    const Gradient& gradient = gradients[i];
    const Variable& variable = variables[i];
    const bool any_is_dense = std::ranges::count(summaries[i], kDense) > 0;
    const bool any_is_connected = std::ranges::count(summaries[i], kUnconnected) < ranks.size();

    if (any_is_dense) {
      Bucket& bucket = buckets.try_emplace(variable.dtype(), ranks, weight, results).first->second;
      bucket.add(i, gradient.connected() ? gradient.dense() : zeros(variable.shape(), variable.dtype()));
    } else if (any_is_connected) {
      results[i] = gather_slices(ranks, gradient, variable, weight, summaries[i]);
    }
  }
  for (auto& [dtype, bucket] : buckets) bucket.flush();
  return results;
}

}  // namespace tapeflow::distribute
