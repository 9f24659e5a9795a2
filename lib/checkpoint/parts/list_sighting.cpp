#include "lib/checkpoint/parts/list_sighting.hpp"

#include "lib/core/tracking/follower.hpp"
#include "lib/core/tracking/peek.hpp"

namespace tapeflow::detail {
namespace {

// The layout of a vector in both libstdc++ and libc++.
struct VectorBytes {
  const char* begin;
  const char* end;
  const char* end_of_capacity;
};
static_assert(sizeof(VectorBytes) == sizeof(Variables));

// Where in a Variable to find `holders.get()`. In both standard libraries that pointer is a shared_ptr's first word.
std::ptrdiff_t offset_of_holders() {
  const Variable sample;
  return reinterpret_cast<const char*>(&AnchorAccess::holders(sample)) - reinterpret_cast<const char*>(&sample);
}

}  // namespace

ListSighting sighting_of(const Variables& list) {
  ListSighting seen{.storage = list.data()};
  for (const Variable& variable : list) seen.holders.push_back(AnchorAccess::holders(variable).get());
  return seen;
}

std::optional<ListSighting> look_for_list(const void* address) {
  VectorBytes list{};
  if (!peek(address, &list, sizeof(list)) || list.begin == nullptr) return std::nullopt;
  if (list.begin >= list.end || list.end > list.end_of_capacity) return std::nullopt;
  if ((list.end - list.begin) % sizeof(Variable) != 0) return std::nullopt;

  ListSighting seen{.storage = list.begin};
  for (const char* element = list.begin; element != list.end; element += sizeof(Variable)) {
    const void* holders = nullptr;
    if (!peek(element + offset_of_holders(), &holders, sizeof(holders)) || !is_held_state(holders)) return std::nullopt;
    seen.holders.push_back(holders);
  }
  return seen;
}

}  // namespace tapeflow::detail
