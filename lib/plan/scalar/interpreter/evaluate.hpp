// The expressions of function_list.hpp as C++, and what all the interpreter's handlers are built from.
#pragma once

#include <cmath>
#include <cstring>
#include <type_traits>

#include "lib/plan/scalar/interpreter/handlers.hpp"

namespace tapeflow::scalars {

/// `of<T>` computes the function, where `kTakes<T>` holds. Operands that the function lacks are ignored.
template <Primitive kFunction>
struct Evaluate {
  template <class T>
  static constexpr bool kTakes = false;
};

#define TAPEFLOW_EVALUATE(name, operands, Result, takes, floating, integer)           \
  template <>                                                                         \
  struct Evaluate<Primitive::name> {                                                  \
    static constexpr int kOperands = operands;                                        \
    template <class T>                                                                \
    static constexpr bool kTakes = takes;                                             \
    template <class T, class First>                                                   \
    static Result of(First x, [[maybe_unused]] T y = {}, [[maybe_unused]] T z = {}) { \
      using std::ceil, std::fabs, std::floor, std::fmod, std::rint, std::sqrt;        \
      using U [[maybe_unused]] = uint64_t;                                            \
      if constexpr (std::is_floating_point_v<T>) {                                    \
        return floating;                                                              \
      } else {                                                                        \
        return integer;                                                               \
      }                                                                               \
    }                                                                                 \
  };
#define TAPEFLOW_ANY(name, operands, Result, both) TAPEFLOW_EVALUATE(name, operands, Result, true, both, both)
#define TAPEFLOW_FLOATING(name, operands, Result, floating) \
  TAPEFLOW_EVALUATE(name, operands, Result, std::is_floating_point_v<T>, floating, x)
#define TAPEFLOW_NUMERIC(name, operands, Result, floating, integer) \
  TAPEFLOW_EVALUATE(name, operands, Result, (!std::is_same_v<T, bool>), floating, integer)
#define TAPEFLOW_COSTLY(...)

TAPEFLOW_SCALAR_FUNCTIONS(TAPEFLOW_ANY, TAPEFLOW_FLOATING, TAPEFLOW_NUMERIC, TAPEFLOW_COSTLY)

#undef TAPEFLOW_COSTLY
#undef TAPEFLOW_NUMERIC
#undef TAPEFLOW_FLOATING
#undef TAPEFLOW_ANY
#undef TAPEFLOW_EVALUATE

/// Reads the operands of one instruction, in order.
class Operands {
 public:
  Operands(const Word* first, std::byte* frame) : next_(first), frame_(frame) {}

  Word word() { return *next_++; }
  int32_t signed_word() { return static_cast<int32_t>(word()); }

  template <class T>
  T wide() {
    static_assert(sizeof(T) == 2 * sizeof(Word));
    const T value = read<T>(next_);
    next_ += 2;
    return value;
  }

  std::byte* slot() { return frame_ + word(); }

  template <class T>
  T value() {
    return read<T>(slot());
  }

  std::byte* address() {
    auto* const pointer = value<std::byte*>();
    return pointer + signed_word();
  }

  /// The place of the next instruction, once all operands have been read.
  const Word* end() const { return next_; }

  const Word* run_next() {
    const auto handler = wide<Handler>();
    return handler(next_, frame_);
  }

  template <class T>
  static T read(const void* place) {
    T value;
    std::memcpy(&value, place, sizeof(T));
    return value;
  }

  template <class T>
  static void write(void* place, T value) {
    std::memcpy(place, &value, sizeof(T));
  }

 private:
  const Word* next_;
  std::byte* frame_;
};

/// The handler that runs `action` on that many lists of operands.
template <void (*action)(Operands&), int kRepeats = 1>
[[gnu::flatten]] const Word* handle(const Word* first, std::byte* frame) {
  Operands operands(first, frame);
#pragma GCC unroll 4
  for (int i = 0; i < kRepeats; ++i) action(operands);
  return operands.run_next();
}

template <void (*action)(Operands&)>
inline constexpr Handlers kRepeatable = {handle<action, 1>, handle<action, 2>, handle<action, 3>, handle<action, 4>};

}  // namespace tapeflow::scalars
