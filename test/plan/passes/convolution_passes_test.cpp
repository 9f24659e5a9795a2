// What plans do to convolutions: folding batch norm, packing constant filters, and fusing epilogues.
#include <functional>
#include <limits>

#include "tapeflow/activation.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/autodiff/tape.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/convolution.hpp"
#include "tapeflow/graph/function.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/measure/memory.hpp"
#include "tapeflow/nn/normalization.hpp"
#include "tapeflow/reduction.hpp"
#include "test/acceptance/sample.hpp"
#include "test/support/expect.hpp"
#include "test/support/plan_passes.hpp"

using tf::Tensor;

namespace {

using Names = std::vector<std::string>;
using Layer = std::function<Tensor(const Tensor&)>;

constexpr int64_t kChannels = 36;
constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

Tensor images(tf::DType dtype = tf::float32, int64_t batch = 1) { return sample({batch, 9, 11, kChannels}, 1, dtype); }

/// A convolution by a constant filter, whose result has the shape of its input.
struct Convolution {
  std::string op;
  Layer apply;
};

Convolution grouped(int64_t taps, int64_t groups, tf::DType dtype = tf::float32) {
  const Tensor filter = sample({taps, taps, kChannels / groups, kChannels}, 2, dtype) / 4;
  const tf::nn::Conv2DOptions options = {.padding = tf::Padding::same, .groups = groups};
  return {groups == 1 ? "Conv2D" : "GroupedConv2D",
          [=](const Tensor& x) { return tf::nn::conv2d(x, filter, options); }};
}

/// One for each of the kernels.
std::vector<Convolution> convolutions(tf::DType dtype) {
  const Tensor filter = sample({3, 3, kChannels, 1}, 3, dtype);
  const Layer depthwise = [=](const Tensor& x) {
    return tf::nn::depthwise_conv2d(x, filter, {.padding = tf::Padding::same});
  };
  return {grouped(1, 1, dtype),  grouped(3, 1, dtype),         grouped(3, 2, dtype),
          grouped(3, 18, dtype), grouped(3, kChannels, dtype), {"DepthwiseConv2dNative", depthwise}};
}

/// Its scales have both signs, and one is zero.
struct BatchNorm {
  explicit BatchNorm(tf::DType dtype = tf::float32)
      : mean(sample({kChannels}, 4, dtype)),
        variance(tf::square(sample({kChannels}, 5, dtype)) + 0.5),
        offset(sample({kChannels}, 6, dtype)),
        scale(tf::cast(tf::range(kChannels) - 7, dtype) / 16) {}

  Tensor operator()(const Tensor& x) const { return tf::nn::batch_normalization(x, mean, variance, offset, scale); }

  Tensor mean;
  Tensor variance;
  Tensor offset;
  Tensor scale;
};

Tensor with_first_element(const Tensor& tensor, double value) {
  std::vector<double> values = tensor.to_vector<double>();
  values[0] = value;
  return tf::cast(tf::constant(values, tensor.shape()), tensor.dtype());
}

/// Checks the traced layer against the eager one, and gives the kernels that it runs.
Names check_traced(const Layer& layer, const Tensor& x) {
  const auto traced = tf::function([&](const Tensor& input) { return layer(input); });
  expect_close(traced(x), layer(x), x.dtype() == tf::float32 ? 1e-4 : 1e-12);
  return kernels_run_by([&] { traced(x); });
}

}  // namespace

TEST_CASE("every kind of convolution takes in batch norm, a residual and an activation") {
  const tf::DType dtype = GENERATE(tf::float32, tf::float64);
  const BatchNorm norm(dtype);
  const Tensor bias = sample({kChannels}, 7, dtype);
  const Tensor x = images(dtype);
  for (const Convolution& convolution : convolutions(dtype)) {
    const Layer& convolve = convolution.apply;
    const auto check = [&](const char* suffix, const Layer& layer) {
      CAPTURE(convolution.op, suffix);
      CHECK(check_traced(layer, x) == Names{convolution.op + suffix});
      check_traced(layer, images(dtype, /*batch=*/16));
      for (const double odd : {kInfinity, -kInfinity, kNaN}) check_traced(layer, with_first_element(x, odd));
    };
    check("+Mul+AddV2+AddV2+Relu", [&](const Tensor& in) { return tf::nn::relu(in + norm(convolve(in) + bias)); });
    check("+Mul+AddV2+Relu6", [&](const Tensor& in) { return tf::nn::relu6((bias * convolve(in) - bias) / -0.25); });
    check("+AddV2+ClipByValue", [&](const Tensor& in) { return tf::clip_by_value(convolve(in) + in, 0, 0.5); });
    check("+Mul", [&](const Tensor& in) { return convolve(in) * 3; });
  }
}

