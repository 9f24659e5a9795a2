#include "lib/cli/run/depfile.hpp"

#include <unistd.h>

#include <fstream>
#include <stdexcept>

namespace tapeflow::cli {
namespace {

std::string read_text(const std::string& path) {
  std::string text;
  if (!std::getline(std::ifstream(path), text, '\0')) throw std::runtime_error("the compiler did not write " + path);
  return text;
}

Words split_escaped(const std::string& text) {
  Words words(1);
  for (size_t i = 0; i < text.size(); ++i) {
    const std::string pair = text.substr(i, 2);
    if (pair == "\\ " || pair == "\\#" || pair == "$$") {
      words.back() += text[++i];
    } else if (text[i] == ' ' || text[i] == '\n' || pair == "\\\n") {
      words.emplace_back();
    } else {
      words.back() += text[i];
    }
  }
  std::erase(words, "");
  return words;
}

}  // namespace

Words read_compiler_depfile(const std::string& path) {
  Words files = split_escaped(read_text(path));
  std::erase(files, "target:");
  return files;
}

Words read_linker_depfile(const std::string& path) {
  // GNU's linkers escape nothing, but each file also gets a line of its own as an empty rule.
  const std::string text = read_text(path);
  Words files;
  for (size_t end = text.find(":\n"); end != std::string::npos; end = text.find(":\n", end + 1)) {
    const size_t begin = text.rfind('\n', end) + 1;
    const std::string line = text.substr(begin, end - begin);
    for (const auto& file : Words{line} + split_escaped(line)) {
      if (access(file.c_str(), F_OK) != 0) continue;
      files.push_back(file);
      break;
    }
  }
  return files;
}

}  // namespace tapeflow::cli
