// A step that multiplies matrices, as the passes see it: perhaps with an epilogue, or with its right operand packed.
#pragma once

#include <optional>

#include "kernels/product/gemm.hpp"
#include "lib/plan/program.hpp"

namespace tapeflow {

/// relu(a * b + bias + addend), with any of the last three left out.
struct MatrixProduct {
  // The step's inputs are a and b, and then those of the bias and the addend that it has.
  static constexpr int kNumFactors = 2;
  static constexpr int kBiasInput = kNumFactors;
  int addend_input() const { return has_bias ? kBiasInput + 1 : kNumFactors; }

  kernels::Gemm gemm;
  bool has_bias = false;    // One row, which is added to every row.
  bool has_addend = false;  // A matrix of the size of the result.
  bool has_relu = false;
  bool is_packed = false;  // Whether b is in the form that kernels::pack gives.
};

/// What a step computes, if it is a product of floating matrices that are not empty.
std::optional<MatrixProduct> product_of(const Program& program, const Step& step);

/// Gives a step the kernel that computes `product`. Setting the step's inputs to match is up to the caller.
void set_product(const Program& program, Step& step, const MatrixProduct& product);

}  // namespace tapeflow
