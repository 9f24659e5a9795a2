// The six element types.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string>
#include <type_traits>

#pragma GCC visibility push(default)
namespace tapeflow {

/// The type of a tensor's elements. Tensors are never promoted from one to another: use `cast`.
enum class DType : uint8_t { float32, float64, int32, int64, uint8, boolean };

/// Short names, as in `tf::float32`.
inline constexpr DType float32 = DType::float32;
inline constexpr DType float64 = DType::float64;
inline constexpr DType int32 = DType::int32;
inline constexpr DType int64 = DType::int64;
inline constexpr DType uint8 = DType::uint8;
inline constexpr DType boolean = DType::boolean;

/// Whether it is float32 or float64, the types that have gradients.
constexpr bool is_floating(DType dtype) { return dtype == float32 || dtype == float64; }

/// Whether it is int32, int64 or uint8.
constexpr bool is_integer(DType dtype) { return !is_floating(dtype) && dtype != boolean; }

/// The bytes that one element takes.
constexpr size_t size_of(DType dtype) {
  if (dtype == float32 || dtype == int32) return 4;
  return dtype == float64 || dtype == int64 ? 8 : 1;
}

/// "float32", "float64", "int32", "int64", "uint8" or "bool".
std::string to_string(DType dtype);

/// The C++ types in which elements are stored.
template <class T>
concept Element = std::same_as<T, float> || std::same_as<T, double> || std::same_as<T, int32_t> ||
                  std::same_as<T, int64_t> || std::same_as<T, uint8_t> || std::same_as<T, bool>;

/// Any C++ number, or bool.
template <class T>
concept Number = std::is_arithmetic_v<T>;

/// The dtype that holds values of a C++ type. Integers with no dtype of their own widen to int32 or int64.
template <Number T>
constexpr DType dtype_of() {
  if (std::same_as<T, bool>) return boolean;
  if (std::same_as<T, uint8_t>) return uint8;
  if (std::floating_point<T>) return std::same_as<T, float> ? float32 : float64;
  return sizeof(T) < 4 || std::same_as<T, int32_t> ? int32 : int64;
}

/// Calls `body.operator()<T>()` with the Element type of `dtype`, as in `visit_dtype(d, [&]<class T>() { ... })`.
template <class Body>
decltype(auto) visit_dtype(DType dtype, Body&& body) {
  switch (dtype) {
    case float32:
      return body.template operator()<float>();
    case float64:
      return body.template operator()<double>();
    case int32:
      return body.template operator()<int32_t>();
    case int64:
      return body.template operator()<int64_t>();
    case uint8:
      return body.template operator()<uint8_t>();
    default:
      return body.template operator()<bool>();
  }
}

/// Like `visit_dtype`, for a dtype that is known to be floating.
template <class Body>
decltype(auto) visit_floating(DType dtype, Body&& body) {
  if (dtype == float32) return body.template operator()<float>();
  return body.template operator()<double>();
}

}  // namespace tapeflow
#pragma GCC visibility pop
