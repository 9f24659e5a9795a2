// OpDef, which defines an op: its signature, shape rule, kernel and gradient.
//
// docs/guide/custom_ops.md has an example.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>

#include "tapeflow/extend/op_call.hpp"
#include "tapeflow/extend/signature.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

namespace kernels {
struct Loops;
}

/// The floating-point tensors of the forward pass that a gradient rule reads, such as `kInput0 | kOutputs`. A tape
/// keeps only those.
enum class Reads : uint32_t {};  // Bit 0 stands for all outputs, and each of the other bits for an input.
/// The tensors of both sets.
constexpr Reads operator|(Reads a, Reads b) { return Reads{static_cast<uint32_t>(a) | static_cast<uint32_t>(b)}; }
/// The rule reads the input at this position. All positions from 30 on count as one.
constexpr Reads reads_input(int position) {
  constexpr int kLastDistinct = 30;
  return Reads{2U << (position < kLastDistinct ? position : kLastDistinct)};
}
/// The rule reads no floating-point input or output.
inline constexpr Reads kNothing{0};
/// The rule reads the outputs.
inline constexpr Reads kOutputs{1};
/// The rule reads all inputs.
inline constexpr Reads kInputs{~1U};
/// The rule reads the first input.
inline constexpr Reads kInput0 = reads_input(0);
/// The rule reads the second input.
inline constexpr Reads kInput1 = reads_input(1);
/// The rule reads the third input.
inline constexpr Reads kInput2 = reads_input(2);

/// A property of an op, on which tapes, `vmap` and the graph optimiser may rely.
enum class Trait : uint8_t {
  /// The inputs broadcast to the output's shape. Gradient rules return that shape, and the tape sums each gradient down
  /// to the shape of its input.
  broadcasts,
  /// The op has a side effect, or its result varies. It is never merged with an equal op or folded to a constant, and
  /// it keeps its order in a traced function.
  stateful,
  /// The op is stateful but changes nothing, so it is dropped when its result is not used.
  read_only,
  /// Whenever the output has the dtype and size of the first input, it has the same values. It then shares the input's
  /// storage, and no kernel runs.
  aliases_input,
  shape_only,  ///< The kernel reads only the shapes of its inputs, so a traced function can run it in advance.
  /// The upstream gradient, dense or sparse, passes unchanged to the first input. The op needs no gradient rule.
  passes_gradient,
  /// No gradient passes through the op. It needs no gradient rule.
  no_derivative,
  /// Each element of the output depends only on the input elements at the same position. Elements that a later `where`
  /// did not choose then get a gradient of zero, even if the op's derivative is not finite there.
  elementwise,
  /// Each element of the output is an element of the first input, or zero, and the other inputs are integers that say
  /// which. The op must accept an integer first input too. A tape sums the gradients of many such ops on one tensor in
  /// a single pass.
  selects,
  /// If every input gets the same new first axis, the op runs separately for each index along it, and every output gets
  /// that axis too. `vmap` then needs no batching rule for the op.
  maps_leading_axes,
  /// The kernel checks its inputs, so it runs even if every output is empty.
  checks_inputs,
};

namespace detail {

struct Evaluation;
class ScalarCall;
struct Slicings;

struct InputRule {
  Tensor (*rule)(const Backward&) = nullptr;
  Reads reads = kNothing;
};

// The functions and traits of an OpDef. A null pointer means that the op has no such function.
struct Behaviour {
  uint32_t traits = 0;                            // One bit for each Trait.
  Shape (*shape)(const OpCall&) = nullptr;        // The shape rule of an op with one output.
  Shapes (*shapes)(const OpCall&) = nullptr;      // The shape rule of an op with any number of outputs.
  Kernel (*prepare)(const OpCall&) = nullptr;     // Makes the kernel for a call.
  const kernels::Loops& (*loops)() = nullptr;     // The SIMD loops of a built-in elementwise op.
  void (*evaluate)(const Evaluation&) = nullptr;  // Works on whole tensors, in place of a kernel.
  InputRule rules[12] = {};                       // A gradient rule for each input that a Signature can hold.
  void (*joint_rule)(Backward&) = nullptr;        // Or one gradient rule for all inputs.
  Reads joint_reads = kNothing;
  Tensors (*decomposition)(const FusedCall&) = nullptr;
  bool (*decomposition_applies)(const OpAttributes&) = nullptr;  // Null if it applies to every call.
  Tensors (*batching)(const BatchedCall&) = nullptr;
  void (*scalar_form)(ScalarCall&) = nullptr;
  Slicings (*slicing)(const OpCall&) = nullptr;
};

struct OpAccess;

}  // namespace detail

