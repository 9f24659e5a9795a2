// Rows for reductions, scans, sorting, random draws and the fused ops of neural networks.
#include "test/ops/table/rows.hpp"

namespace {

// One zero in the first row and two in the second, where dividing a product by a factor goes wrong.
tf::Tensor with_zeros() { return tf::constant({{2.0, 0.0, -1.5, 0.5}, {0.0, 1.25, 0.0, 3.0}}); }

tf::Tensor key() { return tf::constant({7, 3}, tf::int64); }

const RowFamily kReductions([] {
  return std::vector<Row>{
      {"Prod", {with_zeros(), integer(-1)}},
      {"Prod", {with_zeros(), ints({})}},
      {"Prod", {values({2, 2, 3}), ints({2, 0})}, {{"keep_dims", true}}},
      {"Max", {values({2, 3, 2}), ints({0, 2})}},
      {"Min", {values({2, 3}), integer(0)}, {{"keep_dims", true}}},
      {"GuardNormGradient", {values({2, 3}), values({2, 1}), values({2, 1}, 1, 2)}},
      {"MeanSquare", {values({2, 3, 2}), ints({0, 2})}},
      {"MeanSquare", {values({2, 3}), integer(1)}, {{"keep_dims", true}}},
      {"Norm", {values({2, 3, 2}), ints({0, 2})}},
      {"Norm", {values({2, 3}), integer(1)}, {{"average", true}, {"keep_dims", true}}},
      {"Norm", {values({2, 3}), integer(0)}, {{"ord", 2.5}, {"average", true}}},
      {"Norm", {with_zeros(), integer(1)}, {{"ord", 4.0}}},
      {"GlobalNorm", {values({2, 3}), values({2})}},
      {"ClipToNorm", {values({2, 3}), tf::constant(3.0)}, {{"limit", 2.0}}},
      {"ClipToNorm", {values({3}), tf::constant(1.0)}, {{"limit", 2.0}}},
      {"L2Loss", {values({2, 3})}},
      {"All", {tf::constant({true, false}), integer(0)}},
      {"Any", {tf::constant({true, false}), integer(0)}},
      {"Cumsum", {values({2, 3}), integer(1)}},
      {"Cumsum", {values({3, 2}), integer(0)}, {{"exclusive", true}, {"reverse", true}}},
      {"Cumprod", {with_zeros(), integer(1)}},
      {"Cumprod", {with_zeros(), integer(1)}, {{"exclusive", true}}},
      {"Cumprod", {with_zeros(), integer(0)}, {{"reverse", true}}},
      {"LinearRecurrence", {with_zeros(), values({2, 4}), integer(1)}},
      {"ArgMax", {values({2, 3}), integer(1)}},
      {"TopKV2", {values({2, 2, 3}), integer(2)}},
      {"Sort", {values({2, 3})}},
      {"ArgMin", {values({2, 3}), integer(0)}},
  };
});

const RowFamily kDraws([] {
  return std::vector<Row>{
      {"DrawUniform", {ints({2, 3}), key()}},
      {"DrawNormal", {ints({5}), key()}, {{"truncated", true}, {"dtype", tf::float64}}},
      {"DrawIntegers", {ints({4}), key()}, {{"minval", -3}, {"maxval", 9}}},
      {"DrawPermutation", {ints({6}), key()}},
      {"DrawCategorical", {values({2, 3}), key()}, {{"num_samples", 4}}},
      {"Dropout", {values({2, 4}), key()}, {{"rate", 0.4}}},
  };
});

const RowFamily kSoftmaxes([] {
  return std::vector<Row>{
      {"Softmax", {values({2, 3})}},
      {"LogSoftmax", {values({2, 1, 3})}},
      {"SoftmaxGrad", {values({2, 3}), values({2, 3})}},
      {"SoftmaxCrossEntropyWithLogits", {values({2, 3}), values({2, 3}, 0, 1)}},
      {"SparseSoftmaxCrossEntropyWithLogits", {values({2, 3}), ints({2, 0})}},
      {"SparseSoftmaxCrossEntropyWithLogits", {values({3}), integer(1)}},
      {"BiasAdd", {values({2, 3}), values({3})}},
      {"BiasAdd", {values({1, 2, 3}), values({2})}, {{"data_format", "NCHW"}}},
  };
});

// x, then a scale, an offset or a gradient, a mean and a variance.
tf::Tensors batch_norm_inputs(const tf::Shape& x, const tf::Shape& third = {2}, tf::DType dtype = tf::float64) {
  return {values(x, -2, 2, dtype), values({2}, -1, 1, dtype), values(third, -1, 1, dtype), values({2}, -1, 1, dtype),
          values({2}, 1, 2, dtype)};
}

const RowFamily kNormalizations([] {
  return std::vector<Row>{
      {"LayerNorm", {values({2, 3}), values({3}), values({3})}, {{"epsilon", 0.1}}},
      {"LayerNormGrad", {values({2, 1, 3}), values({3}), values({2, 1, 3})}, {{"epsilon", 0.1}}},
      {"FusedBatchNormV3", batch_norm_inputs({2, 1, 2, 2}, {2}, tf::float32), {{"epsilon", 0.1}}},
      {"BatchNorm", batch_norm_inputs({3, 2}), {{"epsilon", 0.1}, {"exponential_avg_factor", 0.25}}},
      {"BatchNorm", batch_norm_inputs({1, 2, 3}), {{"epsilon", 0.1}, {"data_format", "NCHW"}}},
      {"BatchNorm", batch_norm_inputs({3, 2}), {{"epsilon", 0.1}, {"is_training", false}}},
      {"BatchNormGrad", batch_norm_inputs({3, 2}, {3, 2}), {{"epsilon", 0.1}}},
      {"BatchNormGrad", batch_norm_inputs({3, 2}, {3, 2}), {{"epsilon", 0.1}, {"is_training", false}}},
  };
});

const RowFamily kAttention([] {
  const tf::Tensor no_mask = tf::constant(true);
  const tf::Tensor mask = tf::constant({{false, false, false}, {true, false, true}});  // The first query sees nothing.
  return std::vector<Row>{
      {"Attention", {values({2, 3, 2}), values({2, 3, 2}), values({2, 3, 1}), no_mask}, {{"causal", true}}},
      {"Attention", {values({2, 2}), values({3, 2}), values({3, 2}), mask}, {{"scale", 0.4}}},
      {"Attention", {values({2, 2}), values({4, 2}), values({4, 1}), no_mask, integer(1)}, {{"causal", true}}},
      {"AttentionGrad", {values({2, 2}), values({3, 2}), values({3, 1}), mask, values({2, 1})}},
  };
});

}  // namespace
