// npz: a zip archive of npy files.
#include <unistd.h>
#include <zip.h>

#include <list>
#include <memory>

#include "lib/io/npy.hpp"
#include "lib/io/support/atomic_file.hpp"
#include "lib/io/support/stored_array.hpp"

namespace tapeflow::io {
namespace {

constexpr std::string_view kSuffix = ".npy";
constexpr size_t kMaxNameBytes = 65535 - kSuffix.size();
constexpr zip_uint16_t kMemberDate = 1 << 5 | 1;  // 1 January 1980, so that equal tensors give equal files.
constexpr zip_uint32_t kDeflateLevel = 6;         // NumPy's; libzip's own is the much slower 9.

using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;
using ZipSource = std::unique_ptr<zip_source_t, decltype(&zip_source_free)>;

[[noreturn]] void fail_in(const Archive& archive) { fail("{}", zip_strerror(archive.get())); }

class Member final : public ByteStream {
 public:
  Member(const Archive& archive, zip_uint64_t index) : file_(zip_fopen_index(archive.get(), index, 0)) {
    if (file_ == nullptr) fail_in(archive);
  }
  ~Member() override { zip_fclose(file_); }

 private:
  size_t read_some(void* into, size_t count) override {
    const zip_int64_t got = zip_fread(file_, into, count);
    if (got < 0) fail("it is damaged: {}", zip_file_strerror(file_));
    return got;
  }

  zip_file_t* file_;
};

Archive open_archive(const InputFile& file) {
  if (file.size() == 0) fail("it is empty");  // libzip would take it for an archive with no members.
  const int descriptor = file.duplicate();
  int code = 0;
  Archive archive(zip_fdopen(descriptor, 0, &code), zip_discard);
  if (archive != nullptr) return archive;
  ::close(descriptor);
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  const std::string reason = zip_error_strerror(&error);
  zip_error_fini(&error);
  fail("it is truncated, or not an npz archive: {}", reason);
}

// The members, once it is known that all of them together may be unpacked.
std::vector<zip_stat_t> list_members(const Archive& archive, uint64_t file_size, const UnpackOptions& options) {
  std::vector<zip_stat_t> members(zip_get_num_entries(archive.get(), 0));
  uint64_t total = 0;
  uint64_t unclaimed = file_size;
  for (size_t index = 0; index < members.size(); ++index) {
    zip_stat_t& member = members[index];
    if (zip_stat_index(archive.get(), index, 0, &member) != 0) fail_in(archive);
    if (member.comp_method != ZIP_CM_STORE && member.comp_method != ZIP_CM_DEFLATE) {
      fail("{} is neither stored nor deflated, but packed by method {}", quote(member.name), member.comp_method);
    }
    // Members that share their bytes would have them unpacked again and again.
    if (member.comp_size > unclaimed) fail("it is damaged: its members take more than its {} bytes", file_size);
    unclaimed -= member.comp_size;
    if (__builtin_add_overflow(total, member.size, &total)) total = UINT64_MAX;
  }
  check_unpacked_size(total, file_size, options);
  return members;
}

// The archive reads `header` and the tensor only when it is closed.
void add_member(const Archive& archive, const std::string& name, std::string_view header, const Tensor& tensor,
                const NpzOptions& options) {
  if (name.size() > kMaxNameBytes || name.find('\0') != std::string::npos || utf8_length(name) != name.size()) {
    fail("a name must be UTF-8 text of at most {} bytes", kMaxNameBytes);
  }
  const auto fragment = [](std::string_view bytes) {
    return zip_buffer_fragment_t{reinterpret_cast<zip_uint8_t*>(const_cast<char*>(bytes.data())), bytes.size()};
  };
  const zip_buffer_fragment_t fragments[] = {fragment(header), fragment(bytes_of(tensor))};
  zip_source_t* source = zip_source_buffer_fragment(archive.get(), fragments, tensor.size() == 0 ? 1 : 2, 0);
  if (source == nullptr) fail_in(archive);
  const zip_int64_t index = zip_file_add(archive.get(), (name + kSuffix.data()).c_str(), source, ZIP_FL_ENC_UTF_8);
  if (index < 0) {
    zip_source_free(source);
    fail_in(archive);
  }
  const zip_int32_t method = options.compressed ? ZIP_CM_DEFLATE : ZIP_CM_STORE;
  if (zip_set_file_compression(archive.get(), index, method, options.compressed ? kDeflateLevel : 0) != 0 ||
      zip_file_set_dostime(archive.get(), index, 0, kMemberDate, 0) != 0) {
    fail_in(archive);
  }
}

// In memory, because libzip renames its own temporary file without syncing it.
ZipSource pack(const NamedTensors& tensors, const NpzOptions& options) {
  ZipSource memory(zip_source_buffer_create(nullptr, 0, 0, nullptr), zip_source_free);
  if (memory == nullptr) throw std::bad_alloc();
  std::list<std::string> headers;
  Archive archive(zip_open_from_source(memory.get(), ZIP_TRUNCATE, nullptr), zip_discard);
  if (archive == nullptr) throw std::bad_alloc();
  zip_source_keep(memory.get());

  for (const auto& named : tensors) {
    with_context(quote(named.first), [&] {
      add_member(archive, named.first, headers.emplace_back(npy_header(named.second)), named.second, options);
    });
  }
  if (zip_close(archive.get()) != 0) fail_in(archive);
  static_cast<void>(archive.release());  // Closing freed it.
  return memory;
}

void copy(const ZipSource& source, AtomicFile& file) {
  std::string block(1 << 20, '\0');
  zip_int64_t got = zip_source_open(source.get());
  while (got >= 0 && (got = zip_source_read(source.get(), block.data(), block.size())) > 0) {
    file.write({block.data(), static_cast<size_t>(got)});
  }
  if (got < 0) fail("{}", zip_error_strerror(zip_source_error(source.get())));
}

}  // namespace

NamedTensors load_npz(const std::string& path, const UnpackOptions& options) {
  return with_context(path, [&] {
    const InputFile file(path);
    const Archive archive = open_archive(file);
    NamedTensors tensors;
    for (const zip_stat_t& member : list_members(archive, file.size(), options)) {
      with_context(quote(member.name), [&] {
        std::string name = member.name;
        if (name.ends_with(kSuffix)) name.resize(name.size() - kSuffix.size());
        if (tensors.contains(name)) fail("two members have this name");
        Member stream(archive, member.index);
        tensors[name] = read_npy(stream, member.size);
      });
    }
    return tensors;
  });
}

void save_npz(const std::string& path, const NamedTensors& tensors, const NpzOptions& options) {
  with_context(path, [&] {
    AtomicFile file(path);
    if (tensors.empty()) {
      file.write("PK\5\6" + std::string(18, '\0'));  // A directory's last record alone, which libzip will not write.
    } else {
      copy(pack(tensors, options), file);
    }
    file.commit();
  });
}

}  // namespace tapeflow::io
