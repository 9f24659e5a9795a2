// A graph specialised for one run: the form on which the passes work.
#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "lib/core/tensor_impl.hpp"
#include "tapeflow/extend/op_def.hpp"

namespace tapeflow {

struct Product;
using ValueId = int;

struct Step {
  enum class Kind {
    kernel,   // Prepared once, and run on buffers.
    alias,    // Its output is its first input's storage, or a part of that.
    tensors,  // Checked and run on whole tensors each time: its shapes depend on data, or its op has no kernel.
  };

  const OpDef* op = nullptr;  // Null once a pass has removed the step.
  Kind kind = Kind::kernel;
  std::vector<ValueId> inputs = {};
  std::vector<ValueId> outputs = {};
  std::vector<Attr> attrs = {};
  int node = -1;  // The graph node to name in errors.
  bool has_effects = false;
  /// The kernel of a step that a pass made. Other steps get their op's.
  std::shared_ptr<const Kernel> fused = {};
  /// For such a step: pairs of an output and an input, by position, that may be the same memory.
  std::vector<std::pair<int, int>> in_place = {};

  std::shared_ptr<const Product> product = {};  // What such a step computes, if it is a matrix product.
  std::string label = {};                       // What the profiler calls such a step.
  size_t offset = 0;                            // For an alias, the bytes from the start of its input.

  std::string_view name() const { return label.empty() ? op->name() : label; }
  bool changes_state() const { return has_effects && !op->has(Trait::read_only); }
  bool is(const OpDef& pattern) const { return op == &pattern && is_plain_kernel(); }
  bool is_plain_kernel() const { return op != nullptr && kind == Kind::kernel && fused == nullptr; }
};

struct Program {
  /// A constant is its concrete tensor. Any other value is a symbolic stand-in with its dtype, shape and role.
  Tensors values;
  std::vector<Step> steps;  // In the order in which they run.
  std::vector<ValueId> arguments;
  std::vector<ValueId> results;

  ValueId add_constant(Tensor tensor);
  ValueId add_value(DType dtype, const Shape& shape, Role role = Role::value);
  bool is_constant(ValueId value) const { return !impl(values[value]).symbolic; }
  const Shape& shape(ValueId value) const { return impl(values[value]).shape; }
  DType dtype(ValueId value) const { return impl(values[value]).dtype; }
  int64_t size(ValueId value) const { return impl(values[value]).size; }
  std::vector<Input> inputs_of(const Step& step) const;

  /// Prepares the kernel of a step of that kind.
  Kernel kernel_of(const Step& step) const;

  /// Drops the steps that were removed, and those that change nothing and whose outputs nobody uses.
  void remove_dead_steps();
};

/// Who makes and who uses each value, as they were when it was built.
struct DataFlow {
  explicit DataFlow(const Program& program);

  std::vector<int> producer;   // A step's position, or -1.
  std::vector<int> uses;       // A result counts as one.
  std::vector<int> last_user;  // A step's position, the number of steps for a result, or -1.
};

}  // namespace tapeflow
