// What the tests of ONNX's layers share.
#pragma once

#include "tapeflow/tapeflow.hpp"
#include "test/onnx/load/model_file.hpp"

/// sin(0.7 * i + phase) for element `i`. Expected values were computed for the same numbers, rounded to float32.
inline tf::Tensor waves(const tf::Shape& shape, double phase = 0) {
  return tf::reshape(tf::sin(0.7 * tf::range(shape.num_elements(), tf::float64) + phase), shape);
}

inline tf::Tensors with(tf::Tensors inputs, const tf::Tensors& more) {
  inputs.insert(inputs.end(), more.begin(), more.end());
  return inputs;
}

/// Checks the gradients of all outputs by all floating inputs, and that `vmap` gives what a loop does.
inline void expect_transforms(const tf::io::OnnxModel& model, const tf::Tensors& inputs) {
  tf::Tensors floating;
  for (const tf::Tensor& input : inputs) {
    if (is_floating(input.dtype())) floating.push_back(input);
  }
  const auto run = [&](const tf::Tensors& changed) {
    tf::Tensors all = inputs;
    auto next = changed.begin();
    for (tf::Tensor& input : all) {
      if (is_floating(input.dtype())) input = *next++;
    }
    return model.run(all);
  };
  const tf::GradientReport report = tf::check_gradients(run, floating);
  INFO(report);
  CHECK(report.ok());

  tf::Tensors halved;
  tf::Tensors both;
  for (const tf::Tensor& input : floating) {
    halved.push_back(input / 2);
    both.push_back(tf::stack({input, input / 2}));
  }
  expect_close(tf::vmap(run)(both)[0], tf::stack({run(floating)[0], run(halved)[0]}));
}

/// Runs an op with all of its inputs fed, in all modes and under those transforms.
inline tf::Tensors run_layer(const std::string& op, const tf::Tensors& inputs, const Settings& settings = {},
                             OpOptions options = {}) {
  options.num_fed = static_cast<int>(inputs.size());
  tf::Tensors fed = inputs;
  std::erase_if(fed, [](const tf::Tensor& input) { return !input.defined(); });
  expect_transforms(model_of_op(op, inputs, settings, options), fed);
  return run_op(op, inputs, settings, options);
}
