// The members are copied into a program of their own, the body, in which every value is a matrix that is cut into rows
// or a vector that every block sees whole. The values that enter and leave the run become the body's arguments and
// results. row_block_kernel.cpp then runs the body on each block.
#include "lib/plan/passes/row_block_step.hpp"

#include <fmt/format.h>

#include <map>

#include "kernels/elementwise/loop.hpp"
#include "lib/dispatch/op_access.hpp"
#include "lib/plan/passes/passes.hpp"
#include "lib/plan/passes/row_block_kernel.hpp"
#include "lib/plan/passes/row_form.hpp"
#include "lib/plan/product_step.hpp"

namespace tapeflow {
namespace {

using Target = RowBlockWiring::Binding::Target;

// How many of a product's multiply-adds take as long as one streamed addition, which is the unit of cost.
constexpr int64_t kMultiplyAddsPerCost = 16;

int64_t cost_per_row(const Program& program, const Step& member, int64_t rows) {
  const int64_t outputs_per_row = program.size(member.outputs[0]) / rows;
  const std::optional<MatrixProduct> product = product_of(program, member);
  if (!product) return outputs_per_row * behaviour(*member.op).loops().cost;
  const int64_t multiply_adds = product->gemm.m * product->gemm.n * product->gemm.k;
  return multiply_adds / rows / kMultiplyAddsPerCost + outputs_per_row;
}

/// Appends a value to a list, and gives its position.
int append(std::vector<ValueId>& list, ValueId value) {
  list.push_back(value);
  return static_cast<int>(list.size() - 1);
}

/// Values of the whole program are called "outer" here, and those of the body "inner".
class RowBlockBuilder {
 public:
  RowBlockBuilder(const Program& program, const std::vector<Step>& members, const std::vector<int>& use_counts)
      : program_(program), members_(members), use_counts_(use_counts) {
    for (const Step& member : members) {
      for (const ValueId input : member.inputs) ++uses_by_members_[input];
    }
  }

  Step build() {
    for (const Step& member : members_) {
      const RowForm form = *row_form(program_, member);
      wiring_.rows = form.rows;
      wiring_.cost_per_row += cost_per_row(program_, member, form.rows);
      if (form.sums_rows) {
        add_summing_member(member);
      } else {
        add_rowwise_member(member, form);
      }
    }

    step_.op = members_.back().op;
    step_.provenance = members_.back().provenance;
    step_.label = fmt::format("RowBlocks({} steps)", members_.size());
    const auto program_for = [&](int64_t height) { return body_for(height); };
    step_.fused_kernel = std::make_shared<Kernel>(row_block_kernel(std::move(wiring_), program_for));
    return std::move(step_);
  }

 private:
  bool is_used_outside(ValueId outer) { return use_counts_[outer] > uses_by_members_[outer]; }
  size_t row_bytes(ValueId outer) const { return program_.bytes(outer) / wiring_.rows; }

  ValueId add_cut_value(ValueId outer) {
    const ValueId inner = body_.add_value(program_.dtype(outer), {wiring_.rows, program_.size(outer) / wiring_.rows});
    cut_values_[outer] = inner;
    return inner;
  }

  ValueId add_whole_value(ValueId outer) { return body_.add_value(program_.dtype(outer), {program_.size(outer)}); }

  void add_argument(ValueId inner, RowBlockWiring::Binding binding) {
    body_.arguments.push_back(inner);
    wiring_.arguments.push_back(binding);
  }

  void add_result(ValueId inner, RowBlockWiring::Binding binding) {
    body_.results.push_back(inner);
    wiring_.results.push_back(binding);
  }

  /// A block's rows of a value, which becomes an input of the step unless an earlier member computes or reads them.
  ValueId cut_input(ValueId outer) {
    if (cut_values_.contains(outer)) return cut_values_.at(outer);
    const ValueId inner = add_cut_value(outer);
    const int input = append(step_.inputs, outer);
    add_argument(inner, {.target = Target::input, .index = input, .row_bytes = row_bytes(outer)});
    return inner;
  }

