// The ONNX ops that slide windows over images, resize them or sample them. The expected values are onnxruntime's.
#include "test/onnx/load/layer_checks.hpp"

namespace {

tf::Tensor floats(const Floats& numbers) { return tf::constant(numbers); }
tf::Tensor integers(const Ints& numbers) { return tf::constant(numbers); }

struct Expected {
  tf::Shape shape;
  double digest;  // The sum of the elements, with element `i` weighted by sin((i + 1)^2).
};

// Checks an op in all modes and under transforms, and also traces it for an unknown batch and spatial extents.
void check(const std::string& op, const tf::Tensors& inputs, const Expected& expected, const Settings& settings = {},
           const OpOptions& options = {}) {
  CAPTURE(op, expected.digest);
  const tf::Tensor y = run_op(op, inputs, settings, options)[0];
  REQUIRE(y.shape() == expected.shape);
  const tf::Tensor weights = tf::sin(tf::square(tf::range(y.size(), tf::float64) + 1));
  expect_values(tf::reduce_sum(tf::reshape(y, -1) * weights), {expected.digest}, 2e-5);

  const tf::io::OnnxModel model = model_of_op(op, inputs, settings, options);
  const tf::Tensors fed(inputs.begin(), inputs.begin() + options.num_fed);
  expect_transforms(model, fed);

  tf::Shapes shapes;
  for (const tf::Tensor& input : fed) shapes.push_back(input.shape());
  for (int axis = 0; axis < shapes[0].rank(); ++axis) {
    if (axis != 1) shapes[0].set(axis, -1);
  }
  expect_close(
      tf::function([&](const tf::Tensors& given) { return model.run(given)[0]; }, {.input_shapes = shapes})(fed), y);
}

}  // namespace

TEST_CASE("ONNX's Conv") {
  check("Conv", {waves({2, 2, 5, 4}), waves({3, 2, 3, 2}, 1), waves({3}, 2)}, {{2, 3, 3, 3}, -3.0451},
        {{"pads", Ints{1, 0, 2, 1}}, {"strides", Ints{2, 1}}, {"dilations", Ints{1, 2}}}, {.num_fed = 3});
  check("Conv", {waves({2, 2, 5, 4}), waves({4, 1, 3, 3}, 1)}, {{2, 4, 3, 2}, 2.18638},
        {{"group", 2}, {"auto_pad", "SAME_LOWER"}, {"strides", Ints{2, 2}}}, {.num_fed = 2});
  check("Conv", {waves({1, 4, 7}), waves({2, 2, 2}, 1)}, {{1, 2, 7}, -0.03873698},
        {{"group", 2}, {"auto_pad", "SAME_UPPER"}}, {.num_fed = 2});
  check("Conv", {waves({1, 2, 3, 4, 3}), waves({2, 2, 2, 2, 2}, 1)}, {{1, 2, 2, 3, 3}, 0.2958195},
        {{"pads", Ints{1, 0, 1, 2, 0, 0}}, {"strides", Ints{2, 1, 1}}, {"dilations", Ints{2, 1, 1}}}, {.num_fed = 2});
}

TEST_CASE("ONNX's ConvTranspose") {
  check("ConvTranspose", {waves({2, 2, 5, 4}), waves({2, 3, 3, 2}, 1), waves({3}, 2)}, {{2, 3, 11, 7}, -21.3995},
        {{"pads", Ints{1, 0, 0, 1}}, {"strides", Ints{2, 2}}, {"output_padding", Ints{1, 0}}}, {.num_fed = 3});
  check("ConvTranspose", {waves({2, 2, 7}), waves({2, 2, 3}, 1)}, {{2, 4, 20}, 0.8854186},
        {{"group", 2}, {"strides", Ints{3}}, {"dilations", Ints{2}}, {"output_shape", Ints{20}}}, {.num_fed = 2});
  check("ConvTranspose", {waves({2, 2, 7}), waves({2, 1, 3}, 1)}, {{2, 1, 14}, -2.944603},
        {{"strides", Ints{2}}, {"auto_pad", "SAME_UPPER"}}, {.num_fed = 2});
  check("ConvTranspose", {waves({1, 2, 3, 4, 3}), waves({2, 1, 2, 2, 1}, 1)}, {{1, 1, 5, 4, 3}, 1.067531},
        {{"strides", Ints{2, 1, 1}}, {"pads", Ints{1, 0, 0, 0, 1, 0}}}, {.num_fed = 2});
}

