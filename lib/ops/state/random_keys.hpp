// The key input of a random op. It is one key of shape [2], or an array of keys of shape [n..., 2]. The output then
// starts with the axes [n...], and holds for each key exactly what the op gives for that key alone.
#pragma once

#include "kernels/random/random.hpp"
#include "kernels/runtime/parallel.hpp"
#include "lib/ops/state/random_state.hpp"

namespace tapeflow {

/// For a shape rule: the axes [n...] of the keys. Throws unless their last axis can have an extent of 2.
Shape axes_of_keys(const OpCall& call);

/// For the shape rule of an op that has a part of its first input for each key: that input's shape. Throws unless it
/// starts with the axes of the keys, and has at least `least_rank` more.
Shape shape_with_part_per_key(const OpCall& call, int least_rank);

/// Shares out an op's output among its keys. A kernel holds it by value.
class PartPerKey {
 public:
  /// The output must not be empty.
  explicit PartPerKey(const OpCall& call);

  /// The number of keys, and of output elements for each.
  int64_t keys() const { return keys_; }
  int64_t size() const { return size_; }

  /// Calls `draw(key, part)` for each key, where `part` is its number. The calls may run on several threads.
  template <class Draw>
  void for_each(Buffers buffers, const Draw& draw) const {
    const auto* words = buffers.in<int64_t>(kRandomKeyInput);
    // A draw shares its own work among threads, which uses more of them if the parts are few and large.
    const bool has_few_large_parts = kernels::threads_for(cost_, 1) > keys_;
    kernels::parallel_for(keys_, has_few_large_parts ? 0 : cost_, [&](int64_t begin, int64_t end) {
      for (int64_t part = begin; part < end; ++part) {
        const kernels::RandomKey key = {.seed = static_cast<uint64_t>(words[2 * part]),
                                        .draw = static_cast<uint64_t>(words[2 * part + 1])};
        draw(key, part);
      }
    });
  }

 private:
  int64_t keys_;
  int64_t size_;
  int64_t cost_;  // Of one key's part, in the units of parallel.hpp.
};

}  // namespace tapeflow
