#include "lib/core/errors/call_stack.hpp"

#include <pthread.h>
#include <unwind.h>

#include <array>
#include <cstddef>

namespace tapeflow {
namespace {

// Bounds the cost under deep recursion. In an unoptimised build, about 30 frames at a failing op are the library's own.
constexpr size_t kMaxCalls = 128;

struct Unwinding {
  uintptr_t outermost_frame;
  size_t count = 0;
  std::array<uintptr_t, kMaxCalls> calls = {};
};

/// The unwinder calls this for each frame, innermost first. Outer frames have higher addresses.
_Unwind_Reason_Code add_call(_Unwind_Context* context, void* argument) {
  auto& unwinding = *static_cast<Unwinding*>(argument);
  const uintptr_t return_address = _Unwind_GetIP(context);
  const bool is_past_end = return_address == 0 || _Unwind_GetCFA(context) > unwinding.outermost_frame;
  if (is_past_end || unwinding.count == kMaxCalls) return _URC_END_OF_STACK;

  // The return address may belong to the next source line, whereas the byte before it is in the call instruction.
  unwinding.calls[unwinding.count] = return_address - 1;
  ++unwinding.count;
  return _URC_NO_REASON;
}

/// Gives 0 if it is not known.
uintptr_t top_of_this_stack() {
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return 0;
  void* lowest = nullptr;
  size_t size = 0;
  pthread_attr_getstack(&attributes, &lowest, &size);
  pthread_attr_destroy(&attributes);
  return reinterpret_cast<uintptr_t>(lowest) + size;
}

}  // namespace

CallStack call_stack(const void* outermost_frame) {
  Unwinding unwinding{.outermost_frame = UINTPTR_MAX};
  if (outermost_frame != nullptr) unwinding.outermost_frame = reinterpret_cast<uintptr_t>(outermost_frame);
  _Unwind_Backtrace(add_call, &unwinding);
  return {unwinding.calls.begin(), unwinding.calls.begin() + unwinding.count};
}

bool is_on_this_stack(const void* address) {
  thread_local uintptr_t top = 0;  // An initialiser would need a guard variable, and thread-local storage is scarce.
  if (top == 0) top = top_of_this_stack();
  // Not glibc's lowest address: if the main thread's stack has no size limit, that reaches down to the heap.
  const auto bottom = reinterpret_cast<uintptr_t>(__builtin_frame_address(0));
  const auto number = reinterpret_cast<uintptr_t>(address);
  return bottom < number && number < top;
}

}  // namespace tapeflow
