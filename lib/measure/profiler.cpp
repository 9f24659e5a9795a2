#include "tapeflow/measure/profiler.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <tuple>

#include "lib/core/errors/fail.hpp"
#include "lib/dispatch/context.hpp"
#include "lib/dispatch/observer.hpp"
#include "lib/io/support/atomic_file.hpp"
#include "lib/ops/state/host_state.hpp"

namespace tapeflow {
namespace {

using Clock = std::chrono::steady_clock;
using Microseconds = std::chrono::duration<double, std::micro>;

constexpr size_t kMostEvents = 1'000'000;
constexpr size_t kMostInputsShown = 4;

std::string inputs_text(ListOf<Input> inputs) {
  const size_t num_shown = std::min(inputs.size(), kMostInputsShown);
  std::vector<std::string> parts;
  for (const Input& input : inputs.first(num_shown)) parts.push_back(describe(*input));
  if (num_shown < inputs.size()) parts.push_back(fmt::format("and {} more", inputs.size() - num_shown));
  return fmt::format("{}", fmt::join(parts, " "));
}

/// The bytes that a kernel reads and writes. A tensor with an unknown extent counts as empty.
int64_t bytes_of(const KernelRun& run) {
  int64_t bytes = 0;
  const auto add = [&](const Tensor& tensor) {
    if (impl(tensor).size > 0) bytes += static_cast<int64_t>(impl(tensor).bytes());
  };
  for (const Input& input : run.inputs) add(*input);
  for (const Tensor& output : run.outputs) add(output);
  return bytes;
}

/// What is no part of a gradient is not called "forward", since it includes an optimizer's updates and the metrics.
std::string phase_of(const ProfileEntry& entry) {
  return fmt::format("{}{}", entry.traced ? "traced" : "eager", entry.backward ? " backward" : "");
}

/// Invalid UTF-8, as in the name of a user's op, is replaced instead of being an error.
std::string on_one_line(const nlohmann::json& json) {
  constexpr int kNoIndentation = -1;
  return json.dump(kNoIndentation, ' ', /*ensure_ascii=*/false, nlohmann::json::error_handler_t::replace);
}

bool runs_function(const Attr& attr) { return attr.kind() == AttrKind::function; }

}  // namespace

class Profiler::Log final : public Observer {
 public:
  struct Event {
    const ProfileEntry* entry;
    Microseconds start;
    Microseconds duration;
  };

  void ran(const KernelRun& run) override {
    // The ops inside a function are reported by themselves, so the op that runs the function would count them twice.
    if (std::any_of(run.attrs.begin(), run.attrs.end(), runs_function)) return;

    ProfileEntry& entry = entry_for(run);
    ++entry.calls;
    entry.seconds += std::chrono::duration<double>(run.end - run.start).count();
    entry.bytes += bytes_of(run);
    if (events.size() < kMostEvents) {
      events.push_back({.entry = &entry, .start = run.start - started, .duration = run.end - run.start});
    }
  }

  ProfileEntry& entry_for(const KernelRun& run) {
    const ProfileEntry blank{
        .op = std::string(run.op), .inputs = inputs_text(run.inputs), .backward = run.backward, .traced = run.traced};
    const auto place = entries.try_emplace({blank.op, blank.inputs, blank.backward, blank.traced}, blank).first;
    return place->second;
  }

  const Clock::time_point started = Clock::now();
  std::map<std::tuple<std::string, std::string, bool, bool>, ProfileEntry> entries;  // By op, inputs and phase.
  std::vector<Event> events;
};

Profiler::Profiler() : log_(std::make_unique<Log>()) {
  refuse_while_tracing("Profiler", "make it around the calls of the traced function");
  if (this_context.observer != nullptr) fail("Profiler: this thread has one already; stop that first");
  this_context.observer = log_.get();
}

Profiler::~Profiler() { stop(); }

void Profiler::stop() {
  if (this_context.observer == log_.get()) this_context.observer = nullptr;
}

std::vector<ProfileEntry> Profiler::entries() const {
  refuse_while_tracing("Profiler");
  std::vector<ProfileEntry> sorted;
  for (const auto& [key, entry] : log_->entries) sorted.push_back(entry);
  std::stable_sort(sorted.begin(), sorted.end(), [](const auto& a, const auto& b) { return a.seconds > b.seconds; });
  return sorted;
}

std::string Profiler::table(size_t rows) const {
  const std::vector<ProfileEntry> all_entries = entries();
  const auto shown = std::span(all_entries).first(std::min(rows, all_entries.size()));
  double total = 0;
  for (const ProfileEntry& entry : all_entries) total += entry.seconds;
  size_t op_width = std::string_view("op").size();
  for (const ProfileEntry& entry : shown) op_width = std::max(op_width, entry.op.size());

  std::string text = fmt::format("{:>6} {:>10} {:>7} {:>10} {:>9}  {:15}  {:{}}  inputs\n", "share", "total ms",
                                 "calls", "each us", "each KB", "phase", "op", op_width);
  for (const ProfileEntry& entry : shown) {
    const auto calls = static_cast<double>(entry.calls);
    const double percent = total > 0 ? 100 * entry.seconds / total : 0;
    const double total_ms = entry.seconds * 1e3;
    const double each_us = entry.seconds * 1e6 / calls;
    const double each_kb = static_cast<double>(entry.bytes) / 1e3 / calls;
    text += fmt::format("{:5.1f}% {:10.3f} {:7} {:10.2f} {:9.1f}  {:15}  {:{}}  {}\n", percent, total_ms, entry.calls,
                        each_us, each_kb, phase_of(entry), entry.op, op_width, entry.inputs);
  }
  return text + fmt::format("{:.3f} ms in all, in {} rows\n", total * 1e3, all_entries.size());
}

void Profiler::save_chrome_trace(const std::string& path) const {
  std::string events;
  for (const Log::Event& event : log_->events) {
    const nlohmann::json json = {{"name", event.entry->op},
                                 {"cat", phase_of(*event.entry)},
                                 {"ph", "X"},  // A complete event, which has a start and a duration.
                                 {"ts", event.start.count()},
                                 {"dur", event.duration.count()},
                                 {"pid", 1},
                                 {"tid", 1},
                                 {"args", {{"inputs", event.entry->inputs}}}};
    if (!events.empty()) events += ",\n";
    events += on_one_line(json);
  }
  io::save_text(path, "{\"traceEvents\": [\n" + events + "\n]}\n");
}

}  // namespace tapeflow