TEST_CASE("each pass on convolutions can be switched off") {
  const BatchNorm norm;
  const Layer convolve = grouped(3, 1).apply;
  const Layer layer = [&](const Tensor& x) { return tf::nn::relu(norm(convolve(x))); };
  const auto kernels_without = [&](const char* pass) {
    tf::set_plan_pass_enabled(pass, false);
    Names names = check_traced(layer, images());
    tf::set_plan_pass_enabled(pass, true);
    return names;
  };
  CHECK(kernels_without("fold_batch_norm") == Names{"BatchNorm", "Conv2D", "Relu"});
  CHECK(kernels_without("pack_filters") == Names{"Conv2D", "Mul+AddV2+Relu"});
  CHECK(kernels_without("fuse_epilogues") == Names{"AddV2+Relu", "Conv2D+Mul"});
}

TEST_CASE("constants that are not finite, or that would leave the range in a filter, give what separate ops give") {
  const Layer convolve = grouped(3, 1).apply;
  for (const double odd : {kInfinity, -kInfinity, kNaN, -1.0, 0.0}) {
    for (Tensor BatchNorm::*parameter :
         {&BatchNorm::mean, &BatchNorm::variance, &BatchNorm::offset, &BatchNorm::scale}) {
      BatchNorm norm;
      norm.*parameter = with_first_element(norm.*parameter, odd);
      check_traced([&](const Tensor& x) { return norm(convolve(x)); }, images());
    }
    check_traced([&](const Tensor& x) { return convolve(x) * odd; }, images());
    check_traced([&](const Tensor& x) { return convolve(x) / odd; }, images());
  }

  // The results are in the range of float32, but the products of the weights and the scale are not.
  for (const double size : {1e-25, 1e2}) {
    const Tensor filter = tf::abs(sample({1, 1, kChannels, kChannels}, 2, tf::float32)) * size;
    const double scale = size < 1 ? 1e-25 : 1e37;
    const Layer layer = [&](const Tensor& x) { return tf::nn::conv2d(x, filter) * scale; };
    const Tensor x = tf::abs(images()) * (size < 1 ? 1e35 : 1e-35);
    const Tensor ratios = tf::function([&](const Tensor& in) { return layer(in); })(x) / layer(x);
    expect_close(ratios, tf::ones(x.shape()));
  }

  // The product of the first two scales is below the range of float64.
  const Layer wide = grouped(1, 1, tf::float64).apply;
  check_traced([&](const Tensor& x) { return wide(x) * 1e-200 * 1e-200 * 1e100; }, images(tf::float64) * 1e300);
}

TEST_CASE("a scale after a stencil leaves its exact sums exact") {
  const Tensor levels = tf::reshape(tf::cast(tf::range(256), tf::float32), {-1, 1, 1, 1});
  const Tensor flat_images = levels * tf::ones({3, 3, 1});
  const auto check_exact = [&](const Tensor& stencil, const Layer& scale, const Tensor& expected) {
    const auto layer = [&](const Tensor& x, const Tensor& filter) { return scale(tf::nn::conv2d(x, filter)); };
    expect_close(tf::function([&](const Tensor& x) { return layer(x, stencil); })(flat_images), expected, 0);
    expect_close(tf::function(layer)(flat_images, stencil), expected, 0);
  };

  const Tensor laplacian = tf::constant(std::vector<float>{1, 4, 1, 4, -20, 4, 1, 4, 1}, {3, 3, 1, 1});
  const Layer by_spacing = [](const Tensor& sums) { return sums / (6 * 0.003 * 0.003); };
  check_exact(laplacian, by_spacing, levels * 0);

  const Tensor binomial = tf::constant(std::vector<float>{1, 2, 1, 2, 4, 2, 1, 2, 1}, {3, 3, 1, 1}) / 16;
  const Layer normalize = [](const Tensor& means) { return (means - 100) / 41; };
  check_exact(binomial, normalize, normalize(levels));

  const Layer average = [](const Tensor& sums) { return sums / 9; };
  check_exact(tf::ones({3, 3, 1, 1}), average, levels);
}

