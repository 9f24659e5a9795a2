// Batch normalisation.
#include <algorithm>
#include <limits>

#include "kernels/nn/normalization.hpp"
#include "kernels/runtime/scratch.hpp"
#include "lib/ops/nn/channels.hpp"
#include "lib/ops/support/axis.hpp"
#include "lib/ops/support/op.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/nn/normalization.hpp"

namespace tapeflow {
namespace {

// The inputs of all three ops. The gradient op has the gradient of y in place of the offset.
enum : uint8_t { kX, kScale, kOffset, kMean, kVariance, kDy = kOffset };

// The outputs of the forward ops, after y: the running moments, then the moments that normalised x.
enum : uint8_t { kRunningMean = 1, kRunningVariance, kUsedMean, kUsedVariance, kUnused };

// How many values each channel has, as a scalar of the dtype of x, whose channels are last. It is a divisor, so it is 1
// for an empty batch.
Tensor values_per_channel(const Tensor& x, const Tensor& scale) {
  if (x.shape().is_fully_defined()) return scalar(std::max<int64_t>(around_axis(x.shape(), -1).outer, 1), x.dtype());
  return cast(maximum(floordiv(size(x, int64), maximum(size(scale, int64), 1)), 1), x.dtype());
}

Shapes grad_shapes(const OpCall& call) {
  const Shape x = merge_shapes(call.shape(kX), call.shape(kDy));
  require_epsilon(call);
  for (const int input : {kScale, kMean, kVariance}) require_per_channel(call, input, "each parameter", x);
  return {x, call.shape(kScale), call.shape(kScale)};
}

Kernel grad_kernel(const OpCall& call) {
  const kernels::AroundAxis rows = around_axis(call.shape(kX), -1);
  const kernels::Normalization shape = {rows.outer, rows.extent, call.attr<double>("epsilon")};
  return visit_floating(call.dtype(kX), [&, training = call.attr<bool>("is_training")]<class T>() -> Kernel {
    return [=](Buffers buffers) {
      kernels::batch_norm_backward<T>(shape, training, buffers.in<T>(kX),
                                      {buffers.in<T>(kMean), buffers.in<T>(kVariance)}, buffers.in<T>(kScale),
                                      buffers.in<T>(kDy), {buffers.out<T>(0), buffers.out<T>(1), buffers.out<T>(2)});
    };
  });
}

// The op gives doffset = sum(dy), dscale = sum(dy * normal) and dx = scale * inverse * remainder. The remainder is dy,
// less in training the mean of doffset + normal * dscale.
void grad_gradients(Backward& b) {
  const Tensor &x = b.input(kX), &scale = b.input(kScale), &dy = b.input(kDy);
  const Tensor inverse = rsqrt(b.input(kVariance) + b.attr<double>("epsilon"));
  const Tensor normal = (x - b.input(kMean)) * inverse;
  const Tensor of_remainder = b.upstream(0) * (scale * inverse);
  Tensor remainder = dy, of_dscale = b.upstream(1), of_doffset = b.upstream(2), of_normal = of_dscale * dy;
  if (b.attr<bool>("is_training")) {
    const Tensor count = values_per_channel(x, scale);
    const Tensor tilt = b.output(1) / count;
    remainder -= b.output(2) / count + normal * tilt;
    of_dscale -= channel_sums(of_remainder * normal) / count;
    of_doffset -= channel_sums(of_remainder) / count;
    of_normal = of_dscale * dy - of_remainder * tilt;
  }
  const Tensor of_x = of_normal * inverse;
  const Tensor of_scale = channel_sums(b.upstream(0) * remainder) * inverse;
  b.set(kX, of_x);
  b.set(kScale, of_scale);
  b.set(kDy, of_remainder + of_dscale * normal + of_doffset);
  b.set(kMean, -channel_sums(of_x));
  b.set(kVariance, (of_scale * scale + channel_sums(of_normal * normal)) * square(inverse) * -0.5);
}

constexpr OpDef kBatchNormGrad = OpDef("BatchNormGrad")
                                     .input("x", "T")
                                     .input("scale", "T")
                                     .input("dy", "T")
                                     .input("mean", "T")
                                     .input("variance", "T")
                                     .output("dx", "T")
                                     .output("dscale", "T")
                                     .output("doffset", "T")
                                     .attr("epsilon", 1e-4)
                                     .attr("is_training", true)
                                     .type("T", kFloating)
                                     .shapes(grad_shapes)
                                     .kernel(grad_kernel)
                                     .gradients(kInputs | kOutputs, grad_gradients);

// The batch's share of the new running moments.
double batch_share(const OpAttributes& op) {
  return op.attr<bool>("is_training") ? op.attr<double>("exponential_avg_factor") : 0;
}

Shapes batch_norm_shapes(const OpCall& call) {
  const Shape& x = call.shape(kX);
  if (x.rank() < 2) fail("x must have a batch axis and a channel axis, but has shape {}", x);
  const auto factor = call.attr<double>("exponential_avg_factor");
  if (!(factor >= 0 && factor <= 1)) fail("exponential_avg_factor is {}, but must be in [0, 1]", factor);
  require_epsilon(call);
  const int axis = channel_axis(call, x.rank());
  require_per_channel(call, kScale, "the scale", x, axis);
  require_per_channel(call, kOffset, "the offset", x, axis);
  if (batch_share(call) < 1) {
    require_per_channel(call, kMean, "the mean", x, axis);
    require_per_channel(call, kVariance, "the variance", x, axis);
  }
  const Shape channels = {x.dim(axis)};
  return {x, channels, channels, channels, channels, Shape{0}};
}

Shapes fused_batch_norm_shapes(const OpCall& call) {
  const auto format = call.attr<std::string>("data_format");
  require_rank(call, kX, static_cast<int>(format.size()), "x in the format " + format);
  return batch_norm_shapes(call);
}

template <class T>
struct BatchNormKernel {
  kernels::AroundAxis channels;
  double epsilon, share;
  bool training;
  bool has_old_moments;

