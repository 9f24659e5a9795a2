// Encoding Code as the interpreter's stream. Each register gets a slot of its own.
#include "lib/plan/scalar/interpreter/interpreter.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <map>
#include <optional>
#include <span>
#include <tuple>
#include <utility>

#include "lib/core/errors/fail.hpp"
#include "lib/plan/scalar/code/rewrites.hpp"

namespace tapeflow::scalars {
namespace {

using Kind = Instruction::Kind;
using Words = std::vector<Word>;

enum FirstSlots { kBeginSlot, kEndSlot, kFrameSlot, kOneSlot, kFirstConstantSlot };
constexpr size_t kSlotBytes = sizeof(uint64_t);
constexpr Word kNoSlot = std::numeric_limits<Word>::max();
constexpr Word kUnsetJump = 0;  // `patch_jump` fills in the distance.

// In a build without tail calls, each handler keeps a stack frame until the next pause.
constexpr int kMostHandlersBetweenPauses = 128;

template <class T>
void append_wide(Words& words, T value) {
  static_assert(sizeof(T) == 2 * sizeof(Word));
  words.resize(words.size() + 2);
  std::memcpy(&words[words.size() - 2], &value, sizeof(T));
}

/// A computation, with the earlier ones that only it reads folded into it.
struct Fused {
  Handlers handlers;
  std::vector<Register> operands;
};

/// Chooses which computations of one block run inside the handler of their reader.
class Fuser {
 public:
  Fuser(const Code& code, const Block& block, const std::vector<int>& reads) : code_(code) {
    for (const Instruction& instruction : block) {
      if (is_fusable(instruction) && reads[instruction.result] == 1) foldable_[instruction.result] = &instruction;
    }
    for (auto instruction = block.rbegin(); instruction != block.rend(); ++instruction) {
      if (instruction->kind != Kind::compute || instruction->is_costly() || is_folded(*instruction)) continue;
      fused_.emplace(instruction->result, fuse(*instruction));
    }
  }

  bool is_folded(const Instruction& computation) const {
    const auto found = foldable_.find(computation.result);
    return found != foldable_.end() && found->second == nullptr;
  }
  const Fused& fused(const Instruction& computation) const { return fused_.at(computation.result); }

 private:
  bool is_fusable(const Instruction& instruction) const {
    return instruction.kind == Kind::compute && handlers::is_fusable(instruction.function) &&
           is_floating(code_.dtype(instruction.result));
  }

  const Instruction* foldable(Register number) const {
    const auto found = foldable_.find(number);
    return found == foldable_.end() ? nullptr : found->second;
  }

  void fold(const Instruction& computation) { foldable_[computation.result] = nullptr; }

  bool adds_product(const Instruction* sum) const {
    if (sum == nullptr || sum->function != Primitive::add) return false;
    const Instruction* term = foldable(sum->operands[1]);
    return term != nullptr && term->function == Primitive::multiply;
  }

  Fused fuse(const Instruction& root) {
    const DType dtype = code_.dtype_of_call(root);
    if (!is_fusable(root)) {
      const auto operands = std::span(root.operands).first(info_of(root.function).num_operands);
      return {handlers::computation(root.function, dtype), {operands.begin(), operands.end()}};
    }
    if (adds_product(&root) && adds_product(foldable(root.operands[0]))) return fuse_products(root);

    Fused tree;
    const auto add_side = [&](Register operand) -> std::optional<Primitive> {
      const Instruction* side = foldable(operand);
      if (side == nullptr) {
        tree.operands.push_back(operand);
        return std::nullopt;
      }
      tree.operands.insert(tree.operands.end(), {side->operands[0], side->operands[1]});
      fold(*side);
      return side->function;
    };
    const std::optional<Primitive> left = add_side(root.operands[0]);
    const std::optional<Primitive> right = add_side(root.operands[1]);
    tree.handlers = handlers::tree(root.function, left, right, dtype);
    return tree;
  }

