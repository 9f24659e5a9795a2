// npy: a magic string, a version, the header's length, the header as a Python dict, then the elements.
#include "lib/io/npy.hpp"

#include <algorithm>
#include <charconv>
#include <optional>

#include "kernels/movement/strided_copy.hpp"
#include "lib/core/tensor_impl.hpp"
#include "lib/io/support/atomic_file.hpp"
#include "lib/io/support/stored_array.hpp"

namespace tapeflow::io {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kVersionBytes = 2;
constexpr size_t kMaxNpyHeaderBytes = 65535;  // Only arrays of records, which are refused, have longer headers.
constexpr size_t kAlignment = 64;             // The header is padded so that the elements start at a multiple of this.

// The size of the field that holds the header's length.
constexpr size_t length_field_bytes(uint64_t major_version) { return major_version == 1 ? 2 : 4; }

// Parses the few kinds of Python literal that a header holds.
class LiteralParser {
 public:
  explicit LiteralParser(std::string_view text) : rest_(text) {}

  // Consumes `token` if it comes next, and returns whether it did.
  bool accept(std::string_view token) {
    skip_spaces();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) fail_here();
  }

  std::string_view read_string() {
    const bool double_quoted = accept("\"");
    if (!double_quoted) expect("'");
    const size_t length = rest_.find(double_quoted ? '"' : '\'');
    if (length == std::string_view::npos) fail_here();
    const std::string_view text = rest_.substr(0, length);
    rest_.remove_prefix(length + 1);
    return text;
  }

  bool read_bool() {
    if (accept("True")) return true;
    expect("False");
    return false;
  }

  Shape read_shape() {
    Shape shape;
    expect("(");
    read_items(")", [&] { shape.push_back(read_extent()); });
    return shape;
  }

  // Calls `read_item` for each item of a comma-separated list, and consumes `closing`. A trailing comma is allowed.
  template <class ReadItem>
  void read_items(std::string_view closing, const ReadItem& read_item) {
    while (!accept(closing)) {
      read_item();
      if (!accept(",")) {
        expect(closing);
        return;
      }
    }
  }

 private:
  int64_t read_extent() {
    skip_spaces();
    int64_t number = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), number);
    if (error != std::errc() || number < 0) fail_here();
    rest_.remove_prefix(end - rest_.data());
    accept("L");  // Python 2 put this suffix on long integers.
    return number;
  }

  void skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\n"), rest_.size())); }

  [[noreturn]] void fail_here() const {
    constexpr size_t kShownBytes = 20;
    fail("its header is malformed at {}", quote(rest_.substr(0, kShownBytes)));
  }

  std::string_view rest_;
};

// `description` is NumPy's name for the element type, such as "<f4": an optional byte order, then a type code.
StoredArray array_of(std::string_view description, const Shape& shape) {
  const bool has_byte_order = description.find_first_of("<>|=") == 0;
  const std::string_view code = description.substr(has_byte_order ? 1 : 0);
  if (code.starts_with('O')) fail("it holds pickled Python objects, which are never loaded; save an array of numbers");
  const StoredType* type = find_stored_type(&StoredType::numpy, code);
  if (type == nullptr) fail("the dtype {} is not supported; save floats, integers or bools", quote(description));
  return {.type = type, .shape = shape, .big_endian = description.starts_with('>')};
}

struct Header {
  StoredArray array;
  bool fortran_order;
};

Header parse_npy_header(std::string_view text) {
  std::optional<std::string_view> description;
  std::optional<bool> fortran_order;
  std::optional<Shape> shape;

  LiteralParser parser(text);
  parser.expect("{");
  parser.read_items("}", [&] {
    const std::string_view key = parser.read_string();
    parser.expect(":");
    if (key == "descr") {
      if (parser.accept("[")) fail("it holds records; save each field as an array of its own");
      description = parser.read_string();
    } else if (key == "fortran_order") {
      fortran_order = parser.read_bool();
    } else if (key == "shape") {
      shape = parser.read_shape();
    } else {
      fail("its header has the unknown key {}", quote(key));
    }
  });

  if (!description || !fortran_order || !shape) fail("its header lacks descr, fortran_order or shape");
  return {.array = array_of(*description, *shape), .fortran_order = *fortran_order};
}

// Rearranges elements that were read in column-major order into row-major order. It calls the kernel directly, since
// the Transpose op would add a node while a graph is being built.
Tensor from_fortran_order(const Tensor& stored) {
  const Shape shape = stored.shape();
  if (shape.rank() < 2 || stored.size() == 0) return stored;

  static_assert(Shape::kMaxRank <= kernels::StridedLayout::kMaxRank);
  kernels::StridedLayout column_major;
  int64_t stride = 1;
  for (const int64_t extent : shape) {
    column_major.push_back({.size = extent, .stride = stride});
    stride *= extent;
  }

  Tensor result = allocate_tensor(stored.dtype(), shape);
  const kernels::StridedCopy copy(column_major, column_major.packed(), static_cast<int64_t>(size_of(stored.dtype())));
  copy(bytes_of(stored).data(), mutable_data<void>(result));
  return result;
}

// The dict of a header, without its padding.
std::string header_dict(const Tensor& tensor) {
  const StoredType& type = stored_type_of(tensor.dtype());
  const char byte_order = type.bytes == 1 ? '|' : '<';
  std::string extents;  // A comma follows each extent, because a Python tuple of one item needs it.
  for (const int64_t extent : tensor.shape()) extents += fmt::format("{},", extent);
  return fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}), }}", byte_order, type.numpy, extents);
}

}  // namespace

Tensor read_npy(ByteStream& stream, uint64_t size) {
  const std::string magic = stream.read_string(kMagic.size());
  if (magic.starts_with("PK")) fail("it is an archive; read it with load_npz");
  if (magic != kMagic) fail("it is not in the npy format");
  const uint64_t major = stream.read_little_endian(1);
  const uint64_t minor = stream.read_little_endian(1);
  if (major < 1 || major > 3 || minor != 0) fail("its format version {}.{} is not 1.0, 2.0 or 3.0", major, minor);

  const size_t length_bytes = length_field_bytes(major);
  const uint64_t length = stream.read_little_endian(length_bytes);
  if (length > kMaxNpyHeaderBytes) fail("its header takes {} bytes, and the limit is {}", length, kMaxNpyHeaderBytes);
  const uint64_t start = kMagic.size() + kVersionBytes + length_bytes + length;
  if (start > size) fail("it is truncated: its header ends at byte {}, and it has {}", start, size);

  const Header header = parse_npy_header(stream.read_string(length));
  header.array.require_size(size - start);
  const Tensor tensor = header.array.read(stream);
  stream.expect_end();
  return header.fortran_order ? from_fortran_order(tensor) : tensor;
}

std::string npy_header(const Tensor& tensor) {
  constexpr char kMajor = 1;
  constexpr char kMinor = 0;
  constexpr size_t kLengthBytes = length_field_bytes(kMajor);

  std::string dict = header_dict(tensor) + '\n';
  const size_t unpadded = kMagic.size() + kVersionBytes + kLengthBytes + dict.size();
  const size_t padding = (kAlignment - unpadded % kAlignment) % kAlignment;
  dict.insert(dict.size() - 1, padding, ' ');  // The newline stays last.

  const uint64_t length = dict.size();
  std::string header(kMagic);
  header += {kMajor, kMinor};
  header.append(reinterpret_cast<const char*>(&length), kLengthBytes);  // Little-endian, like the machine.
  return header + dict;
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
