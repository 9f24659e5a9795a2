// A gradient: unconnected, dense or sparse.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "tapeflow/tensor.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// A tensor of `dense_shape` that is zero but for some rows: row `indices[i]` has `values[i]` added to it.
struct IndexedSlices {
  Tensor values;      ///< The rows, which may repeat.
  Tensor indices;     ///< An integer vector with the place of each.
  Shape dense_shape;  ///< Of the whole tensor.
};

/// What to give for a source that the target does not depend on.
enum class Unconnected { none, zero };

/// The gradient for one source. Gathering rows gives a sparse one.
class Gradient {
 public:
  /// An unconnected gradient.
  Gradient() = default;
  /// A dense one.
  Gradient(Tensor dense) : dense_(std::move(dense)) {}
  /// A sparse one. Throws unless `indices` is an integer vector with one entry for each row of `values`.
  Gradient(IndexedSlices slices);

  /// Whether the target depends on the source. In a graph that may hang on a branch or a loop: it is then true, the
  /// values are zeros in a run that has no path, and optimizers skip the variable in that run.
  bool connected() const { return dense_.defined() || is_sparse(); }
  /// Whether it is held as IndexedSlices.
  bool is_sparse() const { return slices_ != nullptr; }
  /// The gradient as a tensor; the rows of a sparse one are summed into zeros. Throws if it is unconnected.
  Tensor dense() const;
  /// The rows of a sparse gradient. Throws for any other.
  IndexedSlices slices() const;

 private:
  friend struct GradientAccess;

  Tensor dense_;
  std::shared_ptr<const IndexedSlices> slices_;
  Tensor condition_;  // A symbolic bool that says whether it is connected, if only a run can tell.
};

/// A list of gradients.
using Gradients = std::vector<Gradient>;

namespace detail {

// A gradient as tensors, any of which may be an empty handle. A dense one has no indices.
struct GradientParts {
  IndexedSlices slices;
  Tensor condition;
};

GradientParts take_apart(const Gradient& gradient);
Gradient put_together(GradientParts parts);

}  // namespace detail

}  // namespace tapeflow
#pragma GCC visibility pop
