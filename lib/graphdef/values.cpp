#include "lib/graphdef/values.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>
#include <functional>

#include "lib/io/support/files.hpp"
#include "lib/io/support/stored_type.hpp"

namespace tapeflow::graphdef {
namespace {

// A tensor's last listed element stands for all the rest, so a few bytes of a file could ask for any amount of memory.
constexpr uint64_t kMaxRepeatedBytes = uint64_t{1} << 30;

// The number that TensorFlow's DataType enum has for each dtype.
struct TypeCode {
  DType dtype;
  int32_t code;
};
constexpr TypeCode kTypeCodes[] = {{float32, 1}, {float64, 2}, {int32, 3}, {uint8, 4}, {int64, 9}, {boolean, 10}};
static_assert(std::size(kTypeCodes) == std::size(detail::kDTypeTable), "each dtype needs TensorFlow's number for it");

int32_t write_type(DType dtype) {
  for (const TypeCode& entry : kTypeCodes) {
    if (entry.dtype == dtype) return entry.code;
  }
  fail("TensorFlow has no number for the dtype {}", dtype);
}

bool is_half(int32_t code) { return code == kFloat16Code || code == kBfloat16Code; }

DType read_type(int32_t code) {
  if (is_half(code)) return float32;
  for (const TypeCode& entry : kTypeCodes) {
    if (entry.code == code) return entry.dtype;
  }
  fail("TensorFlow's dtype number {} is none of the floating ones, int32, int64, uint8 and bool", code);
}

schema::Shape write_shape(const Shape& shape) {
  schema::Shape stored;
  for (const int64_t extent : shape) stored.add_axes()->set_extent(extent);
  return stored;
}

Shape read_shape(const schema::Shape& stored) {
  if (stored.unknown_rank()) fail("the shape has no rank");
  Shape shape;
  for (const auto& axis : stored.axes()) shape.push_back(axis.extent());
  return shape;
}

schema::Tensor write_tensor(const Tensor& tensor) {
  schema::Tensor stored;
  stored.set_type(write_type(tensor.dtype()));
  *stored.mutable_shape() = write_shape(tensor.shape());
  visit_dtype(tensor.dtype(), [&]<class T>() {
    const Values<T> values = tensor.values<T>();
    stored.set_content(std::string(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)));
  });
  return stored;
}

// The field in which a tensor of that type lists its elements, unless it holds them as raw `content`.
template <class T>
const auto& listed_elements(const schema::Tensor& stored) {
  if constexpr (std::same_as<T, float>) {
    return stored.floats();
  } else if constexpr (std::same_as<T, double>) {
    return stored.doubles();
  } else if constexpr (std::same_as<T, int64_t>) {
    return stored.int64s();
  } else if constexpr (std::same_as<T, bool>) {
    return stored.flags();
  } else {
    static_assert(std::same_as<T, int32_t> || std::same_as<T, uint8_t>, "say which field lists this type");
    return stored.int32s();
  }
}

// Fills `size` elements from a stored tensor whose sizes have been checked. They start as zeros.
template <class T>
void copy_elements(const schema::Tensor& stored, int64_t size, T* elements) {
  const std::string& content = stored.content();
  if (content.empty()) {
    const auto& listed = listed_elements<T>(stored);
    T* rest = std::copy(listed.begin(), listed.end(), elements);
    if (!listed.empty()) std::fill(rest, elements + size, rest[-1]);
  } else if (std::same_as<T, bool>) {
    std::copy(content.begin(), content.end(), elements);  // Any byte but 0 becomes true.
  } else {
    std::memcpy(elements, content.data(), content.size());
  }
}

// A tensor of 16-bit floats as one that lists the same elements in float32.
schema::Tensor widened(const schema::Tensor& halves) {
  const std::string& content = halves.content();
  const int64_t size = read_shape(halves.shape()).num_elements();
  if (!content.empty() && content.size() != size * sizeof(uint16_t)) {
    fail("a tensor of {} 16-bit floats takes {} bytes, and there are {}", size, size * sizeof(uint16_t),
         content.size());
  }
  std::vector<uint16_t> elements(halves.halves().begin(), halves.halves().end());
  if (!content.empty()) {
    elements.resize(size);
    std::memcpy(elements.data(), content.data(), content.size());
  }

  schema::Tensor stored;
  stored.set_type(write_type(float32));
  *stored.mutable_shape() = halves.shape();
  stored.mutable_floats()->Reserve(static_cast<int>(elements.size()));
  float* const floats = stored.mutable_floats()->AddNAlreadyReserved(static_cast<int>(elements.size()));
  const std::string_view name = halves.type() == kFloat16Code ? "F16" : "BF16";
  io::find_stored_type(&io::StoredType::safetensors, name)
      ->widen(reinterpret_cast<const char*>(elements.data()), floats, std::ssize(elements));
  return stored;
}

template <class T, class List, class Convert = std::identity>
std::vector<T> read_list(const List& list, Convert convert = {}) {
  std::vector<T> items;
  for (const auto& item : list) items.push_back(convert(item));
  return items;
}

void write_list(const Attr& attr, schema::Value::List& list) {
  switch (attr.kind()) {
    case AttrKind::boolean_list:
      for (const bool flag : attr.get<std::vector<bool>>()) list.add_flags(flag);
      break;
    case AttrKind::integer_list:
      for (const int64_t integer : attr.get<std::vector<int64_t>>()) list.add_integers(integer);
      break;
    case AttrKind::type_list:
      for (const DType dtype : attr.get<std::vector<DType>>()) list.add_types(write_type(dtype));
      break;
    case AttrKind::string_list:
      for (const std::string& text : attr.get<std::vector<std::string>>()) list.add_texts(text);
      break;
    default:  // No op that is exported has a list of another kind.
      fail("an attribute of the kind {} cannot be written", to_string(attr.kind()));
  }
}

}  // namespace

