// Reading a safetensors file one tensor at a time.
#pragma once

#include <map>
#include <string>

#include "lib/io/support/stored_array.hpp"

namespace tapeflow::io {

/// An open file whose header was read and checked. Its errors leave the path out.
class SafetensorsFile {
 public:
  struct Entry {
    std::string name;
    StoredArray array;
    int64_t begin;  // Counted from the header's end.
    int64_t end;
  };

  explicit SafetensorsFile(const std::string& path);

  const Metadata& metadata() const { return metadata_; }
  /// In the file's order.
  const std::vector<Entry>& entries() const { return entries_; }

  /// Reads a tensor's values, as the dtype that it loads as.
  void read_into(const Entry& entry, void* values);
  /// Reads all values through a small buffer, so it throws if any of them cannot be loaded, and gives their hash.
  uint64_t read_through();

 private:
  InputFile file_;
  uint64_t data_start_;
  Metadata metadata_;
  std::vector<Entry> entries_;
};

}  // namespace tapeflow::io
