// The matrix of a traced linear function, from applying it to all the vectors of a basis.
#pragma once

#include "lib/trace/graph_function.hpp"

namespace tapeflow {

/// A function of one vector, traced once.
class LinearMap {
 public:
  /// `size` is the length of the vector, as an int64 scalar.
  LinearMap(const TensorFunction& map, Tensor size, DType dtype);

  /// Applies the map to each unit vector, and stacks each of its results along a new first axis. The vectors go through
  /// `vmap` in chunks, so that the intermediate values take bounded memory.
  Tensors images() const;

  /// The same for a transposed backward pass with one result, and with the new axis last. Where a few large columns
  /// each depend on only a part of the map, as in a fit of a sum of terms, it computes that part for each by itself.
  Tensor columns() const;

 private:
  Tensor unit_vector(const Tensor& position) const;
  Tensors image_at(const Tensor& position) const;
  /// `images`, with at most that many vectors at once.
  Tensors in_batches(int64_t most) const;
  Tensors on_batch(const Tensor& positions, int64_t count) const;
  Tensors in_chunks(const Tensor& chunks, int64_t count) const;
  /// A trace for each column that skips the ops whose results are zero. The list is empty unless that is clearly less
  /// work than a batch.
  std::vector<TraceResult> sparse_columns() const;

  Tensor size_;
  int64_t known_size_;  // Or Shape::kUnknown.
  DType dtype_;
  TraceResult map_;
};

}  // namespace tapeflow
