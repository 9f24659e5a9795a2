// Every row of the table of ops under `vmap`, against a loop over the examples.
// To run the rows of one op: test_ops "[batching]" -c MatMul
#include <algorithm>
#include <cmath>
#include <string_view>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/autodiff/derivatives.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/extend/registry.hpp"
#include "tapeflow/graph/session.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/reduction.hpp"
#include "tapeflow/transform/vmap.hpp"
#include "test/ops/table/rows.hpp"
#include "test/support/expect.hpp"

namespace {

using tf::Tensor;
using tf::Tensors;
using Code = std::function<Tensors(const Tensors&)>;

// No row has an extent of 7, so a rule that takes another axis for the batch gives a wrong shape.
constexpr int kExamples = 7;

bool all_finite(const Tensor& x) {
  const std::vector<double> numbers = x.to_vector<double>();
  return std::all_of(numbers.begin(), numbers.end(), [](double number) { return std::isfinite(number); });
}

/// Whether the op takes the inputs, and gives results that have the shapes of `like` and are as finite.
bool accepts(const Row& row, const Tensors& inputs, const Tensors& like) {
  try {
    const Tensors results = row.run(inputs);
    const auto alike = [](const Tensor& a, const Tensor& b) {
      return a.shape() == b.shape() && all_finite(a) == all_finite(b);
    };
    return std::equal(results.begin(), results.end(), like.begin(), like.end(), alike);
  } catch (const tf::Error&) {
    return false;
  }
}

/// Other values of an input for one example, the most different first. Scaling alone would leave the order of floats as
/// it is, and with it the positions of maxima.
Tensors variants_of(const Tensor& given, int example) {
  if (example == 0 || given.size() == 0) return {};
  const Tensor reversed = tf::reshape(tf::reverse(tf::reshape(given, -1), 0), given.shape());
  if (is_floating(given.dtype())) {
    const double scale = 1 - 0.01 * example;
    return {(example % 2 == 1 ? reversed : given) * scale, given * scale};
  }
  if (given.dtype() == tf::boolean) {
    const Tensor positions = tf::reshape(tf::range(given.size(), tf::int32), given.shape());
    return {given != (tf::floormod(positions, example) == 0), reversed};
  }
  const Tensor rotated = tf::floormod(given + example, tf::maximum(tf::reduce_max(given), 1) + 1);
  const Tensor reordered = given.rank() > 0 ? tf::reverse(given, 0) : given;
  const Tensor zeros_and_ones = tf::floormod(given + example, 2);
  if (example % 2 == 1) return {rotated, zeros_and_ones, reordered};
  return {reordered, rotated, zeros_and_ones};
}

/// A batch for each input at `positions`, whose values differ between examples wherever the op allows that.
Tensors examples_of(const Row& row, const std::vector<size_t>& positions) {
  const Tensors results = row.run(row.inputs);
  std::vector<Tensors> examples(positions.size());
  for (int example = 0; example < kExamples; ++example) {
    Tensors inputs = row.inputs;
    for (size_t i = 0; i < positions.size(); ++i) {
      const Tensor& given = row.inputs[positions[i]];
      Tensor& input = inputs[positions[i]];
      for (const Tensor& variant : variants_of(given, example)) {
        input = variant;
        if (accepts(row, inputs, results)) break;
        input = given;
      }
      examples[i].push_back(input);
    }
  }
  Tensors batches;
  for (const Tensors& values : examples) batches.push_back(tf::stack(values));
  return batches;
}

/// The row as a function of the inputs at some positions. The other inputs keep the row's values.
Code function_of(const Row& row, const std::vector<size_t>& positions) {
  return [&row, positions](const Tensors& given) {
    Tensors inputs = row.inputs;
    for (size_t i = 0; i < positions.size(); ++i) inputs[positions[i]] = given[i];
    return row.run(inputs);
  };
}

Code looped(const Code& code) {
  return [=](const Tensors& batches) {
    std::vector<Tensors> outputs;
    for (int64_t example = 0; example < batches[0].shape()[0]; ++example) {
      Tensors slices;
      for (const Tensor& batch : batches) slices.push_back(batch(example));
      const Tensors results = code(slices);
      outputs.resize(results.size());
      for (size_t i = 0; i < results.size(); ++i) outputs[i].push_back(results[i]);
    }
    Tensors stacked;
    for (const Tensors& output : outputs) stacked.push_back(tf::stack(output));
    return stacked;
  };
}

void expect_alike(const Tensors& got, const Tensors& want) {
  REQUIRE(got.size() == want.size());
  for (size_t i = 0; i < got.size(); ++i) expect_close(got[i], want[i], want[i].dtype() == tf::float32 ? 1e-4 : 1e-9);
}

/// Runs the code in a graph that does not know the first `axes` extents of any input.
Tensors with_unknown_extents(const Code& code, const Tensors& inputs, int axes) {
  const tf::Graph graph;
  const auto building = graph.as_default();
  Tensors placeholders;
  tf::Feeds feeds;
  for (const Tensor& input : inputs) {
    tf::Shape shape = input.shape();
    const int unknown_axes = is_floating(input.dtype()) ? std::min(axes, shape.rank()) : 1;
    for (int axis = 0; axis < unknown_axes; ++axis) shape.set(axis, -1);
    placeholders.push_back(tf::placeholder(input.dtype(), shape));
    feeds.emplace_back(placeholders.back(), input);
  }
  return tf::Session(graph).run(code(placeholders), feeds);
}

/// Runs the batch in a graph that is also fed the shared inputs, and so does not know the values of axes and shapes.
void check_fed_shared_inputs(const Row& row, const std::vector<size_t>& positions, const Tensors& batches,
                             const Tensors& want) {
  const tf::Graph graph;
  const auto building = graph.as_default();
  Row fed = row;
  tf::Feeds feeds;
  for (Tensor& input : fed.inputs) {
    feeds.emplace_back(tf::placeholder(input.dtype(), input.shape()), input);
    input = feeds.back().first;
  }
  expect_alike(tf::Session(graph).run(tf::vmap(function_of(fed, positions))(batches), feeds), want);
}

void check_sizes_of_batch(const Code& mapped, const Tensors& batches, const Tensors& want) {
  expect_alike(with_unknown_extents(mapped, batches, 1), want);
  expect_alike(with_unknown_extents(mapped, batches, 2), want);
  expect_alike(with_unknown_extents(mapped, batches, tf::Shape::kMaxRank), want);
  for (const int size : {0, 1}) {
    INFO("a batch of " << size);
    const auto first_of = [&](Tensors tensors) {
      for (Tensor& tensor : tensors) tensor = tensor(tf::Slice{0, size});
      return tensors;
    };
    expect_alike(mapped(first_of(batches)), first_of(want));
  }
}

void check_nested(const Code& code, const Tensors& batches) {
  Tensors twice;
  for (const Tensor& batch : batches) twice.push_back(tf::stack({batch, tf::reverse(batch, 0)}));
  expect_alike(tf::vmap(tf::vmap(code))(twice), looped(looped(code))(twice));
}

bool holds_positions_or_key(const Row& row, size_t position) {
  const auto& inputs = tf::find_op(row.op).signature().inputs;
  if (row.call || std::ssize(row.inputs) != inputs.size() || !is_integer(row.inputs[position].dtype())) return false;
  const std::string_view name = inputs[static_cast<int>(position)].name;
  return name == "indices" || name == "segment_ids" || name == "labels" || name == "key";
}

void check_subset(const Row& row, const std::vector<size_t>& positions) {
  const Tensors batches = examples_of(row, positions);
  const Code code = function_of(row, positions);
  const Code mapped = tf::vmap(code);
  const Tensors want = looped(code)(batches);

  Tensors got;
  try {
    got = mapped(batches);
  } catch (const tf::Error& error) {
    // Only integers, such as an axis, and the inputs of the few ops that count or search may decide a shape.
    const auto is_float = [](const Tensor& batch) { return is_floating(batch.dtype()); };
    const bool sizes_from_floats = row.op == "Range" || row.op == "Unique" || row.op == "Where";
    INFO(error.what());
    CHECK((sizes_from_floats || !std::all_of(batches.begin(), batches.end(), is_float)));
    CHECK(std::string(error.message()).starts_with("vmap: the shape that"));
    return;
  }
  expect_alike(got, want);
  check_sizes_of_batch(mapped, batches, want);
  check_nested(code, batches);
  // A batch of integers may be axes, which are refused once the shape of the result is unknown.
  const bool may_hold_axes = std::any_of(positions.begin(), positions.end(), [&](size_t position) {
    return is_integer(row.inputs[position].dtype()) && !holds_positions_or_key(row, position);
  });
  if (!may_hold_axes) check_fed_shared_inputs(row, positions, batches, want);
}

void check_subsets(const Row& row) {
  for (unsigned subset = 1; subset < 1U << row.inputs.size(); ++subset) {
    INFO("the batched inputs, as bits: " << subset);
    std::vector<size_t> positions;
    for (size_t input = 0; input < row.inputs.size(); ++input) {
      if ((subset >> input & 1U) != 0) positions.push_back(input);
    }
    check_subset(row, positions);
  }
}

/// The row's results, and the gradients of a nonlinear loss on them, as a function of the floating inputs.
void check_gradients_of_examples(const Row& row) {
  std::vector<size_t> positions;
  for (size_t input = 0; input < row.inputs.size(); ++input) {
    if (is_differentiable(row.inputs[input].dtype())) positions.push_back(input);
  }
  const Code code = function_of(row, positions);
  const Code losses = [&](const Tensors& inputs) {
    Tensors squares;
    for (const Tensor& result : code(inputs)) {
      if (is_differentiable(result.dtype())) squares.push_back(result * (1 + 0.25 * result));
    }
    return squares;
  };

  const Tensors batches = examples_of(row, positions);
  const Tensors want = looped(tf::grad(losses))(batches);
  expect_alike(tf::vmap(tf::grad(losses))(batches), want);
  expect_alike(tf::grad(tf::vmap(losses))(batches), want);
}

bool has_floats(const Tensors& tensors) {
  return std::any_of(tensors.begin(), tensors.end(), [](const Tensor& x) { return is_floating(x.dtype()); });
}

}  // namespace

TEST_CASE("the examples have different indices and keys, or a rule could mix them up unseen", "[batching]") {
  for_each_row([](const Row& row) {
    for (size_t input = 0; input < row.inputs.size(); ++input) {
      if (!holds_positions_or_key(row, input) || row.inputs[input].size() == 0) continue;
      const Tensor batch = examples_of(row, {input})[0];
      CHECK(tf::reduce_any(batch != batch(0)).item<bool>());
    }
  });
}

TEST_CASE("vmap equals the loop for every op and each subset of batched inputs", "[batching]") {
  for_each_row([](const Row& row) {
    // test/transform/vmap_test.cpp has the ops that change state.
    if (!tf::find_op(row.op).has(tf::Trait::stateful) || row.op == "CheckNumerics") check_subsets(row);
  });
}

TEST_CASE("vmap and grad give the loop's gradients in either order", "[batching]") {
  for_each_row([](const Row& row) {
    if (tf::find_op(row.op).has_gradient() && has_floats(row.inputs) && has_floats(row.run(row.inputs))) {
      check_gradients_of_examples(row);
    }
  });
}
