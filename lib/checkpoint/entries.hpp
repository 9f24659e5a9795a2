// The tensors that a checkpoint's contents become in its file. Their names, dtypes and shapes are the file format
// (docs/reference/checkpoint_format.md), and must never change.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "lib/checkpoint/parts/contents.hpp"

namespace tapeflow {

/// A tensor in the file that is being restored.
struct StoredTensor {
  DType dtype;
  Shape shape;
  std::function<void(void* values)> read_into;

  Tensor read() const;
};

/// The restoring of one entry, with all its memory allocated already.
struct PendingWrite {
  std::function<void()> commit;
  std::function<void()> cancel = {};  // Undoes the preparation. Empty if that had no visible effect.
};

/// How to save and restore one tensor of the file. Call its functions in eager mode.
struct CheckpointEntry {
  DType dtype;
  Shape shape;
  std::function<Tensor()> read;  // The present value, for saving.
  std::function<PendingWrite(const StoredTensor&)> prepare_write;
  std::function<void(const Tensor&)> check = {};  // If set, throws for values that must not be restored.
  bool is_slot = false;                           // An optimizer's slot, stored with the shape [0] until it is made.
  bool is_text = false;                           // A vector of any length.

  /// Whether the stored tensor has a dtype and a shape that this entry can take.
  bool fits(const StoredTensor& stored) const;
};

/// By their names in the file.
using CheckpointEntries = std::map<std::string, CheckpointEntry>;

/// Throws if two entries would have the same name. The entries refer to `contents`, which must outlive them.
CheckpointEntries entries_of(const detail::CheckpointContents& contents);

}  // namespace tapeflow
