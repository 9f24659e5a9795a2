// Starting other programs. No shell comes between, so an argument stays one word whatever is in it.
#pragma once

#include <string>
#include <vector>

namespace tapeflow::cli {

using Words = std::vector<std::string>;

Words operator+(Words front, const Words& back);

/// The parts between the separators.
Words split(const std::string& text, char separator);

/// The variable's value, or "" if it is not set.
std::string environment(const char* name);

/// The file that a shell would start for `name`, or "" if there is none.
std::string find_program(const std::string& name);

/// Runs `command` to its end, with no input and with its output on standard error, and tells whether it succeeded.
bool succeeds(const Words& command);

/// Runs `command` to its end, with no input and in the C locale, and gives what it wrote to both its streams.
std::string untranslated_output_of(const Words& command);

/// Turns this process into `program`, which so gets its streams, its signals and its exit status.
[[noreturn]] void replace_process(const std::string& program, const Words& argv);

}  // namespace tapeflow::cli
