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

/// Lets the comparison of the trace that is being made, if any, reach a body or an inner function.
void note_part_of_current_trace(std::shared_ptr<const TraceGraph> part);

/// The first way in which `now` computes something else than `before`, in words.
std::optional<std::string> first_difference(const TraceGraph& before, const TraceGraph& now);

/// Decides which calls of one function are checked: all at first, and then as many as take half of the time.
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
