#include "lib/cli/run/compiler.hpp"

#include <algorithm>
#include <sstream>
#include <stdexcept>

#include "lib/cli/installation.hpp"
#include "lib/cli/run/file_status.hpp"

namespace tapeflow::cli {
namespace {

constexpr const char* kCompilerVariables[] = {
    "CPATH",         "CPLUS_INCLUDE_PATH", "LIBRARY_PATH",        "LD_RUN_PATH",
    "COMPILER_PATH", "GCC_EXEC_PREFIX",    "CCC_OVERRIDE_OPTIONS"};

std::string preprocess_nothing(const Words& command, const std::string& verbosity) {
  return untranslated_output_of(command + Words{verbosity, "-E", "-x", "c++", "/dev/null"});
}

// The driver turns -march=native and its kin into a model and its features. With -### it starts no other program.
Words native_target(const Words& command) {
  const auto is_native = [](const std::string& word) {
    return word.starts_with("-m") && word.find("=native") != std::string::npos;
  };
  if (std::none_of(command.begin(), command.end(), is_native)) return {};
  Words target = split(preprocess_nothing(command, "-###"), ' ');
  // Clang also names the working folder, which must not make a new precompiled header.
  std::erase_if(target, [](const std::string& word) { return word.find('/') != std::string::npos; });
  return target;
}

}  // namespace

Words compiler() {
  Words words;
  std::istringstream chosen(environment("CXX"));
  for (std::string word; chosen >> word;) words.push_back(word);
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
  CompilerFacts facts{
      .is_gcc = false, .include_folders = {}, .library_folders = split(environment("LIBRARY_PATH"), ':')};
  bool in_list = false;
  for (const std::string& line : split(preprocess_nothing(command, "-v"), '\n')) {
    if (line.starts_with("gcc version ")) {
      facts.is_gcc = true;
    } else if (line.starts_with(missing_folder)) {
      facts.include_folders.push_back(line.substr(missing_folder.size(), line.size() - missing_folder.size() - 1));
    } else if (line.starts_with(library_path)) {
      facts.library_folders = facts.library_folders + split(line.substr(library_path.size()), ':');
    } else if (in_list && line.starts_with(' ')) {
      facts.include_folders.push_back(line.substr(1));
    } else {
      in_list = line.ends_with("search starts here:");
    }
  }
  return facts;
}

}  // namespace tapeflow::cli
