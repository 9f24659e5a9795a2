#include "lib/cli/installation.hpp"

#include <filesystem>

#include "lib/cli/configured.hpp"

namespace tapeflow::cli {
namespace {

namespace fs = std::filesystem;

Installation locate() {
  const fs::path here = fs::read_symlink("/proc/self/exe").parent_path();
  std::error_code no_build_folder;
  const bool uninstalled = fs::equivalent(here, configured::kBuilt.command, no_build_folder);
  const configured::Folders& folders = uninstalled ? configured::kBuilt : configured::kInstalled;
  const auto find = [&](const fs::path& folder) -> std::string {
    if (uninstalled) return folder;
    const fs::path from_command = folder.lexically_relative(folders.command);
    return (here / from_command).lexically_normal();
  };
  return {.headers = find(folders.headers),
          .libraries = find(folders.libraries),
          .tools = find(folders.tools),
          .compiler = configured::kCompiler,
          .compile_flags = {configured::kCompileFlags.begin(), configured::kCompileFlags.end()},
          .link_flags = {configured::kLinkFlags.begin(), configured::kLinkFlags.end()}};
}

}  // namespace

const Installation& installation() {
  static const Installation found = locate();
  return found;
}

}  // namespace tapeflow::cli
