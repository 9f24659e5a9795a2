// Convolutions by a filter that is used many times, and so is rearranged once instead of in each. For float and double.
#pragma once

#include <cstdint>

#include "kernels/convolution/convolution.hpp"

namespace tapeflow::kernels {

enum class FilterForm {
  plain,     // As the op takes it.
  panels,    // As the register tile reads it.
  winograd,  // Panels, for inputs that are not finite, and then the transformed filter.
};

/// A convolution of one or more groups, and the form of its filter. The layout of a form depends only on the filter's
/// shape and on the number of groups.
struct PackedConvolution {
  Convolution shape;
  int64_t groups;
  FilterForm form;
};

template <class T>
FilterForm fastest_filter_form(const Convolution& shape, int64_t groups);

/// How many values the filter takes in its form.
template <class T>
int64_t packed_filter_size(const PackedConvolution& convolution);

template <class T>
void pack_filter(const PackedConvolution& convolution, const T* filter, T* packed);

template <class T>
void convolve_packed(const PackedConvolution& convolution, const T* input, const T* packed, T* output,
                     const Epilogue<T>& epilogue);

}  // namespace tapeflow::kernels
