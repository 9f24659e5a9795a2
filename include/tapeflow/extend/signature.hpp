// The description of an op's inputs, outputs and attributes.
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
  /// Makes the set of the listed dtypes.
  constexpr DTypes(std::initializer_list<DType> dtypes) {
    for (const DType dtype : dtypes) bits_ |= 1U << static_cast<int>(dtype);
  }
  /// Whether `dtype` is in the set.
  constexpr bool contains(DType dtype) const { return (bits_ >> static_cast<int>(dtype) & 1U) != 0; }

 private:
  uint32_t bits_ = 0;
  static_assert(std::size(detail::kDTypeTable) <= 32, "each dtype needs a bit");
};

/// The floating-point dtypes.
inline constexpr DTypes kFloating{float32, float64};
/// The dtypes that indices can have.
inline constexpr DTypes kIndex{int32, int64};
/// The dtypes that can be negative.
inline constexpr DTypes kSigned{float32, float64, int32, int64};
/// All dtypes but boolean.
inline constexpr DTypes kNumeric{float32, float64, int32, int64, uint8};
/// All dtypes.
inline constexpr DTypes kAnyType{float32, float64, int32, int64, uint8, boolean};

/// A list of at most `kCapacity` items. Unlike a `std::vector`, it can be part of a `constexpr` object.
template <class T, int kCapacity>
class FixedList {
 public:
  /// The number of items.
  constexpr int size() const { return size_; }
  /// The item at `index`, which is not checked.
  constexpr const T& operator[](int index) const { return items_[index]; }
  /// An iterator to the first item.
  constexpr const T* begin() const { return items_; }
  constexpr T* begin() { return items_; }
  /// An iterator past the last item.
  constexpr const T* end() const { return items_ + size_; }
  constexpr T* end() { return items_ + size_; }
  /// The last item. The list must not be empty.
  constexpr T& back() { return items_[size_ - 1]; }
  /// Appends an item. Throws if the list is full.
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
  std::string_view name = {};         ///< Its name in error messages and in the op reference.
  std::string_view type_attr = {};    ///< The attribute with its dtype, or dtypes for a mixed list. Empty if fixed.
  std::string_view number_attr = {};  ///< For a counted list, the attribute with its length.
  DType dtype = float32;              ///< Its dtype, if `type_attr` is empty.
  ArgRole role = ArgRole::value;      ///< Whether it takes a tensor or a variable.
  bool is_list = false;               ///< Whether it is any number of tensors.
  int8_t type_index = -1;             ///< The index of `type_attr` among the signature's attributes, or -1.
  int8_t number_index = -1;           ///< The index of `number_attr` among the signature's attributes, or -1.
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
  std::string_view name = {};             ///< The name by which callers and rules find it.
  AttrKind kind = AttrKind::boolean;      ///< What it holds.
  DTypes allowed_types = kAnyType;        ///< The dtypes that a type, or a list of types, may hold.
  int8_t bound_by = -1;                   ///< The first input from which it is inferred, or -1 if callers give it.
  int8_t position = -1;                   ///< Its place among the attributes that callers give.
  bool has_default = false;               ///< Whether callers may leave it out.
  std::optional<int32_t> minimum = {};    ///< The least value of an integer, or the least length of a list.
  std::string_view allowed_strings = {};  ///< The values that a string may have, as in "SAME|VALID". Empty allows all.
  detail::StoredDefault stored_default = {};  ///< Read it through `default_value`.

  /// The default. Throws if it has none.
  Attr default_value() const;
};

/// An op's inputs, outputs and attributes, against which each call is checked.
struct Signature {
  std::string_view name = {};            ///< The op's name.
  FixedList<ArgDef, 12> inputs = {};     ///< The inputs, in the order of a call.
  FixedList<ArgDef, 8> outputs = {};     ///< The outputs, in the order of the results.
  FixedList<AttrDef, 12> attrs = {};     ///< The attributes, both given and inferred ones.
  int removed_in_version = 0;            ///< The producer version from which adding the op to a graph throws, or 0.
  std::string_view removal_reason = {};  ///< The explanation in that error message.
};

/// Formats the signature, as in "MatMul(a: T, b: T, transpose_a: bool = false) -> (product: T) where T in {float32,
/// float64}".
std::string to_string(const Signature& signature);
/// Writes `to_string(signature)`.
std::ostream& operator<<(std::ostream& out, const Signature& signature);

}  // namespace tapeflow
#pragma GCC visibility pop
