// What the fuzz targets share. To add a target, define it in a file of its own, declare it here, and list it in
// fuzz.cpp. Then add the file, and the folders that should guide the fuzzer, to meson.build.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

#include "lib/io/support/atomic_file.hpp"
#include "lib/io/support/files.hpp"
#include "tapeflow/error.hpp"
#include "test/support/scratch_folder.hpp"

namespace tapeflow::fuzz {

using namespace std::string_literals;
using Texts = std::vector<std::string>;

struct Target {
  const char* name;
  Texts (*seeds)();                       // The inputs that the fuzzer starts from.
  void (*run)(const std::string& input);  // It throws or aborts only for a bug.
};

extern const Target kCPrinter;
extern const Target kCheckpoint;
extern const Target kCsv;
extern const Target kEinsum;
extern const Target kGraphDef;
extern const Target kIdx;
extern const Target kNpy;
extern const Target kNpz;
extern const Target kOnnx;
extern const Target kPyTorch;
extern const Target kSafetensors;

inline const ScratchFolder kFolder;
inline const std::string kInput = kFolder.path("input");
inline const std::string kCopy = kFolder.path("copy");

inline void require(bool holds, const char* promise) {
  if (holds) return;
  std::fprintf(stderr, "broken promise: %s\n", promise);
  std::abort();
}

inline constexpr std::string_view kAnyError;

/// Whether `action` returns. If it throws an Error, the message must start with `start_of_error`.
template <class Action>
bool succeeds(const Action& action, std::string_view start_of_error = kInput) {
  try {
    action();
    return true;
  } catch (const Error& error) {
    require(std::string_view(error.what()).starts_with(start_of_error), "an error starts with the file or the op");
    return false;
  }
}

inline std::string contents(const std::string& path) { return io::read_file(path, UINT64_MAX); }

}  // namespace tapeflow::fuzz
