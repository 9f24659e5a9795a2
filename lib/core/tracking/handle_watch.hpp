// Detecting that a Tensor which a traced function captured has changed, so that the function is traced again:
//
//   auto f = tf::function([&](const tf::Tensor& x) { return x * scale; });  // The trace holds `scale` as a constant.
//   scale = scale * 2;                                                      // The next call of `f` must see this.
//
// C++ cannot list the captures of a lambda. So while a function is traced, the address of each Tensor object (or
// "handle") that it reads goes into a global table. Assigning to such an object, moving from it or destroying it marks
// the trace as stale. Copies have other addresses, so they do not affect the trace. Variables, layers, metrics and
// optimizers are covered too, because each holds a Tensor.
//
// Anchor (follower.hpp) hooks the same three events, but the two do not share their logic. An Anchor finds its object
// again after any number of moves, and for that it puts two shared_ptrs into the object. A trace only needs to know
// that something changed, and a Tensor must stay one pointer that is cheap to copy. So the state here lives outside the
// Tensor, and a tensor that no trace has read pays only the test of a flag.
#pragma once

#include <atomic>
#include <cstdint>
#include <unordered_map>
#include <unordered_set>

#include "tapeflow/tensor.hpp"

namespace tapeflow::detail {

/// The Tensor objects that one trace read.
class HandleWatch {
 public:
  /// Open while the function is being traced. Scopes nest when one traced function calls another.
  class Scope {
   public:
    explicit Scope(HandleWatch& watch);
    Scope(const Scope&) = delete;
    ~Scope();

   private:
    HandleWatch& watch_;
  };

  HandleWatch() = default;
  HandleWatch(const HandleWatch&) = delete;
  ~HandleWatch();

  /// Starts recording reads. The caller copies the function's arguments first, since they are not captures.
  void start() { has_started_ = true; }
  /// Whether an object that the trace read has changed since.
  bool is_stale() const { return is_stale_.load(std::memory_order_relaxed); }
  void mark_stale() { is_stale_ = true; }
  /// Whether the trace read an object in that range of addresses. The traced code's own locals do not count.
  bool has_read_between(uintptr_t begin, uintptr_t end) const;
  /// Whether the tensor with that id was made before any of the traces that this thread has in progress began.
  static bool is_older_than_open_traces(uint64_t id);
  /// Adds this trace's reads to the traces that this thread has in progress. Call it when they inline this trace, since
  /// its code does not run again.
  void add_reads_to_open_traces() const;

  /// Reads are recorded only in graph mode. Eager code within a trace, as under `init_scope`, is meant to run once.
  static void set_building_graph(bool building) { is_building_graph_ = building; }

  /// Reports that the tensor in `handle` is being used.
  static void note_read(const Tensor& handle) {
    if (innermost_ != nullptr) note_read_while_tracing(handle);
  }
  /// Reports a copy, which reads `original` and writes `copy`.
  static void note_copy(const Tensor& original, const Tensor& copy) {
    if (innermost_ != nullptr) note_copy_while_tracing(original, copy);
  }
  /// Reports that `handle` is being destroyed, moved from or assigned to. Any thread may call it.
  static void note_change(const Tensor& handle);
  /// Reports that `handle` has been given a tensor. The traces in progress then treat it as a local, not a capture.
  static void note_write(const Tensor& handle) {
    if (innermost_ != nullptr) note_write_while_tracing(handle);
  }

 private:
  // Marking these as cold keeps their cost out of the eager paths that test for them.
  [[gnu::cold]] static void note_read_while_tracing(const Tensor& handle);
  [[gnu::cold]] static void note_copy_while_tracing(const Tensor& original, const Tensor& copy);
  [[gnu::cold, gnu::noinline]] static void note_write_while_tracing(const Tensor& handle);
  [[gnu::cold, gnu::noinline]] static void stop_watching(const Tensor& handle);
  static void add_to_open_watches(const Tensor& handle);

  [[gnu::tls_model("initial-exec")]] static inline constinit thread_local HandleWatch* innermost_ = nullptr;
  [[gnu::tls_model("initial-exec")]] static inline constinit thread_local bool is_building_graph_ = false;

  std::atomic<bool> is_stale_{false};

  // These two are guarded by the lock of the global table.
  // Each object that was read, and whether it is a local of the traced code, which may change it while it is traced.
  std::unordered_map<const Tensor*, bool> is_local_;
  bool is_open_ = false;

  // These are used only by the tracing thread, while the scope is open.
  HandleWatch* outer_ = nullptr;
  bool has_started_ = false;
  uint64_t first_new_id_ = 0;                  // Tensors with a higher id were made after the trace began.
  std::unordered_set<const Tensor*> written_;  // The objects to which the traced code gave a tensor.
};

}  // namespace tapeflow::detail

namespace tapeflow {

using detail::HandleWatch;

/// A tensor with no elements. An object that has no other Tensor member holds one, so that traces can watch it.
Tensor make_watchable_tensor();

}  // namespace tapeflow
