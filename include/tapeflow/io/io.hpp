// Loading and saving tensors in NumPy's npy and npz formats, safetensors and IDX.
//
// io/csv.hpp reads tables. See docs/guide/files.md for examples.
//
// Every loader returns concrete tensors, even while a graph is being built, and throws for a file that is missing or
// damaged. Element types that a Tensor lacks are widened: half and bfloat16 to float32; int8, int16 and uint16 to
// int32; uint32 and uint64 to int64.
//
// Every save is atomic and durable. After a failure, a kill or a power cut, the path holds either the previous file or
// the whole new one. The new file has the owner, group, mode and ACL of the one that it replaces.
#pragma once

// Each format is one source file in lib/io/. The smallest, idx.cpp, lists the steps for adding another.

#include <map>
#include <string>

#include "tapeflow/io/name_map.hpp"
#include "tapeflow/tensor.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::io {

/// Tensors by name.
using NamedTensors = NameMap<Tensor>;

/// The string keys and values that a safetensors file holds beside its tensors.
using Metadata = NameMap<std::string>;

/// The options of the loaders whose files may be compressed.
struct UnpackOptions {
  /// A guard against decompression bombs. The loader throws if a file unpacks to more than 256 MiB and also to more
  /// than this many times its own size.
  double max_expansion = 100;
};

/// The options of `save_npz`.
struct NpzOptions {
  bool compressed = false;  ///< Whether to compress, as `numpy.savez_compressed` does.
};

/// Reads an IDX file, the format of MNIST, whether plain or gzipped.
Tensor load_idx(const std::string& path, const UnpackOptions& options = {});

/// Reads a NumPy .npy file, in C or Fortran order and either endianness. Throws for pickled objects and records.
Tensor load_npy(const std::string& path);

/// Writes a NumPy .npy file. Unlike `numpy.save`, it adds no suffix to the path.
void save_npy(const std::string& path, const Tensor& tensor);

/// Reads the arrays of a NumPy .npz archive, whether compressed or not.
NamedTensors load_npz(const std::string& path, const UnpackOptions& options = {});

/// Writes a NumPy .npz archive. Names must be UTF-8.
void save_npz(const std::string& path, const NamedTensors& tensors, const NpzOptions& options = {});

/// Reads a safetensors file. If `metadata` is not null, it receives the file's metadata.
NamedTensors load_safetensors(const std::string& path, std::map<std::string, std::string>* metadata = nullptr);

/// Writes a safetensors file. Names and metadata must be UTF-8.
void save_safetensors(const std::string& path, const NamedTensors& tensors, const Metadata& metadata = {});

}  // namespace tapeflow::io
#pragma GCC visibility pop
