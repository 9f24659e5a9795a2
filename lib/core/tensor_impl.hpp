// What a Tensor points to, and the ways to make one.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "tapeflow/tensor.hpp"

namespace tapeflow {

/// Extra state that a tensor owns: a borrowed buffer's owner, a variable's state, a place in a graph, or a Lineage.
struct Payload {
  virtual ~Payload() = default;
};

/// Whether a tensor is a plain value, or stands for a variable.
enum class Role : uint8_t {
  value,
  variable,   // A variable's handle: it has the variable's dtype and shape, and `data` points to the VariableState.
  reference,  // A RefVariable's tensor. Ops that ask for a reference get the variable, and all others its value.
};

/// Whether any tape has ever tracked a tensor. Tapes have no locks, so other threads read this flag instead.
enum class Tracking : uint8_t {
  never,
  as_result,  // It is the output of a recorded op.
  watched,    // A tape watched it as a source.
};

namespace detail {

/// The header at the start of a tensor's pooled block. If the tensor owns its values, they follow in the same block.
struct TensorImpl : TensorBase {
  DType dtype;
  Role role = Role::value;
  bool symbolic = false;
  bool owns_data = false;
  bool has_lineage = false;  // Whether the payload is a Lineage.
  std::atomic<Tracking> tracking{Tracking::never};
  std::atomic<int64_t> references{1};
  uint64_t id;   // Identifies the tensor to tapes. Ids are never reused.
  void* data;    // Null if symbolic.
  int64_t size;  // -1 if an extent is unknown.
  Shape shape;
  Tensor viewed = {};  // For a view, the tensor that holds the storage, which is never a view itself.
  std::unique_ptr<Payload> payload = {};

  size_t bytes() const { return static_cast<size_t>(size) * size_of(dtype); }
};

/// The library's access to the private members of Tensor.
struct Access {
  static TensorImpl* impl(const Tensor& tensor) { return static_cast<TensorImpl*>(tensor.impl_); }
  /// A handle that takes over the reference which `impl` already counts.
  static Tensor adopt(TensorImpl* impl) {
    Tensor tensor;
    tensor.impl_ = impl;
    return tensor;
  }
  static Tensor converted(const Tensor& tensor, DType dtype) { return tensor.converted(dtype); }
};

}  // namespace detail

using detail::TensorImpl;

[[noreturn]] void fail_empty_handle();

/// Throws for an empty handle.
inline TensorImpl& impl(const Tensor& tensor) {
  TensorImpl* found = detail::Access::impl(tensor);
  if (found == nullptr) fail_empty_handle();
  return *found;
}

uint64_t fresh_tensor_id();

/// A number above the id of every tensor that exists, and below that of every tensor that this thread makes later.
uint64_t tensor_id_boundary();

/// A tensor with uninitialised values. The caller writes them through `mutable_data` before sharing the tensor.
Tensor allocate_tensor(DType dtype, const Shape& shape);
/// The same with the shape of a concrete tensor, which need not be checked again.
Tensor allocate_shaped_like(const TensorImpl& model, DType dtype);

template <class T>
T* mutable_data(const Tensor& tensor) {
  return static_cast<T*>(impl(tensor).data);
}

/// A concrete tensor with a copy of `data`, even in graph mode.
Tensor copy_tensor(DType dtype, const Shape& shape, const void* data);

/// A tensor with a new id that shares the storage of `tensor`. `shape` must have the same number of elements.
Tensor view_tensor(const Tensor& tensor, const Shape& shape);

/// A tensor without values. The caller sets `data`, `symbolic` or `role` as needed.
Tensor bare_tensor(DType dtype, const Shape& shape, std::unique_ptr<Payload> payload = nullptr);

/// The tensor that holds the storage or payload: itself, unless it is a view.
inline TensorImpl& storage_of(const Tensor& tensor) {
  TensorImpl& head = impl(tensor);
  return head.viewed.defined() ? impl(head.viewed) : head;
}

/// Whether the values may be overwritten: the library owns them, and no other handle or view can reach them.
inline bool is_sole_owner(const Tensor& tensor) {
  const TensorImpl& storage = storage_of(tensor);
  return storage.owns_data && impl(tensor).references.load(std::memory_order_acquire) == 1 &&
         storage.references.load(std::memory_order_acquire) == 1;
}

/// A concrete tensor's values in another dtype. Unlike `cast` it is not an op, so no tape or graph sees it.
inline Tensor convert_tensor(const Tensor& tensor, DType dtype) { return detail::Access::converted(tensor, dtype); }

}  // namespace tapeflow
