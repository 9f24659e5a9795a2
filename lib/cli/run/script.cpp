#include "lib/cli/run/script.hpp"

#include <algorithm>
#include <filesystem>
#include <initializer_list>
#include <set>
#include <stdexcept>
#include <string_view>

#include "lib/cli/installation.hpp"
#include "lib/cli/run/compiler.hpp"
#include "lib/cli/run/depfile.hpp"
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
    {"/tapeflow/error.hpp", "tapeflow"},
    {"/tapeflow/graph_def.hpp", "tapeflow-graphdef"},
    {"/tapeflow/distribute.hpp", "tapeflow-mpi"},
    {"/fmt/core.h", "fmt"},
    {"/fmt/base.h", "fmt"},
    {"/xtensor-blas/xblas.hpp", "openblas"},
};

// The commands of the three steps, without their files.
struct Commands {
  Words compiler_identity;
  Words precompile;
  Words compile;
  Words link;
  Words libraries;  // These have to follow the object file.
};

bool starts_with_any(std::string_view word, std::initializer_list<std::string_view> prefixes) {
  return std::any_of(prefixes.begin(), prefixes.end(), [&](auto prefix) { return word.starts_with(prefix); });
}

bool is_for_linker(const std::string& flag) {
  return !flag.starts_with('-') || starts_with_any(flag, {"-l", "-L", "-Wl,", "-Xlinker", "-fuse-ld"});
}

// Such flags leave the precompiled header valid, so that -DRATE=0.1 and -DRATE=0.2 share one.
bool is_for_script_only(const std::string& flag) {
  if (starts_with_any(flag, {"-D_", "-DNDEBUG"})) return false;  // These configure the standard library.
  return starts_with_any(flag, {"-D", "-I", "-iquote", "-isystem", "-idirafter", "-include", "-W"});
}

bool changes_output(const std::string& flag) {
  return starts_with_any(flag, {"-o", "-M"}) || flag == "-c" || flag == "-E" || flag == "-S" || flag == "-fsyntax-only";
}

// Given a source or a file of flags, the link step would act on it unseen by the compiler and by the cache.
void require_object_or_library(const std::string& word) {
  if (word.ends_with(".o") || word.ends_with(".a") || word.ends_with(".so") || word.find(".so.") != std::string::npos) {
    return;
  }
  throw std::runtime_error(
      word + " is no flag, object file or library; #include other sources, and put arguments after the script");
}

bool takes_next_word(std::string_view flag) {
  const auto flags = {"-D",       "-U",         "-I",       "-L",       "-l",     "-iquote",
                      "-isystem", "-idirafter", "-include", "-Xlinker", "--param"};
  return std::find(flags.begin(), flags.end(), flag) != flags.end();
}

Commands commands_for(const Script& script) {
  const Installation& home = installation();
  Words shared = compiler() + Words{"-std=c++20", "-pthread"};
  shared = shared + (script.debug ? Words{"-O0", "-g", "-D_GLIBCXX_ASSERTIONS"} : Words{"-O2", "-g1"});
  Words script_only{"-fno-optimize-sibling-calls"};  // A tail call would take the script's line off the stack.
  Words libraries;
  for (size_t i = 0; i < script.flags.size(); ++i) {
    Words flag{script.flags[i]};
    if (changes_output(flag[0]))
      throw std::runtime_error("run decides what the compiler writes, so it cannot pass on " + flag[0]);
    if (!flag[0].starts_with('-')) require_object_or_library(flag[0]);
    if (takes_next_word(flag[0])) {
      if (++i == script.flags.size()) throw std::runtime_error(flag[0] + " needs a value before the script's name");
      flag.push_back(script.flags[i]);
    }
    const std::string joined = flag.size() == 1 ? flag[0] : flag[0] + flag[1];
    Words& group = is_for_linker(joined) ? libraries : is_for_script_only(joined) ? script_only : shared;
    group = group + flag;
  }
  const Words precompile = shared + Words{"-pipe", "-I", home.headers} + home.compile_flags;
  return {.compiler_identity = compiler_identity(shared),
          .precompile = precompile,
          .compile = precompile + script_only,
          .link = shared + Words{"-L", home.libraries, "-Xlinker", "-rpath=" + home.libraries} + home.link_flags,
          .libraries = libraries};
}

