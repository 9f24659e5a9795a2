// The built-in optimizers against runs of TensorFlow's.
#include <fstream>

#include "tapeflow/graph/function.hpp"
#include "tapeflow/train/optimizers.hpp"
#include "test/support/expect.hpp"
#include "test/support/json_tensor.hpp"

namespace {

using nlohmann::json;

std::unique_ptr<tf::train::Optimizer> make_optimizer(const std::string& name, const json& options) {
  using namespace tf::train;
  const auto number = [&](const char* key) { return options.at(key).get<double>(); };
  const auto flag = [&](const char* key) { return options.at(key).get<bool>(); };
  const double rate = number("learning_rate");
  if (name == "GradientDescent") {
    return std::make_unique<GradientDescent>(GradientDescentOptions{.learning_rate = rate});
  }
  if (name == "Momentum") {
    return std::make_unique<Momentum>(
        MomentumOptions{.learning_rate = rate, .momentum = number("momentum"), .use_nesterov = flag("use_nesterov")});
  }
  if (name == "Adagrad") {
    return std::make_unique<Adagrad>(
        AdagradOptions{.learning_rate = rate, .initial_accumulator_value = number("initial_accumulator_value")});
  }
  if (name == "RMSProp") {
    return std::make_unique<RMSProp>(RMSPropOptions{.learning_rate = rate,
                                                    .decay = number("decay"),
                                                    .momentum = number("momentum"),
                                                    .epsilon = number("epsilon"),
                                                    .centered = flag("centered")});
  }
  if (name == "Adam") {
    return std::make_unique<Adam>(AdamOptions{
        .learning_rate = rate, .beta1 = number("beta1"), .beta2 = number("beta2"), .epsilon = number("epsilon")});
  }
  return std::make_unique<AdamW>(AdamWOptions{.learning_rate = rate,
                                              .weight_decay = number("weight_decay"),
                                              .beta1 = number("beta1"),
                                              .beta2 = number("beta2"),
                                              .epsilon = number("epsilon")});
}

/// A dense gradient, or values and indices.
tf::Tensors parts_of(const json& step) {
  if (step.contains("grad")) return {tensor_from_json(step["grad"])};
  return {tensor_from_json(step["values"]), tensor_from_json(step["indices"])};
}

tf::Gradient gradient_of(const tf::Tensors& parts, const tf::Variable& variable) {
  if (parts.size() == 1) return parts[0];
  return tf::IndexedSlices{parts[0], parts[1], variable.shape()};
}

using TakeStep = std::function<void(const tf::Tensors&)>;

/// `in_mode` is given the code of a step, and gives a way to run it.
void check_all_runs(const std::function<TakeStep(const TakeStep&)>& in_mode) {
  std::ifstream file("test/fixtures/reference/optimizers.jsonl");
  int runs = 0;
  for (std::string line; std::getline(file, line); ++runs) {
    const json run = json::parse(line);
    INFO(run["id"].get<std::string>());
    const auto optimizer = make_optimizer(run["optimizer"], run["options"]);
    const tf::Variable variable(tensor_from_json(run["initial"]));
    const TakeStep step = in_mode(
        [&](const tf::Tensors& parts) { optimizer->apply_gradients({gradient_of(parts, variable)}, {variable}); });
    for (size_t i = 0; i < run["steps"].size(); ++i) {
      step(parts_of(run["steps"][i]));
      const auto got = variable.to_vector<double>();
      const auto want = tensor_from_json(run["after"][i]).to_vector<double>();
      int wrong = 0;
      for (size_t j = 0; j < want.size(); ++j) {
        const double allowed = run["atol"].get<double>() + run["rtol"].get<double>() * std::abs(want[j]);
        const bool is_close = std::abs(got[j] - want[j]) <= allowed;
        if (!is_close) ++wrong;
      }
      CHECK(wrong == 0);
    }
  }
  CHECK(runs == 76);
}

}  // namespace

TEST_CASE("optimizers match the reference runs eagerly", "[optimizers]") {
  check_all_runs([](const TakeStep& step) { return step; });
}

TEST_CASE("optimizers match the reference runs traced", "[optimizers]") {
  check_all_runs([](const TakeStep& step) -> TakeStep { return tf::function(step); });
}
