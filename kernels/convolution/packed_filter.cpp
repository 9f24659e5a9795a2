#include "kernels/convolution/packed_filter.hpp"

#include <algorithm>
#include <type_traits>

#include "kernels/convolution/patches.hpp"
#include "kernels/convolution/winograd.hpp"

namespace tapeflow::kernels {
namespace {

template <class T>
int64_t size_of_panels(const Convolution& group) {
  return group.patch_size() * tile_kernels<T>().padded(group.filters);
}

}  // namespace

template <class T>
FilterForm fastest_filter_form(const Convolution& shape, int64_t groups) {
  if (groups > 1) return groups_suit_tile<T>(shape, groups) ? FilterForm::panels : FilterForm::plain;
  if (!suits_tile(shape)) return FilterForm::plain;
  return std::is_same_v<T, float> && suits_transformed_filter(shape) ? FilterForm::winograd : FilterForm::panels;
}

template <class T>
int64_t packed_filter_size(const PackedConvolution& convolution) {
  const auto& [shape, groups, form] = convolution;
  if (form == FilterForm::plain) return shape.filter_size() / groups;
  const int64_t panels = groups * size_of_panels<T>(shape.one_group(groups));
  return form == FilterForm::winograd ? panels + winograd_filter_size(shape) : panels;
}

template <class T>
void pack_filter(const PackedConvolution& convolution, const T* filter, T* packed) {
  const auto& [shape, groups, form] = convolution;
  if (form == FilterForm::plain) {
    std::copy_n(filter, packed_filter_size<T>(convolution), packed);
    return;
  }

  const Convolution group = shape.one_group(groups);
  for (int64_t i = 0; i < groups; ++i) {
    pack_panels(tile_kernels<T>(), filter + i * group.filters, Storage::plain, /*stride=*/shape.filters,
                /*k=*/group.patch_size(), /*n=*/group.filters, packed + i * size_of_panels<T>(group));
  }
  if constexpr (std::is_same_v<T, float>) {
    if (form == FilterForm::winograd) {
      transform_winograd_filter(shape, filter, /*stride=*/shape.filters, packed + size_of_panels<T>(shape));
    }
  }
}

template <class T>
void convolve_packed(const PackedConvolution& convolution, const T* input, const T* packed, T* output,
                     const Epilogue<T>& epilogue) {
  const auto& [shape, groups, form] = convolution;
  if (form == FilterForm::plain) {
    if (groups == 1) return convolve(shape, input, packed, output, epilogue);
    return grouped_convolve(shape, groups, input, packed, output, epilogue);
  }

  if constexpr (std::is_same_v<T, float>) {
    const float* transformed = packed + size_of_panels<T>(shape.one_group(groups));
    if (form == FilterForm::winograd && try_winograd_convolve(shape, input, transformed, output, epilogue)) return;
  }
  multiply_patches(shape, groups, input, {.values = packed, .storage = Storage::packed}, output, epilogue);
}

template FilterForm fastest_filter_form<float>(const Convolution&, int64_t);
template FilterForm fastest_filter_form<double>(const Convolution&, int64_t);
template int64_t packed_filter_size<float>(const PackedConvolution&);
template int64_t packed_filter_size<double>(const PackedConvolution&);
template void pack_filter(const PackedConvolution&, const float*, float*);
template void pack_filter(const PackedConvolution&, const double*, double*);
template void convolve_packed(const PackedConvolution&, const float*, const float*, float*, const Epilogue<float>&);
template void convolve_packed(const PackedConvolution&, const double*, const double*, double*, const Epilogue<double>&);

}  // namespace tapeflow::kernels
