// Who may read and write a file.
#pragma once

#include <string>

namespace tapeflow::io {

/// Gives a new, open file the owner, group, mode and ACL of the one at `original`, or throws. Its other extended
/// attributes are copied where that is allowed.
void copy_access(const std::string& original, int file);

}  // namespace tapeflow::io
