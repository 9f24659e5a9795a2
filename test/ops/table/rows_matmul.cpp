// Rows for MatMul.
#include "test/ops/table/rows.hpp"

namespace {

const RowFamily kFamily([] {
  return std::vector<Row>{
      {"MatMul", {values({2, 3}), values({3, 4})}},
      {"MatMul", {values({3, 2}), values({3, 4})}, {{"transpose_a", true}}},
      {"MatMul", {values({2, 3}), values({4, 3})}, {{"transpose_b", true}}},
      {"MatMul", {values({3, 2}), values({4, 3})}, {{"transpose_a", true}, {"transpose_b", true}}},
  };
});

}  // namespace
