// Batches and train_validation_split. They copy rows directly, not with ops, so their results are concrete in any mode.
#include "tapeflow/train/data.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <span>

#include "kernels/random/random.hpp"
#include "lib/core/errors/fail.hpp"
#include "lib/core/tensor_impl.hpp"
#include "lib/ops/state/host_state.hpp"
#include "lib/optimize/replicas/replica_group.hpp"
#include "tapeflow/random_state.hpp"

namespace tapeflow::data {
namespace {

// A random key is a seed and a draw number. Random ops count their draws up from zero. Shuffles use draw numbers that
// the ops never reach, so shuffling neither repeats nor advances the ops' random stream.
constexpr uint64_t kSplitDraw = uint64_t{1} << 62;
constexpr uint64_t kFirstEpochDraw = uint64_t{1} << 63;

constexpr std::string_view kTakeBatchesOutside = "take the batches outside, and pass each one's tensors as arguments";
constexpr std::string_view kReadPositionOutside = "read it outside, and pass it as a tensor argument";

/// The number of rows that the tensors have in common. Throws unless they are a valid data set.
int64_t count_examples(std::string_view caller, const Tensors& tensors) {
  if (tensors.empty()) fail("{}: there are no tensors; give one or more, as in {{images, labels}}", caller);
  for (const Tensor& tensor : tensors) {
    if (tensor.is_symbolic()) fail("{}: {} is symbolic; give tensors that have values", caller, describe(tensor));
    if (tensor.rank() == 0) fail("{}: {} is a scalar; give one row for each example", caller, describe(tensor));
    if (tensor.shape()[0] != tensors[0].shape()[0]) {
      fail("{}: {} and {} differ in their number of rows", caller, describe(tensors[0]), describe(tensor));
    }
  }
  if (tensors[0].shape()[0] == 0) fail("{}: {} has no examples", caller, describe(tensors[0]));
  return tensors[0].shape()[0];
}

uint64_t shuffle_seed(std::string_view caller, bool shuffle, std::optional<uint64_t> seed) {
  if (!shuffle && seed) fail("{}: a seed has no effect without shuffle; leave out one of the two", caller);
  return seed.value_or(random::get_state().seed);
}

std::vector<int64_t> ordered_rows(int64_t count, bool shuffle, kernels::RandomKey key) {
  std::vector<int64_t> rows(count);
  if (shuffle) {
    kernels::draw_permutation(key, count, rows.data());
  } else {
    std::iota(rows.begin(), rows.end(), 0);
  }
  return rows;
}

Tensor copy_rows(const Tensor& tensor, std::span<const int64_t> rows) {
  Shape shape = tensor.shape();
  const size_t row_bytes = impl(tensor).bytes() / shape[0];
  shape.set(0, std::ssize(rows));
  Tensor copy = allocate_tensor(tensor.dtype(), shape);
  if (row_bytes == 0) return copy;

  const auto* from = static_cast<const char*>(impl(tensor).data);
  char* to = mutable_data<char>(copy);
  for (size_t i = 0; i < rows.size(); ++i) std::memcpy(to + i * row_bytes, from + rows[i] * row_bytes, row_bytes);
  return copy;
}

Tensors copy_examples(const Tensors& tensors, std::span<const int64_t> rows) {
  Tensors copies;
  for (const Tensor& tensor : tensors) copies.push_back(copy_rows(tensor, rows));
  return copies;
}

}  // namespace

struct Batches::State {
  Tensors tensors;
  int64_t examples;
  BatchOptions options;
  Position position;
  std::vector<int64_t> order = {};  // The order of the examples in this epoch, or empty until a batch needs it.

  int64_t batches_in(int64_t count) const {
    const bool has_short_one = !options.drop_remainder && count % options.batch_size != 0;
    return count / options.batch_size + (has_short_one ? 1 : 0);
  }

  /// Everything that decides the batches to come, as a phrase for replicas to compare.
  std::string describe_epoch() const {
    const std::string shuffling = options.shuffle ? fmt::format("with seed {}", position.seed) : "in order";
    return fmt::format("sharding {} examples in {} batches of {} from offset {} of epoch {}, {}", examples,
                       batches_in(examples), options.batch_size, position.offset, position.epoch, shuffling);
  }

