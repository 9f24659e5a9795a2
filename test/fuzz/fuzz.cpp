// libFuzzer's entry points, which run the target that --target names.
#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "test/fuzz/target.hpp"

namespace tapeflow::fuzz {
namespace {

constexpr const Target* kTargets[] = {&kIdx, &kNpy,      &kNpz,  &kSafetensors, &kPyTorch, &kCheckpoint,
                                      &kCsv, &kGraphDef, &kOnnx, &kEinsum,      &kCPrinter};

const Target* chosen = nullptr;

// Reads this program's own flags. They start with two dashes, so libFuzzer ignores them.
void take_flags(const Texts& flags) {
  const auto is_given = [&](const std::string& flag) { return std::count(flags.begin(), flags.end(), flag) > 0; };
  for (const Target* target : kTargets) {
    if (is_given("--list")) std::puts(target->name);
    if (is_given("--target="s + target->name)) chosen = target;
  }
  if (is_given("--list")) std::exit(0);
  if (chosen == nullptr) {
    std::fputs("pass --target=NAME, with a name from --list\n", stderr);
    std::exit(2);
  }
  for (const std::string& flag : flags) {
    if (!flag.starts_with("--write-seeds=")) continue;
    const std::string folder = flag.substr(flag.find('=') + 1);
    const Texts seeds = chosen->seeds();
    for (size_t i = 0; i < seeds.size(); ++i) io::save_text(folder + "/seed" + std::to_string(i), seeds[i]);
    std::exit(0);
  }
}

}  // namespace
}  // namespace tapeflow::fuzz

extern "C" int LLVMFuzzerInitialize(int* count, char*** arguments) {
  tapeflow::fuzz::take_flags({*arguments, *arguments + *count});
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  tapeflow::fuzz::chosen->run({data, size});
  return 0;
}
