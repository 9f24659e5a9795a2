#include "lib/toolchain/file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

namespace tapeflow::toolchain {

void Descriptor::reset(int number) {
  if (number_ >= 0) close(number_);
  number_ = number;
}

std::optional<std::string> Descriptor::read(size_t most_bytes) const {
  struct stat status {};
  if (fstat(number_, &status) != 0) return std::nullopt;
  constexpr size_t kLeastBlock = 4096;  // The files in /proc claim to be empty.
  const size_t file_size = status.st_size;

  std::string content;
  content.reserve(std::min(file_size + kLeastBlock, most_bytes));
  while (content.size() < most_bytes) {
    const size_t done = content.size();
    const size_t block = std::min(done < file_size ? file_size - done : kLeastBlock, most_bytes - done);
    content.resize(done + block);
    const ssize_t count = TEMP_FAILURE_RETRY(pread(number_, content.data() + done, block, static_cast<off_t>(done)));
    if (count < 0) return std::nullopt;
    content.resize(done + count);
    if (count == 0) break;
  }
  return content;
}

bool Descriptor::write(std::string_view content) const {
  size_t done = 0;
  while (done < content.size()) {
    const std::string_view rest = content.substr(done);
    const ssize_t count = TEMP_FAILURE_RETRY(pwrite(number_, rest.data(), rest.size(), static_cast<off_t>(done)));
    if (count < 0) return false;
    done += count;
  }
  return true;
}

std::optional<std::string> read_file(const std::string& path, size_t most_bytes) {
  return Descriptor(TEMP_FAILURE_RETRY(open(path.c_str(), O_RDONLY | O_CLOEXEC))).read(most_bytes);
}

void write_file(const std::string& path, std::string_view content) {
  constexpr int kFlags = O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC;
  const Descriptor file(TEMP_FAILURE_RETRY(open(path.c_str(), kFlags, S_IRUSR | S_IWUSR)));
  if (file.number() < 0 || !file.write(content)) throw_errno("cannot write", path);
}

void throw_errno(const char* action, const std::string& subject) {
  const int error = errno;
  throw std::system_error(error, std::generic_category(), action + (" " + subject));
}

}  // namespace tapeflow::toolchain
