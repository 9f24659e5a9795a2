// What the convolution and pooling ops share: the attributes that place their windows, and sequences as flat images.
#pragma once

#include <string_view>

#include "kernels/convolution/windows.hpp"
#include "tapeflow/convolution.hpp"
#include "tapeflow/extend/op_def.hpp"

namespace tapeflow {

/// Adds the attributes `padding`, `explicit_paddings` and `data_format`.
constexpr OpDef with_padding(const OpDef& op, std::string_view layouts = "NHWC|NCHW") {
  return op.attr("padding", AttrKind::string)
      .one_of("SAME|VALID|EXPLICIT")
      .attr("explicit_paddings", std::initializer_list<int16_t>{})
      .attr("data_format", "NHWC")
      .one_of(layouts);
}

/// The height and width that an attribute such as `strides` holds as [1, height, width, 1].
Size2D spatial_attr(const OpAttributes& call, std::string_view name);

/// The windows of an op over `images`, or a refusal. Outputs are unknown where the input or the taps are.
kernels::Windows windows_over(const OpAttributes& call, const Shape& images, Size2D taps, Size2D dilations);

/// The shape with `channels` values for each window.
Shape shape_of_outputs(const kernels::Windows& windows, int64_t channels);

/// The values of those attributes.
Attr spatial_list(Size2D size);
Attr padding_name(const Padding& padding);
Attr padding_list(const Padding& padding);

/// A list of extents as the int32 vector that the gradient ops take; concrete if `extents` is.
Tensor int32_sizes(const Tensor& extents);

/// Sequences, or the filter of `function`, as images one row high; and back.
Tensor sequences_as_images(std::string_view function, const Tensor& sequences);
Tensor filter_as_row(std::string_view function, const Tensor& filter);
Tensor images_as_sequences(const Tensor& images);
Padding padding_along_row(std::string_view function, const Padding& padding);

}  // namespace tapeflow
