// The SIMD loops of pooling and depthwise convolution, as compiled for this CPU. Each handles one run of windows, with
// vectors along the channels.
#pragma once

#include "kernels/convolution/windows.hpp"
#include "kernels/product/gemm.hpp"

namespace tapeflow::kernels {

/// `images` and `keys` have the shape of the input, and `outputs` that of the output; each points to the start of the
/// whole batch. The `scatter` loops are the backward passes: they read gradients from `outputs`, and add to `images`.
template <class T>
struct WindowLoops {
  void (*max)(const WindowRun& run, const T* images, T* outputs);
  /// Adds each output to the tap at which `keys` is largest in its window. With `overwrite`, it stores instead of
  /// adding, and stores zeros at the other taps, so that `images` need not be cleared first.
  void (*scatter_to_max)(const WindowRun& run, const T* keys, const T* outputs, T* images, bool overwrite);
  /// Takes each output from the tap at which `keys` is largest in its window.
  void (*gather_at_max)(const WindowRun& run, const T* keys, const T* images, T* outputs);

  void (*average)(const WindowRun& run, const T* images, T* outputs);
  void (*scatter_evenly)(const WindowRun& run, const T* outputs, T* images);

  // A depthwise convolution by `weights` of [taps, channels], its input's gradient, and its weights' gradient.
  using WeightedSum = void (*)(const WindowRun& run, const T* images, const T* weights, T* outputs,
                               const Epilogue<T>& epilogue);
  WeightedSum (*weighted_sum_for)(const WindowAxis& columns);
  void (*scatter_weighted)(const WindowRun& run, const T* outputs, const T* weights, T* images);
  void (*add_to_weights)(const WindowRun& run, const T* images, const T* outputs, T* weights);

  /// col2im: adds patches of [taps, channels] to the pixels under their windows. `patches` points to the patch of the
  /// run's first window, and the next ones are `stride` apart.
  void (*scatter_patches)(const WindowRun& run, const T* patches, int64_t stride, T* images);
};

/// For float and double.
template <class T>
const WindowLoops<T>& window_loops();

}  // namespace tapeflow::kernels
