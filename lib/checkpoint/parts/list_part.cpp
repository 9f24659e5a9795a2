// The part for a `std::vector` of variables. It catches a list that no longer is what was added:
//
//     checkpoint.add("weights", list);
//     list.push_back(extra);  // `save` throws, rather than leave out `extra`.
//
// A vector has no Anchor, so it cannot be followed, but its elements can. The elements show whether the vector was
// reallocated or shortened. A sentinel in its spare capacity shows whether it grew in place. Reading its memory
// (list_sighting.hpp) shows whether it was swapped or refilled.
#include <cstring>
#include <optional>
#include <vector>

#include "lib/checkpoint/parts/destruction.hpp"
#include "lib/checkpoint/parts/handle_part.hpp"
#include "lib/checkpoint/parts/list_sighting.hpp"
#include "lib/core/errors/fail.hpp"
#include "lib/io/support/text.hpp"

namespace tapeflow::detail {
namespace {

// The sentinel. It is not a valid address, and a Variable starts with a pointer, so constructing a Variable in the
// spare capacity always changes these bytes.
constexpr uint64_t kUnusedMark = 0xa5a5'a5a5'a5a5'a5a5;

class ListPart final : public CheckpointPart {
 public:
  ListPart(std::string name, const Variables& list)
      : name_(std::move(name)), address_(&list), as_added_(sighting_of(list)), may_be_filled_later_(list.empty()) {
    for (size_t i = 0; i < list.size(); ++i) {
      // Call stacks are costly, and the elements are destroyed together, so only the first element keeps one.
      const Follower follower(list[i], {.of_destruction = i == 0});
      elements_.emplace_back(fmt::format("{}/{}", name_, i), list[i], follower);
      elements_.back().ignore_destruction();  // `check_not_replaced` judges that for the list as a whole.
    }

    if (!list.empty() && list.size() < list.capacity()) {
      spare_slot_ = const_cast<Variable*>(list.data() + list.size());
      std::memcpy(spare_slot_, &kUnusedMark, sizeof(kUnusedMark));
    }
  }

  void collect(ContentsCollector& collector) const override {
    if (was_resized()) {
      fail("the list {} was resized after it was added; add it when it is complete, or make it part of a module",
           io::quote(name_));
    }
    if (may_be_filled_later_) collector.note_possibly_replaced(name_);
    if (address_ != nullptr && !elements_.empty()) check_not_replaced(collector);
    for (const VariablePart& element : elements_) element.collect(collector);
  }

  void adopt_temporary() override {
    may_be_filled_later_ = false;
    address_ = nullptr;
    for (VariablePart& element : elements_) element.adopt_temporary();
  }

  void detach_earlier_parts(CheckpointParts earlier) const override {
    for (const VariablePart& element : elements_) element.detach_earlier_parts(earlier);
    detach_parts_from_address(earlier, address_);
  }

  void detach_if_reassigned(const Anchor& anchor) override {
    for (VariablePart& element : elements_) element.detach_if_reassigned(anchor);
  }

  void detach_from_address(const void* address) override {
    if (address != address_ || elements_.empty()) return;
    const bool elements_are_gone = elements_.front().fate().anchor == nullptr;
    if (elements_are_gone) address_ = nullptr;
  }

 private:
  bool was_resized() const {
    size_t alive = 0;
    for (const VariablePart& element : elements_) {
      const Fate fate = element.fate();
      if (fate.moved) return true;
      if (fate.anchor != nullptr) ++alive;
    }
    if (alive == 0) return false;  // The list as a whole was destroyed or refilled.
    if (alive < elements_.size()) return true;

    // The elements are where they were, so the vector's storage is still allocated and the mark can be read.
    return spare_slot_ != nullptr && std::memcmp(spare_slot_, &kUnusedMark, sizeof(kUnusedMark)) != 0;
  }

  void check_not_replaced(ContentsCollector& collector) const {
    const std::optional<ListSighting> now = look_for_list(address_);
    const Fate first_element = elements_.front().fate();

    if (first_element.anchor != nullptr) {
      // The elements are alive. If the list has other storage now, a swap or a move took them to another vector.
      if (now && now->storage != as_added_.storage) fail_replaced(name_);
      return;
    }

    // The elements were destroyed, which does no harm if the list was refilled with the same variables.
    if (now && now->holders == as_added_.holders) return;
    switch (cause_of_destruction(first_element)) {
      case DestructionCause::out_of_scope:
        break;
      case DestructionCause::unknown:
        if (now) collector.note_possibly_replaced(name_);
        break;
      case DestructionCause::container_changed:
      case DestructionCause::emplaced_over:
        fail_replaced(name_);
    }
  }

  std::string name_;
  const void* address_;  // Of the vector. Null if what becomes of the vector is to be ignored, as for a temporary.
  ListSighting as_added_;
  std::vector<VariablePart> elements_;
  void* spare_slot_ = nullptr;  // Where the vector would construct its next element. It holds kUnusedMark until then.
  bool may_be_filled_later_;    // A list that was added empty has no elements to show what becomes of it.
};

}  // namespace

std::shared_ptr<CheckpointPart> make_part(const std::string& name, const Variables& variables) {
  return std::make_shared<ListPart>(name, variables);
}

}  // namespace tapeflow::detail
