#include "lib/toolchain/file_status.hpp"

#include <sys/stat.h>

namespace tapeflow::toolchain {
namespace {

int64_t nanoseconds(const timespec& time) { return int64_t{time.tv_sec} * 1'000'000'000 + time.tv_nsec; }

}  // namespace

std::optional<int64_t> change_time(const std::string& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) return std::nullopt;
  return nanoseconds(status.st_ctim);
}

std::string fingerprint(const std::string& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) return "";
  return std::to_string(status.st_ino) + " " + std::to_string(status.st_size) + " " +
         std::to_string(nanoseconds(status.st_ctim));
}

}  // namespace tapeflow::toolchain
