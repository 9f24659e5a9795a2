#include "lib/core/errors/call_stack.hpp"

#include <pthread.h>
#include <unwind.h>

#include <array>
#include <cstddef>

namespace tapeflow {
namespace {

// Bounds the cost under deep recursion. An unoptimised library is about 30 calls deep where an op fails.
constexpr size_t kMostCalls = 128;

struct Unwinding {
  uintptr_t outermost_frame;
  size_t count = 0;
  std::array<uintptr_t, kMostCalls> calls = {};
};

_Unwind_Reason_Code add_call(_Unwind_Context* context, void* argument) {
  auto& unwinding = *static_cast<Unwinding*>(argument);
  const uintptr_t return_address = _Unwind_GetIP(context);
  const bool is_past_end = return_address == 0 || _Unwind_GetCFA(context) > unwinding.outermost_frame;
  if (is_past_end || unwinding.count == kMostCalls) return _URC_END_OF_STACK;
  unwinding.calls[unwinding.count++] = return_address - 1;  // The return address may be on the next line.
  return _URC_NO_REASON;
}

struct StackBounds {
  void* lowest = nullptr;
  size_t size = 0;
};

StackBounds bounds_of_this_stack() {
  StackBounds bounds;
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return bounds;
  pthread_attr_getstack(&attributes, &bounds.lowest, &bounds.size);
  pthread_attr_destroy(&attributes);
  return bounds;
}

}  // namespace

CallStack call_stack(const void* outermost_frame) {
  Unwinding unwinding{outermost_frame == nullptr ? UINTPTR_MAX : reinterpret_cast<uintptr_t>(outermost_frame)};
  _Unwind_Backtrace(add_call, &unwinding);
  return {unwinding.calls.begin(), unwinding.calls.begin() + unwinding.count};
}

bool is_on_this_stack(const void* address) {
  thread_local const StackBounds bounds = bounds_of_this_stack();
  const auto number = reinterpret_cast<uintptr_t>(address);
  // Without a limit on its size, the main thread's stack is said to reach down to the heap.
  return number > reinterpret_cast<uintptr_t>(__builtin_frame_address(0)) &&
         number < reinterpret_cast<uintptr_t>(bounds.lowest) + bounds.size;
}

}  // namespace tapeflow
