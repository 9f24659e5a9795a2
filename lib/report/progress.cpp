#include "tapeflow/train/progress.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <utility>

#include "lib/core/errors/fail.hpp"
#include "lib/ops/state/host_state.hpp"
#include "lib/optimize/replicas/replica_group.hpp"

namespace tapeflow::train {
namespace {

constexpr double kRedrawSeconds = 0.1;
constexpr int64_t kWidestBar = 30;
constexpr int64_t kNarrowestBar = 10;

double now() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

// The last column stays free, since some terminals wrap on reaching it.
int64_t usable_columns(std::FILE* terminal) {
  winsize window = {};
  return (ioctl(fileno(terminal), TIOCGWINSZ, &window) == 0 && window.ws_col > 0 ? window.ws_col : 80) - 1;
}

std::string duration_text(double seconds) {
  if (seconds < 59.95) return fmt::format("{:.1f}s", seconds);
  const int64_t whole = std::llround(std::min(seconds, 1e15));
  if (whole < 3600) return fmt::format("{}m{:02}s", whole / 60, whole % 60);
  return fmt::format("{}h{:02}m", whole / 3600, whole / 60 % 60);
}

std::string rate_text(double seconds_per_step) {
  if (seconds_per_step > 1) return duration_text(seconds_per_step) + "/step";
  return fmt::format("{:.{}f} steps/s", 1 / seconds_per_step, seconds_per_step > 0.1 ? 1 : 0);
}

std::string metric_text(const Metric& metric) {
  const double size = std::abs(metric.value);
  if (size != 0 && (size < 1e-3 || size >= 1e5)) return fmt::format("{} {:.2e}", metric.name, metric.value);
  return fmt::format("{} {:.4f}", metric.name, metric.value);
}

// A name must not move the cursor or break the line.
std::string without_controls(std::string text) {
  std::replace_if(
      text.begin(), text.end(), [](unsigned char c) { return c < ' ' || c == 0x7F; }, ' ');
  return text;
}

// The bar takes the room that the text leaves, in steps of ten so that it does not jitter. A line that wrapped could
// not be redrawn, so the text is cut if it has to be.
std::string fit_with_bar(const std::string& label, const std::string& status, double share, int64_t columns) {
  const int64_t room = columns - std::ssize(label) - std::ssize(status) - std::ssize("[] ");
  const int64_t width = std::min(room / kNarrowestBar * kNarrowestBar, kWidestBar);
  std::string line = label;
  if (width > 0) {
    line += fmt::format("[{:<{}}] ", std::string(static_cast<size_t>(share * static_cast<double>(width)), '='), width);
  }
  return fmt::format("{:.{}}", line + status, columns);
}

}  // namespace

Progress::Progress(int64_t total, ProgressOptions options)
    : options_(std::move(options)), total_(total), done_(options_.done), started_at_(now()), shown_at_(started_at_) {
  refuse_while_tracing("Progress", "make it around the calls of the traced function");
  if (done_ < 0 || done_ > total_) fail("Progress: cannot start with {} of {} steps done", done_, total_);
  if (!(options_.log_seconds >= 0)) fail("Progress: log_seconds must be 0 or more, not {}", options_.log_seconds);
  if (options_.stream == nullptr) fail("Progress: the stream is null");
  // mpirun gives its processes a terminal even when its own output goes to a file.
  const bool under_mpirun = replica_group() != nullptr && replica_group()->size > 1;
  on_terminal_ = !under_mpirun && isatty(fileno(options_.stream)) != 0;
  if (on_terminal_) show();
}

// Not by way of `finish`, which may throw.
Progress::~Progress() {
  if (!std::exchange(finished_, true)) show();
}

void Progress::step(Metrics metrics) {
  refuse_while_tracing("Progress::step", "call it after each call of the traced function");
  if (finished_ || done_ == total_) fail("Progress: a step came after the end, at {} of {} steps", done_, total_);
  metrics_ = std::move(metrics);
  if (++done_ == total_) {
    finish();
  } else if (now() - shown_at_ >= (on_terminal_ ? kRedrawSeconds : options_.log_seconds)) {
    show();
  }
}

void Progress::finish() {
  refuse_while_tracing("Progress::finish");
  if (!std::exchange(finished_, true)) show();
}

void Progress::show() {
  shown_at_ = now();
  if (replica_rank() != 0) return;
  std::string status = fmt::format("{:>{}}/{}", done_, std::to_string(total_).size(), total_);
  if (const int64_t timed_steps = done_ - options_.done; timed_steps > 0) {
    const double elapsed = shown_at_ - started_at_;
    const double each = elapsed / static_cast<double>(timed_steps);
    const double left = each * static_cast<double>(total_ - done_);
    status +=
        fmt::format("  {}  {}", rate_text(each), finished_ ? duration_text(elapsed) : duration_text(left) + " left");
  }
  for (const Metric& metric : metrics_) status += "  " + without_controls(metric_text(metric));
  const std::string label = options_.label.empty() ? "" : without_controls(options_.label) + " ";

  std::string line = label + status;
  if (on_terminal_) {
    const int64_t columns = usable_columns(options_.stream);
    const double share = total_ == 0 ? 1 : static_cast<double>(done_) / static_cast<double>(total_);
    const bool may_wrap = finished_ && std::ssize(line) > columns;  // The last line is not redrawn, so it stays whole.
    line = "\r" + (may_wrap ? line : fit_with_bar(label, status, share, columns)) + "\x1b[K";
  }
  if (finished_ || !on_terminal_) line += '\n';
  std::fputs(line.c_str(), options_.stream);
  std::fflush(options_.stream);
}

}  // namespace tapeflow::train
