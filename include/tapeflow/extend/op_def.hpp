// Defining an op.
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

/// The floating tensors of the forward pass that a gradient rule reads, joined with `|`. A tape keeps only those.
enum class Reads : uint32_t {};
constexpr Reads operator|(Reads a, Reads b) { return Reads{static_cast<uint32_t>(a) | static_cast<uint32_t>(b)}; }
/// The input at a position, with lists flattened.
constexpr Reads reads_input(int position) { return Reads{2U << (position < 30 ? position : 30)}; }
inline constexpr Reads kNothing{0};
inline constexpr Reads kOutputs{1};
inline constexpr Reads kInputs{~1U};
inline constexpr Reads kInput0 = reads_input(0);
inline constexpr Reads kInput1 = reads_input(1);
inline constexpr Reads kInput2 = reads_input(2);

/// What dispatch, the tape and plans may assume about an op.
enum class Trait : uint8_t {
  /// Inputs broadcast to the output's shape. Rules give gradients of that shape, and the sweep sums them back.
  broadcasts,
  /// It has an effect, or its result varies: it is never merged or folded, and keeps its order in a traced function.
  stateful,
  /// A stateful op that changes nothing, and so is dropped when its result is not used.
  read_only,
  /// When the output has the dtype and size of the first input it has its values, and shares them without a kernel.
  aliases_input,
  /// The kernel never reads its inputs' values, so a plan can run it in advance.
  shape_only,
  /// The first input's gradient is the output's, dense or sparse. It stands in place of a rule.
  passes_gradient,
  /// No gradient passes through it. It stands in place of a rule.
  no_derivative,
  /// Each element of the output depends only on the inputs' elements at its own place. The elements that `where` did
  /// not choose then pass no gradient back through it, even if their slopes are not finite.
  elementwise,
  /// Each element of the output is one of the first input's, or zero. The other inputs are integers that say which, and
  /// it also runs on integer tensors. The gradients of many such ops on one tensor are then summed in one pass.
  selects,
};

namespace detail {

struct Evaluation;

struct InputRule {
  Tensor (*rule)(const Backward&) = nullptr;
  Reads reads = kNothing;
};

struct Behaviour {
  uint32_t traits = 0;
  Shape (*shape)(const OpCall&) = nullptr;
  Shapes (*shapes)(const OpCall&) = nullptr;
  Kernel (*prepare)(const OpCall&) = nullptr;
  const kernels::Loops& (*loops)() = nullptr;
  void (*evaluate)(const Evaluation&) = nullptr;
  InputRule rules[12] = {};
  void (*joint_rule)(Backward&) = nullptr;
  Reads joint_reads = kNothing;
};

struct OpAccess;

}  // namespace detail

/// Everything about an op, built as a constant by chaining the calls below. docs/custom_ops.md has an example.
/// Graphs and tapes keep its address, so it must outlive them: make it `constexpr` at namespace scope.
class OpDef {
  // Clang 16 cannot evaluate a member template at compile time unless it is defined above its first use.
  template <class Edit>
  constexpr OpDef edited(Edit edit) const {
    OpDef op = *this;
    edit(op);
    return op;
  }

 public:
  /// Starts a definition.
  constexpr explicit OpDef(std::string_view name) { signature_.name = name; }

  /// Adds an input that binds a type attribute, or one of a fixed dtype.
  constexpr OpDef input(std::string_view name, std::string_view type_attr, ArgRole role = ArgRole::value) const {
    return with_input({.name = name, .type_attr = type_attr, .role = role});
  }
  constexpr OpDef input(std::string_view name, DType dtype) const { return with_input({.name = name, .dtype = dtype}); }
  /// Adds a list of inputs: counted, if `number_attr` is given, and else mixed. All lists of an op are equally long.
  constexpr OpDef inputs(std::string_view name, std::string_view type_attr, std::string_view number_attr = {}) const {
    return with_input({.name = name, .type_attr = type_attr, .number_attr = number_attr, .is_list = true});
  }

  /// Adds an output, or a list of them, in the same ways.
  constexpr OpDef output(std::string_view name, std::string_view type_attr, ArgRole role = ArgRole::value) const {
    return with_output({.name = name, .type_attr = type_attr, .role = role});
  }
  constexpr OpDef output(std::string_view name, DType dtype) const {
    return with_output({.name = name, .dtype = dtype});
  }
  constexpr OpDef outputs(std::string_view name, std::string_view type_attr, std::string_view number_attr = {}) const {
    return with_output({.name = name, .type_attr = type_attr, .number_attr = number_attr, .is_list = true});
  }

