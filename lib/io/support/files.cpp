#include "lib/io/support/files.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <system_error>

#include "lib/ops/state/host_state.hpp"

namespace tapeflow::io {

void fail_to(std::string_view action) { fail("cannot {}: {}", action, std::generic_category().message(errno)); }

const char* checked_path(const std::string& path) {
  if (path.empty() || path.find('\0') != std::string::npos) fail("{} is not a path", quote(path));
  return path.c_str();
}

void require_regular(const struct stat& status) {
  if (S_ISDIR(status.st_mode)) fail("it is a folder; name a file");
  if (!S_ISREG(status.st_mode)) fail("it is a pipe or a device; name a regular file");
}

void ByteStream::read(void* into, size_t count) {
  size_t done = 0;
  while (done < count) {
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

uint64_t ByteStream::read_big_endian(size_t bytes) {
  uint64_t number = 0;
  for (const unsigned char byte : read_string(bytes)) number = number << CHAR_BIT | byte;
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

void InputFile::seek(uint64_t position) {
  if (::lseek(file_.get(), static_cast<off_t>(position), SEEK_SET) < 0) fail_to("read it");
}

size_t InputFile::read_some(void* into, size_t count) {
  while (true) {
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

}  // namespace tapeflow::io