const schema::Value* find_attr(const schema::Node& node, std::string_view name) {
  const auto found = std::ranges::find_if(node.attrs(), [&](const auto& attr) { return attr.name() == name; });
  return found == node.attrs().end() ? nullptr : &found->value();
}

std::string list_ops_and_users(const FirstUsers& first_users) {
  std::vector<std::string> entries;
  entries.reserve(first_users.size());
  for (const auto& [op, node] : first_users) {
    entries.push_back(fmt::format("{} (in {})", io::quote(op), io::quote(node)));
  }
  return fmt::format("{}", fmt::join(entries, ", "));
}

schema::Value write_value(const Attr& attr) {
  schema::Value value;
  switch (attr.kind()) {
    case AttrKind::boolean:
      value.set_flag(attr.get<bool>());
      break;
    case AttrKind::integer:
      value.set_integer(attr.get<int64_t>());
      break;
    case AttrKind::floating:
      value.set_real(static_cast<float>(attr.get<double>()));
      break;
    case AttrKind::type:
      value.set_type(write_type(attr.get<DType>()));
      break;
    case AttrKind::string:
      value.set_text(attr.get<std::string>());
      break;
    case AttrKind::shape:
      *value.mutable_shape() = write_shape(attr.get<Shape>());
      break;
    case AttrKind::tensor:
      *value.mutable_tensor() = write_tensor(attr.get<Tensor>());
      break;
    default:
      write_list(attr, *value.mutable_list());
  }
  return value;
}

Attr ValueReader::read(const schema::Value& value, AttrKind kind) {
  using Stored = schema::Value;
  const auto is = [&](AttrKind wanted, Stored::KindCase stored) {
    return kind == wanted && value.kind_case() == stored;
  };
  if (is(AttrKind::boolean, Stored::kFlag)) return value.flag();
  if (is(AttrKind::integer, Stored::kInteger)) return value.integer();
  if (is(AttrKind::floating, Stored::kReal)) return static_cast<double>(value.real());
  if (is(AttrKind::type, Stored::kType)) return read_type(value.type());
  if (is(AttrKind::string, Stored::kText)) return std::string(value.text());
  if (is(AttrKind::shape, Stored::kShape)) return read_shape(value.shape());
  if (is(AttrKind::tensor, Stored::kTensor)) return read_tensor(value.tensor());

  const Stored::List& list = value.list();
  if (is(AttrKind::boolean_list, Stored::kList)) return read_list<bool>(list.flags());
  if (is(AttrKind::integer_list, Stored::kList)) return read_list<int64_t>(list.integers());
  if (is(AttrKind::floating_list, Stored::kList)) return read_list<double>(list.reals());
  if (is(AttrKind::type_list, Stored::kList)) return read_list<DType>(list.types(), read_type);
  if (is(AttrKind::string_list, Stored::kList)) return read_list<std::string>(list.texts());
  if (is(AttrKind::shape_list, Stored::kList)) return read_list<Shape>(list.shapes(), read_shape);
  if (is(AttrKind::tensor_list, Stored::kList)) {
    return read_list<Tensor>(list.tensors(), [&](const schema::Tensor& stored) { return read_tensor(stored); });
  }
  fail("it is not of the kind {}", to_string(kind));
}

Tensor ValueReader::read_tensor(const schema::Tensor& stored) {
  if (is_half(stored.type())) return read_tensor(widened(stored));
  const DType dtype = read_type(stored.type());
  const Shape shape = read_shape(stored.shape());
  if (!shape.is_fully_defined()) fail("the tensor's shape {} has an unknown extent", shape);
  const int64_t size = shape.num_elements();
  const std::string& content = stored.content();
  if (!content.empty() && content.size() != size * size_of(dtype)) {
    fail("the tensor {} takes {} bytes, and there are {}", describe(dtype, shape), size * size_of(dtype),
         content.size());
  }

  return visit_dtype(dtype, [&]<class T>() {
    const auto& listed = listed_elements<T>(stored);
    if (listed.size() > size) fail("the tensor {} lists {} elements", describe(dtype, shape), listed.size());
    if (content.empty()) repeated_bytes_ += (size - listed.size()) * sizeof(T);
    if (repeated_bytes_ > kMaxRepeatedBytes) {
      fail("with {}, the constants that repeat one value pass the limit of {} bytes", describe(dtype, shape),
           kMaxRepeatedBytes);
    }

    const std::shared_ptr<T[]> elements = std::make_unique<T[]>(size);
    copy_elements(stored, size, elements.get());
    return Tensor::borrow(elements.get(), shape, elements);
  });
}

}  // namespace tapeflow::graphdef
