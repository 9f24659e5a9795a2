// Loading and saving tensors in the formats of other programs: IDX, npy, npz and safetensors. csv.hpp has tables.
//
// Every loader returns concrete tensors, even while a graph is being built. Element types that a Tensor lacks are
// widened: half and bfloat16 to float32; int8, int16 and uint16 to int32; uint32 and uint64 to int64.
//
// Every save is atomic and durable. After a failure, a kill or a power cut, the path holds either the previous file or
// the whole new one. The new file has the owner, group, mode and ACL of the one that it replaces.
//
// Each format is one source file in lib/io/. The smallest, idx.cpp, lists the steps for adding another.
#pragma once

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
  /// A file may unpack to 256 MiB, or to this many times its size if that is more. A file that exceeds both limits is
  /// refused as a decompression bomb.
  double max_expansion = 100;
};

/// The options of `save_npz`.
struct NpzOptions {
  bool compressed = false;  ///< Whether to deflate, as `numpy.savez_compressed` does.
};

/// Reads an IDX file, the format of MNIST, whether plain or gzipped.
Tensor load_idx(const std::string& path, const UnpackOptions& options = {});

/// Reads a NumPy array, in C or Fortran order and either endianness. Pickled objects and records are refused.
Tensor load_npy(const std::string& path);

/// Writes a NumPy array. Unlike `numpy.save`, it adds no suffix to the path.
void save_npy(const std::string& path, const Tensor& tensor);

/// Reads a NumPy archive, whether stored or deflated.
NamedTensors load_npz(const std::string& path, const UnpackOptions& options = {});

/// Writes a NumPy archive. Names must be UTF-8.
void save_npz(const std::string& path, const NamedTensors& tensors, const NpzOptions& options = {});

/// Reads a safetensors file. If `metadata` is not null, it receives the file's metadata.
NamedTensors load_safetensors(const std::string& path, std::map<std::string, std::string>* metadata = nullptr);

/// Writes a safetensors file. Names and metadata must be UTF-8.
void save_safetensors(const std::string& path, const NamedTensors& tensors, const Metadata& metadata = {});

}  // namespace tapeflow::io
#pragma GCC visibility pop
