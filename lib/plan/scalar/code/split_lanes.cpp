// Rewriting a loop over lanes so that its computations call the kernels' vector loops, a block of lanes at a time.
//
// Each value of a block has a "home" in memory: where it was loaded from, where it will be stored, or a local buffer. A
// `map` instruction reads and writes homes. A loop between two maps loads what it needs and stores all that it
// computes, and `remove_dead_code` then drops the stores that nothing reads.
#include <algorithm>
#include <map>
#include <utility>

#include "lib/plan/scalar/code/rewrites.hpp"

namespace tapeflow::scalars {
namespace {

using Kind = Instruction::Kind;

// At this size, calling a kernel's loop costs a third as much as adding two blocks, and a dozen blocks of float64 fit
// in the L1 cache.
constexpr int64_t kLanesInBlock = 256;

/// The body, with one `multiply_then_add` for each product that is only added to something. That saves a pass.
Block with_products_added(const Code& code, Block body) {
  std::map<Register, int> reads;
  for (const Instruction& instruction : body) instruction.for_each_read([&](Register number) { ++reads[number]; });

  std::map<Register, const Instruction*> products;
  for (Instruction& instruction : body) {
    if (instruction.kind != Kind::compute || !is_floating(code.dtype(instruction.result))) continue;
    if (instruction.function == Primitive::multiply && reads[instruction.result] == 1) {
      products[instruction.result] = &instruction;
    }
    if (instruction.function != Primitive::add) continue;
    auto [term, addend, none] = instruction.operands;
    if (!products.contains(term)) std::swap(term, addend);
    if (!products.contains(term)) continue;
    instruction.function = Primitive::multiply_then_add;
    instruction.operands = {products.at(term)->operands[0], products.at(term)->operands[1], addend};
    reads[term] = 0;
  }
  std::erase_if(body, [&](const Instruction& instruction) {
    return instruction.kind == Kind::compute && reads[instruction.result] == 0;
  });
  return body;
}

class LaneSplitter {
 public:
  /// `depth` is that of the block in which the loop stands.
  LaneSplitter(Code& code, const Instruction& lanes, Mapped mapped, int depth)
      : code_(code), lanes_(lanes), mapped_(mapped), depth_(depth) {}

  Block run() {
    const auto [begin, end, none] = lanes_.operands;
    const bool is_one_block =
        code_.is_constant(begin) && code_.is_constant(end) && integer(begin) == 0 && integer(end) <= kLanesInBlock;
    if (is_one_block) {
      count_ = end;
      block_size_ = integer(end);
      split_body();
      return std::move(out_);
    }

    Instruction blocks = code_.loop_over_blocks(begin, end, kLanesInBlock);
    first_ = Position::of(blocks.result);
    count_ = blocks.body.back().result;
    out_ = std::move(blocks.body);
    ++depth_;
    split_body();
    blocks.body = std::move(out_);
    return {std::move(blocks)};
  }

 private:
  int64_t integer(Register constant) const { return code_.registers[constant].constant<int64_t>(); }
  Register new_counter() { return code_.add_register({.dtype = int64, .kind = RegisterInfo::Kind::counter}); }

  Span span_of(const Address& address) const {
    return {.start = {.buffer = address.buffer, .index = address.index.with(lanes_.result, first_)},
            .stride = address.index.scale_of(lanes_.result)};
  }

  Span new_local(Register number, int64_t size, int64_t stride) {
    const Buffer local{.kind = Buffer::Kind::local, .dtype = code_.dtype(number), .size = size, .depth = depth_};
    return {.start = {.buffer = code_.add_buffer(local)}, .stride = stride};
  }

  void split_body() {
    for (const Instruction& instruction : lanes_.body) {
      const bool is_contiguous_store = instruction.kind == Kind::store && span_of(instruction.address).stride == 1;
      if (is_contiguous_store) destinations_.emplace(instruction.operands[0], span_of(instruction.address));
    }
    const Block body = mapped_ == Mapped::all ? with_products_added(code_, lanes_.body) : lanes_.body;
    for (const Instruction& instruction : body) {
      if (instruction.kind == Kind::load) {
        homes_.emplace(instruction.result, span_of(instruction.address));
      } else if (instruction.kind == Kind::store) {
        store(instruction.operands[0], span_of(instruction.address));
      } else if (mapped_ == Mapped::all || instruction.is_costly()) {
        add_map(instruction);
      } else {
        add_to_loop(instruction);
      }
    }
    close_loop();
  }