  Fused fuse_products(const Instruction& root) {
    std::vector<Register> operands;  // Last first.
    size_t products = 0;
    Register first_term = root.result;
    const Instruction* sum = &root;
    while (products < handlers::kMostProducts && adds_product(sum)) {
      const Instruction& product = *foldable(sum->operands[1]);
      operands.insert(operands.end(), {product.operands[1], product.operands[0]});
      fold(product);
      if (sum != &root) fold(*sum);
      first_term = sum->operands[0];
      sum = foldable(first_term);
      ++products;
    }
    operands.push_back(first_term);
    std::ranges::reverse(operands);
    return {handlers::sum_of_products(products, code_.dtype(root.result)), std::move(operands)};
  }

  const Code& code_;
  std::map<Register, const Instruction*> foldable_;  // Null once it has been folded.
  std::map<Register, Fused> fused_;
};

}  // namespace

class Interpreter::Encoder {
 public:
  Encoder(Interpreter& interpreter, const Code& code, FrameLayout& layout)
      : interpreter_(interpreter),
        stream_(interpreter.stream_),
        code_(code),
        layout_(layout),
        reads_(code.count_reads()),
        slots_(code.registers.size(), kNoSlot) {
    std::vector<Register> constants;
    for (Register number = 0; number < std::ssize(reads_); ++number) {
      if (reads_[number] > 0 && code.is_constant(number)) constants.push_back(number);
    }
    interpreter.first_slot_ = reserve(kFirstConstantSlot + constants.size());
    if (code.part_begin != kNoRegister) {
      slots_[code.part_begin] = first_slot(kBeginSlot);
      slots_[code.part_end] = first_slot(kEndSlot);
    }
    for (const Register number : constants) {
      slots_[number] = first_slot(kFirstConstantSlot + interpreter.constants_.size());
      interpreter.constants_.push_back(code.registers[number].bits);
    }
  }

  void run() {
    encode(code_.body);
    emit(handlers::stop(), {});
  }

 private:
  Word first_slot(size_t position) const { return static_cast<Word>(interpreter_.first_slot_ + position * kSlotBytes); }

  Word reserve(size_t slots) {
    const size_t offset = layout_.reserve(slots * kSlotBytes);
    if (layout_.bytes() > kNoSlot) fail("a small program needs over 4 GiB of working memory");
    return static_cast<Word>(offset);
  }

  Word slot(Register number) {
    if (slots_[number] == kNoSlot) slots_[number] = reserve(1);
    return slots_[number];
  }

  /// Appends an instruction, or extends the last one if that does the same. Returns the position of the operands.
  size_t emit(const Handlers& handlers, const Words& operands) {
    const bool repeats_last =
        handlers[0] == last_handler_ && repeats_ < handlers.size() && handlers[repeats_] != nullptr;
    if (repeats_last) {
      std::memcpy(&stream_[last_position_], &handlers[repeats_], sizeof(Handler));
      ++repeats_;
    } else {
      if (++since_pause_ == kMostHandlersBetweenPauses) {
        append_wide(stream_, handlers::pause()[0]);
        since_pause_ = 0;
      }
      last_handler_ = handlers[0];
      last_position_ = stream_.size();
      repeats_ = 1;
      append_wide(stream_, handlers[0]);
    }
    const size_t position = stream_.size();
    stream_.insert(stream_.end(), operands.begin(), operands.end());
    return position;
  }

  /// The position of the next instruction, as the target of a jump.
  size_t label() {
    last_handler_ = nullptr;
    pointers_.clear();
    return stream_.size();
  }

  void patch_jump(size_t jump, size_t target) { stream_[jump] = static_cast<Word>(target - jump); }

  /// The slot of `pointer + units * unit_bytes`, where `pointer` and `units` are slots.
  Word advanced(Word pointer, Word units, int64_t unit_bytes) {
    const auto [found, is_new] = pointers_.try_emplace({pointer, units, unit_bytes});
    if (is_new) {
      found->second = reserve(1);
      Words operands = {found->second, pointer, units};
      append_wide(operands, unit_bytes);
      emit(handlers::advance(), operands);
    }
    return found->second;
  }

