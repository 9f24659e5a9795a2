// The files in which saves grow, and clearing those that killed saves left.
#pragma once

#include <string>

#include "lib/io/support/files.hpp"

namespace tapeflow::io {

/// A new file named `.tapeflow-PID-N.tmp`, which is removed unless it was renamed. It is locked while it is open. The
/// lock ends with its process, so a file with such a name and no lock was abandoned.
class TemporaryFile {
 public:
  /// First removes the abandoned files in `folder`, which ends in a slash.
  TemporaryFile(const std::string& folder, mode_t permissions);
  ~TemporaryFile();

  int descriptor() const { return file_.get(); }
  void rename_to(const std::string& target);

 private:
  std::string path_;
  Descriptor file_;
};

}  // namespace tapeflow::io
