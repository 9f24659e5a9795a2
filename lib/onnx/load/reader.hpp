// From the messages of a file to a Model: names become slots, and functions are inlined.
#pragma once

#include <string>
#include <vector>

#include "lib/onnx/load/model.hpp"
#include "lib/onnx/load/origins.hpp"
#include "lib/onnx/load/stored_tensor.hpp"

namespace tapeflow::onnx {

namespace schema {
class Model;
}

/// An initializer whose elements are not read yet. It points into the file's messages.
struct Initializer {
  Slot slot;
  const schema::Tensor* stored;
  std::string name;  ///< The stored one, unless several initializers share what is stored.
};

struct ReadModel {
  Model model;                            ///< Its nodes have no translations yet, and it has no weights.
  std::vector<Initializer> initializers;  ///< In the order of their slots.
  Origins origins;
  Texts input_problems;  ///< For each input, why tapeflow cannot take it, or an empty string.
};

/// If `outputs` names any values, they replace the model's own outputs. Throws if the model is malformed.
ReadModel read_model(const schema::Model& stored, TensorReader& tensors, const Texts& outputs);

}  // namespace tapeflow::onnx
