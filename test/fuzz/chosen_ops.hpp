// The ops from which a fuzzer's input builds a program.
#pragma once

#include <span>

#include "tapeflow/tensor.hpp"

namespace tapeflow::fuzz {

/// `y` has the dtype of `x`, and is a scalar or has the shape of `x`. `detail` is a byte for choosing an axis or so.
struct Operands {
  Tensor x;
  Tensor y;
  int detail;
};

struct ChosenOp {
  enum class Takes { anything, numbers, floating, booleans };

  Takes takes;
  Tensor (*apply)(const Operands&);

  /// Casts and reshapes the operands to suit the op, and applies it.
  Tensor operator()(const Tensor& x, const Tensor& y, int detail) const;
};

/// Ops for which C must give the same bits as eager code, so their results can steer loops and branches.
std::span<const ChosenOp> exact_ops();
/// Ops for which exported C calls libm, and so may round differently.
std::span<const ChosenOp> rounding_ops();

DType chosen_dtype(int choice);

/// The elements of `x`, cast, and cut or repeated to fill the shape.
Tensor conformed(const Tensor& x, DType dtype, const Shape& shape);

}  // namespace tapeflow::fuzz
