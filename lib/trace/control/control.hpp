// The base of the two ops that run traced functions: Loop (loop/loop.hpp) and Branch (branch/branch.hpp). The "feeds"
// of such a function are its parameters and captures, and its "fetches" are its results.
//
// Both are differentiated in the same way. The forward op also gives the values that its backward pass will read
// (saved_values.hpp). The gradient rule traces that backward pass (backward_pass.hpp) and runs it as another such op,
// so every order of derivative runs as plans.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "lib/graph/control_function.hpp"
#include "lib/trace/graph_function.hpp"

namespace tapeflow {

class RuleCall;

class Control : public ControlFunction, public std::enable_shared_from_this<Control> {
 public:
  Tensors call(const Tensors& inputs) const final;
  bool has_effects() const final;
  Flags needed_inputs(const Flags& used_outputs) const final;
  Tensors apply(const Tensors& inputs, const Flags& used_outputs, std::string_view name) const final;
  PreparedControl prepare(const Tensors& inputs, const Flags& used_outputs, const BackendPointer& backend) const final;

  /// Executes the op, and gives its outputs without those that are only saved for the gradient.
  Tensors results(const Tensors& inputs, std::string_view name) const;

  /// The dtypes and shapes of all outputs. The last `num_saved` are there only for the gradient.
  virtual const std::vector<TensorSpec>& output_specs() const = 0;
  virtual size_t num_saved() const = 0;
  virtual std::vector<FunctionPointer> functions() const = 0;
  /// A hash of what it does apart from its functions.
  virtual uint64_t settings_hash() const = 0;

  /// These compute the used outputs from concrete inputs. The second lets `check_numerics` see each op.
  virtual Tensors run(const Tensors& inputs, const Flags& used_outputs) const = 0;
  virtual Tensors run_op_by_op(const Tensors& inputs, const Flags& used_outputs) const = 0;

  virtual void differentiate(RuleCall& call) const = 0;

 protected:
  enum class Kind { loop, branch };
  explicit Control(Kind kind) : kind_(kind) {}

  virtual Flags find_needed_inputs(const Flags& used_outputs) const = 0;
  /// As `prepare`, where the shapes of all needed inputs are known.
  virtual PreparedControl prepare_for_shapes(const Tensors& inputs, const Flags& used_outputs,
                                             const BackendPointer& backend) const = 0;

 private:
  Kind kind_;
  mutable std::mutex mutex_;
  mutable std::map<Flags, Flags> needed_inputs_;  // Without this cache, nested loops would take exponential time.
};

/// Null unless these are the attributes of a Loop or a Branch.
inline const Control* control_of(std::span<const Attr> attrs) {
  return static_cast<const Control*>(control_function_of(attrs));
}

/// Whether `test` holds for a needed node of the function, or of a function nested in it at any depth.
bool any_node(const GraphFunction& function, const std::function<bool(const Node&)>& test);

/// The items whose flags are set.
template <class T>
std::vector<T> selected(const std::vector<T>& items, const Flags& flags) {
  std::vector<T> kept;
  for (size_t i = 0; i < items.size(); ++i) {
    if (flags[i]) kept.push_back(items[i]);
  }
  return kept;
}

/// The inverse of `selected`: the items at the positions of the set flags, and default values elsewhere.
template <class T>
std::vector<T> spread(const std::vector<T>& kept, const Flags& flags) {
  std::vector<T> items;
  auto next = kept.begin();
  for (const bool flag : flags) items.push_back(flag ? *next++ : T());
  return items;
}

/// Zeros of a spec, with 0 for each extent that is unknown. They are concrete in any mode.
Tensor empty_or_zeros(const TensorSpec& spec);

/// The key under which a plan for these inputs and used outputs is cached.
CacheKey plan_key(const Tensors& inputs, const Flags& used_outputs);

}  // namespace tapeflow
