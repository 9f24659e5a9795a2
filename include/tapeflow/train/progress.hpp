// A progress bar for training loops.
#pragma once

#include <cstdint>
#include <cstdio>
#include <string>

#include "tapeflow/train/metrics.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::train {

/// The options of Progress.
struct ProgressOptions {
  std::string label = {};      ///< The text at the start of the line, such as "epoch 3".
  int64_t done = 0;            ///< The steps that were done before, as when a run resumes.
  double log_seconds = 30;     ///< The least time between lines when the stream is not a terminal.
  std::FILE* stream = stdout;  ///< Where to write.
};

/// Shows the steps done, their rate, the time left and the latest metrics. On a terminal that is a bar, redrawn in
/// place up to ten times a second; elsewhere it is a plain line every `log_seconds`, and one at the end.
class Progress {
 public:
  /// Starts the clock for a loop of `total` steps.
  explicit Progress(int64_t total, ProgressOptions options = {});
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  /// Calls `finish`.
  ~Progress();

  /// Counts one step, as in `progress.step({{"loss", loss}})`. The last one calls `finish`.
  void step(Metrics metrics = {});
  /// Writes the final line, with the time taken, unless it is already written. Call it to leave a loop early.
  void finish();

 private:
  void finish_once();
  void show();
  std::string status_text() const;

  ProgressOptions options_;
  int64_t total_;
  int64_t done_;
  Metrics metrics_;
  double started_at_;
  double shown_at_;
  bool on_terminal_;
  bool finished_ = false;
};

}  // namespace tapeflow::train
#pragma GCC visibility pop
