// Pools. What tapeflow's pools cannot do in one call is done an axis at a time, which means the same for these ops.
#include <algorithm>

#include "lib/onnx/load/ops/windows.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/ensure.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/order.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow::onnx {
namespace {

using Pool = Tensor (*)(const Tensor&, Size2D, const nn::Pool2DOptions&);

class PoolWindows {
 public:
  explicit PoolWindows(Attributes& attributes)
      : windows_(Windows::with_kernel(attributes)), rounds_up_(attributes.flag("ceil_mode")) {
    if (windows_.kernel_shape().empty()) fail("the attribute 'kernel_shape' is missing");
  }

  // With the padding that the model asks for.
  WindowAxes declared(const Value& x) const { return windows_.over(x, windows_.kernel_shape()); }

  // With more padding at the ends, if `ceil_mode` adds a window there.
  WindowAxes over(const Value& x) const {
    WindowAxes axes = declared(x);
    if (!windows_.pads_to_same_size()) {
      for (WindowAxis& axis : axes) {
        const int64_t padding = max(axis.before, axis.after).number();
        if (padding >= axis.span()) fail("a window that spans {} would lie in a padding of {}", axis.span(), padding);
        if (rounds_up_) round_up(axis);
      }
    }
    require_room(axes);
    return axes;
  }

 private:
  // The added window must start within the input. The same padding does that for every extent, and a known extent may
  // need less.
  static void round_up(WindowAxis& axis) {
    const Extent declared = axis.after;
    axis.after = min(declared + (axis.stride - 1), axis.span() - 1);
    if (!axis.input.is_known() || axis.output().number() < 1) return;
    const Extent unused = (axis.before + axis.input + axis.after - axis.span()) % axis.stride;
    axis.after = max(axis.after - unused, declared);
  }

