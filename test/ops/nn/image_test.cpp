// The functions of tf::image, and mirrored padding.
#include "tapeflow/image.hpp"

#include <limits>
#include <set>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/autodiff/derivatives.hpp"
#include "tapeflow/extend/registry.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/mirror_pad.hpp"
#include "tapeflow/random_state.hpp"
#include "tapeflow/reduction.hpp"
#include "tapeflow/transform/vmap.hpp"
#include "test/ops/table/rows.hpp"
#include "test/support/eager_and_traced.hpp"

namespace {

namespace image = tf::image;
using tf::Tensor;

constexpr auto kNearest = image::ResizeMethod::nearest;

Tensor counting(const tf::Shape& shape) {
  return tf::reshape(tf::range(static_cast<int>(shape.num_elements())), shape);
}

Tensor with_unknown_extents(const UnaryFunction& function, const Tensor& x) {
  const tf::Shape unknown = std::vector<int64_t>(x.rank(), tf::Shape::kUnknown);
  return tf::function(function, {.input_shapes = {unknown}})(x);
}

// Each is linear, and takes an image of 4 by 6 pixels with 4 channels.
std::vector<UnaryFunction> image_functions() {
  return {[](const Tensor& x) {
            return image::resize(x, {7, 5});
          },
          [](const Tensor& x) {
            return image::resize(x, {3, 9}, {.method = kNearest, .align_corners = true});
          },
          image::flip_left_right,
          [](const Tensor& x) { return image::crop_to_bounding_box(x, 1, 2, 3, 2); },
          [](const Tensor& x) {
            return image::central_crop(x, {3, 2});
          },
          [](const Tensor& x) { return image::central_crop(x, 0.5); },
          [](const Tensor& x) { return image::depth_to_space(x, 2); },
          [](const Tensor& x) { return image::space_to_depth(x, 2, {.channel_major = true}); }};
}

}  // namespace

TEST_CASE("resize gives the values of PyTorch's interpolate, along either axis") {
  const auto check = [](const image::ResizeOptions& options, const std::vector<double>& want) {
    const Tensor pixels = tf::constant({0.0, 6.0, 12.0, 30.0, 60.0});
    expect_values(image::resize(tf::reshape(pixels, {1, 5, 1}), {1, want.size()}, options), want, 1e-14);
    expect_values(image::resize(tf::reshape(pixels, {5, 1, 1}), {want.size(), 1}, options), want, 1e-14);
  };
  check({}, {2, 12, 50});
  check({}, {0, 4.5, 9.5, 19.5, 37.5, 60});
  check({.align_corners = true}, {0, 4.8, 9.6, 19.2, 36, 60});
  check({.align_corners = true}, {0});
  check({.method = kNearest}, {0, 12, 60});  // "nearest-exact"
  check({.method = kNearest}, {0, 6, 12, 12, 30, 60});
  check({.method = kNearest, .half_pixel_centers = false}, {0, 6, 30});  // "nearest"
  check({.method = kNearest, .half_pixel_centers = false}, {0, 0, 6, 12, 30, 60});

  // PyTorch lacks these two. The positions are 0, 4/3, 8/3 and 4, and then 0 and 5/2.
  check({.method = kNearest, .align_corners = true}, {0, 6, 30, 60});
  check({.half_pixel_centers = false}, {0, 21});
}

TEST_CASE("resize takes bytes, keeps a flat image exactly flat, and spreads NaN only where it has weight") {
  const Tensor bytes = tf::cast(tf::constant({255, 0}, {1, 2, 1}), tf::uint8);
  expect_close(image::resize(bytes, {1, 4}), tf::constant({255.0F, 191.25F, 63.75F, 0.0F}, {1, 4, 1}), 0);
  expect_close(image::resize(bytes, {1, 4}, {.method = kNearest}), tf::repeat(bytes, 2, 1), 0);
  expect_close(image::resize(255 * tf::ones({3, 7, 2}), {11, 5}), 255 * tf::ones({11, 5, 2}), 0);

  const Tensor holed = tf::constant({1.0, std::numeric_limits<double>::quiet_NaN(), 3.0}, {1, 3, 1});
  expect_close(image::resize(holed, {1, 3}), holed, 0);
}

