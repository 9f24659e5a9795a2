// Vector loops over the channels of a run of windows, as compiled for this CPU.
#pragma once

#include "kernels/convolution/windows.hpp"

namespace tapeflow::kernels {

/// Each pointer is the start of a whole batch: `images` has the input's shape, and `outputs` the output's. The loops
/// that write to images add to them.
template <class T>
struct WindowLoops {
  void (*max)(const WindowRun& run, const T* images, T* outputs);
  /// Sends each output to where `keys`, shaped as the images, is largest in its window. With `overwrite`, the other
  /// taps get zero, and the images are not read.
  void (*scatter_to_max)(const WindowRun& run, const T* keys, const T* outputs, T* images, bool overwrite);
  /// Takes each output from where `keys` is largest in its window.
  void (*gather_at_max)(const WindowRun& run, const T* keys, const T* images, T* outputs);

  void (*average)(const WindowRun& run, const T* images, T* outputs);
  void (*scatter_evenly)(const WindowRun& run, const T* outputs, T* images);

  // `weights` is [taps, channels].
  void (*weigh)(const WindowRun& run, const T* images, const T* weights, T* outputs);
  void (*scatter_weighted)(const WindowRun& run, const T* outputs, const T* weights, T* images);
  void (*add_to_weights)(const WindowRun& run, const T* images, const T* outputs, T* weights);

  /// `patches` is [windows, taps, channels], from the run's first window on, with `stride` between windows.
  void (*scatter_patches)(const WindowRun& run, const T* patches, int64_t stride, T* images);
};

template <class T>
const WindowLoops<T>& window_loops();

}  // namespace tapeflow::kernels
