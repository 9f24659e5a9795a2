// Writing a function as plain C, for a machine that does not have the library. docs/compiling.md describes the files.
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

/// One argument of a function that is exported.
struct InputSpec {
  std::string name;       ///< Its name in the exported file.
  DType dtype = float32;  ///< Of the elements.
  Shape shape = {};       ///< The default is a scalar.
};

}  // namespace io

namespace detail {

struct NoInputs {};

void export_c(const std::string& path, const std::function<Tensors(const Tensors&)>& function,
              const std::vector<io::InputSpec>& inputs);

// The tensors that `f` returns, given those at the positions either as separate arguments or as one vector.
template <class F, size_t... kPosition>
Tensors call_with_inputs(F& f, const Tensors& inputs, std::index_sequence<kPosition...> /*positions*/) {
  if constexpr (std::invocable<F&, decltype(inputs[kPosition])...>) {
    return flatten(call_for_value(f, inputs[kPosition]...));
  } else {
    static_assert(std::invocable<F&, const Tensors&>,
                  "the function must take one Tensor for each input, or all of them as one Tensors");
    return flatten(call_for_value(f, inputs));
  }
}

}  // namespace detail

namespace io {

/// Traces `f`, and writes it as C99 to `path`, such as "policy.c", with a header "policy.h" beside it. The C needs only
/// libm, and no heap. It defines one function, named after the file, which takes a pointer for each input and then for
/// each tensor that `f` returns. Variables that `f` assigns become the members of a struct, which is then the first
/// parameter, and other variables become constants. Throws an Error that lists the ops that cannot be written.
template <class F, size_t kNumInputs>
void export_c(const std::string& path, F&& f, const InputSpec (&inputs)[kNumInputs]) {
  const auto flat = [&](const Tensors& tensors) {
    return detail::call_with_inputs(f, tensors, std::make_index_sequence<kNumInputs>());
  };
  detail::export_c(path, flat, {inputs, inputs + kNumInputs});
}

/// The same for inputs that are listed at run time. `f` takes them as one Tensors.
template <class F, std::same_as<std::vector<InputSpec>> Inputs>
void export_c(const std::string& path, F&& f, const Inputs& inputs) {
  const auto flat = [&](const Tensors& tensors) { return detail::flatten(detail::call_for_value(f, tensors)); };
  detail::export_c(path, flat, inputs);
}

/// The same for a function with no inputs.
template <class F>
void export_c(const std::string& path, F&& f, detail::NoInputs /*inputs*/ = {}) {
  detail::export_c(path, [&](const Tensors&) { return detail::flatten(detail::call_for_value(f)); }, {});
}

}  // namespace io
}  // namespace tapeflow
#pragma GCC visibility pop
