// The functions that an instruction of a small program can compute. function_list.hpp defines them.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "kernels/elementwise/loop.hpp"
#include "lib/dispatch/op_access.hpp"
#include "lib/scalars/function_list.hpp"

namespace tapeflow::scalars {

#define TAPEFLOW_NAME(name, ...) name,
enum class Primitive : uint8_t {
  TAPEFLOW_SCALAR_FUNCTIONS(TAPEFLOW_NAME, TAPEFLOW_NAME, TAPEFLOW_NAME, TAPEFLOW_NAME)
};
#undef TAPEFLOW_NAME

/// As for the kernels' loops, the dtype of a call is that of its last operand.
struct PrimitiveInfo {
  Primitive function;
  std::string_view name;
  LoopsGetter loops;
  int num_operands;
  std::optional<DType> result;  // Nothing if it is the dtype of the call.
  std::string_view floating_expression;
  std::string_view integer_expression;  // For bools too. Empty if the function takes only floating values.
  bool is_costly;

  std::string_view expression(DType dtype) const {
    return is_floating(dtype) ? floating_expression : integer_expression;
  }
  kernels::Loop loop(DType dtype) const;
  /// The function for a single number (Loops::single_float32 or single_float64), or null if there is none.
  const void* single(DType dtype) const;
};

std::span<const PrimitiveInfo> all_functions();
inline const PrimitiveInfo& info_of(Primitive function) { return all_functions()[static_cast<size_t>(function)]; }

/// The function that those loops compute, if the list has it.
std::optional<Primitive> function_of(LoopsGetter loops);

}  // namespace tapeflow::scalars
