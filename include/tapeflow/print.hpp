// Printing tensors and other values, in traced code too.
#pragma once

#include <iosfwd>
#include <memory>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "tapeflow/autodiff/gradient.hpp"
#include "tapeflow/detail/checks.hpp"
#include "tapeflow/tensor.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {
namespace detail {

namespace printing {

// These hide tapeflow's overloads, so that only those that belong to a type are found, by argument-dependent lookup.
struct Hidden;
void to_string(Hidden&);
void operator<<(Hidden&, Hidden&);

template <class T>
concept HasToString = requires(const T& item) { std::string(to_string(item)); };

// Members of the stream do not count: they would print a pointer or a lambda as an address or as 1.
template <class T>
concept HasStreamOperator = requires(std::ostream& out, const T& item) { operator<<(out, item); };

template <class T>
std::string text_of(const T& item) {
  return std::string(to_string(item));
}

template <class T>
void write_to(std::ostream& out, const void* item) {
  operator<<(out, *static_cast<const T*>(item));
}

}  // namespace printing

template <class T>
constexpr bool kIsVector = false;
template <class T>
constexpr bool kIsVector<std::vector<T>> = true;

// Whether PrintedLine::add takes a T. The cases are in the same order.
template <class T>
constexpr bool is_printable() {
  if constexpr (std::convertible_to<const T&, Tensor> || std::convertible_to<const T&, Gradient> ||
                std::convertible_to<const T&, std::string_view> || Number<T>) {
    return true;
  } else if constexpr (kIsOptional<T> || kIsVector<T>) {
    return is_printable<typename T::value_type>();
  } else if constexpr (printing::HasToString<T> || printing::HasStreamOperator<T>) {
    return true;
  } else if constexpr (Container<const T>) {
    return is_printable<std::remove_cvref_t<decltype(*std::declval<const T&>().begin())>>();
  } else if constexpr (TupleLike<T>) {
    return []<size_t... kItems>(std::index_sequence<kItems...>) {
      return (is_printable<std::remove_cvref_t<std::tuple_element_t<kItems, T>>>() && ...);
    }(std::make_index_sequence<std::tuple_size_v<T>>());
  } else {
    return false;
  }
}

// Collects the arguments of `print`. Tensors are formatted when the op runs, and everything else as it is added.
class PrintedLine {
 public:
  void add(const Tensor& tensor);
  void add(const Gradient& gradient);
  void add(std::string_view text);
  template <class T>
  void add(const T& item) {
    if constexpr (std::convertible_to<const T&, Tensor>) {
      add(Tensor(item));
    } else if constexpr (std::convertible_to<const T&, Gradient>) {
      add(Gradient(item));
    } else if constexpr (std::convertible_to<const T&, std::string_view>) {
      add(std::string_view(item));
    } else if constexpr (Number<T>) {
      add_number(item);
    } else if constexpr (kIsOptional<T>) {
      item ? add(*item) : add("<none>");
    } else if constexpr (kIsVector<T>) {
      for (const auto& element : item) add(element);
    } else if constexpr (printing::HasToString<T>) {
      add(printing::text_of(item));
    } else if constexpr (printing::HasStreamOperator<T>) {
      add_streamed(printing::write_to<T>, std::addressof(item));
    } else if constexpr (Container<const T>) {
      for (const auto& element : item) add(element);
    } else {
      std::apply([&](const auto&... elements) { (add(elements), ...); }, item);
    }
  }
  void print() const;

 private:
  template <Number T>
  void add_number(T number) {
    if constexpr (std::same_as<T, char>) {
      add(std::string_view(&number, 1));
    } else if constexpr (Element<T>) {
      add(to_string(Tensor::borrow(&number, {})));
    } else {
      add(std::to_string(number));
    }
  }
  // The stream is made in the library, so that no script has to compile <sstream>.
  void add_streamed(void (*write)(std::ostream& out, const void* item), const void* item);
  void separate();

  std::vector<std::string> texts_ = {""};  // The text before, between and after the tensors.
  Tensors tensors_;
  bool empty_ = true;
};

}  // namespace detail

/// Writes its arguments to standard output, on one line and separated by spaces. It takes tensors, variables,
/// gradients, numbers, strings, and any type that has a `to_string` or an `operator<<`, such as a Shape, a DType or a
/// GradientReport. It also takes containers, pairs, tuples and optionals of those, and writes their elements one after
/// another. An empty optional is written as `<none>`.
///
/// In a traced function, each call prints the values that the tensors have in that call. All other text is fixed during
/// tracing.
template <class... Items>
void print(const Items&... items) {
  constexpr bool kPrintable = (detail::is_printable<Items>() && ...);
  static_assert(kPrintable,
                "tf::print takes tensors, variables, gradients, numbers, strings, types with a to_string or an "
                "operator<<, and containers, pairs, tuples and optionals of them. For a struct, print its members. "
                "For a model, print its summary().");
  if constexpr (kPrintable) {
    detail::PrintedLine line;
    (line.add(items), ...);
    line.print();
  }
}

}  // namespace tapeflow
#pragma GCC visibility pop
