// Fourier transforms, and the windows and filter banks that go with them. A short transform is a product with a basis,
// and a long one is factored into short ones, so its gradients of all orders are those of products.

#include <bit>
#include <numbers>

#include "lib/onnx/load/ops/checks.hpp"
#include "lib/ops/support/extent_formula.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/context.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/matmul.hpp"

namespace tapeflow::onnx {
namespace {

// Up to this length, a transform is one product with a basis. The frames of most spectrograms are no longer.
constexpr int64_t kLongestProduct = 512;
// The tables of a transform are computed even while it is only traced.
constexpr int64_t kLongestTransform = int64_t{1} << 24;

struct Complex {
  Tensor real;
  Tensor imaginary = {};  // An empty handle stands for zeros.

  // Applies a function that keeps zeros to both parts.
  template <class Linear>
  Complex map(const Linear& function) const {
    return {function(real), imaginary.defined() ? function(imaginary) : Tensor()};
  }
  Complex conjugate() const { return {real, imaginary.defined() ? -imaginary : Tensor()}; }
};

// A complex product from a real one. `b` has both of its parts.
template <class Product>
Complex complex_product(const Complex& a, const Complex& b, const Product& times) {
  if (!a.imaginary.defined()) return {times(a.real, b.real), times(a.real, b.imaginary)};
  return {times(a.real, b.real) - times(a.imaginary, b.imaginary),
          times(a.real, b.imaginary) + times(a.imaginary, b.real)};
}

Complex operator*(const Complex& a, const Complex& b) { return complex_product(a, b, std::multiplies<>()); }

// exp(-2 pi i * exponents / n). The integers are reduced before they become angles, which keeps large ones accurate.
Complex roots_of_unity(const Tensor& exponents, int64_t n, DType dtype) {
  const Tensor reduced = floormod(exponents, n);
  const Tensor angles = cast(reduced, float64) * (-2 * std::numbers::pi / static_cast<double>(n));
  // A rounded sin(pi) would give the last bin of a real signal an imaginary part, and so a phase of either sign.
  return {cast(cos(angles), dtype), cast(where(floormod(2 * reduced, n) == 0, 0, sin(angles)), dtype)};
}

// The element (j, k) is the root with the exponent j * k.
Complex table_of_roots(int64_t rows, int64_t columns, int64_t n, DType dtype) {
  const ScopeGuard at_once = init_scope();
  const Tensor exponents = floormod(expand_dims(range(rows), 1) * range(columns), n);
  return roots_of_unity(range(n), n, dtype).map([&](const Tensor& part) { return gather(part, exponents); });
}

// Cuts the rows of a matrix short, or pads them with zeros.
Complex with_length(const Complex& x, int64_t length) {
  const Extent own = extent_at(x.real, 1);
  if (own.is(length)) return x;
  const Extent rows = extent_at(x.real, 0);
  return x.map([&](Tensor part) {
    const Extent missing = max(length - own, 0);
    if (!missing.is(0)) part = concat({part, expand_to(zeros({}, part.dtype()), {rows, missing})}, 1);
    return with_shape(part(all, Slice{0, length}), known_shape({rows, length}));
  });
}

Complex transform(const Complex& x, int64_t n, int64_t bins);

// Cooley and Tukey's step: a row as a matrix of `height` rows is transformed along one axis, and then along the other.
Complex factored_transform(const Complex& x, int64_t n, int64_t height) {
  const int64_t width = n / height;
  const Extent count = extent_at(x.real, 0);
  const auto in_shape = [](const Complex& z, const Extents& extents) {
    return z.map([&](const Tensor& part) { return reshape_to(part, extents); });
  };
  const auto flipped = [&](const Complex& z, int64_t rows, int64_t columns) {
    return in_shape(z, {count, rows, columns}).map([](const Tensor& part) { return transpose(part, {0, 2, 1}); });
  };

  const Complex columns = transform(in_shape(flipped(x, height, width), {count * width, height}), height, height);
  const Complex turned = in_shape(columns, {count, width, height}) * table_of_roots(width, height, n, x.real.dtype());
  const Complex rows = transform(in_shape(flipped(turned, width, height), {count * height, width}), width, width);
  return in_shape(flipped(rows, height, width), {count, n});
}

// Bluestein's algorithm, for a length that has no factors: the transform as a convolution of a length that has many.
Complex chirp_transform(const Complex& x, int64_t n) {
  const auto padded = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(2 * n - 1)));
  Complex chirp;
  Complex response;
  {
    const ScopeGuard at_once = init_scope();
    const auto narrowed = [&](const Tensor& part) { return cast(part, x.real.dtype()); };
    const Tensor distances = expand_dims(minimum(range(padded), padded - range(padded)), 0);
    const Complex filter = roots_of_unity(square(distances), 2 * n, float64).conjugate().map([&](const Tensor& part) {
      return where(distances < n, part / padded, 0);
    });
    chirp = roots_of_unity(square(range(n)), 2 * n, x.real.dtype());
    response = transform(filter, padded, padded).map(narrowed);
  }
  const Complex spectrum = transform(with_length(x * chirp, padded), padded, padded) * response;
  return with_length(transform(spectrum.conjugate(), padded, n).conjugate(), n) * chirp;
}

