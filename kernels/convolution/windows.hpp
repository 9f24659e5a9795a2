// The geometry that convolutions and pooling share: windows that slide over a batch of NHWC images. There is a window
// for each output pixel, and a tap is one position within a window.
#pragma once

#include <cstdint>

#include "kernels/runtime/scratch.hpp"

namespace tapeflow::kernels {

/// The windows along one spatial axis. Tap t of output position o reads input position
/// o * stride + t * dilation - padding, unless that is outside the input.
struct WindowAxis {
  int64_t input;  // The extents of the input, the output and a window.
  int64_t output;
  int64_t taps;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t padding = 0;  // Before the input. The padding after it follows from the other fields.

  /// How many input positions, padding included, `outputs` consecutive windows span.
  int64_t span(int64_t outputs) const { return (outputs - 1) * stride + (taps - 1) * dilation + 1; }
};

struct Windows {
  int64_t batch;
  WindowAxis rows;
  WindowAxis columns;
  int64_t channels;  // Of the input.

  int64_t taps() const { return rows.taps * columns.taps; }
  /// The number of values in one input image.
  int64_t image_size() const { return rows.input * columns.input * channels; }
  /// The number of windows over one image.
  int64_t image_windows() const { return rows.output * columns.output; }
  /// The number of output rows in the whole batch. The kernels number output rows through all images.
  int64_t output_rows() const { return batch * rows.output; }
};

/// Consecutive windows of one output row for which the same taps lie inside the image. A loop over a run needs no
/// bounds checks. Offsets in the input count values from the start of the batch.
struct WindowRun {
  int64_t first;  // The number of the first window, counted through the whole batch.
  int64_t count;  // Of windows.
  int64_t channels;
  int64_t input;           // The offset of the first window's first tap that is inside the image.
  int64_t input_stride;    // From one window to the next.
  int64_t taps;            // How many are inside the image. The two tables list those, in row-major order.
  const int64_t* offsets;  // Each tap's offset in the input, relative to the first.
  const int64_t* indices;  // Each tap's number among all the taps of a window.
};

/// An iterator over the runs that make up output rows [begin, end), in order.
class WindowRuns {
 public:
  WindowRuns(const Windows& windows, int64_t begin, int64_t end);

  /// Returns null after the last run. A run is valid until the next call.
  const WindowRun* next();

 private:
  struct TapRange {
    int64_t begin = 0;
    int64_t end = 0;
    bool operator==(const TapRange&) const = default;
  };
  static TapRange taps_inside(const WindowAxis& axis, int64_t output);
  void list_taps(TapRange rows, TapRange columns);
  void advance(int64_t windows);

  const Windows& windows_;

  // Where the next run starts in the output.
  int64_t image_;
  int64_t row_;
  int64_t column_ = 0;

  int64_t rows_left_;
  int64_t end_of_whole_windows_;  // The windows from this column on reach past the right edge of the image.

  // The tables of `run_`, and the taps that they list at present.
  TapRange listed_rows_;
  TapRange listed_columns_;
  Scratch<int64_t> offsets_;
  Scratch<int64_t> indices_;

  WindowRun run_;
};

/// Calls `body(run)` for each run of output rows [begin, end), in order.
template <class Body>
void for_each_run(const Windows& windows, int64_t begin, int64_t end, const Body& body) {
  WindowRuns runs(windows, begin, end);
  while (const WindowRun* run = runs.next()) body(*run);
}

}  // namespace tapeflow::kernels
