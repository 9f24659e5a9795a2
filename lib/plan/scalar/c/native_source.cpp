#include "lib/plan/scalar/c/native_source.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <span>
#include <string_view>

#include "lib/plan/scalar/c/statements.hpp"
#include "lib/plan/scalar/code/rewrites.hpp"

namespace tapeflow::scalars {
namespace {

using Kind = Instruction::Kind;

// `input` and `loop` are kernels::LoopInput and kernels::Loop.
constexpr std::string_view kPreamble = R"(typedef __INT32_TYPE__ int32_t;
typedef __INT64_TYPE__ int64_t;
typedef __UINT8_TYPE__ uint8_t;
typedef __UINT32_TYPE__ uint32_t;
typedef __UINT64_TYPE__ uint64_t;
#define bool _Bool
#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
typedef struct { const void *data; int64_t row_stride; bool repeated; } input;
typedef void (*loop)(const input *, void *, int64_t, int64_t, int64_t);
typedef float float_pack __attribute__((vector_size(4 * sizeof(float))));
typedef double double_pack __attribute__((vector_size(4 * sizeof(double))));
typedef void (*refuse)(const void *, int64_t, int64_t);
)";

static_assert(kPackWidth == 4, "the preamble spells out the width");

constexpr std::string_view kParameters =
    "char *restrict frame, const void *const *restrict links, int64_t begin, int64_t end";

void call_refusal(const void* refusal, int64_t first_detail, int64_t second_detail) {
  (*static_cast<const Refusal*>(refusal))(first_detail, second_detail);
}

bool has_strided_store(const Instruction& lanes) {
  return std::ranges::any_of(lanes.body, [&](const Instruction& instruction) {
    return instruction.kind == Kind::store && instruction.address.index.scale_of(lanes.result) > 1;
  });
}

Pack results_of(std::span<const Instruction> members) {
  Pack results;
  std::ranges::transform(members, results.begin(), &Instruction::result);
  return results;
}

/// Finds the registers that more than one C function uses.
class SharedRegisters {
 public:
  explicit SharedRegisters(const Code& code) : code_(code), user_(code.registers.size()) {
    visit(code.body, &code.body);
  }

  std::set<Register> found;

 private:
  void visit(const Block& block, const Block* function) {
    const auto note_use = [&](Register number) {
      if (number == kNoRegister || code_.is_constant(number)) return;
      if (number == code_.part_begin || number == code_.part_end) return;  // Every function has these as parameters.
      if (user_[number] != nullptr && user_[number] != function) found.insert(number);
      user_[number] = function;
    };
    for (const Instruction& instruction : block) {
      note_use(instruction.result);
      instruction.for_each_read(note_use);
      visit(instruction.body, instruction.kind == Kind::part ? &instruction.body : function);
      visit(instruction.otherwise, function);
    }
  }

  const Code& code_;
  std::vector<const Block*> user_;  // For each register, the body of the last function that used it.
};

}  // namespace

class NativeSource::Printer final : public StatementPrinter {
 public:
  Printer(NativeSource& source, const Code& code, FrameLayout& layout)
      : StatementPrinter(code, source.expressions_, /*nests_expressions=*/false), source_(source), layout_(layout) {
    if (code.part_begin != kNoRegister) {
      declare_elsewhere(code.part_begin, "begin");
      declare_elsewhere(code.part_end, "end");
    }
    for (const Register number : SharedRegisters(code).found) {
      const size_t offset = layout.reserve(sizeof(uint64_t));
      declare_elsewhere(number, fmt::format("(*({} *)(frame + {}))", c_type(code.dtype(number)), offset));
    }
  }

  Entry run() {
    find_variable_packs(code_.body);
    entry_.name = print_function(code_.body, /*is_entry=*/true);
    return std::move(entry_);
  }

 private:
  std::string print_function(const Block& block, bool is_entry) {
    std::set<int> outer_buffers = std::exchange(buffers_, {});
    const std::string statements = statements_of(block);
    const std::set<int> used_buffers = std::exchange(buffers_, std::move(outer_buffers));
    std::string declarations;
    for (const int buffer : used_buffers) declarations += declaration_of(buffer);
    return source_.define(declarations + statements, is_entry);
  }

