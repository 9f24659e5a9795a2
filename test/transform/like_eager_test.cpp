// Rare cases in which a loop, a branch or a traced function under a tape could differ from eager code.
#include "test/transform/modes.hpp"

TEST_CASE("a sparse gradient gains no rows from iterations that gather different numbers of them") {
  const tf::Variable table(tf::ones({4, 2}));
  const auto add_rows = [&](const Tensor& sum, const Tensor& ids) {
    return std::pair(sum + tf::reduce_sum(tf::gather(table, tf::boolean_mask(ids, ids > 0))), Tensors{});
  };
  tf::GradientTape tape;
  const Tensor total = tf::scan(add_rows, tf::constant(0.0F), tf::constant({{1, 2}, {3, -1}})).first;
  expect_values(tape.gradient(total, {table})[0].slices().indices, {1, 2, 3});
}
