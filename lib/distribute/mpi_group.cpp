#include "lib/distribute/mpi_group.hpp"

#include "lib/distribute/gradient_exchange.hpp"
#include "lib/distribute/raw_bytes.hpp"
#include "tapeflow/format.hpp"

namespace tapeflow::distribute {
namespace {

struct Announcement {
  uint64_t what_hash;
  uint64_t details;
  int64_t examples;
  char what[168];  // Cut short, for errors.
};

void mix_in(uint64_t& hash, uint64_t number) { hash = hash * 1'000'003 + number + 1; }

void mix_in_form(uint64_t& hash, const Tensor& tensor) {
  mix_in(hash, static_cast<uint64_t>(tensor.dtype()));
  mix_in(hash, tensor.rank());
  for (const int64_t extent : tensor.shape()) mix_in(hash, extent);
}

void mix_in_values(uint64_t& hash, const Tensor& tensor) {
  const std::span<char> bytes = raw_bytes(tensor);
  mix_in(hash, std::hash<std::string_view>()({bytes.data(), bytes.size()}));
}

}  // namespace

double MpiGroup::agree(std::string_view what, uint64_t details) {
  if (ranks_.failed()) throw Error("Replicas: the ranks are out of step since an earlier error, so the job has to end");
  Announcement own{std::hash<std::string_view>()(what), details, examples, {}};
  what.copy(own.what, sizeof(own.what) - 1);
  std::vector<Announcement> everyone(size);
  ranks_.gather(&own, sizeof(own), everyone.data());
  int64_t all_examples = 0;
  for (int other = 0; other < size; ++other) {
    const Announcement& first = everyone[0];
    const Announcement& theirs = everyone[other];
    all_examples += theirs.examples;
    if (theirs.what_hash == first.what_hash && theirs.details == first.details) continue;
    ranks_.fail_job();
    if (theirs.what_hash != first.what_hash) {
      throw Error(
          fmt::format("Replicas: rank 0 is {}, but rank {} is {}; all ranks must build the same model and do "
                      "the same things in the same order",
                      +first.what, other, +theirs.what));
    }
    throw Error(
        fmt::format("Replicas: ranks 0 and {} are both {}, but their shapes or values differ; make variables "
                    "inside the scope, and give all ranks the same files",
                    other, +first.what));
  }
  return all_examples == 0 ? 0 : static_cast<double>(own.examples) / static_cast<double>(all_examples);
}

void MpiGroup::meet(std::string_view what, std::span<const Tensor> contents) {
  uint64_t details = 0;
  for (const Tensor& tensor : contents) {
    mix_in_form(details, tensor);
    mix_in_values(details, tensor);
  }
  const std::lock_guard lock(mutex_);
  agree(what, details);
}

void MpiGroup::broadcast(std::string_view what, const Tensor& value) {
  const std::lock_guard lock(mutex_);
  agree(fmt::format("{} {}{}", what, value.dtype(), value.shape()));
  ranks_.broadcast(raw_bytes(value).data(), raw_bytes(value).size());
}

void MpiGroup::sum(void* numbers, DType dtype, const Shape& shape) {
  const std::lock_guard lock(mutex_);
  agree(fmt::format("summing a metric or tensor of {}{}", dtype, shape));
  ranks_.sum(numbers, dtype, shape.num_elements());
}

Gradients MpiGroup::reduce(std::span<const ReplicaGradient> parts) {
  const std::lock_guard lock(mutex_);
  uint64_t details = 0;
  for (const ReplicaGradient& part : parts) {
    mix_in_form(details, part.value);
    // Once is enough: equal variables get equal updates.
    if (compared_variables_.insert(part.variable_id).second) mix_in_values(details, part.value);
  }
  const double share = agree(fmt::format("taking a step on {} variables", parts.size()), details);
  try {
    return exchange_gradients(ranks_, parts, reduction_ == LossReduction::mean ? share : 1);
  } catch (...) {
    ranks_.fail_job();  // The others are in the middle of the exchange.
    throw;
  }
}

}  // namespace tapeflow::distribute
