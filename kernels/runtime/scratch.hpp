// Temporary memory for kernels. Each thread keeps its own and reuses it, so a steady step allocates nothing.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tapeflow::kernels {

/// Uninitialised memory, aligned to a cache line. Loans end in the reverse of the order in which they began.
void* borrow_scratch(size_t count, size_t element_size);
void return_scratch(void* memory);

/// `count` uninitialised values that last as long as this local variable. Other threads may use them meanwhile.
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
