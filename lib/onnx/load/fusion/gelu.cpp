// GELU is x / 2 * (1 + erf(x / sqrt(2))), or x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 x^3))).

#include <algorithm>
#include <cmath>
#include <numbers>

#include "lib/onnx/load/fusion/pattern.hpp"
#include "tapeflow/activation.hpp"

namespace tapeflow::onnx {
namespace {

bool is_cubic_of_gelu(Match& match, Slot value, Slot x) {
  constexpr double kCubicCoefficient = 0.044715;
  const Product scaled = match.take_product(value);
  if (scaled.factors.size() != 1 || !is_close(scaled.coefficient, std::sqrt(2 / std::numbers::pi))) return false;
  const Node* sum = match.take(scaled.factors[0], "Add");
  if (sum == nullptr || std::ranges::count(sum->inputs, x) != 1) return false;
  const Product cube = match.take_product(sum->inputs[sum->inputs[0] == x ? 1 : 0]);
  return cube.factors == Slots{x, x, x} && is_close(cube.coefficient, kCubicCoefficient);
}

}  // namespace

std::optional<Fused> match_gelu(Match& match, Slot result) {
  const Product whole = match.take_product(result);
  if (whole.factors.size() != 2 || whole.coefficient != 0.5) return std::nullopt;
  const Slot x = whole.factors[0];  // It comes before the factor that is computed from it.
  const auto sum = match.with_number(match.take(whole.factors[1], "Add"));
  if (!sum || sum->first != 1) return std::nullopt;

  const Node* erf = match.take(sum->second, "Erf");
  const Node* tanh = match.take(sum->second, "Tanh");
  if (erf != nullptr) {
    const Product argument = match.take_product(erf->inputs[0]);
    if (argument.factors != Slots{x} || !is_close(argument.coefficient, 1 / std::numbers::sqrt2)) return std::nullopt;
  } else if (tanh == nullptr || !is_cubic_of_gelu(match, tanh->inputs[0], x)) {
    return std::nullopt;
  }
  return Fused{"Gelu", {x}, [approximate = erf == nullptr](const Call& call) {
                 return call[0].with_stored(nn::gelu(call[0].stored(), {.approximate = approximate}));
               }};
}

}  // namespace tapeflow::onnx
