// Variables, whose values can change, and the sources that gradients are taken with respect to.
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
  std::string name = "Variable";  ///< For errors, and for its node in a graph.
  bool trainable = true;          ///< Whether tapes watch it when it is read. Only a floating variable is trainable.
};

/// A shared handle to a value that can be assigned to, and whose dtype and shape are fixed. It can be passed wherever a
/// Tensor can. It has its value from construction on, in a graph as well as eagerly, so there is no initializer to run.
/// Several threads may read it and assign to it at once.
class Variable {
 public:
  /// An empty handle.
  Variable() = default;
  /// A new variable. A symbolic initial value is computed at once.
  explicit Variable(const Operand& initial_value, const VariableOptions& options = {});

  /// Whether the handle refers to a variable.
  bool defined() const { return handle_.defined(); }
  /// A number that all handles to this variable share, and no other has.
  uint64_t id() const;
  /// The name that it was given.
  std::string name() const;
  /// Whether tapes watch it when it is read.
  bool trainable() const;
  /// Sets whether it is trainable. Traced functions that used the variable are traced again on their next call.
  void set_trainable(bool trainable) const;

  /// The dtype, shape, rank and number of elements of its value.
  DType dtype() const;
  Shape shape() const;
  int rank() const { return shape().rank(); }
  int64_t size() const { return shape().num_elements(); }

  /// A snapshot of the value, which later assignments do not change. Taking it copies nothing.
  Tensor value() const;
  operator Tensor() const { return value(); }

  /// The present value on the host, as from a Tensor.
  template <Number T>
  T item() const {
    return value().item<T>();
  }
  template <Number T>
  std::vector<T> to_vector() const {
    return value().to_vector<T>();
  }
  /// Indexes a snapshot.
  template <class... Indices>
  Tensor operator()(const Indices&... indices) const {
    return value()(indices...);
  }

  /// Replaces the value by a tensor of the same dtype and shape, or adds or subtracts such a tensor. It works in place
  /// unless a snapshot is alive. Gives the new value; in a Graph, the assignment happens when that result is run.
  Tensor assign(Operand value) const;
  Tensor assign_add(Operand delta) const;
  Tensor assign_sub(Operand delta) const;
  /// `assign_add` and `assign_sub`.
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

/// What a gradient is taken with respect to: a Tensor or a Variable.
class Source {
 public:
  /// From a Tensor or a Variable.
  Source(Tensor tensor) : target_(std::move(tensor)) {}
  Source(const Variable& variable);

 private:
  friend struct VariableAccess;
  Tensor target_;
};

/// A list of sources: `{x, w}`, a `Tensors` or a `Variables`.
class Sources : public std::vector<Source> {
 public:
  /// An empty list, or a list of the given tensors and variables.
  Sources() = default;
  Sources(std::initializer_list<Source> sources);
  Sources(const Tensors& tensors);
  Sources(const Variables& variables);
};

}  // namespace tapeflow
#pragma GCC visibility pop
