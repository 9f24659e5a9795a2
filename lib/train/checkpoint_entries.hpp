// What a checkpoint's parts are in its file. These names and shapes are the format, and must never change.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "tapeflow/checkpoint.hpp"

namespace tapeflow {

/// One tensor of the file. Its functions are for eager mode.
struct CheckpointEntry {
  DType dtype;
  Shape shape;
  std::function<Tensor()> read;
  std::function<void(const Tensor&)> write;
  std::function<void(const Tensor&)> check = {};  // Throws for values that `write` must not get.
  bool is_slot = false;                           // One that has not been made is stored with the shape [0].

  bool fits(const Tensor& stored) const;
};

/// The entries by name. Throws if two would have the same.
class CheckpointEntries : public std::map<std::string, CheckpointEntry> {
 public:
  explicit CheckpointEntries(const Checkpoint& checkpoint);

 private:
  void add(const std::string& name, CheckpointEntry entry);
};

}  // namespace tapeflow
