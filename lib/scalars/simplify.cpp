// The builder's constant folding and algebraic simplifications. Every rule holds for all operands, including NaN,
// infinity and both zeros.
#include <algorithm>
#include <cmath>
#include <optional>

#include "lib/scalars/builder.hpp"

namespace tapeflow::scalars {
namespace {

/// Whether dividing by the number is the same as multiplying by its reciprocal, even in float32.
bool has_exact_reciprocal(double divisor) {
  constexpr int kLargestExponent = 100;
  int exponent = 0;
  return std::abs(std::frexp(divisor, &exponent)) == 0.5 && std::abs(exponent) <= kLargestExponent;
}

bool is_positive_zero(Scalar x) { return x.known() == 0 && !std::signbit(*x.known()); }

}  // namespace

std::optional<Scalar> Builder::fold(Primitive function, ListOf<Scalar> operands) {
  const auto is_constant = [&](const Scalar& operand) { return code_.is_constant(operand.number()); };
  if (!std::all_of(operands.begin(), operands.end(), is_constant)) return std::nullopt;

  kernels::LoopInput inputs[kernels::kMaxLoopInputs];
  for (size_t i = 0; i < operands.size(); ++i) {
    inputs[i] = {.data = &code_.registers[operands[i].number()].bits, .row_stride = 0, .repeated = false};
  }
  const PrimitiveInfo& info = info_of(function);
  const DType dtype = operands.back().dtype();
  uint64_t result = 0;
  info.loop(dtype)(inputs, &result, /*out_stride=*/0, /*rows=*/1, /*columns=*/1);
  return constant_at(&result, info.result.value_or(dtype));
}

std::optional<Scalar> Builder::simplify(Primitive function, ListOf<Scalar> operands) {
  const Scalar x = operands[0];
  if (function == Primitive::select) {
    if (x.known()) return *x.known() != 0 ? operands[1] : operands[2];
    if (operands[1].number() == operands[2].number()) return operands[1];
    return std::nullopt;
  }
  if (function == Primitive::square) return x * x;
  if (function == Primitive::negative && facts_[x.number()].negation_of != kNoRegister) {
    return Scalar(*this, facts_[x.number()].negation_of);
  }
  if (operands.size() != 2) return std::nullopt;

  const Scalar y = operands[1];
  if (function == Primitive::logical_and || function == Primitive::logical_or) {
    const double neutral = function == Primitive::logical_and ? 1 : 0;
    if (x.known()) return *x.known() == neutral ? y : x;
    if (y.known()) return *y.known() == neutral ? x : y;
  }
  return simplify_arithmetic(function, x, y);
}

std::optional<Scalar> Builder::simplify_arithmetic(Primitive function, Scalar x, Scalar y) {
  const Facts of_x = facts_[x.number()];
  const Facts of_y = facts_[y.number()];
  if (function == Primitive::add) {
    // Adding +0 changes only -0.
    const auto can_drop = [](Scalar term, const Facts& of_other) {
      if (term.known() != 0) return false;
      return !is_floating(term.dtype()) || of_other.is_never_negative_zero || !is_positive_zero(term);
    };
    if (can_drop(y, of_x)) return x;
    if (can_drop(x, of_y)) return y;
    // x + (y + 0) equals (x + 0) + y, so the +0 moves to the term that is computed earlier.
    if (of_y.plus_zero_of > x.number()) return (x + 0) + Scalar(*this, of_y.plus_zero_of);
    if (of_x.plus_zero_of > y.number()) return Scalar(*this, of_x.plus_zero_of) + (y + 0);
    if (of_y.negation_of != kNoRegister) return x - Scalar(*this, of_y.negation_of);
    if (of_x.negation_of != kNoRegister) return y - Scalar(*this, of_x.negation_of);
  } else if (function == Primitive::subtract) {
    if (is_positive_zero(y)) return x;
    if (of_y.negation_of != kNoRegister) return x + Scalar(*this, of_y.negation_of);
  } else if (function == Primitive::multiply) {
    if (y.known() == 1) return x;
    if (x.known() == 1) return y;
    if (y.known() == -1) return -x;
    if (x.known() == -1) return -y;
  } else if (function == Primitive::divide) {
    if (is_floating(y.dtype()) && y.known() && has_exact_reciprocal(*y.known())) return x * (1 / *y.known());
  } else if (function == Primitive::pow) {
    if (y.known() == 1) return x;
    if (y.known() == 2) return x * x;
  }
  return std::nullopt;
}

void Builder::note_facts(Primitive function, ListOf<Scalar> operands, Scalar result) {
  const auto is_never_negative_zero = [&](size_t i) { return facts_[operands[i].number()].is_never_negative_zero; };
  Facts& facts = facts_[result.number()];
  if (function == Primitive::negative) {
    facts.negation_of = operands[0].number();
  } else if (function == Primitive::add) {
    facts.is_never_negative_zero = is_never_negative_zero(0) || is_never_negative_zero(1);
    if (is_positive_zero(operands[0])) facts.plus_zero_of = operands[1].number();
    if (is_positive_zero(operands[1])) facts.plus_zero_of = operands[0].number();
  } else if (function == Primitive::subtract) {
    facts.is_never_negative_zero = is_never_negative_zero(0);
  } else if (function == Primitive::multiply) {
    facts.is_never_negative_zero = operands[0].number() == operands[1].number();
  } else {
    facts.is_never_negative_zero = function == Primitive::exp || function == Primitive::abs;
  }
}

}  // namespace tapeflow::scalars
