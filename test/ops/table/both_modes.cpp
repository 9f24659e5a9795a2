#include "test/ops/table/both_modes.hpp"

#include <algorithm>
#include <cmath>

#include "tapeflow/autodiff/tape.hpp"
#include "tapeflow/graph/function.hpp"
#include "tapeflow/random_state.hpp"
#include "test/support/child_process.hpp"

namespace {

bool agree(const tf::Tensor& a, const tf::Tensor& b) {
  if (a.dtype() != b.dtype() || a.shape() != b.shape()) return false;
  if (is_integer(a.dtype()) || a.dtype() == tf::boolean) return a.to_vector<int64_t>() == b.to_vector<int64_t>();
  const auto close = [](double x, double y) {
    return x == y || (std::isnan(x) && std::isnan(y)) || std::abs(x - y) <= 1e-4 * std::fmax(1, std::abs(y));
  };
  const std::vector<double> numbers = a.to_vector<double>();
  return std::equal(numbers.begin(), numbers.end(), b.to_vector<double>().begin(), close);
}

}  // namespace

Code with_gradients(const Code& code) {
  return [=](const tf::Tensors& inputs) {
    tf::GradientTape tape;
    tape.watch(inputs);
    tf::Tensors results = code(inputs);
    tf::Tensors targets = results;
    std::erase_if(targets, [](const tf::Tensor& target) { return !is_differentiable(target.dtype()); });
    if (targets.empty()) return results;
    const tf::Gradients gradients =
        tape.gradient(targets, inputs, {.output_gradients = targets, .unconnected = tf::Unconnected::zero});
    for (const tf::Gradient& gradient : gradients) results.push_back(gradient.dense());
    return results;
  };
}

Outcome::Outcome(const Code& code, const tf::Tensors& inputs) {
  tf::random::set_seed(1);
  try {
    results = code(inputs);
  } catch (const tf::Error& error) {
    refusal = error.what();
  }
}

void demand_alike(const Outcome& eager, const Outcome& other, const std::string& mode) {
  demand(!eager.refused() || other.refused(), "refused eagerly but not " + mode + ": " + eager.refusal);
  demand(!other.refused() || eager.refused(), "refused only " + mode + ": " + other.refusal);
  demand(std::equal(eager.results.begin(), eager.results.end(), other.results.begin(), other.results.end(), agree),
         "the results differ " + mode);
}

bool check_both_modes(const Code& code, const tf::Tensors& inputs) {
  const Outcome eager(code, inputs);
  demand_alike(eager, Outcome(tf::function(code), inputs), "traced");
  return !eager.refused();
}
