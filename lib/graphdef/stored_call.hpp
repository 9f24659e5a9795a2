// The ops of TensorFlow that tapeflow lacks, and what their translations into tapeflow's ops are written with.
#pragma once

#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lib/core/errors/fail.hpp"
#include "lib/graphdef/axes.hpp"
#include "tapeflow/extend/registry.hpp"

namespace tapeflow::schema {
class Node;
}

namespace tapeflow::graphdef {

class ValueReader;

using Ints = std::vector<int64_t>;

/// A node of a file, with the tensors that its inputs have become. It notes which attributes are read.
class StoredCall {
 public:
  StoredCall(const schema::Node& node, Tensors inputs, ValueReader& reader, Tensor guard = {})
      : node_(node), inputs_(std::move(inputs)), reader_(reader), guard_(std::move(guard)) {}

  const std::string& op() const;
  const Tensors& inputs() const { return inputs_; }
  /// Whether the side of a Switch that the node is on is taken. It is an empty handle for a node that always runs.
  const Tensor& guard() const { return guard_; }
  const Tensor& input(size_t index) const;
  /// Like `input`, but throws unless the rank is from `least` to `most`.
  const Tensor& input_of_rank(size_t index, int least, int most) const;

  /// The values of an integer input. Throws unless the graph knows them.
  Ints ints(size_t index) const;
  /// The `count` elements of an integer input, which the graph need not know.
  Extents extents(size_t index, int64_t count) const;

  /// An attribute. Without a default, it throws if the node lacks it.
  template <class T>
  T attr(std::string_view name, const std::optional<T>& default_value = {}) const {
    const std::optional<Attr> stored = find(name, static_cast<AttrKind>(detail::kAttrKindOf<T>));
    if (stored) return stored->get<T>();
    if (!default_value) fail("{} needs the attribute {}", op(), name);
    return *default_value;
  }
  /// The attribute, or nothing if the node lacks it. A shape of unknown rank also gives nothing.
  std::optional<Attr> find(std::string_view name, AttrKind kind) const;
  /// TensorFlow's number for the dtype in an attribute, which tells the 16-bit floats from float32. 0 if there is none.
  int32_t type_code(std::string_view name) const;
  /// Those of the node's attributes that `execute_op` takes for `op`.
  Attrs attrs_for(const OpDef& op) const;

  /// Throws if the node has an attribute that was not read, other than one that only repeats its inputs' dtypes or
  /// number.
  void require_attrs_read() const;

 private:
  std::optional<Ints> known_ints(size_t index) const;

  const schema::Node& node_;
  Tensors inputs_;
  ValueReader& reader_;
  Tensor guard_;
  mutable std::set<std::string, std::less<>> read_;
};

/// How to compute one of TensorFlow's ops.
struct Translation {
  static constexpr int kAnyNumber = -1;

  std::string_view op;
  int num_inputs;
  TensorList (*translate)(const StoredCall&);
  /// For an op that tapeflow has too: whether this call is one that it cannot run as it is.
  bool (*is_needed)(const StoredCall&) = nullptr;
  /// The name of the second output, by which the nodes of a function refer to it.
  std::string_view second_output = {};
};

std::span<const Translation> array_translations();
std::span<const Translation> image_translations();
std::span<const Translation> math_translations();

/// Null if the op has none.
const Translation* find_translation(std::string_view op);

/// The registered op of that name, or else the op that TensorFlow has replaced it with. Null if there is neither.
const OpDef* find_equivalent(std::string_view op);

/// Runs an op of one output by name.
inline Tensor run_op(std::string_view name, const Tensors& inputs, const Attrs& attrs = {}) {
  return execute_op(name, inputs, attrs)[0];
}

}  // namespace tapeflow::graphdef
