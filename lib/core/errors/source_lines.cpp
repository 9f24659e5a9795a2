#include "lib/core/errors/source_lines.hpp"

#include <algorithm>
#include <filesystem>

#include "lib/core/errors/debug_info.hpp"

namespace tapeflow {
namespace {

namespace fs = std::filesystem;

// Code that is not the user's: headers whose templates are compiled into the program, and the runtimes that start its
// threads.
constexpr std::string_view kForeignFolders[] = {"/include/tapeflow/", "/include/c++/", "/usr/include/", "/sysdeps/",
                                                "/libstdc++-v3/",     "/libgomp/",     "/compiler-rt/"};

// When the library is linked statically, addresses cannot tell its code from the user's, but source paths can. This
// finds the root of the library's sources by looking up its own address.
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

/// A symbol's bare function name: "reset" for "void std::unique_ptr<T>::reset<U>(U*) const".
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

/// Whether the debug information names the functions at an address. If not, only the symbol table can.
bool has_function_names(const std::vector<SourceFrame>& frames) {
  return !frames.empty() && !frames.back().function.empty();
}

/// The innermost frame that is a constructor of the class, or null.
const SourceFrame* find_constructor(std::string_view class_name, const std::vector<SourceFrame>& frames) {
  for (const SourceFrame& frame : frames) {
    if (without_template_arguments(frame.function) == class_name) return &frame;
  }
  return nullptr;
}

bool is_in_constructor(std::string_view class_name, uintptr_t call) {
  const std::vector<SourceFrame>& frames = source_frames(call);
  if (has_function_names(frames)) return find_constructor(class_name, frames) != nullptr;
  return symbol_at(call).find("::" + std::string(class_name) + "(") != std::string::npos;
}

/// Whether `other` is in the same copy of the constructor as `call` is. Each inlining makes a separate copy.
bool is_in_same_copy(std::string_view class_name, uintptr_t call, uintptr_t other) {
  const std::vector<SourceFrame>& frames = source_frames(call);
  if (!has_function_names(frames)) return symbol_at(other) == symbol_at(call);
  const uint64_t instance = find_constructor(class_name, frames)->instance;
  return std::ranges::any_of(source_frames(other),
                             [&](const SourceFrame& frame) { return frame.instance == instance; });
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
  // Walks outwards to the user's first function that is not a destructor, and returns the name of the frame before it.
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
  const auto earlier_call =
      std::ranges::find_if(earlier, [&](uintptr_t call) { return is_in_constructor(name, call); });
  if (earlier_call == earlier.end()) return false;

  // Stacks are innermost first, so their shared callers line up at the end.
  const auto depth = earlier.end() - earlier_call;
  if (std::ssize(later) < depth) return false;
  const auto later_call = later.end() - depth;
  const bool has_same_callers = std::equal(earlier_call + 1, earlier.end(), later_call + 1);
  return has_same_callers && is_in_same_copy(name, *earlier_call, *later_call);
}

}  // namespace tapeflow
