#include "kernels/movement/interleave.hpp"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/movement/interleave.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tapeflow::kernels::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// The shape is a copy, since the compiler must assume that a vector store changes the original.
template <int kRows>
void interleave_rows(const Interleaving shape, const uint32_t* from, uint32_t* to) {
  constexpr hn::CappedTag<uint32_t, kLeastInterleavedLength> d;
  constexpr auto kLanes = static_cast<int64_t>(hn::MaxLanes(d));
  for (int64_t matrix = 0; matrix < shape.matrices; ++matrix) {
    for (int64_t next = 0; next < shape.length; next += kLanes) {
      const int64_t column = std::min(next, shape.length - kLanes);  // The last vector overlaps the one before it.
      const uint32_t* const in = from + matrix * shape.from_stride + column;
      uint32_t* const out = to + matrix * shape.to_stride + column * kRows;
      const auto row = [&](int i) HWY_ATTR { return hn::LoadU(d, in + i * shape.row_stride); };
      if constexpr (kRows == 2) hn::StoreInterleaved2(row(0), row(1), d, out);
      if constexpr (kRows == 3) hn::StoreInterleaved3(row(0), row(1), row(2), d, out);
      if constexpr (kRows == 4) hn::StoreInterleaved4(row(0), row(1), row(2), row(3), d, out);
    }
  }
}

void interleave_items(const Interleaving& shape, const uint32_t* from, uint32_t* to) {
  if (shape.rows == 2) interleave_rows<2>(shape, from, to);
  if (shape.rows == 3) interleave_rows<3>(shape, from, to);
  if (shape.rows == 4) interleave_rows<4>(shape, from, to);
}

}  // namespace
}  // namespace tapeflow::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapeflow::kernels {

HWY_EXPORT(interleave_items);

void interleave(const Interleaving& shape, const void* from, void* to) {
  HWY_DYNAMIC_DISPATCH(interleave_items)(shape, static_cast<const uint32_t*>(from), static_cast<uint32_t*>(to));
}

}  // namespace tapeflow::kernels
#endif
