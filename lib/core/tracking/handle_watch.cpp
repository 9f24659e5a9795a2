#include "lib/core/tracking/handle_watch.hpp"

#include <algorithm>
#include <array>

#include "kernels/runtime/fork_safe_mutex.hpp"
#include "lib/core/tensor_impl.hpp"

namespace tapeflow {
namespace {

// For each watched Tensor object, the traces that read it.
using WatchTable = std::unordered_multimap<const Tensor*, HandleWatch*>;

// It is never destroyed, because tensors in static variables may outlive it.
WatchTable& watch_table() {
  static auto* table = new WatchTable;
  return *table;
}

std::mutex& table_mutex() { return kernels::fork_safe_mutex<WatchTable>(); }

/// A filter in front of the table: the number of entries whose address hashes like that of `handle`. If it is zero the
/// handle is not watched, so most copies of a watched tensor can be destroyed without taking the lock.
std::atomic<uint32_t>& entries_in_bucket(const Tensor* handle) {
  constexpr size_t kBuckets = 1 << 14;
  static constinit std::array<std::atomic<uint32_t>, kBuckets> counts{};
  return counts[reinterpret_cast<uintptr_t>(handle) / sizeof(Tensor) % kBuckets];
}

/// The tensor behind a handle, or null if it is empty or symbolic. Symbolic tensors need no watching, because a trace
/// that captures one is never reused.
TensorImpl* concrete_tensor(const Tensor& handle) {
  TensorImpl* tensor = detail::Access::impl(handle);
  return tensor == nullptr || tensor->symbolic ? nullptr : tensor;
}

}  // namespace

HandleWatch::Scope::Scope(HandleWatch& watch) : watch_(watch) {
  watch.first_new_id_ = tensor_id_boundary();
  watch.is_open_ = true;
  watch.outer_ = innermost_;
  innermost_ = &watch;
}

HandleWatch::Scope::~Scope() {
  innermost_ = watch_.outer_;
  watch_.written_ = {};
  const std::lock_guard lock(table_mutex());
  watch_.is_open_ = false;
}

HandleWatch::~HandleWatch() {
  const std::lock_guard lock(table_mutex());
  for (const auto& [handle, is_local] : is_local_) {
    const auto [first, last] = watch_table().equal_range(handle);
    const auto own_entry = std::find_if(first, last, [this](const auto& entry) { return entry.second == this; });
    watch_table().erase(own_entry);
    --entries_in_bucket(handle);
  }
}

// The caller holds the lock.
void HandleWatch::add_to_open_watches(const Tensor& handle) {
  for (HandleWatch* watch = innermost_; watch != nullptr; watch = watch->outer_) {
    if (!watch->has_started_) continue;
    const bool is_local = impl(handle).id > watch->first_new_id_ || watch->written_.contains(&handle);
    const bool is_first_read = watch->is_local_.emplace(&handle, is_local).second;
    if (!is_first_read) continue;
    watch_table().emplace(&handle, watch);
    ++entries_in_bucket(&handle);
  }
}

bool HandleWatch::has_read_between(uintptr_t begin, uintptr_t end) const {
  const std::lock_guard lock(table_mutex());
  for (const auto& [handle, is_local] : is_local_) {
    const auto address = reinterpret_cast<uintptr_t>(handle);
    if (!is_local && address >= begin && address < end) return true;
  }
  return false;
}

bool HandleWatch::is_older_than_open_traces(uint64_t id) {
  for (const HandleWatch* watch = innermost_; watch != nullptr; watch = watch->outer_) {
    if (id > watch->first_new_id_) return false;
  }
  return true;
}

void HandleWatch::add_reads_to_open_traces() const {
  if (innermost_ == nullptr) return;
  const std::lock_guard lock(table_mutex());
  for (const auto& [handle, is_local] : is_local_) add_to_open_watches(*handle);
}

void HandleWatch::note_read_while_tracing(const Tensor& handle) {
  TensorImpl* tensor = concrete_tensor(handle);
  if (tensor == nullptr || !is_building_graph_) return;
  tensor->is_watched.store(true, std::memory_order_relaxed);
  const std::lock_guard lock(table_mutex());
  add_to_open_watches(handle);
}

void HandleWatch::note_copy_while_tracing(const Tensor& original, const Tensor& copy) {
  TensorImpl* tensor = concrete_tensor(original);
  if (tensor == nullptr) return;
  // Set the flag even if the read is not recorded. Only a flagged tensor reports its moves, and the trace must learn
  // that any object which the copy is moved to is a local too.
  tensor->is_watched.store(true, std::memory_order_relaxed);
  note_read_while_tracing(original);
  note_write(copy);
}

void HandleWatch::note_write_while_tracing(const Tensor& handle) {
  for (HandleWatch* watch = innermost_; watch != nullptr; watch = watch->outer_) watch->written_.insert(&handle);
}

void HandleWatch::note_change(const Tensor& handle) {
  if (entries_in_bucket(&handle).load(std::memory_order_relaxed) != 0) stop_watching(handle);
}

void HandleWatch::stop_watching(const Tensor& handle) {
  const std::lock_guard lock(table_mutex());
  const auto [first, last] = watch_table().equal_range(&handle);
  for (auto entry = first; entry != last; ++entry) {
    HandleWatch& watch = *entry->second;
    const bool was_local = watch.is_local_.extract(&handle).mapped();
    const bool is_changing_own_local = watch.is_open_ && was_local;
    if (!is_changing_own_local) watch.is_stale_ = true;
    --entries_in_bucket(&handle);
  }
  watch_table().erase(first, last);
}

Tensor make_watchable_tensor() { return bare_tensor(uint8, {0}); }

void detail::note_assigned_handle(const Tensor& from, const Tensor& to) noexcept {
  HandleWatch::note_change(from);
  if (Access::impl(from) == Access::impl(to)) return;  // `to` keeps the tensor that it has.
  HandleWatch::note_change(to);
  HandleWatch::note_write(to);
}

void detail::note_moved_handle(const Tensor& from, const Tensor& to) noexcept {
  HandleWatch::note_change(from);
  HandleWatch::note_write(to);
}

}  // namespace tapeflow
