// npy: a magic string, a version, the header's length, the header as a Python dict, then the elements.
#include "lib/io/npy.hpp"

#include <algorithm>
#include <charconv>
#include <optional>

#include "lib/core/tensor_impl.hpp"
#include "lib/io/support/atomic_file.hpp"
#include "lib/io/support/stored_array.hpp"

namespace tapeflow::io {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kMaxHeaderBytes = 65535;  // Only records have longer ones.
constexpr size_t kAlignment = 64;

// Reads the few Python literals that a header holds.
class Literals {
 public:
  explicit Literals(std::string_view text) : rest_(text) {}

  bool accept(std::string_view token) {
    skip_spaces();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) fail_here();
  }

  std::string_view string() {
    const bool double_quoted = accept("\"");
    if (!double_quoted) expect("'");
    const size_t length = rest_.find(double_quoted ? '"' : '\'');
    if (length == std::string_view::npos) fail_here();
    const std::string_view text = rest_.substr(0, length);
    rest_.remove_prefix(length + 1);
    return text;
  }

  bool boolean() {
    if (accept("True")) return true;
    expect("False");
    return false;
  }

  Shape shape() {
    Shape shape;
    expect("(");
    read_items(")", [&] { shape.push_back(count()); });
    return shape;
  }

  template <class ReadItem>
  void read_items(std::string_view closing, const ReadItem& read_item) {
    while (!accept(closing)) {
      read_item();
      if (!accept(",")) return expect(closing);
    }
  }

 private:
  int64_t count() {
    skip_spaces();
    int64_t number = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), number);
    if (error != std::errc() || number < 0) fail_here();
    rest_.remove_prefix(end - rest_.data());
    accept("L");  // Python 2 wrote it.
    return number;
  }

  void skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\n"), rest_.size())); }
  [[noreturn]] void fail_here() const { fail("its header is malformed at {}", quote(rest_.substr(0, 20))); }

  std::string_view rest_;
};

// From a description such as "<f4".
StoredArray array_of(std::string_view description, const Shape& shape) {
  const bool has_order = description.find_first_of("<>|=") == 0;
  const std::string_view code = description.substr(has_order ? 1 : 0);
  if (code.starts_with('O')) fail("it holds pickled Python objects, which are never loaded; save an array of numbers");
  const StoredType* type = find_stored_type(&StoredType::numpy, code);
  if (type == nullptr) fail("the dtype {} is not supported; save floats, integers or bools", quote(description));
  return {.type = type, .shape = shape, .big_endian = description.starts_with('>')};
}

struct Header {
  StoredArray array;
  bool fortran_order;
};

Header parse_header(std::string_view text) {
  std::optional<std::string_view> description;
  std::optional<bool> fortran_order;
  std::optional<Shape> shape;
  Literals literals(text);
  literals.expect("{");
  literals.read_items("}", [&] {
    const std::string_view key = literals.string();
    literals.expect(":");
    if (key == "descr") {
      if (literals.accept("[")) fail("it holds records; save each field as an array of its own");
      description = literals.string();
    } else if (key == "fortran_order") {
      fortran_order = literals.boolean();
    } else if (key == "shape") {
      shape = literals.shape();
    } else {
      fail("its header has the unknown key {}", quote(key));
    }
  });
  if (!description || !fortran_order || !shape) fail("its header lacks descr, fortran_order or shape");
  return {array_of(*description, *shape), *fortran_order};
}

// The tensor whose elements `stored` lists with the first axis running fastest. No op is used, as it would add a node
// in graph mode.
Tensor from_fortran_order(const Tensor& stored) {
  const Shape shape = stored.shape();
  const int64_t size = stored.size();
  if (shape.rank() < 2 || size == 0) return stored;
  const std::vector<int64_t> extents = shape.to_vector();
  std::vector<int64_t> strides(extents.size(), 1);
  for (size_t axis = 1; axis < extents.size(); ++axis) strides[axis] = strides[axis - 1] * extents[axis - 1];

  Tensor result = allocate_tensor(stored.dtype(), shape);
  visit_dtype(stored.dtype(), [&]<class T>() {
    const Values<T> from = stored.values<T>();
    T* to = mutable_data<T>(result);
    for (int64_t row = 0; row < size / extents.back(); ++row) {
      int64_t start = 0;
      for (int64_t axis = shape.rank() - 2, rest = row; axis >= 0; rest /= extents[axis--]) {
        start += rest % extents[axis] * strides[axis];
      }
      for (int64_t i = 0; i < extents.back(); ++i) *to++ = from[start + i * strides.back()];
    }
  });
  return result;
}

}  // namespace

Tensor read_npy(ByteStream& stream, uint64_t size) {
  const std::string magic = stream.read_string(kMagic.size());
  if (magic.starts_with("PK")) fail("it is an archive; read it with load_npz");
  if (magic != kMagic) fail("it is not in the npy format");
  const uint64_t major = stream.read_little_endian(1);
  const uint64_t minor = stream.read_little_endian(1);
  if (major < 1 || major > 3 || minor != 0) fail("its format version {}.{} is not 1.0, 2.0 or 3.0", major, minor);

  const size_t length_bytes = major == 1 ? 2 : 4;
  const uint64_t length = stream.read_little_endian(length_bytes);
  if (length > kMaxHeaderBytes) fail("its header takes {} bytes, and the limit is {}", length, kMaxHeaderBytes);
  const uint64_t start = kMagic.size() + 2 + length_bytes + length;
  if (start > size) fail("it is truncated: its header ends at byte {}, and it has {}", start, size);

  const Header header = parse_header(stream.read_string(length));
  header.array.require_size(size - start);
  const Tensor tensor = header.array.read(stream);
  stream.expect_end();
  return header.fortran_order ? from_fortran_order(tensor) : tensor;
}

std::string npy_header(const Tensor& tensor) {
  const StoredType& type = stored_type_of(tensor.dtype());
  std::string extents;
  for (const int64_t extent : tensor.shape()) extents += fmt::format("{},", extent);
  std::string dict = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}), }}",
                                 type.bytes == 1 ? '|' : '<', type.numpy, extents);
  const size_t unpadded = kMagic.size() + 4 + dict.size() + 1;
  dict += std::string((kAlignment - unpadded % kAlignment) % kAlignment, ' ') + '\n';
  const char version_and_length[] = {1, 0, static_cast<char>(dict.size() & 0xff), static_cast<char>(dict.size() >> 8)};
  return std::string(kMagic) + std::string(version_and_length, sizeof(version_and_length)) + dict;
}

Tensor load_npy(const std::string& path) {
  return with_context(path, [&] {
    InputFile file(path);
    return read_npy(file, file.size());
  });
}

void save_npy(const std::string& path, const Tensor& tensor) {
  with_context(path, [&] {
    const std::string_view elements = bytes_of(tensor);
    AtomicFile file(path);
    file.write(npy_header(tensor));
    file.write(elements);
    file.commit();
  });
}

}  // namespace tapeflow::io