/// The definition of an op, built as a constant by chaining the calls below. Run it with `execute`. Graphs and tapes
/// keep its address, so it must outlive them: make it `constexpr` at namespace scope.
class OpDef {
  // Clang 16 cannot evaluate a member template at compile time unless it is defined above its first use.
  template <class Edit>
  constexpr OpDef edited(Edit edit) const {
    OpDef op = *this;
    edit(op);
    return op;
  }

 public:
  /// Starts the definition of an op with this name.
  constexpr explicit OpDef(std::string_view name) { signature_.name = name; }

  /// Adds an input. Its dtype is that of the type attribute `type_attr`, which `type` declares, or is a fixed `dtype`.
  constexpr OpDef input(std::string_view name, std::string_view type_attr, ArgRole role = ArgRole::value) const {
    return with_input({.name = name, .type_attr = type_attr, .role = role});
  }
  constexpr OpDef input(std::string_view name, DType dtype) const { return with_input({.name = name, .dtype = dtype}); }
  /// Adds a list of inputs. With a `number_attr`, which holds their number, they share one dtype. Without one they may
  /// have mixed dtypes, which `type_attr` lists. All lists of an op are equally long.
  constexpr OpDef inputs(std::string_view name, std::string_view type_attr, std::string_view number_attr = {}) const {
    return with_input({.name = name, .type_attr = type_attr, .number_attr = number_attr, .is_list = true});
  }

  /// Adds an output. Its dtype is given as for `input`.
  constexpr OpDef output(std::string_view name, std::string_view type_attr, ArgRole role = ArgRole::value) const {
    return with_output({.name = name, .type_attr = type_attr, .role = role});
  }
  constexpr OpDef output(std::string_view name, DType dtype) const {
    return with_output({.name = name, .dtype = dtype});
  }
  /// Adds a list of outputs. Their dtypes and their number are given as for `inputs`.
  constexpr OpDef outputs(std::string_view name, std::string_view type_attr, std::string_view number_attr = {}) const {
    return with_output({.name = name, .type_attr = type_attr, .number_attr = number_attr, .is_list = true});
  }

  /// Adds a type attribute, which may be any of the `allowed` dtypes, with `fallback` as its default. If an input uses
  /// the attribute, it is inferred from that input, and the default is then the dtype that a plain number gets there.
  constexpr OpDef type(std::string_view name, DTypes allowed) const {
    return with_attr({.name = name, .kind = AttrKind::type, .allowed_types = allowed});
  }
  constexpr OpDef type(std::string_view name, DTypes allowed, DType fallback) const {
    return type(name, allowed).with_default(static_cast<int>(fallback));
  }

