#include "lib/ops/nn/window_batching.hpp"

#include "lib/ops/nn/windows.hpp"
#include "lib/ops/support/extents.hpp"
#include "lib/ops/support/folding.hpp"

namespace tapeflow {
namespace {

// The inputs of the convolutions. A gradient op has the sizes of its result in place of the input or the filter, and
// the gradient of the convolution's output in place of the bias.
enum : uint8_t { kInput, kFilter, kBias, kUpstream = kBias };

// The axes of [images, height, width, channels] and of [height, width, channels, filters]. Those that count from the
// end are the same with and without a batch.
constexpr int kRank = 4;
constexpr int kImages = 0;
constexpr int kChannels = -1;
constexpr int kFilterChannels = -2;
constexpr int kFilters = -1;

Tensor folded(const BatchedCall& call, int input, int axis) { return fold_batch(call.batched_input(input), axis); }

/// The sizes that an input holds, once the batch is folded into one of their axes.
Tensor folded_sizes(const BatchedCall& call, int input, int axis) {
  const Tensor& sizes = call.input(input);
  const bool has_only_height_and_width = sizes.shape().dim(0) != kRank;
  if (has_only_height_and_width) return sizes;

  const int position = normalize_axis(axis, kRank);
  if (sizes.is_symbolic() || call.batch_size().is_symbolic()) {
    Tensors factors(kRank, scalar(1, int64));
    factors[position] = call.batch_size();
    return int32_sizes(widen_indices(sizes) * dims_from_extents(factors));
  }
  auto numbers = sizes.to_vector<int64_t>();
  numbers[position] = multiply_extents(numbers[position], call.batch_size().item<int64_t>());
  return int32_sizes(IntList(numbers).tensor());
}

Tensor run(const BatchedCall& call, const Tensors& inputs) {
  return execute(call.op(), inputs_of(inputs), call.attrs());
}

/// Unfolds a result in which each example has as many images as it has in `input`.
Tensors unfold_images(const BatchedCall& call, const Tensor& result, int input) {
  return {unfold_batch(call, result, kImages, extent_of(call.input(input), -kRank))};
}

/// Runs a convolution, of any kind, whose only batched input is the images.
Tensors convolve_all_images(const BatchedCall& call) {
  Tensors inputs = {folded(call, kInput, kImages)};
  for (int input = kFilter; input < call.num_inputs(); ++input) inputs.push_back(call.input(input));
  return unfold_images(call, run(call, inputs), kInput);
}

/// Runs a convolution, plain or fused, on images that the examples share.
Tensors convolve_with_all_filters(const BatchedCall& call) {
  Tensors inputs = {call.input(kInput)};
  for (int input = kFilter; input < call.num_inputs(); ++input) inputs.push_back(folded(call, input, kFilters));
  return {unfold_batch(call, run(call, inputs), kChannels, extent_of(call.input(kFilter), kFilters))};
}

/// Runs the gradient op for the input, of any kind, with a filter that the examples share.
Tensors input_gradient_of_all_images(const BatchedCall& call) {
  const Tensor sizes = folded_sizes(call, kInput, kImages);
  return unfold_images(call, run(call, {sizes, call.input(kFilter), folded(call, kUpstream, kImages)}), kUpstream);
}

/// Runs the gradient op for the input, plain or depthwise, with the batch folded into the channels of the input.
Tensors input_gradient_of_all_channels(const BatchedCall& call, const Tensor& upstream) {
  const Tensor sizes = folded_sizes(call, kInput, kChannels);
  const Tensor gradient = run(call, {sizes, folded(call, kFilter, kFilterChannels), upstream});
  return {unfold_batch(call, gradient, kChannels, extent_of(call.input(kFilter), kFilterChannels))};
}

/// Likewise for the gradient op for the filter.
Tensors filter_gradient_of_all_channels(const BatchedCall& call, const Tensor& upstream) {
  const Tensor sizes = folded_sizes(call, kFilter, kFilterChannels);
  const Tensor gradient = run(call, {folded(call, kInput, kChannels), sizes, upstream});
  return {unfold_batch(call, gradient, kFilterChannels, extent_of(call.input(kInput), kChannels))};
}

bool can_fold_into_groups(const BatchedCall& call) { return known_extent(call.batch_size()) > 0; }

/// Runs a grouped op with groups of their own for each example.
Tensor run_all_groups(const BatchedCall& call, const Tensors& inputs) {
  std::vector<Attr> attrs(call.attrs().begin(), call.attrs().end());
  attrs.back() = multiply_extents(call.attr<int64_t>("groups"), known_extent(call.batch_size()));
  return execute(call.op(), inputs_of(inputs), attrs);
}

}  // namespace

Tensors batch_as_images(const BatchedCall& call) {
  Tensors inputs;
  for (int input = 0; input < call.num_inputs(); ++input) inputs.push_back(folded(call, input, kImages));
  return unfold_images(call, run(call, inputs), kInput);
}

Tensors batch_avg_pool_grad(const BatchedCall& call) {
  constexpr int kGrad = 1;
  return unfold_images(call, run(call, {folded_sizes(call, kInput, kImages), folded(call, kGrad, kImages)}), kGrad);
}

Tensors batch_convolution(const BatchedCall& call) {
  if (!call.is_batched(kFilter)) return convolve_all_images(call);
  return call.is_batched(kInput) ? call.in_loop() : convolve_with_all_filters(call);
}

Tensors batch_fused_convolution(const BatchedCall& call) {
  if (!call.is_batched(kFilter) && !call.is_batched(kBias)) return convolve_all_images(call);
  return call.is_batched(kInput) ? call.in_loop() : convolve_with_all_filters(call);
}

Tensors batch_input_gradient(const BatchedCall& call) {
  if (!call.is_batched(kFilter)) return input_gradient_of_all_images(call);
  return call.is_batched(kUpstream) ? call.in_loop() : input_gradient_of_all_channels(call, call.input(kUpstream));
}

Tensors batch_filter_gradient(const BatchedCall& call) {
  if (!call.is_batched(kUpstream)) return filter_gradient_of_all_channels(call, call.input(kUpstream));
  if (call.is_batched(kInput)) return call.in_loop();

  const Tensor sizes = folded_sizes(call, kFilter, kFilters);
  const Tensor gradient = run(call, {call.input(kInput), sizes, folded(call, kUpstream, kChannels)});
  return {unfold_batch(call, gradient, kFilters, extent_of(call.input(kUpstream), kChannels))};
}

Tensors batch_grouped_convolution(const BatchedCall& call) {
  if (!call.is_batched(kFilter)) return convolve_all_images(call);
  if (!can_fold_into_groups(call)) return call.in_loop();
  const Tensor output = run_all_groups(call, {folded(call, kInput, kChannels), folded(call, kFilter, kFilters)});
  return {unfold_batch(call, output, kChannels, extent_of(call.input(kFilter), kFilters))};
}

Tensors batch_grouped_input_gradient(const BatchedCall& call) {
  if (!call.is_batched(kFilter)) return input_gradient_of_all_images(call);
  if (!can_fold_into_groups(call)) return call.in_loop();
  const Tensor sizes = folded_sizes(call, kInput, kChannels);
  const Tensor gradient =
      run_all_groups(call, {sizes, folded(call, kFilter, kFilters), folded(call, kUpstream, kChannels)});
  const Tensor groups = scalar(call.attr<int64_t>("groups"), int64);
  const Tensor channels = product_of_extents({groups, extent_of(call.input(kFilter), kFilterChannels)});
  return {unfold_batch(call, gradient, kChannels, channels)};
}

Tensors batch_grouped_filter_gradient(const BatchedCall& call) {
  if (!can_fold_into_groups(call)) return call.in_loop();
  const Tensor sizes = folded_sizes(call, kFilter, kFilters);
  const Tensor gradient =
      run_all_groups(call, {folded(call, kInput, kChannels), sizes, folded(call, kUpstream, kChannels)});
  return {unfold_batch(call, gradient, kFilters, extent_of(call.input(kUpstream), kChannels))};
}

Tensors batch_depthwise_convolution(const BatchedCall& call) {
  if (!call.is_batched(kFilter)) return convolve_all_images(call);
  const Tensor output = run(call, {folded(call, kInput, kChannels), folded(call, kFilter, kFilterChannels)});
  const Tensor& filter = call.input(kFilter);
  const Tensor channels = product_of_extents({extent_of(filter, kFilterChannels), extent_of(filter, kFilters)});
  return {unfold_batch(call, output, kChannels, channels)};
}

Tensors batch_depthwise_input_gradient(const BatchedCall& call) {
  if (!call.is_batched(kFilter)) return input_gradient_of_all_images(call);
  return input_gradient_of_all_channels(call, folded(call, kUpstream, kChannels));
}

Tensors batch_depthwise_filter_gradient(const BatchedCall& call) {
  return filter_gradient_of_all_channels(call, folded(call, kUpstream, kChannels));
}

}  // namespace tapeflow
