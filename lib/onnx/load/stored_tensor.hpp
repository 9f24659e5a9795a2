// Reading the tensors of a model, from its own file or from files beside it.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "tapeflow/tensor.hpp"

namespace tapeflow::onnx {

namespace schema {
class Tensor;
}

/// The dtype in which tapeflow computes for an element type: the same, or float32 for a half. Throws if there is none.
DType computed_dtype(int64_t element_type);

class TensorReader {
 public:
  explicit TensorReader(std::string model_path) : model_path_(std::move(model_path)) {}

  /// Returns a concrete tensor. It allocates only once it has seen that the file holds all of the elements.
  Tensor read(const schema::Tensor& stored);

 private:
  std::string read_external(const schema::Tensor& stored, uint64_t bytes);

  std::string model_path_;
  std::map<std::string, uint64_t> bytes_read_;  // From each external file.
};

}  // namespace tapeflow::onnx
