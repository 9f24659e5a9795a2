// Telling whether a file or a folder has changed.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace tapeflow::toolchain {

/// The status-change time (ctime) in nanoseconds, or nothing if there is no such file. Unlike the modification time, it
/// cannot be set back by a program.
std::optional<int64_t> change_time(const std::string& path);

/// Text that changes whenever the file does, or "" if there is no such file.
std::string fingerprint(const std::string& path);

/// Matches no file. It is stored for a file or folder that changed during a build, so the next run rechecks it.
inline constexpr const char* kUnsettledFingerprint = "unsettled";

}  // namespace tapeflow::toolchain
