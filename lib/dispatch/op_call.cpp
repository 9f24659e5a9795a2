// What a shape rule or a kernel can ask about the call that it is given.
#include "tapeflow/extend/op_call.hpp"

#include "lib/core/errors/fail.hpp"
#include "lib/dispatch/signature.hpp"
#include "lib/dispatch/tracer.hpp"
#include "tapeflow/extend/op_def.hpp"

namespace tapeflow {

const Attr& OpAttributes::find(std::string_view name) const {
  for (const AttrDef& attr : op_->signature().attrs) {
    if (attr.name == name && !is_inferred(attr)) return attrs_[attr.position];
  }
  fail("no attribute {} is given to {}", name, op_->name());
}

DType OpCall::dtype(int input) const { return impl(*inputs_[input]).dtype; }

const Shape& OpCall::shape(int input) const { return impl(*inputs_[input]).shape; }

const Tensor* OpCall::value(int input) const {
  const Tensor* known = known_value(*inputs_[input]);
  if (known == nullptr) missed_values_ |= bit_of(input);
  return known;
}

std::optional<std::vector<int64_t>> OpCall::ints(int input) const {
  const Tensor* known = value(input);
  if (known == nullptr) return std::nullopt;
  return known->to_vector<int64_t>();
}

}  // namespace tapeflow
