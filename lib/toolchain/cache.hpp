// The cache of compiled scripts, precompiled headers and compiled functions. Its size is bounded, threads and processes
// may share it, and it never returns a file that another user could have written.
#pragma once

#include <functional>
#include <string>

#include "lib/toolchain/file_lock.hpp"
#include "lib/toolchain/lookups.hpp"
#include "lib/toolchain/process.hpp"

namespace tapeflow::toolchain {

/// A file that the compiler or the linker built, with what decides whether it is still up to date.
struct Artifact {
  std::string path;
  Words inputs;     // The files that it was built from.
  Lookups lookups;  // The paths at which those files may have been searched for.
};

/// An up-to-date artifact. Nothing replaces or evicts it until this is destroyed or the process calls exec.
class CacheEntry {
 public:
  using Build = std::function<Artifact(const std::string& folder)>;

  /// Finds the artifact for `recipe`. If there is none, or an input or a lookup has changed, calls `build` with an
  /// empty folder to work in. The recipe is the cache key: it holds all else that affects the artifact, such as flags.
  /// The artifact must be directly in that folder, whose path is new for each build.
  CacheEntry(const Words& recipe, const Build& build);

  const std::string& path() const { return artifact_.path; }
  const Words& inputs() const { return artifact_.inputs; }
  const Lookups& lookups() const { return artifact_.lookups; }

 private:
  void find_or_build(const std::string& key, const Build& build);

  FileLock lock_;
  Artifact artifact_;
};

}  // namespace tapeflow::toolchain
