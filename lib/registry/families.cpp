// Each file of ops defines one function that lists them. The functions are named here, and do not register themselves
// at start-up, because a static link drops the object files that nothing refers to.
#include "lib/registry/families.hpp"

namespace tapeflow {

// lib/ops/array/
OpList broadcast_ops();
OpList constant_ops();
OpList gather_ops();
OpList join_ops();
OpList rearrange_ops();
OpList roll_ops();
OpList scatter_ops();
OpList search_ops();
OpList sequence_ops();
OpList shape_ops();
OpList slice_ops();

// lib/ops/elementwise/
OpList activation_ops();
OpList arithmetic_ops();
OpList binary_math_ops();
OpList comparison_ops();
OpList identity_ops();
OpList math_ops();
OpList special_ops();
OpList trigonometry_ops();

// lib/ops/linalg/
OpList cholesky_grad_ops();
OpList diagonal_ops();
OpList einsum_ops();
OpList factor_ops();
OpList lu_ops();
OpList matmul_ops();
OpList matrix_function_ops();
OpList pseudoinverse_ops();
OpList solve_ops();
OpList spectral_gaps_ops();
OpList tridiagonal_ops();

// lib/ops/nn/
OpList attention_ops();
OpList batch_norm_ops();
OpList bias_add_ops();
OpList convolution_ops();
OpList dropout_ops();
OpList layer_norm_ops();
OpList losses_ops();
OpList pooling_ops();
OpList resize_ops();
OpList softmax_ops();

// lib/ops/reduce/
OpList cumulative_ops();
OpList interpolation_ops();
OpList norm_ops();
OpList order_ops();
OpList reduction_ops();

// lib/ops/state/
OpList check_numerics_ops();
OpList ensure_ops();
OpList print_ops();
OpList random_ops();
OpList random_state_ops();
OpList variable_ops();

// lib/ops/train/
OpList clip_ops();
OpList replica_ops();
OpList update_ops();

// lib/graph/, lib/trace/ and lib/transform/
OpList attach_gradient_ops();
OpList call_ops();
OpList custom_gradient_ops();
OpList graph_ops();

std::vector<OpList> built_in_families() {
  return {
      // lib/ops/array/
      broadcast_ops(),
      constant_ops(),
      gather_ops(),
      join_ops(),
      rearrange_ops(),
      roll_ops(),
      scatter_ops(),
      search_ops(),
      sequence_ops(),
      shape_ops(),
      slice_ops(),
      // lib/ops/elementwise/
      activation_ops(),
      arithmetic_ops(),
      binary_math_ops(),
      comparison_ops(),
      identity_ops(),
      math_ops(),
      special_ops(),
      trigonometry_ops(),
      // lib/ops/linalg/
      cholesky_grad_ops(),
      diagonal_ops(),
      einsum_ops(),
      factor_ops(),
      lu_ops(),
      matmul_ops(),
      matrix_function_ops(),
      pseudoinverse_ops(),
      solve_ops(),
      spectral_gaps_ops(),
      tridiagonal_ops(),
      // lib/ops/nn/
      attention_ops(),
      batch_norm_ops(),
      bias_add_ops(),
      convolution_ops(),
      dropout_ops(),
      layer_norm_ops(),
      losses_ops(),
      pooling_ops(),
      resize_ops(),
      softmax_ops(),
      // lib/ops/reduce/
      cumulative_ops(),
      interpolation_ops(),
      norm_ops(),
      order_ops(),
      reduction_ops(),
      // lib/ops/state/
      check_numerics_ops(),
      ensure_ops(),
      print_ops(),
      random_ops(),
      random_state_ops(),
      variable_ops(),
      // lib/ops/train/
      clip_ops(),
      replica_ops(),
      update_ops(),
      // lib/graph/, lib/trace/ and lib/transform/
      attach_gradient_ops(),
      call_ops(),
      custom_gradient_ops(),
      graph_ops(),
  };
}

}  // namespace tapeflow
