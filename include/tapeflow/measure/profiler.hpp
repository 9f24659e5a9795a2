// Where a piece of code spends its time, by op and shape.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#pragma GCC visibility push(default)
namespace tapeflow {

/// All runs of one op on inputs of the same dtypes and shapes.
struct ProfileEntry {
  std::string op = {};      ///< Ops that a plan fused are joined with "+".
  std::string inputs = {};  ///< As in "float32[32, 784] float32[784, 10]".
  bool backward = false;    ///< Whether they were part of a gradient.
  bool traced = false;      ///< Whether they ran in the plan of a traced function or a Session.
  int64_t calls = 0;        ///< How many there were.
  double seconds = 0;       ///< Over all calls.
  int64_t bytes = 0;        ///< Of their inputs and outputs, over all calls.
};

/// Times the ops of its own thread, on which it must also end, from construction until `stop` or destruction.
/// A thread has one at a time.
class Profiler {
 public:
  /// Starts.
  Profiler();
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;
  ~Profiler();

  /// Ends the measurement. The results stay.
  void stop();

  /// The results, the longest total first.
  std::vector<ProfileEntry> entries() const;
  /// The first `rows` of them as a table.
  std::string table(size_t rows = 30) const;
  /// Saves the first million runs as a file that chrome://tracing and Perfetto open.
  void save_chrome_trace(const std::string& path) const;

 private:
  class Log;
  std::unique_ptr<Log> log_;
};

}  // namespace tapeflow
#pragma GCC visibility pop
