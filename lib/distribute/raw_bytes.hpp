// A tensor's memory, as MPI wants it.
#pragma once

#include <span>

#include "tapeflow/tensor.hpp"

namespace tapeflow::distribute {

/// Tensors are immutable to their users, so write through this only to a new tensor that nothing else shares.
inline std::span<char> raw_bytes(const Tensor& tensor) {
  const void* data = visit_dtype(tensor.dtype(), [&]<class T>() -> const void* { return tensor.values<T>().data(); });
  return {static_cast<char*>(const_cast<void*>(data)), tensor.size() * size_of(tensor.dtype())};
}

}  // namespace tapeflow::distribute
