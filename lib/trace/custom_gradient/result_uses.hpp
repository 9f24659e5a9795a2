// Higher derivatives of a custom gradient whose backward function uses the function's results.
//
// The backward function captures a result as the forward function computed it, perhaps from plain C++ numbers, and so
// before it has passed through the op CustomGradient. When the backward function is itself differentiated, the
// derivative of that captured result has to be the custom one. The same goes for any captured tensor that was computed
// from a result. So such tensors are linked to the op's outputs instead.
#pragma once

#include <deque>
#include <unordered_map>
#include <vector>

#include "lib/dispatch/context.hpp"
#include "lib/trace/graph_function.hpp"

namespace tapeflow {

/// Logs the forward function's ops, because which tensors are its results is not known until it returns.
class ResultUses final : public Recorder {
 public:
  bool tracks(const Tensor& /*tensor*/) const override { return true; }
  void record(const OpDef& op, ListOf<Input> inputs, ListOf<Attr> attrs, std::span<const Tensor> outputs) override;

  /// For eager mode. Tells the tapes that the `results` are copies of CustomGradient's `outputs`, and then offers them
  /// again the logged ops that depend on the results.
  void reroute(const Tensors& results, const Tensors& outputs) const;

  /// For a graph. Returns the `captures`, with those that depend on the `results` computed again from the `outputs`.
  Tensors recompute(Tensors captures, const Tensors& results, std::span<const Tensor> outputs) const;

 private:
  struct LoggedOp {
    const OpDef* op = nullptr;  // Null once the entry is trimmed, which leaves only the ids.
    Tensors inputs = {};
    std::vector<Attr> attrs = {};
    Tensors outputs = {};
    std::vector<uint64_t> input_ids = {};  // Only those of differentiable tensors.
    std::vector<uint64_t> output_ids = {};
    size_t bytes = 0;  // The memory that the entry keeps alive.
  };
  /// A tensor of the forward function, and a tensor with the same values that derives from CustomGradient's output.
  struct Link {
    Tensor result;
    Tensor output;
  };
  using Links = std::unordered_map<uint64_t, Link>;  // By the id of the result.

  void trim_oldest_entries();
  bool is_own(const Tensor& tensor) const;
  Links link_results(const Tensors& results, std::span<const Tensor> outputs) const;
  std::vector<uint64_t> plain_tensors_behind(const Links& links) const;

  std::deque<LoggedOp> log_;
  size_t num_trimmed_ = 0;  // The trimmed entries are the oldest.
  size_t bytes_ = 0;
  uint64_t first_own_id_ = tensor_id_boundary();
};

}  // namespace tapeflow
