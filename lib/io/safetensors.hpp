// Reading a safetensors file one tensor at a time.
#pragma once

#include <map>
#include <string>

#include "lib/io/support/stored_array.hpp"

namespace tapeflow::io {

/// An open file whose header has been read and checked. Its errors do not name the file.
class SafetensorsFile {
 public:
  /// The header's description of one tensor.
  struct Entry {
    std::string name;
    StoredArray array;
    int64_t begin;  // The tensor's range of bytes, counted from the end of the header.
    int64_t end;
  };

  explicit SafetensorsFile(const std::string& path);

  const Metadata& metadata() const { return metadata_; }
  /// The tensors, in the order of their data in the file.
  const std::vector<Entry>& entries() const { return entries_; }

  /// Reads a tensor's elements into `values`, converted to `entry.array.type->dtype`.
  void read_into(const Entry& entry, void* values);
  /// Reads every element through a small buffer, and returns a hash of them all. Throws if any cannot be loaded.
  uint64_t validate_and_hash();

 private:
  InputFile file_;
  uint64_t data_start_;
  Metadata metadata_;
  std::vector<Entry> entries_;
};

}  // namespace tapeflow::io
