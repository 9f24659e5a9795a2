#include "lib/core/tracking/constructions.hpp"

#include <array>
#include <map>
#include <utility>

#include "kernels/runtime/fork_safe_mutex.hpp"

namespace tapeflow {
namespace {

constexpr size_t kRecentEntries = 1024;

struct Log {
  std::map<uint64_t, std::weak_ptr<const Construction>> entries;  // By serial number.
  // An entry is owned by the variable's state or the module's record. This ring keeps recent entries alive beyond that,
  // so that a member is still found if it is assigned new contents before its module is first used.
  std::array<ConstructionPointer, kRecentEntries> recent;
};

constinit std::atomic<int64_t> watchers{0};
constinit std::atomic<uint64_t> last_serial{0};
constinit std::atomic<void (*)(const ConstructionPointer&)> variable_listener{nullptr};
constinit thread_local int unlogged_scopes = 0;

Log& the_log() {
  static auto* const log = new Log;  // Never freed, because the destructor of a static module still uses it.
  return *log;
}

std::mutex& log_mutex() { return kernels::fork_safe_mutex<Log>(); }

void delete_entry(const Construction* entry) {
  remove_from_log(*entry);
  delete entry;
}

void insert(const ConstructionPointer& entry) {
  ConstructionPointer evicted;  // Declared first so that it is released after the lock, which its deleter takes.
  const std::lock_guard lock(log_mutex());
  Log& log = the_log();
  log.entries.emplace(entry->serial, entry);
  ConstructionPointer& slot = log.recent[entry->serial % kRecentEntries];
  evicted = std::move(slot);
  slot = entry;
}

}  // namespace

ConstructionWatch::ConstructionWatch() { ++watchers; }

void ConstructionWatch::stop() {
  if (watching_.exchange(false)) --watchers;
}

bool ConstructionWatch::is_any_on() { return watchers > 0; }

UnloggedVariables::UnloggedVariables() { ++unlogged_scopes; }

UnloggedVariables::~UnloggedVariables() { --unlogged_scopes; }

bool UnloggedVariables::are_in_scope() { return unlogged_scopes > 0; }

ConstructionPointer log_construction(Construction construction) {
  construction.serial = ++last_serial;
  construction.thread = std::this_thread::get_id();
  if (ConstructionWatch::is_any_on()) construction.calls = call_stack();

  ConstructionPointer entry(new Construction(std::move(construction)), delete_entry);
  insert(entry);

  const auto listener = variable_listener.load();
  const bool is_variable = entry->variable_id != 0;
  if (listener != nullptr && is_variable) listener(entry);
  return entry;
}

void remove_from_log(const Construction& entry) {
  const std::lock_guard lock(log_mutex());
  the_log().entries.erase(entry.serial);
}

void listen_for_variables(void (*listener)(const ConstructionPointer&)) { variable_listener = listener; }

ConstructionPointer construction_after(uint64_t serial) {
  const std::lock_guard lock(log_mutex());
  const auto& entries = the_log().entries;
  for (auto next = entries.upper_bound(serial); next != entries.end(); ++next) {
    if (ConstructionPointer entry = next->second.lock()) return entry;
  }
  return nullptr;
}

std::vector<ConstructionPointer> variable_constructions() {
  std::vector<ConstructionPointer> found;
  {
    const std::lock_guard lock(log_mutex());
    for (const auto& [serial, entry] : the_log().entries) found.push_back(entry.lock());
  }
  // Outside the lock, because dropping the last pointer to an entry takes it.
  std::erase_if(found, [](const ConstructionPointer& entry) { return entry == nullptr || entry->variable_id == 0; });
  return found;
}

uint64_t last_construction_serial() { return last_serial; }

}  // namespace tapeflow