TEST_CASE("ONNX's pools") {
  check("MaxPool", {waves({2, 2, 5, 4})}, {{2, 2, 3, 2}, -1.084883},
        {{"kernel_shape", Ints{2, 3}}, {"strides", Ints{2, 2}}, {"ceil_mode", 1}});
  // With this padding, ceil_mode's last window would start beyond the input.
  check("MaxPool", {waves({2, 2, 7})}, {{2, 2, 4}, 0.4423344},
        {{"kernel_shape", Ints{2}}, {"strides", Ints{2}}, {"pads", Ints{1, 1}}, {"ceil_mode", 1}});
  check("MaxPool", {waves({1, 2, 3, 4, 3})}, {{1, 2, 3, 4, 2}, -3.788591},
        {{"kernel_shape", Ints{2, 2, 2}}, {"dilations", Ints{1, 2, 1}}, {"pads", Ints{0, 1, 0, 1, 1, 0}}});
  check("AveragePool", {waves({2, 2, 5, 4})}, {{2, 2, 5, 4}, -0.3417228},
        {{"kernel_shape", Ints{3, 3}}, {"pads", Ints{1, 1, 1, 1}}});
  check("AveragePool", {waves({2, 2, 5, 4})}, {{2, 2, 3, 3}, 0.007910042},
        {{"kernel_shape", Ints{3, 3}},
         {"strides", Ints{2, 2}},
         {"pads", Ints{1, 1, 1, 1}},
         {"ceil_mode", 1},
         {"count_include_pad", 1}});
  check("AveragePool", {waves({2, 2, 7})}, {{2, 2, 3}, -0.0005405724},
        {{"kernel_shape", Ints{3}}, {"strides", Ints{2}}, {"dilations", Ints{2}}, {"pads", Ints{2, 1}}});
  check("AveragePool", {waves({2, 2, 5, 4})}, {{2, 2, 3, 2}, -1.708782},
        {{"kernel_shape", Ints{2, 3}}, {"strides", Ints{2, 2}}, {"auto_pad", "SAME_LOWER"}});
  check("LpPool", {waves({2, 2, 5, 4}, 1)}, {{2, 2, 5, 4}, -3.018319},
        {{"kernel_shape", Ints{2, 2}}, {"p", 3}, {"pads", Ints{1, 0, 0, 1}}});
  check("GlobalAveragePool", {waves({1, 2, 3, 4, 3})}, {{1, 2, 1, 1, 1}, -0.0002048639});
  check("GlobalMaxPool", {waves({2, 2, 7})}, {{2, 2, 1}, 0.2461335});
  check("GlobalLpPool", {waves({2, 2, 5, 4})}, {{2, 2, 1, 1}, 0.417932});
  check("LRN", {waves({2, 5, 2, 2})}, {{2, 5, 2, 2}, 0.9888753},
        {{"size", 3}, {"alpha", 0.5}, {"beta", 0.625}, {"bias", 2.0}});
}

TEST_CASE("MaxPool gives the position of each window's first maximum, where MaxUnpool puts it back") {
  const tf::Tensor x = tf::constant({1.0F, 5.0F, 0.0F, 2.0F, 5.0F, 3.0F, 7.0F, 1.0F}, {1, 1, 2, 4});
  Settings settings = {{"kernel_shape", Ints{2, 2}}, {"strides", Ints{2, 2}}};
  const tf::Tensors pooled = run_op("MaxPool", {x}, settings, {.num_outputs = 2});
  expect_values(pooled[1], {1, 6});
  expect_values(run_op("MaxUnpool", pooled, settings, {.num_fed = 2})[0], {0, 5, 0, 0, 0, 0, 7, 0});
  expect_error(
      [&] {
        run_op("MaxUnpool", {pooled[0], pooled[1], integers({1, 1, 3, 5})}, settings);
      },
      {"output_shape"});

  settings.emplace("storage_order", 1);
  expect_values(run_op("MaxPool", {x}, settings, {.num_outputs = 2})[1], {2, 5});

  // The padding does not win a tie with the lowest value.
  const Settings padded = {{"kernel_shape", Ints{2}}, {"pads", Ints{1, 1}}};
  expect_values(run_op("MaxPool", {tf::zeros({1, 1, 2}, tf::uint8)}, padded, {.num_outputs = 2})[1], {0, 0, 1});
}

