#include "tapeflow/train/history.hpp"

#include <algorithm>
#include <cmath>

#include "lib/core/tensor_impl.hpp"
#include "lib/io/support/files.hpp"
#include "lib/ops/state/host_state.hpp"
#include "tapeflow/io/csv.hpp"

namespace tapeflow::train {
namespace {

// The index of `name`, or `names.size()` if it is absent.
size_t column_of(const std::vector<std::string>& names, const std::string& name) {
  return std::find(names.begin(), names.end(), name) - names.begin();
}

}  // namespace

void History::add(int64_t step, const Metrics& metrics) {
  refuse_while_tracing("History::add", "return the figures, and add them outside the traced code");
  if (!rows_.empty() && step < rows_.back().step) {
    fail("History: {} {} cannot follow {}; add them in order", step_name_, step, rows_.back().step);
  }

  // The changes are made to copies, so that an error leaves the history as it was.
  const bool extends_last = !rows_.empty() && step == rows_.back().step;
  Row row = extends_last ? rows_.back() : Row{.step = step};
  std::vector<std::string> names = names_;
  for (const Metric& metric : metrics) {
    const size_t column = column_of(names, metric.name);
    if (row.at(column)) fail("History: {} has two values at {} {}", io::quote(metric.name), step_name_, step);
    if (column == names.size()) names.push_back(metric.name);
    row.values.resize(names.size());
    row.values[column] = metric.value;
  }

  names_ = std::move(names);
  if (extends_last) rows_.pop_back();
  rows_.push_back(std::move(row));
}

std::vector<std::string> History::names() const {
  refuse_while_tracing("History::names");
  return names_;
}

Series History::series(const std::string& name) const {
  refuse_while_tracing("History::series");
  const size_t column = column_of(names_, name);
  if (column == names_.size()) io::with_context("History", [&] { io::fail_unknown_name(name, names_); });

  std::vector<int64_t> steps;
  std::vector<double> values;
  for (const Row& row : rows_) {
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
  std::vector<std::string> columns = names_;
  columns.insert(columns.begin(), step_name_);
  std::vector<double> cells;
  for (const Row& row : rows_) {
    cells.push_back(static_cast<double>(row.step));
    for (size_t column = 0; column < names_.size(); ++column) cells.push_back(row.at(column).value_or(NAN));
  }
  const Tensor values = copy_tensor(float64, {rows_.size(), columns.size()}, cells.data());
  io::save_csv(path, {.columns = columns, .values = values});
}

void History::save_plot(const std::string& path, PlotOptions options) const {
  refuse_while_tracing("History::save_plot");
  std::vector<Series> lines;
  for (const std::string& name : names_) lines.push_back(series(name));
  if (options.x_label.empty()) options.x_label = step_name_;
  train::save_plot(path, lines, options);
}

}  // namespace tapeflow::train
