// Several elementwise loops over one block after another, so that what passes between them stays in the L1 cache.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/elementwise/loop.hpp"

namespace tapeflow::kernels {

/// Loops over values of `rows` by `columns` elements, in order.
struct Chain {
  struct Operand {
    enum class Source { input, output, temporary };
    Source source = Source::input;
    int index = 0;
    int item_bytes = 0;
    bool varies_by_row = true;  // Only inputs are ever broadcast.
    bool varies_by_column = true;
  };

  struct Link {
    Loop loop;
    std::vector<Operand> inputs;
    Operand output;
  };

  int64_t rows = 0;
  int64_t columns = 0;
  std::vector<Link> links;
  int temporaries = 0;
  int cost = 0;  // For one element, as parallel.hpp counts it.
};

void run_chain(const Chain& chain, const void* const* inputs, void* const* outputs);

}  // namespace tapeflow::kernels
