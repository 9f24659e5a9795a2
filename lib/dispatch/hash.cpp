#include "lib/dispatch/hash.hpp"

#include <bit>
#include <functional>
#include <string_view>

#include "lib/core/tensor_impl.hpp"

namespace tapeflow {
namespace {

template <class T>
uint64_t hash_item(const T& item) {
  if constexpr (std::same_as<T, Tensor>) {
    return impl(item).id;
  } else if constexpr (requires { std::hash<T>()(item); }) {
    return std::hash<T>()(item);
  } else {
    uint64_t hash = 1;
    for (const auto& part : item) hash = hash_with(hash, hash_item(part));
    return hash;
  }
}

}  // namespace

uint64_t hash_of(const Attr& attr) {
  switch (attr.kind()) {
    case AttrKind::boolean:
      return hash_item(attr.get<bool>());
    case AttrKind::integer:
      return hash_item(attr.get<int64_t>());
    case AttrKind::floating:
      return std::bit_cast<uint64_t>(attr.get<double>());
    case AttrKind::type:
      return hash_item(attr.get<DType>());
    case AttrKind::string:
      return hash_item(attr.get<std::string>());
    case AttrKind::shape:
      return hash_item(attr.get<Shape>());
    case AttrKind::tensor:
      return hash_item(attr.get<Tensor>());
    case AttrKind::function:
      return hash_item(attr.get<std::shared_ptr<const Callable>>());
    case AttrKind::boolean_list:
      return hash_item(attr.get<std::vector<bool>>());
    case AttrKind::integer_list:
      return hash_item(attr.get<std::vector<int64_t>>());
    case AttrKind::floating_list:
      return hash_item(attr.get<std::vector<double>>());
    case AttrKind::type_list:
      return hash_item(attr.get<std::vector<DType>>());
    case AttrKind::string_list:
      return hash_item(attr.get<std::vector<std::string>>());
    case AttrKind::shape_list:
      return hash_item(attr.get<Shapes>());
    case AttrKind::tensor_list:
      return hash_item(attr.get<Tensors>());
  }
  return 0;
}

uint64_t hash_of_values(const Tensor& tensor) {
  const TensorImpl& head = impl(tensor);
  const std::string_view bytes(static_cast<const char*>(head.data), head.bytes());
  return hash_with(hash_with(hash_item(head.dtype), hash_item(head.shape)), hash_item(bytes));
}

}  // namespace tapeflow
