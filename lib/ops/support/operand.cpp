// Turning the operands that are numbers ("literals") into tensors of the dtype that the op calls for.
#include "tapeflow/operand.hpp"

#include <algorithm>
#include <utility>

#include "lib/core/tensor_impl.hpp"
#include "lib/dispatch/flat_elementwise.hpp"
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
  static const Tensor& held(const Operand& operand) { return operand.held(); }
  static bool is_tensor(const Operand& operand) { return !operand.is_literal_ && operand.held().defined(); }
};

namespace {

/// The dtype for the literal at `position` among `count` operands. Unless the op fixes it, the first of these applies:
/// the dtype of a tensor operand with the same type attribute, the attribute's default, and the literal's own dtype.
template <class OperandAt>
DType literal_dtype(const Signature& signature, int position, int count, const OperandAt& operand_at) {
  const InputLayout layout(signature, count);
  const ArgDef& arg = layout.arg_at(position);
  if (arg.type_index < 0) return arg.dtype;
  const AttrDef& type = signature.attrs[arg.type_index];
  DType own = operand_at(position).dtype();
  if (type.kind == AttrKind::type_list) return own;

  for (int i = 0; i < count; ++i) {
    if (layout.arg_at(i).type_index != arg.type_index) continue;
    const Operand& other = operand_at(i);
    if (OperandAccess::is_tensor(other)) return other.dtype();
    // If all are literals, as in `add(1, 0.5)`, a floating one makes the others floating.
    if (other.is_literal() && is_floating(other.dtype()) && !is_floating(own)) own = other.dtype();
  }

  if (!type.has_default) return own;
  const auto default_dtype = type.default_value().get<DType>();
  const bool would_lose_fraction = is_floating(own) && !is_floating(default_dtype);
  return would_lose_fraction ? own : default_dtype;
}

/// Whether a literal, given in both of Operand's forms, is in the range of `dtype`. Only integer dtypes have limits.
bool is_in_range(int64_t integer, double floating, DType dtype) {
  return visit_dtype(dtype, [&]<class T>() {
    if constexpr (is_integer(dtype_of<T>())) {
      // An unsigned number above the range of int64 has wrapped to a negative one, but its floating form has not.
      const bool has_wrapped = (integer < 0) != (floating < 0);
      return !has_wrapped && std::in_range<T>(integer);
    } else {
      return true;
    }
  });
}

Tensor number_as_tensor(int64_t integer, double floating, DType dtype) {
  Tensor result = allocate_tensor(dtype, {});
  visit_dtype(dtype, [&]<class T>() {
    *mutable_data<T>(result) = std::integral<T> ? static_cast<T>(integer) : static_cast<T>(floating);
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

// Kept out of line, so that the commonest call, with two tensors, does not pay for this function's stack frame.
[[gnu::noinline]] Tensor execute_general(const OpDef& op, std::initializer_list<Operand*> operands, ListOf<Attr> attrs,
                                         std::string_view name) {
  const auto operand_at = [&](int position) -> Operand& { return *operands.begin()[position]; };
  const auto count = static_cast<int>(operands.size());
  for (int i = 0; i < count; ++i) {
    if (!operand_at(i).is_literal()) continue;
    const DType dtype = literal_dtype(op.signature(), i, count, operand_at);
    OperandAccess::replace_literal(operand_at(i), literal_for(op, operand_at(i), dtype));
  }

  // The usual numbers of inputs need no vector.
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
    fail("the floating literal {} cannot be combined with a tensor of {}; use tf::cast, or tf::floordiv to divide",
         floating_, dtype);
  }
  if ((dtype == boolean) != (literal_dtype_ == boolean)) {
    fail("a literal of {} cannot be combined with a tensor of {}; use tf::cast", literal_dtype_, dtype);
  }
  if (!is_in_range(integer_, floating_, dtype)) {
    fail("the literal {} does not fit in {}; use tf::cast", floating_, dtype);
  }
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
  const bool is_two_tensors = operands.size() == 2 && !first.is_literal() && !last.is_literal();
  if (!is_two_tensors) return execute_general(op, operands, attrs, name);
  const Input inputs[] = {OperandAccess::input(first), OperandAccess::input(last)};
  // `execute` would try this too, but passing all the arguments on to it takes a sixth of a small op's time.
  FlatCall<2> flat(op, inputs);
  return attrs.empty() && flat.check() ? flat.run() : execute(op, inputs, attrs, name);
}

Tensors resolve_operands(const OpDef& op, ListOf<Operand> operands) {
  const auto operand_at = [&](int position) -> const Operand& { return operands[position]; };
  const auto count = static_cast<int>(operands.size());
  Tensors tensors;
  for (int i = 0; i < count; ++i) {
    const Operand& operand = operands[i];
    if (operand.is_literal()) {
      tensors.push_back(literal_for(op, operand, literal_dtype(op.signature(), i, count, operand_at)));
    } else {
      tensors.push_back(OperandAccess::held(operand));
    }
  }
  return tensors;
}

}  // namespace tapeflow