  /// Adds an attribute with no default.
  constexpr OpDef attr(std::string_view name, AttrKind kind) const { return with_attr({.name = name, .kind = kind}); }
  /// Adds an attribute with a default, whose C++ type decides the kind.
  constexpr OpDef attr(std::string_view name, bool fallback) const {
    return attr(name, AttrKind::boolean).with_default(fallback ? 1 : 0);
  }
  constexpr OpDef attr(std::string_view name, int fallback) const {
    return attr(name, AttrKind::integer).with_default(fallback);
  }
  constexpr OpDef attr(std::string_view name, double fallback) const {
    return attr(name, AttrKind::floating).with_default(fallback);
  }
  constexpr OpDef attr(std::string_view name, const char* fallback) const {
    return with_attr(
        {.name = name, .kind = AttrKind::string, .has_default = true, .stored_default = {.string = fallback}});
  }
  constexpr OpDef attr(std::string_view name, std::initializer_list<int16_t> fallback) const {
    AttrDef list{.name = name, .kind = AttrKind::integer_list, .has_default = true};
    for (const int16_t item : fallback) list.stored_default.list.push_back(item);
    return with_attr(list);
  }
  /// Gives the attribute that was added last a minimum value, or a minimum length if it is a list.
  constexpr OpDef at_least(int minimum) const {
    return edited([&](OpDef& op) { op.signature_.attrs.back().minimum = minimum; });
  }
  /// Limits the attribute that was added last to some strings, as in "SAME|VALID".
  constexpr OpDef one_of(std::string_view choices) const {
    return edited([&](OpDef& op) { op.signature_.attrs.back().allowed_strings = choices; });
  }

  /// Marks the op as removed. Adding it to a graph whose producer version is `version` or later throws, with `reason`
  /// in the message.
  constexpr OpDef deprecated(int version, std::string_view reason) const {
    return edited([&](OpDef& op) {
      op.signature_.removed_in_version = version;
      op.signature_.removal_reason = reason;
    });
  }

  /// Declares a trait.
  constexpr OpDef trait(Trait trait) const {
    return edited([&](OpDef& op) { op.behaviour_.traits |= bit_of(trait); });
  }

  /// Sets the shape rule of an op with one output. The rule returns the output's shape, and throws an Error for invalid
  /// input.
  constexpr OpDef shape(Shape (*rule)(const OpCall&)) const {
    return edited([&](OpDef& op) { op.behaviour_.shape = rule; });
  }
  /// Sets the shape rule of an op with any number of outputs. The rule returns the shape of each.
  constexpr OpDef shapes(Shapes (*rule)(const OpCall&)) const {
    return edited([&](OpDef& op) { op.behaviour_.shapes = rule; });
  }

  /// Sets the function that prepares the Kernel for a call. It is skipped when the op has outputs and all are empty.
  constexpr OpDef kernel(Kernel (*prepare)(const OpCall&)) const {
    return edited([&](OpDef& op) { op.behaviour_.prepare = prepare; });
  }

  /// Sets the rule that returns the gradient of the input at a position. `reads` says which tensors of the forward pass
  /// the rule uses. An input with no rule gets no gradient.
  constexpr OpDef gradient(int input, Reads reads, Tensor (*rule)(const Backward&)) const {
    return edited([&](OpDef& op) { op.behaviour_.rules[input] = {.rule = rule, .reads = reads}; });
  }
  /// Sets one rule for all inputs instead, which calls `Backward::set` for each. Use it for lists, sparse gradients, or
  /// gradients that share work.
  constexpr OpDef gradients(Reads reads, void (*rule)(Backward&)) const {
    return edited([&](OpDef& op) {
      op.behaviour_.joint_rule = rule;
      op.behaviour_.joint_reads = reads;
    });
  }

  /// Sets the rule that computes the op's outputs with simpler ops, so that an exporter can write an op that its format
  /// lacks. The rule must accept symbolic inputs, whose sizes and values may be unknown. It may use ops that have
  /// decompositions of their own. If it holds only for some values of the attributes, `applies` says for which.
  constexpr OpDef decomposition(Tensors (*rule)(const FusedCall&),
                                bool (*applies)(const OpAttributes&) = nullptr) const {
    return edited([&](OpDef& op) {
      op.behaviour_.decomposition = rule;
      op.behaviour_.decomposition_applies = applies;
    });
  }

  /// Sets the rule with which `vmap` runs the op on a whole batch at once. It returns each output with the batch as its
  /// first axis. Without a rule, `vmap` uses `Trait::maps_leading_axes` or the decomposition, or else loops over the
  /// batch.
  constexpr OpDef batching(Tensors (*rule)(const BatchedCall&)) const {
    return edited([&](OpDef& op) { op.behaviour_.batching = rule; });
  }

