#include "lib/onnx/load/stored_tensor.hpp"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <filesystem>

#include "lib/io/support/files.hpp"
#include "lib/io/support/stored_type.hpp"
#include "lib/onnx/format.hpp"
#include "lib/onnx/schema.pb.h"

namespace tapeflow::onnx {
namespace {

namespace fs = std::filesystem;

// Tied weights may share their bytes. Without a limit, a small file could ask for the same bytes without end.
constexpr uint64_t kMostReadsOfAFile = 4;

// By their numbers.
constexpr std::string_view kElementTypeNames[] = {
    "undefined", "float32", "uint8",   "int8",   "uint16", "int16",     "int32",      "int64",    "string",
    "bool",      "float16", "float64", "uint32", "uint64", "complex64", "complex128", "bfloat16", "float8",
    "float8",    "float8",  "float8",  "uint4",  "int4",   "float4",    "float8",     "uint2",    "int2",
};

[[noreturn]] void fail_for_type(int64_t element_type) {
  if (element_type < 0 || element_type >= std::ssize(kElementTypeNames)) fail("the element type {}", element_type);
  fail("the element type {}", kElementTypeNames[element_type]);
}

const io::StoredType& stored_type(int64_t element_type) {
  const io::StoredType* type = io::find_stored_type(&io::StoredType::onnx, element_type);
  if (type == nullptr) fail_for_type(element_type);
  return *type;
}

// The elements of a list, each cut to its `width` low bytes.
template <class List>
std::string narrowed(const List& list, size_t width) {
  std::string bytes;
  for (const auto& element : list) bytes.append(reinterpret_cast<const char*>(&element), width);
  return bytes;
}

// The elements that are in the list for their type, as they would be in `content`.
std::string listed_elements(const schema::Tensor& stored, const io::StoredType& type) {
  const char kind = type.numpy.empty() ? 'f' : type.numpy[0];
  if (kind == 'f' && type.bytes == sizeof(float)) return narrowed(stored.floats(), type.bytes);
  if (kind == 'f' && type.bytes == sizeof(double)) return narrowed(stored.doubles(), type.bytes);
  if (kind == 'u' && type.bytes >= sizeof(uint32_t)) return narrowed(stored.uint64s(), type.bytes);
  if (type.bytes == sizeof(int64_t)) return narrowed(stored.int64s(), type.bytes);
  return narrowed(stored.int32s(), type.bytes);
}

Tensor from_bytes(std::string_view bytes, const io::StoredType& type, const Shape& shape) {
  const int64_t size = shape.num_elements();
  if (bytes.size() != size * type.bytes) {
    fail("its shape {} takes {} bytes, and it has {}", shape, size * type.bytes, bytes.size());
  }

  // The kernels are fastest on memory that is aligned as the library's own is.
  constexpr std::align_val_t kAlignment{64};
  const std::shared_ptr<void> memory(::operator new(size* size_of(type.dtype), kAlignment),
                                     [](void* block) { ::operator delete(block, kAlignment); });
  if (type.widen != nullptr) {
    type.widen(bytes.data(), memory.get(), size);
  } else {
    std::memcpy(memory.get(), bytes.data(), bytes.size());
  }
  return visit_dtype(type.dtype,
                     [&]<class T>() { return Tensor::borrow(static_cast<const T*>(memory.get()), shape, memory); });
}

uint64_t parse_count(const schema::Entry& entry) {
  const std::string& text = entry.value();
  uint64_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc() || end != text.data() + text.size()) fail("its {} is {}", entry.key(), io::quote(text));
  return count;
}

bool is_inside(const fs::path& file, const fs::path& folder) {
  return std::ranges::mismatch(folder, file).in1 == folder.end();
}

// The real path of an external file. Hugging Face's cache makes both the model and its weights links into one other
// folder, so the folder to which the model's own path leads counts as its folder too.
std::string resolve(const std::string& model_path, const std::string& location) {
  const fs::path relative = io::checked_path(location);
  const bool climbs = std::ranges::find(relative, "..") != relative.end();
  if (relative.is_absolute() || climbs) fail("it is outside the model's folder");
  try {
    const fs::path folder = fs::canonical(fs::absolute(model_path).parent_path());
    const fs::path file = fs::canonical(folder / relative);
    if (is_inside(file, folder) || file.parent_path() == fs::canonical(model_path).parent_path()) return file;
  } catch (const fs::filesystem_error& error) {
    fail("cannot open it: {}", error.code().message());
  }
  fail("it is a link to a file outside the model's folder");
}

}  // namespace

DType computed_dtype(int64_t element_type) {
  // Other integers would overflow at other values than the model's do.
  const DType dtype = stored_type(element_type).dtype;
  if (!is_floating(dtype) && element_type_of(dtype) != element_type) fail_for_type(element_type);
  return dtype;
}

Tensor TensorReader::read(const schema::Tensor& stored) {
  const io::StoredType& type = stored_type(stored.element_type());
  if (stored.has_segment()) fail("it is stored in segments");
  const Shape shape(std::span(stored.extents().data(), stored.extents().size()));
  if (!shape.is_fully_defined()) fail("its shape {} has a negative extent", shape);

  if (stored.is_external()) return from_bytes(read_external(stored, shape.num_elements() * type.bytes), type, shape);
  if (stored.has_content()) return from_bytes(stored.content(), type, shape);
  return from_bytes(listed_elements(stored, type), type, shape);
}

std::string TensorReader::read_external(const schema::Tensor& stored, uint64_t bytes) {
  std::string location;
  uint64_t offset = 0;
  for (const schema::Entry& entry : stored.external()) {
    if (entry.key() == "location") location = entry.value();
    if (entry.key() == "offset") offset = parse_count(entry);
    if (entry.key() == "length" && parse_count(entry) != bytes) {
      fail("its shape takes {} bytes, and its length is {}", bytes, parse_count(entry));
    }
  }

  return io::with_context("the external file " + io::quote(location), [&] {
    const std::string path = resolve(model_path_, location);
    io::InputFile file(path);
    if (offset > file.size() || bytes > file.size() - offset) {
      fail("it is truncated: it has {} bytes, and the tensor takes {} from byte {} on", file.size(), bytes, offset);
    }
    bytes_read_[path] += bytes;
    if (bytes_read_[path] > kMostReadsOfAFile * file.size()) {
      fail("the model's tensors overlap in it, and take over {} times its size", kMostReadsOfAFile);
    }
    file.seek(offset);
    return file.read_string(bytes);
  });
}

}  // namespace tapeflow::onnx
