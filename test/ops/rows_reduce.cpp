// Rows for reductions, scans, sorting, random draws and the fused ops of neural networks.
#include "test/ops/rows.hpp"

namespace {

// One zero in the first row and two in the second, where dividing a product by a factor goes wrong.
tf::Tensor with_zeros() { return tf::constant({{2.0, 0.0, -1.5, 0.5}, {0.0, 1.25, 0.0, 3.0}}); }

tf::Tensor key() { return tf::constant({7, 3}, tf::int64); }

const RowFamily kReductions([] {
  return std::vector<Row>{
      {"Prod", {with_zeros(), integer(-1)}},
      {"Prod", {with_zeros(), ints({})}},
      {"Prod", {values({2, 2, 3}), ints({2, 0})}, {{"keep_dims", true}}},
      {"All", {tf::constant({true, false}), integer(0)}},
      {"Any", {tf::constant({true, false}), integer(0)}},
      {"Cumsum", {values({2, 3}), integer(1)}},
      {"Cumsum", {values({3, 2}), integer(0)}, {{"exclusive", true}, {"reverse", true}}},
      {"Cumprod", {with_zeros(), integer(1)}},
      {"Cumprod", {with_zeros(), integer(1)}, {{"exclusive", true}}},
      {"Cumprod", {with_zeros(), integer(0)}, {{"reverse", true}}},
      {"LinearRecurrence", {with_zeros(), values({2, 4}), integer(1)}},
      {"ArgMax", {values({2, 3}), integer(1)}},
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

}  // namespace
