// The names of the dtypes, and compile-time checks that their table of traits is complete and correct.
#include "tapeflow/dtype.hpp"

#include <algorithm>
#include <iterator>

#include "lib/core/errors/fail.hpp"

namespace tapeflow {
namespace {

using detail::DTypeKind;
using detail::DTypeTraits;
using detail::kDTypeTable;

// The switch has no default, so a new dtype stops the build here. Once it is listed, the first static_assert below
// fails until kDTypeTable has a row for it.
constexpr bool is_enumerator(DType dtype) {
  switch (dtype) {
    case float32:
    case float64:
    case int32:
    case int64:
    case uint8:
    case boolean:
      return true;
  }
  return false;
}

constexpr bool is_in_its_place(const DTypeTraits& row) { return &detail::traits_of(row.dtype) == &row; }

constexpr bool matches_its_element_type(const DTypeTraits& row) {
  return visit_dtype(row.dtype, [&]<Element T>() {
    const bool is_float = row.kind == DTypeKind::floating;
    return dtype_of<T>() == row.dtype && sizeof(T) == row.bytes && std::floating_point<T> == is_float;
  });
}

static_assert(!is_enumerator(DType{std::size(kDTypeTable)}), "a dtype has no row in kDTypeTable");
static_assert(std::ranges::all_of(kDTypeTable, is_in_its_place), "kDTypeTable is not in the order of the enum");
static_assert(std::ranges::all_of(kDTypeTable, matches_its_element_type), "kDTypeTable disagrees with visit_dtype");

}  // namespace

std::string to_string(DType dtype) { return std::string(detail::traits_of(dtype).name); }

void detail::refuse_dtype(std::string_view function, DType dtype) {
  if (!is_enumerator(dtype)) fail("{}: {} is not the number of a dtype", function, static_cast<int>(dtype));
  fail("{}: the dtype {} is not supported", function, dtype);
}

}  // namespace tapeflow
