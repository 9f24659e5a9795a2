#include "lib/cli/run/flags.hpp"

#include <algorithm>
#include <initializer_list>
#include <stdexcept>
#include <string_view>

namespace tapeflow::cli {
namespace {

bool starts_with_any(std::string_view word, std::initializer_list<std::string_view> prefixes) {
  return std::any_of(prefixes.begin(), prefixes.end(), [&](auto prefix) { return word.starts_with(prefix); });
}

bool is_for_linker(const std::string& flag) {
  return !flag.starts_with('-') || starts_with_any(flag, {"-l", "-L", "-Wl,", "-Xlinker", "-fuse-ld"});
}

bool is_for_script_only(const std::string& flag) {
  if (starts_with_any(flag, {"-D_", "-DNDEBUG"})) return false;  // These configure the standard library.
  return starts_with_any(flag, {"-D", "-I", "-iquote", "-isystem", "-idirafter", "-include", "-W"});
}

bool changes_output(const std::string& flag) {
  return starts_with_any(flag, {"-o", "-M"}) || flag == "-c" || flag == "-E" || flag == "-S" || flag == "-fsyntax-only";
}

bool is_object_or_library(const std::string& word) {
  return word.ends_with(".o") || word.ends_with(".a") || word.ends_with(".so") ||
         word.find(".so.") != std::string::npos;
}

bool takes_next_word(std::string_view flag) {
  const auto flags = {"-D",       "-U",         "-I",       "-L",       "-l",     "-iquote",
                      "-isystem", "-idirafter", "-include", "-Xlinker", "--param"};
  return std::find(flags.begin(), flags.end(), flag) != flags.end();
}

void check_allowed(const std::string& word) {
  if (changes_output(word)) {
    throw std::runtime_error("run decides what the compiler writes, so it cannot pass on " + word);
  }
  // Any other file would go to the link command, which would compile a source, or read a file of flags, without the
  // cache knowing what it depends on.
  if (!word.starts_with('-') && !is_object_or_library(word)) {
    throw std::runtime_error(
        word + " is no flag, object file or library; #include other sources, and put arguments after the script");
  }
}

// `flag` has its value attached, as in "-DNDEBUG".
Words& group_for(const std::string& flag, SortedFlags& sorted) {
  if (is_for_linker(flag)) return sorted.linker_only;
  if (is_for_script_only(flag)) return sorted.script_only;
  return sorted.every_stage;
}

}  // namespace

SortedFlags sort_flags(const Words& flags) {
  SortedFlags sorted;
  for (size_t i = 0; i < flags.size(); ++i) {
    const std::string& flag = flags[i];
    check_allowed(flag);
    if (!takes_next_word(flag)) {
      group_for(flag, sorted).push_back(flag);
      continue;
    }

    ++i;
    if (i == flags.size()) throw std::runtime_error(flag + " needs a value before the script's name");
    const std::string& value = flags[i];
    Words& group = group_for(flag + value, sorted);
    group += Words{flag, value};
  }
  return sorted;
}

}  // namespace tapeflow::cli
