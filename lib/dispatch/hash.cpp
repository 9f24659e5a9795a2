#include "lib/dispatch/hash.hpp"

#include <bit>
#include <functional>
#include <string_view>

#include "lib/core/tensor_impl.hpp"
#include "lib/dispatch/visit_attr.hpp"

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
  // Attr compares a float by its bits, whereas std::hash takes -0.0 for 0.0.
  if (attr.kind() == AttrKind::floating) return std::bit_cast<uint64_t>(attr.get<double>());
  return visit_attr(attr, [](const auto& value) { return hash_item(value); });
}

uint64_t hash_of_values(const Tensor& tensor) {
  const TensorImpl& head = impl(tensor);
  const std::string_view bytes(static_cast<const char*>(head.data), head.bytes());
  const uint64_t hash_of_spec = hash_with(hash_item(head.dtype), hash_item(head.shape));
  return hash_with(hash_of_spec, hash_item(bytes));
}

}  // namespace tapeflow
