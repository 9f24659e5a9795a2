// Replacing a file in one step. Errors here leave the path out: callers put it in front with `with_context`.
#pragma once

#include <string>
#include <string_view>

#include "lib/io/support/files.hpp"
#include "lib/io/support/temporary_files.hpp"

namespace tapeflow::io {

/// The next content of a file. It grows in a temporary file beside the target, which is untouched until `commit`.
class AtomicFile {
 public:
  /// Throws if the new file cannot have the owner, group and permissions of the one that it replaces.
  explicit AtomicFile(const std::string& path);

  void write(std::string_view bytes);
  /// Puts the content on the disk, then in the target's place.
  void commit();

 private:
  std::string target_;
  bool replaces_;
  TemporaryFile temporary_;
};

/// Replaces a file with `content` through an AtomicFile. Unlike the rest, it names the path in its errors.
void save_text(const std::string& path, std::string_view content);

}  // namespace tapeflow::io
