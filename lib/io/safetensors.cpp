// safetensors: the header's length in 8 bytes, the header in JSON, then the tensors' elements with no gaps.
#include "lib/io/safetensors.hpp"

#include <algorithm>
#include <functional>
#include <nlohmann/json.hpp>
#include <set>
#include <tuple>

#include "lib/core/tensor_impl.hpp"
#include "lib/io/support/atomic_file.hpp"

namespace tapeflow::io {
namespace {

using Json = nlohmann::json;
using Entry = SafetensorsFile::Entry;

constexpr size_t kLengthBytes = 8;
constexpr size_t kHeaderAlignment = 8;
// Enough for 100,000 tensors. The limit bounds memory, since parsed JSON takes many times the size of its text.
constexpr uint64_t kMaxHeaderBytes = 16 << 20;
constexpr int kMaxHeaderDepth = 16;  // The format needs 3.
constexpr const char* kMetadataKey = "__metadata__";

void check_header_size(uint64_t bytes) {
  if (bytes > kMaxHeaderBytes) fail("its header takes {} bytes, and the limit is {}", bytes, kMaxHeaderBytes);
}

// The text is parsed twice. Checking the depth needs a callback, and with a callback the JSON library takes quadratic
// time to store objects. So the first pass checks the depth and discards every value.
Json parse_header(const std::string& text) {
  const auto check_depth = [](int depth, Json::parse_event_t /*event*/, const Json& /*value*/) {
    if (depth > kMaxHeaderDepth) fail("its header is nested deeper than the limit of {}", kMaxHeaderDepth);
    return false;
  };
  std::ignore = Json::parse(text, check_depth, /*allow_exceptions=*/false);
  Json header = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!header.is_object()) fail("it is not a safetensors file: its header is not a JSON object");
  return header;
}

// Reads a list of non-negative integers. Each is checked, since the JSON library would convert 1.5 or 2^63 silently.
std::vector<int64_t> read_counts(const Json& description, const char* key) {
  const auto is_count = [](const Json& item) { return item.is_number_unsigned() && item.get<int64_t>() >= 0; };
  const auto list = description.find(key);
  if (list == description.end() || !list->is_array() || !std::all_of(list->begin(), list->end(), is_count)) {
    fail("its {} is not a list of counts", key);
  }
  return list->get<std::vector<int64_t>>();
}

Entry read_entry(const std::string& name, const Json& description) {
  const auto dtype = description.find("dtype");
  if (dtype == description.end() || !dtype->is_string()) fail("it has no dtype");
  const auto type_name = dtype->get<std::string>();
  const StoredType* type = find_stored_type<std::string_view>(&StoredType::safetensors, type_name);
  if (type == nullptr) fail("the dtype {} is not supported; save it as F32 or I64", quote(type_name));

  const std::vector<int64_t> offsets = read_counts(description, "data_offsets");
  if (offsets.size() != 2 || offsets[0] > offsets[1]) fail("its data_offsets are not a start and an end");
  const StoredArray array{.type = type, .shape = read_counts(description, "shape")};
  Entry entry{.name = name, .array = array, .begin = offsets[0], .end = offsets[1]};
  array.require_size(entry.end - entry.begin);
  return entry;
}

Metadata read_metadata(const Json& texts) {
  if (texts.is_null()) return {};
  const auto is_string = [](const Json& value) { return value.is_string(); };
  if (!texts.is_object() || !std::all_of(texts.begin(), texts.end(), is_string)) {
    fail("its metadata is not a map from text to text");
  }
  return texts.get<std::map<std::string, std::string>>();
}

void sort_by_position(std::vector<Entry>& entries) {
  std::sort(entries.begin(), entries.end(),
            [](const Entry& a, const Entry& b) { return std::tie(a.begin, a.end) < std::tie(b.begin, b.end); });
}

// Checks that the sorted entries cover the `data_bytes` after the header exactly, with no gap and no overlap.
void check_coverage(const std::vector<Entry>& entries, uint64_t data_bytes) {
  uint64_t end = 0;
  for (const Entry& entry : entries) {
    if (static_cast<uint64_t>(entry.begin) != end) {
      fail("the tensor {} starts at byte {}, but those before it end at {}", quote(entry.name), entry.begin, end);
    }
    end = entry.end;
  }
  if (end > data_bytes) fail("it is truncated: its tensors take {} bytes, and there are {}", end, data_bytes);
  if (end < data_bytes) fail("it holds more data than its header declares: {} bytes, not {}", data_bytes, end);
}

// The sizes that the elements of a tensor can have, largest first.
std::set<size_t, std::greater<>> element_sizes() {
  std::set<size_t, std::greater<>> sizes;
  for (const StoredType& type : stored_types()) sizes.insert(size_of(type.dtype));
  return sizes;
}

// The header as text, padded with spaces so that the data after it is aligned.
std::string padded_text(const Json& header) {
  try {
    std::string text = header.dump();
    const size_t padding = (kHeaderAlignment - text.size() % kHeaderAlignment) % kHeaderAlignment;
    text.append(padding, ' ');
    return text;
  } catch (const Json::type_error&) {
    fail("a tensor's name or the metadata is not UTF-8");
  }
}

struct FileContents {
  std::string header;
  std::vector<std::string_view> data;  // Views of the tensors' elements, in the order in which they are written.
};

FileContents lay_out(const NamedTensors& tensors, const Metadata& metadata) {
  if (tensors.contains(kMetadataKey)) fail("the format reserves the name {}; rename the tensor", kMetadataKey);
  Json header = Json::object();
  if (!metadata.empty()) header[kMetadataKey] = metadata;

  std::vector<std::string_view> data;
  uint64_t offset = 0;
  const auto append = [&](const std::string& name, const Tensor& tensor) {
    const std::string_view bytes = bytes_of(tensor);
    header[name] = {{"dtype", stored_type_of(tensor.dtype()).safetensors},
                    {"shape", tensor.shape().to_vector()},
                    {"data_offsets", {offset, offset + bytes.size()}}};
    data.push_back(bytes);
    offset += bytes.size();
  };

  // The widest elements go first, so that a reader that maps the file finds every tensor aligned.
  for (const size_t element_size : element_sizes()) {
    for (const auto& named : tensors) {
      const std::string& name = named.first;
      const Tensor& tensor = named.second;
      with_context(quote(name), [&] {
        if (size_of(tensor.dtype()) == element_size) append(name, tensor);
      });
    }
  }
  return {.header = padded_text(header), .data = std::move(data)};
}

}  // namespace

