// Finds sequences ("runs") of products and elementwise steps that can be computed one block of rows at a time, and
// replaces each run by a single step.
//
// The rows of a batch mostly go through a network independently. Taken in blocks, the intermediate values stay in one
// core's cache, and the threads synchronise once for the whole run instead of once for each step.
#include <algorithm>
#include <iterator>
#include <map>
#include <utility>

#include "lib/plan/passes/passes.hpp"
#include "lib/plan/passes/row_block_step.hpp"
#include "lib/plan/passes/row_form.hpp"
#include "lib/plan/product_step.hpp"

namespace tapeflow {
namespace {

// The steps that are postponed until after a run keep their inputs alive meanwhile, so a run's length is bounded.
constexpr size_t kMostSteps = 256;
// A run with fewer products is left as it is.
constexpr int kLeastProducts = 2;

/// Goes through the steps in order. A step with a RowForm joins the open run. Any other step is postponed until after
/// the run if it depends on the run, and otherwise goes before it.
class RunFinder {
 public:
  explicit RunFinder(Program& program) : program_(program), use_counts_(ValueUses(program).count) {}

  void run() {
    std::vector<Step> old_steps = std::exchange(program_.steps, {});
    for (Step& step : old_steps) place(std::move(step));
    finish_run();
  }

 private:
  /// When the output of a step in the run (a member), or of a postponed step, can be read.
  enum class Ready {
    by_block,   // Each block computes its own rows of it.
    as_sum,     // It is a sum over all blocks, so inside the run it can only be added to.
    after_run,  // It is the output of a postponed step.
  };

  void place(Step&& step) {
    const std::optional<RowForm> form = row_form(program_, step);
    const bool is_full = members_.size() + postponed_.size() >= kMostSteps;
    if (is_full || step.changes_state() || (form && !can_join(step, *form))) finish_run();

    if (form) {
      rows_ = form->rows;
      ready_[step.outputs[0]] = form->sums_rows ? Ready::as_sum : Ready::by_block;
      members_.push_back(std::move(step));
    } else if (depends_on_run(step)) {
      for (const ValueId output : step.outputs) ready_[output] = Ready::after_run;
      postponed_.push_back(std::move(step));
    } else {
      program_.steps.push_back(std::move(step));
    }
  }

  bool depends_on_run(const Step& step) const {
    return std::ranges::any_of(step.inputs, [&](ValueId input) { return ready_.contains(input); });
  }

  bool can_join(const Step& step, const RowForm& form) const {
    for (int input = 0; input < std::ssize(step.inputs); ++input) {
      if (!is_ready_inside_run(step, form, input)) return false;
    }
    return form.rows == rows_;
  }

  bool is_ready_inside_run(const Step& step, const RowForm& form, int input) const {
    const ValueId value = step.inputs[input];
    if (!ready_.contains(value)) return true;  // It is computed before the run.
    const Ready ready = ready_.at(value);
    if (ready == Ready::by_block) return form.is_cut[input];
    const bool is_addend_of_sum = form.sums_rows && input == MatrixProduct::kNumFactors;
    return ready == Ready::as_sum && is_addend_of_sum && use_counts_[value] == 1;
  }

  void finish_run() {
    const auto is_product = [&](const Step& step) { return product_of(program_, step).has_value(); };
    if (std::ranges::count_if(members_, is_product) >= kLeastProducts) {
      program_.steps.push_back(row_block_step(program_, members_, use_counts_));
    } else {
      std::ranges::move(members_, std::back_inserter(program_.steps));
    }
    std::ranges::move(postponed_, std::back_inserter(program_.steps));

    members_.clear();
    postponed_.clear();
    ready_.clear();
  }

  Program& program_;
  std::vector<int> use_counts_;

  // The open run.
  std::vector<Step> members_;
  std::vector<Step> postponed_;
  std::map<ValueId, Ready> ready_;
  int64_t rows_ = 0;
};

}  // namespace

void block_rows(Program& program) {
  const auto is_product_of_rows = [&](const Step& step) {
    return product_of(program, step) && row_form(program, step);
  };
  if (std::ranges::count_if(program.steps, is_product_of_rows) >= kLeastProducts) RunFinder(program).run();
}

}  // namespace tapeflow
