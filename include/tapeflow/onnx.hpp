// Loading and saving ONNX models.
//
// Link the library tapeflow-onnx. See docs/guide/loading_onnx.md and docs/guide/saving_onnx.md for examples, and
// docs/reference/onnx.md for what is supported.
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
  std::string name;                 ///< Its name in the file.
  std::optional<DType> dtype = {};  ///< Its dtype, with half precision shown as float32. Only an output can lack one.
  std::optional<Shape> shape = {};  ///< Its shape, with -1 for a size that may vary. It is absent if the rank may vary.
  std::vector<std::string> symbols = {};  ///< For each axis the name of its size, such as "batch", or "".
};

/// Formats the dtype and the shape, as in "float32['batch', 3, 224, 224]".
std::string to_string(const OnnxPort& port);
/// Writes `to_string(port)`.
std::ostream& operator<<(std::ostream& out, const OnnxPort& port);

/// The options of `load_onnx`.
struct OnnxLoadOptions {
  /// The names of values to return in place of the model's own outputs, such as the features before its last layer.
  /// Only the nodes that they need are loaded.
  std::vector<std::string> outputs = {};
  /// The names of initializers to load as trainable weights although they look like constants, as a learned scalar
  /// does.
  std::vector<std::string> weights = {};
};

/// A model that `load_onnx` has loaded. It is a Module, and so can be trained, saved and cloned. Its weights are
/// variables with the names that they have in the file, except that a "/" becomes a ".". It starts in evaluation mode.
class OnnxModel : public nn::Cloneable<OnnxModel> {
 public:
  /// Takes a tensor for each of `input_names()`, and returns all outputs. A model with one input can also be called as
  /// `model(x)`, which returns its first output.
  Tensors run(const Tensors& inputs) const;
  /// Like `run`, with the inputs and the outputs by name.
  NamedTensors run_named(const NamedTensors& inputs) const;

  /// Describes the inputs, in order. An initializer that the file also lists as an input is not among them.
  std::vector<OnnxPort> inputs() const;
  /// Describes the outputs, in order.
  std::vector<OnnxPort> outputs() const;
  /// The names of the inputs, in order.
  std::vector<std::string> input_names() const;
  /// The names of the outputs, in order.
  std::vector<std::string> output_names() const;

  /// How many nodes of each op the model runs. They are counted after functions are inlined, and after groups of nodes
  /// that spell out one layer are fused.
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

/// Reads an ONNX model of opset 7 to 27. If it has ops or attributes that tapeflow lacks, it throws one Error that
/// lists them all.
OnnxModel load_onnx(const std::string& path, const OnnxLoadOptions& options = {});

/// The options of `save_onnx`.
struct OnnxSaveOptions {
  /// A name for each tensor that the function returns. The default is "output", or "output_0", "output_1" and so on for
  /// several.
  std::vector<std::string> output_names = {};
  /// For some inputs and outputs, a name for each axis, as in `{{"ids", {"batch", "length"}}}`. Axes with the same name
  /// must have equal sizes in every run. Any other unknown size gets a name of its own.
  std::map<std::string, std::vector<std::string>> symbols = {};
  /// When saving a function, the module that it calls. The weights are then named by their paths in that module.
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

/// Traces `f` for the given inputs, and writes it as an ONNX model of opset 20. A size of -1 in an input's shape may
/// differ between runs. The variables that `f` reads become the model's weights. If some ops cannot be written as ONNX,
/// it throws an Error that lists them.
///
/// `f` is a function that takes a tensor for each input, or all of them as one Tensors. It can also be a module, which
/// is traced in evaluation mode.
///
///     tf::io::save_onnx("model.onnx", model, {{"x", tf::float32, {-1, 784}}});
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

/// Writes a loaded model with its current weights. Its inputs, outputs and weights keep their names.
void save_onnx(const std::string& path, const OnnxModel& model, const OnnxSaveOptions& options = {});

}  // namespace tapeflow::io
#pragma GCC visibility pop