  /// Adds a type attribute. It is inferred if an input binds it; its default then serves for literals.
  constexpr OpDef type(std::string_view name, DTypes allowed) const {
    return with_attr({.name = name, .kind = AttrKind::type, .allowed_types = allowed});
  }
  constexpr OpDef type(std::string_view name, DTypes allowed, DType fallback) const {
    return type(name, allowed).with_default(static_cast<int>(fallback));
  }

  /// Adds an attribute with no default.
  constexpr OpDef attr(std::string_view name, AttrKind kind) const { return with_attr({.name = name, .kind = kind}); }
  /// Adds an attribute of the kind of its default.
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
  /// Gives the last attribute a least value, or a least length.
  constexpr OpDef at_least(int minimum) const {
    return edited([&](OpDef& op) { op.signature_.attrs.back().minimum = minimum; });
  }
  /// Limits the last attribute to some strings, as in "SAME|VALID".
  constexpr OpDef one_of(std::string_view choices) const {
    return edited([&](OpDef& op) { op.signature_.attrs.back().allowed_strings = choices; });
  }

  /// Makes graphs refuse the op from a producer version on.
  constexpr OpDef deprecated(int version, std::string_view reason) const {
    return edited([&](OpDef& op) {
      op.signature_.removed_in_version = version;
      op.signature_.removal_reason = reason;
    });
  }

  /// Declares a trait.
  constexpr OpDef trait(Trait trait) const {
    return edited([&](OpDef& op) { op.behaviour_.traits |= 1U << static_cast<int>(trait); });
  }

  /// Sets the shape rule, which also refuses bad input: it gives one shape, or one for each output.
  constexpr OpDef shape(Shape (*rule)(const OpCall&)) const {
    return edited([&](OpDef& op) { op.behaviour_.shape = rule; });
  }
  constexpr OpDef shapes(Shapes (*rule)(const OpCall&)) const {
    return edited([&](OpDef& op) { op.behaviour_.shapes = rule; });
  }

  /// Sets the function that prepares the kernel. It is not called when there are outputs and all are empty.
  constexpr OpDef kernel(Kernel (*prepare)(const OpCall&)) const {
    return edited([&](OpDef& op) { op.behaviour_.prepare = prepare; });
  }

  /// Sets the rule for one input's gradient. An input with no rule gets none.
  constexpr OpDef gradient(int input, Reads reads, Tensor (*rule)(const Backward&)) const {
    return edited([&](OpDef& op) { op.behaviour_.rules[input] = {rule, reads}; });
  }
  /// Sets one joint rule instead, for lists, sparse gradients, or gradients that share their work.
  constexpr OpDef gradients(Reads reads, void (*rule)(Backward&)) const {
    return edited([&](OpDef& op) {
      op.behaviour_.joint_rule = rule;
      op.behaviour_.joint_reads = reads;
    });
  }

  /// The op's name.
  constexpr std::string_view name() const { return signature_.name; }
  /// Its inputs, outputs and attributes.
  constexpr const Signature& signature() const { return signature_; }
  /// Whether it declared a trait.
  constexpr bool has(Trait trait) const { return (behaviour_.traits >> static_cast<int>(trait) & 1U) != 0; }
  /// Whether any input has a gradient.
  constexpr bool has_gradient() const {
    bool found = has(Trait::passes_gradient) || behaviour_.joint_rule != nullptr;
    for (const detail::InputRule& input : behaviour_.rules) found = found || input.rule != nullptr;
    return found;
  }

 private:
  friend struct detail::OpAccess;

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

  template <class Args>
  static constexpr int8_t link(Args& args, const AttrDef& attr, int8_t index) {
    int8_t first_user = -1;
    for (ArgDef& arg : args) {
      if (arg.type_attr == attr.name) arg.type_index = index;
      if (arg.number_attr == attr.name) arg.number_index = index;
      const bool uses = arg.type_index == index || arg.number_index == index;
      if (uses && first_user < 0) first_user = static_cast<int8_t>(&arg - args.begin());
    }
    return first_user;
  }
  // Turns names into positions now, so that a call compares no strings.
  constexpr OpDef linked() const {
    OpDef op = *this;
    int8_t index = 0;
    int8_t position = 0;
    for (AttrDef& attr : op.signature_.attrs) {
      link(op.signature_.outputs, attr, index);
      attr.bound_by = link(op.signature_.inputs, attr, index++);
      attr.position = attr.bound_by < 0 ? position++ : int8_t{-1};
    }
    return op;
  }

  detail::Behaviour behaviour_;
  Signature signature_;
};

}  // namespace tapeflow
#pragma GCC visibility pop
