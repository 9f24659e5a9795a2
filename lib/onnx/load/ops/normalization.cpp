#include "lib/onnx/load/ops/normalization.hpp"

#include <algorithm>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/graph/graph.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/nn/normalization.hpp"
#include "tapeflow/nn/softmax.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow::onnx {
namespace {

constexpr double kDefaultEpsilon = 1e-5F;

// `x` as rows for a kernel that works along the last axis: `axes` are merged into one, and the others stay as stored.
class AsRows {
 public:
  AsRows(const Value& x, const Integers& axes) {
    Order merged;
    for (const int64_t axis : axes) merged.push_back(x.axis(axis));
    std::ranges::sort(merged);
    order_ = x.order();
    std::erase_if(order_, [&](int64_t axis) { return std::ranges::binary_search(merged, axis); });
    num_kept_ = order_.size();
    order_.insert(order_.end(), merged.begin(), merged.end());

    const Tensor arranged = x.in_order(order_);
    extents_ = extents_of(arranged);
    Extents of_rows(extents_.begin(), extents_.begin() + static_cast<ptrdiff_t>(num_kept_));
    of_rows.push_back(length());
    rows_ = merged.size() == 1 ? arranged : reshape_to(arranged, of_rows);
  }

  const Tensor& rows() const { return rows_; }
  Extent length() const { return product(extents_, num_kept_, extents_.size()); }
  Value restored(const Tensor& rows) const {
    return {rows.rank() == std::ssize(order_) ? rows : reshape_to(rows, extents_), order_};
  }

  // A value that broadcasts against `x` as one row. It is an empty handle unless it has an element for each of a row's.
  Tensor as_row(const Value& value) const {
    if (!value.defined() || value.rank() > std::ssize(order_)) return {};
    const Tensor arranged = aligned(value, order_);
    const int64_t missing_axes = std::ssize(order_) - arranged.rank();
    for (size_t axis = 0; axis < order_.size(); ++axis) {
      const int64_t own_axis = static_cast<int64_t>(axis) - missing_axes;
      const int64_t own = own_axis < 0 ? 1 : arranged.shape().dim(own_axis);
      // An unknown extent of `x` could be 1 or anything, unless the value says that it must be its own.
      const bool fits = axis < num_kept_ ? own == 1 : extents_[axis].is(own) || (own > 1 && !extents_[axis].is_known());
      if (!fits) return {};
    }
    return reshape_to(arranged, {arranged.size()});
  }

