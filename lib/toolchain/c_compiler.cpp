#include "lib/toolchain/c_compiler.hpp"

#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <stdexcept>
#include <string_view>

#include "lib/toolchain/file.hpp"
#include "lib/toolchain/file_status.hpp"

namespace tapeflow::toolchain {
namespace {

#if defined(__x86_64__) || defined(__i386__)
// Tuned for some CPUs, GCC spills floating values to integer registers, which takes longer than memory.
Words for_this_cpu() { return {"-march=native", "-mtune=generic"}; }
#else
Words for_this_cpu() { return {"-mcpu=native"}; }
#endif

// GCC and Clang must both accept these.
Words flags() {
  const Words for_any_cpu = {
      "-std=gnu99",
      "-O2",
      "-ftree-vectorize",
      "-fno-tree-ter",      // It would undo the order of the statements, and so lengthen loops. Clang ignores the flag.
      "-ffp-contract=off",  // a * b + c rounds twice, as it does in a plan.
      "-fno-builtin",       // Else short loops become memset and memcpy, as string instructions that are slow to start.
      "-fno-math-errno",
      "-fno-trapping-math",
      "-fopenmp-simd",
      "-fexceptions",  // Kernels throw through the compiled code that calls them.
      "-fPIC",
      "-fno-semantic-interposition",
      "-Wl,-Bsymbolic",  // A call within the source never reaches the host's function of the same name.
      "-shared",
      "-pipe",
      "-nostdlib",  // Reading libc takes much of the linker's time, and the process has it already.
  };
  return for_this_cpu() + for_any_cpu;
}

Words libraries() { return {"-lm", "-lgcc"}; }

constexpr const char* kUsualCompilers[] = {"cc", "gcc", "clang"};

// The variables that affect a source without #include.
constexpr const char* kCompilerVariables[] = {"LIBRARY_PATH", "LD_RUN_PATH", "COMPILER_PATH", "GCC_EXEC_PREFIX",
                                              "CCC_OVERRIDE_OPTIONS"};

// The fields of /proc/cpuinfo that give the model and its features. Others, such as the clock rate, keep changing.
constexpr std::string_view kCpuFields[] = {
    "vendor_id",       "cpu family",       "model",       "model name", "stepping", "cache size", "flags",  // x86
    "CPU implementer", "CPU architecture", "CPU variant", "CPU part",   "Features",                         // Arm
};

// Where the CPU is not described, the machine's name stands for it.
std::string cpu_identity() {
  constexpr size_t kFirstCpuBytes = 8192;  // The kernel takes long to describe hundreds of cores.
  std::string identity;
  for (const std::string& line : split(read_file("/proc/cpuinfo", kFirstCpuBytes).value_or(""), '\n')) {
    if (line.empty()) break;
    const std::string field = line.substr(0, line.find_first_of("\t:"));
    if (std::ranges::count(kCpuFields, field) > 0) identity += line + '\n';
  }
  if (!identity.empty()) return identity;
  utsname machine{};
  uname(&machine);
  return machine.nodename;
}

// One mistake in a large source can give megabytes of messages.
std::string shortened(std::string output) {
  constexpr size_t kMostBytes = 4000;
  if (output.size() > kMostBytes) return output.substr(0, kMostBytes) + " ...";
  while (output.ends_with('\n')) output.pop_back();
  return output;
}

}  // namespace

Words c_compiler() {
  const std::string advice = "; install GCC or Clang, or name one in CC. Without jit_compile the function needs none";
  Words chosen = environment_words("CC");
  if (!chosen.empty()) {
    if (!find_program(chosen.front()).empty()) return chosen;
    throw std::runtime_error("cannot find the C compiler " + chosen.front() + ", which CC names" + advice);
  }
  for (const char* name : kUsualCompilers) {
    if (!find_program(name).empty()) return {name};
  }
  throw std::runtime_error("there is no C compiler on the PATH" + advice);
}

Words c_recipe(const Words& compiler) {
  Words recipe = compiler + flags() + libraries();
  // Any word may be a program, as in "ccache gcc".
  for (const std::string& word : compiler) recipe.push_back(fingerprint(find_program(word)));
  for (const char* name : kCompilerVariables) recipe.push_back(environment(name));
  recipe.push_back(cpu_identity());
  return recipe;
}

std::string compile_c(const Words& compiler, const std::string& source, const std::string& folder) {
  const std::string input = folder + "/function.c";
  std::string output = folder + "/function.so";
  write_file(input, source);

  // With -x, a C++ compiler will do too.
  const Words command = compiler + flags() + Words{"-o", output, "-x", "c", input} + libraries();
  const Words settings{"TMPDIR=" + folder};  // Keeps the object file from other users as well.

  // gold links sooner than the default linker, but not every compiler can use the one on the PATH.
  Outcome outcome;
  if (!find_program("ld.gold").empty()) outcome = run_captured(command + Words{"-fuse-ld=gold"}, settings);
  if (!outcome.succeeded) outcome = run_captured(command, settings);

  if (!outcome.succeeded || access(output.c_str(), F_OK) != 0) {
    const std::string message = outcome.output.empty() ? " without a message" : ":\n" + shortened(outcome.output);
    throw std::runtime_error("the C compiler " + compiler.front() + " failed" + message);
  }
  unlink(input.c_str());  // The cache has the source in its key.
  return output;
}

}  // namespace tapeflow::toolchain
