// Starting other programs. No shell is involved, so an argument stays one word whatever it contains.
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

/// The file that a shell would start for `name`, or "" if there is none.
std::string find_program(const std::string& name);

/// Runs `command` to its end, with no input and with its output on standard error, and returns whether it succeeded.
bool succeeds(const Words& command);

/// Runs `command` to its end, with no input and in the C locale, and returns its standard output and standard error.
std::string untranslated_output_of(const Words& command);

/// Replaces this process with `program` (exec). Streams, signals and the exit status then need no forwarding.
[[noreturn]] void replace_process(const std::string& program, const Words& argv);

}  // namespace tapeflow::toolchain
