// The gradient of a tensor from which many slices were taken, as in a loop over its rows.
//
// The rule of a slice gives a tensor as large as the whole, so n slices would cost n times that. Instead the same
// slices are taken of a tensor of positions, and all their gradients are scattered to those positions at once.
#pragma once

#include <unordered_map>

#include "tape/recording.hpp"
#include "tape/sums.hpp"

namespace tapeflow {

class Selections {
 public:
  /// With fewer slices than this, their own rules are about as fast.
  static constexpr int kLeastCount = 9;

  /// Finds the tensors that are worth it. For each slot, `is_end` says whether its own gradient is asked for or
  /// stopped, and `wanted` whether it leads to a source.
  Selections(const Recording& recording, std::span<const char> is_end, std::span<const char> wanted);

  /// Whether the record takes one of the many slices of some tensor.
  bool covers(const Record& record) const;

  /// Takes the gradient of such a record's output, in place of its rule.
  void add(const Record& record, const Tensor& gradient, const Mask& connected, Sums& sums);

  /// Adds to the sum of a slot what is still held back for it.
  void flush(int slot, Sums& sums);

 private:
  /// A tensor that is sliced, by itself or through other reads of its variable, reshapes and the like.
  struct Whole {
    const RecordedTensor* tensor = nullptr;  // In the earliest of those records, which is the last to be released.
    int64_t num_slices = 0;
    double elements_in_slices = 0;

    Tensor dims = {};
    Tensor positions = {};  // A vector that counts from 1, since a gather may give 0 for an element that it skips.
    Tensors held_positions = {};
    Tensors held_values = {};
    int64_t held_elements = 0;
    Mask connected = {};
  };

  const RecordedTensor& whole_behind(const RecordedTensor& tensor) const;

  std::unordered_map<int, const RecordedTensor*> same_elements_;  // For a slot, an earlier tensor with its elements.
  std::unordered_map<int, Whole> wholes_;                         // By slot.
};

}  // namespace tapeflow
