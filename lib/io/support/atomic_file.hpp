// Writing or replacing a file atomically.
#pragma once

#include <string>
#include <string_view>

#include "lib/io/support/files.hpp"
#include "lib/io/support/temporary_files.hpp"

namespace tapeflow::io {

/// Writes to a temporary file in the target's folder, and leaves the target untouched until `commit`.
/// Its errors do not name the file: callers add the path with `with_context`.
class AtomicFile {
 public:
  /// Throws if the new file cannot have the owner, group and permissions of the one that it replaces.
  explicit AtomicFile(const std::string& path);

  void write(std::string_view bytes);
  /// Syncs the content to the disk, and renames the temporary file over the target.
  void commit();

 private:
  std::string target_;
  bool target_exists_;
  TemporaryFile temporary_;
};

/// Writes `content` to `path` through an AtomicFile. Its errors start with the path.
void save_text(const std::string& path, std::string_view content);

}  // namespace tapeflow::io
