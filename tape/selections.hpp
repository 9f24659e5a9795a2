// The gradient of a tensor from which many slices were taken, as in a loop over its rows. A slice is the output of any
// op with Trait::selects.
//
// The gradient rule of a slice gives a tensor as large as the whole, so n slices would cost n times the whole. Instead,
// each slicing op is run again on a tensor that numbers the elements of the whole. That tells where each element of the
// slice came from, and the gradients of all slices are then scattered to those positions at once.
#pragma once

#include <unordered_map>

#include "tape/recording.hpp"
#include "tape/sums.hpp"

namespace tapeflow {

class Selections {
 public:
  /// With fewer slices than this, their own rules are about as fast.
  static constexpr int kLeastCount = 9;

  /// Finds the tensors that have enough slices for this to pay. For each slot, `is_end` says whether it is a source or
  /// a stop, and `wanted` whether it is a source or depends on one.
  Selections(const Recording& recording, std::span<const char> is_end, std::span<const char> wanted);

  /// Whether the record takes a slice of one of those tensors.
  bool covers(const Record& record) const;

  /// Holds back the gradient of such a record's output, to be scattered later. The record's rule must not run as well.
  void add(const Record& record, const Tensor& gradient, const Mask& connected, Sums& sums);

  /// Scatters the gradients that are held back for a slot, and adds the result to the slot's sum.
  void flush(int slot, Sums& sums);

 private:
  /// A tensor that is sliced, either directly or through ops that keep its elements, such as reshapes and reads.
  struct Whole {
    // Points into the earliest record that uses the tensor, because the sweep releases that record last.
    const RecordedTensor* tensor = nullptr;
    int64_t num_slices = 0;
    double elements_in_slices = 0;

    // These two are made when the first gradient arrives.
    Tensor dims = {};
    Tensor positions = {};  // Counts from 1, because a gather may give 0 for an element that it skips.

    // The gradients that are held back, flattened, with the position of each element.
    Tensors held_positions = {};
    Tensors held_values = {};
    int64_t held_elements = 0;
    Mask connected = {};
  };

  static bool is_worth_scattering(const Whole& whole);
  static void number_elements(Whole& whole);
  const RecordedTensor& whole_behind(const RecordedTensor& tensor) const;

  // Both are keyed by slot.
  std::unordered_map<int, const RecordedTensor*> same_elements_;  // The earliest tensor with the same elements.
  std::unordered_map<int, Whole> wholes_;
};

}  // namespace tapeflow
