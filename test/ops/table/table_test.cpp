// Every row of the table of ops, against finite differences and in every mode.
// To run the rows of one op: test_ops "[table]" -c MatMul
#include <algorithm>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/autodiff/tape.hpp"
#include "tapeflow/extend/registry.hpp"
#include "tapeflow/graph/function.hpp"
#include "tapeflow/graph/gradients.hpp"
#include "tapeflow/graph/session.hpp"
#include "tapeflow/random_state.hpp"
#include "tapeflow/reduction.hpp"
#include "test/ops/table/rows.hpp"
#include "test/support/expect.hpp"

namespace {

using Objective = std::function<tf::Tensor(const tf::Tensors&)>;

// A loss that weights every element differently. It is not linear, so that second derivatives also pass through each
// rule's upstream gradient.
tf::Tensor scalar_loss(const tf::Tensors& tensors) {
  tf::Tensor total = tf::constant(0.0);
  for (const tf::Tensor& tensor : tensors) {
    if (!is_differentiable(tensor.dtype())) continue;
    std::vector<double> weights(tensor.size());
    for (size_t i = 0; i < weights.size(); ++i) weights[i] = std::sin(1.0 + 2.3 * static_cast<double>(i));
    const tf::Tensor wide = tf::cast(tensor, tf::float64);
    total += tf::reduce_sum(tf::constant(weights, tensor.shape()) * wide * (1 + 0.25 * wide));
  }
  return total;
}

tf::Tensor gradient_of(const Objective& objective, const tf::Tensors& inputs, size_t watched) {
  tf::GradientTape tape;
  tape.watch(inputs[watched]);
  return tape.gradient(objective(inputs), inputs[watched], {.unconnected = tf::Unconnected::zero});
}

// The gradient for the input `moved`, by central differences.
std::vector<double> differences_of(const Objective& objective, tf::Tensors inputs, size_t moved, double step) {
  const tf::Tensor start = inputs[moved];
  std::vector<double> slopes;
  for (int64_t element = 0; element < start.size(); ++element) {
    const auto value_at = [&](double offset) {
      std::vector<double> numbers = start.to_vector<double>();
      numbers[element] += offset;
      inputs[moved] = tf::cast(tf::constant(numbers, start.shape()), start.dtype());
      return objective(inputs).item<double>();
    };
    slopes.push_back((value_at(step) - value_at(-step)) / (2 * step));
  }
  return slopes;
}

bool has_float32(const tf::Tensors& tensors) {
  return std::any_of(tensors.begin(), tensors.end(), [](const tf::Tensor& t) { return t.dtype() == tf::float32; });
}

void check_derivatives(const Row& row) {
  const bool coarse = has_float32(row.inputs) || has_float32(row.run(row.inputs));
  const double step = coarse ? 4e-3 : 1e-6;
  const double tolerance = coarse ? 1e-2 : 1e-6;
  const auto check = [&](const Objective& objective, size_t input) {
    const tf::Tensor gradient = gradient_of(objective, row.inputs, input);
    CHECK(gradient.shape() == row.inputs[input].shape());
    expect_values(gradient, differences_of(objective, row.inputs, input, step), tolerance);
  };

  const Objective first = [&](const tf::Tensors& inputs) { return scalar_loss(row.run(inputs)); };
  for (size_t i = 0; i < row.inputs.size(); ++i) {
    if (!is_differentiable(row.inputs[i].dtype())) continue;
    INFO("the gradient for input " << i);
    check(first, i);
    const Objective second = [&](const tf::Tensors& inputs) { return scalar_loss({gradient_of(first, inputs, i)}); };
    for (size_t j = 0; j < row.inputs.size(); ++j) {
      INFO("differentiated again by input " << j);
      if (is_differentiable(row.inputs[j].dtype())) check(second, j);
    }
  }
}

void check_unconnected(const Row& row) {
  tf::GradientTape tape;
  tape.watch(row.inputs);
  for (const tf::Gradient& gradient : tape.gradient(row.run(row.inputs), row.inputs)) CHECK(!gradient.connected());
}

using Code = std::function<tf::Tensors(const tf::Tensors&)>;

// A nonlinear loss on each tensor. Unlike `scalar_loss` it needs no extents, which a graph may not know.
tf::Tensors losses_of(const tf::Tensors& tensors) {
  tf::Tensors losses;
  for (const tf::Tensor& tensor : tensors) {
    if (is_differentiable(tensor.dtype())) losses.push_back(tf::reduce_sum(tensor * (1 + 0.25 * tensor)));
  }
  return losses;
}

// Whether gradients come from a GradientTape or from `tf::gradients`.
enum class Method { tape, graph };

/// The results of `code`, and then the gradients of a loss on them all.
Code with_gradients(const Code& code, Method method = Method::tape) {
  return [=](const tf::Tensors& inputs) {
    tf::GradientTape tape;
    tape.watch(inputs);
    tf::Tensors results = code(inputs);
    const tf::Tensors losses = losses_of(results);
    if (losses.empty()) return results;
    const tf::Gradients gradients = method == Method::tape
                                        ? tape.gradient(losses, inputs, {.unconnected = tf::Unconnected::zero})
                                        : tf::gradients(losses, inputs, {.unconnected = tf::Unconnected::zero});
    for (const tf::Gradient& gradient : gradients) results.push_back(gradient.dense());
    return results;
  };
}

enum class Unknown { nothing, first_extents, all_extents };

/// Floating inputs are fed. The others stay constants, since a gradient's nodes may depend on an axis.
tf::Tensors run_in_session(const Code& code, const tf::Tensors& inputs, Unknown unknown) {
  const tf::Graph graph;
  const auto building = graph.as_default();
  tf::Tensors nodes = inputs;
  tf::Feeds feeds;
  for (tf::Tensor& input : nodes) {
    if (!is_differentiable(input.dtype())) continue;
    tf::Shape shape = input.shape();
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (unknown == Unknown::all_extents || (unknown == Unknown::first_extents && axis == 0)) shape.set(axis, -1);
    }
    const tf::Tensor placeholder = tf::placeholder(input.dtype(), shape);
    feeds.emplace_back(placeholder, input);
    input = placeholder;
  }
  tf::Tensors fetches;
  const tf::Operation effects = tf::group_effects([&] { fetches = code(nodes); });
  return tf::Session(graph).run(fetches, feeds, {effects});
}

