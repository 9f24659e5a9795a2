#include "lib/core/constructions.hpp"

#include <map>

#include "kernels/fork_safe_mutex.hpp"

namespace tapeflow {
namespace {

using Log = std::map<uint64_t, std::weak_ptr<const Construction>>;

constinit std::atomic<int64_t> watchers{0};
constinit std::atomic<uint64_t> last_serial{0};

Log& entries() {
  static auto* const log = new Log;  // Never freed: a static model may outlive it.
  return *log;
}

void remove_entry(const Construction* entry) {
  const std::lock_guard lock(kernels::fork_safe_mutex<Log>());
  entries().erase(entry->serial);
  delete entry;
}

}  // namespace

ConstructionWatch::ConstructionWatch() { ++watchers; }

void ConstructionWatch::stop() {
  if (watching_.exchange(false)) --watchers;
}

ConstructionPointer log_construction(Construction construction) {
  if (watchers == 0) return nullptr;
  construction.serial = ++last_serial;
  construction.thread = std::this_thread::get_id();
  construction.calls = call_stack();
  ConstructionPointer entry(new Construction(std::move(construction)), remove_entry);
  const std::lock_guard lock(kernels::fork_safe_mutex<Log>());
  entries().emplace(entry->serial, entry);
  return entry;
}

ConstructionPointer construction_after(uint64_t serial) {
  const std::lock_guard lock(kernels::fork_safe_mutex<Log>());
  for (auto next = entries().upper_bound(serial); next != entries().end(); ++next) {
    if (ConstructionPointer entry = next->second.lock()) return entry;
  }
  return nullptr;
}

uint64_t last_construction_serial() { return last_serial; }

}  // namespace tapeflow