  /// All of a value, which becomes an input of the step unless an earlier member reads all of it too.
  ValueId whole_input(ValueId outer) {
    if (whole_inputs_.contains(outer)) return whole_inputs_.at(outer);
    const ValueId inner = add_whole_value(outer);
    whole_inputs_[outer] = inner;
    const int input = append(step_.inputs, outer);
    add_argument(inner, {.target = Target::input, .index = input});
    return inner;
  }

  void add_rowwise_member(const Step& member, const RowForm& form) {
    Step step = member;
    for (size_t i = 0; i < member.inputs.size(); ++i) {
      step.inputs[i] = form.is_cut[i] ? cut_input(member.inputs[i]) : whole_input(member.inputs[i]);
    }

    const ValueId outer = member.outputs[0];
    const ValueId inner = add_cut_value(outer);
    step.outputs = {inner};
    if (is_used_outside(outer)) {
      const int output = append(step_.outputs, outer);
      add_result(inner, {.target = Target::output, .index = output, .row_bytes = row_bytes(outer)});
    }

    if (const std::optional<MatrixProduct> product = product_of(program_, member)) set_product(body_, step, *product);
    body_.steps.push_back(std::move(step));
  }

  /// In the body, the product takes the thread's partial sum as its addend and gives the new partial sum in its place.
  void add_summing_member(const Step& member) {
    const ValueId a = cut_input(member.inputs[0]);
    const ValueId b = cut_input(member.inputs[1]);

    const ValueId outer = member.outputs[0];
    const int sum = find_or_add_sum(member);
    sum_of_[outer] = sum;
    if (is_used_outside(outer)) wiring_.sums[sum].output = append(step_.outputs, outer);

    const ValueId sum_before = add_whole_value(outer);
    const ValueId sum_after = add_whole_value(outer);
    add_argument(sum_before, {.target = Target::partial_sum, .index = sum});
    add_result(sum_after, {.target = Target::partial_sum, .index = sum});

    Step step = member;
    step.inputs = {a, b, sum_before};
    step.outputs = {sum_after};
    set_product(body_, step, {.gemm = product_of(program_, member)->gemm, .has_addend = true});
    body_.steps.push_back(std::move(step));
  }

  /// A member whose addend is an earlier member's sum just adds to that sum.
  int find_or_add_sum(const Step& member) {
    const bool has_addend = member.inputs.size() > MatrixProduct::kNumFactors;
    const ValueId addend = has_addend ? member.inputs.back() : kNoValue;
    if (sum_of_.contains(addend)) return sum_of_.at(addend);

    RowBlockWiring::Sum sum{.dtype = program_.dtype(member.outputs[0]), .size = program_.size(member.outputs[0])};
    if (has_addend) sum.addend = append(step_.inputs, addend);
    wiring_.sums.push_back(sum);
    return static_cast<int>(wiring_.sums.size() - 1);
  }

  /// The body, which is built for all the rows, cut down to a block of `height` rows.
  Program body_for(int64_t height) const {
    Program block = body_;
    for (const auto& [outer, inner] : cut_values_) block.set_shape(inner, {height, body_.shape(inner)[1]});

    for (Step& step : block.steps) {
      if (step.product == nullptr) continue;
      MatrixProduct product = *step.product;
      if (product.gemm.transpose_a) {
        product.gemm.k = height;
      } else {
        product.gemm.m = height;
      }
      set_product(block, step, product);
    }
    run_pass(fuse_elementwise, block);
    return block;
  }

  const Program& program_;
  const std::vector<Step>& members_;
  const std::vector<int>& use_counts_;
  std::map<ValueId, int> uses_by_members_;

  // These are keyed by outer values. One value can be read both ways, as the x of matmul(x, x) is.
  std::map<ValueId, ValueId> cut_values_;
  std::map<ValueId, ValueId> whole_inputs_;
  std::map<ValueId, int> sum_of_;  // For the output of a summing member, an index into `wiring_.sums`.

  Program body_;
  RowBlockWiring wiring_;
  Step step_;
};

}  // namespace

Step row_block_step(const Program& program, const std::vector<Step>& members, const std::vector<int>& use_counts) {
  return RowBlockBuilder(program, members, use_counts).build();
}

}  // namespace tapeflow
