// What a checkpoint's parts are in its file. These names and shapes are the format, and must never change.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "lib/checkpoint/parts.hpp"

namespace tapeflow {

/// A tensor in the file that is being restored.
struct StoredTensor {
  DType dtype;
  Shape shape;
  std::function<void(void* values)> read_into;

  Tensor read() const;
};

/// The restoring of one entry, for which all memory is allocated already.
struct PendingWrite {
  std::function<void()> commit;
  std::function<void()> cancel = {};  // Undoes the preparation, if that can be seen.
};

/// One tensor of the file. Its functions are for eager mode.
struct CheckpointEntry {
  DType dtype;
  Shape shape;
  std::function<Tensor()> read;
  std::function<PendingWrite(const StoredTensor&)> prepare;
  std::function<void(const Tensor&)> check = {};  // Throws for values that must not be restored.
  bool is_slot = false;                           // One that has not been made is stored with the shape [0].

  bool fits(const StoredTensor& stored) const;
};

/// The entries by name. Throws if two would have the same.
class CheckpointEntries : public std::map<std::string, CheckpointEntry> {
 public:
  explicit CheckpointEntries(const detail::CheckpointContents& contents);

 private:
  void add(const std::string& name, CheckpointEntry entry);
};

}  // namespace tapeflow
