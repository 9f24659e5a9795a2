// A list of steps over values of known dtypes and shapes. The passes rewrite it, and a plan is made from it.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lib/core/errors/origin.hpp"
#include "lib/core/tensor_impl.hpp"
#include "lib/plan/scalar/backend.hpp"
#include "tapeflow/extend/op_def.hpp"

namespace tapeflow {

struct FusedConvolution;
struct InlineCode;
struct LoopBody;
struct MatrixProduct;

/// An index into `Program::values`.
using ValueId = int;
inline constexpr ValueId kNoValue = -1;

/// Stands for "none" where the position of a step is expected.
inline constexpr int kNoStep = -1;

/// Where a step comes from, for errors and the profiler. A step that replaces several takes that of one of them.
struct Provenance {
  const Origin* origin = nullptr;  // The user's source line, or null. It is not owned, and must outlive the step.
  bool backward = false;           // Whether the step is part of a gradient.
};

/// One instruction of a program.
struct Step {
  enum class Kind {
    kernel,   // A kernel that is prepared once and then run on buffers.
    alias,    // The output shares the storage of the first input, or a part of that storage.
    tensors,  // Checked and run on whole tensors each time, because its shapes depend on data or its op has no kernel.
  };

  /// The positions of an output and an input that may be the same memory.
  struct InPlacePair {
    int output;
    int input;
    bool operator==(const InPlacePair&) const = default;
  };

  const OpDef* op = nullptr;  // Null once a pass has removed the step.
  Kind kind = Kind::kernel;
  std::vector<ValueId> inputs = {};
  std::vector<ValueId> outputs = {};
  std::vector<Attr> attrs = {};
  Provenance provenance = {};
  bool has_effects = false;
  size_t alias_offset = 0;  // For an alias: how many bytes into its input the output starts.

  // A pass may give a step a kernel of its own making. `op` then only names the step in errors, and the members below
  // describe that kernel.
  std::shared_ptr<const Kernel> fused_kernel = {};
  std::vector<InPlacePair> in_place = {};
  std::shared_ptr<const MatrixProduct> product = {};         // Null unless the kernel is a matrix product.
  std::shared_ptr<const FusedConvolution> convolution = {};  // Null unless it is a convolution.
  std::string label = {};                                    // The name for the profiler, if it is not the op's.

  // Whether the kernel runs a plan of steps that it stands for. Errors and the profiler then show only those.
  bool runs_own_steps = false;
  // For a loop that runs a plan a known number of times.
  std::shared_ptr<const LoopBody> loop_body = {};

  // For a step that is a small program: its code, which becomes its kernel or is inlined into a larger small program.
  std::shared_ptr<const InlineCode> inline_code = {};
  bool is_rolled = false;  // Whether it has too many elements for a small program to unroll it.

  // For a loop or a branch of Kind::tensors: what runs in place of the op.
  std::function<Tensors(const Tensors&)> run_on_tensors = {};

  std::string_view name() const { return label.empty() ? op->name() : label; }
  bool changes_state() const { return has_effects && !op->has(Trait::read_only); }
  /// Whether the step runs its op's own kernel.
  bool is_plain_kernel() const {
    return op != nullptr && kind == Kind::kernel && fused_kernel == nullptr && inline_code == nullptr;
  }
  bool is(const OpDef& pattern) const { return op == &pattern && is_plain_kernel(); }
};

/// A symbolic tensor of no graph, which has only a dtype, a shape and a role.
Tensor program_value(DType dtype, const Shape& shape, Role role = Role::value);

/// Each value is a constant, an argument, or the output of exactly one step.
struct Program {
  /// A constant is its concrete tensor. Any other value is a symbolic tensor that has only a dtype, shape and role.
  Tensors values = {};
  std::vector<Step> steps = {};  // In the order in which they run.
  std::vector<ValueId> arguments = {};
  std::vector<ValueId> results = {};
  /// For the body of a loop: the arguments that are the same in every iteration.
  std::vector<ValueId> invariant_arguments = {};
  /// Whether it works on one slice of a batch, and so is not sliced again.
  bool is_slice = false;
  /// While the program holds these, other programs can find its computed constants. See constant_recipe.hpp.
  std::vector<std::shared_ptr<const void>> shared = {};
  BackendPointer backend = std::make_shared<Backend>(Backend::Kind::interpreter);

  ValueId add_constant(Tensor tensor);
  ValueId add_value(DType dtype, const Shape& shape, Role role = Role::value);
  /// Changes the shape of a value that is not a constant.
  void set_shape(ValueId value, const Shape& shape);

  bool is_constant(ValueId value) const { return !impl(values[value]).symbolic; }
  const Shape& shape(ValueId value) const { return impl(values[value]).shape; }
  DType dtype(ValueId value) const { return impl(values[value]).dtype; }
  int64_t size(ValueId value) const { return impl(values[value]).size; }
  size_t bytes(ValueId value) const { return impl(values[value]).bytes(); }
  std::vector<Input> inputs_of(const Step& step) const;

  /// A program of some of the steps, with values of its own. A constant that is among the `inputs` becomes an argument.
  Program excerpt(std::span<const Step* const> chosen, std::span<const ValueId> inputs,
                  std::span<const ValueId> outputs) const;

  using StepTest = std::function<bool(const Step&)>;
  /// Makes the arguments from that position on the invariant ones.
  void mark_invariant_from(size_t first);
  /// For each value, whether it is a constant or an invariant argument, or is computed from those alone, by steps that
  /// have no effects and that pass `may_hoist` if it is given.
  std::vector<bool> find_invariant_values(const StepTest& may_hoist = {}) const;
  /// Moves the invariant steps to a new program, whose results become further arguments of this one.
  Program hoist_invariant_steps(const StepTest& may_hoist = {});

  /// Prepares the kernel of a step of Kind::kernel.
  Kernel kernel_of(const Step& step) const;

  /// Drops the steps that a pass has removed, and those that change no state and whose outputs are not used.
  void remove_dead_steps();
};

/// For the output of an alias, the value whose memory it shares. For any other value, the value itself.
std::vector<ValueId> find_alias_owners(const Program& program);

/// Which steps use each value. It does not follow later changes to the program.
struct ValueUses {
  explicit ValueUses(const Program& program);

  std::vector<int> count;      // Being a result counts as one use.
  std::vector<int> last_user;  // The position of a step, the number of steps for a result, or kNoStep.
};

}  // namespace tapeflow
