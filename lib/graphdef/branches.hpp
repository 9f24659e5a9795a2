// Switch and Merge, into which freezing turns a branch, and Assert, which is usually inside one.
//
// TensorFlow runs only the nodes on the side of a Switch that is taken. An imported graph runs both sides, so that
// their nodes can keep their names, and each tensor has a guard: a bool that says whether TensorFlow would have
// computed it. An empty handle stands for a guard that is always true.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tapeflow/graph/graph.hpp"

namespace tapeflow::graphdef {

/// An input of a node. It is a tensor or, since tensors hold no strings, the text of a string constant.
struct Value {
  Tensor tensor = {};
  std::shared_ptr<const std::string> text = {};
  Tensor guard = {};
};

/// The guard that holds where all of them do.
Tensor all_guards(const Tensors& guards);

/// The outputs of a Switch, for a false and for a true predicate. `guard` is that of the node.
std::vector<Value> switch_outputs(const std::vector<Value>& inputs, const Tensor& guard);

/// The outputs of a Merge: the input whose guard holds, and its index.
std::vector<Value> merge_outputs(const std::vector<Value>& inputs);

/// A node that throws if `guard` holds and the first input is false. The other inputs make up its message, with the
/// first `shown` elements of each.
Operation assertion(const std::vector<Value>& inputs, const Tensor& guard, int64_t shown);

}  // namespace tapeflow::graphdef
