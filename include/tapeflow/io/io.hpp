// Tensors in the files that other programs read and write.
#pragma once

#include <map>
#include <string>

#include "tapeflow/io/name_map.hpp"
#include "tapeflow/tensor.hpp"

// Every loader gives concrete tensors, in either mode. Half and bfloat16 widen to float32, 8-bit and 16-bit integers
// other than uint8 to int32, and wider unsigned ones to int64. Every save is atomic and durable: after a failure, a
// kill or a power cut, the path holds either its previous file or the whole new one, which has the same
// owner, group, mode and ACL.
#pragma GCC visibility push(default)
namespace tapeflow::io {

/// Tensors by name.
using NamedTensors = NameMap<Tensor>;

/// The texts that a safetensors file holds beside its tensors.
using Metadata = NameMap<std::string>;

/// The options of the loaders whose files may be compressed.
struct UnpackOptions {
  /// A file may unpack to 256 MiB, or to this many times its size if that is more. Beyond both it is taken for a bomb.
  double max_expansion = 100;
};

/// The options of `save_npz`.
struct NpzOptions {
  bool compressed = false;  ///< Whether to deflate, as `numpy.savez_compressed` does.
};

/// Reads an IDX file, the format of MNIST, whether plain or gzipped.
Tensor load_idx(const std::string& path, const UnpackOptions& options = {});

/// Reads a NumPy array, in either order and either endianness. Pickled objects and records are refused.
Tensor load_npy(const std::string& path);

/// Writes a NumPy array, under just that path: no suffix is added.
void save_npy(const std::string& path, const Tensor& tensor);

/// Reads a NumPy archive, whether stored or deflated.
NamedTensors load_npz(const std::string& path, const UnpackOptions& options = {});

/// Writes a NumPy archive. Names must be UTF-8.
void save_npz(const std::string& path, const NamedTensors& tensors, const NpzOptions& options = {});

/// Reads a safetensors file. `metadata`, if given, receives the file's.
NamedTensors load_safetensors(const std::string& path, std::map<std::string, std::string>* metadata = nullptr);

/// Writes a safetensors file. Names and metadata must be UTF-8.
void save_safetensors(const std::string& path, const NamedTensors& tensors, const Metadata& metadata = {});

}  // namespace tapeflow::io
#pragma GCC visibility pop
