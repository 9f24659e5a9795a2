// Temporary memory for kernels. Each thread keeps its own and reuses it, so repeating a kernel allocates nothing.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tapeflow::kernels {

/// Borrows uninitialised memory that is aligned to a cache line. The same thread must return it, last in, first out.
void* borrow_scratch(size_t count, size_t element_size);
void return_scratch(void* memory);

/// An array of `count` uninitialised values, borrowed for the life of a local variable. Other threads may read and
/// write the values meanwhile.
template <class T>
class Scratch {
 public:
  explicit Scratch(int64_t count)
      : data_(count == 0 ? nullptr : static_cast<T*>(borrow_scratch(static_cast<size_t>(count), sizeof(T)))) {}
  ~Scratch() {
    if (data_ != nullptr) return_scratch(data_);
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  T* data() const { return data_; }
  T& operator[](int64_t index) const { return data_[index]; }

 private:
  T* data_;
};

}  // namespace tapeflow::kernels
