#include "kernels/convolution/patches.hpp"

#include <algorithm>

#include "kernels/runtime/parallel.hpp"

namespace tapeflow::kernels {
namespace {

bool needs_padding(const WindowAxis& axis) { return axis.padding != 0 || axis.span(axis.output) > axis.input; }

// A band may hold the end of one image, whole images and the start of another, each with its own border.
int64_t most_input_rows(const Windows& windows, int64_t rows) {
  const int64_t images = std::min(windows.batch, (rows + 2 * windows.rows.output - 2) / windows.rows.output);
  return rows * windows.rows.stride + images * windows.rows.span(1);
}

}  // namespace

int64_t band_rows(const Windows& windows, int64_t most_windows) {
  return std::min(windows.output_rows(), std::max<int64_t>(1, most_windows / windows.columns.output));
}

int threads_for_filter_gradient(const Windows& windows, int64_t row_cost) {
  const int64_t most = std::max<int64_t>(1, windows.batch * windows.image_windows() / 64);
  return static_cast<int>(std::min<int64_t>(most, threads_for(windows.output_rows(), row_cost)));
}

bool padding_is_modest(const Windows& windows) {
  const auto modest = [](const WindowAxis& axis) {
    return axis.span(axis.output + 1) <= 4 * (axis.input + axis.output + axis.taps);
  };
  return modest(windows.rows) && modest(windows.columns);
}

template <class T>
Patches<T>::Patches(const Windows& windows, const T* images, int64_t band_rows)
    : windows_(windows),
      images_(images),
      band_rows_(band_rows),
      padded_(needs_padding(windows.rows) || needs_padding(windows.columns)),
      row_size_((padded_ ? windows.columns.span(windows.columns.output) : windows.columns.input) * windows.channels),
      copy_(padded_ ? most_input_rows(windows, band_rows) * row_size_ : 0),
      window_offsets_(band_rows * windows.columns.output),
      tap_offsets_(windows.taps() * windows.channels) {
  if (padded_)
    std::fill_n(copy_.data(), most_input_rows(windows, band_rows) * row_size_, T{0});  // The side borders stay so.
  int64_t* offset = tap_offsets_.data();
  for (int64_t i = 0; i < windows.rows.taps; ++i) {
    for (int64_t j = 0; j < windows.columns.taps; ++j) {
      const int64_t tap = i * windows.rows.dilation * row_size_ + j * windows.columns.dilation * windows.channels;
      for (int64_t c = 0; c < windows.channels; ++c) *offset++ = tap + c;
    }
  }
}

template <class T>
void Patches<T>::copy_padded(int64_t image, int64_t first_row, int64_t rows, T* to) const {
  // Padding is negative where the gradient of a convolution with much padding crops its input.
  const int64_t shift = windows_.columns.padding * windows_.channels;
  const int64_t input_row_size = windows_.columns.input * windows_.channels;
  const int64_t begin = std::clamp<int64_t>(shift, 0, row_size_);
  const int64_t end = std::clamp<int64_t>(shift + input_row_size, 0, row_size_);
  for (int64_t row = first_row; row < first_row + rows; ++row, to += row_size_) {
    if (row < 0 || row >= windows_.rows.input || begin == end) {
      std::fill_n(to, row_size_, T{0});
      continue;
    }
    std::copy_n(images_ + (image * windows_.rows.input + row) * input_row_size + begin - shift, end - begin,
                to + begin);
  }
}

template <class T>
void Patches<T>::select(int64_t begin, int64_t end) {
  const WindowAxis& rows = windows_.rows;
  const int64_t width = windows_.columns.output, column_step = windows_.columns.stride * windows_.channels;
  int64_t* offsets = window_offsets_.data();
  int64_t copied = 0;
  while (begin < end) {
    const int64_t image = begin / rows.output, row = begin % rows.output;
    const int64_t count = std::min(end - begin, rows.output - row);
    int64_t start = padded_ ? copied : (image * rows.input + row * rows.stride) * row_size_;
    if (padded_) {
      copy_padded(image, row * rows.stride - rows.padding, rows.span(count), &copy_[copied]);
      copied += rows.span(count) * row_size_;
    }
    for (int64_t i = 0; i < count; ++i, start += rows.stride * row_size_, offsets += width) {
#pragma GCC unroll 4
      for (int64_t j = 0; j < width; ++j) offsets[j] = start + j * column_step;
    }
    begin += count;
  }
}

template class Patches<float>;
template class Patches<double>;

}  // namespace tapeflow::kernels
