// Copying ownership and permissions from one file to another.
#pragma once

#include <string>

namespace tapeflow::io {

/// Gives the open descriptor `file` the owner, group, mode and ACL of the file at `original`, or throws. Also copies
/// the `user.*` attributes and the SELinux label, where the system allows that.
void copy_access(const std::string& original, int file);

}  // namespace tapeflow::io
