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
OpList comparison_ops();
OpList call_ops();
OpList clip_ops();
OpList constant_ops();
OpList graph_ops();
OpList diagonal_ops();
OpList einsum_ops();
OpList factor_ops();
OpList solve_ops();
OpList convolution_ops();
OpList check_numerics_ops();
OpList custom_gradient_ops();
OpList cumulative_ops();
OpList gather_ops();
OpList join_ops();
OpList layer_norm_ops();
OpList losses_ops();
OpList rearrange_ops();
OpList scatter_ops();
OpList search_ops();
OpList sequence_ops();
OpList slice_ops();
OpList identity_ops();
OpList math_ops();
OpList matmul_ops();
OpList order_ops();
OpList pooling_ops();
OpList print_ops();
OpList random_ops();
OpList random_state_ops();
OpList reduction_ops();
OpList replica_ops();
OpList shape_ops();
OpList softmax_ops();
OpList trigonometry_ops();
OpList update_ops();
OpList variable_ops();

std::vector<OpList> built_in_families() {
  std::vector<OpList> families;
  families.push_back(activation_ops());
  families.push_back(arithmetic_ops());
  families.push_back(attention_ops());
  families.push_back(batch_norm_ops());
  families.push_back(bias_add_ops());
  families.push_back(binary_math_ops());
  families.push_back(broadcast_ops());
  families.push_back(comparison_ops());
  families.push_back(call_ops());
  families.push_back(clip_ops());
  families.push_back(constant_ops());
  families.push_back(graph_ops());
  families.push_back(diagonal_ops());
  families.push_back(einsum_ops());
  families.push_back(factor_ops());
  families.push_back(solve_ops());
  families.push_back(convolution_ops());
  families.push_back(check_numerics_ops());
  families.push_back(custom_gradient_ops());
  families.push_back(cumulative_ops());
  families.push_back(gather_ops());
  families.push_back(join_ops());
  families.push_back(layer_norm_ops());
  families.push_back(losses_ops());
  families.push_back(rearrange_ops());
  families.push_back(scatter_ops());
  families.push_back(search_ops());
  families.push_back(sequence_ops());
  families.push_back(slice_ops());
  families.push_back(identity_ops());
  families.push_back(math_ops());
  families.push_back(matmul_ops());
  families.push_back(order_ops());
  families.push_back(pooling_ops());
  families.push_back(print_ops());
  families.push_back(random_ops());
  families.push_back(random_state_ops());
  families.push_back(reduction_ops());
  families.push_back(replica_ops());
  families.push_back(shape_ops());
  families.push_back(softmax_ops());
  families.push_back(trigonometry_ops());
  families.push_back(update_ops());
  families.push_back(variable_ops());
  return families;
}

}  // namespace tapeflow