  void append_address(Words& words, const Address& address) {
    const Buffer& buffer = code_.buffers[address.buffer];
    const auto item_bytes = static_cast<int64_t>(size_of(buffer.dtype));
    const bool is_local = buffer.kind == Buffer::Kind::local;
    Word pointer = is_local ? first_slot(kFrameSlot) : static_cast<Word>(layout_.offset_of(address.buffer));
    int64_t offset = address.index.constant * item_bytes;
    if (is_local) offset += static_cast<int64_t>(layout_.offset_of(address.buffer));

    for (const auto& [variable, scale] : address.index.terms) {
      pointer = advanced(pointer, slot(variable), scale * item_bytes);
    }
    if (!std::in_range<int32_t>(offset)) {
      pointer = advanced(pointer, first_slot(kOneSlot), offset);
      offset = 0;
    }
    words.insert(words.end(), {pointer, static_cast<Word>(offset)});
  }

  void encode(const Block& block) {
    const Fuser fuser(code_, block, reads_);
    std::span<const Instruction> rest = block;
    while (!rest.empty()) {
      const Instruction& instruction = rest[0];
      size_t length = 1;
      if (instruction.is_costly()) {
        length = length_of_group(code_, rest);
        encode_costly(rest.first(length));
      } else if (instruction.kind != Kind::compute) {
        encode(instruction);
      } else if (!fuser.is_folded(instruction)) {
        const Fused& fused = fuser.fused(instruction);
        Words operands = {slot(instruction.result)};
        for (const Register operand : fused.operands) operands.push_back(slot(operand));
        emit(fused.handlers, operands);
      }
      rest = rest.subspan(length);
    }
  }

  void encode(const Instruction& instruction) {
    const Register first = instruction.operands[0];
    switch (instruction.kind) {
      case Kind::load:
      case Kind::store:
        return encode_access(instruction);
      case Kind::move:
        emit(handlers::move(), {slot(instruction.result), slot(first)});
        return;
      case Kind::check:
        return encode_check(instruction);
      case Kind::branch:
        return encode_branch(instruction);
      case Kind::loop:
      case Kind::lanes:
        return encode_loop(instruction);
      case Kind::exit_unless:
        exits_.push_back(emit(handlers::jump_unless(), {kUnsetJump, slot(first)}));
        return;
      case Kind::map:
        return encode_map(instruction);
      case Kind::copy:
        return encode_copy(instruction);
      case Kind::compute:
      case Kind::part:
        fail("the interpreter cannot encode this instruction on its own");
    }
  }

  void encode_access(const Instruction& access) {
    const bool is_load = access.kind == Kind::load;
    const Register value = is_load ? access.result : access.operands[0];
    const DType dtype = code_.dtype(value);
    Words operands = {slot(value)};

    // A pointer to a row is computed once for all its elements. A term of scale 1 or -1 usually picks a single number
    // from a sequence, for which an indexed access is faster.
    Address address = access.address;
    auto& terms = address.index.terms;
    const auto is_unit = [](const Position::Term& term) { return std::abs(term.scale) == 1; };
    const auto unit = std::ranges::find_if(terms, is_unit);
    if (unit == terms.end()) {
      append_address(operands, address);
      emit(is_load ? handlers::load(dtype) : handlers::store(dtype), operands);
      return;
    }
    const auto [index, scale] = *unit;
    terms.erase(unit);
    append_address(operands, address);
    operands.push_back(slot(index));
    emit(is_load ? handlers::load_indexed(dtype, scale < 0) : handlers::store_indexed(dtype, scale < 0), operands);
  }

  void encode_costly(std::span<const Instruction> calls) {
    const PrimitiveInfo& info = info_of(calls[0].function);
    const DType dtype = code_.dtype(calls[0].result);
    Words operands;
    if (calls.size() == 1 && info.single(dtype) != nullptr) {
      append_wide(operands, info.single(dtype));
      operands.insert(operands.end(), {slot(calls[0].result), slot(calls[0].operands[0])});
      emit(handlers::single_call(dtype), operands);
      return;
    }
    append_wide(operands, info.loop(dtype));
    operands.insert(operands.end(), {static_cast<Word>(info.num_operands), static_cast<Word>(calls.size())});
    for (const Instruction& call : calls) {
      operands.push_back(slot(call.result));
      call.for_each_read([&](Register operand) { operands.push_back(slot(operand)); });
    }
    emit(handlers::costly_calls(dtype), operands);
  }

