// Batch normalisation.
#include <algorithm>
#include <limits>

#include "kernels/nn/normalization.hpp"
#include "kernels/runtime/scratch.hpp"
#include "lib/ops/nn/channels.hpp"
#include "lib/ops/support/axis.hpp"
#include "lib/ops/support/extents.hpp"
#include "lib/ops/support/folding.hpp"
#include "lib/ops/support/patterns.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/nn/normalization.hpp"

namespace tapeflow {
namespace {

// The inputs of all three ops. BatchNormGrad has dy, the gradient of y, in place of the offset. Its outputs are the
// gradients of x, the scale and the offset, in that order.
enum : uint8_t { kX, kScale, kOffset, kMean, kVariance, kDy = kOffset };

// The outputs of the two forward ops: y, the new running moments, and the moments by which x was normalised. The last
// is an empty vector, which only TensorFlow's signature calls for.
enum : uint8_t { kY, kRunningMean, kRunningVariance, kUsedMean, kUsedVariance, kUnused };

// How many values each channel of x has, as a scalar of the dtype of x. The channels must be the last axis. Callers
// divide by the count, so it is 1 for an empty batch.
Tensor values_per_channel(const Tensor& x, const Tensor& scale) {
  if (x.shape().is_fully_defined()) return scalar(std::max<int64_t>(around_axis(x.shape(), -1).outer, 1), x.dtype());
  const Tensor channels = maximum(size(scale, int64), 1);
  return cast(maximum(floordiv(size(x, int64), channels), 1), x.dtype());
}

Shapes batch_norm_grad_shapes(const OpCall& call) {
  const Shape x = merge_shapes(call.shape(kX), call.shape(kDy));
  require_epsilon(call);
  for (const int input : {kScale, kMean, kVariance}) require_per_channel(call, input, "each parameter", x);
  return {x, call.shape(kScale), call.shape(kScale)};
}

Kernel batch_norm_grad_kernel(const OpCall& call) {
  const kernels::AroundAxis rows = around_axis(call.shape(kX), -1);
  const kernels::Normalization shape = {
      .rows = rows.outer, .columns = rows.extent, .epsilon = call.attr<double>("epsilon")};
  const auto training = call.attr<bool>("is_training");
  return visit_floating(call.dtype(kX), [&]<class T>() -> Kernel {
    return [=](Buffers buffers) {
      const kernels::ColumnStatistics<T> moments = {.mean = buffers.in<T>(kMean), .variance = buffers.in<T>(kVariance)};
      const kernels::NormGradients<T> gradients = {
          .x = buffers.out<T>(kX), .gain = buffers.out<T>(kScale), .bias = buffers.out<T>(kOffset)};
      kernels::batch_norm_backward(shape, training, buffers.in<T>(kX), moments, buffers.in<T>(kScale),
                                   buffers.in<T>(kDy), gradients);
    };
  });
}

// BatchNormGrad computes the following, and this rule goes through it backwards. `grad_z` is the gradient of z.
//   doffset  = channel_sums(dy)
//   dscale   = channel_sums(dy * normalized)
//   residual = dy - (doffset + normalized * dscale) / count in training, and dy at inference
//   dx       = scale * inverse_stddev * residual
void batch_norm_grad_gradients(Backward& b) {
  const Tensor& x = b.input(kX);
  const Tensor& scale = b.input(kScale);
  const Tensor& dy = b.input(kDy);
  const Tensor& grad_dx = b.upstream(kX);
  const Tensor inverse_stddev = rsqrt(b.input(kVariance) + b.attr<double>("epsilon"));
  const Tensor normalized = (x - b.input(kMean)) * inverse_stddev;

  const Tensor grad_residual = grad_dx * (scale * inverse_stddev);
  const auto training = b.attr<bool>("is_training");
  const Tensor count = values_per_channel(x, scale);
  Tensor grad_dscale = b.upstream(kScale);
  Tensor grad_doffset = b.upstream(kOffset);
  if (training) {
    grad_dscale -= channel_sums(grad_residual * normalized) / count;
    grad_doffset -= channel_sums(grad_residual) / count;
  }
  b.set(kDy, grad_residual + grad_dscale * normalized + grad_doffset);
  const bool needs_only_dy = !b.needs(kX) && !b.needs(kScale) && !b.needs(kMean) && !b.needs(kVariance);
  if (needs_only_dy) return;  // As in `jvp`, which must read neither dy nor the outputs.

  Tensor residual = dy;
  Tensor grad_normalized = grad_dscale * dy;
  if (training) {
    const Tensor mean_dscale = b.output(kScale) / count;
    residual -= b.output(kOffset) / count + normalized * mean_dscale;
    grad_normalized -= grad_residual * mean_dscale;
  }

  const Tensor grad_x = grad_normalized * inverse_stddev;
  const Tensor grad_scale = channel_sums(grad_dx * residual) * inverse_stddev;
  b.set(kX, grad_x);
  b.set(kScale, grad_scale);
  b.set(kMean, -channel_sums(grad_x));
  b.set(kVariance, (grad_scale * scale + channel_sums(grad_normalized * normalized)) * square(inverse_stddev) * -0.5);
}

// Under `vmap`, each example has moments and parameter gradients of its own. So the batch is folded into the channels.
Tensors batch_gradient_op(const BatchedCall& call) {
  Tensors inputs;
  for (int input = 0; input < call.num_inputs(); ++input) inputs.push_back(fold_batch(call.batched_input(input), -1));
  Tensors outputs = execute_all(call.op(), inputs_of(inputs), call.attrs());
  for (Tensor& output : outputs) output = unfold_batch(call, output, -1, extent_of(call.input(kX), -1));
  return outputs;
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
                                     .shapes(batch_norm_grad_shapes)
                                     .kernel(batch_norm_grad_kernel)
                                     .batching(batch_gradient_op)
                                     .gradients(kInputs | kOutputs, batch_norm_grad_gradients);

// The weight of the batch's moments in the new running moments. The old running moments have the rest.
double averaging_factor(const OpAttributes& op) {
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
  if (averaging_factor(call) < 1) {  // Otherwise the old moments are not needed, and may be empty.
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

// Transposes each of `count` matrices of `height` by `width`.
template <class T>
void transpose_matrices(const T* in, int64_t count, int64_t height, int64_t width, T* out) {
  for (int64_t matrix = 0; matrix < count; ++matrix) {
    const int64_t start = matrix * height * width;
    for (int64_t j = 0; j < width; ++j) {
      for (int64_t i = 0; i < height; ++i) out[start + j * height + i] = in[start + i * width + j];
    }
  }
}

template <class T>
struct BatchNormKernel {
  kernels::AroundAxis shape;  // x as [outer, channels, inner].
  double epsilon;
  double factor;  // See `averaging_factor`.
  bool training;
  bool has_old_moments;

  void operator()(Buffers buffers) const {
    if (training && rows() == 0) {
      write_moments_of_empty_batch(buffers);
    } else if (shape.inner <= 1) {
      normalize_channels_last(buffers, buffers.in<T>(kX), buffers.out<T>(kY));
    } else {
      normalize_channels_first(buffers);
    }
  }

  int64_t rows() const { return shape.outer * shape.inner; }
  int64_t channels() const { return shape.extent; }

  // An empty batch has no moments, so the running ones stay as they are. The used moments normalise nothing, and are
  // set only to keep the gradients finite.
  void write_moments_of_empty_batch(Buffers buffers) const {
    constexpr T kUnknownMoment = std::numeric_limits<T>::quiet_NaN();
    for (int64_t j = 0; j < channels(); ++j) {
      buffers.out<T>(kRunningMean)[j] = has_old_moments ? buffers.in<T>(kMean)[j] : kUnknownMoment;
      buffers.out<T>(kRunningVariance)[j] = has_old_moments ? buffers.in<T>(kVariance)[j] : kUnknownMoment;
      buffers.out<T>(kUsedMean)[j] = 0;
      buffers.out<T>(kUsedVariance)[j] = 1;
    }
  }

  // The kernels need the channels last, so this transposes x for them, and transposes y back.
  void normalize_channels_first(Buffers buffers) const {
    const kernels::Scratch<T> x(rows() * channels());
    const kernels::Scratch<T> y(rows() * channels());
    transpose_matrices(buffers.in<T>(kX), shape.outer, channels(), shape.inner, x.data());
    normalize_channels_last(buffers, x.data(), y.data());
    transpose_matrices(y.data(), shape.outer, shape.inner, channels(), buffers.out<T>(kY));
  }

  void normalize_channels_last(Buffers buffers, const T* x, T* y) const {
    T* mean = buffers.out<T>(kUsedMean);
    T* variance = buffers.out<T>(kUsedVariance);
    if (training) {
      kernels::column_moments(x, rows(), channels(), mean, variance);
    } else {
      std::copy_n(buffers.in<T>(kMean), channels(), mean);
      std::copy_n(buffers.in<T>(kVariance), channels(), variance);
    }

    kernels::batch_norm<T>({.rows = rows(), .columns = channels(), .epsilon = epsilon}, x,
                           {.mean = mean, .variance = variance}, buffers.in<T>(kScale), buffers.in<T>(kOffset), y);

    // The running variance takes the unbiased estimate.
    const double bessel = static_cast<double>(rows()) / static_cast<double>(std::max<int64_t>(rows() - 1, 1));
    update_running_moment(buffers.in<T>(kMean), mean, /*correction=*/1, buffers.out<T>(kRunningMean));
    update_running_moment(buffers.in<T>(kVariance), variance, bessel, buffers.out<T>(kRunningVariance));
  }

  // A term with a weight of zero is not read, since the old moments may be absent and those of the batch may be NaN.
  void update_running_moment(const T* old, const T* batch, double correction, T* out) const {
    for (int64_t j = 0; j < channels(); ++j) {
      const double from_old = factor < 1 ? (1 - factor) * old[j] : 0;
      const double from_batch = factor > 0 ? factor * correction * batch[j] : 0;
      out[j] = static_cast<T>(from_old + from_batch);
    }
  }
};

Kernel batch_norm_kernel(const OpCall& call) {
  const Shape& x = call.shape(kX);
  const bool has_old_moments = call.shape(kMean) == call.shape(kScale) && call.shape(kVariance) == call.shape(kScale);
  return visit_floating(call.dtype(kX), [&]<class T>() -> Kernel {
    return BatchNormKernel<T>{.shape = around_axis(x, channel_axis(call, x.rank())),
                              .epsilon = call.attr<double>("epsilon"),
                              .factor = averaging_factor(call),
                              .training = call.attr<bool>("is_training"),
                              .has_old_moments = has_old_moments};
  });
}

bool any_moment_has_upstream(const Backward& b) {
  return b.has_upstream(kRunningMean) || b.has_upstream(kRunningVariance) || b.has_upstream(kUsedMean) ||
         b.has_upstream(kUsedVariance);
}

// In training, the moments among the outputs depend on x. This is the gradient that reaches x through those moments.
// The channels must be the last axis of x.
Tensor gradient_through_moments(const Backward& b, const Tensor& x) {
  const double factor = averaging_factor(b);
  const Tensor count = values_per_channel(x, b.input(kScale));
  const Tensor grad_mean = b.upstream(kUsedMean) + b.upstream(kRunningMean) * factor;
  const Tensor grad_sum_of_squares =
      b.upstream(kUsedVariance) / count + b.upstream(kRunningVariance) * factor / maximum(count - 1, 1);
  return grad_mean / count + (x - b.output(kUsedMean)) * (grad_sum_of_squares * 2);
}

// The gradient of an old moment, for a graph that learns only when it runs whether there are old moments. If there are
// none, it is zeros of whatever length that input has.
Tensor zeros_if_absent(const Backward& b, int input, const Tensor& gradient) {
  const Tensor channels = b.input_dims(kScale);
  const Tensor has_old_moments = (b.input_dims(kMean) == channels) & (b.input_dims(kVariance) == channels);
  const Tensor length = b.input_dims(input);
  return slice(concat({where(has_old_moments, gradient, 0), zeros(length, gradient.dtype())}, 0), 0, length);
}

// Sets the gradients of the mean and the variance among the inputs, given those of the scale and the offset.
void set_old_moment_gradients(Backward& b, const Tensor& x, const Tensor& grad_scale, const Tensor& grad_offset) {
  const Shape& channels = b.input_shape(kScale);
  const Shape& old_mean = b.input_shape(kMean);
  const Shape& old_variance = b.input_shape(kVariance);
  if (!old_mean.is_compatible_with(channels) || !old_variance.is_compatible_with(channels)) return;

  // An empty batch passes the old moments on unchanged.
  const Tensor old_weight = where(size(x, int64) == 0, 1, scalar(1 - averaging_factor(b), x.dtype()));
  Tensor grad_mean = b.upstream(kRunningMean) * old_weight;
  Tensor grad_variance = b.upstream(kRunningVariance) * old_weight;
  if (!b.attr<bool>("is_training")) {  // Then the old moments also normalise x.
    const Tensor& scale = b.input(kScale);
    const Tensor& variance = b.output(kUsedVariance);
    const auto epsilon = b.attr<double>("epsilon");
    grad_mean += b.upstream(kUsedMean) - grad_offset * scale * rsqrt(variance + epsilon);
    grad_variance += b.upstream(kUsedVariance) - grad_scale * scale / ((variance + epsilon) * 2);
  }
  const bool knows_lengths = channels.is_fully_defined() && old_mean == channels && old_variance == channels;
  if (averaging_factor(b) == 1 && !knows_lengths) {
    grad_mean = zeros_if_absent(b, kMean, grad_mean);
    grad_variance = zeros_if_absent(b, kVariance, grad_variance);
  }
  b.set(kMean, grad_mean);
  b.set(kVariance, grad_variance);
}

void batch_norm_gradients(Backward& b) {
  // BatchNormGrad needs the channels last.
  const int axis = channel_axis(b, b.input_shape(kX).rank());
  const Tensor x = swap_with_last(b.op(), b.input(kX), axis);
  const Tensor dy = swap_with_last(b.op(), b.upstream(kY), axis);
  const auto training = b.attr<bool>("is_training");
  const Tensors gradients =
      execute_all(kBatchNormGrad, {x, b.input(kScale), dy, b.output(kUsedMean), b.output(kUsedVariance)},
                  {b.attr<double>("epsilon"), training});

  Tensor grad_x = gradients[kX];
  if (training && any_moment_has_upstream(b)) grad_x += gradient_through_moments(b, x);
  b.set(kX, swap_with_last(b.op(), grad_x, axis));
  b.set(kScale, gradients[kScale]);
  b.set(kOffset, gradients[kOffset]);
  if (b.needs(kMean) || b.needs(kVariance)) set_old_moment_gradients(b, x, gradients[kScale], gradients[kOffset]);
}

// At inference with shared parameters, the examples are just more rows, and folding them copies nothing.
Tensors infer_for_all_rows(const BatchedCall& call) {
  const Tensor& x = call.input(kX);
  Tensors inputs = {fold_batch(x, 0)};
  for (const int input : {kScale, kOffset, kMean, kVariance}) inputs.push_back(call.input(input));
  const Tensors outputs = execute_all(call.op(), inputs_of(inputs), call.attrs());

  const Tensor y = unfold_batch(call, outputs[kY], 0, extent_of(x, 1));
  const Tensor mean = call.batched_input(kMean);
  const Tensor variance = call.batched_input(kVariance);
  return {y, mean, variance, mean, variance, empty_vectors(call, mean.dtype())};
}

Tensors normalize_all_channels(const BatchedCall& call) {
  const int rank = call.example_shape(kX).rank();
  const int axis = channel_axis(call, rank);
  Tensors inputs = {fold_batch(call.batched_input(kX), axis)};
  for (const int input : {kScale, kOffset, kMean, kVariance}) {
    const bool is_vector = call.example_shape(input).rank() == 1;  // Moments that are not read may have any shape.
    inputs.push_back(is_vector ? fold_batch(call.batched_input(input), 0) : zeros({0}, call.input(input).dtype()));
  }
  Tensors outputs = execute_all(call.op(), inputs_of(inputs), call.attrs());

  const Tensor channels = extent_of(call.input(kX), axis - rank);
  outputs[kY] = unfold_batch(call, outputs[kY], axis, channels);
  for (const int moment : {kRunningMean, kRunningVariance, kUsedMean, kUsedVariance}) {
    outputs[moment] = unfold_batch(call, outputs[moment], 0, channels);
  }
  outputs[kUnused] = empty_vectors(call, outputs[kUnused].dtype());
  return outputs;
}

Tensors batch_forward_op(const BatchedCall& call) {
  const bool shares_parameters =
      !call.is_batched(kScale) && !call.is_batched(kOffset) && !call.is_batched(kMean) && !call.is_batched(kVariance);
  return shares_parameters && !call.attr<bool>("is_training") ? infer_for_all_rows(call) : normalize_all_channels(call);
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
      .batching(batch_forward_op)
      .gradients(kInput0 | kInput1 | kOutputs, batch_norm_gradients);
}

constexpr OpDef with_batch_norm_attrs(const OpDef& op, std::string_view formats) {
  return op.attr("epsilon", 1e-4)
      .attr("exponential_avg_factor", 1.0)
      .attr("data_format", "NHWC")
      .one_of(formats)
      .attr("is_training", true);
}

constexpr OpDef kFusedBatchNorm =
    with_batch_norm_attrs(batch_norm_op("FusedBatchNormV3", "U").type("T", {float32}).type("U", {float32}),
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

// FusedBatchNormV3 without TensorFlow's limits on rank and dtype.
constexpr OpDef kBatchNorm = with_batch_norm_attrs(batch_norm_op("BatchNorm", "T").type("T", kFloating), "NHWC|NCHW")
                                 .shapes(batch_norm_shapes)
                                 .decomposition(decompose_inference, is_channels_last_inference);

}  // namespace

constinit const OpDef& patterns::batch_norm = kBatchNorm;
constinit const OpDef& patterns::fused_batch_norm = kFusedBatchNorm;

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
  const auto or_empty = [&](const Tensor& moment) { return moment.defined() ? moment : zeros({0}, x.dtype()); };
  const Tensors results =
      execute_all(kBatchNorm, {x, scale, offset, or_empty(options.mean), or_empty(options.variance)},
                  {options.epsilon, options.exponential_avg_factor, "NHWC", options.is_training});
  return {.y = results[kY], .mean = results[kRunningMean], .variance = results[kRunningVariance]};
}

Tensor nn::batch_normalization(const Tensor& x, const Tensor& mean, const Tensor& variance, const Tensor& offset,
                               const Tensor& scale, const NormalizationOptions& options) {
  const FusedBatchNormOptions inference = {
      .mean = mean, .variance = variance, .epsilon = options.epsilon, .is_training = false};
  return fused_batch_norm(x, scale, offset, inference).y;
}

}  // namespace tapeflow