SafetensorsFile::SafetensorsFile(const std::string& path) : file_(path) {
  const uint64_t header_bytes = file_.read_little_endian(kLengthBytes);
  if (header_bytes > file_.size() - kLengthBytes) {
    fail("it is truncated, or not a safetensors file: it declares a header of {} bytes, and has {} in all",
         header_bytes, file_.size());
  }
  check_header_size(header_bytes);
  const Json header = parse_header(file_.read_string(header_bytes));
  data_start_ = kLengthBytes + header_bytes;

  for (auto item = header.begin(); item != header.end(); ++item) {
    if (item.key() == kMetadataKey) {
      metadata_ = read_metadata(item.value());
    } else {
      entries_.push_back(with_context(quote(item.key()), [&] { return read_entry(item.key(), item.value()); }));
    }
  }
  sort_by_position(entries_);
  check_coverage(entries_, file_.size() - data_start_);
}

void SafetensorsFile::read_into(const Entry& entry, void* values) {
  file_.seek(data_start_ + entry.begin);
  entry.array.read_into(file_, values);
}

uint64_t SafetensorsFile::validate_and_hash() {
  constexpr int64_t kElementsPerBlock = 1 << 15;
  constexpr uint64_t kFnvPrime = 0x100'0000'01b3;  // Multiplying by it makes the hash depend on the blocks' order.
  const size_t largest_element = *element_sizes().begin();
  std::vector<char> buffer(kElementsPerBlock * largest_element);

  uint64_t hash = 0;
  file_.seek(data_start_);
  for (const Entry& entry : entries_) {
    const StoredType* type = entry.array.type;
    with_context(quote(entry.name), [&] {
      for (int64_t left = entry.array.shape.num_elements(); left > 0; left -= kElementsPerBlock) {
        const int64_t count = std::min(left, kElementsPerBlock);
        const StoredArray block{.type = type, .shape = {count}};
        block.read_into(file_, buffer.data());
        const std::string_view bytes(buffer.data(), count * size_of(type->dtype));
        hash = hash * kFnvPrime + std::hash<std::string_view>()(bytes);
      }
    });
  }
  return hash;
}

NamedTensors load_safetensors(const std::string& path, std::map<std::string, std::string>* metadata) {
  return with_context(path, [&] {
    SafetensorsFile file(path);
    NamedTensors tensors;
    for (const Entry& entry : file.entries()) {
      with_context(quote(entry.name), [&] {
        const Tensor tensor = allocate_tensor(entry.array.type->dtype, entry.array.shape);
        file.read_into(entry, mutable_data<void>(tensor));
        tensors[entry.name] = tensor;
      });
    }
    if (metadata != nullptr) *metadata = file.metadata();
    return tensors;
  });
}

void save_safetensors(const std::string& path, const NamedTensors& tensors, const Metadata& metadata) {
  with_context(path, [&] {
    const FileContents contents = lay_out(tensors, metadata);
    const uint64_t header_bytes = contents.header.size();
    check_header_size(header_bytes);

    AtomicFile file(path);
    file.write({reinterpret_cast<const char*>(&header_bytes), kLengthBytes});
    file.write(contents.header);
    for (const std::string_view bytes : contents.data) file.write(bytes);
    file.commit();
  });
}

}  // namespace tapeflow::io
