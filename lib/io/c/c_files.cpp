#include "lib/io/c/c_files.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <span>
#include <vector>

#include "lib/core/errors/fail.hpp"
#include "lib/core/tensor_impl.hpp"
#include "lib/io/c/names.hpp"
#include "lib/plan/scalar/c/statements.hpp"
#include "lib/plan/scalar/code/buffer_layout.hpp"

namespace tapeflow::io {
namespace {

using scalars::Buffer;
using scalars::c_type;
using Parameter = ExportedCode::Parameter;

// A compiler needs gigabytes of memory for initializers with more numbers than this.
constexpr int64_t kMostStoredElements = int64_t{1} << 24;
// This keeps every index within an int32_t, and static memory within reach of the usual code models.
constexpr int64_t kMostBytes = int64_t{1} << 30;
// More working memory than this could overflow the stack of a thread or a task, so it is static.
constexpr size_t kMostBytesOnStack = 16 * 1024;

constexpr size_t kLineWidth = 100;

/// The elements in braces, on as many lines as they need.
std::string initializer(const Tensor& tensor, std::string_view indentation) {
  const TensorImpl& head = impl(tensor);
  const std::span bytes(static_cast<const std::byte*>(head.data), head.bytes());
  if (std::ranges::all_of(bytes, [](std::byte byte) { return byte == std::byte{0}; })) return "{0}";

  std::vector<std::string> lines(1);
  for (size_t offset = 0; offset < bytes.size(); offset += size_of(head.dtype)) {
    const std::string literal = scalars::c_literal(&bytes[offset], head.dtype).text;
    if (lines.back().size() + literal.size() > kLineWidth) lines.emplace_back();
    lines.back() += (lines.back().empty() ? "" : ", ") + literal;
  }
  if (lines.size() == 1) return "{" + lines[0] + "}";
  return fmt::format("{{\n{0}  {1}\n{0}}}", indentation, fmt::join(lines, fmt::format(",\n{}  ", indentation)));
}

class FilePrinter final : public scalars::StatementPrinter {
 public:
  FilePrinter(const ExportedCode& exported, const std::string& function, scalars::ExpressionPrinter& expressions)
      : StatementPrinter(exported.code, expressions, /*nests_expressions=*/true),
        exported_(exported),
        function_(function),
        expressions_(expressions),
        layout_(exported.code, /*alignment=*/1) {
    for (const auto& [dtype, bytes] : layout_.arena_bytes) working_bytes_ += bytes;
    check_limits();
    name_buffers();
  }

  CFiles print(std::string_view stem) {
    const std::string body = statements_of(code_.body);
    std::string source = fmt::format(
        "/* Written by tapeflow. {0}.h says how to call it. */\n#include \"{0}.h\"\n\n#include <math.h>\n", stem);
    for (const std::string& section : {constants(), expressions_.definitions(), state_initializer()}) {
      if (!section.empty()) source += "\n" + section;
    }
    source += fmt::format("\n{} {{\n{}{}  return 0;\n}}\n", prototype(), declarations(), body);
    return {.header = header(), .source = std::move(source)};
  }

 private:
  std::string buffer_name(int buffer) override {
    return code_.buffers[buffer].kind == Buffer::Kind::state ? "state->" + names_.at(buffer) : names_.at(buffer);
  }

  void print_refusal(const scalars::Instruction& /*check*/) override {
    has_checks_ = true;
    line("return 1;");
  }

  std::string_view counter_type() const override { return "int32_t"; }

  bool has_state() const { return !exported_.state.empty(); }
  bool is_used(int buffer) const { return std::ranges::binary_search(layout_.used, buffer); }

