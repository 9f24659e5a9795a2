#include "kernels/convolution/windows.hpp"

#include <algorithm>

namespace tapeflow::kernels {
namespace {

int64_t most_taps_inside(const Windows& windows) {
  return std::min(windows.rows.taps, windows.rows.input) * std::min(windows.columns.taps, windows.columns.input);
}

// Negative, or beyond the input's extent, if the tap is in the padding.
int64_t input_position(const WindowAxis& axis, int64_t output, int64_t tap) {
  return output * axis.stride + tap * axis.dilation - axis.padding;
}

}  // namespace

WindowRuns::WindowRuns(const Windows& windows, int64_t begin, int64_t end)
    : windows_(windows),
      image_(begin == end ? 0 : begin / windows.rows.output),
      row_(begin - image_ * windows.rows.output),
      rows_left_(windows.columns.output == 0 ? 0 : end - begin),
      offsets_(most_taps_inside(windows)),
      indices_(most_taps_inside(windows)),
      run_{.first = begin * windows.columns.output,
           .count = 0,
           .channels = windows.channels,
           .input = 0,
           .input_stride = windows.columns.stride * windows.channels,
           .taps = 0,
           .offsets = offsets_.data(),
           .indices = indices_.data()} {
  const WindowAxis& columns = windows.columns;
  const int64_t room_to_slide = columns.input + columns.padding - columns.span(1);
  end_of_whole_windows_ = room_to_slide < 0 ? 0 : std::min(columns.output, room_to_slide / columns.stride + 1);
}

WindowRuns::TapRange WindowRuns::taps_inside(const WindowAxis& axis, int64_t output) {
  const int64_t start = input_position(axis, output, /*tap=*/0);
  if (start >= 0 && start + axis.span(1) <= axis.input) return {.begin = 0, .end = axis.taps};

  const auto taps_before = [&](int64_t position) {
    return std::clamp<int64_t>((position - start + axis.dilation - 1) / axis.dilation, 0, axis.taps);
  };
  return {.begin = taps_before(0), .end = taps_before(axis.input)};
}

void WindowRuns::list_taps(TapRange rows, TapRange columns) {
  const int64_t pixels_between_rows = windows_.rows.dilation * windows_.columns.input;
  int64_t count = 0;
  for (int64_t i = rows.begin; i < rows.end; ++i) {
    for (int64_t j = columns.begin; j < columns.end; ++j) {
      const int64_t pixels = (i - rows.begin) * pixels_between_rows + (j - columns.begin) * windows_.columns.dilation;
      offsets_[count] = pixels * windows_.channels;
      indices_[count] = i * windows_.columns.taps + j;
      ++count;
    }
  }
  run_.taps = count;
  listed_rows_ = rows;
  listed_columns_ = columns;
}

inline void WindowRuns::advance(int64_t windows) {
  column_ += windows;
  if (column_ != windows_.columns.output) return;

  column_ = 0;
  --rows_left_;
  ++row_;
  if (row_ != windows_.rows.output) return;

  row_ = 0;
  ++image_;
}

const WindowRun* WindowRuns::next() {
  if (rows_left_ == 0) return nullptr;
  const TapRange rows = taps_inside(windows_.rows, row_);
  const TapRange columns = taps_inside(windows_.columns, column_);
  if (rows != listed_rows_ || columns != listed_columns_) list_taps(rows, columns);

  const int64_t input_row = image_ * windows_.rows.input + input_position(windows_.rows, row_, rows.begin);
  const int64_t input_column = input_position(windows_.columns, column_, columns.begin);
  const int64_t input_pixel = input_row * windows_.columns.input + input_column;
  run_.input = run_.taps == 0 ? 0 : input_pixel * windows_.channels;

  // A window that crosses the left or right edge is a run of its own.
  const bool has_all_columns = columns.begin == 0 && columns.end == windows_.columns.taps;
  run_.first += run_.count;
  run_.count = has_all_columns ? end_of_whole_windows_ - column_ : 1;

  advance(run_.count);
  return &run_;
}

}  // namespace tapeflow::kernels
