#include "lib/nn/module/module_record.hpp"

#include <algorithm>
#include <unordered_set>

#include "kernels/runtime/fork_safe_mutex.hpp"
#include "lib/core/errors/fail.hpp"
#include "lib/core/errors/origin.hpp"
#include "lib/nn/module/module_tree.hpp"

namespace tapeflow::nn {
namespace {

constexpr size_t kMostMovesKept = 8;

// Threads may list a model's variables at the same time, and each then sets the parents.
std::mutex& parents_mutex() { return kernels::fork_safe_mutex<ModuleRecord>(); }

ConstructionPointer log_module(const Module& module, const std::shared_ptr<ModuleRecord>& record) {
  return log_construction({.address = &module, .module_object = detail::Follower(module), .module = record});
}

}  // namespace

void ModuleRecord::make(Module& module) {
  module.record_ = std::make_shared<ModuleRecord>(module);
  // A `forward` that makes a temporary layer must not pay for the log on every call.
  if (OriginScope::innermost_layer() != nullptr) return;
  module.record_->watch_.emplace();
  module.record_->construction_ = log_module(module, module.record_);
}

void ModuleRecord::move(Module& from, Module& to) noexcept {
  to.record_ = std::move(from.record_);
  if (to.record_ == nullptr) return;
  ModuleRecord& record = *to.record_;
  record.module_ = &to;
  HandleWatch::note_change(record.place_);
  record.left_out_by_ = nullptr;
  record.suspected_owner_ = 0;
  record.first_moved_after_ = std::min(record.first_moved_after_, last_construction_serial());
  if (record.watch_) record.watch_->stop();
  if (ConstructionWatch::is_any_on()) {
    if (record.moves_.size() == kMostMovesKept) record.moves_.erase(record.moves_.begin());
    record.moves_.push_back(log_module(to, to.record_));
  }
  const std::lock_guard lock(parents_mutex());
  record.parent_.reset();
  record.last_parent_ = nullptr;
}

void ModuleRecord::set_parent(const Module& parent, const std::string& name) {
  left_out_by_ = nullptr;
  const std::lock_guard lock(parents_mutex());
  parent_ = parent.record_;
  last_parent_ = parent.record_.get();
  parent_type_ = &typeid(parent);
  name_ = name;
}

std::vector<std::shared_ptr<const ModuleRecord>> ModuleRecord::owners() const {
  std::vector<std::shared_ptr<const ModuleRecord>> owners;
  std::unordered_set<const ModuleRecord*> seen{this};  // Two modules may list each other.
  for (auto owner = parent_.lock(); owner != nullptr; owner = owner->parent_.lock()) {
    if (!seen.insert(owner.get()).second) break;
    owners.push_back(owner);
  }
  return owners;
}

std::string ModuleRecord::path() const {
  const std::lock_guard lock(parents_mutex());
  std::string path;
  const std::type_info* model = nullptr;
  const ModuleRecord* part = this;
  for (const auto& owner : owners()) {
    path = path.empty() ? part->name_ : part->name_ + "/" + path;
    model = part->parent_type_;
    part = owner.get();
  }
  return model == nullptr ? "" : path + " of " + type_name(*model);
}

void ModuleRecord::watch_owners() const {
  std::unique_lock lock(parents_mutex());
  const auto found = owners();
  lock.unlock();  // A fork takes this lock and the watch's in either order.
  for (const auto& owner : found) HandleWatch::note_read(owner->place_);
}

std::vector<const Construction*> ModuleRecord::entries() const {
  std::vector<const Construction*> entries{construction_.get()};
  for (const ConstructionPointer& move : moves_) entries.push_back(move.get());
  return entries;
}

bool ModuleRecord::was_in_place_for(const Construction& other) const {
  return construction_ != nullptr && construction_->thread == other.thread && construction_->serial < other.serial &&
         other.serial <= first_moved_after_;
}

bool ModuleRecord::spans(const void* module_address, const void* address) const {
  const auto number = [](const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); };
  const uintptr_t base_offset = number(module_) - number(dynamic_cast<const void*>(module_));
  const uintptr_t begin = number(module_address) - base_offset;
  return number(address) >= begin && number(address) < begin + module_->known_size();
}

void ModuleRecord::set_checked() {
  checked_.store(true, std::memory_order_release);
  was_ever_checked_ = true;
  if (watch_) watch_->stop();
  std::vector<ConstructionPointer> settled;  // It is released after the lock.
  const std::lock_guard lock(parents_mutex());
  settled.swap(made_while_applied_);
}

void ModuleRecord::add_made_while_applied(const std::vector<ConstructionPointer>& variables) {
  for (const ConstructionPointer& made : variables) {
    const bool is_exempt = construction_after(made->serial - 1) != made;
    if (made->holders.expired() || is_exempt) continue;
    const std::lock_guard lock(parents_mutex());
    made_while_applied_.push_back(made);
    checked_ = false;
  }
}

std::vector<ConstructionPointer> ModuleRecord::made_while_applied() const {
  const std::lock_guard lock(parents_mutex());
  return made_while_applied_;
}

void ModuleRecord::set_suspected_owner(const Module& owner) {
  suspected_owner_ = of(owner).construction_->serial;
  checked_ = false;
}

bool ModuleRecord::is_suspected_member_of(const Module& owner) const {
  const Construction* made = of(owner).construction();
  return made != nullptr && made->serial == suspected_owner_;
}

void ModuleRecord::require_mode_is_followed() const {
  if (const std::type_info* owner = left_out_by_) {
    fail(
        "{}: its list_parts leaves out a {}, which set_training would not reach; name it with parts.add, or with "
        "parts.omit if that is meant",
        type_name(*owner), type_name(*module_));
  }
}

}  // namespace tapeflow::nn
