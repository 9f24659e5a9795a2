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

}  // namespace

Words operator+(Words front, const Words& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::string find_program(const std::string& name) {
  if (name.find('/') != std::string::npos) return access(name.c_str(), X_OK) == 0 ? name : "";
  std::istringstream folders(environment("PATH"));
  for (std::string folder; std::getline(folders, folder, ':');) {
    std::string found = find_program((folder.empty() ? "." : folder) + "/" + name);
    if (!found.empty()) return found;
  }
  return "";
}

bool succeeds(const Words& command) {
  posix_spawn_file_actions_t streams;
  posix_spawn_file_actions_init(&streams);
  posix_spawn_file_actions_addopen(&streams, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&streams, STDERR_FILENO, STDOUT_FILENO);

  // If our caller ignores SIGCHLD, the child's status would be thrown away.
  const auto inherited = std::signal(SIGCHLD, SIG_DFL);
  pid_t child = 0;
  const int error =
      posix_spawnp(&child, command[0].c_str(), &streams, nullptr, null_terminated(command).data(), environ);
  posix_spawn_file_actions_destroy(&streams);
  int status = -1;
  if (error == 0) waitpid(child, &status, 0);
  std::signal(SIGCHLD, inherited);

  if (error != 0) throw std::system_error(error, std::generic_category(), "cannot start " + command[0]);
  return status == 0;
}

void replace_process(const std::string& program, const Words& argv) {
  execvp(program.c_str(), null_terminated(argv).data());
  throw std::system_error(errno, std::generic_category(), "cannot start " + program);
}

}  // namespace tapeflow::cli
