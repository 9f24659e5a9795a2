// ONNX models, in and out. A program that includes this links tapeflow-onnx.
#pragma once

#include <cstdint>
#include <iosfwd>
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
std::ostream& operator<<(std::ostream& out, const OnnxPort& port);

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

/// The options of `save_onnx`.
struct OnnxSaveOptions {
  /// One for each tensor that is returned. The default is "output", or "output_0", "output_1" and so on for several.
  std::vector<std::string> output_names = {};
  /// For some inputs and outputs, a name for each axis, as in `{{"ids", {"batch", "length"}}}`. Axes with one name must
  /// have equal extents in every run. Any other unknown extent gets a name of its own.
  std::map<std::string, std::vector<std::string>> symbols = {};
  /// The module that a function calls, whose paths then name the weights.
  const nn::Module* module = nullptr;
  /// Whether the weights go into a second file, the path with ".data" added. Those of a model over 2 GiB always do.
  bool external_data = false;
};

}  // namespace tapeflow::io

namespace tapeflow::detail {

// `module` is what is being saved, if that is one. Without a `function` it is then called in its usual way.
void save_onnx(const std::string& path, const std::function<Tensors(const Tensors&)>& function,
               const nn::Module* module, const std::vector<io::InputSpec>& inputs, const io::OnnxSaveOptions& options);

template <class F>
concept AnyModule = std::derived_from<std::remove_cvref_t<F>, nn::Module>;

template <class F>
const nn::Module* as_module(const F& f) {
  if constexpr (AnyModule<F>) return &f;
  return nullptr;
}

}  // namespace tapeflow::detail

namespace tapeflow::io {

/// Traces `f`, and writes it as a model of opset 20. `f` takes a tensor for each input, or all as one Tensors, and an
/// extent of -1 may differ between runs. It can also be a module, which is traced out of training mode. The variables
/// that it reads become the model's weights. Throws an Error that lists the ops that cannot be written.
template <class F, size_t kNumInputs>
void save_onnx(const std::string& path, F&& f, const InputSpec (&inputs)[kNumInputs],
               const OnnxSaveOptions& options = {}) {
  std::function<Tensors(const Tensors&)> flat;
  if constexpr (!std::same_as<std::remove_cvref_t<F>, OnnxModel>) {
    if constexpr (detail::check_exportable<F, detail::ReturnedForInputs<F, kNumInputs>>()) {
      flat = [&](const Tensors& x) {
        return detail::exported_results(detail::call_with_inputs(f, x, std::make_index_sequence<kNumInputs>()));
      };
    }
  }
  detail::save_onnx(path, flat, detail::as_module(f), {inputs, inputs + kNumInputs}, options);
}

/// The same for inputs that are listed at run time. A function takes them as one Tensors.
template <class F, std::same_as<std::vector<InputSpec>> Inputs>
void save_onnx(const std::string& path, F&& f, const Inputs& inputs, const OnnxSaveOptions& options = {}) {
  std::function<Tensors(const Tensors&)> flat;
  if constexpr (!detail::AnyModule<F> || std::invocable<F&, const Tensors&>) {
    if constexpr (detail::check_exportable<F, detail::ResultOf<F, const Tensors&>>()) {
      flat = [&](const Tensors& x) { return detail::exported_results(detail::call_for_value(f, x)); };
    }
  }
  detail::save_onnx(path, flat, detail::as_module(f), inputs, options);
}

/// The same for a function with no inputs.
template <class F>
  requires(!detail::AnyModule<F>)
void save_onnx(const std::string& path, F&& f, detail::NoInputs /*inputs*/ = {}, const OnnxSaveOptions& options = {}) {
  if constexpr (detail::check_exportable<F, detail::ResultOf<F>>()) {
    const auto flat = [&](const Tensors&) { return detail::exported_results(detail::call_for_value(f)); };
    detail::save_onnx(path, flat, /*module=*/nullptr, {}, options);
  }
}

/// Writes a loaded model with its present weights. Its inputs, outputs and weights keep their names.
void save_onnx(const std::string& path, const OnnxModel& model, const OnnxSaveOptions& options = {});

}  // namespace tapeflow::io
#pragma GCC visibility pop