  /// Copies this replica's examples among the rows of a batch, and marks the copies with their weight.
  Tensors copy_for_replica(ReplicaGroup& replicas, std::span<const int64_t> rows) const {
    const int64_t count = std::ssize(rows);
    auto weight = static_cast<double>(count);
    if (options.shard) {
      const ReplicaGroup::Shard own = replicas.shard_of(count);
      rows = rows.subspan(own.begin, own.size());
      weight = static_cast<double>(own.size()) / static_cast<double>(count);
    }
    Tensors batch = copy_examples(tensors, rows);
    replicas.mark_batch(batch, weight);
    return batch;
  }
};

Batches::Batches(const TensorList& tensors, const BatchOptions& options) {
  refuse_while_tracing("Batches", kTakeBatchesOutside);
  const int64_t examples = count_examples("Batches", tensors);
  if (options.batch_size < 1) fail("Batches: batch_size must be at least 1, not {}", options.batch_size);
  if (options.drop_remainder && options.batch_size > examples) {
    fail("Batches: drop_remainder leaves nothing of {} examples in batches of {}", examples, options.batch_size);
  }
  const Position start = {.seed = shuffle_seed("Batches", options.shuffle, options.seed)};
  state_ =
      std::make_shared<State>(State{.tensors = tensors, .examples = examples, .options = options, .position = start});
}

int64_t Batches::num_examples() const { return state_->examples; }
int64_t Batches::size() const { return state_->batches_in(state_->examples); }
Batches::Iterator Batches::begin() { return Iterator(*this); }

int64_t Batches::remaining() const {
  refuse_while_tracing("Batches::remaining", kReadPositionOutside);
  return state_->batches_in(state_->examples - state_->position.offset);
}

Position Batches::position() const {
  refuse_while_tracing("Batches::position or epoch", kReadPositionOutside);
  return state_->position;
}

void Batches::set_position(const Position& position) {
  refuse_while_tracing("Batches::set_position");
  const bool epoch_is_valid = position.epoch >= 0 && position.epoch < INT64_MAX;  // There must be a next epoch.
  const bool offset_is_valid = position.offset >= 0 && position.offset <= num_examples();
  if (!epoch_is_valid || !offset_is_valid) {
    fail("Batches: offset {} of epoch {} is no position among {} examples", position.offset, position.epoch,
         num_examples());
  }
  state_->position = position;
  state_->order.clear();
}

std::optional<Tensors> Batches::next() {
  refuse_while_tracing("Batches::next", kTakeBatchesOutside);
  State& state = *state_;
  Position& position = state.position;
  ReplicaGroup* replicas = replica_group();

  if (remaining() == 0) {
    set_position({.seed = position.seed, .epoch = position.epoch + 1});
    if (replicas != nullptr) replicas->end_epoch();
    return std::nullopt;
  }

  if (state.order.empty()) {
    if (replicas != nullptr && state.options.shard) replicas->meet(state.describe_epoch(), {});
    const kernels::RandomKey key = {position.seed, kFirstEpochDraw + position.epoch};
    state.order = ordered_rows(state.examples, state.options.shuffle, key);
  }

  const int64_t count = std::min(state.options.batch_size, state.examples - position.offset);
  const std::span<const int64_t> rows = std::span(state.order).subspan(position.offset, count);
  Tensors batch = replicas == nullptr ? copy_examples(state.tensors, rows) : state.copy_for_replica(*replicas, rows);
  position.offset += count;
  return batch;
}

Split train_validation_split(const TensorList& tensors, double validation_fraction, const SplitOptions& options) {
  constexpr std::string_view kCaller = "train_validation_split";
  refuse_while_tracing(kCaller);
  const int64_t examples = count_examples(kCaller, tensors);
  if (!(validation_fraction > 0 && validation_fraction < 1)) {
    fail("{}: the fraction must be between 0 and 1, not {}", kCaller, validation_fraction);
  }
  const int64_t held_out = std::llround(validation_fraction * static_cast<double>(examples));
  if (held_out == 0 || held_out == examples) {
    fail("{}: holding out {} of {} examples leaves one part empty", kCaller, validation_fraction, examples);
  }

  const kernels::RandomKey key = {shuffle_seed(kCaller, options.shuffle, options.seed), kSplitDraw};
  const std::vector<int64_t> rows = ordered_rows(examples, options.shuffle, key);
  return {.train = copy_examples(tensors, std::span(rows).first(examples - held_out)),
          .validation = copy_examples(tensors, std::span(rows).last(held_out))};
}

}  // namespace tapeflow::data
