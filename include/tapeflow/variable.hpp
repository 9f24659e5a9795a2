// Tensors that can change.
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
  bool trainable = true;          ///< Whether tapes watch it when it is read. Only floating variables can be.
};

/// A shared handle to a value of fixed dtype and shape, which can be replaced. It goes wherever a Tensor does.
/// It owns its value from construction, in either mode, and may be read and assigned from several threads.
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
  /// Changes that. Traced functions that used the variable trace again.
  void set_trainable(bool trainable) const;

  /// As for a Tensor.
  DType dtype() const;
  Shape shape() const;
  int rank() const { return shape().rank(); }
  int64_t size() const { return shape().num_elements(); }

  /// A snapshot, which later assignments leave alone. It costs no copy.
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

  /// Replaces the value, or adds or subtracts one of the same dtype and shape, in place unless a snapshot is alive.
  /// Gives the new value; in a Graph, running that does the assignment.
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
  Tensor reference_;  // Only a RefVariable has one.
  detail::Anchor anchor_;
};

/// A list of variables.
using Variables = std::vector<Variable>;

/// What a gradient is taken with respect to: a Tensor or a Variable.
class Source {
 public:
  /// From either.
  Source(Tensor tensor) : target_(std::move(tensor)) {}
  Source(const Variable& variable);

 private:
  friend struct VariableAccess;
  Tensor target_;
};

/// A list of sources: `{x, w}`, a `Tensors` or a `Variables`.
class Sources : public std::vector<Source> {
 public:
  /// From nothing, or from any of those.
  Sources() = default;
  Sources(std::initializer_list<Source> sources);
  Sources(const Tensors& tensors);
  Sources(const Variables& variables);
};

}  // namespace tapeflow
#pragma GCC visibility pop
