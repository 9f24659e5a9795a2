// The SIMD loops of a grouped convolution whose groups are narrower than a vector, as compiled for this CPU. A product
// for each group would leave most lanes idle. Here a vector holds several whole groups, and a permutation gives every
// lane the same channel of its own group.
#pragma once

#include "kernels/convolution/windows.hpp"

namespace tapeflow::kernels {

/// Like the depthwise loops of window_loops.hpp, for groups that have `width` channels and as many filters.
template <class T>
struct NarrowGroupLoops {
  /// `weights` is the filter, [taps, channel in group, filters].
  void (*weighted_sum)(const WindowRun& run, const T* images, const T* weights, T* outputs);
  /// `weights` is the filter with each group transposed, [taps, filter in group, channels].
  void (*scatter_weighted)(const WindowRun& run, const T* outputs, const T* weights, T* images);
  void (*add_to_weights)(const WindowRun& run, const T* images, const T* outputs, T* weights);
};

/// Null unless a vector holds a whole number of groups, and more than one. For float and double.
template <class T>
const NarrowGroupLoops<T>* narrow_group_loops(int64_t width);

}  // namespace tapeflow::kernels
