// The basic layers: Dense, Embedding, Dropout, Flatten and Lambda.
//
// A layer creates its weights when it is constructed, and names them as Keras does. Apply it as `layer(x)`. Every layer
// is a Module. See docs/guide/layers.md for examples.
#pragma once

#include <functional>

#include "tapeflow/nn/initializers.hpp"
#include "tapeflow/nn/module.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::nn {

/// The options of Dense.
struct DenseOptions {
  bool use_bias = true;  ///< Whether to add a bias, which starts at zero.
  initializers::Initializer kernel_initializer = initializers::glorot_uniform();  ///< Initialises the kernel.
  DType dtype = float32;  ///< The dtype of the weights and of the input.
};

/// A fully connected layer: `matmul(x, kernel) + bias`, from [..., inputs] to [..., units].
class Dense : public Cloneable<Dense> {
 public:
  /// Creates a layer from `inputs` features to `units` features.
  Dense(int64_t inputs, int64_t units, const DenseOptions& options = {});

  /// The kernel, [inputs, units].
  Variable kernel() const { return kernel_; }
  /// The bias, [units], or an empty handle without `use_bias`.
  Variable bias() const { return bias_; }

 protected:
  void list_parts(Parts& parts) const override;
  Tensor forward(const Tensor& x) const override;
  Dense rebuild() const override;

 private:
  Variable kernel_;
  Variable bias_;
};

/// The options of Embedding.
struct EmbeddingOptions {
  initializers::Initializer embeddings_initializer = initializers::uniform(-0.05, 0.05);  ///< Initialises the table.
  DType dtype = float32;                                                                  ///< The dtype of the table.
};

/// A trainable lookup table, from integer ids [...] to vectors [..., width]. An id that is out of range throws. The
/// table's gradient is sparse.
class Embedding : public Cloneable<Embedding> {
 public:
  /// Creates a table for the ids from 0 to `count` - 1.
  Embedding(int64_t count, int64_t width, const EmbeddingOptions& options = {});

  /// The table, [count, width].
  Variable embeddings() const { return embeddings_; }

 protected:
  void list_parts(Parts& parts) const override;
  Tensor forward(const Tensor& ids) const override;
  Embedding rebuild() const override;

 private:
  Variable embeddings_;
};

/// Applies `dropout` in training mode, and returns its input unchanged in evaluation mode.
class Dropout : public Cloneable<Dropout> {
 public:
  /// `rate` is the fraction of the elements that is dropped: at least 0, and below 1.
  explicit Dropout(double rate);

 protected:
  Tensor forward(const Tensor& x) const override;
  Dropout rebuild() const override { return Dropout(rate_); }

 private:
  double rate_;
};

/// Reshapes [batch, ...] to [batch, features].
class Flatten : public Cloneable<Flatten> {
 protected:
  Tensor forward(const Tensor& x) const override;
  Flatten rebuild() const override { return {}; }
};

/// Wraps a function without weights as a layer, as in `Lambda([](const Tensor& x) { return x / 255; })`.
class Lambda : public Cloneable<Lambda> {
 public:
  /// Stores the function. Throws if it is empty.
  explicit Lambda(std::function<Tensor(const Tensor&)> function);

 protected:
  Tensor forward(const Tensor& x) const override { return function_(x); }
  Lambda rebuild() const override { return Lambda(function_); }

 private:
  std::function<Tensor(const Tensor&)> function_;
};

}  // namespace tapeflow::nn
#pragma GCC visibility pop
