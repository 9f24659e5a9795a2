// Where the cache is, and whether what is in it can be trusted. Whoever can write there can run code as this user.
#pragma once

#include <string>

namespace tapeflow::toolchain {

/// Ends the message of an error that another folder would avoid.
inline constexpr const char* kChooseAnotherFolder = "set TAPEFLOW_CACHE_DIR to a folder of your own for compiled code";

/// Creates the cache's folder if need be, and returns its path without symbolic links. Throws if another user could
/// write to it, or replace it or a folder above it. So no other user can change what the path means after this check.
std::string trusted_cache_folder();

/// Whether `path` exists, belongs to this user, and gives nobody else permission to write. A symbolic link does not.
bool is_private(const std::string& path);

/// Throws if `path` exists and is not private.
void require_private(const std::string& path);

}  // namespace tapeflow::toolchain
