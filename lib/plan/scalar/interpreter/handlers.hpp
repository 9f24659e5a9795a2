// The interpreter's instructions.
//
// A program is a stream of words. Each instruction is the address of its handler, followed by its operands, most of
// which are slots: offsets of numbers in the frame. A handler ends by calling the next one, which an optimising
// compiler turns into a jump. A handler that jumps elsewhere returns the place instead, as `pause` does, so that the
// stack stays small even without that optimisation.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "lib/scalars/functions.hpp"

namespace tapeflow::scalars {

using Word = uint32_t;
/// Gets the place of its operands. Returns the place of the next instruction to run, or null at the end.
using Handler = const Word* (*)(const Word* operands, std::byte* frame);

/// Runs the stream from its start.
void run_stream(const Word* stream, std::byte* frame);

/// Handlers that do the same thing for one, two, three or four lists of operands. All but the first may be null.
using Handlers = std::array<Handler, 4>;

// Each comment gives the operands. A "wide" one takes two words. An address is the slot of a pointer, and then a signed
// offset in bytes. A jump is a signed distance in words, from the first operand.
namespace handlers {

/// result, then each operand of the function.
Handlers computation(Primitive function, DType dtype);

/// Whether `tree` and `sum_of_products` can hold the function, for floating values.
constexpr bool is_fusable(Primitive function) {
  return function == Primitive::add || function == Primitive::subtract || function == Primitive::multiply;
}
/// result, then the two operands of `left`, or one value if there is none, and likewise for `right`.
Handlers tree(Primitive root, std::optional<Primitive> left, std::optional<Primitive> right, DType dtype);

inline constexpr size_t kMostProducts = 4;
/// result, a first term, then two factors for each of at least two further terms, which are added in order.
Handlers sum_of_products(size_t products, DType dtype);

Handlers move();              // result, value
Handlers load(DType dtype);   // result, address
Handlers store(DType dtype);  // value, address
Handlers advance();           // resulting pointer, pointer, int64 value, wide bytes for each unit of the value

/// As `load` and `store`, and then an int64 value: how many elements after the address, or before it.
Handlers load_indexed(DType dtype, bool is_backwards);
Handlers store_indexed(DType dtype, bool is_backwards);

Handlers single_call(DType dtype);  // wide function, result, operand
/// wide loop, the number of the function's operands, the number of calls, then for each call its result and operands.
Handlers costly_calls(DType dtype);
/// wide loop, count, the number of inputs, for each its address and whether it repeats, then the output's address.
Handlers map();
/// count, address, wide stride in bytes, and then the target's address and stride.
Handlers copy(DType dtype);

Handlers jump();         // jump
Handlers jump_unless();  // jump, bool value
Handlers enter_loop();   // jump past the loop, counter, begin, end
Handlers repeat_loop();  // jump to the body, counter, step as a number, end
Handlers check();        // bool value, two details, wide address of a Refusal
Handlers pause();
Handlers stop();

}  // namespace handlers
}  // namespace tapeflow::scalars
