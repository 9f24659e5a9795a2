#include "tapeflow/extend/attr.hpp"

#include <algorithm>
#include <bit>

#include "lib/core/errors/fail.hpp"
#include "lib/core/tensor_impl.hpp"

namespace tapeflow {
namespace {

bool same_tensor(const Tensor& a, const Tensor& b) { return impl(a).id == impl(b).id; }

template <class T>
bool same_object(const std::shared_ptr<const void>& a, const std::shared_ptr<const void>& b) {
  return *static_cast<const T*>(a.get()) == *static_cast<const T*>(b.get());
}

}  // namespace

std::string to_string(AttrKind kind) {
  constexpr const char* kNames[] = {"bool",        "int",        "float",        "type",        "string",
                                    "shape",       "tensor",     "func",         "list(bool)",  "list(int)",
                                    "list(float)", "list(type)", "list(string)", "list(shape)", "list(tensor)"};
  return kNames[static_cast<int>(kind)];
}

Attr::Attr(const char* value) : Attr(std::string(value)) {}
Attr::Attr(std::initializer_list<int64_t> values) : Attr(std::vector<int64_t>(values)) {}

void Attr::fail_kind(AttrKind wanted) const {
  fail("the attribute holds a {}, not a {}", to_string(kind_), to_string(wanted));
}

bool Attr::operator==(const Attr& other) const {
  if (kind_ != other.kind_) return false;
  switch (kind_) {
    case AttrKind::floating:
      return std::bit_cast<uint64_t>(floating_) == std::bit_cast<uint64_t>(other.floating_);
    case AttrKind::string:
      return same_object<std::string>(object_, other.object_);
    case AttrKind::shape:
      return same_object<Shape>(object_, other.object_);
    case AttrKind::tensor:
      return same_tensor(get<Tensor>(), other.get<Tensor>());
    case AttrKind::function:
      return same_object<std::shared_ptr<const Callable>>(object_, other.object_);
    case AttrKind::boolean_list:
      return same_object<std::vector<bool>>(object_, other.object_);
    case AttrKind::integer_list:
      return same_object<std::vector<int64_t>>(object_, other.object_);
    case AttrKind::floating_list:
      return same_object<std::vector<double>>(object_, other.object_);
    case AttrKind::type_list:
      return same_object<std::vector<DType>>(object_, other.object_);
    case AttrKind::string_list:
      return same_object<std::vector<std::string>>(object_, other.object_);
    case AttrKind::shape_list:
      return same_object<Shapes>(object_, other.object_);
    case AttrKind::tensor_list: {
      const auto mine = get<Tensors>();
      const auto theirs = other.get<Tensors>();
      return std::equal(mine.begin(), mine.end(), theirs.begin(), theirs.end(), same_tensor);
    }
    default:
      return integer_ == other.integer_;
  }
}

}  // namespace tapeflow
