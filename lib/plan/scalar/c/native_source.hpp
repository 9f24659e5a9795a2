// Printing small programs as the C that `jit_compile` compiles. The source includes no header, and contains no text
// from the user, only numbers.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "lib/plan/scalar/c/expressions.hpp"
#include "lib/plan/scalar/code/buffer_layout.hpp"

namespace tapeflow::scalars {

/// The frame starts with the addresses of the buffers. `links` is the function's `NativeSource::Entry::links`. `begin`
/// and `end` are the values of `Code::part_begin` and `part_end`.
using NativeFunction = void (*)(std::byte* frame, const void* const* links, int64_t begin, int64_t end);

/// One C file.
class NativeSource {
 public:
  struct Entry {
    std::string name;
    std::vector<const void*> links;  // The addresses of what it calls, which differ from one process to the next.
    std::vector<std::shared_ptr<const Refusal>> refusals;  // Some links point to these.
  };

  /// Adds a function, unless an equal one is there. `split_lanes` must have mapped the costly calls. Registers that
  /// several parts of the function share get room in `layout`.
  Entry add(const Code& code, FrameLayout& layout);

  std::string text() const;
  /// The length of its functions, in bytes.
  size_t size() const { return functions_.size(); }

 private:
  class Printer;

  /// Returns the name of the function with that body. Only an entry is visible outside the file.
  const std::string& define(const std::string& body, bool is_entry);

  ExpressionPrinter expressions_{"__builtin_"};
  std::map<std::pair<std::string, bool>, std::string> names_;
  std::string functions_;
};

}  // namespace tapeflow::scalars
