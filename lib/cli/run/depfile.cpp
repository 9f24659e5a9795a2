#include "lib/cli/run/depfile.hpp"

#include <unistd.h>

#include <fstream>
#include <optional>
#include <stdexcept>

namespace tapeflow::cli {
namespace {

std::string read_text(const std::string& path) {
  std::string text;
  if (!std::getline(std::ifstream(path), text, '\0')) throw std::runtime_error("the compiler did not write " + path);
  return text;
}

// Splits at spaces and line ends, and undoes make's escapes.
Words split_escaped(const std::string& text) {
  Words words(1);
  for (size_t i = 0; i < text.size(); ++i) {
    const std::string pair = text.substr(i, 2);
    if (pair == "\\ " || pair == "\\#" || pair == "$$") {
      words.back() += pair[1];
      ++i;
    } else if (text[i] == ' ' || text[i] == '\n' || pair == "\\\n") {
      words.emplace_back();
    } else {
      words.back() += text[i];
    }
  }
  std::erase(words, "");
  return words;
}

// The existing file that a rule's target names. GNU's linkers escape nothing, but others do, so both are tried.
std::optional<std::string> existing_file(const std::string& target) {
  for (const std::string& file : Words{target} + split_escaped(target)) {
    if (access(file.c_str(), F_OK) == 0) return file;
  }
  return std::nullopt;
}

}  // namespace

Words read_compiler_depfile(const std::string& path) {
  Words files = split_escaped(read_text(path));
  std::erase(files, "target:");
  return files;
}

Words read_linker_depfile(const std::string& path) {
  // Without escapes, the main rule cannot be split into names. But each file also has an empty rule, "FILE:", on a line
  // of its own.
  const std::string text = read_text(path);
  Words files;
  for (size_t end = text.find(":\n"); end != std::string::npos; end = text.find(":\n", end + 1)) {
    const size_t begin = text.rfind('\n', end) + 1;
    const std::optional<std::string> file = existing_file(text.substr(begin, end - begin));
    if (file) files.push_back(*file);
  }
  return files;
}

}  // namespace tapeflow::cli
