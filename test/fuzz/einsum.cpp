// The parser of einsum's equations.
#include <algorithm>
#include <cmath>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/autodiff/tape.hpp"
#include "tapeflow/einsum.hpp"
#include "tapeflow/random.hpp"
#include "tapeflow/reduction.hpp"
#include "test/fuzz/target.hpp"

namespace tapeflow::fuzz {
namespace {

Texts einsum_seeds() {
  return {"bij,bjk->bki|223|232", "i...j,...j->...i|212|232", "iij,k|223|2", "ij, ...kl, jk|23|122|32", "i->ii|0"};
}

// The input is an equation and then, after a bar for each operand, a digit for each extent.
void fuzz_einsum(const std::string& input) {
  const size_t bar = std::min(input.find('|'), input.size());
  std::vector<std::vector<int64_t>> shapes;
  for (const unsigned char letter : input.substr(bar)) {
    if (letter == '|') {
      shapes.emplace_back();
    } else if (shapes.back().size() < Shape::kMaxRank) {
      shapes.back().push_back(letter % 4);
    }
  }
  random::set_seed(1);
  Tensors operands;
  for (const Shape shape : shapes) operands.push_back(random::uniform(shape, {.dtype = float64}));

  GradientTape tape;
  for (const Tensor& operand : operands) tape.watch(operand);
  Tensor result;
  if (!succeeds([&] { result = einsum(input.substr(0, bar), operands); }, "Einsum")) return;
  const Tensor loss = reduce_sum(result * result);
  Gradients gradients;
  // The gradient may fail, because it can need a tensor with more than the highest rank.
  if (!succeeds([&] { gradients = tape.gradient(loss, operands); }, kAnyError)) return;

  // The loss is a quadratic form in each operand x, so the dot product of x and its gradient is twice the loss.
  for (size_t i = 0; i < operands.size(); ++i) {
    const auto half = reduce_sum(gradients[i].dense() * operands[i]).item<double>() / 2;
    require(std::abs(half - loss.item<double>()) <= 1e-9 * half, "the gradient agrees with the result");
  }
}

}  // namespace

constinit const Target kEinsum{"einsum", einsum_seeds, fuzz_einsum};

}  // namespace tapeflow::fuzz