// Returns the files that the compiler read.
Words run_compiler(const Words& command, const std::string& output, const std::string& failure) {
  const std::string depfile = output + ".d";
  if (!succeeds(command + Words{"-o", output, "-MD", "-MT", "target", "-MF", depfile}))
    throw std::runtime_error(failure);
  return read_compiler_depfile(depfile);
}

// Given `-include prelude.hpp`, GCC and Clang both load a prelude.hpp.gch that lies beside it.
CacheEntry precompile_prelude(const Commands& commands) {
  const std::string original = installation().tools + "/prelude.hpp";
  return {commands.compiler_identity + commands.precompile + Words{original}, [&](const std::string& folder) {
            const std::string copy = folder + "/prelude.hpp";
            fs::copy_file(original, copy);
            const Words read = run_compiler(commands.precompile + Words{"-x", "c++-header", copy}, copy + ".gch",
                                            "the library's headers do not compile with these flags");
            Made made{.product = copy, .inputs = read + Words{original}, .lookups = {}};
            add_header_lookups(made.lookups, ask_compiler(commands.precompile).include_folders, read,
                               commands.precompile);
            return made;
          }};
}

Words implied_libraries(const Words& included) {
  Words flags;
  for (const auto& implied : kImpliedLibraries) {
    const auto is_header = [&](const std::string& file) { return file.ends_with(implied.header); };
    if (std::none_of(included.begin(), included.end(), is_header)) continue;
    const std::string name(implied.library);
    if (name.starts_with("tapeflow") && !fs::exists(installation().libraries + "/lib" + name + ".so")) {
      throw std::runtime_error("<" + std::string(implied.header.substr(1)) + "> needs the library " + name +
                               ", which is not in " + installation().libraries +
                               "; `./tapeflow build` in a checkout builds every library");
    }
    flags.push_back("-l" + name);
  }
  return flags;
}

// GCC makes one copy of code that is the same on two lines, and an error would then name the wrong one.
Words flags_against_merging(const CompilerFacts& facts) {
  return facts.is_gcc ? Words{"-fno-ipa-icf", "-fno-tree-tail-merge", "-fno-crossjumping"} : Words{};
}

Words without(Words words, const Words& unwanted) {
  const std::set<std::string> sorted(unwanted.begin(), unwanted.end());
  std::erase_if(words, [&](const std::string& word) { return sorted.contains(word); });
  return words;
}

Made make_program(const Script& script, const Commands& commands, const std::string& folder) {
  const std::string source = script.path.starts_with('@') ? "./" + script.path : script.path;  // Else a file of flags.
  const std::string program = folder + "/" + fs::path(script.path).stem().string();  // The name that top shows.
  const std::string object = program + ".o";
  const std::string depfile = program + ".d";

  const CacheEntry prelude = precompile_prelude(commands);
  const CompilerFacts facts = ask_compiler(commands.compile);
  const Words compile = commands.compile + flags_against_merging(facts);
  const Words read = run_compiler(compile + Words{"-include", prelude.product(), "-c", source}, object,
                                  script.path + " did not compile");
  const Words included = prelude.inputs() + read;
  const Words link = commands.link + Words{object, "-o", program, "-Xlinker", "--dependency-file=" + depfile};
  if (!succeeds(link + commands.libraries + implied_libraries(included)))
    throw std::runtime_error(script.path + " did not link");
  fs::remove(object);

  const Words linked = read_linker_depfile(depfile);
  Lookups lookups = prelude.lookups();
  // -include starts in the working folder.
  const Words own_folders{".", fs::path(source).parent_path()};
  add_header_lookups(lookups, own_folders + facts.include_folders, without(read, prelude.inputs()), commands.compile);
  add_library_lookups(lookups, commands.link + commands.libraries, facts.library_folders, linked);
  return {.product = program, .inputs = included + linked, .lookups = std::move(lookups)};
}

}  // namespace

CacheEntry compile(const Script& script) {
  if (!fs::is_regular_file(script.path))
    throw std::runtime_error("cannot run " + script.path + ": there is no such file");
  const Commands commands = commands_for(script);
  const Words recipe = commands.compiler_identity + commands.compile + commands.link + commands.libraries +
                       Words{fs::current_path(), script.path};
  return {recipe, [&](const std::string& folder) { return make_program(script, commands, folder); }};
}

}  // namespace tapeflow::cli
