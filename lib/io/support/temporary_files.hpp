// The temporary files that saves write to, and the removal of those that a killed process left behind.
#pragma once

#include <string>

#include "lib/io/support/files.hpp"

namespace tapeflow::io {

/// A new file named `.tapeflow-PID-N.tmp`, which the destructor removes unless it was renamed. The file is locked while
/// it is open. A lock ends with its process, so a file with such a name and no lock has been abandoned.
class TemporaryFile {
 public:
  /// Removes the abandoned files in `folder`, and creates a new one there.
  TemporaryFile(const std::string& folder, mode_t permissions);
  ~TemporaryFile();

  int descriptor() const { return file_.get(); }
  void rename_to(const std::string& target);

 private:
  std::string path_;  // Empty once the file is renamed. It comes before `file_`, whose initialiser sets it.
  Descriptor file_;
};

}  // namespace tapeflow::io
