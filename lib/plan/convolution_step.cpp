#include "lib/plan/convolution_step.hpp"

#include <algorithm>
#include <cmath>

#include "lib/ops/nn/convolution.hpp"

namespace tapeflow {
namespace {

template <class T>
void convolve(const FusedConvolution& fused, Buffers buffers) {
  const kernels::Epilogue<T> epilogue{.bias = fused.has_bias ? buffers.in<T>(FusedConvolution::kBiasInput) : nullptr,
                                      .addend = fused.has_addend ? buffers.in<T>(fused.addend_input()) : nullptr,
                                      .addend_stride = fused.kernel.shape.filters,
                                      .relu = fused.has_relu,
                                      .ceiling = fused.ceiling};
  kernels::convolve_packed(fused.kernel, buffers.in<T>(0), buffers.in<T>(FusedConvolution::kFilterInput),
                           buffers.out<T>(), epilogue);
}

template <class T>
bool is_stencil(const Tensor& filter) {
  // Enough for a binomial blur of 7 by 7. Learned weights are finer, even if they were stored in half precision.
  constexpr T kLargestDenominator = 4096;
  const auto is_short_fraction = [](T weight) {
    const T numerator = weight * kLargestDenominator;
    return numerator == std::trunc(numerator);
  };
  return std::ranges::all_of(filter.values<T>(), is_short_fraction);
}

}  // namespace

std::optional<FusedConvolution> convolution_of(const Program& program, const Step& step) {
  if (step.convolution != nullptr) return *step.convolution;
  if (!step.is_plain_kernel() || !is_convolution(*step.op)) return std::nullopt;
  if (!is_floating(program.dtype(step.outputs[0]))) return std::nullopt;
  for (const ValueId value : {step.inputs[0], step.inputs[1], step.outputs[0]}) {
    if (program.size(value) == 0) return std::nullopt;
  }

  const std::vector<Input> inputs = program.inputs_of(step);
  const std::optional<ConvolutionShape> found = convolution_shape(OpCall(*step.op, inputs, step.attrs));
  if (!found) return std::nullopt;
  return FusedConvolution{
      .kernel = {.shape = found->shape, .groups = found->groups, .form = kernels::FilterForm::plain}};
}

void set_convolution(const Program& program, Step& step, const FusedConvolution& convolution) {
  step.convolution = std::make_shared<FusedConvolution>(convolution);
  step.fused_kernel = visit_floating(program.dtype(step.outputs[0]), [&]<class T>() {
    return std::make_shared<Kernel>([convolution](Buffers buffers) { convolve<T>(convolution, buffers); });
  });
}

bool has_constant_filter(const Program& program, const Step& step) {
  return step.is_plain_kernel() && convolution_of(program, step) &&
         program.is_constant(step.inputs[FusedConvolution::kFilterInput]);
}

bool can_scale_filter(const Program& program, const Step& step) {
  if (!has_constant_filter(program, step)) return false;
  const Tensor& filter = program.values[step.inputs[FusedConvolution::kFilterInput]];
  return !visit_floating(filter.dtype(), [&]<class T>() { return is_stencil<T>(filter); });
}

bool is_per_channel(const Program& program, ValueId term, ValueId images, int64_t channels) {
  const auto ends_in_channels = [&](ValueId value) {
    return program.shape(value).rank() > 0 && program.shape(value)[-1] == channels;
  };
  if (!ends_in_channels(images)) return false;
  return program.size(term) == 1 || (program.size(term) == channels && ends_in_channels(term));
}

std::vector<double> channel_constants(const Program& program, ValueId term, ValueId images, int64_t channels) {
  if (!program.is_constant(term) || !is_per_channel(program, term, images, channels)) return {};
  std::vector<double> values = program.values[term].to_vector<double>();
  const double first = values.front();
  values.resize(channels, first);
  return values;
}

}  // namespace tapeflow
