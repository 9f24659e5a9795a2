#include "lib/distribute/gradient_exchange.hpp"

#include <algorithm>
#include <numeric>

#include "lib/distribute/raw_bytes.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/identity.hpp"

namespace tapeflow::distribute {
namespace {

// Large enough that latency is lost in the time to send it, and small enough that the copies of one cost little memory.
constexpr size_t kBucketBytes = 16 << 20;

// What a rank says that it has, if not a number of sparse rows.
constexpr int64_t kDense = -1;
constexpr int64_t kUnconnected = -2;

/// A new tensor, which nothing else shares.
Tensor weighted(Tensor values, double weight) {
  return weight == 0 ? zeros(values.shape(), values.dtype()) : std::move(values) * weight;
}

/// Dense gradients of one dtype that travel together.
class Bucket {
 public:
  Bucket(const Communicator& ranks, double weight, Gradients& results)
      : ranks_(ranks), weight_(weight), results_(results) {}

  void add(size_t position, const Tensor& gradient) {
    if (bytes_ + raw_bytes(gradient).size() > kBucketBytes) send();
    members_.emplace_back(position, gradient.shape());
    flat_.push_back(reshape(gradient, {gradient.size()}));
    bytes_ += raw_bytes(gradient).size();
  }

  void send() {
    if (members_.empty()) return;
    const auto sums = std::make_shared<Tensor>(weighted(concat(std::exchange(flat_, {}), 0), weight_));
    ranks_.sum(raw_bytes(*sums).data(), sums->dtype(), sums->size());
    visit_floating(sums->dtype(), [&]<class T>() {
      const T* next = sums->values<T>().data();
      for (const auto& [position, shape] : members_) {
        results_[position] = Tensor::borrow(next, shape, sums);
        next += shape.num_elements();
      }
    });
    members_.clear();
    bytes_ = 0;
  }

 private:
  const Communicator& ranks_;
  double weight_;
  Gradients& results_;
  std::vector<std::pair<size_t, Shape>> members_;
  Tensors flat_;
  size_t bytes_ = 0;
};

Tensor gather_rows(const Communicator& ranks, const Tensor& own, const std::vector<int64_t>& rows_by_rank, Shape shape,
                   DType dtype) {
  shape.set(0, 1);
  const size_t row_bytes = shape.num_elements() * size_of(dtype);
  shape.set(0, std::accumulate(rows_by_rank.begin(), rows_by_rank.end(), int64_t{0}));
  Tensor all_rows = zeros(shape, dtype);
  ranks.gather_rows(own.defined() ? raw_bytes(own).data() : nullptr, rows_by_rank, row_bytes,
                    raw_bytes(all_rows).data());
  return all_rows;
}

IndexedSlices gather_slices(const Communicator& ranks, const Gradient& gradient, const Variable& variable,
                            double weight, std::vector<int64_t> rows_by_rank) {
  std::replace(rows_by_rank.begin(), rows_by_rank.end(), kUnconnected, int64_t{0});
  Tensor values;
  Tensor indices;
  if (gradient.is_sparse()) {
    values = weighted(gradient.slices().values, weight);
    indices = cast(gradient.slices().indices, int64);
  }
  const Shape shape = variable.shape();
  return {gather_rows(ranks, values, rows_by_rank, shape, variable.dtype()),
          gather_rows(ranks, indices, rows_by_rank, {0}, int64), shape};
}

/// For each variable, what each rank has.
std::vector<std::vector<int64_t>> take_stock(const Communicator& ranks, const Gradients& gradients) {
  std::vector<int64_t> own;
  for (const Gradient& gradient : gradients) {
    own.push_back(gradient.is_sparse()   ? gradient.slices().indices.size()
                  : gradient.connected() ? kDense
                                         : kUnconnected);
  }
  std::vector<int64_t> by_rank(own.size() * ranks.size());
  ranks.gather(own.data(), own.size() * sizeof(int64_t), by_rank.data());
  std::vector<std::vector<int64_t>> by_variable(gradients.size());
  for (size_t i = 0; i < by_rank.size(); ++i) by_variable[i % gradients.size()].push_back(by_rank[i]);
  return by_variable;
}

}  // namespace

Gradients exchange_gradients(const Communicator& ranks, const Gradients& gradients, const Variables& variables,
                             double weight) {
  const auto stock = take_stock(ranks, gradients);
  Gradients results(gradients.size());
  Bucket floats(ranks, weight, results);
  Bucket doubles(ranks, weight, results);
  for (size_t i = 0; i < gradients.size(); ++i) {
    const Gradient& gradient = gradients[i];
    const Variable& variable = variables[i];
    const auto ranks_with = [&](int64_t kind) { return std::count(stock[i].begin(), stock[i].end(), kind); };
    if (ranks_with(kDense) > 0) {
      Bucket& bucket = variable.dtype() == float32 ? floats : doubles;
      bucket.add(i, gradient.connected() ? gradient.dense() : zeros(variable.shape(), variable.dtype()));
    } else if (ranks_with(kUnconnected) < ranks.size()) {
      results[i] = gather_slices(ranks, gradient, variable, weight, stock[i]);
    }
  }
  floats.send();
  doubles.send();
  return results;
}

}  // namespace tapeflow::distribute
