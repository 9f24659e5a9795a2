// The scalar forms of convolutions and pools. They serve only exported C: the kernels are faster at any useful size.
#pragma once

#include "kernels/convolution/convolution.hpp"
#include "lib/scalars/scalar_call.hpp"

namespace tapeflow {

/// The three tensors of a convolution. A form computes one of them, or its gradient, from the other two.
struct ConvolutionElements {
  enum class Result { output, input, filter };

  Elements input;
  Elements filter;
  Elements output;
  Result result;
};

/// `groups` is 1 for a plain or a depthwise convolution.
void convolution_form(ScalarCall& call, const kernels::Convolution& shape, bool is_depthwise, int64_t groups,
                      const ConvolutionElements& tensors);

// In these, the inputs and outputs are those of the ops MaxPool, MaxPoolGrad, and so on.
void max_pool_form(ScalarCall& call, const kernels::Windows& windows);
void max_pool_grad_form(ScalarCall& call, const kernels::Windows& windows);
void max_pool_grad_grad_form(ScalarCall& call, const kernels::Windows& windows);
void avg_pool_form(ScalarCall& call, const kernels::Windows& windows);
void avg_pool_grad_form(ScalarCall& call, const kernels::Windows& windows);

}  // namespace tapeflow
