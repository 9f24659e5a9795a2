// Padding with mirror images. `pad`, in array.hpp, pads with a constant.
#pragma once

#include "tapeflow/array.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// Where the mirror stands.
enum class MirrorMode {
  reflect,    ///< On the element at the edge: 3 2 | 1 2 3 | 2 1.
  symmetric,  ///< Beyond that element, which therefore repeats: 2 1 | 1 2 3 | 3 2.
};

/// Surrounds `x` with its mirror images. Padding that is longer than an axis mirrors again, as in NumPy. A Graph must
/// know the amounts while it is built.
Tensor mirror_pad(const Tensor& x, const Paddings& paddings, MirrorMode mode = MirrorMode::reflect);

}  // namespace tapeflow
#pragma GCC visibility pop
