// Saving a function as ONNX, and comparing the loaded model with it.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tapeflow/autodiff/tape.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/onnx.hpp"
#include "test/support/expect.hpp"
#include "test/support/scratch_folder.hpp"

using TensorFunction = std::function<tf::Tensors(const tf::Tensors&)>;

/// The specs of the inputs, with all extents unknown but the last `known_axes` of the floating ones.
inline std::vector<tf::io::InputSpec> specs_for(const tf::Tensors& inputs, int known_axes) {
  std::vector<tf::io::InputSpec> specs;
  for (const tf::Tensor& input : inputs) {
    const bool is_all_known = known_axes == tf::Shape::kMaxRank;
    const int kept = tf::is_floating(input.dtype()) || is_all_known ? known_axes : 0;
    tf::Shape shape = input.shape();
    for (int axis = 0; axis < shape.rank() - kept; ++axis) shape.set(axis, -1);
    specs.push_back({"x" + std::to_string(specs.size()), input.dtype(), shape});
  }
  return specs;
}

inline void expect_same_outputs(const tf::Tensors& got, const tf::Tensors& want, double tolerance = 1e-4) {
  REQUIRE(got.size() == want.size());
  for (size_t i = 0; i < want.size(); ++i) {
    INFO("output " << i);
    expect_close(got[i], want[i], tolerance);
  }
}

/// Saves the function once for these very shapes, and once with the unknown extents of `specs_for`.
inline void expect_round_trip(const TensorFunction& function, const tf::Tensors& inputs, int known_axes = 1) {
  const ScratchFolder folder;
  for (const int known : {tf::Shape::kMaxRank, known_axes}) {
    INFO("with " << known << " known axes");
    tf::io::save_onnx(folder.path("model.onnx"), function, specs_for(inputs, known));
    expect_same_outputs(tf::io::load_onnx(folder.path("model.onnx")).run(inputs), function(inputs));
  }
}

/// The function that gives the gradients of the floating inputs and of `variables`, for a loss on all results.
inline TensorFunction gradient_of(const TensorFunction& function, const tf::Variables& variables = {}) {
  return [=](tf::Tensors inputs) {
    tf::Sources sources = variables;
    for (tf::Tensor& input : inputs) {
      if (!tf::is_floating(input.dtype())) continue;
      input = tf::identity(input);
      sources.emplace_back(input);
    }
    tf::GradientTape tape;
    tape.watch(sources);
    tf::Tensors losses;
    for (const tf::Tensor& result : function(inputs)) {
      if (tf::is_floating(result.dtype())) losses.push_back(tf::sin(result));
    }
    tf::Tensors gradients;
    for (const tf::Gradient& gradient : tape.gradient(losses, sources, {.unconnected = tf::Unconnected::zero})) {
      gradients.push_back(gradient.dense());
    }
    return gradients;
  };
}