  Span new_home(Register result) {
    const auto destination = destinations_.find(result);
    const Span home = destination != destinations_.end() ? destination->second : new_local(result, block_size_, 1);
    homes_.emplace(result, home);
    return home;
  }

  /// A value from outside the lanes, which they all share, gets a home of one element on its first use.
  Span home_of(Register number) {
    if (homes_.contains(number)) return homes_.at(number);
    if (!shared_.contains(number)) {
      const Span home = shared_.emplace(number, new_local(number, /*size=*/1, /*stride=*/0)).first->second;
      out_.push_back({.kind = Kind::store, .operands = {number, kNoRegister, kNoRegister}, .address = home.start});
    }
    return shared_.at(number);
  }

  void store(Register number, const Span& target) {
    if (homes_.contains(number) && homes_.at(number).start == target.start) return;
    if (mapped_ == Mapped::costly) return store_in_loop(in_loop(number), target);
    const Span source = home_of(number);
    out_.push_back({.kind = Kind::copy, .operands = {count_, kNoRegister, kNoRegister}, .spans = {source, target}});
  }

  void add_map(const Instruction& computation) {
    Instruction map{
        .kind = Kind::map, .function = computation.function, .operands = {count_, kNoRegister, kNoRegister}};
    computation.for_each_read([&](Register operand) {
      const int64_t stride = home_of(operand).stride;
      if (stride != 0 && stride != 1) {
        const Span packed = new_local(operand, block_size_, 1);
        store(operand, packed);
        homes_.at(operand) = packed;
      }
      map.spans.push_back(home_of(operand));
    });
    map.spans.push_back(new_home(computation.result));
    close_loop();
    out_.push_back(std::move(map));
  }

  Address in_open_loop(const Span& span) {
    if (lane_ == kNoRegister) lane_ = new_counter();
    return {.buffer = span.start.buffer, .index = span.start.index + Position::of(lane_) * span.stride};
  }

  /// The register that holds a value in the open loop.
  Register in_loop(Register number) {
    if (!homes_.contains(number)) return number;
    if (!held_.contains(number)) {
      held_[number] = code_.add_register({.dtype = code_.dtype(number)});
      loop_body_.push_back({.kind = Kind::load, .result = held_[number], .address = in_open_loop(homes_.at(number))});
    }
    return held_.at(number);
  }

  void store_in_loop(Register held, const Span& target) {
    loop_body_.push_back(
        {.kind = Kind::store, .operands = {held, kNoRegister, kNoRegister}, .address = in_open_loop(target)});
  }

  void add_to_loop(Instruction computation) {
    for (Register& operand : computation.operands) operand = in_loop(operand);
    const Register result = computation.result;
    loop_body_.push_back(std::move(computation));
    held_[result] = result;
    store_in_loop(result, new_home(result));
  }

  void close_loop() {
    if (loop_body_.empty()) return;
    Instruction loop{.kind = Kind::lanes, .result = lane_, .operands = {code_.add_integer(0), count_, kNoRegister}};
    loop.body = std::exchange(loop_body_, {});
    out_.push_back(std::move(loop));
    held_.clear();
    lane_ = kNoRegister;
  }

  Code& code_;
  const Instruction& lanes_;
  Mapped mapped_;
  int depth_;
  Position first_;  // The first lane of the block.
  Register count_ = kNoRegister;
  int64_t block_size_ = kLanesInBlock;
  std::map<Register, Span> destinations_;
  std::map<Register, Span> homes_;
  std::map<Register, Span> shared_;
  Block out_;

  // The open loop.
  Register lane_ = kNoRegister;
  Block loop_body_;
  std::map<Register, Register> held_;
};

void split_in(Code& code, Block& block, Mapped mapped, int depth) {
  Block rewritten;
  rewritten.reserve(block.size());
  for (Instruction& instruction : block) {
    const bool has_map = mapped == Mapped::all || std::ranges::any_of(instruction.body, &Instruction::is_costly);
    if (instruction.kind == Kind::lanes && has_map) {
      Block pieces = LaneSplitter(code, instruction, mapped, depth).run();
      for (Instruction& piece : pieces) rewritten.push_back(std::move(piece));
      continue;
    }
    if (!instruction.body.empty()) split_in(code, instruction.body, mapped, depth + 1);
    if (!instruction.otherwise.empty()) split_in(code, instruction.otherwise, mapped, depth + 1);
    rewritten.push_back(std::move(instruction));
  }
  block = std::move(rewritten);
}

}  // namespace

void split_lanes(Code& code, Mapped mapped) { split_in(code, code.body, mapped, /*depth=*/0); }

}  // namespace tapeflow::scalars
