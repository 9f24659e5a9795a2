// Gradient, the type of a tape's results for a list of sources, which may be dense, sparse or unconnected.
#pragma once

#include <iosfwd>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "tapeflow/tensor.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// A tensor that is sparse along its first axis: zeros of `dense_shape`, with `values[i]` added to row `indices[i]`.
struct IndexedSlices {
  Tensor values;      ///< The rows.
  Tensor indices;     ///< An integer vector with the position of each row. Positions may repeat.
  Shape dense_shape;  ///< The shape of the whole tensor.
};

/// What to return as the gradient of a source that the target does not depend on.
enum class Unconnected {
  none,  ///< An unconnected Gradient. A function that returns a Tensor throws instead.
  zero,  ///< Zeros with the shape of the source.
};

/// The gradient with respect to one source. It is unconnected if the target does not depend on the source. It is sparse
/// if the target uses only rows from `gather`, as with an embedding table. Otherwise it is dense. Call `dense` to get a
/// Tensor.
class Gradient {
 public:
  /// Makes an unconnected gradient.
  Gradient() = default;
  /// Makes a dense gradient.
  Gradient(Tensor dense) : dense_(std::move(dense)) {}
  /// Makes a sparse gradient. Throws unless `indices` is an integer vector with one entry for each row of `values`.
  Gradient(IndexedSlices slices);

  /// Whether the target depends on the source.
  ///
  /// In a graph the answer may depend on a branch or a loop, and this then returns true. In a run with no path from the
  /// source to the target, the values are zeros and optimizers skip the variable.
  bool connected() const { return dense_.defined() || is_sparse(); }
  /// Whether it is held as IndexedSlices.
  bool is_sparse() const { return slices_ != nullptr; }
  /// Returns the gradient as a tensor, expanding it if it is sparse. Throws if it is unconnected.
  Tensor dense() const;
  /// Returns the rows of a sparse gradient. Throws for any other.
  IndexedSlices slices() const;

 private:
  friend struct GradientAccess;

  Tensor dense_;
  std::shared_ptr<const IndexedSlices> slices_;
  Tensor condition_;  // If only a run can tell whether the gradient is connected, the symbolic bool that says so.
};

/// A list of gradients.
using Gradients = std::vector<Gradient>;

/// Formats the gradient as a dense tensor, or returns "<unconnected>".
std::string to_string(const Gradient& gradient);
/// Writes `to_string(gradient)`.
std::ostream& operator<<(std::ostream& out, const Gradient& gradient);

namespace detail {

// A gradient as plain tensors. A dense one has only `slices.values`, and an unconnected one only empty handles.
struct GradientParts {
  IndexedSlices slices;
  Tensor condition;
};

GradientParts take_apart(const Gradient& gradient);
Gradient put_together(GradientParts parts);

}  // namespace detail

}  // namespace tapeflow
#pragma GCC visibility pop
