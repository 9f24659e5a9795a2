// The rules that write ops, and what they see of a call.
//
// A rule either writes ONNX nodes, or is a formula: it computes the op with simpler tapeflow ops, which are then traced
// and written in turn. Of an op's rules the first that applies is taken, and if none does, its decomposition.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lib/onnx/save/writer.hpp"
#include "tapeflow/extend/op_def.hpp"

namespace tapeflow::onnx::save {

class Translator;

using Formula = std::function<Tensors(const Tensors&)>;

/// Thrown for a call that cannot be written. The reason follows the op's name, as in "with an unknown axis".
struct Refusal {
  std::string reason;
};

class Call : public OpAttributes {
 public:
  /// `outputs` have only their dtypes and shapes.
  Call(Translator& translator, const OpAttributes& attributes, Values inputs, Values outputs);

  Writer& out() const;
  const Values& inputs() const { return inputs_; }
  const Value& input(int index) const { return inputs_[index]; }
  const Values& outputs() const { return outputs_; }
  const Value& output(int index = 0) const { return outputs_[index]; }
  /// The attributes as `execute_op` takes them.
  Attrs named_attrs() const;

  /// The values of an input that ONNX needs as an attribute. These refuse the call if they are unknown.
  Ints ints(int index) const;
  Layout axes(int index, int rank) const;
  int axis(int index, int rank) const { return axes(index, rank).at(0); }

  /// The name of an input in plain layout, and the same as int64.
  std::string plain(int index) const { return out().plain(input(index)); }
  std::string int64s(int index) const;

  /// An output, from the name of the tensor that holds it.
  Value result(const std::string& name) const { return result(name, plain_layout(output().rank())); }
  Value result(const std::string& name, const Layout& layout, int index = 0) const;

  /// Writes the ops of a formula, applied to `values`.
  Values compute(const Values& values, const Formula& formula) const;

 private:
  Translator& translator_;
  Values inputs_;
  Values outputs_;
};

/// The arguments of a formula.
struct Operands {
  const Tensor& operator[](size_t index) const { return all[index]; }
  template <class T>
  T attr(std::string_view name) const {
    return call.attr<T>(name);
  }

  const Call& call;
  const Tensors& all;
};

struct Rule {
  using Condition = bool (*)(const Call&);

  /// For an op that is an elementwise ONNX op with the same inputs.
  Rule(std::string_view name, const char* elementwise_op, Condition condition = nullptr);
  Rule(std::string_view name, Value (*writer)(const Call&), Condition condition = nullptr);
  Rule(std::string_view name, Values (*writer)(const Call&), Condition condition = nullptr);
  Rule(std::string_view name, Tensor (*formula)(const Operands&), Condition condition = nullptr);
  Rule(std::string_view name, Tensors (*formula)(const Operands&), Condition condition = nullptr);
  Rule(const Rule& other);
  ~Rule();

  std::string_view op;
  std::function<Values(const Call&)> write;
  Condition applies;  // Null if it always does.
};

using Rules = std::vector<Rule>;

Rules array_rules();
Rules elementwise_rules();
Rules indexing_rules();
Rules nn_rules();
Rules product_rules();
Rules random_rules();
Rules reduction_rules();
Rules window_rules();

/// The condition that the first input has one of these dtypes.
template <DType... kDTypes>
bool takes(const Call& call) {
  return ((call.input(0).dtype == kDTypes) || ...);
}

/// Writes an elementwise ONNX op, in the layout that its inputs are stored in.
Value elementwise(const Call& call, std::string_view op, const Values& inputs, const Attrs& attrs = {});

/// The formula that runs the same op with its bool, uint8 and int32 inputs as int64.
Tensors in_int64(const Operands& x);

// The rest is for formulas.

int from_front(int64_t axis, int rank);
/// An extent as an int64 scalar, which is a constant if it is known.
Tensor extent(const Tensor& x, int axis);
Tensors extents(const Tensor& x, int begin, int end);
/// Scalars as an int64 vector, and their product.
Tensor list_of(std::initializer_list<Tensors> parts);
Tensor product_of(const Tensors& scalars);
/// `x` with axes of extent 1 after its own, up to that rank.
Tensor with_trailing_axes(Tensor x, int rank);
/// The permutation that undoes another.
Layout inverse(const Layout& permutation);

}  // namespace tapeflow::onnx::save