  void encode_map(const Instruction& map) {
    const auto inputs = std::span(map.spans).first(map.spans.size() - 1);
    Words operands;
    append_wide(operands, info_of(map.function).loop(code_.buffers[inputs.back().start.buffer].dtype));
    operands.insert(operands.end(), {slot(map.operands[0]), static_cast<Word>(inputs.size())});
    for (const Span& input : inputs) {
      append_address(operands, input.start);
      operands.push_back(input.stride == 0 ? 1 : 0);
    }
    append_address(operands, map.spans.back().start);
    emit(handlers::map(), operands);
  }

  void encode_copy(const Instruction& copy) {
    const DType dtype = code_.buffers[copy.spans[0].start.buffer].dtype;
    Words operands = {slot(copy.operands[0])};
    for (const Span& span : copy.spans) {
      append_address(operands, span.start);
      append_wide(operands, span.stride * static_cast<int64_t>(size_of(dtype)));
    }
    emit(handlers::copy(dtype), operands);
  }

  void encode_check(const Instruction& check) {
    Words operands;
    check.for_each_read([&](Register operand) { operands.push_back(slot(operand)); });
    append_wide(operands, check.refusal.get());
    interpreter_.refusals_.push_back(check.refusal);
    emit(handlers::check(), operands);
  }

  void encode_branch(const Instruction& branch) {
    size_t jump = emit(handlers::jump_unless(), {kUnsetJump, slot(branch.operands[0])});
    encode(branch.body);
    if (!branch.otherwise.empty()) {
      const size_t past_otherwise = emit(handlers::jump(), {kUnsetJump});
      patch_jump(jump, label());
      jump = past_otherwise;
      encode(branch.otherwise);
    }
    patch_jump(jump, label());
  }

  void encode_loop(const Instruction& loop) {
    const Word counter = slot(loop.result);
    const Word end = slot(loop.operands[1]);
    const std::vector<size_t> outer_exits = std::exchange(exits_, {});
    exits_.push_back(emit(handlers::enter_loop(), {kUnsetJump, counter, slot(loop.operands[0]), end}));
    const size_t body = label();
    encode(loop.body);
    const size_t jump_back = emit(handlers::repeat_loop(), {kUnsetJump, counter, static_cast<Word>(loop.step), end});
    patch_jump(jump_back, body);
    for (const size_t jump : exits_) patch_jump(jump, label());
    exits_ = outer_exits;
  }

  Interpreter& interpreter_;
  Words& stream_;
  const Code& code_;
  FrameLayout& layout_;
  std::vector<int> reads_;
  Words slots_;
  std::vector<size_t> exits_;  // The jumps out of the innermost loop.
  // The pointers that `advanced` has computed since the last label.
  std::map<std::tuple<Word, Word, int64_t>, Word> pointers_;

  // The last instruction, which the next may join.
  Handler last_handler_ = nullptr;
  size_t last_position_ = 0;
  size_t repeats_ = 0;
  int since_pause_ = 0;
};

Interpreter::Interpreter(const Code& code, FrameLayout& layout) { Encoder(*this, code, layout).run(); }

void Interpreter::run(std::byte* frame, int64_t begin, int64_t end) const {
  const uint64_t first_slots[kFirstConstantSlot] = {static_cast<uint64_t>(begin), static_cast<uint64_t>(end),
                                                    reinterpret_cast<uintptr_t>(frame), 1};
  std::memcpy(frame + first_slot_, first_slots, sizeof(first_slots));
  std::ranges::copy(constants_, reinterpret_cast<uint64_t*>(frame + first_slot_ + sizeof(first_slots)));
  run_stream(stream_.data(), frame);
}

}  // namespace tapeflow::scalars
