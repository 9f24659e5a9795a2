#include "lib/ops/nn/window_forms.hpp"

namespace tapeflow {
namespace {

/// An image, a row and a column.
using Pixel = Indices;

/// The positions along one axis of a window's taps that lie inside the input.
struct TapsInside {
  Position first_input;
  Position first_tap;
  Position count;
};

TapsInside taps_inside(ScalarCall& call, const kernels::WindowAxis& axis, const Position& output) {
  const Position start = output * axis.stride - axis.padding;
  if (axis.padding == 0 && axis.span(axis.output) <= axis.input) return {start, 0, axis.taps};

  // The number of taps that lie before a position of the input.
  const auto taps_before = [&](int64_t position) {
    const Scalar distance = call.to_scalar(position - start + axis.dilation - 1);
    const Scalar taps = axis.dilation == 1 ? distance : distance / static_cast<double>(axis.dilation);
    return call.to_position(minimum(maximum(taps, taps.like(0)), taps.like(static_cast<double>(axis.taps))));
  };
  const Position first = taps_before(0);
  return {.first_input = start + first * axis.dilation, .first_tap = first, .count = taps_before(axis.input) - first};
}

struct Window {
  const kernels::Windows& all;
  Pixel output;
  TapsInside rows;
  TapsInside columns;

