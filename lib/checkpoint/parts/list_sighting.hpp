// Looking at what a `std::vector` of variables holds now, although it may have been destroyed. This catches:
//
//     checkpoint.add("weights", list);
//     std::swap(list, other_list);  // `save` throws, rather than write what is now `other_list`.
//
// A swap touches no element, and a vector does not report its own destruction. All that can be done is to read the
// memory where the vector was, with `peek`, which is safe at any address.
#pragma once

#include <optional>
#include <vector>

#include "tapeflow/variable.hpp"

namespace tapeflow::detail {

/// A list of variables at one moment. The addresses are only compared, never dereferenced.
struct ListSighting {
  const void* storage;
  std::vector<const void*> holders = {};  // Each element's HandleToken, which identifies its variable.
};

ListSighting sighting_of(const Variables& list);

/// Gives nothing unless the memory at `address` reads as a non-empty vector of variables that the program holds. Even
/// then, it may be the remains of a destroyed list, or another list that has that address now.
std::optional<ListSighting> look_for_list(const void* address);

}  // namespace tapeflow::detail
