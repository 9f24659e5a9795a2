// Rows for the ops of lib/ops/reduce/: reductions, norms, running totals and sorting.
#include "test/ops/table/rows.hpp"

namespace {

// One zero in the first row and two in the second, where dividing a product by a factor goes wrong.
tf::Tensor with_zeros() { return tf::constant({{2.0, 0.0, -1.5, 0.5}, {0.0, 1.25, 0.0, 3.0}}); }

const RowFamily kReductions([] {
  return std::vector<Row>{
      {"Sum", {values({2, 3, 2}), ints({0, -1})}},
      {"Mean", {values({2, 3}), integer(1)}, {{"keep_dims", true}}},
      {"Mean", {values({2, 3}), ints({0, 1})}},
      {"Prod", {with_zeros(), integer(-1)}},
      {"Prod", {with_zeros(), ints({})}},
      {"Prod", {values({2, 2, 3}), ints({2, 0})}, {{"keep_dims", true}}},
      {"Max", {values({2, 3, 2}), ints({0, 2})}},
      {"Min", {values({2, 3}), integer(0)}, {{"keep_dims", true}}},
      {"All", {tf::constant({true, false}), integer(0)}},
      {"Any", {tf::constant({true, false}), integer(0)}},
      {"All", {tf::constant({{true, false}, {true, true}}), integer(1)}},
      {"Any", {tf::constant({{true, false}, {false, false}}), integer(0)}},
      {"Sum", {values({}), ints({})}},
  };
});

const RowFamily kNorms([] {
  return std::vector<Row>{
      {"GuardNormGradient", {values({2, 3}), values({2, 1}), values({2, 1}, 1, 2)}},
      {"MarkLostDerivative", {values({2}), tf::constant({false, false}), values({2})}},
      {"MeanSquare", {values({2, 3, 2}), ints({0, 2})}},
      {"MeanSquare", {values({2, 3}), integer(1)}, {{"keep_dims", true}}},
      {"Norm", {values({2, 3, 2}), ints({0, 2})}},
      {"Norm", {values({2, 3}), integer(1)}, {{"average", true}, {"keep_dims", true}}},
      {"Norm", {values({2, 3}), integer(0)}, {{"ord", 2.5}, {"average", true}}},
      {"Norm", {with_zeros(), integer(1)}, {{"ord", 4.0}}},
      {"SumOfSquares", {values({5, 4})}},
      {"SumOfSquares", {values({})}},
  };
});

const RowFamily kRunningTotals([] {
  return std::vector<Row>{
      {"Cumsum", {values({2, 3}), integer(1)}},
      {"Cumsum", {values({3, 2}), integer(0)}, {{"exclusive", true}, {"reverse", true}}},
      {"Cumprod", {with_zeros(), integer(1)}},
      {"Cumprod", {with_zeros(), integer(1)}, {{"exclusive", true}}},
      {"Cumprod", {with_zeros(), integer(0)}, {{"reverse", true}}},
      {"LinearRecurrence", {with_zeros(), values({2, 4}), integer(1)}},
      {"Cumsum", {values({2, 3}), tf::constant(-2, tf::int64)}},
  };
});

const RowFamily kOrderings([] {
  return std::vector<Row>{
      {"ArgMax", {values({2, 3}), integer(1)}},
      {"ArgMin", {values({2, 3}), integer(0)}},
      {"TopKV2", {values({2, 2, 3}), integer(2)}},
      {"Sort", {values({2, 3})}},
      {"Sort", {values({2, 3})}, {{"descending", true}, {"index_type", tf::int64}}},
      {"Sort", {ints({3, -1, 3, 0})}},
      {"ArgMax", {values({2, 3}), integer(-2)}},
  };
});

const RowFamily kLookups([] {
  const tf::Tensor tables = tf::constant({{-1.5, -0.5, 0.25, 1.0, 1.5}, {-1.0, 0.0, 0.0, 0.5, 9.0}});
  const tf::Tensor length = tf::constant(5, tf::int64);
  const tf::Attrs after = {{"side", "right"}, {"out_type", tf::int64}};
  return std::vector<Row>{
      {"SortedLength", {tf::constant({{0.5, 1.0, 1.0, 2.0}, {0.5, 1.0, 0.75, 2.0}})}},
      {"SortedLength", {tf::constant({0.5, 1.0, 2.0})}, {{"allows_nan", false}}},
      {"SearchSorted", {tf::constant({-1.5, -0.5, 0.25, 1.0, 1.5}), values({2, 2}), length}},
      {"SearchSorted", {tables, values({2, 3}), tf::constant({5, 5}, tf::int64)}, after},
      // The first place lies beyond the segment, and the last segment runs backwards.
      {"InterpolateSegment",
       {tf::constant({-3.0, 0.25, 0.5}), tf::constant({-2.0, -1.0, 2.0}), values({3}), tf::constant({1.0, 1.5, -1.0}),
        values({3})}},
  };
});

}  // namespace