  /// For the library's own ops only. Sets the rule that computes the op one number at a time, for code on very small
  /// tensors and for `io::export_c`. An op without one runs as its kernel.
  constexpr OpDef scalar_form(void (*form)(detail::ScalarCall&)) const {
    return edited([&](OpDef& op) { op.behaviour_.scalar_form = form; });
  }

  /// For the library's own ops only. Sets the rule that says along which axes a call divides into independent parts, so
  /// that a traced function can run it on a slice of a batch. An op without one gets the whole batch.
  constexpr OpDef slicing(detail::Slicings (*rule)(const OpCall&)) const {
    return edited([&](OpDef& op) { op.behaviour_.slicing = rule; });
  }

  /// The op's name.
  constexpr std::string_view name() const { return signature_.name; }
  /// Its inputs, outputs and attributes.
  constexpr const Signature& signature() const { return signature_; }
  /// Whether it declared a trait.
  constexpr bool has(Trait trait) const { return (behaviour_.traits & bit_of(trait)) != 0; }
  /// Whether any input has a gradient.
  constexpr bool has_gradient() const {
    for (const detail::InputRule& input : behaviour_.rules) {
      if (input.rule != nullptr) return true;
    }
    return has(Trait::passes_gradient) || behaviour_.joint_rule != nullptr;
  }

  /// Whether it has a decomposition, for at least some values of its attributes.
  constexpr bool has_decomposition() const { return behaviour_.decomposition != nullptr; }
  /// Whether it has a decomposition for these attributes, which are given as to `execute`.
  bool can_decompose(ListOf<Attr> attrs) const;
  /// Like `execute_all`, but runs the decomposition in place of the op. The results are the kernel's, apart from
  /// rounding and overflow. Throws if the call is invalid or has no decomposition.
  Tensors decompose(ListOf<Tensor> inputs, ListOf<Attr> attrs = {}) const;

 private:
  friend struct detail::OpAccess;

  static constexpr uint32_t bit_of(Trait trait) { return 1U << static_cast<int>(trait); }

  constexpr OpDef with_input(const ArgDef& arg) const {
    return edited([&](OpDef& op) { op.signature_.inputs.push_back(arg); }).linked();
  }
  constexpr OpDef with_output(const ArgDef& arg) const {
    return edited([&](OpDef& op) { op.signature_.outputs.push_back(arg); }).linked();
  }
  constexpr OpDef with_attr(const AttrDef& attr) const {
    return edited([&](OpDef& op) { op.signature_.attrs.push_back(attr); }).linked();
  }
  constexpr OpDef with_default(double number) const {
    return edited([&](OpDef& op) {
      op.signature_.attrs.back().has_default = true;
      op.signature_.attrs.back().stored_default.number = number;
    });
  }

  // Stores the attribute's index in each of `args` that names it. Returns the position of the first of those, or -1.
  template <class Args>
  static constexpr int8_t link(Args& args, const AttrDef& attr, int8_t attr_index) {
    int8_t first_user = -1;
    for (ArgDef& arg : args) {
      if (arg.type_attr == attr.name) arg.type_index = attr_index;
      if (arg.number_attr == attr.name) arg.number_index = attr_index;
      const bool uses_attr = arg.type_index == attr_index || arg.number_index == attr_index;
      if (uses_attr && first_user < 0) first_user = static_cast<int8_t>(&arg - args.begin());
    }
    return first_user;
  }
  // Resolves the names of attributes to positions at compile time, so that a call compares no strings.
  constexpr OpDef linked() const {
    OpDef op = *this;
    int8_t attr_index = 0;
    int8_t given_attrs = 0;
    for (AttrDef& attr : op.signature_.attrs) {
      link(op.signature_.outputs, attr, attr_index);
      attr.bound_by = link(op.signature_.inputs, attr, attr_index);
      const bool is_inferred = attr.bound_by >= 0;
      attr.position = is_inferred ? int8_t{-1} : given_attrs;
      if (!is_inferred) ++given_attrs;
      ++attr_index;
    }
    return op;
  }

  detail::Behaviour behaviour_;
  Signature signature_;
};

}  // namespace tapeflow
#pragma GCC visibility pop
