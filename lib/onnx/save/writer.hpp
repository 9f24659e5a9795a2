// Writing the nodes, constants and declarations of an ONNX graph and of the graphs inside it.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "lib/onnx/save/value.hpp"
#include "tapeflow/extend/attr.hpp"

namespace tapeflow::onnx {
namespace schema {
class Tensor;
}

namespace save {

using Names = std::vector<std::string>;
using Ints = std::vector<int64_t>;

/// The elements of a concrete tensor as they are in memory, which is also how ONNX stores them.
std::string_view bytes_of(const Tensor& tensor);

class Writer {
 public:
  /// Writes the contents of the graph that an attribute holds.
  struct InnerGraph {
    std::string_view attribute;
    std::function<void()> write;
  };

  /// A large tensor of the file, whose elements are still to be stored.
  struct Unstored {
    schema::Tensor* place;
    Tensor elements;
  };

  explicit Writer(schema::Graph& main);

  /// Reserves a name, which is `wanted` unless that is taken.
  std::string claim(const std::string& wanted);

  /// The name of the current graph, which no other has.
  const std::string& graph_name() const;

  /// These add a node to the current graph, and give the names of its outputs.
  std::string add(std::string_view op, const Names& inputs, const Attrs& attrs = {});
  Names add_with_outputs(std::string_view op, const Names& inputs, size_t num_outputs, const Attrs& attrs = {});
  Names add_with_graphs(std::string_view op, const Names& inputs, size_t num_outputs,
                        const std::vector<InnerGraph>& graphs);

  /// These give the name of a small constant.
  std::string constant(const Tensor& elements);
  std::string scalar(double number, DType dtype);
  std::string ints(const Ints& numbers);

  Value named(const std::string& name, DType dtype, const Shape& shape, const Layout& layout) const;
  Value constant_value(const Tensor& elements);
  /// `name` must have been claimed.
  Value variable(const std::string& name, const Tensor& elements, bool is_state) const;

  /// The name of a tensor that has these axes of `value`, in this order. Those left out must have extent 1.
  std::string arranged(const Value& value, const Layout& layout);
  std::string plain(const Value& value) { return arranged(value, plain_layout(value.rank())); }
  /// Like `arranged`, but a variable that no op has used yet is itself stored in that order.
  std::string arranged_as_filter(Value value, const Layout& layout);

  /// Notes that the last node, which gives `value`, is a Conv or a Gemm without a bias.
  void allow_bias(const Value& value) const;
  /// `value` plus a bias for its last axis, if the node that gives the value can add that. Otherwise an empty string.
  std::string with_bias(const Value& value, const Value& bias);

  /// These declare an input or an output of the current graph, whose name must have been claimed. An unknown extent
  /// gets its axis's entry of `symbols`, if there is one.
  Value add_input(const std::string& name, DType dtype, const Shape& shape, const Names& symbols = {});
  void add_output(const std::string& name, const Value& value, const Names& symbols = {});
  /// Declares the shape of a value in plain layout, where ONNX could not infer it.
  void declare(const Value& value);

  /// Drops the nodes that no output needs.
  std::vector<Unstored> finish();

 private:
  /// A graph that is being written.
  struct Scope {
    schema::Graph* graph;
    std::map<std::string, std::string> constants = {};  // Their names, by their dtype, shape and bytes.
  };

  Scope& scope_of(const schema::Graph* graph);
  schema::Node& add_node(Scope& scope, std::string_view op, const Names& inputs, size_t num_outputs,
                         const Attrs& attrs);
  std::string constant_in(Scope& scope, const Tensor& elements);
  void store(Stored& stored, const Layout& order);
  std::string write_copy(const Stored& stored, const Layout& sources);
  void prune(schema::Graph& graph, std::set<std::string>& needed) const;

  std::vector<Scope> scopes_;               // The main graph is the first, and the current one is the last.
  std::map<std::string, int> next_suffix_;  // Has an entry for each name that is taken.
  std::map<std::string, const schema::Graph*> computed_in_;  // For the outputs of nodes, until they are renamed.
  std::map<std::string, std::string> new_names_;             // For those that became outputs of their graph.
  std::map<std::string, Value> large_constants_;             // By their dtype, shape and address.
  std::map<std::string, Tensor> unstored_;  // The elements of the initializers and the large constants.
};

}  // namespace save
}  // namespace tapeflow::onnx
