// The handlers that move values, call the kernels' loops, and jump.
#include <cstring>

#include "lib/plan/scalar/code/rewrites.hpp"
#include "lib/plan/scalar/interpreter/evaluate.hpp"

namespace tapeflow::scalars {
namespace {

// A slot has room for any number, and only its first bytes count.
void move_value(Operands& operands) {
  std::byte* const result = operands.slot();
  Operands::write(result, operands.value<uint64_t>());
}

template <class T>
void load_value(Operands& operands) {
  std::byte* const result = operands.slot();
  Operands::write(result, Operands::read<T>(operands.address()));
}

template <class T>
void store_value(Operands& operands) {
  const auto value = operands.value<T>();
  Operands::write(operands.address(), value);
}

template <class T, int kDirection>
std::byte* element_of_sequence(Operands& operands) {
  const auto start = reinterpret_cast<uintptr_t>(operands.address());
  return reinterpret_cast<std::byte*>(start + kDirection * operands.value<int64_t>() * int64_t{sizeof(T)});
}

template <class T, int kDirection>
void load_element(Operands& operands) {
  std::byte* const result = operands.slot();
  Operands::write(result, Operands::read<T>(element_of_sequence<T, kDirection>(operands)));
}

template <class T, int kDirection>
void store_element(Operands& operands) {
  const auto value = operands.value<T>();
  Operands::write(element_of_sequence<T, kDirection>(operands), value);
}

// The sum of only some terms of an address may lie outside its buffer, so it is computed as an integer.
void advance_pointer(Operands& operands) {
  std::byte* const result = operands.slot();
  const auto pointer = operands.value<uintptr_t>();
  const auto units = operands.value<uint64_t>();
  Operands::write(result, pointer + units * operands.wide<uint64_t>());
}

template <class T>
void call_single(Operands& operands) {
  const auto function = operands.wide<T (*)(T)>();
  std::byte* const result = operands.slot();
  Operands::write(result, function(operands.value<T>()));
}

// The next two functions pass on the addresses of their locals, which rules out a tail call. So they are not inlined
// into their handlers.

template <class T>
[[gnu::noinline]] const Word* call_loop(const Word* first, std::byte* frame) {
  Operands operands(first, frame);
  const auto loop = operands.wide<kernels::Loop>();
  const Word num_inputs = operands.word();
  const Word count = operands.word();
  kernels::LoopInput inputs[kernels::kMaxLoopInputs] = {};
  T packed[kernels::kMaxLoopInputs][kMostGroupedCalls];
  T results[kMostGroupedCalls];
  std::byte* result_slots[kMostGroupedCalls];
  for (Word call = 0; call < count; ++call) {
    result_slots[call] = operands.slot();
    for (Word i = 0; i < num_inputs; ++i) packed[i][call] = operands.value<T>();
  }
  for (Word i = 0; i < num_inputs; ++i) inputs[i] = {.data = packed[i], .row_stride = 0, .repeated = false};
  loop(inputs, results, /*out_stride=*/0, /*rows=*/1, count);
  for (Word call = 0; call < count; ++call) Operands::write(result_slots[call], results[call]);
  return operands.end();
}

[[gnu::noinline]] const Word* map_loop(const Word* first, std::byte* frame) {
  Operands operands(first, frame);
  const auto loop = operands.wide<kernels::Loop>();
  const auto count = operands.value<int64_t>();
  const Word num_inputs = operands.word();
  kernels::LoopInput inputs[kernels::kMaxLoopInputs];
  for (Word i = 0; i < num_inputs; ++i) {
    inputs[i] = {.data = operands.address(), .row_stride = 0, .repeated = operands.word() != 0};
  }
  loop(inputs, operands.address(), /*out_stride=*/0, /*rows=*/1, count);
  return operands.end();
}

template <Handler call>
const Word* call_and_go_on(const Word* first, std::byte* frame) {
  return Operands(call(first, frame), frame).run_next();
}

template <class T>
void copy_values(Operands& operands) {
  const auto count = operands.value<int64_t>();
  const std::byte* const from = operands.address();
  const auto from_stride = operands.wide<int64_t>();
  std::byte* const to = operands.address();
  const auto to_stride = operands.wide<int64_t>();
  if (from_stride == sizeof(T) && to_stride == sizeof(T)) {
    std::memcpy(to, from, count * sizeof(T));
    return;
  }
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; ++i) Operands::write(to + i * to_stride, Operands::read<T>(from + i * from_stride));
}

const Word* jump_always(const Word* first, std::byte* frame) { return first + Operands(first, frame).signed_word(); }

const Word* jump_if_false(const Word* first, std::byte* frame) {
  Operands operands(first, frame);
  const Word* const target = first + operands.signed_word();
  return operands.value<bool>() ? operands.run_next() : target;
}

const Word* start_counter(const Word* first, std::byte* frame) {
  Operands operands(first, frame);
  const Word* const past_loop = first + operands.signed_word();
  std::byte* const counter = operands.slot();
  const auto begin = operands.value<int64_t>();
  Operands::write(counter, begin);
  return begin < operands.value<int64_t>() ? operands.run_next() : past_loop;
}

const Word* advance_counter(const Word* first, std::byte* frame) {
  Operands operands(first, frame);
  const Word* const body = first + operands.signed_word();
  std::byte* const counter = operands.slot();
  const int64_t next = Operands::read<int64_t>(counter) + operands.word();
  Operands::write(counter, next);
  return next < operands.value<int64_t>() ? body : operands.run_next();
}

[[gnu::noinline, gnu::cold]] void refuse(const Refusal& refusal, int64_t first, int64_t second) {
  refusal(first, second);
}

void check_condition(Operands& operands) {
  const auto holds = operands.value<bool>();
  const auto first_detail = operands.value<int64_t>();
  const auto second_detail = operands.value<int64_t>();
  const auto* refusal = operands.wide<const Refusal*>();
  if (!holds) refuse(*refusal, first_detail, second_detail);
}

}  // namespace