TEST_CASE("bilinear kernels agree with their decompositions on images that are large enough to share among threads") {
  for (const int channels : {1, 3, 18}) {
    const Tensor images = values({3, 45, 37, channels});
    for (const tf::IntList& size : {tf::IntList{101, 64}, tf::IntList{7, 90}, tf::IntList{1, 1}}) {
      const Tensor want =
          tf::find_op("BilinearResize").decompose({images, size.tensor()}, {tf::float64, false, true})[0];
      expect_close(image::resize(images, size), want, 1e-14);

      const auto loss = [&](const Tensor& x) { return tf::reduce_sum(image::resize(x, size) * want); };
      const tf::OpDef& transpose = tf::find_op("BilinearResizeGrad");
      expect_close(tf::grad(loss)(images), transpose.decompose({want, tf::IntList{45, 37}.tensor()}, {false, true})[0],
                   1e-12);
    }
  }
}

TEST_CASE("a size may be known only when the function runs") {
  const Tensor x = values({2, 4, 6, 1});
  const auto resize = tf::function([&](const Tensor& size) { return image::resize(x, size); });
  const auto crop = tf::function([&](const Tensor& size) { return image::central_crop(x, size); });
  for (const int height : {1, 3}) {
    expect_close(resize(ints({height, 8})), image::resize(x, {height, 8}), 1e-14);
    expect_close(crop(ints({height, 2})), image::central_crop(x, {height, 2}), 0);
  }
  CHECK(resize.trace_count() == 1);
  expect_error([&] { crop(ints({-1, 2})); }, {"central_crop", "-1 by 2"});
}

TEST_CASE("flips, crops and blocks move the right pixels") {
  const Tensor x = counting({2, 3, 1});
  expect_values(image::flip_left_right(x), {2, 1, 0, 5, 4, 3});
  expect_values(image::flip_up_down(x), {3, 4, 5, 0, 1, 2});
  expect_close(image::crop_to_bounding_box(x, 1, 1, 1, 2), tf::constant({4, 5}, {1, 2, 1}));
  expect_close(image::central_crop(counting({4, 5, 1}), {1, 3}), tf::constant({6, 7, 8}, {1, 3, 1}));
  expect_close(image::central_crop(counting({4, 5, 1}), 0.5), tf::constant({6, 7, 8, 11, 12, 13}, {2, 3, 1}));

  const Tensor deep = counting({1, 1, 8});
  expect_close(image::depth_to_space(deep, 2), counting({2, 2, 2}));
  expect_values(image::depth_to_space(deep, 2, {.channel_major = true}), {0, 4, 1, 5, 2, 6, 3, 7});
  expect_values(image::depth_to_space(counting({1, 2, 4}), 2), {0, 1, 4, 5, 2, 3, 6, 7});
  for (const bool channel_major : {false, true}) {
    const Tensor images = counting({2, 2, 3, 18});
    expect_close(image::space_to_depth(image::depth_to_space(images, 3, {channel_major}), 3, {channel_major}), images);
  }
}

TEST_CASE("image functions agree on images and batches, in every mode") {
  const Tensor images = values({3, 4, 6, 4});
  const Tensor tangent = values(images.shape());
  for (const UnaryFunction& function : image_functions()) {
    const Tensor want = tf::stack({function(images(0)), function(images(1)), function(images(2))});
    expect_eager_and_traced(function, images, want, 1e-14);
    expect_close(with_unknown_extents(function, images), want, 1e-14);
    expect_close(tf::vmap(function)(images), want, 1e-14);
    expect_close(function(images(tf::Slice{0, 0})), want(tf::Slice{0, 0}));

    // The gradient of a linear function is its adjoint.
    const UnaryFunction adjoint = tf::grad([&](const Tensor& x) { return tf::reduce_sum(function(x) * want); });
    expect_close(tf::reduce_sum(adjoint(images) * tangent), tf::reduce_sum(function(tangent) * want), 1e-12);
    expect_close(with_unknown_extents(adjoint, images), adjoint(images), 1e-14);

    // A layer that comes next needs the extents that do not depend on the batch.
    const UnaryFunction check_extents = [&](const Tensor& x) {
      Tensor y = function(x);
      CHECK(y.shape() == tf::Shape{-1, want.shape()[1], want.shape()[2], want.shape()[3]});
      return y;
    };
    tf::function(check_extents, {.input_shapes = {{-1, 4, 6, 4}}})(images);
  }
}

