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

// Adds every piece of `text` that stands between `open` and `close`.
void add_delimited(Names& names, const std::string& text, char open, char close) {
  for (size_t begin = text.find(open); begin != std::string::npos; begin = text.find(open, begin + 1)) {
    const size_t end = text.find(close, begin + 1);
    if (end == std::string::npos) return;
    const std::string name = text.substr(begin + 1, end - begin - 1);
    if (!name.empty() && name.find('\0') == std::string::npos) names.insert(name);
    if (open == close) begin = end;  // A closing quote must not be taken for the next opening one.
  }
}

void add_spelled_names(HeaderNames& names, const std::string& text) {
  add_delimited(names.all, text, '<', '>');
  add_delimited(names.all, text, '"', '"');
  add_delimited(names.quoted, text, '"', '"');
}

// Scans every directive, since a header's name may also stand in an #if with __has_include, or in a #define that a
// later #include uses.
void add_names_in_directives(HeaderNames& names, const std::string& file) {
  std::ifstream source(file);
  bool is_continued = false;
  std::string line;
  while (std::getline(source, line)) {
    const size_t first = line.find_first_not_of(" \t");
    const bool is_directive = is_continued || (first != std::string::npos && line[first] == '#');
    if (is_directive) add_spelled_names(names, line);
    is_continued = is_directive && (line.ends_with('\\') || line.ends_with("\\\r"));
  }
}

// Adds the name of `file` relative to each folder that contains it. This catches names that a macro put together, which
// no directive spells out.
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

// Unwraps the flags that -Wl and -Xlinker pass to the linker.
Words unwrap_linker_flags(const Words& command) {
  Words words;
  for (const std::string& word : command) {
    if (word.starts_with("-Wl,")) {
      words += split(word, ',');
    } else if (word != "-Xlinker") {
      words.push_back(word);
    }
  }
  return words;
}

// The folders that -L flags name.
Words library_folders_in(const Words& command) {
  const Words words = unwrap_linker_flags(command);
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
  for (const std::string& folder : library_folders_in(command) + usual_folders) lookups.add(folder, names);
}

}  // namespace tapeflow::cli