void run_stream(const Word* stream, std::byte* frame) {
  const Word* next = stream;
  while (next != nullptr) next = Operands(next, frame).run_next();
}

Handlers handlers::move() { return kRepeatable<move_value>; }

Handlers handlers::load(DType dtype) {
  return visit_dtype(dtype, []<class T>() { return kRepeatable<load_value<T>>; });
}

Handlers handlers::store(DType dtype) {
  return visit_dtype(dtype, []<class T>() { return kRepeatable<store_value<T>>; });
}

Handlers handlers::load_indexed(DType dtype, bool is_backwards) {
  return visit_dtype(dtype, [&]<class T>() {
    return is_backwards ? kRepeatable<load_element<T, -1>> : kRepeatable<load_element<T, 1>>;
  });
}

Handlers handlers::store_indexed(DType dtype, bool is_backwards) {
  return visit_dtype(dtype, [&]<class T>() {
    return is_backwards ? kRepeatable<store_element<T, -1>> : kRepeatable<store_element<T, 1>>;
  });
}

Handlers handlers::advance() { return kRepeatable<advance_pointer>; }

Handlers handlers::single_call(DType dtype) {
  return visit_floating(dtype, []<class T>() { return Handlers{handle<call_single<T>>}; });
}

Handlers handlers::costly_calls(DType dtype) {
  return visit_floating(dtype, []<class T>() { return Handlers{call_and_go_on<call_loop<T>>}; });
}

Handlers handlers::map() { return {call_and_go_on<map_loop>}; }

Handlers handlers::copy(DType dtype) {
  return visit_dtype(dtype, []<class T>() { return Handlers{handle<copy_values<T>>}; });
}

Handlers handlers::jump() { return {jump_always}; }
Handlers handlers::jump_unless() { return {jump_if_false}; }
Handlers handlers::enter_loop() { return {start_counter}; }
Handlers handlers::repeat_loop() { return {advance_counter}; }
Handlers handlers::check() { return {handle<check_condition>}; }

Handlers handlers::pause() {
  return {[](const Word* next, std::byte* /*frame*/) { return next; }};
}

Handlers handlers::stop() {
  return {[](const Word* /*next*/, std::byte* /*frame*/) -> const Word* { return nullptr; }};
}

}  // namespace tapeflow::scalars
