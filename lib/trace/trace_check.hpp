// Catching a captured plain number that has changed, by tracing a function again and comparing the graphs.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include "lib/trace/trace_graph.hpp"

namespace tapeflow {

/// Whether TAPEFLOW_CHECK_TRACES is 1, as under `tapeflow run --debug`.
bool traces_are_checked();

/// If traces are checked and one is being made, adds a body or a called function to its `inner_traces`, so that
/// `first_difference` compares that too.
void note_inner_trace(std::shared_ptr<const TraceGraph> inner);

/// Describes the first difference between two traces of one function, if there is any.
std::optional<std::string> first_difference(const TraceGraph& before, const TraceGraph& now);

/// Decides which calls of one function are checked. The checks may take one second, plus half of the time that has
/// passed since the function was made.
class CheckBudget {
 public:
  using Clock = std::chrono::steady_clock;

  bool allows_check() const { return spent_ < kFreeTime + (Clock::now() - start_) / 2; }
  void spend(Clock::duration time) { spent_ += time; }

 private:
  static constexpr std::chrono::seconds kFreeTime{1};

  Clock::time_point start_ = Clock::now();
  Clock::duration spent_{};
};

}  // namespace tapeflow