  void check_limits() const {
    int64_t stored = 0;
    for (int number = 0; number < std::ssize(code_.buffers); ++number) {
      const Buffer& buffer = code_.buffers[number];
      const bool is_used_constant = buffer.kind == Buffer::Kind::constant && is_used(number);
      if (buffer.kind == Buffer::Kind::state || is_used_constant) stored += buffer.size;
      if (buffer.size > kMostBytes / static_cast<int64_t>(size_of(buffer.dtype))) fail("a tensor has over 1 GiB");
    }
    if (stored > kMostStoredElements) {
      fail("its variables and constants have {} elements, but at most {} can be written", stored, kMostStoredElements);
    }
    if (working_bytes_ > kMostBytes) {
      fail("it needs {} bytes of working memory, but the limit is 1 GiB", working_bytes_);
    }
  }

  void name_buffers() {
    CNames names;
    for (const char* suffix : {"", "_state", "_init"}) names.reserve(function_ + suffix);
    if (has_state()) names.reserve("state");
    for (const Parameter& input : exported_.inputs) {
      names_[input.buffer] = names.claim(code_.buffers[input.buffer].name, "input");
    }
    for (size_t i = 0; i < exported_.outputs.size(); ++i) {
      const std::string wanted = exported_.outputs.size() == 1 ? "output" : fmt::format("output_{}", i);
      names_[exported_.outputs[i].buffer] = names.claim(wanted, {});
    }

    CNames members;
    members.reserve(function_ + "_state");
    for (const Parameter& member : exported_.state) {
      names_[member.buffer] = members.claim(code_.buffers[member.buffer].name, "variable");
    }

    int locals = 0;
    for (const int number : layout_.used) {
      const Buffer& buffer = code_.buffers[number];
      if (buffer.kind == Buffer::Kind::constant) names_[number] = names.claim_global(buffer.name, "constant");
      if (buffer.kind == Buffer::Kind::local) names_[number] = fmt::format("w{}", ++locals);
    }
  }

  /// The declarator of a buffer. C has no empty arrays, so it has at least one element.
  std::string array(int number) const {
    const Buffer& buffer = code_.buffers[number];
    return fmt::format("{} {}[{}]", c_type(buffer.dtype), names_.at(number), std::max<int64_t>(buffer.size, 1));
  }

  std::string pointer_or_array(const Parameter& parameter) const {
    const Buffer& buffer = code_.buffers[parameter.buffer];
    if (buffer.size > 1) return array(parameter.buffer);
    return fmt::format("{} *{}", c_type(buffer.dtype), names_.at(parameter.buffer));
  }

  std::string prototype() const {
    std::vector<std::string> parameters;
    if (has_state()) parameters.push_back(function_ + "_state *state");
    for (const Parameter& input : exported_.inputs) parameters.push_back("const " + pointer_or_array(input));
    for (const Parameter& output : exported_.outputs) parameters.push_back(pointer_or_array(output));
    if (parameters.empty()) parameters.emplace_back("void");
    return fmt::format("int {}({})", function_, fmt::join(parameters, ", "));
  }

  std::string constants() const {
    std::string text;
    for (const int number : layout_.used) {
      const Buffer& buffer = code_.buffers[number];
      if (buffer.kind == Buffer::Kind::constant) {
        text += fmt::format("static const {} = {};\n", array(number), initializer(buffer.tensor, ""));
      }
    }
    return text;
  }

  std::string state_initializer() const {
    if (!has_state()) return {};
    std::string members;
    for (const Parameter& member : exported_.state) {
      members += fmt::format("    .{} = {},\n", names_.at(member.buffer),
                             initializer(code_.buffers[member.buffer].tensor, "    "));
    }
    return fmt::format(
        "void {0}_init({0}_state *state) {{\n"
        "  static const {0}_state initial = {{\n{1}  }};\n"
        "  *state = initial;\n"
        "}}\n",
        function_, members);
  }

