// A std::vector reports neither a swap nor its own end. All that can be done is to look at where it was.
#pragma once

#include <optional>
#include <vector>

#include "tapeflow/variable.hpp"

namespace tapeflow::detail {

/// A list of variables at one moment. The addresses are for comparing only.
struct ListSighting {
  const void* storage;
  std::vector<const void*> holders;  // Tell its variables from any others.
};

ListSighting sighting_of(const Variables& list);

/// For a list that may have been destroyed. Nothing unless the memory there reads as a list of one or more variables
/// that the program holds. That may also be the remains of the list, or another that has the same address now.
std::optional<ListSighting> look_for_list(const void* address);

}  // namespace tapeflow::detail
