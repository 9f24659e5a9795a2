// Tensor, the immutable array that every op takes and returns.
//
// See docs/guide/tensors.md for examples.
#pragma once

#include <atomic>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "tapeflow/dtype.hpp"
#include "tapeflow/error.hpp"
#include "tapeflow/index.hpp"
#include "tapeflow/shape.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

class Operation;
class Tensor;
template <Element T>
class Values;

namespace detail {
struct Access;

// The fields that Tensor's inline functions read. TensorImpl, which is private to the library, adds the rest.
struct TensorBase {
  // Whether a traced function has read the tensor. If so, moving, assigning or destroying a Tensor object that points
  // to it may make that trace stale, and must be reported.
  std::atomic<bool> is_watched{false};
};

// Reference counting. These also take the Tensor objects, because traces identify what they captured by address.
void retain(TensorBase* tensor, const Tensor& original, const Tensor& copy) noexcept;
void release(TensorBase* tensor, const Tensor& handle) noexcept;

// Report a move or an assignment that involves a watched tensor.
void note_moved_handle(const Tensor& from, const Tensor& to) noexcept;
void note_assigned_handle(const Tensor& from, const Tensor& to) noexcept;

// The Element type that values are converted to on their way to a T: T itself, or else the widest type of its kind.
template <Number T>
using ReadAs = std::conditional_t<Element<T>, T, std::conditional_t<std::floating_point<T>, double, int64_t>>;
}  // namespace detail

/// An immutable array of numbers with a dtype and a shape, stored in row-major order. A Tensor is a handle, so copying
/// it is cheap and shares the values. Make one with `constant`, `zeros` or any other op.
///
/// A tensor that has values is called concrete. In a traced function or a Graph, ops return symbolic tensors instead.
/// These have a dtype and a shape but no values, and reading their values throws.
///
/// A tensor keeps no record of how it was computed. A GradientTape does that.
class Tensor {
 public:
  /// Makes an empty handle, which refers to no tensor. Using it in any way but `defined` and assignment throws.
  Tensor() = default;
  Tensor(const Tensor& other) noexcept : impl_(other.impl_) {
    if (impl_ != nullptr) detail::retain(impl_, other, *this);
  }
  Tensor(Tensor&& other) noexcept : impl_(std::exchange(other.impl_, nullptr)) {
    if (is_watched()) [[unlikely]] {
      detail::note_moved_handle(other, *this);
    }
  }
  Tensor& operator=(const Tensor& other) & noexcept { return *this = Tensor(other); }
  Tensor& operator=(Tensor&& other) & noexcept {
    if (is_watched() || other.is_watched()) [[unlikely]] {
      detail::note_assigned_handle(other, *this);
    }
    detail::TensorBase* const incoming = other.impl_;
    other.impl_ = nullptr;  // Before `impl_` is read, so that a move to itself releases nothing.
    Tensor previous;        // Releases the old tensor once this handle is in its new state.
    previous.impl_ = impl_;
    impl_ = incoming;
    return *this;
  }
  ~Tensor() {
    if (impl_ != nullptr) detail::release(impl_, *this);
  }

  /// Returns a tensor that views the caller's row-major array `data`, without a copy. The library never writes to it.
  /// The memory must stay alive and unchanged while the tensor or any reshape of it exists. `owner`, if given, is kept
  /// alive for exactly that long.
  template <Element T>
  static Tensor borrow(const T* data, const Shape& shape, std::shared_ptr<const void> owner = nullptr) {
    return borrow(dtype_of<T>(), data, shape, std::move(owner));
  }

  /// Whether the handle refers to a tensor.
  bool defined() const { return impl_ != nullptr; }
  /// Whether the tensor stands for the output of a graph node, and so has no values.
  bool is_symbolic() const;
  /// The type of the elements.
  DType dtype() const;
  /// The size of each axis. A symbolic tensor may have unknown sizes, which are -1.
  Shape shape() const;
  /// The number of axes.
  int rank() const;
  /// The number of elements. Throws if the size of an axis is unknown.
  int64_t size() const;

