#include "lib/core/tracking/handle_watch.hpp"

#include <algorithm>
#include <array>

#include "kernels/runtime/fork_safe_mutex.hpp"
#include "lib/core/tensor_impl.hpp"

namespace tapeflow {
namespace {

using WatchTable = std::unordered_multimap<const Tensor*, HandleWatch*>;

// It is never destroyed, because tensors in static variables may outlive it.
WatchTable& watch_table() {
  static auto* table = new WatchTable;
  return *table;
}

std::mutex& table_mutex() { return kernels::fork_safe_mutex<WatchTable>(); }

/// How many entries of the table have an address like this one. Where it is zero, a copy that ends needs no lock.
std::atomic<uint32_t>& entries_near(const Tensor* handle) {
  static constinit std::array<std::atomic<uint32_t>, 1 << 14> counts{};
  return counts[reinterpret_cast<uintptr_t>(handle) / sizeof(Tensor) % counts.size()];
}

/// The tensor behind a handle, unless it has none or is symbolic. A trace that captures a symbolic one is not kept.
TensorImpl* concrete_tensor(const Tensor& handle) {
  TensorImpl* tensor = detail::Access::impl(handle);
  return tensor == nullptr || tensor->symbolic ? nullptr : tensor;
}

}  // namespace

HandleWatch::Scope::Scope(HandleWatch& watch) : watch_(watch) {
  watch.first_new_id_ = tensor_id_boundary();
  watch.is_open_ = true;
  watch.outer_ = std::exchange(innermost_, &watch);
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
    watch_table().erase(std::find_if(first, last, [this](const auto& entry) { return entry.second == this; }));
    --entries_near(handle);
  }
}

// The caller holds the lock.
void HandleWatch::add_to_open_watches(const Tensor& handle) {
  for (HandleWatch* watch = innermost_; watch != nullptr; watch = watch->outer_) {
    if (!watch->has_started_) continue;
    const bool is_local = impl(handle).id > watch->first_new_id_ || watch->written_.contains(&handle);
    if (!watch->is_local_.emplace(&handle, is_local).second) continue;
    watch_table().emplace(&handle, watch);
    ++entries_near(&handle);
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

void HandleWatch::repeat_reads() const {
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
  tensor->is_watched.store(true, std::memory_order_relaxed);  // So that the copy is followed when it moves.
  note_read_while_tracing(original);
  note_write(copy);
}

void HandleWatch::note_write_while_tracing(const Tensor& handle) {
  for (HandleWatch* watch = innermost_; watch != nullptr; watch = watch->outer_) watch->written_.insert(&handle);
}

void HandleWatch::note_change(const Tensor& handle) {
  if (entries_near(&handle).load(std::memory_order_relaxed) != 0) stop_watching(handle);
}

void HandleWatch::stop_watching(const Tensor& handle) {
  const std::lock_guard lock(table_mutex());
  const auto [first, last] = watch_table().equal_range(&handle);
  for (auto entry = first; entry != last; ++entry) {
    HandleWatch& watch = *entry->second;
    const bool was_local = watch.is_local_.extract(&handle).mapped();
    if (!watch.is_open_ || !was_local) watch.is_stale_ = true;
    --entries_near(&handle);
  }
  watch_table().erase(first, last);
}

Tensor new_identity() { return bare_tensor(uint8, {0}); }

void detail::note_assigned_handle(const Tensor& from, const Tensor& to) noexcept {
  HandleWatch::note_change(from);
  if (Access::impl(from) == Access::impl(to)) return;
  HandleWatch::note_change(to);
  HandleWatch::note_write(to);
}

void detail::note_moved_handle(const Tensor& from, const Tensor& to) noexcept {
  HandleWatch::note_change(from);
  HandleWatch::note_write(to);
}

}  // namespace tapeflow
