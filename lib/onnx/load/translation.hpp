// How an ONNX op becomes calls of tapeflow's functions. The files in ops/ have a table of rows for each family.
#pragma once

#include <functional>
#include <limits>
#include <span>
#include <string_view>

#include "lib/core/errors/fail.hpp"
#include "lib/onnx/load/attributes.hpp"
#include "lib/onnx/load/layout.hpp"

namespace tapeflow::onnx {

class Interpreter;
struct Node;

/// One run of a node, eager or traced.
class Call {
 public:
  Call(Interpreter& interpreter, const Node& node, Values inputs)
      : interpreter_(interpreter), node_(node), inputs_(std::move(inputs)) {}

  const Values& inputs() const { return inputs_; }
  /// An input, which is undefined if the node leaves it out.
  const Value& operator[](size_t input) const;
  bool has(size_t input) const { return (*this)[input].defined(); }
  /// An input with its axes in the model's order.
  Tensor tensor(size_t input) const { return (*this)[input].tensor(); }

  /// How many outputs the node lists, and whether anything uses one of them.
  size_t num_outputs() const;
  bool wants(size_t output) const;

  /// Whether the module is in training mode.
  bool training() const;
  /// Whether all of the node's weights are frozen, or all of the model's if the node has none.
  bool is_frozen() const;
  /// Assigns to the state variable that is this input. Returns the new value, and does nothing else if the input is no
  /// state.
  Tensor update_state(size_t input, const Tensor& tensor) const;

  /// Runs a graph among the node's attributes.
  Values run(const Graph& body, const Values& inputs) const;

 private:
  Interpreter& interpreter_;
  const Node& node_;
  Values inputs_;
};

/// Returns a node's outputs. It may leave out, or leave undefined, those that the call does not want.
using Translation = std::function<Values(const Call&)>;

/// How many inputs an op takes. The first `least` may not be left out.
struct Arity {
  static constexpr size_t kAny = std::numeric_limits<size_t>::max();

  constexpr Arity(size_t exactly) : least(exactly), most(exactly) {}
  constexpr Arity(size_t at_least, size_t at_most) : least(at_least), most(at_most) {}

  size_t least;
  size_t most;
};

enum class Kind : uint8_t {
  pure,         ///< If its inputs are constant, it runs at once and its outputs are constant.
  moves_first,  ///< It is pure, and only moves the elements of its first input, so it keeps known extents known.
  moves_all,    ///< The same for all of its inputs.
  impure,       ///< It draws random numbers, follows the training mode, or runs a graph.
};

/// An op. `prepare` runs when the model is loaded. It must read every attribute that it supports, and throws for a
/// value that it does not, with a message as short as "mode = 'cubic'".
struct Row {
  std::string_view op;
  Arity inputs;
  Translation (*prepare)(Attributes& attributes);
  size_t most_outputs = 1;
  Kind kind = Kind::pure;
};

using Rows = std::span<const Row>;

/// For an op with no attributes: `{"Size", 1, plain<size_of_input>}`.
template <auto kTranslation>
Translation plain(Attributes& /*attributes*/) {
  return kTranslation;
}

/// The translation of an op that gives its input.
inline Values same_value(const Call& call) { return call[0]; }

/// The integers that older opsets give as an attribute, and those from `since` on as an input.
class IntegersArgument {
 public:
  IntegersArgument(Attributes& attributes, const std::string& name, size_t input, int since);

  bool is_given(const Call& call) const;
  /// An undefined value if they are not given.
  Value operator()(const Call& call) const;

 private:
  size_t input_;
  bool is_input_;
  Value attribute_;
};

/// Null for an op that tapeflow lacks.
const Row* find_row(std::string_view op);

Rows attention_rows();
Rows control_rows();
Rows convolution_rows();
Rows elementwise_rows();
Rows indexing_rows();
Rows loss_rows();
Rows normalization_rows();
Rows pooling_rows();
Rows product_rows();
Rows random_rows();
Rows recurrent_rows();
Rows reduction_rows();
Rows resize_rows();
Rows sampling_rows();
Rows sequence_rows();
Rows shape_rows();
Rows signal_rows();
Rows slicing_rows();
Rows suppression_rows();

}  // namespace tapeflow::onnx