  Pixel input(const Position& row, const Position& column) const {
    return {output[0], rows.first_input + row * all.rows.dilation, columns.first_input + column * all.columns.dilation};
  }
};

void for_each_window(ScalarCall& call, const kernels::Windows& windows,
                     const std::function<void(const Window&)>& body) {
  if (!call.is_exported()) return call.decline();
  call.for_each(Shape{windows.batch, windows.rows.output, windows.columns.output}, [&](const Pixel& output) {
    const TapsInside rows = taps_inside(call, windows.rows, output[1]);
    body({windows, output, rows, taps_inside(call, windows.columns, output[2])});
  });
}

/// Like ScalarCall::fold, over the taps of a window that are inside the input, in row-major order.
Scalars fold_taps(ScalarCall& call, const Window& window, const Scalars& initial,
                  const std::function<Scalars(const Scalars&, const Position& row, const Position& column)>& update) {
  return call.fold(window.rows.count, initial, [&](const Scalars& before_row, const Position& row) {
    return call.fold(window.columns.count, before_row,
                     [&](const Scalars& so_far, const Position& column) { return update(so_far, row, column); });
  });
}

void for_each_tap(ScalarCall& call, const Window& window,
                  const std::function<void(const Position& row, const Position& column)>& body) {
  call.repeat(window.rows.count, [&](const Position& row) {
    call.repeat(window.columns.count, [&](const Position& column) { body(row, column); });
  });
}

void for_each_pool(ScalarCall& call, const kernels::Windows& windows,
                   const std::function<void(const Window&, const Position& channel)>& body) {
  for_each_window(call, windows, [&](const Window& window) {
    call.repeat(windows.channels, [&](const Position& channel) { body(window, channel); });
  });
}

/// Where the first input has the window's first NaN, or else the first of its largest values.
Indices place_of_maximum(ScalarCall& call, const Window& window, const Position& channel) {
  const auto value_at = [&](const Position& row, const Position& column) {
    return call.input(0)(joined(window.input(row, column), {channel}));
  };
  const auto compare = [&](const Scalars& best, const Position& row, const Position& column) {
    const Scalar value = value_at(row, column);
    const Scalar is_better = (value > best[0]) | (is_nan(value) & ~is_nan(best[0]));
    return Scalars{where(is_better, value, best[0]), where(is_better, call.to_scalar(row), best[1]),
                   where(is_better, call.to_scalar(column), best[2])};
  };
  const Scalars best = fold_taps(call, window, {value_at(0, 0), call.to_scalar(0), call.to_scalar(0)}, compare);
  return joined(window.input(call.to_position(best[1]), call.to_position(best[2])), {channel});
}

Scalar count_of_taps(ScalarCall& call, const Window& window) {
  return cast(call.to_scalar(window.rows.count) * call.to_scalar(window.columns.count), call.output_dtype());
}

void clear_output(ScalarCall& call) {
  if (call.is_exported()) call.fill(call.output(), call.constant(0, call.output_dtype()));
}

Elements result_of(const ConvolutionElements& tensors) {
  if (tensors.result == ConvolutionElements::Result::output) return tensors.output;
  return tensors.result == ConvolutionElements::Result::input ? tensors.input : tensors.filter;
}

/// How many products go into one element of the result.
int64_t most_terms(const kernels::Convolution& shape, bool is_depthwise, ConvolutionElements::Result result) {
  const kernels::Windows& windows = shape.windows;
  if (result == ConvolutionElements::Result::filter)
    return windows.batch * windows.rows.output * windows.columns.output;
  const int64_t taps = windows.rows.taps * windows.columns.taps;
  if (result == ConvolutionElements::Result::input) return taps * shape.filters;
  return is_depthwise ? taps : taps * windows.channels;
}

}  // namespace

void convolution_form(ScalarCall& call, const kernels::Convolution& shape, bool is_depthwise, int64_t groups,
                      const ConvolutionElements& tensors) {
  if (!call.is_exported()) return call.decline();
  kernels::Convolution group = shape;
  group.windows.channels /= groups;
  group.filters /= groups;

  const Elements result = result_of(tensors);
  const bool is_wide =
      result.dtype() == float32 && most_terms(group, is_depthwise, tensors.result) > kMostProductsInFloat32;
  const Elements sums = is_wide ? call.temporary(float64, result.shape()) : result;
  const auto add = [&](const Indices& at, Scalar product) { sums.add(at, cast(product, sums.dtype())); };
  const auto add_product = [&](const Indices& in_input, const Indices& in_filter, const Indices& in_output) {
    switch (tensors.result) {
      case ConvolutionElements::Result::output:
        return add(in_output, tensors.input(in_input) * tensors.filter(in_filter));
      case ConvolutionElements::Result::input:
        return add(in_input, tensors.output(in_output) * tensors.filter(in_filter));
      case ConvolutionElements::Result::filter:
        return add(in_filter, tensors.input(in_input) * tensors.output(in_output));
    }
  };

  call.fill(sums, call.constant(0, sums.dtype()));
  for_each_window(call, shape.windows, [&](const Window& window) {
    for_each_tap(call, window, [&](const Position& row, const Position& column) {
      const Indices tap = {window.rows.first_tap + row, window.columns.first_tap + column};
      call.for_each(Shape{groups, group.windows.channels, group.filters}, [&](const Indices& at) {
        const Position& channel_in_group = at[1];
        const Position channel = at[0] * group.windows.channels + channel_in_group;
        const Position filter = at[0] * group.filters + at[2];
        const Position output_channel = is_depthwise ? channel * shape.filters + filter : filter;
        add_product(joined(window.input(row, column), {channel}), joined(tap, {channel_in_group, filter}),
                    joined(window.output, {output_channel}));
      });
    });
  });
  if (is_wide) call.for_each(result.shape(), [&](const Indices& at) { result.set(at, cast(sums(at), float32)); });
}

void max_pool_form(ScalarCall& call, const kernels::Windows& windows) {
  for_each_pool(call, windows, [&](const Window& window, const Position& channel) {
    const auto larger = [&](const Scalars& largest, const Position& row, const Position& column) {
      return Scalars{maximum(largest[0], call.input(0)(joined(window.input(row, column), {channel})))};
    };
    const Scalar first = call.input(0)(joined(window.input(0, 0), {channel}));
    call.output().set(joined(window.output, {channel}), fold_taps(call, window, {first}, larger)[0]);
  });
}

void max_pool_grad_form(ScalarCall& call, const kernels::Windows& windows) {
  clear_output(call);
  for_each_pool(call, windows, [&](const Window& window, const Position& channel) {
    const Indices maximum_at = place_of_maximum(call, window, channel);
    call.output().add(maximum_at, call.input(2)(joined(window.output, {channel})));
  });
}

void max_pool_grad_grad_form(ScalarCall& call, const kernels::Windows& windows) {
  for_each_pool(call, windows, [&](const Window& window, const Position& channel) {
    call.output().set(joined(window.output, {channel}), call.input(2)(place_of_maximum(call, window, channel)));
  });
}

void avg_pool_form(ScalarCall& call, const kernels::Windows& windows) {
  for_each_pool(call, windows, [&](const Window& window, const Position& channel) {
    const auto add = [&](const Scalars& sum, const Position& row, const Position& column) {
      return Scalars{sum[0] + call.input(0)(joined(window.input(row, column), {channel}))};
    };
    const Scalar sum = fold_taps(call, window, {call.constant(0, call.output_dtype())}, add)[0];
    call.output().set(joined(window.output, {channel}), sum / count_of_taps(call, window));
  });
}

void avg_pool_grad_form(ScalarCall& call, const kernels::Windows& windows) {
  clear_output(call);
  for_each_pool(call, windows, [&](const Window& window, const Position& channel) {
    const Scalar share = call.input(1)(joined(window.output, {channel})) / count_of_taps(call, window);
    for_each_tap(call, window, [&](const Position& row, const Position& column) {
      call.output().add(joined(window.input(row, column), {channel}), share);
    });
  });
}

}  // namespace tapeflow
