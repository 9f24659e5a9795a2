#include "lib/checkpoint/parts/handle_part.hpp"

#include <type_traits>

#include "lib/checkpoint/parts/destruction.hpp"
#include "lib/ops/state/variable_state.hpp"

namespace tapeflow::detail {
namespace {

template <class Object>
std::shared_ptr<CheckpointPart> make_handle_part(const std::string& name, const Object& object) {
  return std::make_shared<HandlePart<Object>>(name, object, Follower(object, kStackOfDestruction));
}

}  // namespace

template <class Object>
HandlePart<Object>::HandlePart(std::string name, const Object& object, Follower<Object> follower)
    : name_(std::move(name)), follower_(std::move(follower)), as_added_(uncounted_handle(object)) {
  if (!follower_.follows_nothing()) address_ = &object;
  if (AnchorAccess::holders(object) != nullptr) holders_ = AnchorAccess::holders(object);
}

template <class Object>
void HandlePart<Object>::collect(ContentsCollector& collector) const {
  note_if_dropped(collector);
  if (const Object* object = follower_.find()) {
    collector.add_object(name_, *object);
  } else {
    collect_as_added(collector);
  }
}

template <class Object>
void HandlePart<Object>::collect_as_added(ContentsCollector& collector) const {
  if (fate().assigned) fail_changed_and_destroyed(name_);
  collector.add_handle(name_, as_added_);
  if (holders_) collector.note_reached(*holders_);

  const DestructionCause cause = address_ == nullptr ? DestructionCause::unknown : cause_of_destruction(fate());
  if (cause == DestructionCause::emplaced_over) fail_replaced(name_);
  // Otherwise, if the program still has a handle to the state, the object is taken for a copy that went out of scope.
  if (cause == DestructionCause::container_changed || is_dropped()) collector.note_possibly_replaced(name_);
}

template <class Object>
void HandlePart<Object>::adopt_temporary() {
  ignore_destruction();
  const bool is_only_handle = holders_ && holders_->use_count() == 1;
  if (!is_only_handle) return;

  adopted_ = holders_->lock();
  // The checkpoint owns the variable now, so a module whose constructor made it need not list it.
  if constexpr (std::is_same_v<Object, Variable>) exempt_from_list_parts(as_added_);
}

template <class Object>
void HandlePart<Object>::detach_earlier_parts(CheckpointParts earlier) const {
  detach_parts_from_object(earlier, follower_);
  if (address_ != nullptr) detach_parts_from_address(earlier, address_);
}

template <class Object>
void HandlePart<Object>::detach_if_reassigned(const Anchor& anchor) {
  if (!follower_.starts_at_reassigned(anchor)) return;
  follower_ = {};
  ignore_destruction();
}

template <class Object>
void HandlePart<Object>::detach_from_address(const void* address) {
  if (address == address_ && follower_.find() == nullptr) ignore_destruction();
}

template <class Object>
void HandlePart<Object>::note_if_dropped(ContentsCollector& collector) const {
  if constexpr (std::is_same_v<Object, Variable>) {
    if (is_dropped() && as_added_.defined()) collector.note_dropped(as_added_);
  }
}

template class HandlePart<Variable>;

std::shared_ptr<CheckpointPart> make_part(const std::string& name, const Variable& variable) {
  return make_handle_part(name, variable);
}

std::shared_ptr<CheckpointPart> make_part(const std::string& name, const train::Optimizer& optimizer) {
  return make_handle_part(name, optimizer);
}

std::shared_ptr<CheckpointPart> make_part(const std::string& name, const data::Batches& batches) {
  return make_handle_part(name, batches);
}

std::shared_ptr<CheckpointPart> make_part(const std::string& name, const train::History& history) {
  return make_handle_part(name, history);
}

std::shared_ptr<CheckpointPart> make_part(const std::string& name, const data::TableEncoder& encoder) {
  return make_handle_part(name, encoder);
}

}  // namespace tapeflow::detail
