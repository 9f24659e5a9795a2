// Every row of the table of ops under `vmap`, against a loop over the examples.
// To run the rows of one op: test_ops "[batching]" -c MatMul
#include <algorithm>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/autodiff/derivatives.hpp"
#include "tapeflow/extend/registry.hpp"
#include "tapeflow/graph/session.hpp"
#include "tapeflow/transform/vmap.hpp"
#include "test/ops/table/rows.hpp"
#include "test/support/expect.hpp"

namespace {

using tf::Tensor;
using tf::Tensors;
using Code = std::function<Tensors(const Tensors&)>;

// No row has an extent of 7, so a rule that takes another axis for the batch gives a wrong shape.
constexpr int kExamples = 7;

bool accepts(const Row& row, const Tensors& inputs, const Tensors& like) {
  try {
    const Tensors results = row.run(inputs);
    const auto same_shape = [](const Tensor& a, const Tensor& b) { return a.shape() == b.shape(); };
    return std::equal(results.begin(), results.end(), like.begin(), like.end(), same_shape);
  } catch (const tf::Error&) {
    return false;
  }
}

/// A batch of values for one input, which differ between examples wherever the op allows that.
Tensor examples_of(const Row& row, size_t input) {
  const Tensor& given = row.inputs[input];
  const Tensors results = row.run(row.inputs);
  Tensors examples;
  for (int example = 0; example < kExamples; ++example) {
    Tensors inputs = row.inputs;
    if (is_floating(given.dtype())) {
      inputs[input] = given * (1 - 0.01 * example);
    } else if (example % 2 == 1 && given.rank() > 0) {
      inputs[input] = tf::reverse(given, 0);
    }
    examples.push_back(accepts(row, inputs, results) ? inputs[input] : given);
  }
  return tf::stack(examples);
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

void check_sizes_of_batch(const Code& mapped, const Tensors& batches, const Tensors& want) {
  expect_alike(with_unknown_extents(mapped, batches, 1), want);
  expect_alike(with_unknown_extents(mapped, batches, 2), want);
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

void check_subset(const Row& row, const std::vector<size_t>& positions) {
  Tensors batches;
  for (const size_t position : positions) batches.push_back(examples_of(row, position));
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

  Tensors batches;
  for (const size_t position : positions) batches.push_back(examples_of(row, position));
  const Tensors want = looped(tf::grad(losses))(batches);
  expect_alike(tf::vmap(tf::grad(losses))(batches), want);
  expect_alike(tf::grad(tf::vmap(losses))(batches), want);
}

bool has_floats(const Tensors& tensors) {
  return std::any_of(tensors.begin(), tensors.end(), [](const Tensor& x) { return is_floating(x.dtype()); });
}

}  // namespace

TEST_CASE("vmap equals the loop for every op and each subset of batched inputs", "[batching]") {
  for_each_row([](const Row& row) {
    // test/transform/vmap_test.cpp has the stateful ops.
    if (!tf::find_op(row.op).has(tf::Trait::stateful)) check_subsets(row);
  });
}

TEST_CASE("vmap and grad give the loop's gradients in either order", "[batching]") {
  for_each_row([](const Row& row) {
    if (tf::find_op(row.op).has_gradient() && has_floats(row.inputs) && has_floats(row.run(row.inputs))) {
      check_gradients_of_examples(row);
    }
  });
}
