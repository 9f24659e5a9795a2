// What a Tensor points to, and the ways to make one.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "tapeflow/tensor.hpp"

namespace tapeflow {

/// What a tensor owns besides values: a borrowed buffer's owner, a variable's state or a place in a graph.
struct Payload {
  virtual ~Payload() = default;
};

enum class Role : uint8_t {
  value,
  variable,   // A variable's handle: it has the variable's dtype and shape, and its data is the VariableState.
  reference,  // A RefVariable's tensor, which is a handle to ops that ask for one and a value to all others.
};

/// Whether a tape has ever tracked a tensor. Other threads cannot look into a tape, so they read this.
enum class Tracking : uint8_t {
  never,
  as_result,  // It is the output of a recorded op.
  watched,
};

namespace detail {

/// The head of one pooled block. A tensor that owns its values has them in the same block.
struct TensorImpl : TensorBase {
  DType dtype;
  Role role = Role::value;
  bool symbolic = false;
  bool owns_data = false;
  bool has_lineage = false;  // Whether the payload is a Lineage.
  std::atomic<Tracking> tracking{Tracking::never};
  std::atomic<int64_t> references{1};
  uint64_t id;   // Tapes know tensors by it, and it is never used again.
  void* data;    // Null if symbolic.
  int64_t size;  // -1 if an extent is unknown.
  Shape shape;
  Tensor viewed = {};  // The tensor whose storage this one shares. It is never a view itself.
  std::unique_ptr<Payload> payload = {};

  size_t bytes() const { return static_cast<size_t>(size) * size_of(dtype); }
};

struct Access {
  static TensorImpl* impl(const Tensor& tensor) { return static_cast<TensorImpl*>(tensor.impl_); }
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

inline TensorImpl& impl(const Tensor& tensor) {
  TensorImpl* found = detail::Access::impl(tensor);
  if (found == nullptr) fail_empty_handle();
  return *found;
}

uint64_t fresh_tensor_id();

/// A number above the id of every tensor that exists, and below that of every tensor that this thread makes later.
uint64_t tensor_id_boundary();

/// A tensor whose values the caller writes through `mutable_data` before anybody else sees it.
Tensor allocate_tensor(DType dtype, const Shape& shape);

template <class T>
T* mutable_data(const Tensor& tensor) {
  return static_cast<T*>(impl(tensor).data);
}

/// A concrete tensor with a copy of `data`, in any mode.
Tensor copy_tensor(DType dtype, const Shape& shape, const void* data);

/// The same storage under a fresh id, with a shape of the same size.
Tensor view_tensor(const Tensor& tensor, const Shape& shape);

/// A tensor with no storage of its own, for the caller to complete.
Tensor bare_tensor(DType dtype, const Shape& shape, std::unique_ptr<Payload> payload = nullptr);

/// The tensor that holds the storage or payload: itself, unless it is a view.
inline TensorImpl& storage_of(const Tensor& tensor) {
  TensorImpl& head = impl(tensor);
  return head.viewed.defined() ? impl(head.viewed) : head;
}

/// Whether this handle alone can reach the values and the library owns them, so that they may be overwritten.
inline bool is_sole_owner(const Tensor& tensor) {
  const TensorImpl& storage = storage_of(tensor);
  return storage.owns_data && impl(tensor).references.load(std::memory_order_acquire) == 1 &&
         storage.references.load(std::memory_order_acquire) == 1;
}

/// A concrete tensor's values in another dtype, outside any op or tape.
inline Tensor convert_tensor(const Tensor& tensor, DType dtype) { return detail::Access::converted(tensor, dtype); }

}  // namespace tapeflow
