// `tf::function`, which traces a C++ function once and then runs it as an optimised graph.
//
// See docs/guide/tracing.md for examples, and docs/reference/tracing_rules.md for the exact rules.
#pragma once

#include <memory>
#include <span>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "tapeflow/detail/nest.hpp"
#include "tapeflow/extend/op_call.hpp"
#include "tapeflow/graph/graph.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// The caller's memory for one result of `Function::call_into`. Its element type and size must be those of the result.
struct OutputBuffer {
  /// Refers to a span, a vector of the right size, or one number.
  template <Element T>
  OutputBuffer(std::span<T> elements) : dtype(dtype_of<T>()), data(elements.data()), size(elements.size()) {}
  template <Element T>
  OutputBuffer(std::vector<T>& elements) : OutputBuffer(std::span<T>(elements)) {}
  template <Element T>
  OutputBuffer(T& element) : OutputBuffer(std::span<T>(&element, 1)) {}

  DType dtype;  ///< The type of the elements.
  void* data;   ///< The address of the first element.
  size_t size;  ///< The number of elements.
};

/// The options of `tf::function`.
struct FunctionOptions {
  /// The shape of each tensor among the arguments, in order, with -1 for a size that may differ between calls. One
  /// trace then serves all such calls, and a call with any other shape throws. By default each new shape causes a new
  /// trace.
  Shapes input_shapes = {};
  /// Whether to compile the function's elementwise ops and its code on very small tensors to machine code, with the
  /// system's C compiler. That changes only the speed and the order of some sums. The code is cached on disk. See
  /// docs/guide/compiling.md.
  bool jit_compile = false;
};

namespace detail {

class HandleWatch;
// From now on, the tensors that the traced code reads count as its captures.
void start_watching(HandleWatch* captures);

// One call of a Function, with its types erased. Arguments and results are flattened into tensors and "words", which
// are integers that encode everything else about them, such as plain numbers and the lengths of vectors.
class CallSite {
 public:
  class Arguments {
   public:
    virtual void add(const Tensor& tensor) = 0;
    virtual void add(int64_t word) = 0;

   protected:
    ~Arguments() = default;
  };
  struct Returned {
    std::shared_ptr<const void> value;  // What the C++ function returned.
    Tensors tensors;
    std::vector<int64_t> words;
  };

  // Adds each tensor and word of the call's arguments to `arguments`.
  virtual void describe(Arguments& arguments) const = 0;
  // The bytes of the C++ function object, which for a lambda are its captures.
  virtual std::span<const std::byte> function_object() const = 0;
  // Runs the C++ function with its tensor arguments replaced. `captures` is null unless it is being traced.
  virtual Returned invoke(const Tensor* tensors, HandleWatch* captures) const = 0;
  // Sets the call's result: a copy of `like`, which `invoke` returned earlier, with `tensors` in place of its tensors.
  virtual void deliver(const void* like, std::span<const Tensor> tensors) = 0;

 protected:
  ~CallSite() = default;
};

class TraceCache;
std::shared_ptr<TraceCache> make_trace_cache(const FunctionOptions& options);
void call_traced(const std::shared_ptr<TraceCache>& cache, CallSite& site);
int trace_count(const std::shared_ptr<TraceCache>& cache);
void copy_results(std::span<const Tensor> results, ListOf<OutputBuffer> outputs);

// How a traced function receives an argument. It gets a copy, so a change to it would be lost, and it is const to rule
// that out. A copy of a Variable is the same variable.
template <class Arg, class Copy = std::decay_t<const Arg&>>
using Passed = std::conditional_t<leaves_of<Copy>() == kVariableLeaves, Copy&, const Copy&>;

template <class F, class... Args>
constexpr bool kFitsParameters = kIsCallable<F, Passed<Args>...>;

template <class... Args>
constexpr bool kAreNests = ((leaves_of<std::decay_t<const Args&>>() | ... | 0U) & kUnsupportedLeaves) == 0;

template <class F, class... Args>
class TypedCallSite final : public CallSite {
 public:
  using Copies = std::tuple<std::decay_t<const Args&>...>;
  using Result = decltype(call_for_value(std::declval<F&>(), std::declval<Passed<Args>>()...));

  explicit TypedCallSite(const std::shared_ptr<F>& function, const Args&... args)
      : function_(function), args_(args...) {}

  void describe(Arguments& arguments) const override {
    // Arguments of other C++ types may give a result of another type, so each instantiation has its own cache key.
    static char types_tag = 0;
    arguments.add(reinterpret_cast<intptr_t>(&types_tag));

    const auto add_tensor = [&](const Tensor& tensor) { arguments.add(tensor); };
    const auto add_word = [&](int64_t word) { arguments.add(word); };
    walk(args_, add_tensor, add_word);
  }

  std::span<const std::byte> function_object() const override { return std::as_bytes(std::span(function_.get(), 1)); }

