#include "lib/core/loops.hpp"

#include <algorithm>
#include <cstdint>

#include "kernels/elementwise/chain.hpp"
#include "kernels/elementwise/elementwise.hpp"

namespace tapeflow {
namespace {

// What the elementwise kernels assume about element types, checked against the table of dtypes.

constexpr bool fits_in_chain_temporaries(const detail::DTypeTraits& row) {
  return row.bytes <= size_t{kernels::kMaxChainItemBytes};
}

static_assert(std::ranges::all_of(detail::kDTypeTable, fits_in_chain_temporaries),
              "a dtype would overflow the temporaries of fused chains; raise kMaxChainItemBytes");
static_assert(size_of(boolean) == sizeof(uint8_t), "the loops read and write booleans as uint8_t");

}  // namespace

const kernels::Loops& conversion_to(DType target) {
  switch (target) {
    case float32:
      return kernels::to_float32();
    case float64:
      return kernels::to_float64();
    case int32:
      return kernels::to_int32();
    case int64:
      return kernels::to_int64();
    case uint8:
      return kernels::to_uint8();
    case boolean:
      return kernels::to_boolean();
  }
  detail::refuse_dtype("conversion_to", target);
}

}  // namespace tapeflow
