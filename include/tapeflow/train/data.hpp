// Shuffling, batching and splitting examples. Row `i` of each tensor belongs to example `i`. All results are concrete
// copies, also under a Graph, so they can be fed to a Session and no gradient passes through them. A traced function
// must be given its batch as arguments: asking for a batch inside the function is an error.
#pragma once

#include <cstdint>
#include <iterator>
#include <memory>
#include <optional>

#include "tapeflow/detail/anchor.hpp"
#include "tapeflow/tensor.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::data {

/// The options of Batches.
struct BatchOptions {
  int64_t batch_size = 32;            ///< The number of examples in a batch. The last batch may have fewer.
  bool shuffle = true;                ///< Whether each epoch has a random order of its own.
  std::optional<uint64_t> seed = {};  ///< The shuffle's seed; by default the one given to `random::set_seed`.
  bool drop_remainder = false;        ///< Whether to leave out a short last batch.
  bool shard = true;                  ///< Whether replicas split each batch. If not, each replica has its own data.
};

/// Everything that the next batch depends on.
struct Position {
  uint64_t seed = 0;   ///< The shuffle's seed.
  int64_t epoch = 0;   ///< How many epochs are finished.
  int64_t offset = 0;  ///< How many examples of the current epoch were handed out.

  /// Whether all three are equal.
  friend bool operator==(const Position&, const Position&) = default;
};

/// Hands out examples in batches, epoch after epoch. Copies share the position.
///
///     tf::data::Batches batches({images, labels}, {.batch_size = 128});
///     while (batches.epoch() < 10) {
///       for (const tf::Tensors& batch : batches) step(batch[0], batch[1]);
///     }
class Batches {
 public:
  class Iterator;

  /// Keeps the tensors without a copy. They must have the same number of rows.
  explicit Batches(const TensorList& tensors, const BatchOptions& options = {});

  /// The number of examples.
  int64_t num_examples() const;
  /// The number of batches in a whole epoch.
  int64_t size() const;
  /// The number of batches left in the current epoch.
  int64_t remaining() const;
  /// How many epochs are finished.
  int64_t epoch() const { return position().epoch; }

  /// The next batch: some rows of each tensor that the constructor took. The call after an epoch's last batch gives
  /// nothing, and moves on to the next epoch.
  std::optional<Tensors> next();
  /// A loop goes through what is left of the epoch. After a `break`, the next loop goes on from there.
  Iterator begin();
  std::default_sentinel_t end() const { return {}; }

  /// The position just past the last batch that was handed out.
  Position position() const;
  /// Goes to a position, such as one that `position` gave. Throws if it is out of range.
  void set_position(const Position& position);

 private:
  friend struct tapeflow::detail::AnchorAccess;
  struct State;
  std::shared_ptr<State> state_;
  tapeflow::detail::Anchor anchor_ = tapeflow::detail::Anchor::for_new_state();
};

/// The iterator for a range-based `for` over a Batches.
class Batches::Iterator {
 public:
  const Tensors& operator*() const { return *batch_; }
  /// Takes the next batch, until the epoch has none.
  Iterator& operator++() {
    batch_ = source_.next();
    return *this;
  }
  bool operator==(std::default_sentinel_t /*end*/) const { return !batch_.has_value(); }

 private:
  friend class Batches;
  explicit Iterator(const Batches& source) : source_(source), batch_(source_.next()) {}

  Batches source_;
  std::optional<Tensors> batch_;
};

/// The options of `train_validation_split`.
struct SplitOptions {
  bool shuffle = true;                ///< Whether to hold out random examples, rather than the last ones.
  std::optional<uint64_t> seed = {};  ///< The shuffle's seed; by default the one given to `random::set_seed`.
};

/// The two parts of a data set, each with some rows of every tensor that was given.
struct Split {
  Tensors train;       ///< The examples that were not held out.
  Tensors validation;  ///< The examples that were held out.
};

/// Holds out a fraction of the examples, rounded to the nearest count. Neither part may be left empty.
Split train_validation_split(const TensorList& tensors, double validation_fraction, const SplitOptions& options = {});

}  // namespace tapeflow::data
#pragma GCC visibility pop
