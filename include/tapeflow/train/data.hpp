// Shuffling, batching and splitting examples that are in memory.
//
// Row `i` of each tensor belongs to example `i`. All results are concrete copies, also under a Graph, so they can be
// fed to a Session, and no gradient passes through them. Taking a batch inside a traced function throws, so pass the
// batch as an argument. See docs/guide/data.md for examples.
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
  bool shuffle = true;                ///< Whether each epoch goes through the examples in a new random order.
  std::optional<uint64_t> seed = {};  ///< The seed for `shuffle`. By default, the one given to `random::set_seed`.
  bool drop_remainder = false;        ///< Whether to leave out a short last batch.
  /// Whether `distribute::Replicas` split each batch among them. Set it to false if each replica has its own data.
  bool shard = true;
};

/// How far a Batches has got, which decides its next batch.
struct Position {
  uint64_t seed = 0;   ///< The seed from which the order of each epoch follows.
  int64_t epoch = 0;   ///< How many epochs are finished.
  int64_t offset = 0;  ///< How many examples of the current epoch have been returned.

  /// Whether all three are equal.
  friend bool operator==(const Position&, const Position&) = default;
};

/// Iterates over examples in batches, epoch after epoch. Copies share their position.
///
///     tf::data::Batches batches({images, labels}, {.batch_size = 128});
///     while (batches.epoch() < 10) {
///       for (const tf::Tensors& batch : batches) step(batch[0], batch[1]);
///     }
class Batches {
 public:
  class Iterator;

  /// Keeps the tensors without a copy. Throws unless they have the same number of rows.
  explicit Batches(const TensorList& tensors, const BatchOptions& options = {});

  /// The number of examples.
  int64_t num_examples() const;
  /// The number of batches in a whole epoch.
  int64_t size() const;
  /// The number of batches left in the current epoch.
  int64_t remaining() const;
  /// How many epochs are finished.
  int64_t epoch() const { return position().epoch; }

  /// Returns the next batch: the same rows of each tensor. The call after an epoch's last batch returns `std::nullopt`,
  /// and moves on to the next epoch.
  std::optional<Tensors> next();
  /// Starts a loop over what is left of the current epoch. After a `break`, the next loop goes on from there.
  Iterator begin();
  /// Stands for the end of the epoch.
  std::default_sentinel_t end() const { return {}; }

  /// The position just past the last batch that was returned.
  Position position() const;
  /// Goes to a position, such as one that was read earlier. Throws if it is out of range.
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
  /// The current batch.
  const Tensors& operator*() const { return *batch_; }
  /// Takes the next batch.
  Iterator& operator++() {
    batch_ = source_.next();
    return *this;
  }
  /// Whether the epoch has ended.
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
  std::optional<uint64_t> seed = {};  ///< The seed for `shuffle`. By default, the one given to `random::set_seed`.
};

/// The two parts of a data set, each with some rows of every tensor that was given.
struct Split {
  Tensors train;       ///< The examples that were not held out.
  Tensors validation;  ///< The examples that were held out.
};

/// Holds out a fraction of the examples for validation, rounded to the nearest count. Throws if either part would be
/// empty.
Split train_validation_split(const TensorList& tensors, double validation_fraction, const SplitOptions& options = {});

}  // namespace tapeflow::data
#pragma GCC visibility pop