TEST_CASE("steps that only look like an epilogue stay as they are") {
  const BatchNorm norm;
  const Layer convolve = grouped(3, 1).apply;
  const Tensor row = sample({kChannels}, 7, tf::float32);
  const Tensor columns = sample({11, 1}, 8, tf::float32);
  const Layer layers[] = {
      [&](const Tensor& x) { return norm(convolve(x)) * convolve(x); },
      [&](const Tensor& x) { return convolve(x) * columns + columns; },
      [&](const Tensor& x) { return row - 1 / (convolve(x) + 100); },
      [&](const Tensor& x) { return row - convolve(x); },
      [&](const Tensor& x) {
        return convolve(x) * tf::reshape(row, {1, 1, 1, 1, kChannels}) + row;
      },
      [&](const Tensor& x) {
        return tf::reshape(convolve(x), {kChannels, -1}) * tf::reshape(row, {-1, 1});
      },
      [&](const Tensor& x) {
        return tf::reshape(convolve(x), {-1, 4}) * row(tf::Slice{0, 4}) + 1;
      },
      [&](const Tensor& x) { return norm(tf::nn::relu(convolve(x))); },
      [&](const Tensor& x) { return tf::nn::relu(tf::nn::relu6(convolve(x) * 9) + x); },
      [&](const Tensor& x) { return tf::nn::relu(tf::nn::relu6(convolve(x) * 9)); },
      [&](const Tensor& x) { return tf::clip_by_value(convolve(x), -1, 1); },
      [&](const Tensor& x) { return tf::clip_by_value(convolve(x), 0, -1); },
      [&](const Tensor& x) { return tf::clip_by_value(convolve(x), 0, tf::abs(row)); },
      [&](const Tensor& x) { return tf::nn::fused_batch_norm(convolve(x), norm.scale, norm.offset).y; },
      [&](const Tensor& x) {
        const tf::nn::FusedBatchNormOptions inference = {
            .mean = norm.mean, .variance = norm.variance, .is_training = false};
        const tf::nn::BatchNormResult result =
            tf::nn::fused_batch_norm(convolve(x), norm.scale, norm.offset, inference);
        return result.y + result.mean;
      },
      [&](const Tensor& x) {
        tf::GradientTape tape;
        tape.watch(x);
        return tape.gradient(tf::tanh(norm(convolve(x))), x);
      },
  };
  for (size_t i = 0; i < std::size(layers); ++i) {
    CAPTURE(i);
    check_traced(layers[i], images());
  }
}

TEST_CASE("a convolution of sequences takes in batch norm through its reshape") {
  const BatchNorm norm;
  const Tensor filter = sample({5, 3, kChannels}, 2, tf::float32);
  const Layer layer = [&](const Tensor& x) { return tf::nn::relu(norm(tf::nn::conv1d(x, filter, {.stride = 2}))); };
  CHECK(check_traced(layer, sample({1, 90, 3}, 1, tf::float32)) == Names{"Conv2D+Mul+AddV2+Relu"});
}

TEST_CASE("plans share a packed filter if its scales and groups are the same") {
  const Tensor filter = sample({3, 3, kChannels, kChannels}, 2, tf::float32) / 4;
  const BatchNorm norm;
  const Layer layer = [&](const Tensor& x) {
    const Tensor twice = tf::concat({x, -x}, 3);
    return norm(tf::nn::conv2d(x, filter)) + tf::nn::conv2d(-x, filter) * norm.mean + tf::nn::conv2d(x * x, filter) +
           tf::nn::conv2d(twice, filter, {.groups = 2});
  };
  const auto live_bytes = [] { return static_cast<int64_t>(tf::memory_stats().live_bytes); };
  const auto traced = tf::function([&](const Tensor& x) { return layer(x); });
  const auto run = [&](int64_t height) {
    const Tensor x = sample({1, height, 10, kChannels}, 1, tf::float32);
    expect_close(traced(x), layer(x), 1e-4);
  };
  run(9);
  const int64_t with_one_plan = live_bytes();
  for (int64_t height = 10; height < 14; ++height) run(height);
  CHECK(live_bytes() - with_one_plan < filter.size() * int64_t{sizeof(float)});
  run(3);  // Too few windows for Winograd's method, so the filter takes another form.
}
