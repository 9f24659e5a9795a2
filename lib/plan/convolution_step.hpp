// A step that convolves, as the passes see it: perhaps with an epilogue, or with its filter packed.
#pragma once

#include <optional>

#include "kernels/convolution/packed_filter.hpp"
#include "lib/plan/program.hpp"

namespace tapeflow {

/// min(relu(convolution + bias + addend), ceiling), with any of the last four left out.
struct FusedConvolution {
  // The step's inputs are the images and the filter, and then those of the bias and the addend that it has.
  static constexpr int kFilterInput = 1;
  static constexpr int kBiasInput = 2;
  int addend_input() const { return has_bias ? kBiasInput + 1 : kBiasInput; }

  kernels::PackedConvolution kernel;
  bool has_bias = false;    // A value for each channel of the result.
  bool has_addend = false;  // A tensor of the size of the result.
  bool has_relu = false;
  std::optional<double> ceiling = {};  // Only with a ReLU.
};

/// What a step computes, if it is a plain, grouped or depthwise convolution of floating tensors that are not empty.
std::optional<FusedConvolution> convolution_of(const Program& program, const Step& step);

/// Gives a step the kernel that computes `convolution`. Setting the step's inputs to match is up to the caller.
void set_convolution(const Program& program, Step& step, const FusedConvolution& convolution);

/// Whether the step is a convolution by a constant filter, and no pass has given it a kernel yet.
bool has_constant_filter(const Program& program, const Step& step);

/// Whether a per-channel scale may also be multiplied into that filter, which rounds its weights. That is not allowed
/// for a stencil (a filter of whole numbers or short binary fractions), whose terms would no longer cancel exactly.
bool can_scale_filter(const Program& program, const Step& step);

/// Whether `term` is a scalar or has a value for each channel of `images`, which has that many channels, and an
/// elementwise op on the two gives a result of the size of `images`.
bool is_per_channel(const Program& program, ValueId term, ValueId images, int64_t channels);

/// The value for each channel, if `term` is a constant that passes `is_per_channel`. Otherwise it is empty.
std::vector<double> channel_constants(const Program& program, ValueId term, ValueId images, int64_t channels);

}  // namespace tapeflow