TEST_CASE("ONNX's Resize and Upsample") {
  check("Resize", {waves({2, 2, 5, 4}), {}, floats({1, 1, 2, 2})}, {{2, 2, 10, 8}, 4.969316}, {{"mode", "linear"}});
  check("Resize", {waves({2, 2, 5, 4}), {}, {}, integers({7, 3})}, {{2, 2, 7, 3}, 0.1362057},
        {{"mode", "linear"}, {"axes", Ints{2, 3}}, {"coordinate_transformation_mode", "align_corners"}});
  check("Resize", {waves({2, 2, 5, 4}), {}, floats({1, 1, 2, 3})}, {{2, 2, 10, 12}, 8.751666},
        {{"nearest_mode", "floor"}, {"coordinate_transformation_mode", "asymmetric"}});
  // In float32 the scale is a little less than 0.7.
  check("Resize", {waves({1, 2, 10}), {}, floats({1, 1, 0.7F})}, {{1, 2, 7}, 1.607718});
  check("Resize", {waves({2, 2, 7}), {}, floats({1, 1, 1.5F})}, {{2, 2, 10}, -3.123168},
        {{"mode", "linear"}, {"coordinate_transformation_mode", "half_pixel_symmetric"}});
  check("Resize", {waves({2, 2, 5, 4}), {}, floats({1.5F, 0.75F})}, {{2, 2, 7, 3}, -0.1233653},
        {{"mode", "cubic"}, {"axes", Ints{2, 3}}, {"cubic_coeff_a", -0.5}, {"exclude_outside", 1}});
  check("Resize", {waves({2, 2, 7}), {}, {}, integers({3})}, {{2, 2, 3}, -1.824627},
        {{"mode", "linear"}, {"antialias", 1}, {"axes", Ints{2}}});
  check("Resize", {waves({2, 2, 5, 4}), {}, {}, integers({8, 8})}, {{2, 2, 8, 6}, -15.95202},
        {{"axes", Ints{2, 3}}, {"keep_aspect_ratio_policy", "not_larger"}, {"nearest_mode", "ceil"}});
  check("Resize", {waves({2, 2, 5, 4}), floats({0.25F, -0.25F, 0.75F, 1}), {}, integers({3, 6})},
        {{2, 2, 3, 6}, 21.81918},
        {{"mode", "linear"},
         {"axes", Ints{2, 3}},
         {"extrapolation_value", 9.0},
         {"coordinate_transformation_mode", "tf_crop_and_resize"}});
  check("Resize", {waves({2, 2, 7}), floats({1, 1, 0.6F})}, {{2, 2, 4}, 0.5255387}, {}, {.opset = 10});
  check("Upsample", {waves({2, 2, 5, 4})}, {{2, 2, 10, 6}, -1.592017},
        {{"mode", "linear"}, {"scales", Floats{1.0, 1.0, 2.0, 1.5}}}, {.opset = 7});
}

TEST_CASE("ONNX's ops that sample images at points") {
  check("GridSample", {waves({2, 2, 5, 4}), 1.5 * waves({2, 2, 3, 2}, 1)}, {{2, 2, 2, 3}, 0.3516947}, {},
        {.num_fed = 2});
  check("GridSample", {waves({2, 2, 5, 4}), 3 * waves({2, 2, 3, 2}, 1)}, {{2, 2, 2, 3}, -3.226547},
        {{"mode", "cubic"}, {"padding_mode", "reflection"}}, {.num_fed = 2});
  check("GridSample", {waves({1, 2, 3, 4, 3}), 2 * waves({1, 2, 1, 2, 3}, 1)}, {{1, 2, 2, 1, 2}, -1.417062},
        {{"mode", "nearest"}, {"padding_mode", "border"}, {"align_corners", 1}}, {.num_fed = 2});
  check("AffineGrid", {waves({2, 2, 3}), integers({2, 1, 3, 4})}, {{2, 3, 4, 2}, -1.20871});
  check("AffineGrid", {waves({1, 3, 4}), integers({1, 1, 2, 3, 2})}, {{1, 2, 3, 2, 3}, 4.772972},
        {{"align_corners", 1}});
  check("DeformConv",
        {waves({1, 2, 3, 4}), waves({2, 2, 2, 2}, 1), waves({1, 16, 3, 2}, 2), waves({2}, 3), waves({1, 8, 3, 2}, 4)},
        {{1, 2, 3, 2}, 1.612906}, {{"offset_group", 2}, {"strides", Ints{1, 2}}, {"pads", Ints{1, 0, 0, 0}}},
        {.num_fed = 5});
}

