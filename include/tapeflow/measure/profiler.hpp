// Profiler, which shows where code spends its time, by op and shape.
//
// See docs/guide/profiling.md for examples.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#pragma GCC visibility push(default)
namespace tapeflow {

/// All runs of one op on inputs of the same dtypes and shapes.
struct ProfileEntry {
  std::string op = {};      ///< The name of the op. The names of ops that were fused into one are joined with "+".
  std::string inputs = {};  ///< The inputs, as in "float32[32, 784] float32[784, 10]".
  bool backward = false;    ///< Whether the runs were part of a gradient.
  bool traced = false;      ///< Whether the op ran in a traced function or a Session.
  int64_t calls = 0;        ///< The number of runs.
  double seconds = 0;       ///< The total time of all runs.
  int64_t bytes = 0;        ///< The total size of the inputs and outputs of all runs.
};

/// Times the ops of the thread that constructs it, until `stop` or its destruction. It must be stopped or destroyed on
/// that same thread. A thread can have only one running Profiler at a time.
class Profiler {
 public:
  /// Starts the measurement.
  Profiler();
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;
  ~Profiler();

  /// Ends the measurement. The results can still be read.
  void stop();

  /// The results, sorted by total time with the longest first.
  std::vector<ProfileEntry> entries() const;
  /// The first `rows` entries, formatted as a table.
  std::string table(size_t rows = 30) const;
  /// Saves the first million runs as a file that chrome://tracing and Perfetto open.
  void save_chrome_trace(const std::string& path) const;

 private:
  class Log;
  std::unique_ptr<Log> log_;
};

}  // namespace tapeflow
#pragma GCC visibility pop
