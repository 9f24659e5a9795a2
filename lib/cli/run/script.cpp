#include "lib/cli/run/script.hpp"

#include <algorithm>
#include <filesystem>
#include <set>
#include <stdexcept>
#include <string_view>

#include "lib/cli/installation.hpp"
#include "lib/cli/run/compiler.hpp"
#include "lib/cli/run/depfile.hpp"
#include "lib/cli/run/flags.hpp"
#include "lib/cli/run/search_paths.hpp"

namespace tapeflow::cli {
namespace {

namespace fs = std::filesystem;

struct ImpliedLibrary {
  std::string_view header;
  std::string_view library;
};

// A script that includes one of these headers, directly or not, is linked to its library.
constexpr ImpliedLibrary kImpliedLibraries[] = {
    {.header = "tapeflow/error.hpp", .library = "tapeflow"},
    {.header = "tapeflow/graph_def.hpp", .library = "tapeflow-graphdef"},
    {.header = "tapeflow/onnx.hpp", .library = "tapeflow-onnx"},
    {.header = "tapeflow/distribute.hpp", .library = "tapeflow-mpi"},
    {.header = "fmt/core.h", .library = "fmt"},
    {.header = "fmt/base.h", .library = "fmt"},
    {.header = "xtensor-blas/xblas.hpp", .library = "openblas"},
};

// The commands for the three stages of a build, without their input and output files.
struct Commands {
  Words compiler_identity;
  Words precompile;
  Words compile;
  Words link;
  Words libraries;  // The end of the link command, which has to follow the object file.
};

Commands commands_for(const Script& script) {
  const Installation& home = installation();
  Words common = compiler() + Words{"-std=c++20", "-pthread"};
  common += script.debug ? Words{"-O0", "-g", "-D_GLIBCXX_ASSERTIONS"} : Words{"-O2", "-g1"};
  const SortedFlags user = sort_flags(script.flags);
  common += user.every_stage;

  const Words precompile = common + Words{"-pipe", "-I", home.headers} + home.compile_flags;
  // Errors find the script's line on the stack, and a tail call would take it off.
  const Words keep_frames{"-fno-optimize-sibling-calls"};
  return {.compiler_identity = compiler_identity(common),
          .precompile = precompile,
          .compile = precompile + keep_frames + user.script_only,
          .link = common + Words{"-L", home.libraries, "-Xlinker", "-rpath=" + home.libraries} + home.link_flags,
          .libraries = user.linker_only};
}

// Returns the files that the compiler read. Throws `failure` if it fails.
Words run_compiler(const Words& command, const std::string& output, const std::string& failure) {
  const std::string depfile = output + ".d";
  if (!succeeds(command + Words{"-o", output, "-MD", "-MT", "target", "-MF", depfile})) {
    throw std::runtime_error(failure);
  }
  return read_compiler_depfile(depfile);
}

// The artifact is a copy of the prelude, with the precompiled header beside it. Given `-include prelude.hpp`, GCC and
// Clang both load prelude.hpp.gch from the same folder.
Artifact build_prelude(const std::string& original, const Words& precompile, const std::string& folder) {
  const std::string copy = folder + "/prelude.hpp";
  fs::copy_file(original, copy);
  const Words headers = run_compiler(precompile + Words{"-x", "c++-header", copy}, copy + ".gch",
                                     "the library's headers do not compile with these flags");
  Lookups lookups;
  add_header_lookups(lookups, ask_compiler(precompile).include_folders, headers, precompile);
  return {.path = copy, .inputs = headers + Words{original}, .lookups = std::move(lookups)};
}

CacheEntry precompile_prelude(const Commands& commands) {
  const std::string original = installation().tools + "/prelude.hpp";
  const Words recipe = commands.compiler_identity + commands.precompile + Words{original};
  return {recipe, [&](const std::string& folder) { return build_prelude(original, commands.precompile, folder); }};
}

Words implied_libraries(const Words& included) {
  const std::string& folder = installation().libraries;
  Words flags;
  for (const ImpliedLibrary& implied : kImpliedLibraries) {
    if (!includes_header(included, implied.header)) continue;
    const std::string name(implied.library);
    if (name.starts_with("tapeflow") && !fs::exists(folder + "/lib" + name + ".so")) {
      throw std::runtime_error("<" + std::string(implied.header) + "> needs the library " + name +
                               ", which is not in " + folder +
                               "; `./tapeflow build` in a checkout builds every library");
    }
    flags.push_back("-l" + name);
  }
  return flags;
}

// Returns the files that the linker read.
Words run_linker(const Commands& commands, const std::string& object, const Words& included, const std::string& output,
                 const std::string& failure) {
  const std::string depfile = output + ".d";
  const Words files{object, "-o", output, "-Xlinker", "--dependency-file=" + depfile};
  if (!succeeds(commands.link + files + commands.libraries + implied_libraries(included))) {
    throw std::runtime_error(failure);
  }
  fs::remove(object);
  return read_linker_depfile(depfile);
}

// GCC merges identical code from different lines, and an error could then name the wrong line.
Words flags_against_merging(const CompilerFacts& facts) {
  return facts.is_gcc ? Words{"-fno-ipa-icf", "-fno-tree-tail-merge", "-fno-crossjumping"} : Words{};
}

Words without(Words words, const Words& unwanted) {
  const std::set<std::string> sorted(unwanted.begin(), unwanted.end());
  std::erase_if(words, [&](const std::string& word) { return sorted.contains(word); });
  return words;
}

Artifact build_program(const Script& script, const Commands& commands, const std::string& folder) {
  // The compiler would read a path that starts with @ as a file of flags.
  const std::string source = script.path.starts_with('@') ? "./" + script.path : script.path;
  // The program is named after the script, because that name is what ps and top show.
  const std::string program = folder + "/" + fs::path(script.path).stem().string();
  const std::string object = program + ".o";

  const CacheEntry prelude = precompile_prelude(commands);
  const CompilerFacts facts = ask_compiler(commands.compile);
  const Words compile =
      commands.compile + flags_against_merging(facts) + Words{"-include", prelude.path(), "-c", source};
  const Words compiled = run_compiler(compile, object, script.path + " did not compile");
  const Words included = prelude.inputs() + compiled;
  const Words linked = run_linker(commands, object, included, program, script.path + " did not link");

  // A user's -include searches the working folder first, and a quoted #include searches the script's folder.
  const Words header_folders = Words{".", fs::path(source).parent_path()} + facts.include_folders;
  Lookups lookups = prelude.lookups();
  add_header_lookups(lookups, header_folders, without(compiled, prelude.inputs()), commands.compile);
  add_library_lookups(lookups, commands.link + commands.libraries, facts.library_folders, linked);
  return {.path = program, .inputs = included + linked, .lookups = std::move(lookups)};
}

}  // namespace

CacheEntry compile(const Script& script) {
  if (!fs::is_regular_file(script.path)) {
    throw std::runtime_error("cannot run " + script.path + ": there is no such file");
  }
  const Commands commands = commands_for(script);
  const Words recipe = commands.compiler_identity + commands.compile + commands.link + commands.libraries +
                       Words{fs::current_path(), script.path};
  return {recipe, [&](const std::string& folder) { return build_program(script, commands, folder); }};
}

bool includes_header(const Words& files, std::string_view header) {
  const std::string ending = "/" + std::string(header);
  return std::any_of(files.begin(), files.end(), [&](const std::string& file) { return file.ends_with(ending); });
}

}  // namespace tapeflow::cli