  /// The frame holds the elements of a local buffer, and the address of any other.
  std::string declaration_of(int buffer) const {
    const std::string_view type = c_type(code_.buffers[buffer].dtype);
    const size_t offset = layout_.offset_of(buffer);
    if (code_.buffers[buffer].kind == Buffer::Kind::local) {
      return fmt::format("  {0} *const b{1} = ({0} *)(frame + {2});\n", type, buffer, offset);
    }
    return fmt::format("  {0} *const b{1} = *({0} **)(frame + {2});\n", type, buffer, offset);
  }

  std::string buffer_name(int buffer) override {
    buffers_.insert(buffer);
    return fmt::format("b{}", buffer);
  }

  std::string link_to(const void* address) {
    const size_t position = std::ranges::find(entry_.links, address) - entry_.links.begin();
    if (position == entry_.links.size()) entry_.links.push_back(address);
    return fmt::format("links[{}]", position);
  }

  void print_refusal(const Instruction& check) override {
    entry_.refusals.push_back(check.refusal);
    const std::string function = link_to(reinterpret_cast<const void*>(call_refusal));
    line(fmt::format("((refuse){})({}, {}, {});", function, link_to(check.refusal.get()),
                     value_of(check.operands[1]).text, value_of(check.operands[2]).text));
    line("__builtin_unreachable();");
  }

  size_t print_specially(std::span<const Instruction> instructions) override {
    const Instruction& first = instructions[0];
    if (first.kind == Kind::move && !is_declared(first.result)) declare_variable_pack(first.result);
    if (first.starts_pack && print_pack(instructions.first(kPackWidth))) return kPackWidth;
    if (first.is_costly()) {
      const size_t length = length_of_group(code_, instructions);
      print_costly(instructions.first(length));
      return length;
    }
    if (first.kind == Kind::map) {
      print_map(first);
    } else if (first.kind == Kind::part) {
      line(print_function(first.body, /*is_entry=*/false) + "(frame, links, begin, end);");
    } else if (first.kind == Kind::lanes) {
      // To interleave wider vectors, compilers use permutations that cost more than the width gains.
      line(has_strided_store(first) ? "#pragma omp simd simdlen(2)" : "#pragma omp simd");
      print_loop(first);
    } else {
      return 0;
    }
    return 1;
  }

  /// Only the carries of a loop are packed, since the moves that initialise them stand in the same block as the loop.
  void find_variable_packs(const Block& block) {
    for_each_instruction(block, [&](const Instruction& loop) {
      if (loop.kind != Kind::loop) return;
      for (size_t i = 0; i < loop.body.size(); ++i) {
        if (!loop.body[i].starts_pack || loop.body[i].kind != Kind::move) continue;
        const Pack variables = results_of(std::span(loop.body).subspan(i, kPackWidth));
        const auto is_free = [&](Register number) { return !is_declared(number) && !variable_packs_.contains(number); };
        if (!std::ranges::all_of(variables, is_free)) continue;
        for (const Register variable : variables) variable_packs_[variable] = variables;
      }
    });
  }

  void declare_variable_pack(Register member) {
    if (variable_packs_.contains(member)) declare_pack(variable_packs_.at(member), "{0}");
  }

  void declare_pack(const Pack& pack, std::string_view value) {
    const std::string name = fmt::format("p{}", pack[0]);
    line(fmt::format("{}_pack {} = {};", c_type(code_.dtype(pack[0])), name, value));
    const bool is_only_here = std::ranges::none_of(pack, [&](Register member) { return is_declared(member); });
    for (int i = 0; i < kPackWidth; ++i) {
      const std::string element = fmt::format("{}[{}]", name, i);
      if (is_declared(pack[i])) {
        assign(pack[i], {element});
      } else {
        declare_elsewhere(pack[i], element);
      }
    }
    if (is_only_here) vectors_[pack] = name;
  }

