#include "lib/transform/batch.hpp"

#include <algorithm>

#include "lib/ops/support/batching.hpp"
#include "lib/ops/support/extents.hpp"
#include "lib/ops/support/folding.hpp"
#include "tapeflow/comparison.hpp"

namespace tapeflow {
namespace {

int64_t merged_extent(std::string_view what, int64_t known, int64_t next) {
  if (differ(known, next)) fail("{} must have the same length, but have {} and {}", what, known, next);
  return known == kUnknown ? next : known;
}

int64_t first_extent_of_inputs(const OpCall& call) {
  const auto what = call.attr<std::string>("what");
  int64_t extent = kUnknown;
  for (int input = 0; input < call.num_inputs(); ++input) {
    extent = merged_extent(what, extent, call.shape(input).dim(0));
  }
  return extent;
}

Shape common_length_shape(const OpCall& call) {
  first_extent_of_inputs(call);  // Only for its check.
  return {};
}

Kernel common_length_kernel(const OpCall& call) {
  return [extent = first_extent_of_inputs(call)](Buffers buffers) { *buffers.out<int64_t>() = extent; };
}

// Only `common_first_extent` makes such a node, so the op cannot be run by name.
constexpr OpDef kCommonLength = OpDef("CommonLength")
                                    .inputs("input", "T")
                                    .output("length", int64)
                                    .attr("T", AttrKind::type_list)
                                    .attr("what", AttrKind::string)
                                    .trait(Trait::shape_only)
                                    .trait(Trait::no_derivative)
                                    .shape(common_length_shape)
                                    .kernel(common_length_kernel);

}  // namespace

TensorSpec Batched::example_spec() const { return {tensor.dtype(), sub_shape(tensor.shape(), is_batched ? 1 : 0)}; }

Tensors tensors_of(std::span<const Batched> values) {
  Tensors tensors;
  for (const Batched& value : values) tensors.push_back(value.tensor);
  return tensors;
}

BatchedList with_flags(const Tensors& tensors, const std::vector<bool>& is_batched) {
  BatchedList values;
  for (size_t i = 0; i < is_batched.size(); ++i) values.push_back({.tensor = tensors[i], .is_batched = is_batched[i]});
  return values;
}

Batch::Batch(Tensor size) : size_(std::move(size)), extent_(known_extent(size_)) {}

Shape Batch::shape_of(const Shape& example) const {
  if (example.rank() == Shape::kMaxRank) {
    fail("vmap: a batch of tensors of shape {} would have more than {} axes", example, Shape::kMaxRank);
  }
  return joined({Shape{extent_}, example});
}

Tensor Batch::stacked(const Batched& value) const {
  if (value.is_batched) return value.tensor;
  const Shape shape = shape_of(value.tensor.shape());
  return with_known_shape(broadcast_to(value.tensor, dims_after(size_, dims_of(value.tensor))), shape);
}

Batch Batch::restricted_to(const Tensor& takes) const {
  Batch restricted = *this;
  restricted.takes_ = takes_.defined() ? takes_ & takes : takes;
  return restricted;
}

Tensor common_first_extent(std::string_view what, Tensors& tensors) {
  int64_t extent = kUnknown;
  for (const Tensor& tensor : tensors) extent = merged_extent(what, extent, tensor.shape().dim(0));

  const auto is_unknown = [](const Tensor& tensor) { return tensor.shape().dim(0) == kUnknown; };
  if (std::ranges::none_of(tensors, is_unknown)) return scalar(extent, int64);
  if (tensors.size() == 1) return extent_of(tensors[0], 0);

  // The reshapes change nothing. They make every use of a tensor depend on the check, so that it is not pruned.
  const Tensor checked = execute(kCommonLength, inputs_of(tensors), {std::string(what)});
  for (Tensor& tensor : tensors) {
    if (!is_unknown(tensor)) continue;
    Shape shape = tensor.shape();
    shape.set(0, extent);
    tensor = with_known_shape(reshape(tensor, dims_after(checked, dims_between(tensor, 1))), shape);
  }
  return extent == kUnknown ? checked : scalar(extent, int64);
}

}  // namespace tapeflow
