#include "lib/toolchain/lookups.hpp"

#include <filesystem>
#include <istream>
#include <ostream>

#include "lib/toolchain/file_status.hpp"
#include "lib/toolchain/process.hpp"

namespace tapeflow::toolchain {
namespace {

constexpr char kEndOfField = '\0';  // No path contains a null byte.
constexpr int64_t kEndOfTime = INT64_MAX;

// The outcomes of a lookup, as a manifest stores them.
constexpr char kAbsent = 'a';
constexpr char kPresent = 'p';
// The file appeared or changed during the build, so the compiler may have missed it. A later check never has this
// outcome, so it finds the manifest stale.
constexpr char kNew = 'n';

// One outcome for each name. Files that changed after `started` are new.
std::string outcomes_of(const std::string& folder, const std::string& names, int64_t started) {
  std::string outcomes;
  for (const std::string& name : split(names, '/')) {
    const std::optional<int64_t> changed = change_time(folder + "/" + name);
    if (!changed) {
      outcomes += kAbsent;
    } else if (*changed <= started) {
      outcomes += kPresent;
    } else {
      outcomes += kNew;
    }
  }
  return outcomes;
}

void write_field(std::ostream& manifest, const std::string& field) { manifest << field << kEndOfField; }

std::string read_field(std::istream& manifest) {
  std::string field;
  std::getline(manifest, field, kEndOfField);
  return field;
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
      const std::string subfolder = name.substr(0, slash);
      subfolders[subfolder].insert(name.substr(slash + 1));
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
      files.insert(subfolder);  // Until the subfolder exists, none of the names below it can.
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
    const std::string outcomes = outcomes_of(folder, names, settled ? kEndOfTime : started);
    write_field(manifest, folder);
    write_field(manifest, settled ? current : kUnsettledFingerprint);
    write_field(manifest, names);
    write_field(manifest, outcomes);
  }
}

std::optional<Lookups> Lookups::read_if_unchanged(std::istream& manifest) {
  size_t count = 0;
  if (!(manifest >> count)) return std::nullopt;
  manifest.ignore();  // The newline after the count.

  Lookups lookups;
  for (size_t i = 0; i < count; ++i) {
    std::string folder = read_field(manifest);
    const std::string stored_fingerprint = read_field(manifest);
    std::string names = read_field(manifest);
    const std::string stored_outcomes = read_field(manifest);
    if (!manifest.good()) return std::nullopt;

    const bool folder_changed = stored_fingerprint != fingerprint(folder);
    if (folder_changed && stored_outcomes != outcomes_of(folder, names, kEndOfTime)) return std::nullopt;
    lookups.names_by_folder_.emplace(std::move(folder), std::move(names));
  }
  return lookups;
}

}  // namespace tapeflow::toolchain
