#include "lib/cli/run/search_paths.hpp"

#include <algorithm>
#include <filesystem>
#include <fstream>

namespace tapeflow::cli {
namespace {

namespace fs = std::filesystem;
using Names = std::set<std::string>;

struct HeaderNames {
  Names all;
  Names quoted;  // These are also looked for beside the file that includes them.
};

void add_delimited(Names& names, const std::string& text, char open, char close) {
  for (size_t begin = text.find(open); begin != std::string::npos; begin = text.find(open, begin + 1)) {
    const size_t end = text.find(close, begin + 1);
    if (end == std::string::npos) return;
    const std::string name = text.substr(begin + 1, end - begin - 1);
    if (!name.empty() && name.find('\0') == std::string::npos) names.insert(name);
    if (open == close) begin = end;
  }
}

void add_spelled_names(HeaderNames& names, const std::string& text) {
  add_delimited(names.all, text, '<', '>');
  add_delimited(names.all, text, '"', '"');
  add_delimited(names.quoted, text, '"', '"');
}

// Any directive may spell a header's name: #if for __has_include, and #define for a later #include.
void add_names_in_directives(HeaderNames& names, const std::string& file) {
  std::ifstream source(file);
  bool is_continued = false;
  for (std::string line; std::getline(source, line);) {
    const size_t first = line.find_first_not_of(" \t");
    const bool is_directive = is_continued || (first != std::string::npos && line[first] == '#');
    if (is_directive) add_spelled_names(names, line);
    is_continued = is_directive && (line.ends_with('\\') || line.ends_with("\\\r"));
  }
}

// For the names that macros have put together.
void add_name_within_folders(Names& names, const std::string& file, const Words& folders) {
  for (const std::string& folder : folders) {
    const std::string prefix = folder.ends_with('/') ? folder : folder + "/";
    if (folder.empty() || folder == ".") {
      if (!file.starts_with('/')) names.insert(file);
    } else if (file.starts_with(prefix)) {
      names.insert(file.substr(prefix.size()));
    }
  }
}

Words folders_of_flags(const Words& command) {
  Words words;
  for (const std::string& word : command) {
    if (word.starts_with("-Wl,")) {
      words = words + split(word, ',');
    } else if (word != "-Xlinker") {
      words.push_back(word);
    }
  }
  Words folders;
  for (size_t i = 0; i < words.size(); ++i) {
    if (words[i] == "-L" && i + 1 < words.size()) {
      folders.push_back(words[i + 1]);
    } else if (words[i].starts_with("-L")) {
      folders.push_back(words[i].substr(2));
    }
  }
  return folders;
}

}  // namespace

void add_header_lookups(Lookups& lookups, const Words& folders, const Words& files, const Words& command) {
  HeaderNames names;
  Names including_folders;
  for (const std::string& word : command) add_spelled_names(names, word);
  for (const std::string& file : files) {
    add_names_in_directives(names, file);
    add_name_within_folders(names.all, file, folders);
    including_folders.insert(fs::path(file).parent_path());
  }
  for (const std::string& folder : folders) lookups.add(folder, names.all);
  for (const std::string& folder : including_folders) lookups.add(folder, names.quoted);
}

void add_library_lookups(Lookups& lookups, const Words& command, const Words& usual_folders, const Words& files) {
  Names names;
  for (const fs::path file : files) {
    if (file.extension() != ".so" && file.extension() != ".a") continue;
    names.insert(file.stem().string() + ".so");
    names.insert(file.stem().string() + ".a");
  }
  for (const std::string& folder : folders_of_flags(command) + usual_folders) lookups.add(folder, names);
}

}  // namespace tapeflow::cli
