#include "tapeflow/train/progress.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <utility>

#include "lib/core/errors/fail.hpp"
#include "lib/io/support/text.hpp"
#include "lib/ops/state/host_state.hpp"
#include "lib/optimize/replicas/replica_group.hpp"

namespace tapeflow::train {
namespace {

constexpr const char* kEraseToEndOfLine = "\x1b[K";

constexpr double kRedrawSeconds = 0.1;
constexpr int64_t kWidestBar = 30;
constexpr int64_t kBarWidthMultiple = 10;  // So that the bar does not jitter as the text beside it changes length.
constexpr int64_t kDefaultColumns = 80;

double now() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

// The last column stays free, since some terminals wrap on reaching it.
int64_t usable_columns(std::FILE* terminal) {
  winsize window = {};
  const bool has_size = ioctl(fileno(terminal), TIOCGWINSZ, &window) == 0 && window.ws_col > 0;
  const int64_t columns = has_size ? window.ws_col : kDefaultColumns;
  return columns - 1;
}

std::string duration_text(double seconds) {
  constexpr double kRoundsToMinute = 59.95;
  constexpr double kLongest = 1e15;  // Keeps the rounded number within an int64.
  constexpr int64_t kMinute = 60;
  constexpr int64_t kHour = 60 * kMinute;

  if (seconds < kRoundsToMinute) return fmt::format("{:.1f}s", seconds);
  const int64_t whole = std::llround(std::min(seconds, kLongest));
  if (whole < kHour) return fmt::format("{}m{:02}s", whole / kMinute, whole % kMinute);
  return fmt::format("{}h{:02}m", whole / kHour, whole % kHour / kMinute);
}

std::string rate_text(double seconds_per_step) {
  if (seconds_per_step > 1) return duration_text(seconds_per_step) + "/step";
  const bool under_ten_per_second = seconds_per_step > 0.1;
  const int decimals = under_ten_per_second ? 1 : 0;
  return fmt::format("{:.{}f} steps/s", 1 / seconds_per_step, decimals);
}

std::string metric_text(const Metric& metric) {
  const double size = std::abs(metric.value);
  const bool needs_exponent = size != 0 && (size < 1e-3 || size >= 1e5);
  if (needs_exponent) return fmt::format("{} {:.2e}", metric.name, metric.value);
  return fmt::format("{} {:.4f}", metric.name, metric.value);
}

// Replaces control characters, so that a label or a name cannot move the cursor or break the line.
std::string without_controls(std::string text) {
  std::replace_if(text.begin(), text.end(), io::is_control_character, ' ');
  return text;
}

// Puts a bar in the room that the label and the status leave. The line is cut to `columns`, because a line that wrapped
// could not be redrawn.
std::string fit_with_bar(const std::string& label, const std::string& status, double share, int64_t columns) {
  const int64_t room = columns - std::ssize(label) - std::ssize(status) - std::ssize("[] ");
  const int64_t width = std::min(room / kBarWidthMultiple * kBarWidthMultiple, kWidestBar);
  std::string line = label;
  if (width > 0) {
    const auto filled = static_cast<size_t>(share * static_cast<double>(width));
    line += fmt::format("[{:<{}}] ", std::string(filled, '='), width);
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

// It does not call `finish`, which throws while tracing.
Progress::~Progress() { finish_once(); }

void Progress::step(Metrics metrics) {
  refuse_while_tracing("Progress::step", "call it after each call of the traced function");
  if (finished_ || done_ == total_) fail("Progress: a step came after the end, at {} of {} steps", done_, total_);
  metrics_ = std::move(metrics);
  ++done_;

  const double seconds_between_lines = on_terminal_ ? kRedrawSeconds : options_.log_seconds;
  if (done_ == total_) {
    finish();
  } else if (now() - shown_at_ >= seconds_between_lines) {
    show();
  }
}

void Progress::finish() {
  refuse_while_tracing("Progress::finish");
  finish_once();
}

void Progress::finish_once() {
  if (finished_) return;
  finished_ = true;
  show();
}

// The count, the rate, the time left or taken, and the metrics.
std::string Progress::status_text() const {
  const size_t digits = std::to_string(total_).size();
  std::string status = fmt::format("{:>{}}/{}", done_, digits, total_);

  const int64_t timed_steps = done_ - options_.done;
  if (timed_steps > 0) {
    const double elapsed = shown_at_ - started_at_;
    const double seconds_per_step = elapsed / static_cast<double>(timed_steps);
    const double left = seconds_per_step * static_cast<double>(total_ - done_);
    const std::string time = finished_ ? duration_text(elapsed) : duration_text(left) + " left";
    status += fmt::format("  {}  {}", rate_text(seconds_per_step), time);
  }

  for (const Metric& metric : metrics_) status += "  " + without_controls(metric_text(metric));
  return status;
}

void Progress::show() {
  shown_at_ = now();
  if (replica_rank() != 0) return;

  const std::string label = options_.label.empty() ? "" : without_controls(options_.label) + " ";
  const std::string status = status_text();
  std::string line = label + status;
  if (on_terminal_) {
    const int64_t columns = usable_columns(options_.stream);
    const double share = total_ == 0 ? 1 : static_cast<double>(done_) / static_cast<double>(total_);
    // The final line is never redrawn, so it may wrap instead of being cut.
    const bool wraps = finished_ && std::ssize(line) > columns;
    if (!wraps) line = fit_with_bar(label, status, share, columns);
    line = "\r" + line + kEraseToEndOfLine;
  }
  if (finished_ || !on_terminal_) line += '\n';

  std::fputs(line.c_str(), options_.stream);
  std::fflush(options_.stream);
}

}  // namespace tapeflow::train
