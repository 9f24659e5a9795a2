#include "kernels/movement/strided_layout.hpp"

#include <algorithm>
#include <numeric>

namespace tapeflow::kernels {

StridedLayout::StridedLayout(std::span<const int64_t> dims) : rank(static_cast<int>(dims.size())) {
  int64_t stride = 1;
  for (int axis = rank - 1; axis >= 0; --axis) {
    axes[axis] = {.size = dims[axis], .stride = stride};
    stride *= dims[axis];
  }
}

void StridedLayout::select(int axis, int64_t start, int64_t size, int64_t step) {
  // An empty slice may start anywhere, and a slice of one item may have any step, so those products could overflow.
  if (size > 0) offset += start * axes[axis].stride;
  axes[axis] = {.size = size, .stride = size > 1 ? axes[axis].stride * step : 0};
}

StridedLayout StridedLayout::packed() const {
  int64_t dims[kMaxRank];
  for (int axis = 0; axis < rank; ++axis) dims[axis] = axes[axis].size;
  return StridedLayout(std::span<const int64_t>(dims, rank));
}

bool StridedLayout::is_packed() const {
  const StridedLayout contiguous = packed();
  const auto alike = [](const Axis& a, const Axis& b) { return a.size == 1 || a.stride == b.stride; };
  return offset == 0 && std::equal(axes, axes + rank, contiguous.axes, alike);
}

int64_t StridedLayout::size() const {
  return std::accumulate(axes, axes + rank, int64_t{1}, [](int64_t items, Axis axis) { return items * axis.size; });
}

}  // namespace tapeflow::kernels
