// The geometry that convolutions and pooling share: windows that slide over a batch of NHWC images.
#pragma once

#include <cstdint>

#include "kernels/runtime/scratch.hpp"

namespace tapeflow::kernels {

/// Tap t of output position o reads input position o * stride + t * dilation - padding, if there is one.
struct WindowAxis {
  int64_t input, output, taps;
  int64_t stride = 1, dilation = 1;
  int64_t padding = 0;  // Before the input; what comes after it follows from the rest.

  /// How many positions, padding included, `outputs` neighbouring windows span.
  int64_t span(int64_t outputs) const { return (outputs - 1) * stride + (taps - 1) * dilation + 1; }
};

struct Windows {
  int64_t batch;
  WindowAxis rows, columns;
  int64_t channels;  // Of the input.

  int64_t taps() const { return rows.taps * columns.taps; }
  int64_t image_size() const { return rows.input * columns.input * channels; }
  int64_t image_windows() const { return rows.output * columns.output; }
  /// Output rows are counted through the whole batch.
  int64_t output_rows() const { return batch * rows.output; }
};

/// Neighbouring windows of one output row that have the same taps inside the image.
struct WindowRun {
  int64_t first, count;  // Windows, counted through the whole batch.
  int64_t channels;
  int64_t input, input_step;  // The first window's first tap inside the image, and the distance to the next window's.
  int64_t taps;               // Those inside the image, in row-major order.
  const int64_t* offsets;     // Of each from the first, in the input.
  const int64_t* indices;     // Of each among all the window's taps.
};

/// Yields the runs that make up output rows [begin, end), in order.
class WindowRuns {
 public:
  WindowRuns(const Windows& windows, int64_t begin, int64_t end);

  /// Null after the last. A run is valid until the next call.
  const WindowRun* next();

 private:
  struct Taps {
    int64_t begin, end;
    bool operator==(const Taps&) const = default;
  };
  static Taps taps_inside(const WindowAxis& axis, int64_t output);
  void list_taps(Taps rows, Taps columns);

  const Windows& windows_;
  int64_t image_, row_, column_ = 0;
  int64_t rows_left_;
  int64_t whole_end_;  // Windows from this column on reach past the image.
  Taps listed_rows_ = {0, 0}, listed_columns_ = {0, 0};
  Scratch<int64_t> offsets_, indices_;
  WindowRun run_;
};

}  // namespace tapeflow::kernels
