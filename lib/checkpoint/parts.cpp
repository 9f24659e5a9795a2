#include "lib/checkpoint/parts.hpp"

#include <algorithm>
#include <cstring>
#include <functional>
#include <optional>

#include "lib/checkpoint/parts/list_sighting.hpp"
#include "lib/core/errors/fail.hpp"
#include "lib/core/errors/source_lines.hpp"
#include "lib/io/support/text.hpp"
#include "lib/nn/module/module_tree.hpp"
#include "lib/ops/state/variable_state.hpp"
#include "lib/optimize/optimizer_state.hpp"

namespace tapeflow::detail {

/// Gathers the contents of the parts, and the signs that one of them was replaced out of the checkpoint's sight.
struct Survey {
  CheckpointContents contents;
  std::set<Holders, std::owner_less<>> reached;  // The state that the parts lead to.
  std::optional<std::string> lost_part;          // One whose object is gone, and may have a successor.
};

namespace {

using OptimizerHandle = std::shared_ptr<train::detail::OptimizerState>;

Variable own_handle(const Variable& variable) { return variable.defined() ? by_handle(variable) : Variable(); }

OptimizerHandle own_handle(const train::Optimizer& optimizer) { return train::OptimizerAccess::state(optimizer); }

data::Batches own_handle(data::Batches batches) {
  AnchorAccess::anchor(batches) = Anchor();
  return batches;
}

template <class Map>
void enter_unique(Map& map, const std::string& name, const typename Map::mapped_type& handle) {
  if (!map.emplace(name, handle).second) fail("two parts would be named {}; rename one", io::quote(name));
}

void enter_handle(Survey& survey, const std::string& name, const Variable& variable) {
  if (!variable.defined()) fail("the variable {} is an empty handle", io::quote(name));
  enter_unique(survey.contents.variables, name, variable);
}

void enter_handle(Survey& survey, const std::string& name, const OptimizerHandle& optimizer) {
  enter_unique(survey.contents.optimizers, name, optimizer);
  for (const auto& [state_name, state] : optimizer->own_variables()) {
    survey.reached.insert(AnchorAccess::holders(state));
  }
}

void enter_handle(Survey& survey, const std::string& name, const data::Batches& batches) {
  enter_unique(survey.contents.batches, name, batches);
}

template <class Object>
void enter_object(Survey& survey, const std::string& name, const Object& object) {
  enter_handle(survey, name, own_handle(object));
  survey.reached.insert(AnchorAccess::holders(object));
}

[[noreturn]] void fail_changed_and_destroyed(const std::string& name) {
  fail("{} was changed and then destroyed, so its last contents are unknown; keep it alive until the last save",
       io::quote(name));
}

[[noreturn]] void fail_replaced(const std::string& name) {
  fail(
      "what was added as {} has been replaced along with its container; assign to the object itself, as in "
      "`*pointer = ...` or `list[i] = ...`, add a module rather than a list of its variables, or make a new Checkpoint",
      io::quote(name));
}

constexpr StacksToKeep kStackOfDestruction{.of_destruction = true};

/// Why an object was destroyed.
enum class Ending {
  unknown,            // The program has no debug information.
  out_of_scope,       // Or along with its container.
  container_changed,  // Another object may stand in its place.
  emplaced_over,      // Another does.
};

Ending ending_of(const Fate& fate) {
  constexpr std::string_view kChanges[] = {"operator=", "assign", "reset", "clear", "erase", "pop_back", "resize"};
  const std::string call = call_that_destroyed(fate.calls);
  if (call.empty()) return Ending::unknown;
  if (call == "emplace") return Ending::emplaced_over;
  return std::ranges::count(kChanges, call) > 0 ? Ending::container_changed : Ending::out_of_scope;
}

void release_object(const Trail& trail, CheckpointParts parts) {
  const Anchor* anchor = trail.follow().anchor;
  if (anchor == nullptr || !trail.start_was_assigned_to()) return;
  for (const auto& part : parts) part->release_if_reused(*anchor);
}

void release_earlier_at(const void* address, CheckpointParts earlier) {
  for (const auto& part : earlier) part->release_address(address);
}

/// A variable, an optimizer or a Batches.
template <class Object>
class HandlePart final : public CheckpointPart {
 public:
  HandlePart(std::string name, const Object& object, Follower<Object> follower)
      : name_(std::move(name)), follower_(std::move(follower)), as_added_(own_handle(object)) {
    if (!follower_.follows_nothing()) address_ = &object;
    if (AnchorAccess::holders(object) != nullptr) holders_ = AnchorAccess::holders(object);
  }

