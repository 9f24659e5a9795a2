// Naming and comparing attributes.
#include "tapeflow/extend/attr.hpp"

#include <algorithm>
#include <bit>
#include <ostream>

#include "lib/core/errors/fail.hpp"
#include "lib/core/tensor_impl.hpp"
#include "lib/dispatch/visit_attr.hpp"

namespace tapeflow {
namespace {

// In the order of AttrKind.
constexpr std::string_view kKindNames[] = {"bool",        "int",        "float",        "type",        "string",
                                           "shape",       "tensor",     "func",         "list(bool)",  "list(int)",
                                           "list(float)", "list(type)", "list(string)", "list(shape)", "list(tensor)"};
static_assert(std::size(kKindNames) == static_cast<size_t>(AttrKind::tensor_list) + 1, "each kind needs a name");

template <class T>
bool is_same_value(const T& a, const T& b) {
  return a == b;
}

bool is_same_value(const Tensor& a, const Tensor& b) { return impl(a).id == impl(b).id; }

bool is_same_value(const Tensors& a, const Tensors& b) {
  const auto is_same_tensor = [](const Tensor& x, const Tensor& y) { return is_same_value(x, y); };
  return std::equal(a.begin(), a.end(), b.begin(), b.end(), is_same_tensor);
}

}  // namespace

std::string to_string(AttrKind kind) { return std::string(kKindNames[static_cast<size_t>(kind)]); }

std::ostream& operator<<(std::ostream& out, AttrKind kind) { return out << to_string(kind); }

Attr::Attr(const char* value) : Attr(std::string(value)) {}
Attr::Attr(std::initializer_list<int64_t> values) : Attr(std::vector<int64_t>(values)) {}

void Attr::fail_kind(AttrKind wanted) const {
  fail("the attribute holds a {}, not a {}", to_string(kind_), to_string(wanted));
}

bool Attr::operator==(const Attr& other) const {
  if (kind_ != other.kind_) return false;
  return visit_attr_kind(kind_, [&]<class T>() {
    if constexpr (std::same_as<T, double>) {
      // By their bits, so that a NaN equals itself and -0.0 differs from 0.0.
      return std::bit_cast<uint64_t>(floating_) == std::bit_cast<uint64_t>(other.floating_);
    } else if constexpr (std::is_scalar_v<T>) {
      return integer_ == other.integer_;
    } else {
      return is_same_value(*static_cast<const T*>(object_.get()), *static_cast<const T*>(other.object_.get()));
    }
  });
}

}  // namespace tapeflow
