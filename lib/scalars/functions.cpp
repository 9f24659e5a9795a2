#include "lib/scalars/functions.hpp"

#include <algorithm>
#include <concepts>

#include "kernels/elementwise/elementwise.hpp"
#include "lib/core/loops.hpp"

namespace tapeflow::scalars {
namespace {

struct T;  // In the list, it stands for the dtype of the call.

template <class Result>
constexpr std::optional<DType> fixed_dtype() {
  if constexpr (std::same_as<Result, T>) {
    return std::nullopt;
  } else {
    return dtype_of<Result>();
  }
}

#define TAPEFLOW_ROW(name, operands, result, floating, integer, costly) \
  {Primitive::name, #name, kernels::name, operands, fixed_dtype<result>(), floating, integer, costly},
#define TAPEFLOW_ANY(name, operands, result, both) TAPEFLOW_ROW(name, operands, result, #both, #both, false)
#define TAPEFLOW_FLOATING(name, operands, result, floating) TAPEFLOW_ROW(name, operands, result, #floating, "", false)
#define TAPEFLOW_NUMERIC(name, operands, result, floating, integer) \
  TAPEFLOW_ROW(name, operands, result, #floating, #integer, false)
#define TAPEFLOW_COSTLY(name, operands, text) TAPEFLOW_ROW(name, operands, T, text, "", true)

constexpr PrimitiveInfo kFunctions[] = {
    TAPEFLOW_SCALAR_FUNCTIONS(TAPEFLOW_ANY, TAPEFLOW_FLOATING, TAPEFLOW_NUMERIC, TAPEFLOW_COSTLY)};

}  // namespace

kernels::Loop PrimitiveInfo::loop(DType dtype) const { return loop_for(loops(), dtype); }

const void* PrimitiveInfo::single(DType dtype) const {
  if (dtype == float32) return reinterpret_cast<const void*>(loops().single_float32);
  return reinterpret_cast<const void*>(loops().single_float64);
}

std::span<const PrimitiveInfo> all_functions() { return kFunctions; }

std::optional<Primitive> function_of(LoopsGetter loops) {
  const PrimitiveInfo* found = std::ranges::find(kFunctions, loops, &PrimitiveInfo::loops);
  if (found == std::end(kFunctions)) return std::nullopt;
  return found->function;
}

}  // namespace tapeflow::scalars