  void enter(Survey& survey) const override {
    note_if_dropped(survey);
    if (const Object* object = follower_.find()) return enter_object(survey, name_, *object);
    if (fate().assigned) fail_changed_and_destroyed(name_);
    enter_handle(survey, name_, as_added_);
    if (holders_) survey.reached.insert(*holders_);
    // If its state lives on in another handle, it may just have been a copy that went out of scope.
    const Ending ending = address_ == nullptr ? Ending::unknown : ending_of(fate());
    if (ending == Ending::emplaced_over) fail_replaced(name_);
    if (ending == Ending::container_changed || is_dropped()) survey.lost_part = name_;
  }

  void adopt() override {
    ignore_ending();
    if (!holders_ || holders_->use_count() != 1) return;
    adopted_ = holders_->lock();
    if constexpr (std::is_same_v<Object, Variable>) exempt_from_list_parts(as_added_);
  }

  void release_if_reused(const Anchor& anchor) override {
    if (!follower_.starts_at_reassigned(anchor)) return;
    follower_ = {};
    ignore_ending();
  }

  void release_address(const void* address) override {
    if (address == address_ && follower_.find() == nullptr) ignore_ending();
  }

  void take_over_from(CheckpointParts earlier) const override {
    release_object(follower_, earlier);
    if (address_ != nullptr) release_earlier_at(address_, earlier);
  }

  Fate fate() const { return follower_.follow(); }
  void ignore_ending() { address_ = nullptr; }

  void note_if_dropped(Survey& survey) const {
    if constexpr (std::is_same_v<Object, Variable>) {
      if (is_dropped() && as_added_.defined()) survey.contents.dropped_variables.insert(as_added_.id());
    }
  }

 private:
  bool is_dropped() const { return holders_ && holders_->expired(); }

  std::string name_;
  Follower<Object> follower_;
  const void* address_ = nullptr;  // Null if the object's end means nothing, as for a temporary.
  decltype(own_handle(std::declval<const Object&>())) as_added_;
  std::optional<Holders> holders_;  // Nothing for a variable of the library's own, such as a slot.
  std::shared_ptr<const void> adopted_;
};

using VariablePart = HandlePart<Variable>;

/// A std::vector cannot be followed, but its elements can. It grows either by moving them or into its spare capacity.
class ListPart final : public CheckpointPart {
 public:
  ListPart(std::string name, const Variables& list)
      : name_(std::move(name)), address_(&list), as_added_(sighting_of(list)), may_be_filled_later_(list.empty()) {
    for (const Variable& variable : list) {
      // The elements end together, so one stack tells for all.
      const Follower follower(variable, {.of_destruction = elements_.empty()});
      elements_.emplace_back(fmt::format("{}/{}", name_, elements_.size()), variable, follower).ignore_ending();
    }
    if (!list.empty() && list.size() < list.capacity()) {
      spare_slot_ = const_cast<Variable*>(list.data() + list.size());
      std::memcpy(spare_slot_, &kUnusedMark, sizeof(kUnusedMark));
    }
  }

  void enter(Survey& survey) const override {
    if (changed_length()) {
      fail("the list {} was resized after it was added; add it when it is complete, or make it part of a module",
           io::quote(name_));
    }
    if (may_be_filled_later_) survey.lost_part = name_;
    if (address_ != nullptr && !elements_.empty()) check_not_replaced(survey);
    for (const VariablePart& element : elements_) element.enter(survey);
  }

  void adopt() override {
    may_be_filled_later_ = false;
    address_ = nullptr;
    for (VariablePart& element : elements_) element.adopt();
  }

  void release_if_reused(const Anchor& anchor) override {
    for (VariablePart& element : elements_) element.release_if_reused(anchor);
  }

  void release_address(const void* address) override {
    if (address == address_ && !elements_.empty() && elements_[0].fate().anchor == nullptr) address_ = nullptr;
  }

  void take_over_from(CheckpointParts earlier) const override {
    for (const VariablePart& element : elements_) element.take_over_from(earlier);
    release_earlier_at(address_, earlier);
  }

 private:
  static constexpr uint64_t kUnusedMark = 0xa5a5'a5a5'a5a5'a5a5;  // No Variable starts so, since it is no address.

  bool changed_length() const {
    size_t alive = 0;
    for (const VariablePart& element : elements_) {
      const Fate fate = element.fate();
      if (fate.moved) return true;
      if (fate.anchor != nullptr) ++alive;
    }
    if (alive == 0) return false;  // The list as a whole was destroyed.
    if (alive < elements_.size()) return true;
    // The elements are where they were, so the vector's storage is still allocated.
    return spare_slot_ != nullptr && std::memcmp(spare_slot_, &kUnusedMark, sizeof(kUnusedMark)) != 0;
  }