  void operator()(Buffers buffers) const {
    if (training && rows() == 0) return keep_moments(buffers);
    if (channels.inner <= 1) return channels_last(buffers, buffers.in<T>(kX), buffers.out<T>());
    const kernels::Scratch<T> x(rows() * channels.extent), y(rows() * channels.extent);
    transpose_each(buffers.in<T>(kX), channels.extent, channels.inner, x.data());
    channels_last(buffers, x.data(), y.data());
    transpose_each(y.data(), channels.inner, channels.extent, buffers.out<T>());
  }

  int64_t rows() const { return channels.outer * channels.inner; }

  // An empty batch says nothing of the moments. The used ones normalise nothing, but must keep the gradients finite.
  void keep_moments(Buffers buffers) const {
    constexpr T kUnknownMoment = std::numeric_limits<T>::quiet_NaN();
    for (int64_t j = 0; j < channels.extent; ++j) {
      buffers.out<T>(kRunningMean)[j] = has_old_moments ? buffers.in<T>(kMean)[j] : kUnknownMoment;
      buffers.out<T>(kRunningVariance)[j] = has_old_moments ? buffers.in<T>(kVariance)[j] : kUnknownMoment;
      buffers.out<T>(kUsedMean)[j] = 0;
      buffers.out<T>(kUsedVariance)[j] = 1;
    }
  }

  void transpose_each(const T* in, int64_t height, int64_t width, T* out) const {
    for (int64_t example = 0; example < channels.outer; ++example, in += height * width) {
      for (int64_t j = 0; j < width; ++j) {
        for (int64_t i = 0; i < height; ++i) *out++ = in[i * width + j];
      }
    }
  }

