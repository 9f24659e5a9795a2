#include "lib/scalars/builder.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>

#include "lib/core/tensor_impl.hpp"
#include "lib/dispatch/hash.hpp"

namespace tapeflow::scalars {
namespace {

using Kind = Instruction::Kind;

// Up to this size, an array is copied one element at a time.
constexpr int64_t kMostElementsCopiedSingly = 7;

std::array<Register, 3> registers_of(ListOf<Scalar> operands) {
  std::array<Register, 3> registers = {kNoRegister, kNoRegister, kNoRegister};
  for (size_t i = 0; i < operands.size(); ++i) registers[i] = operands[i].number();
  return registers;
}

}  // namespace

size_t Builder::HashOfKey::operator()(const ValueKey& key) const {
  const auto& [subject, first, second, third] = key;
  return hash_with(hash_with(hash_with(reinterpret_cast<uintptr_t>(subject), first), second), third);
}

Builder::Builder() { open_block(/*is_branch=*/true); }

Code Builder::finish() {
  code_.body = close_block();
  return std::move(code_);
}

void Builder::open_block(bool is_branch) {
  const int least_depth = is_branch ? depth() + 1 : open_.back().least_depth;
  open_.push_back({.instructions = {}, .id = num_blocks_, .least_depth = least_depth});
  ++num_blocks_;
}

Block Builder::close_block() {
  Block block = std::move(open_.back().instructions);
  open_.pop_back();
  return block;
}

Register Builder::new_register(DType dtype, RegisterInfo::Kind kind, int at_depth) {
  facts_.push_back({.depth = at_depth, .block = open_[at_depth].id});
  return code_.add_register({.dtype = dtype, .kind = kind});
}

/// From now on, what depends on the variables is computed no further out than the current block.
void Builder::place_in_current_block(const Scalars& variables) {
  for (const Scalar& variable : variables) facts_[variable.number()] = {.depth = depth(), .block = open_.back().id};
}

/// The outermost block in which a pure instruction can go.
int Builder::depth_for(const Instruction& instruction, int least) const {
  int deepest = std::max(least, open_.back().least_depth);
  instruction.for_each_read([&](Register number) { deepest = std::max(deepest, facts_[number].depth); });
  return deepest;
}

std::optional<Scalar> Builder::find_value(const ValueKey& key) {
  const auto found = values_.find(key);
  if (found == values_.end()) return std::nullopt;
  const Facts& facts = facts_[found->second];
  const bool block_is_open = facts.depth <= depth() && open_[facts.depth].id == facts.block;
  if (!block_is_open) return std::nullopt;
  return Scalar(*this, found->second);
}

// An inner block is appended to its outer block only when it closes. So an instruction that is hoisted into the outer
// block now ends up ahead of the inner one.
Scalar Builder::add_value(Instruction instruction, DType dtype, int at_depth) {
  const Register result = new_register(dtype, RegisterInfo::Kind::value, at_depth);
  instruction.result = result;
  open_[at_depth].instructions.push_back(std::move(instruction));
  return {*this, result};
}

/// A copy in the current block, so that nothing which reads it is hoisted out of that block.
Scalar Builder::pinned_copy(Scalar value) {
  return add_value({.kind = Kind::move, .operands = registers_of({value})}, value.dtype(), depth());
}

void Builder::move(Register variable, Scalar value) {
  if (variable == value.number()) return;
  open_.back().instructions.push_back({.kind = Kind::move, .result = variable, .operands = registers_of({value})});
}

Scalar Builder::constant(double value, DType dtype) {
  return visit_dtype(dtype, [&]<class T>() { return constant(static_cast<T>(value)); });
}

Scalar Builder::constant_at(const void* element, DType dtype) {
  uint64_t bits = 0;
  std::memcpy(&bits, element, size_of(dtype));
  const ValueKey key(nullptr, static_cast<int64_t>(dtype), static_cast<int64_t>(bits), 0);
  if (const std::optional<Scalar> found = find_value(key)) return *found;

  const Register number = new_register(dtype, RegisterInfo::Kind::constant, /*at_depth=*/0);
  code_.registers[number].bits = bits;
  values_[key] = number;
  const Scalar result(*this, number);
  facts_[number].is_never_negative_zero = bits == 0 || result.known() != 0;
  return result;
}

Scalar Builder::compute(Primitive function, ListOf<Scalar> operands) {
  if (const std::optional<Scalar> folded = fold(function, operands)) return *folded;
  if (const std::optional<Scalar> simpler = simplify(function, operands)) return *simpler;

  const PrimitiveInfo& info = info_of(function);
  Instruction instruction{.kind = Kind::compute, .function = function, .operands = registers_of(operands)};
  const ValueKey key(&info, instruction.operands[0], instruction.operands[1], instruction.operands[2]);
  if (const std::optional<Scalar> found = find_value(key)) return *found;

  const int at_depth = depth_for(instruction, 0);
  const Scalar result = add_value(std::move(instruction), info.result.value_or(operands.back().dtype()), at_depth);
  values_[key] = result.number();
  note_facts(function, operands, result);
  return result;
}

Scalar Builder::index_arithmetic(Primitive function, Scalar x, Scalar y) {
  const Scalar result = compute(function, {x, y});
  Block& block = open_[facts_[result.number()].depth].instructions;
  const bool is_new = !block.empty() && block.back().operands == registers_of({x, y});
  if (is_new && block.back().result == result.number()) block.back().cannot_overflow = true;
  return result;
}

Scalar Builder::to_scalar(const Position& index) {
  if (is_in_lanes() && index.scale_of(lane_) != 0) decline();
  Scalar sum = constant(int64_t{0});
  for (const auto& [variable, scale] : index.terms) {
    const Scalar term = index_arithmetic(Primitive::multiply, {*this, variable}, constant(scale));
    sum = index_arithmetic(Primitive::add, sum, term);
  }
  if (index.constant < 0) return index_arithmetic(Primitive::subtract, sum, constant(-index.constant));
  return index_arithmetic(Primitive::add, sum, constant(index.constant));
}

Position Builder::to_position(Scalar position) {
  if (code_.is_constant(position.number())) return code_.registers[position.number()].constant<int64_t>();
  if (is_in_lanes()) decline();
  return Position::of(pinned_copy(position).number());
}

std::pair<Scalar, Scalar> Builder::part_of_work() {
  code_.part_begin = new_register(int64, RegisterInfo::Kind::value, /*at_depth=*/0);
  code_.part_end = new_register(int64, RegisterInfo::Kind::value, /*at_depth=*/0);
  return {Scalar(*this, code_.part_begin), Scalar(*this, code_.part_end)};
}

Array& Builder::new_array(DType dtype, int64_t size) { return arrays_.emplace_back(*this, dtype, size); }

Array& Builder::array_in(Buffer buffer) {
  const int64_t size = buffer.size;
  Array::Status status = Array::Status::complete;
  if (buffer.kind == Buffer::Kind::output) status = Array::Status::unwritten;
  if (buffer.kind == Buffer::Kind::state) status = Array::Status::changing;
  return array_at({.buffer = code_.add_buffer(std::move(buffer))}, size, status);
}

Array& Builder::array_at(const Address& address, int64_t size, Array::Status status) {
  return arrays_.emplace_back(*this, address, size, status);
}

Array& Builder::row_of(Array& matrix, const Position& row, int64_t size, Array::Status status) {
  return array_at(matrix.address_of(row * size), size, status);
}

Array& Builder::array_of(DType dtype, std::span<const Scalar> elements) {
  Array& array = new_array(dtype, std::ssize(elements));
  for (int64_t i = 0; i < array.size(); ++i) array.set(i, elements[i]);
  array.complete();
  return array;
}

void Builder::bind_constant(const Tensor& tensor, Array& array) {
  constant_arrays_[{impl(tensor).data, array.dtype(), array.size()}] = &array;
}

Array& Builder::constant_array(const Tensor& tensor) {
  const TensorImpl& head = impl(tensor);
  Array*& array = constant_arrays_[{head.data, head.dtype, head.size}];
  if (array == nullptr) {
    array = &array_in({.kind = Buffer::Kind::constant, .dtype = head.dtype, .size = head.size, .tensor = tensor});
    array->depth_ = 0;
  }
  return *array;
}

void Builder::copy(Array& from, Array& to) {
  if (&from == &to) return;
  if (from.size() <= kMostElementsCopiedSingly || from.is_in_registers()) {
    for (int64_t i = 0; i < from.size(); ++i) to.set(i, from.at(i));
  } else {
    const Address source = from.address();
    for_each_lane(to, [&](const Position& at) { return load({.buffer = source.buffer, .index = source.index + at}); });
  }
  to.complete();
}

void Builder::fill(Array& to, Scalar value) {
  for_each_lane(to, [&](const Position& /*at*/) { return value; });
}

void Builder::for_each_lane(Array& to, const std::function<Scalar(const Position&)>& element) {
  to.address();
  lanes(to.size(), constant(int64_t{0}), constant(to.size()), [&] {
    const Position at = Position::of(lane_);
    store(to.address_of(at), element(at), depth());
    return std::vector<Array*>();
  });
}

Scalar Builder::load(const Address& address) {
  return add_value({.kind = Kind::load, .address = address}, code_.buffers[address.buffer].dtype, depth());
}

Scalar Builder::load_unchanging(const Array& array, const Address& address, int array_depth) {
  // The key names the array and not its buffer, since a buffer may hold several arrays in turn.
  const Position within = address.index - array.home_->index;
  const Position::Term term = within.is_constant() ? Position::Term{kNoRegister, 0} : within.terms[0];
  const ValueKey key(&array, within.constant, term.variable, term.scale);
  const bool has_key = within.terms.size() <= 1;
  if (const std::optional<Scalar> found = has_key ? find_value(key) : std::nullopt) return *found;

  Instruction instruction{.kind = Kind::load, .address = address};
  const int at_depth = depth_for(instruction, array_depth);
  const Scalar result = add_value(std::move(instruction), array.dtype(), at_depth);
  if (has_key) values_[key] = result.number();
  return result;
}

void Builder::store(const Address& address, Scalar value, int at_depth) {
  open_[at_depth].instructions.push_back({.kind = Kind::store, .operands = registers_of({value}), .address = address});
}

Scalars Builder::loop(Scalar begin, Scalar end, const Scalars& initial, const LoopBody& body) {
  if (begin.known() && end.known() && *end.known() <= *begin.known()) return initial;
  if (is_in_lanes()) decline();

  Scalars carried;
  for (const Scalar& value : initial) {
    carried.emplace_back(*this, new_register(value.dtype(), RegisterInfo::Kind::variable, depth()));
    move(carried.back().number(), value);
  }
  open_block(/*is_branch=*/false);
  place_in_current_block(carried);
  const Register counter = new_register(int64, RegisterInfo::Kind::counter, depth());
  Scalars next = body(Position::of(counter), carried);

  // The moves happen one by one, so a carried variable that is the next value of another is copied first.
  const auto is_carried = [&](Register number) {
    return number >= carried.front().number() && number <= carried.back().number();
  };
  for (size_t i = 0; i < next.size(); ++i) {
    if (next[i].number() != carried[i].number() && is_carried(next[i].number())) next[i] = pinned_copy(next[i]);
  }
  for (size_t i = 0; i < next.size(); ++i) move(carried[i].number(), next[i]);

  Instruction instruction{.kind = Kind::loop, .result = counter, .operands = registers_of({begin, end})};
  instruction.body = close_block();
  open_.back().instructions.push_back(std::move(instruction));
  place_in_current_block(carried);
  return carried;
}

void Builder::exit_unless(Scalar condition) {
  open_.back().instructions.push_back({.kind = Kind::exit_unless, .operands = registers_of({condition})});
}

Scalars Builder::branch(Scalar condition, const std::function<Scalars()>& if_true,
                        const std::function<Scalars()>& if_false) {
  if (condition.known()) return *condition.known() != 0 ? if_true() : if_false();
  if (is_in_lanes()) decline();

  Scalars results;
  const auto write_arm = [&](const std::function<Scalars()>& arm) {
    open_block(/*is_branch=*/true);
    const Scalars values = arm();
    for (size_t i = 0; i < values.size(); ++i) {
      if (i == results.size()) {
        results.emplace_back(*this, new_register(values[i].dtype(), RegisterInfo::Kind::variable, depth()));
      }
      move(results[i].number(), values[i]);
    }
    return close_block();
  };
  Instruction instruction{.kind = Kind::branch, .operands = registers_of({condition})};
  instruction.body = write_arm(if_true);
  instruction.otherwise = write_arm(if_false);
  open_.back().instructions.push_back(std::move(instruction));
  place_in_current_block(results);
  return results;
}

void Builder::check(Scalar condition, const Position& first_detail, const Position& second_detail, Refusal refusal) {
  if (condition.known() == 1) return;
  if (is_in_lanes()) decline();
  Instruction instruction{.kind = Kind::check,
                          .operands = registers_of({condition, to_scalar(first_detail), to_scalar(second_detail)}),
                          .refusal = std::make_shared<Refusal>(std::move(refusal))};
  open_.back().instructions.push_back(std::move(instruction));
}

void Builder::lanes(int64_t count, Scalar begin, Scalar end, const std::function<std::vector<Array*>()>& body) {
  open_block(/*is_branch=*/false);
  lane_ = new_register(int64, RegisterInfo::Kind::counter, depth());
  lane_count_ = count;
  for (Array* array : body()) array->leave_lanes();

  Instruction instruction{.kind = Kind::lanes, .result = lane_, .operands = registers_of({begin, end})};
  instruction.body = close_block();
  open_.back().instructions.push_back(std::move(instruction));
  lane_ = kNoRegister;
}

}  // namespace tapeflow::scalars
