#include "lib/toolchain/process.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <sstream>
#include <system_error>

namespace tapeflow::toolchain {
namespace {

std::vector<char*> null_terminated(const Words& words) {
  std::vector<char*> pointers;
  for (const auto& word : words) pointers.push_back(const_cast<char*>(word.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

// A running program, with no input and with its standard output and standard error on one descriptor.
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
  ~Child() { std::signal(SIGCHLD, inherited_handler_); }

  // Waits for the program to end, and returns whether it succeeded.
  bool wait() const {
    int status = -1;
    waitpid(id_, &status, 0);
    return status == 0;
  }

 private:
  // SIGCHLD has its default action while the child runs. If this process had inherited "ignore", the system would
  // discard the child's exit status.
  void (*inherited_handler_)(int) = std::signal(SIGCHLD, SIG_DFL);
  pid_t id_ = 0;
};

// This process's environment, with the locale set to C.
Words untranslated_environment() {
  Words variables{"LC_ALL=C"};
  for (char** variable = environ; *variable != nullptr; ++variable) {
    if (!std::string_view(*variable).starts_with("LC_ALL=")) variables.emplace_back(*variable);
  }
  return variables;
}

std::string read_to_end(int descriptor) {
  std::string text;
  char block[4096];
  while (true) {
    const ssize_t count = read(descriptor, block, sizeof(block));
    if (count <= 0) return text;
    text.append(block, count);
  }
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
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) throw std::system_error(errno, std::generic_category(), "cannot make a pipe");
  const int read_end = ends[0];
  const int write_end = ends[1];

  const Words variables = untranslated_environment();
  const Child child(command, write_end, null_terminated(variables).data());
  close(write_end);
  std::string text = read_to_end(read_end);
  close(read_end);
  child.wait();
  return text;
}

void replace_process(const std::string& program, const Words& argv) {
  execvp(program.c_str(), null_terminated(argv).data());
  throw std::system_error(errno, std::generic_category(), "cannot start " + program);
}

}  // namespace tapeflow::toolchain
