// ONNX models, in and out. A program that includes this links tapeflow-onnx.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tapeflow/io/export_c.hpp"
#include "tapeflow/io/io.hpp"
#include "tapeflow/nn/module.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::onnx {
struct Model;
}

namespace tapeflow::io {

/// An input or an output of a model, as its file declares it.
struct OnnxPort {
  std::string name;                       ///< Its name in the file.
  std::optional<DType> dtype = {};        ///< Halves are float32 here. Only an output can lack a dtype.
  std::optional<Shape> shape = {};        ///< With -1 for an extent that may vary. It is absent if the rank may.
  std::vector<std::string> symbols = {};  ///< For each axis the name of its extent, such as "batch", or "".
};

/// As in "float32['batch', 3, 224, 224]".
std::string to_string(const OnnxPort& port);

/// The options of `load_onnx`.
struct OnnxLoadOptions {
  /// The values to give in place of the model's own outputs, such as the features before its last layer. Only what they
  /// need is loaded.
  std::vector<std::string> outputs = {};
  /// Initializers to make weights of, though they look like constants, as a learned scalar does.
  std::vector<std::string> weights = {};
};

/// A loaded model. Its weights are variables with the names that they have in the file, except that a "/" becomes a
/// ".". It starts out of training mode.
class OnnxModel : public nn::Cloneable<OnnxModel> {
 public:
  /// Gives all outputs, for one tensor for each of `input_names()`. A model with one input can also be called, and then
  /// gives its first output.
  Tensors run(const Tensors& inputs) const;
  /// The same, with the inputs and the outputs by name.
  NamedTensors run_named(const NamedTensors& inputs) const;

  /// The inputs and the outputs, in order. An initializer that the file also lists as an input is not among them.
  std::vector<OnnxPort> inputs() const;
  std::vector<OnnxPort> outputs() const;
  std::vector<std::string> input_names() const;
  std::vector<std::string> output_names() const;

  /// How many nodes of each op it runs, after functions are inlined and written-out layers are fused.
  std::map<std::string, int64_t> op_counts() const;

 protected:
  void list_parts(nn::Parts& parts) const override;
  Tensor forward(const Tensor& x) const override;
  OnnxModel rebuild() const override;

 private:
  friend OnnxModel load_onnx(const std::string& path, const OnnxLoadOptions& options);
  OnnxModel(std::shared_ptr<const onnx::Model> model, const Tensors& weights);
  const onnx::Model& model() const;

  std::shared_ptr<const onnx::Model> model_;
  Variables variables_;
};

/// Reads a model of opset 7 to 27. If it has ops or attributes that tapeflow lacks, one error lists them all.
OnnxModel load_onnx(const std::string& path, const OnnxLoadOptions& options = {});

}  // namespace tapeflow::io
#pragma GCC visibility pop
