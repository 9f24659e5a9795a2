// Rows for convolutions and pooling.
#include "test/ops/table/rows.hpp"

namespace {

using List = std::vector<int64_t>;

const RowFamily kFamily([] {
  // Each takes [1, 4, 3, channels] through a 2 by 2 window to [1, 2, 3, channels].
  const tf::Attrs same = {{"strides", List{1, 2, 1, 1}}, {"padding", "SAME"}};
  const tf::Attrs dilated = {{"strides", List{1, 1, 1, 1}},
                             {"padding", "EXPLICIT"},
                             {"explicit_paddings", List{0, 0, 0, 0, 1, 0, 0, 0}},
                             {"dilations", List{1, 2, 1, 1}}};
  tf::Attrs pool = same, rectified = same;
  pool["ksize"] = List{1, 2, 2, 1};
  rectified["relu"] = true;

  const tf::Tensor images = values({1, 4, 3, 2}), filter = values({2, 2, 2, 2}), outputs = values({1, 2, 3, 2});
  const tf::Tensor depthwise_outputs = values({1, 2, 3, 4});
  const tf::Tensor image_sizes = ints({1, 4, 3, 2}), filter_sizes = ints({2, 2, 2, 2});
  return std::vector<Row>{
      {"Conv2D", {images, filter}, same},
      {"Conv2D", {values({1, 4, 3, 4}), values({2, 2, 4, 1})}, dilated},
      {"Conv2DBackpropInput", {image_sizes, filter, outputs}, same},
      {"Conv2DBackpropInput", {ints({4, 3}), filter, outputs}, dilated},
      {"Conv2DBackpropFilter", {images, filter_sizes, outputs}, same},
      {"FusedConv2D", {images, filter, values({2})}, rectified},
      {"DepthwiseConv2dNative", {images, filter}, same},
      {"DepthwiseConv2dNativeBackpropInput", {image_sizes, filter, depthwise_outputs}, dilated},
      {"DepthwiseConv2dNativeBackpropFilter", {images, filter_sizes, depthwise_outputs}, same},
      {"MaxPool", {images}, pool},
      {"MaxPoolGrad", {images, outputs, values({1, 2, 3, 2})}, pool},
      {"MaxPoolGradGrad", {images, outputs, values({1, 4, 3, 2})}, pool},
      {"AvgPool", {images}, pool},
      {"AvgPoolGrad", {image_sizes, outputs}, pool},
  };
});

}  // namespace