  Expression vector_of(std::span<const Instruction> members, int operand) const {
    Pack pack;
    std::vector<std::string> elements;
    for (int i = 0; i < kPackWidth; ++i) {
      pack[i] = members[i].operands[operand];
      elements.push_back(value_of(pack[i]).text);
    }
    if (vectors_.contains(pack)) return {vectors_.at(pack)};
    return {fmt::format("({}_pack){{{}}}", c_type(code_.dtype(pack[0])), fmt::join(elements, ", "))};
  }

  /// Returns whether it printed them.
  bool print_pack(std::span<const Instruction> members) {
    const Pack results = results_of(members);
    if (members[0].kind == Kind::move) {
      if (!vectors_.contains(results)) return false;
      line(fmt::format("{} = {};", vectors_.at(results), vector_of(members, 0).text));
      return true;
    }
    std::vector<Expression> operands;
    for (int i = 0; i < info_of(members[0].function).num_operands; ++i) operands.push_back(vector_of(members, i));
    declare_pack(results, source_.expressions_.call(members[0].function, code_.dtype(results[0]), operands).text);
    return true;
  }

  void call_loop(Primitive function, DType dtype, const std::vector<std::string>& inputs, std::string_view output,
                 std::string_view count) {
    const std::string loop = link_to(reinterpret_cast<const void*>(info_of(function).loop(dtype)));
    line(fmt::format("((loop){})((const input[]){{{}}}, {}, 0, 1, {});", loop, fmt::join(inputs, ", "), output, count));
  }

  void print_costly(std::span<const Instruction> calls) {
    const DType dtype = code_.dtype(calls[0].result);
    const void* single = info_of(calls[0].function).single(dtype);
    if (calls.size() == 1 && single != nullptr) {
      const std::string argument = value_of(calls[0].operands[0]).text;
      const std::string function = fmt::format("(({0} (*)({0})){1})", c_type(dtype), link_to(single));
      return assign(calls[0].result, {fmt::format("{}({})", function, argument)});
    }

    std::vector<std::string> inputs;
    for (int operand = 0; operand < info_of(calls[0].function).num_operands; ++operand) {
      std::vector<std::string> values;
      for (const Instruction& call : calls) values.push_back(value_of(call.operands[operand]).text);
      inputs.push_back(fmt::format("{{(const {}[]){{{}}}, 0, 0}}", c_type(dtype), fmt::join(values, ", ")));
    }
    const std::string results = fmt::format("r{}", calls[0].result);
    line(fmt::format("{} {}[{}];", c_type(dtype), results, calls.size()));
    open("");
    call_loop(calls[0].function, dtype, inputs, results, std::to_string(calls.size()));
    close();
    for (size_t i = 0; i < calls.size(); ++i) assign(calls[i].result, {fmt::format("{}[{}]", results, i)});
  }

  void print_map(const Instruction& map) {
    std::vector<std::string> inputs;
    for (const Span& span : std::span(map.spans).first(map.spans.size() - 1)) {
      inputs.push_back(fmt::format("{{&{}, 0, {}}}", element_at(span.start), span.stride == 0 ? 1 : 0));
    }
    const Address& output = map.spans.back().start;
    call_loop(map.function, code_.buffers[output.buffer].dtype, inputs, "&" + element_at(output),
              value_of(map.operands[0]).text);
  }

  NativeSource& source_;
  FrameLayout& layout_;
  Entry entry_;
  std::map<Register, Pack> variable_packs_;
  std::map<Pack, std::string> vectors_;
  std::set<int> buffers_;  // Those that the function which is being printed uses.
};

NativeSource::Entry NativeSource::add(const Code& code, FrameLayout& layout) {
  return Printer(*this, code, layout).run();
}

const std::string& NativeSource::define(const std::string& body, bool is_entry) {
  const auto [found, is_new] = names_.try_emplace({body, is_entry}, fmt::format("f{}", names_.size()));
  const std::string& name = found->second;
  if (is_new) {
    const std::string_view specifiers = is_entry ? "" : "__attribute__((noinline)) static ";
    functions_ += fmt::format("\n{}void {}({}) {{\n{}}}\n", specifiers, name, kParameters, body);
  }
  return name;
}

std::string NativeSource::text() const { return std::string(kPreamble) + expressions_.definitions() + functions_; }

}  // namespace tapeflow::scalars
