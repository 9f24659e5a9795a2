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

// Guards the parent links and the lazy variables of all records. Several threads may use one model at the same time,
// and merely listing its variables can set parents.
std::mutex& records_mutex() { return kernels::fork_safe_mutex<ModuleRecord>(); }

ConstructionPointer log_module(const Module& module, const std::shared_ptr<ModuleRecord>& record) {
  return log_construction({.address = &module, .module_object = detail::Follower(module), .module = record});
}

// Metrics and optimizers take their variables out of the log, so that a module need not list those.
bool is_still_in_log(const ConstructionPointer& entry) { return construction_after(entry->serial - 1) == entry; }

}  // namespace

void ModuleRecord::create_for(Module& module) {
  module.record_ = std::make_shared<ModuleRecord>(module);

  // A `forward` that makes a temporary layer must not pay for the log on every call.
  if (OriginScope::innermost_layer() != nullptr) return;
  module.record_->watch_.emplace();
  module.record_->construction_ = log_module(module, module.record_);
}

void ModuleRecord::transfer(Module& from, Module& to) noexcept {
  to.record_ = std::move(from.record_);
  if (to.record_ != nullptr) to.record_->note_move_to(to);
}

void ModuleRecord::note_move_to(const Module& module) {
  module_ = &module;
  HandleWatch::note_change(location_);
  left_out_by_ = nullptr;
  suspected_owner_ = 0;

  serial_at_first_move_ = std::min(serial_at_first_move_, last_construction_serial());
  if (watch_) watch_->stop();
  // If another module's constructor may be running, this move may be what initialises one of its members.
  if (ConstructionWatch::is_any_on()) {
    if (moves_.size() == kMostMovesKept) moves_.erase(moves_.begin());
    moves_.push_back(log_module(module, module.record_));
  }

  const std::lock_guard lock(records_mutex());
  parent_.reset();
  last_parent_ = nullptr;
}

void ModuleRecord::set_parent(const Module& parent, const std::string& name) {
  left_out_by_ = nullptr;
  const std::lock_guard lock(records_mutex());
  parent_ = parent.record_;
  last_parent_ = parent.record_.get();
  parent_type_ = &typeid(parent);
  name_ = name;
}

ModuleRecord::Ancestors ModuleRecord::ancestors() const {
  Ancestors found;
  std::unordered_set<const ModuleRecord*> seen{this};  // Two modules may list each other.
  for (auto ancestor = parent_.lock(); ancestor != nullptr; ancestor = ancestor->parent_.lock()) {
    if (!seen.insert(ancestor.get()).second) break;
    found.push_back(ancestor);
  }
  return found;
}

std::string ModuleRecord::path() const {
  const std::lock_guard lock(records_mutex());
  std::string path;
  const std::type_info* root_type = nullptr;
  const ModuleRecord* child = this;
  for (const auto& ancestor : ancestors()) {
    path = path.empty() ? child->name_ : child->name_ + "/" + path;
    root_type = child->parent_type_;
    child = ancestor.get();
  }
  return root_type == nullptr ? "" : path + " of " + type_name(*root_type);
}

void ModuleRecord::watch_ancestors() const {
  std::unique_lock lock(records_mutex());
  const Ancestors found = ancestors();
  // HandleWatch has a lock too. A fork takes the two in either order, so holding both here could deadlock.
  lock.unlock();
  for (const auto& ancestor : found) HandleWatch::note_read(ancestor->location_);
}

std::vector<const Construction*> ModuleRecord::log_entries() const {
  std::vector<const Construction*> entries;
  if (construction_ != nullptr) entries.push_back(construction_.get());
  for (const ConstructionPointer& move : moves_) entries.push_back(move.get());
  return entries;
}

bool ModuleRecord::may_have_constructed(const Construction& other) const {
  if (construction_ == nullptr || construction_->thread != other.thread) return false;
  return construction_->serial < other.serial && other.serial <= serial_at_first_move_;
}

bool ModuleRecord::contains_when_at(const void* module_address, const void* address) const {
  // With multiple inheritance, the Module base need not be at the start of the object.
  const void* whole_object = dynamic_cast<const void*>(module_);
  const uintptr_t base_offset = as_integer(module_) - as_integer(whole_object);

  const uintptr_t begin = as_integer(module_address) - base_offset;
  const uintptr_t end = begin + module_->known_size();
  return as_integer(address) >= begin && as_integer(address) < end;
}

void ModuleRecord::set_checked() {
  checked_.store(true, std::memory_order_release);
  was_ever_checked_ = true;
  if (watch_) watch_->stop();

  // Destroying an entry takes the log's lock, so this vector is declared first and dies after our lock is released.
  std::vector<ConstructionPointer> checked_variables;
  const std::lock_guard lock(records_mutex());
  checked_variables.swap(lazy_variables_);
}

void ModuleRecord::add_lazy_variables(const std::vector<ConstructionPointer>& variables) {
  for (const ConstructionPointer& made : variables) {
    if (!is_still_in_log(made) || made->holders.expired()) continue;
    const std::lock_guard lock(records_mutex());
    lazy_variables_.push_back(made);
    checked_ = false;
  }
}

std::vector<ConstructionPointer> ModuleRecord::lazy_variables() const {
  const std::lock_guard lock(records_mutex());
  return lazy_variables_;
}

void ModuleRecord::set_suspected_owner(const Module& owner) {
  suspected_owner_ = of(owner).construction_->serial;
  checked_ = false;  // So that the next LayerCall on this module looks at its caller.
}

bool ModuleRecord::is_suspected_member_of(const Module& owner) const {
  const Construction* made = of(owner).construction();
  return made != nullptr && made->serial == suspected_owner_;
}

void ModuleRecord::refuse_if_left_out() const {
  const std::type_info* owner = left_out_by_;
  if (owner == nullptr) return;
  fail(
      "{}: its list_parts leaves out a {}, which set_training would not reach; name it with parts.add, or with "
      "parts.omit if that is meant",
      type_name(*owner), type_name(*module_));
}

}  // namespace tapeflow::nn
