// A batch of examples, and the tensors that have a value for each of them.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "tapeflow/extend/op_call.hpp"

namespace tapeflow {

/// A tensor under `vmap`. If it is batched, its first axis is the batch. Otherwise all examples share it.
struct Batched {
  Tensor tensor;
  bool is_batched = false;
  /// For the stack of a batched loop: the same with its first two axes swapped, which is how loops read and write it.
  Tensor by_iteration = {};

  /// Its dtype and shape for one example.
  TensorSpec example_spec() const;
};

using BatchedList = std::vector<Batched>;

Tensors tensors_of(std::span<const Batched> values);
/// As many of the first tensors as there are flags, each batched if its flag is set.
BatchedList with_flags(const Tensors& tensors, const std::vector<bool>& is_batched);

class Batch {
 public:
  /// `size` is an int64 scalar.
  explicit Batch(Tensor size);

  const Tensor& size() const { return size_; }
  /// The shape of a batch of examples of that shape.
  Shape shape_of(const Shape& example) const;
  /// The value with the batch as its first axis. A shared one is repeated.
  Tensor stacked(const Batched& value) const;

  /// The same batch inside a branch or an iteration that only some examples run. `takes` is a bool vector that is true
  /// for those examples.
  Batch restricted_to(const Tensor& takes) const;
  /// Which examples really run the code at hand, or an empty handle if all do.
  const Tensor& takes() const { return takes_; }

 private:
  Tensor size_;
  int64_t extent_;  // Or Shape::kUnknown.
  Tensor takes_;
};

/// The first extent of some tensors, which they must share, as an int64 scalar. It is concrete if the extent is known.
/// Where a graph does not know an extent, that tensor is replaced by one that checks it when the graph runs. `what`
/// starts the error message, as in "vmap: the batches".
Tensor common_first_extent(std::string_view what, Tensors& tensors);

}  // namespace tapeflow
