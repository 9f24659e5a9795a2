// Rows for the ops of lib/ops/nn/: convolutions, pools, softmax, losses, normalisation and attention.
#include "test/ops/table/rows.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/identity.hpp"

namespace {

using List = std::vector<int64_t>;

const RowFamily kConvolutionsAndPools([] {
  // With a 2 by 2 window, both sets of attributes take [1, 4, 3, channels] to [1, 2, 3, channels].
  const tf::Attrs same = {{"strides", List{1, 2, 1, 1}}, {"padding", "SAME"}};
  const tf::Attrs dilated = {{"strides", List{1, 1, 1, 1}},
                             {"padding", "EXPLICIT"},
                             {"explicit_paddings", List{0, 0, 0, 0, 1, 0, 0, 0}},
                             {"dilations", List{1, 2, 1, 1}}};
  tf::Attrs pool = same;
  pool["ksize"] = List{1, 2, 2, 1};
  tf::Attrs rectified = same;
  rectified["relu"] = true;

  const tf::Tensor images = values({1, 4, 3, 2});
  const tf::Tensor filter = values({2, 2, 2, 2});
  const tf::Tensor outputs = values({1, 2, 3, 2});
  const tf::Tensor depthwise_outputs = values({1, 2, 3, 4});
  const tf::Tensor image_sizes = ints({1, 4, 3, 2});
  const tf::Tensor filter_sizes = ints({2, 2, 2, 2});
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
      // Several images, and numbers of images, channels and filters that all differ.
      {"Conv2D", {values({2, 2, 1, 3}), values({2, 1, 3, 4})}, same},
      {"Conv2DBackpropInput", {ints({2, 2, 1, 3}), values({2, 1, 3, 4}), values({2, 1, 1, 4})}, same},
      {"Conv2DBackpropFilter", {values({2, 2, 1, 3}), ints({2, 1, 3, 4}), values({2, 1, 1, 4})}, same},
      {"DepthwiseConv2dNative", {values({4, 2, 1, 3}), values({2, 1, 3, 2})}, same},
      {"FusedConv2D", {values({2, 2, 1, 3}), values({2, 1, 3, 4}), values({4})}, rectified},
      {"DepthwiseConv2dNativeBackpropInput", {ints({2, 2, 1, 3}), values({2, 1, 3, 1}), values({2, 1, 1, 3})}, same},
      {"DepthwiseConv2dNativeBackpropFilter", {values({2, 2, 1, 3}), ints({2, 1, 3, 1}), values({2, 1, 1, 3})}, same},
      {"MaxPoolGrad", {values({2, 2, 1, 3}), values({2, 1, 1, 3}), values({2, 1, 1, 3})}, pool},
      {"MaxPoolGradGrad", {values({2, 2, 1, 3}), values({2, 1, 1, 3}), values({2, 2, 1, 3})}, pool},
      {"AvgPoolGrad", {ints({2, 2, 1, 3}), values({2, 1, 1, 3})}, pool},
      {"AvgPool", {values({2, 2, 2, 3})}, pool},
      {"MaxPool", {values({2, 2, 2, 3})}, pool},
      {"MaxPool", {images}, pool},
      {"MaxPoolGrad", {images, outputs, values({1, 2, 3, 2})}, pool},
      {"MaxPoolGradGrad", {images, outputs, values({1, 4, 3, 2})}, pool},
      {"AvgPool", {images}, pool},
      {"AvgPoolGrad", {image_sizes, outputs}, pool},
  };
});

const RowFamily kResizes([] {
  const auto size = [](int64_t height, int64_t width) { return tf::constant({height, width}); };
  const tf::Tensor bytes = tf::cast(values({2, 3, 2, 3}, 0, 255), tf::uint8);
  return std::vector<Row>{
      {"BilinearResize", {values({2, 2, 5, 2}), size(5, 3)}, {{"DstT", tf::float64}, {"half_pixel_centers", true}}},
      {"BilinearResize", {values({5, 2, 1}), size(2, 4)}, {{"DstT", tf::float64}, {"align_corners", true}}},
      {"BilinearResize", {bytes, size(2, 3)}, {{"DstT", tf::float32}}},
      {"BilinearResizeGrad", {values({2, 5, 3, 2}), size(2, 5)}, {{"half_pixel_centers", true}}},
      {"BilinearResizeGrad", {values({2, 4, 3}), size(5, 2)}, {{"align_corners", true}}},
  };
});

const RowFamily kGroupedConvolutions([] {
  const tf::Attrs attrs = {{"strides", List{1, 2, 1, 1}}, {"padding", "SAME"}, {"groups", 2}};
  // Two groups, each of 2 channels and 3 filters.
  const tf::Tensor images = values({2, 2, 1, 4});
  const tf::Tensor filter = values({2, 1, 2, 6});
  const tf::Tensor outputs = values({2, 1, 1, 6});
  return std::vector<Row>{
      {"GroupedConv2D", {images, filter}, attrs},
      {"GroupedConv2DBackpropInput", {ints({2, 2, 1, 4}), filter, outputs}, attrs},
      {"GroupedConv2DBackpropInput", {ints({2, 1}), values({2, 1, 2, 4}), values({1, 1, 1, 4})}, attrs},
      {"GroupedConv2DBackpropFilter", {images, ints({2, 1, 2, 6}), outputs}, attrs},
  };
});

