// Small ONNX files for tests. They are written in protobuf's wire format here, and so not by the library's own schema.
#pragma once

#include <map>
#include <string>
#include <variant>
#include <vector>

#include "tapeflow/onnx.hpp"
#include "test/support/expect.hpp"

using Ints = std::vector<int64_t>;
using Floats = std::vector<float>;
using Names = std::vector<std::string>;

/// A field of a message: an integer, or bytes such as another message.
std::string field(int number, int64_t value);
std::string field(int number, const std::string& bytes);

/// The fields of a TensorProto, without its name.
std::string tensor_fields(const tf::Tensor& tensor);

class GraphFile;

/// In a function, an attribute that stands for the caller's attribute of this name.
struct CallersAttribute {
  std::string name;
};

/// An attribute's value.
struct Setting {
  Setting(int number) : Setting(int64_t{number}) {}
  Setting(int64_t number);
  Setting(double number);
  Setting(const char* text);
  Setting(const Ints& numbers);
  Setting(const Floats& numbers);
  Setting(const Names& texts);
  Setting(const tf::Tensor& tensor);
  Setting(const GraphFile& graph);
  Setting(const CallersAttribute& attribute);

  std::string fields;
};

using Settings = std::map<std::string, Setting>;

/// The fields of a NodeProto. An op such as "local.Scale" is in the domain before its dot.
std::string node_fields(const std::string& op, const Names& inputs, const Names& outputs,
                        const Settings& settings = {});

/// A graph. Each function adds to it, and gives it back.
class GraphFile {
 public:
  /// An extent of -1 gets the symbol "n".
  GraphFile& input(const std::string& name, tf::DType dtype, const tf::Shape& shape);
  GraphFile& initializer(const std::string& name, const tf::Tensor& tensor);
  /// A Constant node.
  GraphFile& constant(const std::string& name, const tf::Tensor& tensor);
  GraphFile& node(const std::string& op, const Names& inputs, const Names& outputs, const Settings& settings = {});
  /// With no declared type.
  GraphFile& output(const std::string& name);
  GraphFile& add(const std::string& more_fields);

  const std::string& fields() const { return fields_; }
  /// The bytes of a model with this graph.
  std::string model(int opset = 23) const;
  tf::io::OnnxModel load(int opset = 23, const tf::io::OnnxLoadOptions& options = {}) const;

 private:
  std::string fields_;
};

/// Loads a model from the bytes of its file.
tf::io::OnnxModel load_bytes(const std::string& bytes, const tf::io::OnnxLoadOptions& options = {});

/// Runs a model eagerly and gives its outputs, having checked that a trace for these shapes gives the same, and so does
/// one for inputs whose first extents are unknown.
tf::Tensors run_in_all_modes(const tf::io::OnnxModel& model, const tf::Tensors& inputs);

struct OpOptions {
  int opset = 23;
  int num_outputs = 1;
  int num_fed = 1;  ///< How many of the first inputs are the model's. The others are its constants.
};

/// A model of one node. An empty handle leaves an input out.
tf::io::OnnxModel model_of_op(const std::string& op, const tf::Tensors& inputs, const Settings& settings = {},
                              const OpOptions& options = {});

/// Runs such a model in all modes. It also checks that the order in which the fed inputs' axes are stored changes
/// nothing.
tf::Tensors run_op(const std::string& op, const tf::Tensors& inputs, const Settings& settings = {},
                   const OpOptions& options = {});
