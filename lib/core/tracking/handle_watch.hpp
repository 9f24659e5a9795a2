// Noticing that a Tensor which a traced function captured now refers to something else.
//
// The captures of a lambda cannot be listed. But while a function is traced, each Tensor object that it reads is noted
// by its address. Assigning to such an object, moving from it or destroying it makes the trace stale. Copies have
// other addresses, so they come and go unnoticed. Variables, layers, metrics and optimizers all hold a Tensor.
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
  /// Lasts while the function is traced. Scopes nest, as functions do.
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

  /// Reads count from now on. The arguments are copied before, since they are no captures.
  void start() { has_started_ = true; }
  /// Whether an object that was read has changed since.
  bool is_stale() const { return is_stale_.load(std::memory_order_relaxed); }
  void mark_stale() { is_stale_ = true; }
  /// Whether it read an object in that range of addresses, other than the traced code's own.
  bool has_read_between(uintptr_t begin, uintptr_t end) const;
  /// Whether a tensor with that id existed before any function that this thread is tracing was called.
  static bool is_older_than_open_traces(uint64_t id);
  /// Counts its objects as read by the functions that are being traced, which are taking its trace in.
  void repeat_reads() const;

  /// Reads are ignored in eager mode, as under `init_scope`, whose code is meant to run once.
  static void set_building_graph(bool building) { is_building_graph_ = building; }

  static void note_read(const Tensor& handle) {
    if (innermost_ != nullptr) note_read_while_tracing(handle);
  }
  static void note_copy(const Tensor& original, const Tensor& copy) {
    if (innermost_ != nullptr) note_copy_while_tracing(original, copy);
  }
  /// The object is about to be destroyed, or to refer to another tensor or to none.
  static void note_change(const Tensor& handle);
  /// The object has been given a tensor by the code that this thread is tracing, if it is tracing any.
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
  // Each object that was read, and whether it belongs to the traced code, which may change its own locals freely.
  // This and `is_open_` are guarded by the lock of the table of watched objects.
  std::unordered_map<const Tensor*, bool> is_local_;
  bool is_open_ = false;

  // These are used only by the tracing thread, while the scope lasts.
  HandleWatch* outer_ = nullptr;
  bool has_started_ = false;
  uint64_t first_new_id_ = 0;
  std::unordered_set<const Tensor*> written_;
};

}  // namespace tapeflow::detail

namespace tapeflow {

using detail::HandleWatch;

/// An empty tensor for an object to hold, so that it can be watched although it has no other.
Tensor new_identity();

}  // namespace tapeflow
