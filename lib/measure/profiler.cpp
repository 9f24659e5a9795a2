#include "tapeflow/measure/profiler.hpp"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <tuple>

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
  std::string text;
  for (const Input& input : inputs.first(std::min(inputs.size(), kMostInputsShown))) {
    text += (text.empty() ? "" : " ") + describe(*input);
  }
  return inputs.size() > kMostInputsShown ? fmt::format("{} and {} more", text, inputs.size() - kMostInputsShown)
                                          : text;
}

std::string phase_of(const ProfileEntry& entry) {
  return fmt::format("{} {}", entry.traced ? "traced" : "eager", entry.backward ? "backward" : "forward");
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
    if (std::any_of(run.attrs.begin(), run.attrs.end(), runs_function)) return;  // The function's own ops count.
    ProfileEntry fresh{std::string(run.op), inputs_text(run.inputs), run.backward, run.traced};
    ProfileEntry& entry = entries.try_emplace({fresh.op, fresh.inputs, run.backward, run.traced}, fresh).first->second;
    ++entry.calls;
    entry.seconds += std::chrono::duration<double>(run.end - run.start).count();
    const auto add_bytes = [&](const Tensor& tensor) {
      if (impl(tensor).size > 0) entry.bytes += static_cast<int64_t>(impl(tensor).bytes());
    };
    for (const Input& input : run.inputs) add_bytes(*input);
    for (const Tensor& output : run.outputs) add_bytes(output);
    if (events.size() < kMostEvents) events.push_back({&entry, run.start - started, run.end - run.start});
  }

  const Clock::time_point started = Clock::now();
  std::map<std::tuple<std::string, std::string, bool, bool>, ProfileEntry> entries;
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
  size_t op_width = 2;
  for (const ProfileEntry& entry : all_entries) total += entry.seconds;
  for (const ProfileEntry& entry : shown) op_width = std::max(op_width, entry.op.size());

  std::string text = fmt::format("{:>6} {:>10} {:>7} {:>10} {:>9}  {:15}  {:{}}  inputs\n", "share", "total ms",
                                 "calls", "each us", "each KB", "phase", "op", op_width);
  for (const ProfileEntry& entry : shown) {
    const auto calls = static_cast<double>(entry.calls);
    text += fmt::format("{:5.1f}% {:10.3f} {:7} {:10.2f} {:9.1f}  {:15}  {:{}}  {}\n",
                        total > 0 ? 100 * entry.seconds / total : 0, entry.seconds * 1e3, entry.calls,
                        entry.seconds * 1e6 / calls, static_cast<double>(entry.bytes) / 1e3 / calls, phase_of(entry),
                        entry.op, op_width, entry.inputs);
  }
  return text + fmt::format("{:.3f} ms in all, in {} rows\n", total * 1e3, all_entries.size());
}

void Profiler::save_chrome_trace(const std::string& path) const {
  std::string events;
  for (const Log::Event& event : log_->events) {
    const nlohmann::json json = {{"name", event.entry->op},
                                 {"cat", phase_of(*event.entry)},
                                 {"ph", "X"},
                                 {"ts", event.start.count()},
                                 {"dur", event.duration.count()},
                                 {"pid", 1},
                                 {"tid", 1},
                                 {"args", {{"inputs", event.entry->inputs}}}};
    events += (events.empty() ? "" : ",\n") + json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  }
  io::save_text(path, "{\"traceEvents\": [\n" + events + "\n]}\n");
}

}  // namespace tapeflow