// The first `bins` of the Fourier transform of each row of a matrix of `n` columns.
Complex transform(const Complex& x, int64_t n, int64_t bins) {
  if (n <= kLongestProduct) {
    const auto times = [](const Tensor& a, const Tensor& b) { return matmul(a, b); };
    return complex_product(x, table_of_roots(n, bins, n, x.real.dtype()), times);
  }
  int64_t height = 1;
  for (int64_t factor = 2; factor * factor <= n; ++factor) {
    if (n % factor == 0) height = factor;
  }
  return with_length(height > 1 ? factored_transform(x, n, height) : chirp_transform(x, n), bins);
}

Complex inverse_transform(const Complex& x, int64_t n) {
  return transform(x.conjugate(), n, n).conjugate().map([&](const Tensor& part) { return part / n; });
}

// A bin of a one-sided spectrum also stands for its mirror image, unless it is its own.
Complex real_inverse_transform(const Complex& x, int64_t n) {
  const int64_t bins = n / 2 + 1;
  const Tensor weights = cast(where(floormod(2 * range(bins), n) == 0, 1, 2), x.real.dtype());
  const Complex weighted = with_length(x, bins).map([&](const Tensor& part) { return part * weights; });
  return {inverse_transform(with_length(weighted, n), n).real};
}

int64_t checked_length(const Extent& length) {
  const int64_t n = length.number();
  if (n < 1 || n > kLongestTransform) {
    fail("the length of a transform must be from 1 to {}, not {}", kLongestTransform, n);
  }
  return n;
}

// ONNX has the real part, and the imaginary one if there is any, along the last axis.
Complex parts_of(const Tensor& x) {
  const int64_t count = extent_at(x, -1).number();
  if (!is_floating(x.dtype()) || (count != 1 && count != 2)) {
    fail("a signal must be floating, with 1 or 2 parts along its last axis, but is {}", describe(x));
  }
  if (count == 1) return {squeeze(x, {-1})};
  const Tensors parts = unstack(x, -1);
  return {parts[0], parts[1]};
}

// The reverse, for rows whose leading axes are to have these extents. `order` is that of all axes but the parts'. The
// parts are stored first, so that neither is interleaved with the other only to be taken apart again.
Value joined_parts(const Complex& rows, Extents extents, Order order) {
  const Tensors parts = rows.imaginary.defined() ? Tensors{rows.real, rows.imaginary} : Tensors{rows.real};
  extents.insert(extents.begin(), std::ssize(parts));
  extents.push_back(extent_at(rows.real, 1));
  order.insert(order.begin(), std::ssize(order));
  return {reshape_to(stack(parts), extents), order};
}

Translation fourier_transform(Attributes& attributes) {
  const bool is_inverse = attributes.flag("inverse");
  const bool is_one_sided = attributes.flag("onesided");
  const bool has_axis_input = attributes.opset() >= 20;
  const int64_t default_axis = has_axis_input ? -2 : attributes.integer("axis", 1);
  return [=](const Call& call) {
    const Value& x = call[0];
    if (call.has(2) && !has_axis_input) fail("before opset 20, its axis is an attribute");
    const int64_t axis = x.axis(call.has(2) ? Extent(call.tensor(2)).number() : default_axis);
    if (axis == x.rank() - 1) fail("the last axis holds the real and imaginary parts, and cannot be transformed");
    const Extent own = x.extent(axis);
    const Extent default_length = is_inverse && is_one_sided ? 2 * (own - 1) : own;
    const int64_t n = checked_length(call.has(1) ? Extent(call.tensor(1)) : default_length);

    Order order = x.order();
    std::erase_if(order, [&](int64_t other) { return other == axis || other == x.rank() - 1; });
    Extents leading;
    for (const int64_t other : order) leading.push_back(x.extent(other));
    order.push_back(axis);
    Order with_parts = order;
    with_parts.push_back(x.rank() - 1);
    const Complex rows =
        parts_of(reshape_to(x.in_order(with_parts), {product(leading, 0, leading.size()), own, x.extent(-1)}));

    if (is_inverse) {
      return joined_parts(is_one_sided ? real_inverse_transform(rows, n) : inverse_transform(with_length(rows, n), n),
                          leading, order);
    }
    if (is_one_sided && rows.imaginary.defined()) fail("a complex signal has no one-sided transform");
    return joined_parts(transform(with_length(rows, n), n, is_one_sided ? n / 2 + 1 : n), leading, order);
  };
}

Extent count_of_frames(const Extent& samples, const Extent& length, const Extent& step) {
  const Tensors numbers = {length.tensor(), step.tensor(), samples.tensor()};
  return Extent(compute_extent(numbers, [&] {
    const Tensor fits = (samples.tensor() >= length.tensor()) & (step.tensor() > 0);
    const Tensor checked_step =
        ensure(step.tensor(), fits, "STFT: cannot take frames of {} samples, {} apart, from a signal of {}", numbers);
    return floordiv((samples - length).tensor(), checked_step) + 1;
  }));
}