  /// Returns the only element, converted to `T` as by `cast`. Throws unless the tensor has exactly one element.
  template <Number T>
  T item() const {
    using Stored = detail::ReadAs<T>;
    require_one_element();
    const Tensor stored = converted(dtype_of<Stored>());
    const auto* element = static_cast<const Stored*>(stored.data(dtype_of<Stored>()));
    return static_cast<T>(*element);
  }
  /// Returns a copy of all elements in row-major order, converted to `T` as by `cast`.
  template <Number T>
  std::vector<T> to_vector() const;
  /// Returns a view of the elements, without a copy. Throws unless `T` is the C++ type of the tensor's dtype.
  template <Element T>
  Values<T> values() const {
    return Values<T>(*this, {static_cast<const T*>(data(dtype_of<T>())), static_cast<size_t>(size())});
  }
  /// Whether the only element is nonzero, as in `if (loss < best)`. Throws unless the tensor is concrete and has
  /// exactly one element.
  explicit operator bool() const { return item<bool>(); }

  /// Selects elements as NumPy's brackets do, as in `x(1, tf::Slice{0, 2}, tf::all)`. Gradients pass through the
  /// result.
  ///
  /// An index is an integer, which removes its axis, an integer Tensor of positions, a boolean mask, a Slice, `all`,
  /// `newaxis` or `ellipsis`. A negative position counts from the end, and one that is out of range throws. See
  /// docs/guide/indexing.md.
  template <class... Indices>
    requires(std::constructible_from<detail::Index, const Indices&> && ...)
  Tensor operator()(const Indices&... indices) const {
    return subscript({detail::Index(indices)...});
  }

  /// The name of a symbolic tensor, in the form `node:index`. Throws for a concrete tensor.
  std::string name() const;
  /// The graph node that computes a symbolic tensor. Throws for a concrete tensor.
  Operation op() const;

 private:
  friend struct detail::Access;

  static Tensor borrow(DType dtype, const void* data, const Shape& shape, std::shared_ptr<const void> owner);
  bool is_watched() const { return impl_ != nullptr && impl_->is_watched.load(std::memory_order_relaxed); }
  void require_one_element() const;
  const void* data(DType expected) const;
  Tensor converted(DType dtype) const;
  Tensor subscript(std::initializer_list<detail::Index> indices) const;

  detail::TensorBase* impl_ = nullptr;
};

/// A list of tensors.
using Tensors = std::vector<Tensor>;

/// A read-only view of a tensor's elements in row-major order, as `Tensor::values` returns it. It keeps the elements
/// alive.
template <Element T>
class Values {
 public:
  /// The address of the first element.
  const T* data() const { return elements_.data(); }
  /// The number of elements.
  size_t size() const { return elements_.size(); }
  /// Whether there are no elements.
  bool empty() const { return elements_.empty(); }
  /// An iterator to the first element.
  const T* begin() const { return data(); }
  /// An iterator past the last element.
  const T* end() const { return data() + size(); }
  /// The element at `index`, which is not checked.
  T operator[](size_t index) const { return elements_[index]; }

 private:
  friend class Tensor;
  Values(Tensor owner, std::span<const T> elements) : owner_(std::move(owner)), elements_(elements) {}

  Tensor owner_;
  std::span<const T> elements_;
};

template <Number T>
std::vector<T> Tensor::to_vector() const {
  using Stored = detail::ReadAs<T>;
  const Values<Stored> elements = converted(dtype_of<Stored>()).template values<Stored>();
  return std::vector<T>(elements.begin(), elements.end());
}

/// A parameter type that accepts one tensor or several: `y`, `{y, z}` or a `Tensors`.
class TensorList : public Tensors {
 public:
  /// Makes an empty list, a list of the given tensors, or a list of one Tensor or Variable.
  TensorList() = default;
  TensorList(std::initializer_list<Tensor> tensors);
  TensorList(Tensors tensors) : Tensors(std::move(tensors)) {}
  template <std::convertible_to<Tensor> T>
  TensorList(const T& tensor) : TensorList(std::initializer_list<Tensor>{tensor}) {}
};

/// Formats the values as NumPy prints them. The middle of a tensor with over 1,000 elements is left out. For a symbolic
/// tensor it returns the dtype and the shape.
std::string to_string(const Tensor& tensor);

/// Writes `to_string` of the value.
std::ostream& operator<<(std::ostream& out, const Tensor& tensor);
std::ostream& operator<<(std::ostream& out, const Shape& shape);
std::ostream& operator<<(std::ostream& out, DType dtype);

}  // namespace tapeflow
#pragma GCC visibility pop
