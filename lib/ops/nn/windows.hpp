// What the convolution and pooling ops share: the attributes that place their windows, and the conversions that let
// the 1-D functions run on the 2-D ops.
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

/// Places an op's windows over `images`, and throws if they do not fit. An output extent is unknown if an extent that
/// it depends on is.
kernels::Windows windows_over(const OpAttributes& call, const Shape& images, Size2D taps, Size2D dilations);

/// The shape of an output that has `channels` values for each window.
Shape shape_of_outputs(const kernels::Windows& windows, int64_t channels);

/// The value of an attribute such as `strides`: [1, height, width, 1].
Attr spatial_list(Size2D size);
/// The value of the attribute `padding`.
Attr padding_name(const Padding& padding);
/// The value of the attribute `explicit_paddings`.
Attr padding_list(const Padding& padding);

/// A list of extents as the int32 vector that the gradient ops take. It is concrete if `extents` is.
Tensor int32_sizes(const Tensor& extents);

/// A 1-D convolution or pool runs on images that are one row high. These convert its arguments and its result. An error
/// names `function`.
Tensor sequences_as_images(std::string_view function, const Tensor& sequences);
Tensor filter_as_row(std::string_view function, const Tensor& filter);
Tensor images_as_sequences(const Tensor& images);
Padding padding_along_row(std::string_view function, const Padding& padding);

}  // namespace tapeflow
