// The types that a tensor's elements can have, called dtypes.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>

#pragma GCC visibility push(default)
namespace tapeflow {

/// The type of a tensor's elements. Ops never convert a tensor to another dtype by themselves, so mixing dtypes throws.
/// Convert with `cast`.
enum class DType : uint8_t {
  float32,  ///< Stored as `float`.
  float64,  ///< Stored as `double`.
  int32,    ///< Stored as `int32_t`.
  int64,    ///< Stored as `int64_t`.
  uint8,    ///< Stored as `uint8_t`.
  boolean,  ///< Stored as `bool`.
};

/// Short for `DType::float32`.
inline constexpr DType float32 = DType::float32;
/// Short for `DType::float64`.
inline constexpr DType float64 = DType::float64;
/// Short for `DType::int32`.
inline constexpr DType int32 = DType::int32;
/// Short for `DType::int64`.
inline constexpr DType int64 = DType::int64;
/// Short for `DType::uint8`.
inline constexpr DType uint8 = DType::uint8;
/// Short for `DType::boolean`.
inline constexpr DType boolean = DType::boolean;

namespace detail {

enum class DTypeKind : uint8_t {
  floating,
  integer,
  boolean,
};

struct DTypeTraits {
  DType dtype;
  std::string_view name;
  size_t bytes;
  DTypeKind kind;
  bool differentiable;
};

// One row for each dtype, in the order of the enum. lib/core/dtype.cpp checks the rows at compile time.
inline constexpr DTypeTraits kDTypeTable[] = {
    {.dtype = float32, .name = "float32", .bytes = 4, .kind = DTypeKind::floating, .differentiable = true},
    {.dtype = float64, .name = "float64", .bytes = 8, .kind = DTypeKind::floating, .differentiable = true},
    {.dtype = int32, .name = "int32", .bytes = 4, .kind = DTypeKind::integer, .differentiable = false},
    {.dtype = int64, .name = "int64", .bytes = 8, .kind = DTypeKind::integer, .differentiable = false},
    {.dtype = uint8, .name = "uint8", .bytes = 1, .kind = DTypeKind::integer, .differentiable = false},
    {.dtype = boolean, .name = "bool", .bytes = 1, .kind = DTypeKind::boolean, .differentiable = false},
};

constexpr const DTypeTraits& traits_of(DType dtype) { return kDTypeTable[static_cast<size_t>(dtype)]; }

// Throws an Error which says that `function` has no case for the dtype.
[[noreturn]] void refuse_dtype(std::string_view function, DType dtype);

}  // namespace detail

/// Whether the dtype is float32 or float64.
constexpr bool is_floating(DType dtype) { return detail::traits_of(dtype).kind == detail::DTypeKind::floating; }

/// Whether the dtype is int32, int64 or uint8.
constexpr bool is_integer(DType dtype) { return detail::traits_of(dtype).kind == detail::DTypeKind::integer; }

/// Whether tensors of this dtype have gradients: float32 or float64.
constexpr bool is_differentiable(DType dtype) { return detail::traits_of(dtype).differentiable; }

/// The size of one element in bytes.
constexpr size_t size_of(DType dtype) { return detail::traits_of(dtype).bytes; }

/// Returns "float32", "float64", "int32", "int64", "uint8" or "bool".
std::string to_string(DType dtype);

/// The C++ types in which elements are stored.
template <class T>
concept Element = std::same_as<T, float> || std::same_as<T, double> || std::same_as<T, int32_t> ||
                  std::same_as<T, int64_t> || std::same_as<T, uint8_t> || std::same_as<T, bool>;

/// Any C++ arithmetic type, bool included.
template <class T>
concept Number = std::is_arithmetic_v<T>;

/// The dtype that holds values of the C++ type `T`. An integer type with no dtype of its own maps to int32 or int64.
template <Number T>
constexpr DType dtype_of() {
  if (std::same_as<T, bool>) return boolean;
  if (std::same_as<T, uint8_t>) return uint8;
  if (std::floating_point<T>) return std::same_as<T, float> ? float32 : float64;
  return sizeof(T) < 4 || std::same_as<T, int32_t> ? int32 : int64;
}

/// Calls a template lambda with the C++ type of `dtype`, and returns its result.
///
///     tf::visit_dtype(x.dtype(), [&]<class T>() { use(x.values<T>()); });
template <class Body>
constexpr decltype(auto) visit_dtype(DType dtype, Body&& body) {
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
    case boolean:
      return body.template operator()<bool>();
  }
  detail::refuse_dtype("visit_dtype", dtype);
}

/// Like `visit_dtype`, for float32 and float64 only. Throws for any other dtype.
template <class Body>
decltype(auto) visit_floating(DType dtype, Body&& body) {
  switch (dtype) {
    case float32:
      return body.template operator()<float>();
    case float64:
      return body.template operator()<double>();
    case int32:
    case int64:
    case uint8:
    case boolean:
      break;
  }
  detail::refuse_dtype("visit_floating", dtype);
}

}  // namespace tapeflow
#pragma GCC visibility pop
