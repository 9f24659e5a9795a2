#include "kernels/convolution/windows.hpp"

#include <algorithm>

namespace tapeflow::kernels {
namespace {

int64_t most_taps_inside(const Windows& windows) {
  return std::min(windows.rows.taps, windows.rows.input) * std::min(windows.columns.taps, windows.columns.input);
}

int64_t position(const WindowAxis& axis, int64_t output, int64_t tap) {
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
           .input_step = windows.columns.stride * windows.channels,
           .taps = 0,
           .offsets = offsets_.data(),
           .indices = indices_.data()} {
  const WindowAxis& columns = windows.columns;
  const int64_t room = columns.input + columns.padding - columns.span(1);
  whole_end_ = room < 0 ? 0 : std::min(columns.output, room / columns.stride + 1);
}

WindowRuns::Taps WindowRuns::taps_inside(const WindowAxis& axis, int64_t output) {
  const int64_t start = position(axis, output, 0);
  if (start >= 0 && start + axis.span(1) <= axis.input) return {0, axis.taps};
  const auto taps_before = [&](int64_t limit) {
    return std::clamp<int64_t>((limit - start + axis.dilation - 1) / axis.dilation, 0, axis.taps);
  };
  return {taps_before(0), taps_before(axis.input)};
}

void WindowRuns::list_taps(Taps rows, Taps columns) {
  const int64_t row_step = windows_.rows.dilation * windows_.columns.input;
  run_.taps = 0;
  for (int64_t i = rows.begin; i < rows.end; ++i) {
    for (int64_t j = columns.begin; j < columns.end; ++j, ++run_.taps) {
      const int64_t pixels = (i - rows.begin) * row_step + (j - columns.begin) * windows_.columns.dilation;
      offsets_[run_.taps] = pixels * windows_.channels;
      indices_[run_.taps] = i * windows_.columns.taps + j;
    }
  }
  listed_rows_ = rows;
  listed_columns_ = columns;
}

const WindowRun* WindowRuns::next() {
  if (rows_left_ == 0) return nullptr;
  const Taps rows = taps_inside(windows_.rows, row_);
  const Taps columns = taps_inside(windows_.columns, column_);
  if (rows != listed_rows_ || columns != listed_columns_) list_taps(rows, columns);

  const int64_t input_row = image_ * windows_.rows.input + position(windows_.rows, row_, rows.begin);
  const int64_t input_pixel = input_row * windows_.columns.input + position(windows_.columns, column_, columns.begin);
  run_.input = run_.taps == 0 ? 0 : input_pixel * windows_.channels;
  run_.first += run_.count;
  run_.count = columns == Taps{0, windows_.columns.taps} ? whole_end_ - column_ : 1;

  column_ += run_.count;
  if (column_ == windows_.columns.output) {
    column_ = 0;
    --rows_left_;
    if (++row_ == windows_.rows.output) {
      row_ = 0;
      ++image_;
    }
  }
  return &run_;
}

}  // namespace tapeflow::kernels
