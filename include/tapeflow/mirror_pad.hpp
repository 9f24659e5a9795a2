// Padding a tensor with reflections of its edges.
//
// `pad` pads with a constant.
#pragma once

#include "tapeflow/array.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// Whether a reflection repeats the element at the edge.
enum class MirrorMode {
  reflect,    ///< It does not: 3 2 | 1 2 3 | 2 1.
  symmetric,  ///< It does: 2 1 | 1 2 3 | 3 2.
};

/// Pads `x` with reflections of itself. `paddings` has a pair of amounts for every axis. Padding that is longer than an
/// axis reflects again, as in NumPy. A Graph must know the amounts while it is built.
Tensor mirror_pad(const Tensor& x, const Paddings& paddings, MirrorMode mode = MirrorMode::reflect);

}  // namespace tapeflow
#pragma GCC visibility pop
