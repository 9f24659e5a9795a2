#include "lib/io/files.hpp"

#include "lib/ops/host_state.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <climits>
#include <system_error>

namespace tapeflow::io {
namespace {

constexpr size_t kMaxBytesPerCall = size_t{1} << 30;  // zlib counts in int.
constexpr int kMaxLinks = 40;                         // As in Linux.

[[noreturn]] void fail_to(std::string_view action) {
  fail("cannot {}: {}", action, std::generic_category().message(errno));
}

const char* checked_path(const std::string& path) {
  if (path.empty() || path.find('\0') != std::string::npos) fail("{} is not a path", quote(path));
  return path.c_str();
}

void require_regular(const struct stat& status) {
  if (S_ISDIR(status.st_mode)) fail("it is a folder; name a file");
  if (!S_ISREG(status.st_mode)) fail("it is a pipe or a device; name a regular file");
}

// With its last slash.
std::string folder_of(const std::string& path) {
  const size_t slash = path.rfind('/');
  return slash == std::string::npos ? "./" : path.substr(0, slash + 1);
}

// The file that a save replaces. Links are followed, since renaming over one would cut it off from its file.
std::string replaceable_file(std::string path) {
  refuse_while_tracing("saving", "return the tensors, and save them outside the traced code");
  struct stat status;
  if (::stat(checked_path(path), &status) == 0) {
    require_regular(status);
    if (::access(path.c_str(), W_OK) != 0) fail_to("replace it");
  } else if (errno != ENOENT) {
    fail_to("write it");
  }
  char link[PATH_MAX];
  for (int depth = 0; depth < kMaxLinks; ++depth) {
    const ssize_t length = ::readlink(path.c_str(), link, sizeof(link));
    if (length <= 0) break;
    path = (link[0] == '/' ? "" : folder_of(path)) + std::string(link, length);
  }
  return path;
}

// Opens a new file beside `target`, no more open to others than that is, and sets `path` to it.
int create_beside(const std::string& target, std::string& path) {
  static std::atomic<uint64_t> count{0};
  struct stat previous;
  const bool replaces = ::stat(target.c_str(), &previous) == 0;
  const mode_t permissions = replaces ? previous.st_mode & 0777 : 0666;
  for (;;) {
    path = fmt::format("{}.tapeflow-{}-{}.tmp", folder_of(target), ::getpid(), count++);
    const int file = ::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, permissions);
    if (file >= 0) {
      if (replaces) ::fchmod(file, permissions);  // Undoes the umask, where the file system has permissions.
      return file;
    }
    if (errno != EEXIST) fail_to("write in its folder");
  }
}

}  // namespace

void ByteStream::read(void* into, size_t count) {
  for (size_t done = 0; done < count;) {
    const size_t got = read_some(static_cast<char*>(into) + done, std::min(count - done, kMaxBytesPerCall));
    if (got == 0) fail("it is truncated: it ends where more was declared");
    done += got;
  }
}

std::string ByteStream::read_string(size_t count) {
  std::string bytes(count, '\0');
  read(bytes.data(), count);
  return bytes;
}

uint64_t ByteStream::read_little_endian(size_t bytes) {
  uint64_t number = 0;
  read(&number, bytes);
  return number;
}

void ByteStream::expect_end() {
  char extra;
  if (read_some(&extra, 1) != 0) fail("it holds more data than its header declares");
}

Descriptor::~Descriptor() {
  if (number_ >= 0) ::close(number_);
}

// Without O_NONBLOCK, opening a named pipe would wait for a writer.
InputFile::InputFile(const std::string& path) : file_(::open(checked_path(path), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  refuse_to_reuse_trace("loading " + path, "load it outside, and pass the tensors as arguments or capture them");
  struct stat status;
  if (file_.get() < 0 || ::fstat(file_.get(), &status) != 0) fail_to("open it");
  require_regular(status);
  size_ = status.st_size;
}

int InputFile::duplicate() const {
  const int copy = ::fcntl(file_.get(), F_DUPFD_CLOEXEC, 0);
  if (copy < 0) fail_to("open it");
  return copy;
}

size_t InputFile::read_some(void* into, size_t count) {
  for (;;) {
    const ssize_t got = ::read(file_.get(), into, count);
    if (got >= 0) return got;
    if (errno != EINTR) fail_to("read it");
  }
}

std::string read_file(const std::string& path, uint64_t max_bytes) {
  InputFile file(path);
  if (file.size() > max_bytes) fail("it has {} bytes, and the limit for this format is {}", file.size(), max_bytes);
  return file.read_string(file.size());
}

AtomicFile::AtomicFile(const std::string& path)
    : target_(replaceable_file(path)), file_(create_beside(target_, temporary_)) {}

AtomicFile::~AtomicFile() {
  if (!temporary_.empty()) ::unlink(temporary_.c_str());
}

void AtomicFile::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(file_.get(), bytes.data(), std::min(bytes.size(), kMaxBytesPerCall));
    if (written < 0 && errno != EINTR) fail_to("write it");
    if (written > 0) bytes.remove_prefix(written);
  }
}

void AtomicFile::commit() {
  if (::fsync(file_.get()) != 0) fail_to("write it");
  if (::rename(temporary_.c_str(), target_.c_str()) != 0) fail_to("replace it");
  temporary_.clear();

  // The new name is part of the folder. Some folders cannot be opened, and some file systems sync none (EINVAL).
  const Descriptor folder(::open(folder_of(target_).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (folder.get() >= 0 && ::fsync(folder.get()) != 0 && errno != EINVAL) fail_to("put its new name on the disk");
}

void save_text(const std::string& path, std::string_view content) {
  with_context(path, [&] {
    AtomicFile file(path);
    file.write(content);
    file.commit();
  });
}

}  // namespace tapeflow::io
