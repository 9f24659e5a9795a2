// The bounded store of compiled scripts and precompiled headers, which any number of runs may share.
#pragma once

#include <functional>
#include <string>

#include "lib/cli/process.hpp"
#include "lib/cli/run/file_lock.hpp"
#include "lib/cli/run/lookups.hpp"

namespace tapeflow::cli {

/// A file that was made, the files that it was made from, and the places in which those were looked for.
struct Made {
  std::string product;
  Words inputs;
  Lookups lookups;
};

/// An up-to-date product, which no other run replaces or evicts until this is destroyed or the process is replaced.
class CacheEntry {
 public:
  /// Finds the product of `recipe`. If there is none, or an input or a lookup has changed, calls `make` with an empty
  /// folder to work in. The recipe holds all else that decides the product, such as flags.
  CacheEntry(const Words& recipe, const std::function<Made(const std::string& folder)>& make);

  const std::string& product() const { return made_.product; }
  const Words& inputs() const { return made_.inputs; }
  const Lookups& lookups() const { return made_.lookups; }

 private:
  FileLock lock_;
  Made made_;
};

}  // namespace tapeflow::cli
