// Printing tensors, also from a graph as it runs.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tapeflow/autodiff/gradient.hpp"
#include "tapeflow/tensor.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {
namespace detail {

// Collects the arguments of `print`. Tensors are formatted when the op runs, and everything else as it is added.
class PrintedLine {
 public:
  void add(const Tensor& tensor);
  void add(const Gradient& gradient);
  void add(std::string_view text);
  void add(const Shape& shape) { add(to_string(shape)); }
  void add(DType dtype) { add(to_string(dtype)); }
  template <Number T>
  void add(T number) {
    if constexpr (std::same_as<T, char>) {
      add(std::string_view(&number, 1));
    } else if constexpr (Element<T>) {
      add(to_string(Tensor::borrow(&number, {})));
    } else {
      add(std::to_string(number));
    }
  }
  template <class Item>
  void add(const std::vector<Item>& items) {
    for (const Item& item : items) add(item);
  }
  void print() const;

 private:
  void separate();

  std::vector<std::string> texts_ = {""};  // The text before, between and after the tensors.
  Tensors tensors_;
  bool empty_ = true;
};

}  // namespace detail

/// Writes tensors, variables, gradients, shapes, dtypes, numbers, strings and vectors of them to standard output,
/// on one line and separated by spaces. In a traced function it prints the values of each call.
template <class... Items>
void print(const Items&... items) {
  detail::PrintedLine line;
  (line.add(items), ...);
  line.print();
}

}  // namespace tapeflow
#pragma GCC visibility pop
