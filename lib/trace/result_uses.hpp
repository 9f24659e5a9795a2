// Higher derivatives of a custom gradient whose backward function uses the function's results.
//
// The backward function captured the results as the function's own ops made them, perhaps from plain numbers. Their
// derivative, and that of anything which the function computed from them, has to be the custom one.
#pragma once

#include <deque>
#include <unordered_map>
#include <vector>

#include "lib/dispatch/context.hpp"
#include "lib/trace/graph_function.hpp"

namespace tapeflow {

/// Logs a function's ops, since it is not known until the end which tensors are its results.
class ResultUses final : public Recorder {
 public:
  bool tracks(const Tensor& /*tensor*/) const override { return true; }
  void record(const OpDef& op, ListOf<Input> inputs, ListOf<Attr> attrs, std::span<const Tensor> outputs) override;

  /// In eager mode: tells the tapes that the `results` come from the custom op's `outputs`, and then repeats to them
  /// the ops that depend on the results.
  void reroute(const Tensors& results, const Tensors& outputs) const;

  /// In a graph: the `captures`, computed again from `outputs` where they depend on the `results`.
  Tensors recompute(Tensors captures, const Tensors& results, std::span<const Tensor> outputs) const;

 private:
  struct LoggedOp {
    const OpDef* op;  // Null once it has let go of its tensors.
    Tensors inputs;
    std::vector<Attr> attrs;
    Tensors outputs;
    std::vector<uint64_t> input_ids;  // Of the floating ones.
    std::vector<uint64_t> output_ids;
    size_t bytes;
  };
  /// A tensor of the function, and the same values as they follow from the custom op's output.
  struct Link {
    Tensor result;
    Tensor output;
  };
  using Links = std::unordered_map<uint64_t, Link>;  // By the id of the result.

  bool is_own(const Tensor& tensor) const;
  Links link_results(const Tensors& results, std::span<const Tensor> outputs) const;
  std::vector<uint64_t> plain_tensors_behind(const Links& links) const;

  std::deque<LoggedOp> log_;
  size_t first_whole_ = 0;  // The ops before it have let go of their tensors.
  size_t bytes_ = 0;
  uint64_t first_own_id_ = tensor_id_boundary();
};

}  // namespace tapeflow
