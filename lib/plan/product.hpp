// A matrix product as the passes see it: with work added on its way out, or with its right operand packed.
#pragma once

#include <optional>

#include "kernels/product/gemm.hpp"
#include "lib/plan/program.hpp"

namespace tapeflow {

/// The step's inputs are a, b, then the bias and the addend if it has them.
struct Product {
  kernels::Gemm gemm;
  bool has_bias = false;
  bool has_addend = false;
  bool has_relu = false;
  bool is_packed = false;
};

/// What a step computes, if it is a floating product with something to multiply.
std::optional<Product> product_of(const Program& program, const Step& step);

/// Makes a step compute `product`.
void set_product(const Program& program, Step& step, const Product& product);

}  // namespace tapeflow
