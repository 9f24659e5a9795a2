#include "lib/core/errors/source_lines.hpp"

#include <algorithm>
#include <filesystem>

#include "lib/core/errors/debug_info.hpp"

namespace tapeflow {
namespace {

namespace fs = std::filesystem;

// Templates that are compiled into the program, and the runtimes that start its threads.
constexpr std::string_view kForeignFolders[] = {"/include/tapeflow/", "/include/c++/", "/usr/include/", "/sysdeps/",
                                                "/libstdc++-v3/",     "/libgomp/",     "/compiler-rt/"};

// A static library has the same addresses as the program, so its code is known by the paths of its sources.
std::vector<std::string> library_folders() {
  const std::vector<SourceFrame>& here = source_frames(reinterpret_cast<uintptr_t>(&library_folders));
  if (here.empty()) return {};

  constexpr std::string_view kThisFile = "lib/core/errors/source_lines.cpp";
  static_assert(std::string_view(__FILE__).ends_with(kThisFile));
  const std::string& path = here.back().file;
  const std::string root = path.substr(0, path.size() - kThisFile.size());
  return {root + "lib/", root + "tape/", root + "kernels/"};
}

bool is_users(const SourceFrame& frame) {
  static const auto* const library = new std::vector(library_folders());  // Never freed, like the debug information.
  const auto in_foreign = [&](std::string_view folder) { return frame.file.find(folder) != std::string::npos; };
  const auto in_library = [&](const std::string& folder) { return frame.file.starts_with(folder); };
  return !frame.file.empty() && std::ranges::none_of(kForeignFolders, in_foreign) &&
         std::ranges::none_of(*library, in_library);
}

std::string from_working_folder(const std::string& file) {
  std::error_code unknown;
  const std::string folder = fs::current_path(unknown) / "";
  return file.starts_with(folder) ? file.substr(folder.size()) : file;
}

std::string_view without_template_arguments(std::string_view name) { return name.substr(0, name.find('<')); }

/// `reset` for `void std::unique_ptr<T>::reset<U>(U*) const`.
std::string unqualified_name(std::string_view symbol) {
  std::string outside_brackets;
  int depth = 0;
  for (const char letter : symbol.substr(0, symbol.rfind(')'))) {
    if (letter == '<' || letter == '(') ++depth;
    if (depth == 0) outside_brackets += letter;
    if (letter == '>' || letter == ')') --depth;
  }
  const size_t separator = outside_brackets.find_last_of(": ");
  return separator == std::string::npos ? outside_brackets : outside_brackets.substr(separator + 1);
}

// Clang's -g1 names only the functions into which something was inlined. The symbol table has the others.
std::string function_name(const SourceFrame& frame, uintptr_t call) {
  if (frame.function.empty()) return unqualified_name(symbol_at(call));
  return std::string(without_template_arguments(frame.function));
}

}  // namespace

std::vector<std::string> user_lines(const CallStack& calls) {
  std::vector<std::string> lines;
  for (const uintptr_t call : calls) {
    for (const SourceFrame& frame : source_frames(call)) {
      if (frame.line == 0 || !is_users(frame)) continue;
      const std::string line = from_working_folder(frame.file) + ":" + std::to_string(frame.line);
      if (std::ranges::find(lines, line) == lines.end()) lines.push_back(line);
    }
  }
  return lines;
}

std::string call_that_destroyed(const CallStack& calls) {
  std::string callee;
  for (const uintptr_t call : calls) {
    const std::vector<SourceFrame>& frames = source_frames(call);
    if (frames.empty()) callee = "";
    for (const SourceFrame& frame : frames) {
      std::string function = function_name(frame, call);
      if (is_users(frame) && !function.starts_with('~')) return callee;
      callee = std::move(function);
    }
  }
  return "";
}

bool is_in_same_constructor(std::string_view class_name, const CallStack& earlier, const CallStack& later) {
  const std::string_view name = without_template_arguments(class_name);
  const auto is_constructor = [&](const SourceFrame& frame) {
    return without_template_arguments(frame.function) == name;
  };
  const std::string in_symbol = "::" + std::string(name) + "(";
  for (auto call = earlier.begin(); call != earlier.end(); ++call) {
    const std::vector<SourceFrame>& frames = source_frames(*call);
    const auto constructor = std::ranges::find_if(frames, is_constructor);
    const bool has_names = !frames.empty() && !frames.back().function.empty();
    if (has_names ? constructor == frames.end() : symbol_at(*call).find(in_symbol) == std::string::npos) continue;

    // The same callers must lead to the same copy of the constructor.
    const auto depth = earlier.end() - call;
    if (std::ssize(later) < depth) return false;
    const auto later_call = later.end() - depth;
    if (!std::equal(call + 1, earlier.end(), later_call + 1)) return false;
    if (!has_names) return symbol_at(*later_call) == symbol_at(*call);
    const auto is_same_copy = [&](const SourceFrame& frame) { return frame.instance == constructor->instance; };
    return std::ranges::any_of(source_frames(*later_call), is_same_copy);
  }
  return false;
}

}  // namespace tapeflow