 private:
  Order order_;
  size_t num_kept_;
  Extents extents_;
  Tensor rows_;
};

// The axes from `first` to the last.
Integers axes_from(const Value& x, int64_t first) {
  Integers axes = plain_order(x.rank());
  axes.erase(axes.begin(), axes.begin() + x.axis(first));
  return axes;
}

Translation layer_normalization(Attributes& attributes) {
  const int64_t first_axis = attributes.integer("axis", -1);
  const double epsilon = attributes.real("epsilon", kDefaultEpsilon);
  // The moments are computed in at least this precision, and given in it.
  const DType dtype_of_moments = attributes.dtype("stash_type").value_or(float32);
  return [=](const Call& call) {
    const Integers axes = axes_from(call[0], first_axis);
    Values results = layer_normalized(call[0], axes, epsilon, call[1], call[2]);
    if (!call.wants(1) && !call.wants(2)) return results;

    const Tensor x = call.tensor(0);
    const Tensor mean = reduce_mean(x, axes, {.keepdims = true});
    const Tensor variance = reduce_mean(square(x - mean), axes, {.keepdims = true});
    results.emplace_back(cast(mean, dtype_of_moments));
    results.emplace_back(cast(rsqrt(variance + epsilon), dtype_of_moments));
    return results;
  };
}

// ONNX's running variance takes in the biased variance of a batch.
Values normalize_by_batch(const Call& call, double epsilon, double momentum) {
  const Tensor x = call[0].channels_last();
  const auto [y, mean, unbiased] = nn::fused_batch_norm(x, call.tensor(1), call.tensor(2), {.epsilon = epsilon});
  const Tensor count = cast(product(extents_of(x), 0, x.rank() - 1).tensor(), x.dtype());
  const auto moved = [&](const Tensor& old, const Tensor& moment) {
    return where(count > 1, old * momentum + moment * (1 - momentum), old);  // One value says nothing of a variance.
  };
  return {Value::from_channels_last(y), moved(call.tensor(3), mean),
          moved(call.tensor(4), unbiased * (count - 1) / count)};
}

Translation batch_normalization(Attributes& attributes) {
  const double epsilon = attributes.real("epsilon", kDefaultEpsilon);
  const double momentum = attributes.real("momentum", 0.9F);
  const bool always_trains = attributes.flag("training_mode");
  if (!attributes.flag("spatial", true)) fail("spatial = 0");
  const bool outputs_mean_training = attributes.opset() < 14;
  return [=](const Call& call) -> Values {
    // As in tf::nn::BatchNorm, a frozen layer keeps its statistics.
    const bool learns = call.training() && (call.is_trainable(1) || call.is_trainable(2));
    if (!learns && !always_trains && !(outputs_mean_training && call.num_outputs() > 1)) {
      const nn::FusedBatchNormOptions options{
          .mean = call.tensor(3), .variance = call.tensor(4), .epsilon = epsilon, .is_training = false};
      const Tensor x = call[0].channels_last();
      return Value::from_channels_last(nn::fused_batch_norm(x, call.tensor(1), call.tensor(2), options).y);
    }

    Values results = normalize_by_batch(call, epsilon, momentum);
    if (!learns) return results;
    // A Session runs only the nodes that a fetch depends on, so the result is made to depend on the assignments.
    const ScopeGuard after_updates =
        control_dependencies({call.update_state(3, results[1].tensor()), call.update_state(4, results[2].tensor())});
    results[0] = results[0].with_stored(identity(results[0].stored()));
    return results;
  };
}

// Before opset 13, these ops work along all axes from the given one on.
template <Tensor (*kAlongLastAxis)(const Tensor&, int64_t)>
Translation softmax_family(Attributes& attributes) {
  const bool merges_axes = attributes.opset() < 13;
  const int64_t axis = attributes.integer("axis", merges_axes ? 1 : -1);
  return [=](const Call& call) {
    const AsRows x(call[0], merges_axes ? axes_from(call[0], axis) : Integers{axis});
    return x.restored(kAlongLastAxis(x.rows(), -1));
  };
}

constexpr Row kRows[] = {
    {"BatchNormalization", 5, batch_normalization, 3, Kind::impure},
    {"LayerNormalization", {2, 3}, layer_normalization, 3},
    {"LogSoftmax", 1, softmax_family<nn::log_softmax>},
    {"Softmax", 1, softmax_family<nn::softmax>},
};

}  // namespace

Value layer_normalized(const Value& x, const Integers& axes, double epsilon, const Value& scale, const Value& offset) {
  const AsRows input(x, axes);
  const Tensor scales = input.as_row(scale);
  const bool has_scale_left = scale.defined() && !scales.defined();
  const Tensor offsets = has_scale_left ? Tensor() : input.as_row(offset);

  const Tensor length = as_tensor({input.length()});
  Value result =
      input.restored(nn::layer_norm(input.rows(), scales.defined() ? scales : ones(length, x.dtype()),
                                    offsets.defined() ? offsets : zeros(length, x.dtype()), {.epsilon = epsilon}));
  if (has_scale_left) result = elementwise({result, scale}, [](const Tensors& in) { return in[0] * in[1]; });
  if (offset.defined() && !offsets.defined()) {
    result = elementwise({result, offset}, [](const Tensors& in) { return in[0] + in[1]; });
  }
  return result;
}

Rows normalization_rows() { return kRows; }

}  // namespace tapeflow::onnx
