// Turning numbers into tensors of the dtype that their place calls for.
#include "tapeflow/operand.hpp"

#include <algorithm>
#include <utility>

#include "lib/core/tensor_impl.hpp"
#include "lib/dispatch/signature.hpp"
#include "lib/ops/support/op.hpp"

namespace tapeflow {

struct OperandAccess {
  static Input input(Operand& operand) {
    return operand.borrowed_ != nullptr ? Input(*operand.borrowed_) : Input(std::move(operand.owned_));
  }
  static void replace_literal(Operand& operand, Tensor&& tensor) {
    operand.owned_ = std::move(tensor);
    operand.is_literal_ = false;
  }
  static bool is_tensor(const Operand& operand) { return !operand.is_literal_ && operand.held().defined(); }
};

namespace {

// That of the tensor beside it, else the attribute's default, else its own C++ type.
template <class OperandAt>
DType literal_dtype(const Signature& signature, int position, int count, const OperandAt& operand_at) {
  const InputLayout layout(signature, count);
  const ArgDef& arg = layout.arg_at(position);
  if (arg.type_index < 0) return arg.dtype;
  const AttrDef& type = signature.attrs[arg.type_index];
  DType own = operand_at(position).dtype();
  if (type.kind == AttrKind::type_list) return own;
  for (int other = 0; other < count; ++other) {
    const Operand& beside = operand_at(other);
    if (layout.arg_at(other).type_index != arg.type_index) continue;
    if (OperandAccess::is_tensor(beside)) return beside.dtype();
    if (beside.is_literal() && is_floating(beside.dtype()) && !is_floating(own)) own = beside.dtype();
  }
  if (!type.has_default) return own;
  const auto fallback = type.default_value().get<DType>();
  return is_floating(own) && !is_floating(fallback) ? own : fallback;
}

Tensor number_as_tensor(int64_t integer, double floating, DType dtype) {
  Tensor result = allocate_tensor(dtype, {});
  visit_dtype(dtype, [&]<class T>() {
    *mutable_data<T>(result) = std::floating_point<T> ? static_cast<T>(floating) : static_cast<T>(integer);
  });
  return result;
}

Tensor literal_for(const OpDef& op, const Operand& literal, DType dtype) {
  try {
    return literal.tensor(dtype);
  } catch (const Error& error) {
    fail_in(op.name(), error);
  }
}

// Kept out of line, so that two tensors, the commonest operands, pay for none of it.
[[gnu::noinline]] Tensor execute_general(const OpDef& op, std::initializer_list<Operand*> operands, ListOf<Attr> attrs,
                                         std::string_view name) {
  const auto operand_at = [&](int position) -> Operand& { return *operands.begin()[position]; };
  const auto count = static_cast<int>(operands.size());
  for (int i = 0; i < count; ++i) {
    if (!operand_at(i).is_literal()) continue;
    const DType dtype = literal_dtype(op.signature(), i, count, operand_at);
    OperandAccess::replace_literal(operand_at(i), literal_for(op, operand_at(i), dtype));
  }
  const auto input = [&](int position) { return OperandAccess::input(operand_at(position)); };
  if (count == 2) return execute(op, {input(0), input(1)}, attrs, name);
  if (count == 3) return execute(op, {input(0), input(1), input(2)}, attrs, name);
  std::vector<Input> inputs;
  for (int i = 0; i < count; ++i) inputs.push_back(input(i));
  return execute(op, inputs, attrs, name);
}

}  // namespace

Tensor Operand::tensor(DType dtype) const {
  if (!is_literal_) return held();
  if (is_floating(literal_dtype_) && !is_floating(dtype)) {
    fail("the floating literal {} cannot stand beside a {} tensor; use tf::cast, or tf::floordiv to divide", floating_,
         dtype);
  }
  if ((dtype == boolean) != (literal_dtype_ == boolean)) {
    fail("a {} literal cannot stand beside a {} tensor; use tf::cast", literal_dtype_, dtype);
  }
  // An unsigned number above the range of int64 has wrapped, which its floating form still shows.
  const bool fits = (integer_ < 0) == (floating_ < 0) && (dtype != int32 || std::in_range<int32_t>(integer_)) &&
                    (dtype != uint8 || std::in_range<uint8_t>(integer_));
  if (is_integer(dtype) && !fits) fail("the literal {} does not fit in {}; use tf::cast", floating_, dtype);
  return number_as_tensor(integer_, floating_, dtype);
}

IntList::IntList(std::initializer_list<Integer> numbers) : tensor_(allocate_tensor(int64, {numbers.size()})) {
  std::transform(numbers.begin(), numbers.end(), mutable_data<int64_t>(tensor_), [](Integer n) { return n.value; });
}

IntList::IntList(std::span<const int64_t> numbers) : tensor_(copy_tensor(int64, {numbers.size()}, numbers.data())) {}

Tensor execute_operands(const OpDef& op, std::initializer_list<Operand*> operands, ListOf<Attr> attrs,
                        std::string_view name) {
  Operand& first = **operands.begin();
  Operand& last = **std::rbegin(operands);
  if (operands.size() != 2 || first.is_literal() || last.is_literal())
    return execute_general(op, operands, attrs, name);
  return execute(op, {OperandAccess::input(first), OperandAccess::input(last)}, attrs, name);
}

Tensors resolve_operands(const OpDef& op, ListOf<Operand> operands) {
  const auto operand_at = [&](int position) -> const Operand& { return operands[position]; };
  const auto count = static_cast<int>(operands.size());
  Tensors tensors;
  for (int i = 0; i < count; ++i) {
    const DType dtype = operands[i].is_literal() ? literal_dtype(op.signature(), i, count, operand_at) : float32;
    tensors.push_back(literal_for(op, operands[i], dtype));
  }
  return tensors;
}

}  // namespace tapeflow
