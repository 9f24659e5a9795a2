// Writing a trace as ONNX nodes, step by step.
#pragma once

#include <map>
#include <set>
#include <string>

#include "lib/onnx/save/call.hpp"
#include "lib/trace/flat_trace.hpp"

namespace tapeflow::onnx::save {

class Translator {
 public:
  /// `variable_names` are by the variables' ids. Any other variable has its own name.
  Translator(Writer& out, std::map<uint64_t, std::string> variable_names);

  Writer& out() const { return out_; }

  /// Writes the trace of a whole model, and gives its results. Throws an Error that lists what cannot be written.
  Values write_model(const FlatTrace& trace, const Values& arguments);
  Values write_formula(const Values& arguments, const Formula& formula);

 private:
  /// A trace that is being written, and what has become of its values.
  struct Frame {
    const FlatTrace& trace;
    Values values;
    std::set<FlatTrace::Id> fresh_keys;
    std::set<FlatTrace::Id> draws_for_dropout;

    Values at(const std::vector<FlatTrace::Id>& ids) const;
    void set(const std::vector<FlatTrace::Id>& ids, const Values& given);
    /// Values with only the dtypes and the shapes.
    Values specs(const std::vector<FlatTrace::Id>& ids) const;
  };

  /// Returns what a loop stacks in place of the output at a position among its stacks.
  using Stacking = std::function<Value(size_t position, const Value& output)>;

  Value variable_value(const FlatTrace::Value& source);
  Values write_trace(const FlatTrace& trace, const Values& arguments);
  Values write_block(Frame& frame, const FlatTrace::Block& block, const Values& arguments);
  Values write_op(const Frame& frame, const FlatTrace::Step& step);
  void admit_draw(const Frame& frame, const FlatTrace::Step& draw);
  Values write_call(const Call& call);
  Values write_branch(Frame& frame, const FlatTrace::Step& step);
  Values write_loop(Frame& frame, const FlatTrace::Step& step);
  Values write_pass(Frame& frame, const FlatTrace::Step& step, const Stacking& stacking);
  Values write_loop_body(Frame& frame, const FlatTrace::Step& step, bool counts_iterations, const Stacking& stacking);
  Values declared(const Names& names, Values specs);

  Writer& out_;
  std::map<uint64_t, std::string> variable_names_;
  std::map<uint64_t, Value> variables_;
  std::vector<std::string_view> open_ops_;  // The op that is being written, after those whose formulas led to it.
  std::set<std::string> refused_;
  std::string graph_of_draws_;
  bool is_in_repeated_loop_ = false;  // Whether a loop that runs twice is being written.
};

}  // namespace tapeflow::onnx::save
