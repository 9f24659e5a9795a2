#include "test/ops/table/both_modes.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <random>

#include "tapeflow/autodiff/tape.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/graph/function.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/random_state.hpp"
#include "test/support/child_process.hpp"
#include "test/support/plan_passes.hpp"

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

/// Whether one result of eager code changes altogether when the inputs change in their last bits.
bool is_rounding_noise(const Code& code, const tf::Tensors& inputs, size_t result) {
  constexpr int kTrials = 16;
  const Outcome exact(code, inputs);
  std::mt19937 generator(1);
  for (int trial = 0; trial < kTrials; ++trial) {
    tf::Tensors nudged = inputs;
    for (tf::Tensor& input : nudged) {
      if (!is_floating(input.dtype())) continue;
      const double epsilon = input.dtype() == tf::float32 ? FLT_EPSILON : DBL_EPSILON;
      std::vector<double> numbers = input.to_vector<double>();
      for (double& number : numbers) number *= generator() % 2 == 0 ? 1 + epsilon : 1 - epsilon;
      input = tf::cast(tf::constant(numbers, input.shape()), input.dtype());
    }
    const Outcome moved(code, nudged);
    if (!moved.refused() && !agree(exact.results[result], moved.results[result])) return true;
  }
  return false;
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
  {
    const WithoutSmallPrograms same_kernels;
    demand_alike(eager, Outcome(tf::function(code), inputs), "traced");
  }

  // A small program adds in another order than a kernel, which shows where huge terms cancel.
  Outcome small(tf::function(code), inputs);
  for (size_t i = 0; i < std::min(small.results.size(), eager.results.size()); ++i) {
    if (!agree(eager.results[i], small.results[i]) && is_rounding_noise(code, inputs, i)) {
      small.results[i] = eager.results[i];
    }
  }
  demand_alike(eager, small, "as small programs");
  return !eager.refused();
}
