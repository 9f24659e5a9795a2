#include "lib/onnx/load/ops/normalization.hpp"

#include <algorithm>

#include "lib/onnx/load/ops/checks.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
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
    of_rows.push_back(product(extents_, num_kept_, extents_.size()));
    rows_ = merged.size() == 1 ? arranged : reshape_to(arranged, of_rows);
  }

  const Tensor& rows() const { return rows_; }
  Value restored(const Tensor& rows) const {
    return {rows.rank() == std::ssize(order_) ? rows : reshape_to(rows, extents_), order_};
  }

  // A value that broadcasts against `x`, as a vector with one element for each column of `rows()`. Returns an empty
  // handle if it does not have that form.
  Tensor as_row(const Value& value) const {
    if (!value.defined() || value.rank() > std::ssize(order_)) return {};
    const Tensor arranged = aligned(value, order_);
    const int64_t missing_axes = std::ssize(order_) - arranged.rank();
    for (size_t axis = 0; axis < order_.size(); ++axis) {
      const int64_t own_axis = static_cast<int64_t>(axis) - missing_axes;
      const int64_t own = own_axis < 0 ? 1 : arranged.shape().dim(own_axis);
      // An unknown extent of `x` fits if the value's own extent is above 1, since broadcasting then requires them to be
      // equal.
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

// A vector with an element for each channel, in the shape that broadcasts against `x`.
Value along_channels(const Value& vector, const Value& x) {
  Extents extents(x.rank() - 1, 1);
  extents[0] = vector.extent(0);
  return reshape_to(vector.tensor(), extents);
}

// The inverse of `along_channels`. Returns an empty handle unless the value varies along the channels alone.
Tensor as_channels(const Value& value, const Value& x) {
  const int64_t channels = x.shape().dim(1);
  if (!value.defined() || value.rank() > x.rank() || value.rank() < x.rank() - 1 || channels < 0) return {};
  for (int axis = 0; axis < value.rank(); ++axis) {
    const bool is_channel_axis = value.rank() - axis == x.rank() - 1;
    if (value.shape().dim(axis) != (is_channel_axis ? channels : 1)) return {};
  }
  return reshape_to(value.stored(), {channels});
}

// A scale and an offset, either of which may be undefined. A normalising function takes those that fit it as vectors,
// and the others are applied to its result.
class Affine {
 public:
  template <class AsVector>
  Affine(Value scale, Value offset, const AsVector& as_vector)
      : scale_(std::move(scale)), offset_(std::move(offset)), scales_(as_vector(scale_)) {
    if (scales_.defined()) scale_ = {};
    if (!scale_.defined()) offsets_ = as_vector(offset_);
    if (offsets_.defined()) offset_ = {};
  }

  Tensor scales(const Tensor& x) const { return scales_.defined() ? scales_ : ones(length(x), x.dtype()); }
  Tensor offsets(const Tensor& x) const { return offsets_.defined() ? offsets_ : zeros(length(x), x.dtype()); }

  Value apply_rest(Value result) const {
    if (scale_.defined()) result = elementwise({result, scale_}, [](const Tensors& in) { return in[0] * in[1]; });
    if (offset_.defined()) result = elementwise({result, offset_}, [](const Tensors& in) { return in[0] + in[1]; });
    return result;
  }

 private:
  static Tensor length(const Tensor& x) { return as_tensor({extent_at(x, -1)}); }

  Value scale_;
  Value offset_;
  Tensor scales_;
  Tensor offsets_;
};

// The attribute stash_type, which is the least precision in which to normalise.
class Precision {
 public:
  explicit Precision(Attributes& attributes) : dtype_(attributes.dtype("stash_type").value_or(float32)) {
    if (!is_floating(dtype_)) fail("stash_type = {}", dtype_);
  }

  DType dtype() const { return dtype_; }
  Value widened(const Value& x) const { return dtype_ == float64 && x.defined() ? x.in_dtype(float64) : x; }

 private:
  DType dtype_;
};

// The attributes that LayerNormalization and RMSNormalization share.
struct LayerNormAttributes {
  explicit LayerNormAttributes(Attributes& attributes)
      : first_axis(attributes.integer("axis", -1)), epsilon(epsilon_of(attributes)), precision(attributes) {}

  int64_t first_axis;
  double epsilon;
  Precision precision;
};

Translation layer_normalization(Attributes& attributes) {
  return [norm = LayerNormAttributes(attributes)](const Call& call) {
    const auto& [first_axis, epsilon, precision] = norm;
    const Value x = precision.widened(call[0]);
    const Integers axes = axes_from(x, first_axis);
    const Value y = layer_normalized(x, axes, epsilon, precision.widened(call[1]), precision.widened(call[2]));
    Values results = y.in_dtype(call[0].dtype());
    if (!call.wants(1) && !call.wants(2)) return results;

    const Tensor plain = x.tensor();
    const Tensor mean = reduce_mean(plain, axes, {.keepdims = true});
    const Tensor variance = reduce_mean(square(plain - mean), axes, {.keepdims = true});
    results.emplace_back(cast(mean, precision.dtype()));
    results.emplace_back(cast(rsqrt(variance + epsilon), precision.dtype()));
    return results;
  };
}

Translation rms_normalization(Attributes& attributes) {
  return [norm = LayerNormAttributes(attributes)](const Call& call) {
    const auto& [first_axis, epsilon, precision] = norm;
    const Value x = precision.widened(call[0]);
    const Value scale = call[1].in_dtype(x.dtype());
    return rms_normalized(x, axes_from(x, first_axis), epsilon, scale).in_dtype(call[1].dtype());
  };
}

Translation group_normalization(Attributes& attributes) {
  const auto groups = attributes.required<int64_t>("num_groups");
  if (groups < 1) fail("num_groups = {}", groups);
  const double epsilon = epsilon_of(attributes);
  const Precision precision(attributes);
  const bool is_affine_by_group = attributes.opset() < 21;
  return [=](const Call& call) {
    const Value x = precision.widened(call[0]);
    const Extent channels = x.extent(1);
    const auto parameter = [&](size_t input, std::string_view name) {
      const Value given = with_extents(precision.widened(call[input]), {is_affine_by_group ? groups : channels}, name);
      if (!is_affine_by_group) return along_channels(given, x);
      const Tensor repeated = expand_to(expand_dims(given.tensor(), 1), {groups, channels / groups});
      return along_channels(reshape_to(repeated, {channels / groups * groups}), x);
    };
    return group_normalized(x, groups, epsilon, parameter(1, "scale"), parameter(2, "bias")).in_dtype(call[0].dtype());
  };
}

Translation instance_normalization(Attributes& attributes) {
  return [epsilon = epsilon_of(attributes)](const Call& call) {
    const Value& x = call[0];
    if (x.rank() < 3) fail("it takes a batch, channels and positions, not {}", x.shape());
    const Value scale = along_channels(with_extents(call[1], {x.extent(1)}, "scale"), x);
    const Value offset = along_channels(with_extents(call[2], {x.extent(1)}, "B"), x);
    // Choose the function that needs no transpose of the stored input.
    const int64_t channels = scale.shape().dim(0);
    if (x.order().back() == 1 && channels > 0) return group_normalized(x, channels, epsilon, scale, offset);
    return layer_normalized(x, axes_from(x, 2), epsilon, scale, offset);
  };
}

Translation lp_normalization(Attributes& attributes) {
  const int64_t axis = attributes.integer("axis", -1);
  const int64_t p = attributes.integer("p", 2);
  if (p != 1 && p != 2) fail("p = {}", p);
  return [=](const Call& call) {
    const Tensor& x = call[0].stored();
    const Tensor sums = reduce_sum(p == 1 ? abs(x) : square(x), call[0].stored_axis(axis), {.keepdims = true});
    // A vector of zeros gives zeros, and so does its gradient.
    return call[0].with_stored(x * where(sums == 0, 0, p == 1 ? reciprocal(sums) : rsqrt(sums)));
  };
}

Translation mean_variance_normalization(Attributes& attributes) {
  return [given = attributes.find<Integers>("axes").value_or(Integers{0, 2, 3})](const Call& call) {
    constexpr double kEpsilon = 1e-9;  // The op's definition adds it to the deviation, and not to the variance.
    Integers axes;
    for (const int64_t axis : given.empty() ? plain_order(call[0].rank()) : given) {
      axes.push_back(call[0].stored_axis(axis));
    }
    const Tensor centred = call[0].stored() - reduce_mean(call[0].stored(), axes, {.keepdims = true});
    return call[0].with_stored(centred / (sqrt(reduce_mean(square(centred), axes, {.keepdims = true})) + kEpsilon));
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
  const double epsilon = epsilon_of(attributes);
  const double momentum = attributes.real("momentum", 0.9F);
  const bool always_trains = attributes.flag("training_mode");
  if (!attributes.flag("spatial", true)) fail("spatial = 0");
  const bool outputs_mean_training = attributes.opset() < 14;
  return [=](const Call& call) -> Values {
    // As in tf::nn::BatchNorm, a frozen layer keeps its statistics.
    const bool learns = call.training() && !call.is_frozen();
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

constexpr Row kNormalizationRows[] = {
    {"BatchNormalization", 5, batch_normalization, 3, Kind::impure},
    {"GroupNormalization", 3, group_normalization},
    {"InstanceNormalization", 3, instance_normalization},
    {"LayerNormalization", {2, 3}, layer_normalization, 3},
    {"LogSoftmax", 1, softmax_family<nn::log_softmax>},
    {"LpNormalization", 1, lp_normalization},
    {"MeanVarianceNormalization", 1, mean_variance_normalization},
    {"RMSNormalization", 2, rms_normalization},
    {"Softmax", 1, softmax_family<nn::softmax>},
};

}  // namespace

double epsilon_of(Attributes& attributes) { return attributes.real("epsilon", 1e-5F); }

Value layer_normalized(const Value& x, const Integers& axes, double epsilon, const Value& scale, const Value& offset) {
  const AsRows input(x, axes);
  const Tensor& rows = input.rows();
  const Affine affine(scale, offset, [&](const Value& value) { return input.as_row(value); });
  return affine.apply_rest(
      input.restored(nn::layer_norm(rows, affine.scales(rows), affine.offsets(rows), {.epsilon = epsilon})));
}

Value rms_normalized(const Value& x, const Integers& axes, double epsilon, const Value& scale) {
  const AsRows input(x, axes);
  const Tensor& rows = input.rows();
  const Affine affine(scale, {}, [&](const Value& value) { return input.as_row(value); });
  return affine.apply_rest(input.restored(nn::rms_norm(rows, affine.scales(rows), {.epsilon = epsilon})));
}

Value group_normalized(const Value& x, int64_t groups, double epsilon, const Value& scale, const Value& offset) {
  const Tensor input = x.channels_last();
  const Affine affine(scale, offset, [&](const Value& value) { return as_channels(value, x); });
  const Tensor y = nn::group_norm(input, groups, affine.scales(input), affine.offsets(input), {.epsilon = epsilon});
  return affine.apply_rest(Value::from_channels_last(y));
}

Rows normalization_rows() { return kNormalizationRows; }

}  // namespace tapeflow::onnx
