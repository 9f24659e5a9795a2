// A gradient: unconnected, dense or sparse.
#pragma once

#include <iosfwd>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "tapeflow/tensor.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// A sparse tensor: zeros of `dense_shape`, with `values[i]` added to row `indices[i]`.
struct IndexedSlices {
  Tensor values;      ///< The rows.
  Tensor indices;     ///< An integer vector with the position of each row. Positions may repeat.
  Shape dense_shape;  ///< The shape of the whole tensor.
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

  /// Whether the target depends on the source. In a graph the answer may depend on a branch or a loop. This then
  /// returns true; in a run with no path from source to target the values are zeros, and optimizers skip the variable.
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
  Tensor condition_;  // If only a run can tell whether the gradient is connected, the symbolic bool that says so.
};

/// A list of gradients.
using Gradients = std::vector<Gradient>;

/// The text of the gradient as a dense tensor, or "<unconnected>". `operator<<` writes the same.
std::string to_string(const Gradient& gradient);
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
