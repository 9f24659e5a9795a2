// npz: a zip archive of npy files.
#include <unistd.h>
#include <zip.h>

#include <list>
#include <memory>
#include <tuple>

#include "lib/io/npy.hpp"
#include "lib/io/support/atomic_file.hpp"
#include "lib/io/support/stored_array.hpp"

namespace tapeflow::io {
namespace {

constexpr std::string_view kSuffix = ".npy";
constexpr size_t kMaxNameBytes = UINT16_MAX - kSuffix.size();
constexpr zip_uint32_t kDeflateLevel = 6;  // NumPy's level. libzip's default is 9, which is much slower.

// Every member is dated midnight on 1 January 1980, in the DOS encoding, so that equal tensors give equal files.
constexpr zip_uint16_t kMemberDate = 1 << 5 | 1;  // The month starts at bit 5, and the day at bit 0.
constexpr zip_uint16_t kMemberTime = 0;

using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;
using ZipSource = std::unique_ptr<zip_source_t, decltype(&zip_source_free)>;

[[noreturn]] void fail_with_zip_error(const Archive& archive) { fail("{}", zip_strerror(archive.get())); }

// The decompressed bytes of one member of an archive.
class MemberStream final : public ByteStream {
 public:
  MemberStream(const Archive& archive, zip_uint64_t index) : file_(zip_fopen_index(archive.get(), index, 0)) {
    if (file_ == nullptr) fail_with_zip_error(archive);
  }
  ~MemberStream() override { zip_fclose(file_); }

 private:
  size_t read_some(void* into, size_t count) override {
    const zip_int64_t got = zip_fread(file_, into, count);
    if (got < 0) fail("it is damaged: {}", zip_file_strerror(file_));
    return got;
  }

