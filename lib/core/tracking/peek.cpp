#include "lib/core/tracking/peek.hpp"

#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

namespace tapeflow {

bool peek(const void* address, void* copy, size_t bytes) {
  const iovec to{.iov_base = copy, .iov_len = bytes};
  const iovec from{.iov_base = const_cast<void*>(address), .iov_len = bytes};
  constexpr unsigned long kOneBuffer = 1;
  constexpr unsigned long kNoFlags = 0;
  const long copied = syscall(SYS_process_vm_readv, getpid(), &to, kOneBuffer, &from, kOneBuffer, kNoFlags);
  return copied == static_cast<long>(bytes);
}

}  // namespace tapeflow
