// Formatting tensors as NumPy prints them.
#include <algorithm>
#include <cmath>
#include <ostream>

#include "lib/core/errors/fail.hpp"
#include "lib/core/tensor_impl.hpp"

namespace tapeflow {
namespace {

// NumPy's defaults. A tensor with more elements than the threshold shows only the ends of each axis.
constexpr int64_t kSummaryThreshold = 1000;
constexpr int64_t kEdgeItems = 3;
constexpr size_t kLineWidth = 75;

std::string element_text(const TensorImpl& tensor, int64_t at) {
  return visit_dtype(tensor.dtype, [&]<class T>() -> std::string {
    const T value = static_cast<const T*>(tensor.data)[at];
    if constexpr (std::floating_point<T>) {
      if (std::isnan(value)) return "nan";  // fmt would print "-nan" if the sign bit is set.
    }
    return fmt::format("{}", value);
  });
}

class Printer {
 public:
  explicit Printer(const TensorImpl& tensor) : tensor_(tensor) {}

  // The first pass finds the widest element, and the second pads all to it.
  std::string print() {
    write(0, 0);
    text_.clear();
    write(0, 0);
    return text_;
  }

 private:
  /// Writes the sub-array over the axes from `axis` on. `position` is its row-major index over the earlier axes.
  void write(int axis, int64_t position) {
    if (axis == tensor_.shape.rank()) {
      const std::string element = element_text(tensor_, position);
      width_ = std::max(width_, element.size());
      text_ += std::string(width_ - element.size(), ' ') + element;
      return;
    }

    const int64_t extent = tensor_.shape[axis];
    const bool shortened = tensor_.size > kSummaryThreshold && extent > 2 * kEdgeItems;
    text_ += '[';
    for (int64_t i = 0; i < extent; ++i) {
      if (i > 0) separate(axis);
      if (shortened && i == kEdgeItems) {
        text_ += "...";
        separate(axis);
        i = extent - kEdgeItems;
      }
      write(axis + 1, position * extent + i);
    }
    text_ += ']';
  }

  /// Writes what goes between two items of an axis: a space between elements, a line break between rows, a blank line
  /// between matrices, and so on.
  void separate(int axis) {
    const int inner_axes = tensor_.shape.rank() - 1 - axis;
    if (inner_axes == 0 && has_room_for_element()) {
      text_ += ' ';
      return;
    }
    text_.append(std::max(inner_axes, 1), '\n');
    text_.append(axis + 1, ' ');
  }

  /// Whether the current line can take a space, another element and all the closing brackets.
  bool has_room_for_element() const {
    const size_t last_break = text_.rfind('\n');
    const size_t line_start = last_break == std::string::npos ? 0 : last_break + 1;
    const size_t column = text_.size() - line_start;
    return column + 1 + width_ + tensor_.shape.rank() <= kLineWidth;
  }

  const TensorImpl& tensor_;
  std::string text_;
  size_t width_ = 0;
};

}  // namespace

std::string to_string(const Tensor& tensor) {
  if (!tensor.defined()) return "<empty handle>";
  if (tensor.is_symbolic()) return "<symbolic " + describe(tensor) + ">";
  return tensor.size() == 0 ? "[]" : Printer(impl(tensor)).print();
}

std::ostream& operator<<(std::ostream& out, const Tensor& tensor) { return out << to_string(tensor); }
std::ostream& operator<<(std::ostream& out, const Shape& shape) { return out << to_string(shape); }
std::ostream& operator<<(std::ostream& out, DType dtype) { return out << to_string(dtype); }

}  // namespace tapeflow
