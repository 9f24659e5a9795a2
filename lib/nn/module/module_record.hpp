// What has been learned about a module: how it was made, and what it is part of. It follows the module through moves.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <typeinfo>
#include <vector>

#include "lib/core/tracking/constructions.hpp"
#include "lib/core/tracking/handle_watch.hpp"
#include "tapeflow/nn/module.hpp"

namespace tapeflow::nn {

class ModuleRecord : public std::enable_shared_from_this<ModuleRecord> {
 public:
  /// Gives one to a module whose constructor is running.
  static void make(Module& module);
  static void move(Module& from, Module& to) noexcept;
  /// Throws if the module was moved from.
  static ModuleRecord& of(const Module& module) {
    if (module.record_ == nullptr) module.status();
    return *module.record_;
  }

  /// False if the module was moved from.
  static bool has_one(const Module& module) { return module.record_ != nullptr; }

  explicit ModuleRecord(const Module& module) : module_(&module) {}

  const Module& module() const { return *module_; }

  /// Notes that `parent` lists it under that name.
  void set_parent(const Module& parent, const std::string& name);
  bool has_parent(const Module& parent) const { return last_parent_ == parent.record_.get(); }
  /// As in "encoder/2 of Net", or "" if no module is known to list it.
  std::string path() const;

  /// Makes the open traces stale when a module that is known to list this one is moved or swapped. A part that lies
  /// in a vector or behind a pointer stays where it is, and would not notice by itself.
  void watch_owners() const;

  /// Its entry in the log, or null if it was made while a layer was applied.
  const Construction* construction() const { return construction_.get(); }
  /// That, and those of its latest moves.
  std::vector<const Construction*> entries() const;
  /// Whether it was made before `other`, on the same thread, and had not been moved by then.
  bool was_in_place_for(const Construction& other) const;
  /// Whether an address was within the object, when that was at `module_address`. Only Cloneable knows its full size.
  bool spans(const void* module_address, const void* address) const;
  bool knows_its_size() const { return module_->known_size() > sizeof(Module); }

  /// Whether its `list_parts` has been compared with its members.
  bool is_checked() const { return checked_.load(std::memory_order_acquire); }
  bool was_ever_checked() const { return was_ever_checked_; }
  void set_checked();

  /// Notes the variables that one call of its `forward` made, and has it checked again if any outlived the call.
  void add_made_while_applied(const std::vector<ConstructionPointer>& variables);
  std::vector<ConstructionPointer> made_while_applied() const;

  /// Notes that `owner` made it and does not list it, but may have given it away. Applying it there settles that.
  void set_suspected_owner(const Module& owner);
  bool is_suspected_member_of(const Module& owner) const;

  /// Notes that it is a member of `owner`, which does not list it.
  void set_left_out_by(const Module& owner) { left_out_by_ = &typeid(owner); }
  /// Throws if it is left out, so that `set_training` does not reach it.
  void require_mode_is_followed() const;

 private:
  /// The records of its parent, the parent's parent, and so on. The caller holds the lock.
  std::vector<std::shared_ptr<const ModuleRecord>> owners() const;

  const Module* module_;
  Tensor place_ = new_identity();  // It counts as changed when the module moves.

  std::weak_ptr<const ModuleRecord> parent_;
  std::atomic<const ModuleRecord*> last_parent_{nullptr};  // The same, to compare without a lock.
  const std::type_info* parent_type_ = nullptr;
  std::string name_;

  std::optional<ConstructionWatch> watch_;
  ConstructionPointer construction_;
  std::vector<ConstructionPointer> moves_;   // The latest few. One may have made it another module's member.
  uint64_t first_moved_after_ = UINT64_MAX;  // A serial number in the log.
  std::atomic<bool> checked_{false};
  std::atomic<bool> was_ever_checked_{false};
  std::vector<ConstructionPointer> made_while_applied_;  // Since it was last checked.
  std::atomic<uint64_t> suspected_owner_{0};             // Its serial number in the log.
  std::atomic<const std::type_info*> left_out_by_{nullptr};
};

}  // namespace tapeflow::nn
