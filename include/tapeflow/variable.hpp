// Variable, a tensor value that can be assigned to, such as a model's weights.
//
// See docs/guide/tensors.md for examples.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tapeflow/detail/anchor.hpp"
#include "tapeflow/operand.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// The options of a variable.
struct VariableOptions {
  std::string name = "Variable";  ///< The name in error messages, and of its node in a graph.
  /// Whether tapes watch it whenever it is read. Only a floating-point variable can be trainable.
  bool trainable = true;
};

/// A value that can be assigned to, with a fixed dtype and shape. It can be passed wherever a Tensor can. A Variable is
/// a handle, so its copies refer to the same variable.
///
/// It has its value from construction on, in a graph too, so there is no initializer to run. Several threads may read
/// it and assign to it at once.
class Variable {
 public:
  /// Makes an empty handle, which refers to no variable.
  Variable() = default;
  /// Makes a variable with the value, dtype and shape of a tensor or a number. A symbolic initial value is computed at
  /// once.
  explicit Variable(const Operand& initial_value, const VariableOptions& options = {});

  /// Whether the handle refers to a variable.
  bool defined() const { return handle_.defined(); }
  /// A number that identifies the variable. All handles to it have the same id.
  uint64_t id() const;
  /// The name from its options.
  std::string name() const;
  /// Whether tapes watch the variable whenever it is read.
  bool trainable() const;
  /// Freezes the variable, or makes it trainable. Optimizers do not change a frozen variable. Traced functions that
  /// used the variable are traced again on their next call.
  void set_trainable(bool trainable) const;

  /// The type of the elements.
  DType dtype() const;
  /// The size of each axis.
  Shape shape() const;
  /// The number of axes.
  int rank() const { return shape().rank(); }
  /// The number of elements.
  int64_t size() const { return shape().num_elements(); }

  /// Returns a snapshot of the current value, which later assignments do not change. Taking it copies nothing.
  Tensor value() const;
  /// Converts to `value()`.
  operator Tensor() const { return value(); }

  /// Returns the only element of the current value, as `Tensor::item` does.
  template <Number T>
  T item() const {
    return value().item<T>();
  }
  /// Returns the elements of the current value, as `Tensor::to_vector` does.
  template <Number T>
  std::vector<T> to_vector() const {
    return value().to_vector<T>();
  }
  /// Indexes the current value, as a Tensor is indexed. To write to a part of a variable, use `assign_slice`.
  template <class... Indices>
  Tensor operator()(const Indices&... indices) const {
    return value()(indices...);
  }

  /// Replaces the value, and returns the new one. Throws unless `value` has the variable's dtype and shape. No gradient
  /// passes through an assignment.
  ///
  /// It works in place unless a snapshot of the old value is alive. In a Graph, the assignment happens when its result
  /// is run.
  Tensor assign(Operand value) const;
  /// Adds `delta` to the value, and returns the new one. The rules of `assign` apply.
  Tensor assign_add(Operand delta) const;
  /// Subtracts `delta` from the value, and returns the new one. The rules of `assign` apply.
  Tensor assign_sub(Operand delta) const;
  /// The same as `assign_add` and `assign_sub`.
  const Variable& operator+=(Operand delta) const;
  const Variable& operator-=(Operand delta) const;

 private:
  friend struct VariableAccess;
  friend struct detail::AnchorAccess;

  Tensor handle_;
  Tensor reference_;  // A RefVariable's symbolic tensor. It is an empty handle in a plain Variable.
  detail::Anchor anchor_;
};

/// A list of variables.
using Variables = std::vector<Variable>;

/// A parameter type for what a gradient is taken with respect to: a Tensor or a Variable.
class Source {
 public:
  /// Converts from a Tensor or a Variable.
  Source(Tensor tensor) : target_(std::move(tensor)) {}
  Source(const Variable& variable);

 private:
  friend struct VariableAccess;
  Tensor target_;
};

/// A list of sources: `{x, w}`, a `Tensors` or a `Variables`.
class Sources : public std::vector<Source> {
 public:
  /// Makes an empty list, or a list of the given tensors and variables.
  Sources() = default;
  Sources(std::initializer_list<Source> sources);
  Sources(const Tensors& tensors);
  Sources(const Variables& variables);
};

}  // namespace tapeflow
#pragma GCC visibility pop
