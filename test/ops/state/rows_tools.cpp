// Rows for the ops behind check_numerics and custom_gradient.
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/autodiff/custom_gradient.hpp"
#include "tapeflow/math.hpp"
#include "test/ops/table/rows.hpp"

namespace {

const RowFamily kFamily([] {
  const auto exponential = tf::custom_gradient([](const tf::Tensors& x) {
    const tf::Tensor y = tf::exp(x[0]);
    return std::pair(tf::Tensors{y}, [y](const tf::Tensors& dy) { return dy[0] * y; });
  });
  return std::vector<Row>{
      {"CheckNumerics", {values({3})}, {{"message", "x"}}},
      {"CheckResults", {values({3}), values({2})}, {{"op", "Slice"}, {"num_inputs", 1}}},
      {"CustomGradient", {values({3})}, {}, exponential},
  };
});

}  // namespace
