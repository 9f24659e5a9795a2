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
/// The same for a filter that has been transformed beforehand.
bool suits_transformed_filter(const Convolution& shape);

/// How many values a transformed filter takes. Its layout depends on the numbers of channels and filters alone.
int64_t winograd_filter_size(const Convolution& shape);
/// The filter is a matrix whose rows are `stride` apart.
void transform_winograd_filter(const Convolution& shape, const float* filter, int64_t stride, float* transformed);

// The transforms subtract inputs from each other, which would turn an infinity into NaN. So these two functions return
// false if any result is not finite, and the caller must then compute the direct sum.

bool try_winograd_convolve(const Convolution& shape, const float* input, const float* transformed_filter, float* output,
                           const Epilogue<float>& epilogue);

bool try_winograd_filter_gradient(const Convolution& shape, const float* input, const float* upstream, float* gradient);

}  // namespace tapeflow::kernels