void check_modes(const Row& row) {
  const Code op = [&](const tf::Tensors& inputs) { return row.run(inputs); };
  const Code twice_by_tape = with_gradients(with_gradients(op));
  tf::random::set_seed(1);
  const tf::Tensors eager = twice_by_tape(row.inputs);
  const auto check = [&](const char* mode, const Code& code) {
    INFO(mode);
    tf::random::set_seed(1);
    tf::Tensors results;
    CHECK_NOTHROW(results = code(row.inputs));
    CHECK(results.size() == eager.size());
    for (size_t i = 0; i < std::min(results.size(), eager.size()); ++i) {
      INFO("result " << i);
      expect_close(results[i], eager[i], has_float32(eager) ? 1e-4 : 1e-10);
    }
  };
  check("traced", tf::function(twice_by_tape));
  check("traced, under tapes", with_gradients(with_gradients(tf::function(op))));
  const auto in_session = [&](Unknown unknown) {
    return [&, unknown](const tf::Tensors& inputs) {
      return run_in_session(with_gradients(with_gradients(op, Method::graph), Method::graph), inputs, unknown);
    };
  };
  check("in a Session", in_session(Unknown::nothing));
  // Whether full_matrices adds columns, which have no gradient, depends on the extents.
  if (row.attrs.contains("full_matrices") && row.attrs.at("full_matrices").get<bool>()) return;
  check("in a Session, with unknown first extents", in_session(Unknown::first_extents));
  check("in a Session, with no extent known", in_session(Unknown::all_extents));
}

}  // namespace

TEST_CASE("gradients match finite differences to second order, with each input watched alone", "[table]") {
  for_each_row([](const Row& row) {
    if (tf::find_op(row.op).has_gradient()) {
      check_derivatives(row);
    } else {
      check_unconnected(row);
    }
  });
}

TEST_CASE("values and derivatives are the same eagerly, traced and through a Session", "[table]") {
  for_each_row(check_modes);
}

TEST_CASE("every op has a row, and a rule or a declaration that it has no derivative", "[registry]") {
  for (const std::string& name : tf::list_ops()) {
    INFO(name);
    CHECK(std::any_of(all_rows().begin(), all_rows().end(), [&](const Row& row) { return row.op == name; }));
    CHECK(tf::find_op(name).has_gradient() != tf::find_op(name).has(tf::Trait::no_derivative));
  }
}
