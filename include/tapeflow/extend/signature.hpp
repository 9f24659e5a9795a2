// An op's inputs, outputs and attributes, as constant data.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <optional>
#include <string>
#include <string_view>

#include "tapeflow/extend/attr.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// A set of dtypes.
class DTypes {
 public:
  /// The dtypes listed.
  constexpr DTypes(std::initializer_list<DType> dtypes) {
    for (const DType dtype : dtypes) bits_ |= 1U << static_cast<int>(dtype);
  }
  /// Whether `dtype` is in the set.
  constexpr bool contains(DType dtype) const { return (bits_ >> static_cast<int>(dtype) & 1U) != 0; }

 private:
  uint32_t bits_ = 0;
  static_assert(std::size(detail::kDTypeTable) <= 32, "each dtype needs a bit");
};

/// The usual sets.
inline constexpr DTypes kFloating{float32, float64};
inline constexpr DTypes kIndex{int32, int64};
inline constexpr DTypes kSigned{float32, float64, int32, int64};
inline constexpr DTypes kNumeric{float32, float64, int32, int64, uint8};
inline constexpr DTypes kAnyType{float32, float64, int32, int64, uint8, boolean};

/// A list of at most `kCapacity` items. Unlike a `std::vector`, it can be part of a `constexpr` object.
template <class T, int kCapacity>
class FixedList {
 public:
  /// These work as they do for a `std::vector`.
  constexpr int size() const { return size_; }
  constexpr const T& operator[](int index) const { return items_[index]; }
  constexpr const T* begin() const { return items_; }
  constexpr const T* end() const { return items_ + size_; }
  constexpr T* begin() { return items_; }
  constexpr T* end() { return items_ + size_; }
  constexpr T& back() { return items_[size_ - 1]; }
  constexpr void push_back(const T& item) {
    if (size_ == kCapacity) throw Error("OpDef: too many inputs, outputs, attributes or default values");
    items_[size_++] = item;
  }

 private:
  int size_ = 0;
  T items_[kCapacity] = {};
};

/// What an input takes.
enum class ArgRole : uint8_t {
  value,      ///< A tensor.
  variable,   ///< A Variable or a RefVariable.
  reference,  ///< A RefVariable's tensor.
};

/// One input or output. It may be a list of tensors: a counted list has one dtype, and a mixed list one for each item.
struct ArgDef {
  std::string_view name = {};         ///< For errors and for the op reference.
  std::string_view type_attr = {};    ///< The attribute with its dtype, or dtypes for a mixed list. Empty if fixed.
  std::string_view number_attr = {};  ///< For a counted list, the attribute with its length.
  DType dtype = float32;              ///< Its dtype, if `type_attr` is empty.
  ArgRole role = ArgRole::value;      ///< Whether it takes a tensor or a variable.
  bool is_list = false;               ///< Whether it is any number of tensors.
  int8_t type_index = -1;             ///< The index of `type_attr` among the signature's attributes, or -1.
  int8_t number_index = -1;           ///< Likewise for `number_attr`.
};

namespace detail {

// An attribute's default, in a form that can be part of a constexpr object. A bool or a dtype is stored as a number.
struct StoredDefault {
  double number = 0;
  std::string_view string = {};
  FixedList<int16_t, 6> list = {};
};

}  // namespace detail

/// One attribute.
struct AttrDef {
  std::string_view name = {};                 ///< The name by which callers and rules find it.
  AttrKind kind = AttrKind::boolean;          ///< What it holds.
  DTypes allowed_types = kAnyType;            ///< For a type or a list of types.
  int8_t bound_by = -1;                       ///< The first input from which it is inferred, or -1 if callers give it.
  int8_t position = -1;                       ///< Its place among the attributes that callers give.
  bool has_default = false;                   ///< Whether callers may leave it out.
  std::optional<int32_t> minimum = {};        ///< The least value of an integer, or the least length of a list.
  std::string_view allowed_strings = {};      ///< As in "SAME|VALID". Empty allows all.
  detail::StoredDefault stored_default = {};  ///< Read it through `default_value`.

  /// The default. Throws if it has none.
  Attr default_value() const;
};

/// Everything that a call is checked against.
struct Signature {
  std::string_view name = {};            ///< The op's name.
  FixedList<ArgDef, 12> inputs = {};     ///< In the order of a call.
  FixedList<ArgDef, 8> outputs = {};     ///< In the order of the results.
  FixedList<AttrDef, 12> attrs = {};     ///< Both given and inferred ones.
  int removed_in_version = 0;            ///< The producer version from which a graph refuses the op, or 0.
  std::string_view removal_reason = {};  ///< The explanation in that error message.
};

/// As in "MatMul(a: T, b: T, transpose_a: bool = false) -> (product: T) where T in {float32, float64}".
std::string to_string(const Signature& signature);
std::ostream& operator<<(std::ostream& out, const Signature& signature);

}  // namespace tapeflow
#pragma GCC visibility pop
