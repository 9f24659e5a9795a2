// The names that the command takes from lib/toolchain.
#pragma once

#include "lib/toolchain/cache.hpp"
#include "lib/toolchain/file_status.hpp"
#include "lib/toolchain/process.hpp"

namespace tapeflow::cli {

using toolchain::Artifact;
using toolchain::CacheEntry;
using toolchain::Lookups;
using toolchain::Words;
using toolchain::operator+;
using toolchain::operator+=;

using toolchain::environment;
using toolchain::find_program;
using toolchain::fingerprint;
using toolchain::replace_process;
using toolchain::split;
using toolchain::succeeds;

}  // namespace tapeflow::cli
