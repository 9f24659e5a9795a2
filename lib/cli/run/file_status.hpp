// Telling whether a file or a folder has changed.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace tapeflow::cli {

/// The status-change time in nanoseconds: unlike the modification time, no program can set it back.
std::optional<int64_t> change_time(const std::string& path);

/// Text that changes whenever the file does, or "" if there is no such file.
std::string fingerprint(const std::string& path);

}  // namespace tapeflow::cli
