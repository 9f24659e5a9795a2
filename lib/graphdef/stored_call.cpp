#include "lib/graphdef/stored_call.hpp"

#include <algorithm>

#include "lib/graph/known_values.hpp"
#include "lib/graphdef/values.hpp"
#include "lib/io/support/files.hpp"

namespace tapeflow::graphdef {
namespace {

// Ops that have the inputs, the attributes and the meaning of one of tapeflow's.
constexpr std::pair<std::string_view, std::string_view> kSuccessors[] = {
    {"Add", "AddV2"},
    {"BatchCholesky", "Cholesky"},
    {"BatchMatMul", "BatchMatMulV2"},
    {"BatchMatrixBandPart", "MatrixBandPart"},
    {"BatchMatrixDeterminant", "MatrixDeterminant"},
    {"BatchMatrixDiag", "MatrixDiag"},
    {"BatchMatrixDiagPart", "MatrixDiagPart"},
    {"BatchMatrixInverse", "MatrixInverse"},
    {"BatchMatrixSolve", "MatrixSolve"},
    {"BatchMatrixTriangularSolve", "MatrixTriangularSolve"},
    {"BiasAddV1", "BiasAdd"},
    {"DeepCopy", "Identity"},
    {"Div", "RealDiv"},
    {"FusedBatchNorm", "FusedBatchNormV3"},
    {"FusedBatchNormV2", "FusedBatchNormV3"},
    {"GuaranteeConst", "Identity"},
    {"Inv", "Reciprocal"},
    {"Rint", "Round"},
    {"Snapshot", "Identity"},
};

// TensorFlow names the attributes that follow from the inputs with a capital, as in T, Tidx and N.
bool describes_inputs(const schema::Node::Attr& attr) {
  const bool holds_types = attr.value().kind_case() == schema::Value::kType || attr.value().has_list();
  const bool is_capitalized = !attr.name().empty() && attr.name()[0] >= 'A' && attr.name()[0] <= 'Z';
  return attr.name() == "N" || (is_capitalized && holds_types);
}

}  // namespace

const std::string& StoredCall::op() const { return node_.op(); }

const Tensor& StoredCall::input(size_t index) const {
  if (index >= inputs_.size()) fail("{} needs more than {} inputs", op(), inputs_.size());
  return inputs_[index];
}

const Tensor& StoredCall::input_of_rank(size_t index, int least, int most) const {
  const Tensor& tensor = input(index);
  if (tensor.rank() >= least && tensor.rank() <= most) return tensor;
  const std::string ranks = least == most ? std::to_string(least) : fmt::format("{} to {}", least, most);
  fail("input {} of {} must have {} axes, but is {}", index, op(), ranks, describe(tensor));
}

std::optional<Ints> StoredCall::known_ints(size_t index) const {
  const Tensor& tensor = input(index);
  if (is_floating(tensor.dtype())) fail("input {} of {} must hold integers, but is {}", index, op(), describe(tensor));
  const Tensor known = specialize_if_known(tensor);
  return known.defined() ? std::optional(known.to_vector<int64_t>()) : std::nullopt;
}

Ints StoredCall::ints(size_t index) const {
  if (const auto known = known_ints(index)) return *known;
  fail("input {} of {} must be a constant, and {} is not", index, op(), io::quote(input(index).name()));
}

Extents StoredCall::extents(size_t index, int64_t count) const {
  if (const auto known = known_ints(index)) {
    if (std::ssize(*known) == count) return {known->begin(), known->end()};
    fail("input {} of {} must hold {} integers, but is {}", index, op(), count, describe(input(index)));
  }
  Extents extents;
  for (const Tensor& element : unstack(reshape(cast(input(index), int64), count))) extents.emplace_back(element);
  return extents;
}

std::optional<Attr> StoredCall::find(std::string_view name, AttrKind kind) const {
  read_.emplace(name);
  const schema::Value* value = find_attr(node_, name);
  if (value == nullptr || (kind == AttrKind::shape && value->shape().unknown_rank())) return std::nullopt;
  return io::with_context(name, [&] { return reader_.read(*value, kind); });
}

int32_t StoredCall::type_code(std::string_view name) const {
  const schema::Value* value = find_attr(node_, name);
  return value == nullptr ? 0 : value->type();
}

Attrs StoredCall::attrs_for(const OpDef& op) const {
  Attrs attrs;
  for (const AttrDef& def : op.signature().attrs) {
    if (def.bound_by >= 0) {
      read_.emplace(def.name);
    } else if (const auto value = find(def.name, def.kind)) {
      attrs[std::string(def.name)] = *value;
    }
  }
  return attrs;
}

void StoredCall::require_attrs_read() const {
  for (const schema::Node::Attr& attr : node_.attrs()) {
    const bool is_internal = attr.name().starts_with('_');
    if (is_internal || describes_inputs(attr) || read_.contains(attr.name())) continue;
    fail("{} has no attribute {}", op(), io::quote(attr.name()));
  }
}

const Translation* find_translation(std::string_view op) {
  for (const auto family : {array_translations(), image_translations(), math_translations()}) {
    const auto found = std::ranges::find(family, op, &Translation::op);
    if (found != family.end()) return &*found;
  }
  return nullptr;
}

const OpDef* find_equivalent(std::string_view op) {
  try {
    return &find_op(op);
  } catch (const Error&) {
    const auto* older = std::ranges::find_if(kSuccessors, [&](const auto& names) { return names.first == op; });
    return older == std::end(kSuccessors) ? nullptr : &find_op(older->second);
  }
}

}  // namespace tapeflow::graphdef
