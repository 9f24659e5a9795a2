#include "lib/onnx/load/ops/reduction.hpp"

#include <algorithm>
#include <set>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/cumulative.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/order.hpp"
#include "tapeflow/reduction.hpp"
#include "tapeflow/statistics.hpp"

namespace tapeflow::onnx {
namespace {

using Reduction = Tensor (*)(const Tensor&, const Axes&, const ReduceOptions&);

// The axes are an attribute in the opsets before `kAxesAreInputSince`.
template <Reduction kReduction, int kAxesAreInputSince = 18>
Translation reduce(Attributes& attributes) {
  const IntegersArgument given_axes(attributes, "axes", 1, kAxesAreInputSince);
  const bool keeps_axes = attributes.flag("keepdims", true);
  const bool none_means_none = attributes.flag("noop_with_empty_axes");
  return [=](const Call& call) {
    const Value& x = call[0];
    Integers axes = given_axes.is_given(call) ? given_axes(call).known_integers() : Integers();
    if (axes.empty() && !none_means_none) axes = plain_order(x.rank());
    std::set<int64_t> stored_axes;
    for (const int64_t axis : axes) stored_axes.insert(x.stored_axis(axis));
    const Tensor result =
        kReduction(x.stored(), Integers(stored_axes.begin(), stored_axes.end()), {.keepdims = keeps_axes});
    return keeps_axes ? x.with_stored(result) : x.with_stored(result, axes);
  };
}

Tensor largest(const Tensor& x, const Axes& axes, const ReduceOptions& options) {
  return x.dtype() == boolean ? reduce_any(x, axes, options) : reduce_max(x, axes, options);
}

Tensor smallest(const Tensor& x, const Axes& axes, const ReduceOptions& options) {
  return x.dtype() == boolean ? reduce_all(x, axes, options) : reduce_min(x, axes, options);
}

Tensor sum_of_magnitudes(const Tensor& x, const Axes& axes, const ReduceOptions& options) {
  return reduce_sum(abs(x), axes, options);
}

Tensor sum_of_squares(const Tensor& x, const Axes& axes, const ReduceOptions& options) {
  return reduce_sum(square(x), axes, options);
}

// Its gradient at zero is zero, as PyTorch's is.
Tensor euclidean_norm(const Tensor& x, const Axes& axes, const ReduceOptions& options) {
  const Tensor sum = sum_of_squares(x, axes, options);
  return where(sum == 0, 0, sqrt(sum));
}

Tensor log_of_sum(const Tensor& x, const Axes& axes, const ReduceOptions& options) {
  return log(reduce_sum(x, axes, options));
}

template <Tensor (*kPosition)(const Tensor&, int64_t, const ArgOptions&)>
Translation position_of_extreme(Attributes& attributes) {
  const int64_t given_axis = attributes.integer("axis", 0);
  const bool keeps_axis = attributes.flag("keepdims", true);
  const bool takes_last = attributes.flag("select_last_index");
  return [=](const Call& call) {
    const Value& x = call[0];
    const int64_t axis = x.stored_axis(given_axis);
    const Tensor position = takes_last
                                ? (x.extent(given_axis) - 1).tensor() - kPosition(reverse(x.stored(), axis), axis, {})
                                : kPosition(x.stored(), axis, {});
    return keeps_axis ? x.with_stored(expand_dims(position, axis)) : x.with_stored(position, {given_axis});
  };
}

template <Tensor (*kRunning)(const Tensor&, int64_t, const CumulativeOptions&)>
Translation cumulative(Attributes& attributes) {
  const CumulativeOptions options{.exclusive = attributes.flag("exclusive"), .reverse = attributes.flag("reverse")};
  return [=](const Call& call) {
    const int64_t axis = call[0].stored_axis(Extent(call.tensor(1)).number());
    return call[0].with_stored(kRunning(call[0].stored(), axis, options));
  };
}

Translation top_values(Attributes& attributes) {
  const int64_t axis = attributes.integer("axis", -1);
  const bool takes_largest = attributes.flag("largest", true);
  attributes.flag("sorted");  // Sorted values are right either way.
  const std::optional<int64_t> old_count = attributes.opset() < 10 ? attributes.find<int64_t>("k") : std::nullopt;
  return [=](const Call& call) -> Values {
    const Order order = with_axis_last(call[0].order(), call[0].axis(axis));
    const Tensor x = call[0].in_order(order);
    const Tensor keys = takes_largest ? x : in_opposite_order(x);

    const Extent count = old_count ? *old_count : Extent(call.tensor(1));
    Tensor indices;
    if (count.is_known()) {
      indices = top_k(keys, count.number()).indices;
    } else {
      indices = gather(argsort(keys, -1, Direction::descending), range(count.tensor()), -1);
    }
    const Tensor values = gather(x, indices, {.axis = x.rank() - 1, .batch_dims = x.rank() - 1});
    return {Value(values, order), Value(cast(indices, int64), order)};
  };
}

constexpr Arity kWithAxes = {1, 2};

constexpr Row kReductionRows[] = {
    {"ArgMax", 1, position_of_extreme<argmax>},
    {"ArgMin", 1, position_of_extreme<argmin>},
    {"CumProd", 2, cumulative<cumprod>},
    {"CumSum", 2, cumulative<cumsum>},
    {"ReduceL1", kWithAxes, reduce<sum_of_magnitudes>},
    {"ReduceL2", kWithAxes, reduce<euclidean_norm>},
    {"ReduceLogSum", kWithAxes, reduce<log_of_sum>},
    {"ReduceLogSumExp", kWithAxes, reduce<reduce_logsumexp>},
    {"ReduceMax", kWithAxes, reduce<largest>},
    {"ReduceMean", kWithAxes, reduce<reduce_mean>},
    {"ReduceMin", kWithAxes, reduce<smallest>},
    {"ReduceProd", kWithAxes, reduce<reduce_prod>},
    {"ReduceSum", kWithAxes, reduce<reduce_sum, 13>},
    {"ReduceSumSquare", kWithAxes, reduce<sum_of_squares>},
    {"TopK", {1, 2}, top_values, 2},
};

}  // namespace

Tensor in_opposite_order(const Tensor& x) {
  if (is_floating(x.dtype())) return -x;
  return x.dtype() == uint8 ? 255 - x : -1 - x;
}

Rows reduction_rows() { return kReductionRows; }

}  // namespace tapeflow::onnx
