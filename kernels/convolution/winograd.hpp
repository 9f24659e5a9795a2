// Float convolutions with 3 by 3 filters by Winograd's minimal filtering, F(2x2, 3x3): a tile of 2 by 2 outputs takes
// 16 multiplications for each pair of a channel and a filter, not 36. The transforms only add, subtract and halve, so
// the error stays about that of the direct sum. Larger tiles would save more, but lose digits.
#pragma once

#include <cstdint>

#include "kernels/convolution/convolution.hpp"
#include "kernels/product/gemm.hpp"

namespace tapeflow::kernels {

/// Whether the method applies to the shape, and there are enough channels, filters and tiles to repay the transforms.
bool suits_winograd(const Convolution& shape);

// The transforms subtract inputs from each other, which would turn an infinity into NaN. So these two functions return
// false if any result is not finite, and the caller must then compute the direct sum.

/// The filter is a matrix whose rows are `filter_stride` apart. The epilogue must have no addend.
bool try_winograd_convolve(const Convolution& shape, const float* input, const float* filter, int64_t filter_stride,
                           float* output, const Epilogue<float>& epilogue);

bool try_winograd_filter_gradient(const Convolution& shape, const float* input, const float* upstream, float* gradient);

}  // namespace tapeflow::kernels