  zip_file_t* file_;
};

std::string zip_error_text(int code) {
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  std::string text = zip_error_strerror(&error);
  zip_error_fini(&error);
  return text;
}

Archive open_archive(const InputFile& file) {
  if (file.size() == 0) fail("it is empty");  // libzip would take it for an archive with no members.
  const int descriptor = file.duplicate();
  int code = 0;
  Archive archive(zip_fdopen(descriptor, 0, &code), zip_discard);
  if (archive == nullptr) {
    ::close(descriptor);  // libzip takes the descriptor over only if it succeeds.
    fail("it is truncated, or not an npz archive: {}", zip_error_text(code));
  }
  return archive;
}

// Lists the members, and checks that their total unpacked size is allowed.
std::vector<zip_stat_t> list_members(const Archive& archive, uint64_t file_size, const UnpackOptions& options) {
  std::vector<zip_stat_t> members(zip_get_num_entries(archive.get(), 0));
  uint64_t unpacked_bytes = 0;
  uint64_t unclaimed = file_size;
  for (size_t index = 0; index < members.size(); ++index) {
    zip_stat_t& member = members[index];
    if (zip_stat_index(archive.get(), index, 0, &member) != 0) fail_with_zip_error(archive);
    if (member.comp_method != ZIP_CM_STORE && member.comp_method != ZIP_CM_DEFLATE) {
      fail("{} is neither stored nor deflated, but packed by method {}", quote(member.name), member.comp_method);
    }
    // In a zip bomb, many members overlap, so that the same compressed bytes are unpacked again and again.
    if (member.comp_size > unclaimed) fail("it is damaged: its members take more than its {} bytes", file_size);
    unclaimed -= member.comp_size;
    if (__builtin_add_overflow(unpacked_bytes, member.size, &unpacked_bytes)) unpacked_bytes = UINT64_MAX;
  }
  check_unpacked_size(unpacked_bytes, file_size, options);
  return members;
}

zip_buffer_fragment_t fragment_of(std::string_view bytes) {
  // libzip only reads the bytes, although its pointer is not const.
  return {.data = reinterpret_cast<zip_uint8_t*>(const_cast<char*>(bytes.data())), .length = bytes.size()};
}

// `header` and `tensor` must live until the archive is closed, because libzip reads them only then.
void add_member(const Archive& archive, const std::string& name, std::string_view header, const Tensor& tensor,
                const NpzOptions& options) {
  if (name.size() > kMaxNameBytes || !is_utf8_text(name)) {
    fail("a name must be UTF-8 text of at most {} bytes", kMaxNameBytes);
  }

  const zip_buffer_fragment_t fragments[] = {fragment_of(header), fragment_of(bytes_of(tensor))};
  const size_t nonempty_fragments = tensor.size() == 0 ? 1 : 2;
  zip_source_t* source = zip_source_buffer_fragment(archive.get(), fragments, nonempty_fragments, /*freep=*/0);
  if (source == nullptr) fail_with_zip_error(archive);

  const std::string member_name = name + std::string(kSuffix);
  const zip_int64_t index = zip_file_add(archive.get(), member_name.c_str(), source, ZIP_FL_ENC_UTF_8);
  if (index < 0) {
    zip_source_free(source);  // The archive takes the source over only if it succeeds.
    fail_with_zip_error(archive);
  }

  const zip_int32_t method = options.compressed ? ZIP_CM_DEFLATE : ZIP_CM_STORE;
  const zip_uint32_t level = options.compressed ? kDeflateLevel : 0;
  if (zip_set_file_compression(archive.get(), index, method, level) != 0) fail_with_zip_error(archive);
  if (zip_file_set_dostime(archive.get(), index, kMemberTime, kMemberDate, 0) != 0) fail_with_zip_error(archive);
}

// Builds the archive in memory. Given a path, libzip would rename its own temporary file without syncing it.
ZipSource pack_in_memory(const NamedTensors& tensors, const NpzOptions& options) {
  ZipSource memory(zip_source_buffer_create(nullptr, 0, 0, nullptr), zip_source_free);
  if (memory == nullptr) throw std::bad_alloc();
  std::list<std::string> headers;  // A list never moves its items, and the archive points into them.
  Archive archive(zip_open_from_source(memory.get(), ZIP_TRUNCATE, nullptr), zip_discard);
  if (archive == nullptr) throw std::bad_alloc();
  zip_source_keep(memory.get());  // The archive and `memory` now each hold a reference.

  for (const auto& named : tensors) {
    const std::string& name = named.first;
    const Tensor& tensor = named.second;
    with_context(quote(name), [&] {
      headers.push_back(npy_header(tensor));
      add_member(archive, name, headers.back(), tensor, options);
    });
  }

  if (zip_close(archive.get()) != 0) fail_with_zip_error(archive);
  std::ignore = archive.release();  // zip_close has freed the archive.
  return memory;
}

[[noreturn]] void fail_with_zip_error(const ZipSource& source) {
  fail("{}", zip_error_strerror(zip_source_error(source.get())));
}

void copy_to_file(const ZipSource& source, AtomicFile& file) {
  constexpr size_t kBlockBytes = 1 << 20;
  std::string block(kBlockBytes, '\0');
  if (zip_source_open(source.get()) < 0) fail_with_zip_error(source);
  while (true) {
    const zip_int64_t got = zip_source_read(source.get(), block.data(), block.size());
    if (got < 0) fail_with_zip_error(source);
    if (got == 0) return;
    file.write({block.data(), static_cast<size_t>(got)});
  }
}

// libzip will not write an archive with no members. Such a file is just an "end of central directory" record: its
// signature, and fields that are all zero.
std::string empty_archive() {
  constexpr size_t kRecordBytes = 22;
  std::string record = "PK\5\6";
  record.resize(kRecordBytes, '\0');
  return record;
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
        MemberStream stream(archive, member.index);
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
      file.write(empty_archive());
    } else {
      copy_to_file(pack_in_memory(tensors, options), file);
    }
    file.commit();
  });
}

}  // namespace tapeflow::io
