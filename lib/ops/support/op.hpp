// The header that every file of ops includes: builders for OpDefs, and helpers for shape rules and for the typed
// functions (such as `tf::matmul`) that call `execute`. A parameter called `what` names a value in error messages.
#pragma once

#include <initializer_list>

#include "lib/core/errors/fail.hpp"
#include "lib/dispatch/elementwise.hpp"
#include "lib/dispatch/op_access.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/identity.hpp"

namespace tapeflow {

/// An elementwise op `y = f(x)`. The names are parameters because TensorFlow's activations use other ones.
constexpr OpDef unary_op(std::string_view name, DTypes types, LoopsGetter loops, std::string_view input = "x",
                         std::string_view output = "y") {
  return elementwise(loops, OpDef(name).input(input, "T").output(output, "T").type("T", types));
}

/// An elementwise op `z = f(x, y)`.
constexpr OpDef binary_op(std::string_view name, DTypes types, LoopsGetter loops, std::string_view first = "x",
                          std::string_view second = "y") {
  return elementwise(loops, OpDef(name).input(first, "T").input(second, "T").output("z", "T").type("T", types));
}

/// Like `execute`, but each operand that is a number first becomes a scalar, of the dtype that the signature and the
/// other operands call for. It may move from the operands.
Tensor execute_operands(const OpDef& op, std::initializer_list<Operand*> operands, ListOf<Attr> attrs = {},
                        std::string_view name = {});

/// Converts the operands as `execute_operands` would, without running the op.
Tensors resolve_operands(const OpDef& op, ListOf<Operand> operands);

/// The inputs for an op that takes a list: the tensors of `list`, followed by `rest`.
std::vector<Input> inputs_of(const Tensors& list, std::initializer_list<Input> rest = {});

/// A scalar for an input such as an axis. It is concrete even in graph mode, so that shape rules can read it. A graph
/// turns it into a Const in the name scope of the op that uses it.
Tensor scalar(const Operand& number, DType dtype);

/// The shape of `x` as an int64 vector: a constant if it is known, and else a Shape op.
Tensor dims_of(const Tensor& x);

/// Undoes broadcasting: sums `x` down to the shape `dims`.
Tensor sum_to_shape(const Tensor& x, const Tensor& dims);

/// The shape rule of an op whose output is shaped like its first input.
Shape like_first_input(const OpCall& call);

/// An axis as a position from the front. Throws if it is out of range.
int normalize_axis(int64_t axis, int rank);

/// Combines two shapes that must be equal: an extent is known if either shape knows it. Throws if they differ.
Shape merge_shapes(const Shape& a, const Shape& b, std::string_view what = "the shapes");

/// Throws unless `narrow` can broadcast to `wide`.
void require_broadcast(const Shape& narrow, const Shape& wide, std::string_view what = "the shape");

/// Throws unless the argument of a typed function is floating.
void require_floating(std::string_view function, const Tensor& x);

/// Throws unless an input has the given rank.
void require_rank(const OpCall& call, int input, int rank, std::string_view what);

/// The value of an integer input that must hold one element, or nothing if it is unknown until the graph runs.
std::optional<int64_t> int_input(const OpCall& call, int input, std::string_view what);

/// The shape that an integer vector input holds. An extent is unknown if the graph cannot know that entry.
Shape shape_input(const OpCall& call, int input);

}  // namespace tapeflow
