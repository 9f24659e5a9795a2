#include "lib/core/tracking/peek.hpp"

#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

namespace tapeflow {

bool peek(const void* address, void* copy, size_t bytes) {
  const iovec to{copy, bytes};
  const iovec from{const_cast<void*>(address), bytes};
  return syscall(SYS_process_vm_readv, getpid(), &to, 1UL, &from, 1UL, 0UL) == static_cast<long>(bytes);
}

}  // namespace tapeflow
