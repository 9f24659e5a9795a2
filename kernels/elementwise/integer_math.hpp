// The elementwise functions on integers. Overflow wraps, as it does in TensorFlow, and is never undefined.
#pragma once

#include <algorithm>
#include <cstdint>
#include <stdexcept>

namespace tapeflow::kernels::integer {

/// Converts to the type in which sums and products are computed. Unsigned arithmetic wraps, and the low bits of its
/// result are also the wrapped result for every narrower or signed type.
template <class T>
constexpr uint64_t wrapping(T x) {
  return static_cast<uint64_t>(x);
}

struct Add {
  template <class T>
  static T apply(T x, T y) {
    return static_cast<T>(wrapping(x) + wrapping(y));
  }
};

struct Subtract {
  template <class T>
  static T apply(T x, T y) {
    return static_cast<T>(wrapping(x) - wrapping(y));
  }
};

struct Multiply {
  template <class T>
  static T apply(T x, T y) {
    return static_cast<T>(wrapping(x) * wrapping(y));
  }
};

struct Negative {
  template <class T>
  static T apply(T x) {
    return Subtract::apply(T{0}, x);
  }
};

struct Abs {
  template <class T>
  static T apply(T x) {
    return x > 0 ? x : Negative::apply(x);
  }
};

struct Sign {
  template <class T>
  static T apply(T x) {
    return static_cast<T>(std::clamp<int64_t>(x, -1, 1));
  }
};

struct Square {
  template <class T>
  static T apply(T x) {
    return Multiply::apply(x, x);
  }
};

struct SquaredDifference {
  template <class T>
  static T apply(T x, T y) {
    return Square::apply(Subtract::apply(x, y));
  }
};

struct Round {
  template <class T>
  static T apply(T x) {
    return x;
  }
};

struct Divide {
  template <class T>
  static T apply(T x, T y) {
    if (y == 0) throw std::domain_error("integer division by zero");
    if (int64_t{y} == -1) return Negative::apply(x);  // Dividing the lowest value by -1 would trap.
    return static_cast<T>(x / y);
  }
};

struct Reciprocal {
  template <class T>
  static T apply(T x) {
    return Divide::apply(T{1}, x);
  }
};

struct FloorDiv {
  template <class T>
  static T apply(T x, T y) {
    const T quotient = Divide::apply(x, y);
    // Division truncates towards zero, which rounds up a negative quotient that is not exact.
    const bool rounded_up = Multiply::apply(quotient, y) != x && (x > 0) != (y > 0);
    return rounded_up ? static_cast<T>(quotient - 1) : quotient;
  }
};

struct FloorMod {
  template <class T>
  static T apply(T x, T y) {
    return Subtract::apply(x, Multiply::apply(FloorDiv::apply(x, y), y));
  }
};

struct Pow {
  template <class T>
  static T apply(T base, T exponent) {
    if (int64_t{exponent} < 0) {
      throw std::domain_error("an integer cannot be raised to a negative power; cast to a floating type first");
    }

    T result = 1;
    while (exponent > 0) {
      if (exponent % 2 == 1) result = Multiply::apply(result, base);
      exponent /= 2;
      base = Square::apply(base);
    }
    return result;
  }
};

struct Maximum {
  template <class T>
  static T apply(T x, T y) {
    return std::max(x, y);
  }
};

struct Minimum {
  template <class T>
  static T apply(T x, T y) {
    return std::min(x, y);
  }
};

struct Clip {
  template <class T>
  static T apply(T x, T low, T high) {
    return std::max(std::min(x, high), low);
  }
};

struct Select {
  template <class T>
  static T apply(bool condition, T chosen, T otherwise) {
    return condition ? chosen : otherwise;
  }
};

struct Relu {
  template <class T>
  static T apply(T x) {
    return std::max<T>(x, 0);
  }
};

struct Relu6 {
  template <class T>
  static T apply(T x) {
    return std::clamp<T>(x, 0, 6);
  }
};

/// `Relation` is one of the transparent comparisons of <functional>.
template <class Relation>
struct Compare {
  template <class T>
  static bool apply(T x, T y) {
    return Relation()(x, y);
  }
};

}  // namespace tapeflow::kernels::integer
