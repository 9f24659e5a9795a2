// Starting other programs. No shell parses an argument, so it stays one word whatever it contains. Any thread may start
// one, whatever the process does with SIGCHLD and with its children.
#pragma once

#include <string>
#include <vector>

namespace tapeflow::toolchain {

/// A command line, or any other list of strings.
using Words = std::vector<std::string>;

/// Concatenation.
Words& operator+=(Words& front, const Words& back);
Words operator+(Words front, const Words& back);

/// The parts between the separators. A separator at the end does not start another part.
Words split(const std::string& text, char separator);

/// The environment variable's value, or "" if it is not set.
std::string environment(const char* name);

/// The words of the environment variable's value, which white space separates.
Words environment_words(const char* name);

/// The file that a shell would start for `name`, or "" if there is none.
std::string find_program(const std::string& name);

/// Runs `command` to its end, with no input and with its output on standard error, and returns whether it succeeded.
bool succeeds(const Words& command);

struct Outcome {
  bool succeeded = false;
  std::string output;  // Standard output and standard error together.
};

/// Runs `command` to its end, with no input and in the C locale. `settings` override variables, each as NAME=VALUE.
Outcome run_captured(const Words& command, const Words& settings = {});

/// Replaces this process with `program` (exec). Streams, signals and the exit status then need no forwarding.
[[noreturn]] void replace_process(const std::string& program, const Words& argv);

}  // namespace tapeflow::toolchain
