// Families are listed rather than registering themselves, because a static link drops files that nothing names.
#include "lib/registry/families.hpp"

namespace tapeflow {

OpList activation_ops();
OpList arithmetic_ops();
OpList attention_ops();
OpList batch_norm_ops();
OpList bias_add_ops();
OpList binary_math_ops();
OpList broadcast_ops();
OpList call_ops();
OpList check_numerics_ops();
OpList clip_ops();
OpList comparison_ops();
OpList constant_ops();
OpList convolution_ops();
OpList cumulative_ops();
OpList custom_gradient_ops();
OpList diagonal_ops();
OpList einsum_ops();
OpList factor_ops();
OpList gather_ops();
OpList graph_ops();
OpList identity_ops();
OpList join_ops();
OpList layer_norm_ops();
OpList losses_ops();
OpList math_ops();
OpList matmul_ops();
OpList norm_ops();
OpList order_ops();
OpList pooling_ops();
OpList print_ops();
OpList random_ops();
OpList random_state_ops();
OpList rearrange_ops();
OpList reduction_ops();
OpList replica_ops();
OpList scatter_ops();
OpList search_ops();
OpList sequence_ops();
OpList shape_ops();
OpList slice_ops();
OpList softmax_ops();
OpList solve_ops();
OpList spectral_gaps_ops();
OpList trigonometry_ops();
OpList update_ops();
OpList variable_ops();

std::vector<OpList> built_in_families() {
  return {activation_ops(),  arithmetic_ops(),   attention_ops(),     batch_norm_ops(),     bias_add_ops(),
          binary_math_ops(), broadcast_ops(),    call_ops(),          check_numerics_ops(), clip_ops(),
          comparison_ops(),  constant_ops(),     convolution_ops(),   cumulative_ops(),     custom_gradient_ops(),
          diagonal_ops(),    einsum_ops(),       factor_ops(),        gather_ops(),         graph_ops(),
          identity_ops(),    join_ops(),         layer_norm_ops(),    losses_ops(),         math_ops(),
          matmul_ops(),      norm_ops(),         order_ops(),         pooling_ops(),        print_ops(),
          random_ops(),      random_state_ops(), rearrange_ops(),     reduction_ops(),      replica_ops(),
          scatter_ops(),     search_ops(),       sequence_ops(),      shape_ops(),          slice_ops(),
          softmax_ops(),     solve_ops(),        spectral_gaps_ops(), trigonometry_ops(),   update_ops(),
          variable_ops()};
}

}  // namespace tapeflow