Translation short_time_transform(Attributes& attributes) {
  return [is_one_sided = attributes.flag("onesided", true)](const Call& call) {
    // PyTorch's older exporter leaves out the last axis of a real signal.
    const Tensor given = call[0].rank() == 2 ? expand_dims(call.tensor(0), -1) : call.tensor(0);
    require_rank(given, 3, "signal");
    const Complex signal = parts_of(given);
    if (is_one_sided && signal.imaginary.defined()) fail("a complex signal has no one-sided transform");
    const Extent batch = extent_at(given, 0);
    const Extent samples = extent_at(given, 1);
    const Extent default_length = call.has(2) ? call[2].extent(0) : samples;
    const int64_t n = checked_length(call.has(3) ? Extent(call.tensor(3)) : default_length);
    const Extent step(call.tensor(1));
    const Extent frames = count_of_frames(samples, n, step);
    const Tensor positions = expand_dims(range(frames.tensor()) * step.tensor(), 1) + range(n);
    const Tensor window = call.has(2) ? with_extents(call[2], {n}, "window").tensor() : Tensor();
    const Complex rows = signal.map([&](const Tensor& part) {
      const Tensor framed = reshape_to(gather(part, positions, 1), {batch * frames, n});
      return window.defined() ? framed * window : framed;
    });
    return joined_parts(transform(rows, n, is_one_sided ? n / 2 + 1 : n), {batch, frames}, plain_order(3));
  };
}

DType output_dtype(Attributes& attributes) { return attributes.dtype("output_datatype").value_or(float32); }

// A window that is a0 - a1 * cos(angle) + a2 * cos(2 * angle).
Translation cosine_window(Attributes& attributes, double a0, double a1, double a2) {
  const bool is_periodic = attributes.flag("periodic", true);
  const DType dtype = output_dtype(attributes);
  return [=](const Call& call) {
    const Extent size(call.tensor(0));
    const Tensor period = cast((is_periodic ? size : size - 1).tensor(), float64);
    const Tensor angles = 2 * std::numbers::pi * cast(range(size.tensor()), float64) / period;
    return cast(a0 - a1 * cos(angles) + a2 * cos(2 * angles), dtype);
  };
}

Translation blackman_window(Attributes& attributes) { return cosine_window(attributes, 0.42, 0.5, 0.08); }
Translation hamming_window(Attributes& attributes) { return cosine_window(attributes, 25.0 / 46, 21.0 / 46, 0); }
Translation hann_window(Attributes& attributes) { return cosine_window(attributes, 0.5, 0.5, 0); }

// Triangles whose corners are evenly spaced on the mel scale, and rounded down to whole bins.
Translation mel_weight_matrix(Attributes& attributes) {
  return [dtype = output_dtype(attributes)](const Call& call) {
    constexpr double kBreakHertz = 700;  // A mel is proportional to log(1 + hertz / 700).
    const auto number = [&](size_t input) { return stop_gradient(cast(reshape_to(call.tensor(input), {}), float64)); };
    const Tensor rate = number(2);
    const Tensor is_valid =
        (number(0) >= 0) & (number(1) > 0) & (rate > 0) & (number(3) >= 0) & (number(3) <= number(4));
    const Tensor lowest =
        ensure(log1p(number(3) / kBreakHertz), is_valid,
               "MelWeightMatrix: cannot place {} bands for a length of {} and a rate of {} between {} and {} hertz",
               {number(0), number(1), rate, number(3), number(4)});
    const Tensor highest = log1p(number(4) / kBreakHertz);

    // ONNX divides the span by the number of corners, so the last corner is one step short of the upper edge.
    const Tensor steps = cast(range((Extent(call.tensor(0)) + 2).tensor()), float64);
    const Tensor hertz = kBreakHertz * expm1(lowest + steps * (highest - lowest) / (number(0) + 2));
    const Tensor corners = floor((number(1) + 1) * hertz / rate);
    const Tensor left = corners(Slice{0, -2});
    const Tensor peak = corners(Slice{1, -1});
    const Tensor right = corners(Slice{2, {}});

    const Tensor bins = expand_dims(cast(range((Extent(call.tensor(1)) / 2 + 1).tensor()), float64), 1);
    const Tensor slope_length = maximum(where(bins < peak, peak - left, right - peak), 1);
    return cast(maximum(1 - abs(bins - peak) / slope_length, 0), dtype);
  };
}

constexpr Row kSignalRows[] = {
    {"BlackmanWindow", 1, blackman_window},    {"DFT", {1, 3}, fourier_transform},
    {"HammingWindow", 1, hamming_window},      {"HannWindow", 1, hann_window},
    {"MelWeightMatrix", 5, mel_weight_matrix}, {"STFT", {2, 4}, short_time_transform},
};

}  // namespace

Rows signal_rows() { return kSignalRows; }

}  // namespace tapeflow::onnx
