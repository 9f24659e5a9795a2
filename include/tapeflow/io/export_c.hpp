// Exporting a function as plain C, to run without the library.
//
// See docs/guide/exporting_c.md for an example, and docs/reference/exported_c.md for the files that it writes.
#pragma once

#include <concepts>
#include <cstddef>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "tapeflow/detail/nest.hpp"
#include "tapeflow/tensor.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {
namespace io {

/// Describes one input of a function that is exported, as in `{"state", tf::float32, {3}}`.
struct InputSpec {
  std::string name;       ///< Its name in the exported file.
  DType dtype = float32;  ///< The type of its elements.
  Shape shape = {};       ///< Its shape. The default is a scalar.
};

}  // namespace io

namespace detail {

struct NoInputs {};

void export_c(const std::string& path, const std::function<Tensors(const Tensors&)>& function,
              const std::vector<io::InputSpec>& inputs);

// What `f` returns, given the inputs at the positions either as separate arguments or as one vector.
template <class F, size_t... kPosition>
auto call_with_inputs(F& f, const Tensors& inputs, std::index_sequence<kPosition...> /*positions*/) {
  if constexpr (kIsCallable<F, decltype(inputs[kPosition])...>) {
    return call_for_value(f, inputs[kPosition]...);
  } else if constexpr (kIsCallable<F, const Tensors&>) {
    return call_for_value(f, inputs);
  } else {
    return NotCallable();
  }
}

// Whether an `F` that returns a `Returned` for its inputs can be exported. If not, that is also a compile error.
template <class F, class Returned>
constexpr bool check_exportable() {
  constexpr bool kCallable = !std::is_same_v<Returned, NotCallable>;
  static_assert(kCallable,
                "A function that is exported must take a const tf::Tensor& for each input that is listed, or all of "
                "them as one const tf::Tensors&. If the inputs are listed in a std::vector, it must take the latter.");
  constexpr bool kReturnsTensors = kIsTensorNest<Returned> && (leaves_of<ValueOf<Returned>>() & kVariableLeaves) == 0;
  constexpr bool kWrongResult = kCallable && !kReturnsTensors;
  static_assert(!kWrongResult,
                "A function that is exported must return a tensor, or a std::vector, array, map, pair or tuple of "
                "tensors. It cannot return a struct or a plain number. For a variable in a container, use its "
                "value().");
  return kReturnsTensors;
}

template <class F, size_t kNumInputs>
using ReturnedForInputs = decltype(call_with_inputs(std::declval<F&>(), {}, std::make_index_sequence<kNumInputs>()));

// The tensors that an exported function returned. A variable stands for its value.
template <class Returned>
Tensors exported_results(const Returned& returned) {
  return flatten(value_of(returned));
}

}  // namespace detail

namespace io {

/// Traces `f` for the given inputs, and writes it as C99 to `path`, such as "policy.c", with a header "policy.h" beside
/// it. `f` takes a tensor for each input, or all of them as one Tensors. If some ops cannot be written as C, it throws
/// an Error that lists them.
///
/// The C code needs only libm, and no heap. It defines one function, named after the file, which takes a pointer for
/// each input and then for each tensor that `f` returns. Variables that `f` assigns become the members of a struct,
/// which is then the first parameter. Other variables become constants.
template <class F, size_t kNumInputs>
void export_c(const std::string& path, F&& f, const InputSpec (&inputs)[kNumInputs]) {
  if constexpr (detail::check_exportable<F, detail::ReturnedForInputs<F, kNumInputs>>()) {
    const auto flat = [&](const Tensors& tensors) {
      return detail::exported_results(detail::call_with_inputs(f, tensors, std::make_index_sequence<kNumInputs>()));
    };
    detail::export_c(path, flat, {inputs, inputs + kNumInputs});
  }
}

/// The same for inputs that are listed at run time. `f` takes them as one Tensors.
template <class F, std::same_as<std::vector<InputSpec>> Inputs>
void export_c(const std::string& path, F&& f, const Inputs& inputs) {
  if constexpr (detail::check_exportable<F, detail::ResultOf<F, const Tensors&>>()) {
    const auto flat = [&](const Tensors& tensors) {
      return detail::exported_results(detail::call_for_value(f, tensors));
    };
    detail::export_c(path, flat, inputs);
  }
}

/// The same for a function with no inputs.
template <class F>
void export_c(const std::string& path, F&& f, detail::NoInputs /*inputs*/ = {}) {
  if constexpr (detail::check_exportable<F, detail::ResultOf<F>>()) {
    const auto flat = [&](const Tensors&) { return detail::exported_results(detail::call_for_value(f)); };
    detail::export_c(path, flat, {});
  }
}

}  // namespace io
}  // namespace tapeflow
#pragma GCC visibility pop