  Windows windows_;
  bool rounds_up_;
};

bool fits_one_call(const WindowAxes& axes) {
  const auto is_dense = [](const WindowAxis& axis) { return axis.span() == axis.taps; };
  return axes.size() <= 2 && has_known_padding(axes) && std::ranges::all_of(axes, is_dense);
}

Tensor pool_in_one_call(Pool pool, const Tensor& x, const WindowAxes& axes, const Padding& padding) {
  const Tensor images = axes.size() == 1 ? expand_dims(x, 1) : x;
  const Tensor result = pool(images, size_of(axes, &WindowAxis::taps),
                             {.strides = size_of(axes, &WindowAxis::stride), .padding = padding});
  return axes.size() == 1 ? squeeze(result, 1) : result;
}

// The positions of the taps, with those in the padding moved to the nearest tap of their window that is in the input.
Tensor positions_inside(const WindowAxis& axis) {
  const Tensor starts = expand_dims(axis.starts(), 1);
  const Tensor first = -floordiv(starts, axis.dilation);
  const Tensor last = floordiv((axis.input - 1).tensor() - starts, axis.dilation);
  return starts + minimum(maximum(positions_up_to(axis.taps), first), last) * axis.dilation;
}

// An average needs `x` to be padded already. The last axis goes first, so that of equal maxima the first one wins.
Tensor pool_windows(Pool pool, Tensor x, const WindowAxes& axes) {
  if (fits_one_call(axes)) return pool_in_one_call(pool, x, axes, padding_of(axes));
  for (size_t position = axes.size(); position > 0; --position) {
    const WindowAxis& axis = axes[position - 1];
    Extents extents = extents_of(x);
    const Extent outer = product(extents, 0, position);
    const Extent inner = product(extents, position + 1, extents.size());
    const Tensor sequences = reshape_to(x, {outer, axis.input, inner});
    if (fits_one_call({axis})) {
      x = pool_windows(pool, sequences, {axis});
    } else {
      x = pool(gather(sequences, positions_inside(axis), 1), {1, axis.taps}, {});
    }
    extents[position] = axis.output();
    x = reshape_to(x, extents);
  }
  return x;
}

// The position of each element in the flattened `x`, channels-last.
Tensor flat_positions(const Value& x, bool is_column_major) {
  Order order = plain_order(x.rank());
  if (is_column_major) std::reverse(order.begin() + 2, order.end());
  const Value layout = Value::from_channels_last(x.channels_last());
  Tensor positions = constant(int64_t{0});
  for (const int64_t axis : order) {
    const Extent extent = x.extent(axis);
    positions = positions * extent.tensor() + along_axis(positions_up_to(extent), layout.stored_axis(axis), x.rank());
  }
  return positions;
}

Tensor positions_of_maxima(const Value& input, const WindowAxes& axes, bool is_column_major) {
  Tensor x = stop_gradient(input.channels_last());
  Tensor positions = flat_positions(input, is_column_major);
  for (int64_t axis = std::ssize(axes); axis > 0; --axis) {
    const Tensor taps = positions_inside(axes[axis - 1]);
    const Tensor windows = gather(x, taps, axis);
    const Tensor is_first_maximum =
        one_hot(argmax(windows, axis + 1), axes[axis - 1].taps, {.axis = axis + 1, .dtype = int64});
    positions = reduce_sum(gather(positions, taps, axis) * is_first_maximum, axis + 1);
    x = reduce_max(windows, axis + 1);
  }
  return positions;
}

Translation max_pool(Attributes& attributes) {
  const PoolWindows windows(attributes);
  const bool is_column_major = attributes.flag("storage_order");
  return [=](const Call& call) {
    const WindowAxes axes = windows.over(call[0]);
    const Value x = Value::from_channels_last(call[0].channels_last());
    Values results = x.with_stored(pool_windows(nn::max_pool, x.stored(), axes));
    if (call.wants(1)) results.push_back(x.with_stored(positions_of_maxima(x, axes, is_column_major)));
    return results;
  };
}

// The padding counts as zeros.
Tensor mean_of_windows(const Tensor& x, WindowAxes axes) {
  const Tensor padded = pad_with_zeros(x, axes);
  return pool_windows(nn::avg_pool, padded, axes);
}

// Whether the padding is that of Padding::same.
bool keeps_size(const WindowAxis& axis) {
  const Extent total = max(axis.span() - 1 - (axis.input - 1) % axis.stride, 0);
  if (!total.is_known()) return false;
  const bool has_same_windows =
      axis.after.is((total - total / 2).number()) ||
      (axis.input.is_known() && axis.output().is(((axis.input - 1) / axis.stride + 1).number()));
  return axis.before.is(total.number() / 2) && has_same_windows;
}

Translation average_pool(Attributes& attributes) {
  const PoolWindows windows(attributes);
  const bool counts_padding = attributes.flag("count_include_pad");
  return [=](const Call& call) {
    const WindowAxes axes = windows.over(call[0]);
    const WindowAxes declared = windows.declared(call[0]);
    const Tensor x = call[0].channels_last();
    if (!counts_padding && fits_one_call(axes) && padding_of(axes) != Padding::valid &&
        std::ranges::all_of(axes, keeps_size)) {
      return Value::from_channels_last(pool_in_one_call(nn::avg_pool, x, axes, Padding::same));
    }

    // The share of each window's taps that count. What `ceil_mode` adds to the padding never does.
    Tensor shares;
    for (int i = 0; i < std::ssize(axes); ++i) {
      const Extent before = counts_padding ? declared[i].before : 0;
      const Extent after = counts_padding ? declared[i].after : 0;
      if ((axes[i].before - before).is(0) && (axes[i].after - after).is(0)) continue;
      const Tensor taps = axes[i].positions();
      const Tensor counts = (taps >= (0 - before).tensor()) & (taps < (axes[i].input + after).tensor());
      const Tensor share = along_axis(reduce_mean(cast(counts, x.dtype()), 1), i + 1, x.rank());
      shares = shares.defined() ? shares * share : share;
    }
    const Tensor means = mean_of_windows(x, axes);
    return Value::from_channels_last(shares.defined() ? means / shares : means);
  };
}

// The p-norms of the groups of elements that `sum` adds up. The gradient of a norm of zero is zero.
Tensor norms(const Tensor& x, int64_t p, const std::function<Tensor(const Tensor&)>& sum) {
  if (p == 1) return sum(abs(x));
  const Tensor sums = sum(p == 2 ? square(x) : pow(abs(x), p));
  return where(sums == 0, 0, pow(where(sums == 0, 1, sums), 1 / static_cast<double>(p)));
}

Translation norm_pool(Attributes& attributes) {
  const PoolWindows windows(attributes);
  const int64_t p = read_size(attributes, "p", 2);
  return [=](const Call& call) {
    const WindowAxes axes = windows.over(call[0]);
    double taps = 1;
    for (const WindowAxis& axis : axes) taps *= static_cast<double>(axis.taps);
    const auto sum = [&](const Tensor& powers) { return mean_of_windows(powers, axes) * taps; };
    return Value::from_channels_last(norms(call[0].channels_last(), p, sum));
  };
}

Integers stored_spatial_axes(const Value& x) {
  Integers axes;
  for (int64_t i = 0; i < std::ssize(spatial_extents(x)); ++i) axes.push_back(x.stored_axis(i + 2));
  std::ranges::sort(axes);
  return axes;
}

template <Tensor (*kReduction)(const Tensor&, const Axes&, const ReduceOptions&)>
Values global_pool(const Call& call) {
  return call[0].with_stored(kReduction(call[0].stored(), stored_spatial_axes(call[0]), {.keepdims = true}));
}

Translation global_norm_pool(Attributes& attributes) {
  return [p = read_size(attributes, "p", 2)](const Call& call) {
    const Integers axes = stored_spatial_axes(call[0]);
    const auto sum = [&](const Tensor& powers) { return reduce_sum(powers, axes, {.keepdims = true}); };
    return call[0].with_stored(norms(call[0].stored(), p, sum));
  };
}

Translation max_unpool(Attributes& attributes) {
  const Windows windows(attributes);
  const Integers taps = read_sizes(attributes, "kernel_shape", 1);
  return [=](const Call& call) {
    const Value& x = call[0];
    if (!call[1].shape().is_compatible_with(x.shape())) {
      fail("{} cannot have indices of {}", x.shape(), call[1].shape());
    }
    Extents extents = {x.extent(0), x.extent(1)};
    for (const WindowAxis& axis : windows.declared(spatial_extents(x), taps)) {
      extents.push_back((axis.input - 1) * axis.stride + axis.span() - axis.before - axis.after);
    }
    Tensor indices = reshape(call[1].in_order(x.order()), {-1, 1});
    if (call.has(2)) {
      // ONNX's reference takes the indices to be into the default shape, and onnxruntime into the given one.
      indices = ensure(indices, call.tensor(2) == as_tensor(extents),
                       "MaxUnpool: an output_shape that differs from the default is not supported");
    }
    const Tensor empty = zeros(as_tensor({product(extents, 0, extents.size())}), x.dtype());
    const Tensor flat = tensor_scatter_nd_update(empty, indices, reshape(x.stored(), {-1}));
    return Value::from_channels_last(Value(reshape_to(flat, extents)).channels_last());
  };
}

Translation local_response_normalization(Attributes& attributes) {
  const int64_t size = read_size(attributes, "size", std::nullopt);
  const double alpha = attributes.real("alpha", 1e-4F);
  const double beta = attributes.real("beta", 0.75);
  const double bias = attributes.real("bias", 1);
  return [=](const Call& call) {
    const Tensor x = call[0].channels_last();
    const Extents extents = extents_of(x);
    const Extent& channels = extents.back();
    const int64_t reach = channels.is_known() ? channels.number() : size;  // Beyond that there is only padding.
    const int64_t before = std::min((size - 1) / 2, reach);
    const int64_t after = std::min(size / 2, reach);
    const int64_t taps = before + 1 + after;

    const Tensor squares = reshape_to(square(x), {product(extents, 0, extents.size() - 1), channels, 1});
    const Tensor means =
        mean_of_windows(squares, {{.input = channels, .taps = taps, .before = before, .after = after}});
    const double scale = alpha * static_cast<double>(taps) / static_cast<double>(size);
    return Value::from_channels_last(x * pow(reshape_to(means, extents) * scale + bias, -beta));
  };
}

constexpr Row kPoolingRows[] = {
    {"AveragePool", 1, average_pool},
    {"GlobalAveragePool", 1, plain<global_pool<reduce_mean>>},
    {"GlobalLpPool", 1, global_norm_pool},
    {"GlobalMaxPool", 1, plain<global_pool<reduce_max>>},
    {"LRN", 1, local_response_normalization},
    {"LpPool", 1, norm_pool},
    {"MaxPool", 1, max_pool, 2},
    {"MaxUnpool", {2, 3}, max_unpool},
};

}  // namespace

Rows pooling_rows() { return kPoolingRows; }

}  // namespace tapeflow::onnx