const RowFamily kSimpleLayers([] {
  return std::vector<Row>{
      {"BiasAdd", {values({2, 3}), values({3})}},
      {"BiasAdd", {values({1, 2, 3}), values({2})}, {{"data_format", "NCHW"}}},
      {"Dropout", {values({2, 4}), random_key()}, {{"rate", 0.4}}},
      {"L2Loss", {values({2, 3})}},
      {"L2Loss", {values({})}},
  };
});

const RowFamily kSoftmaxes([] {
  return std::vector<Row>{
      {"Softmax", {values({2, 3})}},
      {"LogSoftmax", {values({2, 1, 3})}},
      {"SoftmaxGrad", {values({2, 3}), values({2, 3})}},
      {"SoftmaxCrossEntropyWithLogits", {values({2, 3}), values({2, 3}, 0, 1)}},
      {"SparseSoftmaxCrossEntropyWithLogits", {values({2, 3}), ints({2, 0})}},
      {"SparseSoftmaxCrossEntropyWithLogits", {values({3}), integer(1)}},
  };
});

// x, a scale, a third input (the offset, or dy for the gradient op), a mean and a variance.
tf::Tensors batch_norm_inputs(const tf::Shape& x, const tf::Shape& third = {2}, tf::DType dtype = tf::float64) {
  return {values(x, -2, 2, dtype), values({2}, -1, 1, dtype), values(third, -1, 1, dtype), values({2}, -1, 1, dtype),
          values({2}, 1, 2, dtype)};
}

const RowFamily kNormalizations([] {
  return std::vector<Row>{
      {"LayerNorm", {values({2, 3}), values({3}), values({3})}, {{"epsilon", 0.1}}},
      {"LayerNorm", {values({3}), values({3}), values({3})}, {{"epsilon", 0.1}}},
      {"LayerNormGrad", {values({2, 1, 3}), values({3}), values({2, 1, 3})}, {{"epsilon", 0.1}}},
      {"FusedBatchNormV3", batch_norm_inputs({2, 1, 2, 2}, {2}, tf::float32), {{"epsilon", 0.1}}},
      {"BatchNorm", batch_norm_inputs({3, 2}), {{"epsilon", 0.1}, {"exponential_avg_factor", 0.25}}},
      {"BatchNorm", batch_norm_inputs({1, 2, 3}), {{"epsilon", 0.1}, {"data_format", "NCHW"}}},
      {"BatchNorm", batch_norm_inputs({3, 2}), {{"epsilon", 0.1}, {"is_training", false}}},
      {"BatchNorm", batch_norm_inputs({3, 2, 2}), {{"data_format", "NCHW"}, {"is_training", false}}},
      {"BatchNorm", {values({3, 2}), values({2}), values({2}), values({0}), values({0})}, {{"epsilon", 0.1}}},
      {"BatchNormGrad", batch_norm_inputs({3, 2}, {3, 2}), {{"epsilon", 0.1}}},
      {"BatchNormGrad", batch_norm_inputs({3, 2}, {3, 2}), {{"epsilon", 0.1}, {"is_training", false}}},
  };
});

const RowFamily kAttention([] {
  const tf::Tensor no_mask = tf::constant(true);
  const tf::Tensor mask = tf::constant({{false, false, false}, {true, false, true}});  // The first query sees nothing.
  const tf::Tensor mask_for_each = tf::constant(std::vector<int>{1, 0, 1, 1}, {2, 1, 2}) > 0;
  return std::vector<Row>{
      {"Attention", {values({2, 3, 2}), values({2, 3, 2}), values({2, 3, 1}), no_mask}, {{"causal", true}}},
      {"Attention", {values({2, 2}), values({3, 2}), values({3, 2}), mask}, {{"scale", 0.4}}},
      {"Attention", {values({2, 2}), values({4, 2}), values({4, 1}), no_mask, integer(1)}, {{"causal", true}}},
      {"Attention", {values({2, 2, 2}), values({2, 3, 2}), values({2, 3, 1}), mask}},
      {"Attention", {values({2, 2, 2}), values({2, 3, 2}), values({2, 3, 1}), tf::constant({true, true, false})}},
      {"AttentionGrad", {values({2, 2}), values({3, 2}), values({3, 1}), mask, values({2, 1})}},
      {"AttentionGrad", {values({2, 1, 2}), values({2, 2, 2}), values({2, 2, 1}), mask_for_each, values({2, 1, 1})}},
      {"Attention", {values({2, 4, 1, 2}), values({2, 2, 2, 2}), values({2, 2, 2, 1}), no_mask}},
      {"AttentionGrad", {values({2, 1, 2}), values({1, 2, 2}), values({1, 2, 1}), no_mask, values({2, 1, 1})}},
      {"AttentionV2", {values({2, 2, 2}), values({2, 3, 2}), values({2, 3, 1}), no_mask, values({2, 1, 3}), mask}},
      {"AttentionV2",
       {values({2, 2, 2}), values({1, 3, 2}), values({1, 3, 1}), no_mask, values({3}), no_mask, integer(1)},
       {{"causal", true}}},
      {"AttentionGradV2",
       {values({2, 1, 1}), values({2, 2, 1}), values({2, 2, 1}), no_mask, values({2, 1, 1}), values({2}), no_mask},
       {{"compute_dscores", false}}},
      {"AttentionGradV2",
       {values({2, 2}), values({3, 2}), values({3, 1}), mask, values({2, 1}), values({2, 3}), no_mask}},
      {"AttentionGradV2",
       {values({2, 1, 2}), values({2, 2, 2}), values({2, 2, 1}), no_mask, values({2, 1, 1}), values({2}),
        mask_for_each}},
  };
});

}  // namespace
