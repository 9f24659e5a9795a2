#include "lib/cli/run/compiler.hpp"

#include <algorithm>
#include <stdexcept>

#include "lib/cli/installation.hpp"

namespace tapeflow::cli {
namespace {

constexpr const char* kCompilerVariables[] = {
    "CPATH",         "CPLUS_INCLUDE_PATH", "LIBRARY_PATH",        "LD_RUN_PATH",
    "COMPILER_PATH", "GCC_EXEC_PREFIX",    "CCC_OVERRIDE_OPTIONS"};

std::string preprocess_empty_file(const Words& command, const std::string& verbosity) {
  return toolchain::run_captured(command + Words{verbosity, "-E", "-x", "c++", "/dev/null"}).output;
}

// The CPU model and features into which the compiler expands flags such as -march=native. With -###, the compiler
// prints the expanded command and runs nothing.
Words native_target(const Words& command) {
  const auto is_native = [](const std::string& word) {
    return word.starts_with("-m") && word.find("=native") != std::string::npos;
  };
  if (std::none_of(command.begin(), command.end(), is_native)) return {};
  Words target = split(preprocess_empty_file(command, "-###"), ' ');
  // Paths are dropped: Clang also prints the working folder, and each folder would get its own precompiled header.
  std::erase_if(target, [](const std::string& word) { return word.find('/') != std::string::npos; });
  return target;
}

}  // namespace

Words compiler() {
  Words words = toolchain::environment_words("CXX");
  if (words.empty()) words = {installation().compiler};
  if (find_program(words.front()).empty()) {
    throw std::runtime_error("cannot find the compiler " + words.front() + "; install it, or name another in CXX");
  }
  return words;
}

Words compiler_identity(const Words& command) {
  Words identity;
  for (const auto& word : compiler()) identity.push_back(fingerprint(find_program(word)));
  for (const char* name : kCompilerVariables) identity.push_back(environment(name));
  return identity + native_target(command);
}

CompilerFacts ask_compiler(const Words& command) {
  const std::string missing_folder = "ignoring nonexistent directory \"";
  const std::string library_path = "LIBRARY_PATH=";
  CompilerFacts facts;
  facts.library_folders = split(environment("LIBRARY_PATH"), ':');

  bool in_search_list = false;
  for (const std::string& line : split(preprocess_empty_file(command, "-v"), '\n')) {
    if (line.starts_with("gcc version ")) {
      facts.is_gcc = true;
    } else if (line.starts_with(missing_folder)) {
      const size_t closing_quote = line.size() - 1;
      facts.include_folders.push_back(line.substr(missing_folder.size(), closing_quote - missing_folder.size()));
    } else if (line.starts_with(library_path)) {
      facts.library_folders += split(line.substr(library_path.size()), ':');
    } else if (in_search_list && line.starts_with(' ')) {
      facts.include_folders.push_back(line.substr(1));
    } else {
      in_search_list = line.ends_with("search starts here:");
    }
  }
  return facts;
}

}  // namespace tapeflow::cli