  void channels_last(Buffers buffers, const T* x, T* y) const {
    T *mean = buffers.out<T>(kUsedMean), *variance = buffers.out<T>(kUsedVariance);
    if (training) {
      kernels::column_moments(x, rows(), channels.extent, mean, variance);
    } else {
      std::copy_n(buffers.in<T>(kMean), channels.extent, mean);
      std::copy_n(buffers.in<T>(kVariance), channels.extent, variance);
    }
    kernels::batch_norm<T>({rows(), channels.extent, epsilon}, x, {mean, variance}, buffers.in<T>(kScale),
                           buffers.in<T>(kOffset), y);
    const double unbias = static_cast<double>(rows()) / static_cast<double>(std::max<int64_t>(rows() - 1, 1));
    blend(buffers.in<T>(kMean), mean, 1, buffers.out<T>(kRunningMean));
    blend(buffers.in<T>(kVariance), variance, unbias, buffers.out<T>(kRunningVariance));
  }

  // A side with no share is not read: the old moments may be absent, and the batch's may be NaN.
  void blend(const T* old, const T* batch, double correction, T* out) const {
    for (int64_t j = 0; j < channels.extent; ++j) {
      out[j] = static_cast<T>((share < 1 ? (1 - share) * old[j] : 0) + (share > 0 ? share * correction * batch[j] : 0));
    }
  }
};

Kernel batch_norm_kernel(const OpCall& call) {
  const Shape& x = call.shape(kX);
  const bool has_old_moments = call.shape(kMean) == call.shape(kScale) && call.shape(kVariance) == call.shape(kScale);
  return visit_floating(call.dtype(kX), [&]<class T>() -> Kernel {
    return BatchNormKernel<T>{around_axis(x, channel_axis(call, x.rank())), call.attr<double>("epsilon"),
                              batch_share(call), call.attr<bool>("is_training"), has_old_moments};
  });
}

// What reaches x, whose channels are last, through the moments that a training step gives out.
Tensor through_moments(const Backward& b, const Tensor& x) {
  const Tensor count = values_per_channel(x, b.input(kScale));
  const Tensor of_mean = b.upstream(kUsedMean) + b.upstream(kRunningMean) * batch_share(b);
  const Tensor of_variance =
      b.upstream(kUsedVariance) / count + b.upstream(kRunningVariance) * batch_share(b) / maximum(count - 1, 1);
  return of_mean / count + (x - b.output(kUsedMean)) * (of_variance * 2);
}

void batch_norm_gradients(Backward& b) {
  const int axis = channel_axis(b, b.input_shape(kX).rank());
  const auto training = b.attr<bool>("is_training");
  const auto epsilon = b.attr<double>("epsilon");
  const Tensor x = swap_with_last(b.op(), b.input(kX), axis), dy = swap_with_last(b.op(), b.upstream(), axis);
  const Tensor &scale = b.input(kScale), &variance = b.output(kUsedVariance);
  const Tensors slopes =
      execute_all(kBatchNormGrad, {x, scale, dy, b.output(kUsedMean), variance}, {epsilon, training});

  bool moments_used = false;
  for (int output = kRunningMean; output < kUnused; ++output) moments_used = moments_used || b.has_upstream(output);
  b.set(kX, swap_with_last(b.op(), training && moments_used ? slopes[0] + through_moments(b, x) : slopes[0], axis));
  b.set(kScale, slopes[1]);
  b.set(kOffset, slopes[2]);

  if (!(b.needs(kMean) || b.needs(kVariance))) return;
  const Shape& channels = b.input_shape(kScale);
  if (batch_share(b) == 1 && (b.input_shape(kMean) != channels || b.input_shape(kVariance) != channels)) return;
  const Tensor old_share = where(size(x, int64) == 0, 1, scalar(1 - batch_share(b), x.dtype()));
  Tensor of_mean = b.upstream(kRunningMean) * old_share;
  Tensor of_variance = b.upstream(kRunningVariance) * old_share;
  if (!training) {
    of_mean += b.upstream(kUsedMean) - slopes[2] * scale * rsqrt(variance + epsilon);
    of_variance += b.upstream(kUsedVariance) - slopes[1] * scale / ((variance + epsilon) * 2);
  }
  b.set(kMean, of_mean);
  b.set(kVariance, of_variance);
}

constexpr OpDef batch_norm_op(std::string_view name, std::string_view moment_type) {
  return OpDef(name)
      .input("x", "T")
      .input("scale", moment_type)
      .input("offset", moment_type)
      .input("mean", moment_type)
      .input("variance", moment_type)
      .output("y", "T")
      .output("batch_mean", moment_type)
      .output("batch_variance", moment_type)
      .output("reserve_space_1", moment_type)
      .output("reserve_space_2", moment_type)
      .output("reserve_space_3", moment_type)
      .kernel(batch_norm_kernel)
      .gradients(kInput0 | kInput1 | kOutputs, batch_norm_gradients);
}

constexpr OpDef with_options(const OpDef& op, std::string_view formats) {
  return op.attr("epsilon", 1e-4)
      .attr("exponential_avg_factor", 1.0)
      .attr("data_format", "NHWC")
      .one_of(formats)
      .attr("is_training", true);
}

constexpr OpDef kFusedBatchNorm =
    with_options(batch_norm_op("FusedBatchNormV3", "U").type("T", {float32}).type("U", {float32}),
                 "NHWC|NCHW|NDHWC|NCDHW")
        .shapes(fused_batch_norm_shapes);

bool is_channels_last_inference(const OpAttributes& op) {
  return !op.attr<bool>("is_training") && op.attr<std::string>("data_format") == "NHWC";
}

// At inference the given moments are both the new running moments and the ones that normalise x.
Tensors decompose_inference(const FusedCall& call) {
  const Tensor& mean = call.input(kMean);
  const Tensor& variance = call.input(kVariance);
  const Tensor y = normalize_with_moments(call, mean, variance);
  return {y, mean, variance, mean, variance, zeros({0}, call.output_dtype(kUnused))};
}

// The same op without TensorFlow's limits on rank and dtype.
constexpr OpDef kBatchNorm = with_options(batch_norm_op("BatchNorm", "T").type("T", kFloating), "NHWC|NCHW")
                                 .shapes(batch_norm_shapes)
                                 .decomposition(decompose_inference, is_channels_last_inference);

}  // namespace

OpList batch_norm_ops() {
  static constexpr const OpDef* kOps[] = {&kFusedBatchNorm, &kBatchNorm, &kBatchNormGrad};
  return kOps;
}

nn::BatchNormResult nn::fused_batch_norm(const Tensor& x, const Tensor& scale, const Tensor& offset,
                                         const FusedBatchNormOptions& options) {
  const bool needs_moments = !options.is_training || options.exponential_avg_factor != 1;
  if (needs_moments && !(options.mean.defined() && options.variance.defined())) {
    fail("fused_batch_norm: give the running mean and variance, unless training with an exponential_avg_factor of 1");
  }
  const auto given = [&](const Tensor& moment) { return moment.defined() ? moment : zeros({0}, x.dtype()); };
  const Tensors results = execute_all(kBatchNorm, {x, scale, offset, given(options.mean), given(options.variance)},
                                      {options.epsilon, options.exponential_avg_factor, "NHWC", options.is_training});
  return {results[0], results[kRunningMean], results[kRunningVariance]};
}

Tensor nn::batch_normalization(const Tensor& x, const Tensor& mean, const Tensor& variance, const Tensor& offset,
                               const Tensor& scale, const NormalizationOptions& options) {
  return fused_batch_norm(x, scale, offset,
                          {.mean = mean, .variance = variance, .epsilon = options.epsilon, .is_training = false})
      .y;
}

}  // namespace tapeflow
