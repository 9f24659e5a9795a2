// Rows for constants, shapes and the four operations.
#include "test/ops/table/rows.hpp"

namespace {

const RowFamily kFamily([] {
  return std::vector<Row>{
      {"Const", {}, {{"value", values({2})}, {"dtype", tf::float64}}},
      {"Fill", {ints({2, 3}), values({})}},
      {"ZerosLike", {values({2, 3})}},
      {"OnesLike", {values({2, 3})}},
      {"Identity", {values({3})}},
      {"IdentityN", {values({3}), ints({1, 2}), values({})}},
      {"StopGradient", {values({3})}},
      {"Cast", {values({3})}, {{"DstT", tf::float64}}},
      {"Cast", {values({3})}, {{"DstT", tf::float32}}},
      {"Shape", {values({2, 3})}},
      {"Size", {values({2, 3})}},
      {"Rank", {values({2, 3})}},
      {"Reshape", {values({2, 3}), ints({3, -1})}},
      {"ExpandDims", {values({2, 3}), integer(-2)}},
      {"EnsureShape", {values({2, 3})}, {{"shape", tf::Shape{-1, 3}}}},
      {"BroadcastTo", {values({2, 1}), ints({2, 2, 3})}},
      {"SumToShape", {values({2, 2, 3}), ints({2, 1})}},
      {"AddV2", {values({2, 3}), values({3})}},
      {"Sub", {values({2, 1}), values({1, 3})}},
      {"Mul", {values({}), values({2, 3})}},
      {"Mul", {values({2, 3}), values({2, 3})}},
      {"RealDiv", {values({2, 3}), values({2, 1}, 0.5, 2)}},
      {"Neg", {values({3})}},
      {"AddN", {values({2}), values({2}), values({2})}},
      {"Sum", {values({2, 3, 2}), ints({0, -1})}},
      {"Mean", {values({2, 3}), integer(1)}, {{"keep_dims", true}}},
      {"Mean", {values({2, 3}), ints({0, 1})}},
      {"MatMul", {values({2, 3}), values({3, 4})}},
      {"MatMul", {values({3, 2}), values({3, 4})}, {{"transpose_a", true}}},
      {"MatMul", {values({2, 3}), values({4, 3})}, {{"transpose_b", true}}},
      {"MatMul", {values({3, 2}), values({4, 3})}, {{"transpose_a", true}, {"transpose_b", true}}},
  };
});

}  // namespace
