// `scan` and `for_loop`: loops whose body is traced once.
//
// The body is traced in eager mode too, so it cannot read a tensor's values. The loops compute what a plain C++ loop
// would: the same values, derivatives of any order, and the same order of random draws and side effects. See
// docs/guide/control_flow.md for examples, and docs/reference/transforms.md for the exact rules.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <tuple>
#include <utility>

#include "tapeflow/detail/nest.hpp"
#include "tapeflow/operand.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// The options of `scan`.
struct ScanOptions {
  bool reverse = false;  ///< Whether to go from the last slice to the first. Each output stays at its slice's position.
  std::optional<int64_t> length = {};  ///< The number of iterations. It is needed only if `xs` holds no tensors.
  /// Whether to save memory in the gradient, at the cost of one more forward pass. The carry is then kept only at the
  /// start of each of about sqrt(length) segments. The body may not assign or print. It may draw random numbers only
  /// outside branches, and outside inner loops of unknown length.
  bool recompute = false;
};

/// The options of `for_loop`.
struct ForLoopOptions {
  bool recompute = false;  ///< Whether to save memory in the gradient, as in ScanOptions.
};

namespace detail {

// The carry and the outputs of one iteration, or the last carry and the stacked outputs.
struct Scanned {
  Tensors carry;
  Tensors outputs;
};

Scanned scan(const std::function<Scanned(const Tensors& carry, const Tensors& slices)>& body, const Tensors& carry,
             const Tensors& xs, const ScanOptions& options);
Tensors for_loop(const Tensor& count, const std::function<Tensors(const Tensor& index, const Tensors& carry)>& body,
                 const Tensors& carry, const ForLoopOptions& options);

[[noreturn]] void fail_carry_structure(const char* caller);

// The tensors of the carry that a body gave, which must be nested like the first carry.
template <class Carry>
Tensors flatten_carry(const char* caller, const Carry& first, const Carry& next) {
  const Carry dense = with_dense_gradients(next);
  if (words_of(dense) != words_of(first)) fail_carry_structure(caller);
  return flatten(dense);
}

// Whether a scan's body that returns a `Returned` gives the next carry and an output.
template <class Returned, class Carry>
constexpr bool is_carry_and_output() {
  if constexpr (TupleLike<Returned>) {
    if constexpr (std::tuple_size_v<Returned> == 2) {
      return std::is_convertible_v<std::tuple_element_t<0, Returned>, Carry> &&
             kIsNest<std::decay_t<std::tuple_element_t<1, Returned>>>;
    }
  }
  return false;
}

}  // namespace detail

/// Calls `body(carry, x)` for each slice `x` of `xs` along the first axis. The carry is the loop's state, and starts as
/// `carry`. The body returns a pair: the next carry, with the same dtypes and shapes, and an output. `scan` returns a
/// pair too: the last carry, and the outputs stacked along a new first axis.
///
///     auto add = [](const tf::Tensor& sum, const tf::Tensor& x) { return std::pair(sum + x, sum + x); };
///     auto [total, running_sums] = tf::scan(add, tf::constant(0), tf::range(5));
///
/// The carry, `xs` and the output are each a tensor, or one of the containers of tensors that `tf::function` takes.
/// `tf::Tensors{}` stands for none.
template <class Body, class Carry = Tensors, class Xs = Tensors>
auto scan(Body&& body, const Carry& carry, const Xs& xs, const ScanOptions& options = {}) {
  using CarryValue = detail::ValueOf<Carry>;
  using XsValue = detail::ValueOf<Xs>;
  using Returned = detail::ResultOf<Body, CarryValue&, XsValue&>;
  constexpr bool kNests = detail::kIsTensorNest<CarryValue> && detail::kIsTensorNest<XsValue>;
  static_assert(kNests,
                "tf::scan: the carry and xs must each be a tensor, or a std::vector, array, map, pair or tuple of "
                "tensors. Make numbers a tensor with tf::constant.");
  constexpr bool kCallable = detail::kIsCallable<Body, CarryValue&, XsValue&>;
  constexpr bool kWrongParameters = kNests && !kCallable;
  static_assert(!kWrongParameters, "tf::scan: the body must take (carry, x), with the types of the carry and of xs.");
  constexpr bool kReturnsPair = detail::is_carry_and_output<Returned, CarryValue>();
  constexpr bool kWrongResult = kNests && kCallable && !kReturnsPair;
  static_assert(!kWrongResult,
                "tf::scan: the body must return std::pair(next_carry, output). The next carry has the type of the "
                "first. The output is a tensor, a standard container of tensors, or tf::Tensors{} for none.");

  if constexpr (kNests && kReturnsPair) {
    using Output = detail::ValueOf<std::decay_t<std::tuple_element_t<1, Returned>>>;
    const CarryValue first = detail::with_dense_gradients(detail::value_of(carry));
    const XsValue sequences = detail::with_dense_gradients(detail::value_of(xs));
    std::optional<Output> pattern;  // The output of one iteration.
    const auto flat_body = [&](const Tensors& flat_carry, const Tensors& flat_slices) {
      CarryValue now = detail::pack_like(first, flat_carry.data());
      XsValue slices = detail::pack_like(sequences, flat_slices.data());
      const auto [next, output] = body(now, slices);
      pattern.emplace(detail::with_dense_gradients(detail::value_of(output)));
      return detail::Scanned{detail::flatten_carry<CarryValue>("scan", first, next), detail::flatten(*pattern)};
    };

    const detail::Scanned last = detail::scan(flat_body, detail::flatten(first), detail::flatten(sequences), options);
    return std::pair(detail::pack_like(first, last.carry.data()),
                     detail::pack_like(std::move(pattern.value()), last.outputs.data()));
  } else {
    return detail::stand_in<
        std::pair<std::conditional_t<detail::kIsTensorNest<CarryValue>, CarryValue, Tensor>, Tensor>>();
  }
}

/// Replaces the carry by `body(i, carry)` for each `i` from 0 to `count` - 1, and returns the last carry. `count` is an
/// int32 or int64 number or scalar tensor, and `i` is a scalar tensor of the same dtype. The carry is as for `scan`.
template <class Body, class Carry = Tensors>
auto for_loop(const Operand& count, Body&& body, const Carry& carry, const ForLoopOptions& options = {}) {
  using CarryValue = detail::ValueOf<Carry>;
  constexpr bool kNest = detail::kIsTensorNest<CarryValue>;
  static_assert(kNest,
                "tf::for_loop: the carry must be a tensor, or a std::vector, array, map, pair or tuple of tensors. "
                "Make a number a tensor with tf::constant.");
  constexpr bool kBodyFits = detail::kReturns<CarryValue, Body, const Tensor&, CarryValue&>;
  constexpr bool kWrongBody = kNest && !kBodyFits;
  static_assert(!kWrongBody,
                "tf::for_loop: the body must take (const tf::Tensor& i, carry) and return the next carry, which has "
                "the type of the first.");

  if constexpr (kNest && kBodyFits) {
    const CarryValue first = detail::with_dense_gradients(detail::value_of(carry));
    const auto flat_body = [&](const Tensor& index, const Tensors& flat_carry) {
      CarryValue now = detail::pack_like(first, flat_carry.data());
      return detail::flatten_carry<CarryValue>("for_loop", first, body(index, now));
    };
    const Tensors last = detail::for_loop(count.tensor(), flat_body, detail::flatten(first), options);
    return detail::pack_like(first, last.data());
  } else {
    return detail::stand_in<std::conditional_t<kNest, CarryValue, Tensor>>();
  }
}

}  // namespace tapeflow
#pragma GCC visibility pop
