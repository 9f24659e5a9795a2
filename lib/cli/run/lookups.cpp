#include "lib/cli/run/lookups.hpp"

#include <filesystem>
#include <istream>
#include <ostream>

#include "lib/cli/process.hpp"
#include "lib/cli/run/file_status.hpp"

namespace tapeflow::cli {
namespace {

constexpr char kEndOfField = '\0';  // No path has one.
constexpr int64_t kEndOfTime = INT64_MAX;

/// A letter for each name: absent, present, or new since `started`. The compiler may have missed a new one.
std::string findings(const std::string& folder, const std::string& names, int64_t started) {
  std::string letters;
  for (const std::string& name : split(names, '/')) {
    const std::optional<int64_t> changed = change_time(folder + "/" + name);
    if (changed) {
      letters += *changed <= started ? 'p' : 'n';
    } else {
      letters += 'a';
    }
  }
  return letters;
}

}  // namespace

void Lookups::add(const std::string& folder, const std::set<std::string>& names) {
  std::set<std::string> files;
  std::map<std::string, std::set<std::string>> subfolders;
  for (const std::string& name : names) {
    const size_t slash = name.find('/');
    if (slash == std::string::npos) {
      files.insert(name);
    } else {
      subfolders[name.substr(0, slash)].insert(name.substr(slash + 1));
    }
  }
  const std::string here = folder.empty() ? "." : folder;
  for (const auto& [subfolder, inner_names] : subfolders) {
    // An absolute name starts from the root, whatever the folder.
    const std::string path = subfolder.empty() ? "/." : here + "/" + subfolder;
    std::error_code unreadable;
    if (std::filesystem::is_directory(path, unreadable)) {
      add(path, inner_names);
    } else {
      files.insert(subfolder);  // It stands for all the names below it.
    }
  }
  if (files.empty()) return;
  std::string& listed = names_by_folder_[here];
  for (const std::string& file : files) listed += file + "/";
}

void Lookups::forget_folders_with(std::string_view text) {
  std::erase_if(names_by_folder_, [&](const auto& entry) { return entry.first.find(text) != std::string::npos; });
}

void Lookups::write(std::ostream& manifest, int64_t started) const {
  manifest << names_by_folder_.size() << '\n';
  for (const auto& [folder, names] : names_by_folder_) {
    const std::string current = fingerprint(folder);
    const bool settled = change_time(folder).value_or(0) <= started;
    const std::string found = findings(folder, names, settled ? kEndOfTime : started);
    for (const std::string& field : {folder, settled ? current : "unsettled", names, found}) {
      manifest << field << kEndOfField;
    }
  }
}

std::optional<Lookups> Lookups::read_if_unchanged(std::istream& manifest) {
  size_t count = 0;
  if (!(manifest >> count)) return std::nullopt;
  manifest.ignore();
  Lookups lookups;
  for (size_t i = 0; i < count; ++i) {
    std::string folder;
    std::string stored_fingerprint;
    std::string names;
    std::string found;
    for (std::string* field : {&folder, &stored_fingerprint, &names, &found})
      std::getline(manifest, *field, kEndOfField);
    if (!manifest.good()) return std::nullopt;
    if (stored_fingerprint != fingerprint(folder) && found != findings(folder, names, kEndOfTime)) return std::nullopt;
    lookups.names_by_folder_.emplace(std::move(folder), std::move(names));
  }
  return lookups;
}

}  // namespace tapeflow::cli
