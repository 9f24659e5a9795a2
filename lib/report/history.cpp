#include "tapeflow/train/history.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "lib/core/tensor_impl.hpp"
#include "lib/io/support/files.hpp"
#include "lib/ops/state/host_state.hpp"
#include "lib/report/history_state.hpp"
#include "tapeflow/io/csv.hpp"

namespace tapeflow::train {
namespace {

// The index of `name`, or `names.size()` if it is absent.
size_t column_of(const std::vector<std::string>& names, const std::string& name) {
  return std::find(names.begin(), names.end(), name) - names.begin();
}

}  // namespace

History::History(std::string step_name) : state_(std::make_shared<State>(State{.step_name = std::move(step_name)})) {}

History::History(const History& other) : state_(std::make_shared<State>(*other.state_)) {}

History::History(History&& other) noexcept
    : state_(std::exchange(other.state_, std::make_shared<State>())), anchor_(std::move(other.anchor_)) {}

History& History::operator=(const History& other) {
  if (this == &other) return *this;
  state_ = std::make_shared<State>(*other.state_);
  anchor_ = other.anchor_;
  return *this;
}

History& History::operator=(History&& other) noexcept {
  state_ = std::exchange(other.state_, std::make_shared<State>());
  anchor_ = std::move(other.anchor_);
  return *this;
}

void History::add(int64_t step, const Metrics& metrics) {
  refuse_while_tracing("History::add", "return the figures, and add them outside the traced code");
  if (!state_->rows.empty() && step < state_->rows.back().step) {
    fail("History: {} {} cannot follow {}; add them in order", state_->step_name, step, state_->rows.back().step);
  }

  // The changes are made to copies, so that an error leaves the history as it was.
  const bool extends_last = !state_->rows.empty() && step == state_->rows.back().step;
  HistoryRow row = extends_last ? state_->rows.back() : HistoryRow{.step = step};
  std::vector<std::string> names = state_->names;
  for (const Metric& metric : metrics) {
    const size_t column = column_of(names, metric.name);
    if (row.at(column)) fail("History: {} has two values at {} {}", io::quote(metric.name), state_->step_name, step);
    if (column == names.size()) names.push_back(metric.name);
    row.values.resize(names.size());
    row.values[column] = metric.value;
  }

  state_->names = std::move(names);
  if (extends_last) state_->rows.pop_back();
  state_->rows.push_back(std::move(row));
}

std::vector<std::string> History::names() const {
  refuse_while_tracing("History::names");
  return state_->names;
}

Series History::series(const std::string& name) const {
  refuse_while_tracing("History::series");
  const size_t column = column_of(state_->names, name);
  if (column == state_->names.size()) io::with_context("History", [&] { io::fail_unknown_name(name, state_->names); });

  std::vector<int64_t> steps;
  std::vector<double> values;
  for (const HistoryRow& row : state_->rows) {
    if (const std::optional<double> value = row.at(column)) {
      steps.push_back(row.step);
      values.push_back(*value);
    }
  }
  return {.name = name,
          .x = copy_tensor(int64, {steps.size()}, steps.data()),
          .y = copy_tensor(float64, {values.size()}, values.data())};
}

void History::save_csv(const std::string& path) const {
  std::vector<std::string> columns = state_->names;
  columns.insert(columns.begin(), state_->step_name);
  std::vector<double> cells;
  for (const HistoryRow& row : state_->rows) {
    cells.push_back(static_cast<double>(row.step));
    for (size_t column = 0; column < state_->names.size(); ++column) cells.push_back(row.at(column).value_or(NAN));
  }
  const Tensor values = copy_tensor(float64, {state_->rows.size(), columns.size()}, cells.data());
  io::save_csv(path, {.columns = columns, .values = values});
}

void History::save_plot(const std::string& path, PlotOptions options) const {
  refuse_while_tracing("History::save_plot");
  std::vector<Series> lines;
  for (const std::string& name : state_->names) lines.push_back(series(name));
  if (options.x_label.empty()) options.x_label = state_->step_name;
  train::save_plot(path, lines, options);
}

}  // namespace tapeflow::train
