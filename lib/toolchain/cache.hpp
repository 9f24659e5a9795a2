// The cache of compiled scripts and precompiled headers. Its size is bounded, and concurrent runs may share it.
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

/// An up-to-date artifact. No other run replaces or evicts it until this is destroyed or the process calls exec.
class CacheEntry {
 public:
  /// Finds the artifact for `recipe`. If there is none, or an input or a lookup has changed, calls `build` with an
  /// empty folder to work in. The recipe is the cache key: it holds all else that affects the artifact, such as flags.
  CacheEntry(const Words& recipe, const std::function<Artifact(const std::string& folder)>& build);

  const std::string& path() const { return artifact_.path; }
  const Words& inputs() const { return artifact_.inputs; }
  const Lookups& lookups() const { return artifact_.lookups; }

 private:
  FileLock lock_;
  Artifact artifact_;
};

}  // namespace tapeflow::toolchain
