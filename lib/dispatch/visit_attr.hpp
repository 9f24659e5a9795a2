// The one switch from an AttrKind to its C++ type, on which comparing, hashing and printing attributes are built.
#pragma once

#include "lib/core/errors/fail.hpp"
#include "tapeflow/extend/attr.hpp"

namespace tapeflow {

/// Whether `T` is the C++ type of one of the list kinds.
template <class T>
inline constexpr bool kIsAttrList = false;
template <class Item>
inline constexpr bool kIsAttrList<std::vector<Item>> = true;

/// Calls `body.operator()<T>()` with the type that an attribute of this kind holds, as `visit_dtype` does for a dtype.
template <class Body>
auto visit_attr_kind(AttrKind kind, const Body& body) {
  switch (kind) {
    case AttrKind::boolean:
      return body.template operator()<bool>();
    case AttrKind::integer:
      return body.template operator()<int64_t>();
    case AttrKind::floating:
      return body.template operator()<double>();
    case AttrKind::type:
      return body.template operator()<DType>();
    case AttrKind::string:
      return body.template operator()<std::string>();
    case AttrKind::shape:
      return body.template operator()<Shape>();
    case AttrKind::tensor:
      return body.template operator()<Tensor>();
    case AttrKind::function:
      return body.template operator()<std::shared_ptr<const Callable>>();
    case AttrKind::boolean_list:
      return body.template operator()<std::vector<bool>>();
    case AttrKind::integer_list:
      return body.template operator()<std::vector<int64_t>>();
    case AttrKind::floating_list:
      return body.template operator()<std::vector<double>>();
    case AttrKind::type_list:
      return body.template operator()<std::vector<DType>>();
    case AttrKind::string_list:
      return body.template operator()<std::vector<std::string>>();
    case AttrKind::shape_list:
      return body.template operator()<Shapes>();
    case AttrKind::tensor_list:
      return body.template operator()<Tensors>();
  }
  fail("{} is not an AttrKind", static_cast<int>(kind));
}

/// Calls `body` with the attribute's value.
template <class Body>
auto visit_attr(const Attr& attr, const Body& body) {
  return visit_attr_kind(attr.kind(), [&]<class T>() { return body(attr.get<T>()); });
}

}  // namespace tapeflow
