// Recording metrics during training, to save as a table or a plot.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "tapeflow/detail/anchor.hpp"
#include "tapeflow/train/metrics.hpp"
#include "tapeflow/train/plot.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::train {

/// The values that metrics took during training, by step or epoch. A metric need not have a value at every step. A
/// Checkpoint can save it.
class History {
 public:
  /// Makes an empty history. `step_name` heads the first column of its table, and labels the x axis of its plot.
  explicit History(std::string step_name = "epoch");
  /// A copy has its own values. A History that was moved from is empty.
  History(const History& other);
  History(History&& other) noexcept;
  History& operator=(const History& other);
  History& operator=(History&& other) noexcept;
  ~History() = default;

  /// Records values, as in `history.add(epoch, {{"loss", loss.result()}})`. The step may equal that of the previous
  /// call, but may not be earlier. Throws if a metric already has a value at this step.
  void add(int64_t step, const Metrics& metrics);

  /// The names of the metrics, in the order in which they were first added.
  std::vector<std::string> names() const;
  /// Returns one metric. `x` holds its steps as int64, and `y` its values as float64. Throws for an unknown name.
  Series series(const std::string& name) const;

  /// Writes a CSV file with a row for each step and a column for each metric, as `io::save_csv` does. A missing value
  /// is NaN.
  void save_csv(const std::string& path) const;
  /// Plots every metric in an SVG file. To plot only some, pass their `series` to `train::save_plot`.
  void save_plot(const std::string& path, PlotOptions options = {}) const;

 private:
  friend struct HistoryAccess;
  friend struct tapeflow::detail::AnchorAccess;
  struct State;
  std::shared_ptr<State> state_;  // Never null, and shared only with checkpoints.
  tapeflow::detail::Anchor anchor_;
};

}  // namespace tapeflow::train
#pragma GCC visibility pop
