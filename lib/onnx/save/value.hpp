// A tensor of the trace, and where its elements are in the file.
//
// ONNX wants images channels-first, and tapeflow has them channels-last. So a value may be stored with its axes in any
// order. Transposes and axes of extent 1 only change that order, and no node is written until an op needs another one.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tapeflow/tensor.hpp"

namespace tapeflow::onnx {
namespace schema {
class Graph;
class Node;
}  // namespace schema

namespace save {

/// For each axis in the file, the axis of the value that it is. An axis that is not listed has extent 1.
using Layout = std::vector<int>;

/// The entry of a Layout for an axis of extent 1 that is only in the file.
inline constexpr int kNoAxis = -1;

/// The axes from `begin` up to `end`, in order.
Layout axis_range(int begin, int end);
Layout plain_layout(int rank);
Layout concatenated(std::initializer_list<Layout> parts);
/// Where `axis` is in the layout, or kNoAxis.
int position_in(const Layout& layout, int axis);

/// A tensor in the file, which several values may view.
struct Stored {
  std::string name = {};                     // A constant has none until it is written.
  schema::Graph* graph = nullptr;            // Where it is defined.
  Tensor elements = {};                      // Of a constant or a variable.
  bool is_variable = false;                  // If so, it becomes an initializer.
  bool is_state = false;                     // Whether that variable is no weight.
  Layout order = {};                         // For each axis under `name`, that of `elements`. Filters are transposed.
  std::map<Layout, std::string> copies{};    // The arrangements that have been written.
  const schema::Node* lacks_bias = nullptr;  // Its Conv or Gemm node, if that could add a bias itself.
  std::vector<int64_t> known_entries = {};   // For a list of extents that was put together, with -1 for computed ones.
};

struct Value {
  DType dtype = float32;
  Shape shape = {};
  Layout layout = {};
  std::shared_ptr<Stored> stored = {};
  bool is_shared = false;  // Whether several ops read what is stored.

  int rank() const { return shape.rank(); }
  /// Its elements if it is a constant, or else an empty handle.
  Tensor known() const;
  /// Whether the file has that axis.
  bool stores(int axis) const { return position_in(layout, axis) != kNoAxis; }
  /// The order in which it is stored, with each of its axes and no other.
  Layout full_layout() const;

  /// These are views, which write nothing.
  Value transposed(const Layout& permutation) const;
  Value with_unit_axis(int axis) const;
  Value without_axis(int axis) const;
  /// With axes of extent 1 in front, as for broadcasting.
  Value with_rank(int wanted) const;
};

using Values = std::vector<Value>;

/// Of values that an op combines, the one of that rank whose layout the others should take.
const Value& leading_value(std::span<const Value> values, int rank);

}  // namespace save
}  // namespace tapeflow::onnx