  std::string working_memory() const {
    std::string text;
    for (const auto& [dtype, bytes] : layout_.arena_bytes) {
      const std::string_view storage = working_bytes_ > kMostBytesOnStack ? "static " : "";
      text += fmt::format("  {}{} work_{}[{}];\n", storage, c_type(dtype), dtype, bytes / size_of(dtype));
    }
    for (const int number : layout_.used) {
      const Buffer& buffer = code_.buffers[number];
      if (buffer.kind != Buffer::Kind::local) continue;
      const size_t offset = layout_.offsets[number] / size_of(buffer.dtype);
      text += fmt::format("  {} *const {} = work_{} + {};\n", c_type(buffer.dtype), names_.at(number), buffer.dtype,
                          offset);
    }
    return text;
  }

  /// Casts to void, which keep a compiler from warning of unused parameters.
  std::string unused_parameters() const {
    std::string text;
    for (const std::vector<Parameter>& parameters : {exported_.inputs, exported_.outputs}) {
      for (const Parameter& parameter : parameters) {
        if (!is_used(parameter.buffer)) text += fmt::format("  (void){};\n", names_.at(parameter.buffer));
      }
    }
    const auto is_member_used = [&](const Parameter& member) { return is_used(member.buffer); };
    if (has_state() && std::ranges::none_of(exported_.state, is_member_used)) text += "  (void)state;\n";
    return text;
  }

  std::string declarations() const {
    const std::string text = working_memory() + unused_parameters();
    return text.empty() ? text : text + "\n";
  }

  std::string description() const {
    std::string text =
        "/* Each array holds a tensor in row-major order. An output may be the same array as an input.\n *\n";
    for (const std::vector<Parameter>& parameters : {exported_.inputs, exported_.outputs}) {
      for (const auto& [buffer, shape] : parameters) {
        text += fmt::format(" *   {}: {}\n", names_.at(buffer), describe(code_.buffers[buffer].dtype, shape));
      }
    }
    if (working_bytes_ > kMostBytesOnStack) {
      text += fmt::format(" *\n * It works in {} bytes of static memory, so two calls must not run at once.\n",
                          working_bytes_);
    } else {
      text += fmt::format(" *\n * Its arrays take {} bytes of the stack.\n", working_bytes_);
    }
    if (!has_checks_) return text + " * It returns 0. */\n";
    text += " * It returns 0, or 1 if an index is out of range, a matrix is singular or a tf::ensure fails.\n";
    text += " * It then writes no output.";
    if (has_state()) text += "\n * What it had assigned to the state by then stays assigned.";
    return text + " */\n";
  }

  std::string state_declarations() const {
    if (!has_state()) return {};
    std::string members;
    for (const auto& [buffer, shape] : exported_.state) {
      members += fmt::format("  {}; /* {} */\n", array(buffer), describe(code_.buffers[buffer].dtype, shape));
    }
    return fmt::format(R"(/* The variables that the function assigns. */
typedef struct {{
{1}}} {0}_state;

/* Gives them the values that they had when the function was exported. */
void {0}_init({0}_state *state);

)",
                       function_, members);
  }

  std::string header() const {
    return fmt::format(
        R"(/* Written by tapeflow. Compile the .c file as C99 or later, without -ffast-math, and link it with libm. */
#ifndef TAPEFLOW_EXPORTED_{0}_H
#define TAPEFLOW_EXPORTED_{0}_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

{1}{2}{3};

#ifdef __cplusplus
}}
#endif

#endif
)",
        function_, state_declarations(), description(), prototype());
  }

  const ExportedCode& exported_;
  const std::string& function_;
  scalars::ExpressionPrinter& expressions_;
  scalars::BufferLayout layout_;
  size_t working_bytes_ = 0;
  std::map<int, std::string> names_;  // Of the buffers.
  bool has_checks_ = false;
};

}  // namespace

CFiles c_files(const ExportedCode& exported, std::string_view stem, const std::string& function) {
  scalars::ExpressionPrinter expressions(/*libm_prefix=*/"");
  return FilePrinter(exported, function, expressions).print(stem);
}

}  // namespace tapeflow::io