  void check_not_replaced(Survey& survey) const {
    const std::optional<ListSighting> now = look_for_list(address_);
    const Fate first = elements_[0].fate();
    if (first.anchor != nullptr) {
      // Its storage has gone to another vector, by a swap or a move, and it has been given other storage.
      if (now && now->storage != as_added_.storage) fail_replaced(name_);
      return;
    }
    if (now && now->holders == as_added_.holders) return;
    const Ending ending = ending_of(first);
    if (ending == Ending::container_changed || ending == Ending::emplaced_over) fail_replaced(name_);
    if (ending == Ending::unknown && now) survey.lost_part = name_;
  }

  std::string name_;
  const void* address_;  // Null if what becomes of the vector means nothing, as for a temporary.
  ListSighting as_added_;
  std::vector<VariablePart> elements_;
  void* spare_slot_ = nullptr;  // Where the vector would construct its next element.
  bool may_be_filled_later_;    // An empty list has nothing to follow.
};

class ModulePart final : public CheckpointPart {
 public:
  ModulePart(std::string name, const nn::Module& module)
      : name_(std::move(name)),
        follower_(module, kStackOfDestruction),
        has_changed_(nn::ModuleTree(module).watch_for_changes()) {
    for (const auto& [path, variable] : module.named_variables()) {
      as_added_.emplace_back(name_ + "/" + path, variable, Follower<Variable>());
    }
  }

  void enter(Survey& survey) const override {
    if (const nn::Module* module = follower_.find()) {
      for (const auto& [path, variable] : module->named_variables()) enter_object(survey, name_ + "/" + path, variable);
      for (const VariablePart& variable : as_added_) variable.note_if_dropped(survey);
      return;
    }
    if (has_changed_()) fail_changed_and_destroyed(name_);
    if (may_have_successor()) survey.lost_part = name_;
    for (const VariablePart& variable : as_added_) variable.enter(survey);
  }

  void adopt() override {
    is_temporary_ = true;
    for (VariablePart& variable : as_added_) variable.adopt();
  }

  void release_if_reused(const Anchor& anchor) override {
    if (follower_.starts_at_reassigned(anchor)) follower_ = {};
  }

  void take_over_from(CheckpointParts earlier) const override { release_object(follower_, earlier); }

 private:
  // A module has no copies, so handles that keep its variables alive are no sign that they are still in use.
  bool may_have_successor() const {
    if (is_temporary_ || follower_.follows_nothing()) return false;
    const Fate fate = follower_.follow();
    return !fate.ended_on_stack || ending_of(fate) != Ending::out_of_scope;
  }

  std::string name_;
  Follower<nn::Module> follower_;
  bool is_temporary_ = false;
  std::function<bool()> has_changed_;
  std::vector<VariablePart> as_added_;  // For when the module is gone.
};

}  // namespace

std::shared_ptr<CheckpointPart> make_part(const std::string& name, const Variable& variable) {
  return std::make_shared<VariablePart>(name, variable, Follower(variable, kStackOfDestruction));
}

std::shared_ptr<CheckpointPart> make_part(const std::string& name, const Variables& variables) {
  return std::make_shared<ListPart>(name, variables);
}

std::shared_ptr<CheckpointPart> make_part(const std::string& name, const nn::Module& module) {
  return std::make_shared<ModulePart>(name, module);
}

std::shared_ptr<CheckpointPart> make_part(const std::string& name, const train::Optimizer& optimizer) {
  return std::make_shared<HandlePart<train::Optimizer>>(name, optimizer, Follower(optimizer, kStackOfDestruction));
}

std::shared_ptr<CheckpointPart> make_part(const std::string& name, const data::Batches& batches) {
  return std::make_shared<HandlePart<data::Batches>>(name, batches, Follower(batches, kStackOfDestruction));
}

std::set<std::string> names_in(const CheckpointPart& part) {
  Survey survey;
  part.enter(survey);
  std::set<std::string> names;
  for (const auto& [name, variable] : survey.contents.variables) names.insert(name);
  for (const auto& [name, optimizer] : survey.contents.optimizers) names.insert(name);
  for (const auto& [name, batches] : survey.contents.batches) names.insert(name);
  return names;
}

CheckpointContents contents_of(CheckpointParts parts) {
  Survey survey;
  for (const auto& part : parts) part->enter(survey);

  // Giving a pointer or a container a new object destroys the old one, which looks just like the end of its scope. The
  // old state is safe to use only if the program holds none outside the checkpoint that could have taken its place.
  std::erase_if(survey.reached, [](const Holders& holders) { return holders.expired(); });
  if (survey.lost_part && held_state_count() > std::ssize(survey.reached)) {
    fail(
        "what was added as {} is empty or destroyed, and something that is not in the checkpoint may have taken its "
        "place; assign to the object that was added, as in `*pointer = ...`, or make a new Checkpoint",
        io::quote(*survey.lost_part));
  }
  return std::move(survey.contents);
}

}  // namespace tapeflow::detail
