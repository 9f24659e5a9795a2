#include "lib/trace/control/cotangent.hpp"

#include "lib/ops/support/batching.hpp"
#include "lib/ops/support/extents.hpp"

namespace tapeflow {
namespace {

Tensor broadcast_like(const Tensor& x, const Tensor& like) {
  return with_known_shape(broadcast_to(x, dims_of(like)), like.shape());
}

Mask mask_of(const Tensor& flags) { return flags.defined() ? Mask::where_true(flags) : Mask(); }

Gradient gradient_of(const Cotangent& cotangent, const Shape& dense_shape) {
  if (!cotangent.indices.defined()) return cotangent.values;
  return IndexedSlices{.values = cotangent.values, .indices = cotangent.indices, .dense_shape = dense_shape};
}

}  // namespace

CotangentForm either(const CotangentForm& a, const CotangentForm& b) {
  CotangentForm form{.exists = a.exists || b.exists, .is_sparse = a.is_sparse || b.is_sparse};
  for (int flag = 0; flag < kNumFlags; ++flag) form.has_flag[flag] = a.has_flag[flag] || b.has_flag[flag];
  if (a.exists != b.exists) form.has_flag[kConnected] = true;
  return form;
}

CotangentForm Cotangent::form() const {
  CotangentForm form{.exists = exists(), .is_sparse = indices.defined()};
  for (int flag = 0; flag < kNumFlags; ++flag) form.has_flag[flag] = flags[flag].defined();
  return form;
}

void Cotangent::append_to(Tensors& tensors) const {
  if (values.defined()) tensors.push_back(values);
  if (indices.defined()) tensors.push_back(indices);
  for (const Tensor& flag : flags) {
    if (flag.defined()) tensors.push_back(flag);
  }
}

Cotangent Cotangent::take(const Tensor*& next, const CotangentForm& form) {
  Cotangent cotangent;
  if (form.exists) cotangent.values = *next++;
  if (form.is_sparse) cotangent.indices = *next++;
  for (int flag = 0; flag < kNumFlags; ++flag) {
    if (form.has_flag[flag]) cotangent.flags[flag] = *next++;
  }
  return cotangent;
}

Cotangent Cotangent::from(const Gradient& gradient, const Support& support) {
  if (!gradient.connected()) return {};
  Cotangent cotangent{.values = values_of(gradient)};
  if (gradient.is_sparse()) cotangent.indices = widen_indices(gradient.slices().indices);

  const Mask live = support.mask.uniform_bound();
  if (!support.connected.is_full()) cotangent.flags[kConnected] = support.connected.true_inside();
  if (!live.is_full() && !live.is_same_as(support.connected)) cotangent.flags[kLive] = live.true_inside();
  if (!support.mask.is_uniform() && !gradient.is_sparse()) {
    cotangent.flags[kElements] = broadcast_like(support.mask.true_inside(), cotangent.values);
  }
  return cotangent;
}

Support Cotangent::support() const {
  return {.mask = intersection_of(mask_of(finest_scalar_flag()), mask_of(flags[kElements])),
          .connected = mask_of(flags[kConnected])};
}

std::array<Tensor, kNumFlags> flags_in_form(const Cotangent& gradient, const CotangentForm& form, const Tensor& like) {
  std::array<Tensor, kNumFlags> flags;
  Tensor coarser = scalar(gradient.exists(), boolean);
  for (int flag = 0; flag < kNumFlags; ++flag) {
    const bool is_given = gradient.flags[flag].defined();
    if (is_given) coarser = gradient.flags[flag];
    if (form.has_flag[flag]) flags[flag] = flag == kElements && !is_given ? broadcast_like(coarser, like) : coarser;
  }
  return flags;
}

Cotangent in_dense_form(const Cotangent& gradient, const CotangentForm& form, const Tensor& like) {
  if (!form.exists) return {};
  Tensor values =
      gradient.exists() ? gradient_of(gradient, like.shape()).dense() : broadcast_like(scalar(0, like.dtype()), like);
  // The values may be the upstream gradient itself, whose extents differ when the other branch runs.
  if (values.shape() != like.shape()) values = identity(values);
  return {.values = with_known_shape(values, like.shape()), .flags = flags_in_form(gradient, form, like)};
}

Cotangent upstream_of(const RuleCall& call, int output) {
  if (!call.has_upstream(output)) return {};
  return Cotangent::from(call.upstream(output), call.upstream_support(output));
}

void set_gradient(RuleCall& call, int input, const Cotangent& gradient) {
  const Tensor& connected = gradient.flags[kConnected];
  const bool is_unconnected_now = connected.defined() && !connected.is_symbolic() && !connected.item<bool>();
  if (!gradient.exists() || is_unconnected_now) return;
  call.set(input, gradient_of(gradient, call.input_shape(input)), gradient.support());
}

}  // namespace tapeflow
