// Fashion-MNIST: 28 by 28 grey pictures of clothes in ten classes, 60,000 to train on and 10,000 to test with.
#pragma once

#include <string>
#include <tapeflow/tapeflow.hpp>

namespace tf = tapeflow;

/// Where Debian's package dataset-fashion-mnist puts the files.
inline const std::string kFashionFolder = "/usr/share/datasets/fashion-mnist";

/// The images and the labels of the part "train" or "t10k". Pixels stay bytes, which take a quarter of the memory.
inline tf::Tensors load_fashion(const std::string& folder, const std::string& part) {
  const auto load = [&](const std::string& name) { return tf::io::load_idx(folder + "/" + part + name); };
  return {load("-images-idx3-ubyte.gz"), tf::cast(load("-labels-idx1-ubyte.gz"), tf::int32)};
}

/// A batch of images as float32 [batch, 28, 28, 1], with a mean of about 0 and a deviation of about 1.
inline tf::Tensor standardize(const tf::Tensor& images) {
  return tf::expand_dims((tf::cast(images, tf::float32) - 73) / 90, -1);
}

/// The share of the images that a model classifies correctly, in evaluation mode.
inline double test_accuracy(const tf::nn::Module& model, const tf::Tensors& test) {
  const tf::train::Accuracy accuracy;
  model.set_training(false);
  for (const tf::Tensors& batch : tf::data::Batches(test, {.batch_size = 128, .shuffle = false})) {
    accuracy.add(batch[1], model(standardize(batch[0])));
  }
  model.set_training(true);
  return accuracy.result();
}
