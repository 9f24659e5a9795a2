#include "lib/cli/process.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <sstream>
#include <system_error>

namespace tapeflow::cli {
namespace {

std::vector<char*> null_terminated(const Words& words) {
  std::vector<char*> pointers;
  for (const auto& word : words) pointers.push_back(const_cast<char*>(word.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

/// A program with no input, and with both its output streams on one descriptor.
class Child {
 public:
  Child(const Words& command, int output, char* const* variables) {
    posix_spawn_file_actions_t streams;
    posix_spawn_file_actions_init(&streams);
    posix_spawn_file_actions_adddup2(&streams, output, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&streams, output, STDERR_FILENO);
    posix_spawn_file_actions_addopen(&streams, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    const int error =
        posix_spawnp(&id_, command[0].c_str(), &streams, nullptr, null_terminated(command).data(), variables);
    posix_spawn_file_actions_destroy(&streams);
    if (error != 0) throw std::system_error(error, std::generic_category(), "cannot start " + command[0]);
  }
  Child(const Child&) = delete;
  ~Child() { std::signal(SIGCHLD, inherited_); }

  /// Tells whether it succeeded.
  bool wait() const {
    int status = -1;
    waitpid(id_, &status, 0);
    return status == 0;
  }

 private:
  // If our caller ignores SIGCHLD, the child's status would be thrown away.
  void (*inherited_)(int) = std::signal(SIGCHLD, SIG_DFL);
  pid_t id_ = 0;
};

}  // namespace

Words operator+(Words front, const Words& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

Words split(const std::string& text, char separator) {
  Words parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::string find_program(const std::string& name) {
  if (name.find('/') != std::string::npos) return access(name.c_str(), X_OK) == 0 ? name : "";
  for (const std::string& folder : split(environment("PATH"), ':')) {
    std::string found = find_program((folder.empty() ? "." : folder) + "/" + name);
    if (!found.empty()) return found;
  }
  return "";
}

bool succeeds(const Words& command) { return Child(command, STDERR_FILENO, environ).wait(); }

std::string untranslated_output_of(const Words& command) {
  Words variables{"LC_ALL=C"};
  for (char** variable = environ; *variable != nullptr; ++variable) {
    if (!std::string_view(*variable).starts_with("LC_ALL=")) variables.emplace_back(*variable);
  }
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) throw std::system_error(errno, std::generic_category(), "cannot make a pipe");
  const Child child(command, ends[1], null_terminated(variables).data());
  close(ends[1]);
  std::string text;
  char block[4096];
  for (ssize_t count = 0; (count = read(ends[0], block, sizeof(block))) > 0;) text.append(block, count);
  close(ends[0]);
  child.wait();
  return text;
}

void replace_process(const std::string& program, const Words& argv) {
  execvp(program.c_str(), null_terminated(argv).data());
  throw std::system_error(errno, std::generic_category(), "cannot start " + program);
}

}  // namespace tapeflow::cli