  Returned invoke(const Tensor* tensors, HandleWatch* captures) const override {
    Copies copies = pack_like(Copies(args_), tensors);
    start_watching(captures);
    const auto call = [&](Passed<Args>... args) { return call_for_value(*function_, args...); };
    const auto value = std::make_shared<Result>(std::apply(call, copies));
    return {value, flatten(*value), words_of(*value)};
  }

  void deliver(const void* like, std::span<const Tensor> tensors) override {
    if (outputs) {
      copy_results(tensors, *outputs);
    } else {
      result = pack_like(*static_cast<const Result*>(like), tensors.data());
    }
  }

  std::optional<ListOf<OutputBuffer>> outputs;  // Set by `call_into`, and then filled in place of `result`.
  std::optional<Result> result;

 private:
  const std::shared_ptr<F>& function_;
  std::tuple<const Args&...> args_;
};

}  // namespace detail

/// The traced function that `tf::function` returns. Copies share their traces, and any number of threads may call it at
/// once.
template <class F>
class Function {
 public:
  /// Wraps `function`, which is not called yet.
  explicit Function(F function, const FunctionOptions& options = {})
      : function_(std::make_shared<F>(std::move(function))), cache_(detail::make_trace_cache(options)) {}

  /// Returns what the C++ function would. It reuses one of its 64 most recently used traces if the tensor arguments
  /// have the same dtypes and shapes, all other arguments are equal, and nothing that the function captured has been
  /// replaced since. Otherwise it traces the function first.
  ///
  /// The function gets copies of the arguments, so it cannot take one by non-const reference, except for a Variable.
  template <class... Args>
    requires detail::kFitsParameters<F, Args...>  // The function must take these arguments, by value or by const&.
  auto operator()(const Args&... args) const {
    using Result = detail::ResultOf<F, detail::Passed<Args>...>;
    static_assert(detail::kAreNests<Args...>,
                  "tf::function: each argument must be a tensor, variable, gradient, number, string or shape, or a "
                  "std::vector, array, map, optional, pair or tuple of them. Capture anything else, such as a model "
                  "or a struct.");
    constexpr bool kWrongResult = detail::kAreNests<Args...> && !detail::kIsNest<Result>;
    static_assert(!kWrongResult,
                  "tf::function: the function must return nothing, a tensor, variable, gradient, number, string or "
                  "shape, or a std::vector, array, map, optional, pair or tuple of them. In place of a struct, return "
                  "a std::tuple.");

    if constexpr (detail::kAreNests<Args...> && detail::kIsNest<Result>) {
      detail::TypedCallSite<F, Args...> site(function_, args...);
      detail::call_traced(cache_, site);
      if constexpr (!std::is_void_v<Result>) return std::move(*site.result);
    } else {
      return detail::stand_in<Result>();
    }
  }
#ifndef __clang__
  // Other arguments are a compile error. This overload only makes GCC's message short.
  template <class... Args>
  void operator()(const Args&...) const = delete;  // The function must take these arguments, by value or by const&.
#endif

  /// Calls the function, and copies the tensors of its result into `outputs`, in order. After the first two calls it
  /// allocates nothing, unless the function has control flow or shapes that depend on data.
  template <class... Args>
  void call_into(ListOf<OutputBuffer> outputs, const Args&... args) const {
    constexpr bool kFits = detail::kAreNests<Args...> && detail::kIsNest<detail::ResultOf<F, detail::Passed<Args>...>>;
    static_assert(kFits,
                  "call_into: the function must take the arguments that follow the outputs, by value or by const&, "
                  "and return a tensor or a standard container of tensors. Neither an argument nor the result can be "
                  "a struct.");
    if constexpr (kFits) {
      detail::TypedCallSite<F, Args...> site(function_, args...);
      site.outputs = outputs;
      detail::call_traced(cache_, site);
    }
  }

  /// How often the C++ function has been traced.
  int trace_count() const { return detail::trace_count(cache_); }

 private:
  std::shared_ptr<F> function_;
  std::shared_ptr<detail::TraceCache> cache_;
};

/// Wraps `f` so that its ops are traced into a graph, which is optimised and then run on each call. The C++ code of `f`
/// runs only during tracing, on symbolic tensors, so it cannot read their values.
///
/// Arguments and results may be tensors, variables, gradients, numbers, strings and shapes, or vectors, arrays, maps,
/// optionals, pairs and tuples of them. `f` may also return nothing.
///
/// The function is traced again when a tensor, variable, layer, metric or optimizer that it captured is replaced.
/// Captured plain numbers keep the values that they had during tracing, so pass those that change as arguments.
template <class F>
Function<F> function(F f, const FunctionOptions& options = {}) {
  return Function<F>(std::move(f), options);
}

/// Turns tracing off, or on again, for all functions of the process, so that a debugger can step through them.
void run_functions_eagerly(bool eagerly);

}  // namespace tapeflow
#pragma GCC visibility pop
