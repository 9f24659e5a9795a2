// The library's notes on one module: which module lists it, how it was constructed, and whether its `list_parts` has
// been checked. A record belongs to the module's contents, so a move hands it on to the new object.
//
// The parent links give an error its "in the layer encoder/2 of Net". The rest is the evidence that
// unlisted_members.hpp works from. The record itself catches a layer that `set_training` cannot reach:
//
//     struct Net : Module { Dropout dropout{0.5}; ... };  // Its list_parts does not name `dropout`.
//     net(x);  // Throws when `dropout` reads its mode, instead of dropping values during evaluation.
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
  /// Gives a new record to a module whose constructor is running.
  static void create_for(Module& module);
  /// Hands a record on when its module is moved, and forgets what held only for the old address.
  static void transfer(Module& from, Module& to) noexcept;

  static bool was_moved_from(const Module& module) { return module.record_ == nullptr; }
  /// Throws if the module was moved from.
  static ModuleRecord& of(const Module& module) {
    if (was_moved_from(module)) module.status();  // This throws the error.
    return *module.record_;
  }

  explicit ModuleRecord(const Module& module) : module_(&module) {}

  /// The object that holds the module's contents now.
  const Module& module() const { return *module_; }

  // The module's place in a model.

  /// Notes that `parent` lists this module under that name.
  void set_parent(const Module& parent, const std::string& name);
  bool has_parent(const Module& parent) const { return last_parent_ == parent.record_.get(); }
  /// As in "encoder/2 of Net", or "" if no module is known to list this one.
  std::string path() const;

  /// Makes the traces being built go stale when an ancestor of this module is moved or swapped. Watching this module
  /// alone is not enough: if it lies in a vector or behind a pointer, it stays at its address when its owner moves.
  void watch_ancestors() const;

  // How the module was constructed. The log is that of constructions.hpp.

  /// The log entry of its construction. Null if it was made inside a `forward`, where modules are not logged.
  const Construction* construction() const { return construction_.get(); }
  /// That entry if there is one, and the entries of its latest moves.
  std::vector<const Construction*> log_entries() const;
  /// Whether the order of the log allows that this module's constructor made `other`: this module came first, on the
  /// same thread, and had not been moved yet.
  bool may_have_constructed(const Construction& other) const;

  /// Whether the size of the whole derived object is known, which it is only for a Cloneable.
  bool knows_its_size() const { return module_->known_size() > sizeof(Module); }
  /// Whether an address lies within the known bytes of the object.
  bool contains(const void* address) const { return contains_when_at(module_, address); }
  /// The same for where the object was constructed. It must have a `construction()`.
  bool contained_at_construction(const void* address) const {
    return contains_when_at(construction_->address, address);
  }

  // The check of its own `list_parts`.

  /// Whether its `list_parts` has been compared with its members, and nothing since calls for another check.
  bool is_checked() const { return checked_.load(std::memory_order_acquire); }
  bool was_ever_checked() const { return was_ever_checked_; }
  void set_checked();

  /// Takes the variables that one call of `forward` made. If any outlived the call, the module is checked again.
  void add_lazy_variables(const std::vector<ConstructionPointer>& variables);
  /// The variables that `forward` has made and kept since the last check.
  std::vector<ConstructionPointer> lazy_variables() const;

  // What the check of another module's `list_parts` found out about this module.

  /// Notes that `owner` made this module and does not list it, but may have given it away. If `owner` later applies
  /// this module, that shows it to be a member after all.
  void set_suspected_owner(const Module& owner);
  bool is_suspected_member_of(const Module& owner) const;

  /// Notes that this module is a member of `owner`, which does not list it.
  void set_left_out_by(const Module& owner) { left_out_by_ = &typeid(owner); }
  /// Throws if this module is such a member, since its owner's `set_training` does not reach it.
  void refuse_if_left_out() const;

 private:
  using Ancestors = std::vector<std::shared_ptr<const ModuleRecord>>;

  /// The records of its parent, the parent's parent, and so on. The caller holds the lock.
  Ancestors ancestors() const;
  bool contains_when_at(const void* module_address, const void* address) const;
  void note_move_to(const Module& module);

  const Module* module_;
  // Traces watch this handle, which is reported as changed when the module moves.
  Tensor location_ = make_watchable_tensor();

  std::weak_ptr<const ModuleRecord> parent_;
  std::atomic<const ModuleRecord*> last_parent_{nullptr};  // The same, to compare without a lock.
  const std::type_info* parent_type_ = nullptr;
  std::string name_;  // What the parent calls this module.

  // Makes the log keep call stacks until the module is checked or moved. By then its constructor has ended.
  std::optional<ConstructionWatch> watch_;
  ConstructionPointer construction_;
  std::vector<ConstructionPointer> moves_;      // The latest few. A move may have made it another module's member.
  uint64_t serial_at_first_move_ = UINT64_MAX;  // The log's highest serial number at that time.

  std::atomic<bool> checked_{false};
  std::atomic<bool> was_ever_checked_{false};
  std::vector<ConstructionPointer> lazy_variables_;

  std::atomic<uint64_t> suspected_owner_{0};  // The serial number of the owner's construction, or 0.
  std::atomic<const std::type_info*> left_out_by_{nullptr};
};

/// For comparing the addresses of unrelated objects.
inline uintptr_t as_integer(const void* address) { return reinterpret_cast<uintptr_t>(address); }

}  // namespace tapeflow::nn