TEST_CASE("ONNX's RoiAlign") {
  const tf::Tensor regions = tf::constant({{0.3, 0.2, 3.4, 4.5}, {-2.1, 1.3, 1.2, 2.7}});
  check("RoiAlign", {waves({2, 2, 5, 4}), regions, integers({1, 0})}, {{2, 2, 2, 2}, -0.8892656},
        {{"output_height", 2}, {"output_width", 2}});
  check("RoiAlign", {waves({2, 2, 5, 4}), regions, integers({1, 0})}, {{2, 2, 2, 1}, 0.6437817},
        {{"output_height", 2}, {"sampling_ratio", 2}}, {.num_fed = 2});
  check("RoiAlign", {waves({2, 2, 5, 4}, 1), regions, integers({1, 0})}, {{2, 2, 1, 1}, 0.04764969},
        {{"mode", "max"}, {"sampling_ratio", 2}, {"spatial_scale", 0.5}}, {.opset = 10});
}

TEST_CASE("ONNX's ops that move blocks of pixels") {
  check("DepthToSpace", {waves({2, 8, 2, 3})}, {{2, 2, 4, 6}, -2.439345}, {{"blocksize", 2}});
  check("DepthToSpace", {waves({2, 8, 2, 3})}, {{2, 2, 4, 6}, -0.5821002}, {{"blocksize", 2}, {"mode", "CRD"}});
  check("SpaceToDepth", {waves({2, 2, 4, 2})}, {{2, 8, 2, 1}, -6.504227}, {{"blocksize", 2}});
  check("Col2Im", {waves({2, 8, 6}), integers({3, 4}), integers({2, 2})}, {{2, 2, 3, 4}, -0.01886217},
        {{"strides", Ints{1, 2}}, {"pads", Ints{1, 0, 0, 0}}});
}

TEST_CASE("NonMaxSuppression keeps the best of overlapping boxes, for each class") {
  // The second box has an intersection over union of 1/3 with each neighbour. The third has its corners swapped.
  const tf::Tensor boxes = tf::constant({{{0, 0, 1, 2}, {0, 1, 1, 3}, {1, 4, 0, 2}}}, tf::float32);
  const tf::Tensor scores = tf::constant({{{0.9F, 0.8F, 0.95F}, {0.1F, 0.8F, 0.7F}}});
  const auto kept = [&](int64_t most, float overlap, const tf::Tensor& least_score = {}) {
    return run_op("NonMaxSuppression", {boxes, scores, integers({most}), floats({overlap}), least_score}, {},
                  {.num_fed = 2})[0];
  };
  expect_values(kept(3, 0.3F), {0, 0, 2, 0, 0, 0, 0, 1, 1});
  expect_values(kept(1, 0.4F), {0, 0, 2, 0, 1, 1});
  expect_values(kept(3, 0.4F, floats({0.75F})), {0, 0, 2, 0, 0, 0, 0, 0, 1, 0, 1, 1});
  CHECK(kept(0, 0.4F).shape() == tf::Shape{0, 3});
}

TEST_CASE("Windows and scales that make no sense, or that have several meanings, are refused") {
  const tf::Tensor x = waves({1, 1, 5});
  const auto refuses = [](const std::string& op, const tf::Tensors& inputs, const Settings& settings,
                          const char* cause) { expect_error([&] { run_op(op, inputs, settings); }, {cause}); };
  refuses("Conv", {x, x}, {{"strides", Ints{0}}}, "strides = [0]");
  refuses("Conv", {x, x}, {{"dilations", Ints{int64_t{1} << 62}}}, "dilations");
  refuses("Conv", {x, x}, {{"pads", Ints{1}}}, "pads is [1]");
  refuses("Conv", {x, x}, {{"kernel_shape", Ints{3}}}, "kernel_shape is [3]");
  refuses("Conv", {x, x, waves({2})}, {}, "bias");
  refuses("ConvTranspose", {x, x}, {{"pads", Ints{5, 5}}}, "extent of -1");
  refuses("ConvTranspose", {x, x}, {{"strides", Ints{6}}, {"auto_pad", "SAME_UPPER"}}, "stride of 6");
  refuses("MaxPool", {x}, {{"kernel_shape", Ints{6}}}, "does not fit");
  refuses("MaxPool", {x}, {{"kernel_shape", Ints{2}}, {"pads", Ints{2, 0}}}, "padding of 2");
  refuses("Resize", {x, {}, floats({1, 1, -2})}, {}, "scale cannot be -2");
  refuses("Resize", {x, {}, floats({1, 2})}, {}, "scales must be 3");
  refuses("Resize", {x, {}, floats({1, 1, 0.5F})}, {{"coordinate_transformation_mode", "align_corners"}},
          "extent of 2.5");
  refuses("GridSample", {x, waves({2, 3, 1})}, {}, "batch");
}
