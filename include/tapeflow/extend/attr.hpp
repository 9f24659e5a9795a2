// The values of an op's attributes, which are its settings that are not tensors.
#pragma once

#include <initializer_list>
#include <iosfwd>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "tapeflow/tensor.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// A function that is passed to an op as an attribute, such as the body of a loop.
class Callable {
 public:
  virtual ~Callable() = default;
  /// Applies it through ordinary ops, so the call is recorded or traced like any other code.
  virtual Tensors call(const Tensors& inputs) const = 0;
};

/// The kind of value that an attribute holds, with its C++ type.
enum class AttrKind : uint8_t {
  boolean,        ///< `bool`
  integer,        ///< `int64_t`
  floating,       ///< `double`
  type,           ///< `DType`
  string,         ///< `std::string`
  shape,          ///< `Shape`
  tensor,         ///< `Tensor`
  function,       ///< `std::shared_ptr<const Callable>`
  boolean_list,   ///< `std::vector<bool>`
  integer_list,   ///< `std::vector<int64_t>`
  floating_list,  ///< `std::vector<double>`
  type_list,      ///< `std::vector<DType>`
  string_list,    ///< `std::vector<std::string>`
  shape_list,     ///< `Shapes`
  tensor_list,    ///< `Tensors`
};

/// TensorFlow's name for the kind, such as "list(int)".
std::string to_string(AttrKind kind);
/// Writes `to_string(kind)`.
std::ostream& operator<<(std::ostream& out, AttrKind kind);

namespace detail {

template <class T, class... Types>
constexpr int position_among() {
  int position = 0;
  for (const bool same : {std::same_as<T, Types>...}) {
    if (same) return position;
    ++position;
  }
  return -1;
}

// The AttrKind that holds a `T`, as a number, or -1 if none does. The types are in the order of AttrKind.
template <class T>
constexpr int kAttrKindOf =
    position_among<T, bool, int64_t, double, DType, std::string, Shape, Tensor, std::shared_ptr<const Callable>,
                   std::vector<bool>, std::vector<int64_t>, std::vector<double>, std::vector<DType>,
                   std::vector<std::string>, Shapes, Tensors>();

}  // namespace detail

/// One attribute value, of any AttrKind. Copies share it.
class Attr {
 public:
  /// Converts from one of the types that AttrKind lists, any other number, or a string literal.
  Attr(bool value = false) : kind_(AttrKind::boolean), integer_(value ? 1 : 0) {}
  template <std::integral T>
  Attr(T value) : kind_(AttrKind::integer), integer_(static_cast<int64_t>(value)) {}
  Attr(double value) : kind_(AttrKind::floating), floating_(value) {}
  Attr(DType value) : kind_(AttrKind::type), integer_(static_cast<int64_t>(value)) {}
  Attr(const char* value);
  Attr(std::initializer_list<int64_t> values);
  template <class T>
    requires(detail::kAttrKindOf<T> >= static_cast<int>(AttrKind::string))
  Attr(T value)
      : kind_(static_cast<AttrKind>(detail::kAttrKindOf<T>)),
        integer_(0),
        object_(std::shared_ptr<const T>(std::make_shared<T>(std::move(value)))) {}

  /// The kind of value that it holds.
  AttrKind kind() const { return kind_; }

  /// Returns the value. Throws unless `T` is the type that AttrKind lists for its kind.
  template <class T>
    requires(detail::kAttrKindOf<T> >= 0)
  T get() const {
    constexpr auto kWanted = static_cast<AttrKind>(detail::kAttrKindOf<T>);
    if (kind_ != kWanted) fail_kind(kWanted);
    if constexpr (kWanted == AttrKind::floating) {
      return floating_;
    } else if constexpr (kWanted < AttrKind::string) {
      return static_cast<T>(integer_);
    } else {
      return *static_cast<const T*>(object_.get());
    }
  }

  /// Whether both hold the same value. Tensors and functions are compared by identity.
  bool operator==(const Attr& other) const;

 private:
  [[noreturn]] void fail_kind(AttrKind wanted) const;

  // The kinds before AttrKind::string are stored inline, so that an eager op's plain attributes allocate nothing.
  // The others are stored in `object_`.
  AttrKind kind_;
  union {
    int64_t integer_;
    double floating_;
  };
  std::shared_ptr<const void> object_;
};

/// Attributes by name, as in `attrs["strides"] = {1, 2, 2, 1}`.
using Attrs = std::map<std::string, Attr>;

}  // namespace tapeflow
#pragma GCC visibility pop