TEST_CASE("random flips and crops draw for each image by itself") {
  const Tensor one = counting({3, 4, 1});
  const Tensor images = tf::tile(tf::expand_dims(one, 0), {200, 1, 1, 1});
  const auto check = [&](const UnaryFunction& function, const tf::Tensors& possible) {
    std::set<std::vector<int>> want;
    for (const Tensor& outcome : possible) want.insert(outcome.to_vector<int>());
    tf::random::set_seed(1);
    for (const Tensor& results :
         {function(images), with_unknown_extents(function, images), tf::vmap(function)(images)}) {
      std::set<std::vector<int>> got;
      for (const Tensor& result : tf::unstack(results)) got.insert(result.to_vector<int>());
      CHECK(got == want);
    }
    CHECK(want.contains(function(one).to_vector<int>()));
  };
  check(image::random_flip_left_right, {one, image::flip_left_right(one)});
  check(image::random_flip_up_down, {one, image::flip_up_down(one)});

  tf::Tensors boxes;
  for (int row = 0; row < 2; ++row) {
    for (int column = 0; column < 3; ++column) boxes.push_back(image::crop_to_bounding_box(one, row, column, 2, 2));
  }
  check([](const Tensor& x) { return image::random_crop(x, {2, 2}); }, boxes);
}

TEST_CASE("image functions refuse what they cannot do, and say why") {
  const Tensor x = values({4, 6, 3});
  expect_error([&] { image::resize(x(0), {2, 2}); }, {"resize", "[6, 3]"});
  expect_error([&] { image::resize(x, {2, 2, 3}); }, {"resize", "a height and a width"});
  expect_error([&] { image::resize(x, {0, 2}); }, {"resize", "0 by 2"});
  expect_error([&] { image::resize(values({0, 6, 3}), {2, 2}); }, {"resize", "no pixels"});
  expect_error([&] { image::resize(x, {2, 2}, {.align_corners = true, .half_pixel_centers = true}); }, {"both"});
  expect_error([&] { image::flip_up_down(x(0)); }, {"flip_up_down"});
  expect_error([&] { image::crop_to_bounding_box(x, 3, 0, 2, 2); }, {"2 by 2", "row 3", "[4, 6, 3]"});
  expect_error([&] { image::central_crop(x, 224); }, {"fraction", "224"});
  expect_error([&] { image::depth_to_space(x, 2); }, {"depth_to_space", "3", "multiple of 4"});
  expect_error([&] { image::space_to_depth(x, 0); }, {"space_to_depth", "block_size"});

  const UnaryFunction too_wide = [](const Tensor& images) { return image::random_crop(images, {2, 7}); };
  expect_error([&] { too_wide(x); }, {"random_crop", "width of 7", "is 6"});
  expect_error([&] { with_unknown_extents(too_wide, x); }, {"random_crop", "width of 7", "is 6"});
  expect_error([&] { with_unknown_extents([](const Tensor& images) { return image::space_to_depth(images, 4); }, x); },
               {"space_to_depth", "width", "multiple of 4", "is 6"});
}

TEST_CASE("mirror_pad gives the values of NumPy's pad") {
  const Tensor x = tf::constant({1, 2, 3});
  expect_close(tf::mirror_pad(x, {{2, 5}}), tf::constant({3, 2, 1, 2, 3, 2, 1, 2, 3, 2}));
  expect_close(tf::mirror_pad(x, {{4, 2}}, tf::MirrorMode::symmetric), tf::constant({3, 3, 2, 1, 1, 2, 3, 3, 2}));
  expect_close(tf::mirror_pad(tf::constant({7}, {1}), {{1, 2}}), tf::constant({7, 7, 7, 7}));

  const UnaryFunction pad = [](const Tensor& matrix) { return tf::mirror_pad(matrix, {{1, 0}, {0, 1}}); };
  const Tensor matrix = tf::constant({{1.0, 2.0}, {3.0, 4.0}});
  const Tensor padded = tf::constant({{3.0, 4.0, 3.0}, {1.0, 2.0, 1.0}, {3.0, 4.0, 3.0}});
  expect_eager_and_traced(pad, matrix, padded);
  expect_close(with_unknown_extents(pad, matrix), padded);
  expect_close(tf::vmap(pad)(tf::stack({matrix, -matrix})), tf::stack({padded, -padded}));
  expect_values(tf::grad([&](const Tensor& m) { return tf::reduce_sum(pad(m)); })(matrix), {2, 1, 4, 2});

  expect_error([&] { tf::mirror_pad(matrix, {{1, 1}}); }, {"mirror_pad", "[2, 2]"});
  expect_error([&] { tf::mirror_pad(x, {{-1, 1}}); }, {"mirror_pad", "-1"});
  expect_error([&] { tf::mirror_pad(tf::zeros({0}), {{1, 1}}); }, {"mirror_pad", "empty"});
}
