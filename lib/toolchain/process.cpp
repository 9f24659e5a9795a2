#include "lib/toolchain/process.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <sstream>
#include <stdexcept>
#include <string_view>
#include <system_error>

#include "lib/toolchain/file.hpp"

namespace tapeflow::toolchain {
namespace {

std::vector<char*> null_terminated(const Words& words) {
  std::vector<char*> pointers;
  for (const auto& word : words) pointers.push_back(const_cast<char*>(word.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

// An in-memory file for a child to write to. A pipe would not do: the reader would never see its end while a process
// that another thread forked holds a copy of it.
Descriptor capture_file() {
  const Descriptor file(memfd_create("tapeflow", MFD_CLOEXEC));
  // If this process has closed a standard stream, the file has its number, which the child needs for another.
  const int number = file.number() < 0 ? -1 : fcntl(file.number(), F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  if (number < 0) {
    throw std::runtime_error("cannot capture a program's output: " + std::generic_category().message(errno));
  }
  return Descriptor(number);
}

// Starts a program with no input, and with none of the signal settings that would keep it from waiting for its
// children.
pid_t spawn(const Words& command, int standard_output, int standard_error, const Words& variables) {
  const std::vector<char*> argv = null_terminated(command);
  const std::vector<char*> envp = null_terminated(variables);

  posix_spawn_file_actions_t streams;
  posix_spawn_file_actions_init(&streams);
  posix_spawn_file_actions_adddup2(&streams, standard_output, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&streams, standard_error, STDERR_FILENO);
  posix_spawn_file_actions_addopen(&streams, STDIN_FILENO, "/dev/null", O_RDONLY, 0);

  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigaddset(&signals, SIGCHLD);
  posix_spawnattr_setsigdefault(&attributes, &signals);

  pid_t id = 0;
  const int error = posix_spawn(&id, argv[0], &streams, &attributes, argv.data(), envp.data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&streams);
  if (error != 0) {
    throw std::runtime_error("cannot start " + command[0] + ": " + std::generic_category().message(error));
  }
  return id;
}

// Runs a program to its end, with its standard output and standard error on `output`, and returns whether it succeeded.
// A process that ignores SIGCHLD, or reaps its children elsewhere, never learns a child's exit status. So a shell waits
// for the program and reports in a file. In such a process waitpid still returns only when the shell has ended.
bool run_to_end(const Words& command, int output, const Words& variables) {
  const Words shell{"/bin/sh", "-c", R"("$@" >&2 && echo succeeded)", "sh"};
  const Descriptor report = capture_file();
  const pid_t id = spawn(shell + command, report.number(), output, variables);
  TEMP_FAILURE_RETRY(waitpid(id, nullptr, 0));
  return report.read().value_or("").ends_with("succeeded\n");
}

// This process's environment, with the `settings` in place of the variables of the same names.
Words environment_with(const Words& settings) {
  Words variables = settings;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view variable = *entry;
    const std::string_view name_and_sign = variable.substr(0, variable.find('=') + 1);
    const auto overrides = [&](const std::string& setting) { return setting.starts_with(name_and_sign); };
    if (std::none_of(settings.begin(), settings.end(), overrides)) variables.emplace_back(variable);
  }
  return variables;
}

bool is_program(const std::string& path) {
  struct stat status {};
  return stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) && access(path.c_str(), X_OK) == 0;
}

}  // namespace

Words& operator+=(Words& front, const Words& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

Words operator+(Words front, const Words& back) {
  front += back;
  return front;
}

Words split(const std::string& text, char separator) {
  Words parts;
  std::istringstream stream(text);
  std::string part;
  while (std::getline(stream, part, separator)) parts.push_back(part);
  return parts;
}

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

Words environment_words(const char* name) {
  Words words;
  std::istringstream value(environment(name));
  std::string word;
  while (value >> word) words.push_back(word);
  return words;
}

std::string find_program(const std::string& name) {
  if (name.find('/') != std::string::npos) return is_program(name) ? name : "";
  for (const std::string& folder : split(environment("PATH"), ':')) {
    std::string found = find_program((folder.empty() ? "." : folder) + "/" + name);
    if (!found.empty()) return found;
  }
  return "";
}

bool succeeds(const Words& command) { return run_to_end(command, STDERR_FILENO, environment_with({})); }

Outcome run_captured(const Words& command, const Words& settings) {
  const Descriptor output = capture_file();
  const bool succeeded = run_to_end(command, output.number(), environment_with(settings + Words{"LC_ALL=C"}));
  return {.succeeded = succeeded, .output = output.read().value_or("")};
}

void replace_process(const std::string& program, const Words& argv) {
  execvp(program.c_str(), null_terminated(argv).data());
  throw_errno("cannot start", program);
}

}  // namespace tapeflow::toolchain
