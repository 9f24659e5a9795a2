#include "kernels/convolution/patches.hpp"

#include <algorithm>

namespace tapeflow::kernels {
namespace {

bool needs_padding(const WindowAxis& axis) { return axis.padding != 0 || axis.span(axis.output) > axis.input; }

// A bound on the padded input rows under a band of `rows` output rows. The band may hold the end of one image, whole
// images and the start of another, and each of those has its own border.
int64_t most_input_rows(const Windows& windows, int64_t rows) {
  const int64_t images = std::min(windows.batch, (rows + 2 * windows.rows.output - 2) / windows.rows.output);
  return rows * windows.rows.stride + images * windows.rows.span(1);
}

// Whether a padded copy of an image is small enough to make. With enormous dilations or paddings it would be nearly
// all zeros.
bool padding_is_modest(const Windows& windows) {
  constexpr int64_t kMostGrowth = 4;
  const auto modest = [](const WindowAxis& axis) {
    return axis.span(axis.output + 1) <= kMostGrowth * (axis.input + axis.output + axis.taps);
  };
  return modest(windows.rows) && modest(windows.columns);
}

}  // namespace

int64_t band_rows(const Windows& windows, int64_t most_windows) {
  return std::min(windows.output_rows(), std::max<int64_t>(1, most_windows / windows.columns.output));
}

int threads_for_filter_gradient(const Windows& windows, int64_t row_cost) {
  constexpr int64_t kLeastWindowsPerThread = 64;
  const int64_t most = std::max<int64_t>(1, windows.batch * windows.image_windows() / kLeastWindowsPerThread);
  return static_cast<int>(std::min<int64_t>(most, threads_for(windows.output_rows(), row_cost)));
}

bool suits_tile(const Convolution& shape) {
  return shape.window_count() > 0 && shape.filter_size() > 0 && shape.windows.image_size() > 0 &&
         padding_is_modest(shape.windows);
}

template <class T>
Patches<T>::Patches(const Windows& windows, const T* images, int64_t band_rows, int64_t groups)
    : windows_(windows),
      images_(images),
      band_rows_(band_rows),
      padded_(needs_padding(windows.rows) || needs_padding(windows.columns)),
      row_size_((padded_ ? windows.columns.span(windows.columns.output) : windows.columns.input) * windows.channels),
      copy_(padded_ ? most_input_rows(windows, band_rows) * row_size_ : 0),
      window_offsets_(band_rows * windows.columns.output),
      tap_offsets_(windows.taps() * windows.channels / groups) {
  // The left and right borders are cleared once, here, since `copy_padded` never writes anything else to them.
  if (padded_) std::fill_n(copy_.data(), most_input_rows(windows, band_rows) * row_size_, T{0});

  const int64_t group_channels = windows.channels / groups;
  int64_t* offsets = tap_offsets_.data();
  for (int64_t i = 0; i < windows.rows.taps; ++i) {
    for (int64_t j = 0; j < windows.columns.taps; ++j) {
      const int64_t tap = i * windows.rows.dilation * row_size_ + j * windows.columns.dilation * windows.channels;
      for (int64_t c = 0; c < group_channels; ++c) offsets[c] = tap + c;
      offsets += group_channels;
    }
  }
}

// Copies `rows` rows of an image between the side borders. Rows above or below the image become zeros.
template <class T>
void Patches<T>::copy_padded(int64_t image, int64_t first_row, int64_t rows, T* to) const {
  // Values [begin, end) of a padded row come from the image. The padding can be negative, which crops the image: that
  // happens in the input's gradient of a convolution with much padding.
  const int64_t left_border = windows_.columns.padding * windows_.channels;
  const int64_t input_row_size = windows_.columns.input * windows_.channels;
  const int64_t begin = std::clamp<int64_t>(left_border, 0, row_size_);
  const int64_t end = std::clamp<int64_t>(left_border + input_row_size, 0, row_size_);

  for (int64_t row = first_row; row < first_row + rows; ++row) {
    if (row < 0 || row >= windows_.rows.input || begin == end) {
      std::fill_n(to, row_size_, T{0});
    } else {
      const T* input_row = images_ + (image * windows_.rows.input + row) * input_row_size;
      std::copy_n(input_row + (begin - left_border), end - begin, to + begin);
    }
    to += row_size_;
  }
}

// Fills the table of window offsets for output rows [begin, end), and copies their input if it needs padding.
template <class T>
void Patches<T>::select_band(int64_t begin, int64_t end) {
  const WindowAxis& rows = windows_.rows;
  const int64_t width = windows_.columns.output;
  const int64_t window_stride = windows_.columns.stride * windows_.channels;
  int64_t* offsets = window_offsets_.data();
  int64_t copied = 0;

  while (begin < end) {  // Each round takes the band's rows of one image.
    const int64_t image = begin / rows.output;
    const int64_t row = begin % rows.output;
    const int64_t count = std::min(end - begin, rows.output - row);

    int64_t row_start = padded_ ? copied : (image * rows.input + row * rows.stride) * row_size_;
    if (padded_) {
      copy_padded(image, row * rows.stride - rows.padding, rows.span(count), &copy_[copied]);
      copied += rows.span(count) * row_size_;
    }

    for (int64_t i = 0; i < count; ++i) {
#pragma GCC unroll 4
      for (int64_t j = 0; j < width; ++j) offsets[j] = row_start + j * window_stride;
      row_start += rows.stride * row_size_;
      offsets += width;
    }
    begin += count;
  }
}

template <class T>
void multiply_patches(const Convolution& shape, int64_t groups, const T* input, const FilterMatrix<T>& filter,
                      T* output, const Epilogue<T>& epilogue) {
  const TileKernels<T>& tile = tile_kernels<T>();
  const Windows& windows = shape.windows;
  const Convolution group = shape.one_group(groups);
  const bool is_packed = filter.storage == Storage::packed;
  const int64_t filter_step = is_packed ? group.patch_size() * tile.padded(group.filters) : group.filters;

  parallel_for(windows.output_rows(), groups * output_row_cost(tile, group), [&](int64_t first_row, int64_t end_row) {
    Patches<T> patches(windows, input, band_rows(windows, kBandWindows), groups);
    patches.for_each_band(first_row, end_row, [&](int64_t begin, int64_t end) {
      const int64_t first_window = begin * windows.columns.output;
      for (int64_t i = 0; i < groups; ++i) {
        Epilogue<T> part;
        offset_epilogue(epilogue, first_window, i * group.filters, part);
        multiply_blocked(tile, {.m = (end - begin) * windows.columns.output,
                                .n = group.filters,
                                .k = group.patch_size(),
                                .a = patches.values() + i * group.windows.channels,
                                .a_rows = {.table = patches.window_offsets()},
                                .a_columns = {.table = patches.tap_offsets()},
                                .b = filter.values + i * filter_step,
                                .b_storage = filter.storage,
                                .b_stride = filter.stride,
                                .c = output + first_window * shape.filters + i * group.filters,
                                .c_stride = shape.filters,
                                .epilogue = &part});
      }
    });
  });
}

template class Patches<float>;
template class Patches<double>;
template void multiply_patches(const Convolution&, int64_t, const float*, const FilterMatrix<float>&, float*,
                               const Epilogue<float>&);
template void multiply_patches(const Convolution&, int64_t, const double*, const FilterMatrix<double>&, double*,
                               const Epilogue<double>&);

}  // namespace tapeflow::kernels
