// What a History holds, for it and for checkpoints.
#pragma once

#include <optional>

#include "tapeflow/train/history.hpp"

namespace tapeflow::train {

struct HistoryRow {
  int64_t step;
  std::vector<std::optional<double>> values = {};  // Indexed like the names, which may have grown since.

  std::optional<double> at(size_t column) const { return column < values.size() ? values[column] : std::nullopt; }
};

struct History::State {
  std::string step_name;
  std::vector<std::string> names = {};
  std::vector<HistoryRow> rows = {};
};

struct HistoryAccess {
  using State = History::State;
  static const std::shared_ptr<State>& state(const History& history) { return history.state_; }
};

}  // namespace tapeflow::train
