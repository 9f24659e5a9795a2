// The rows of a batch mostly go through a network on their own. So a run of products and elementwise steps can be done
// for one block of rows after another: what passes between them stays in one core's cache, and threads meet only once.
#include <algorithm>
#include <map>

#include "lib/plan/passes/passes.hpp"
#include "lib/plan/passes/row_form.hpp"
#include "lib/plan/product.hpp"

namespace tapeflow {
namespace {

// Bounds how long the steps that wait for a run keep their inputs alive.
constexpr size_t kMostSteps = 256;

class RunFinder {
 public:
  explicit RunFinder(Program& program) : program_(program), uses_(DataFlow(program).uses) {}

  void run() {
    for (Step& step : std::exchange(program_.steps, {})) {
      const std::optional<RowForm> form = row_form(program_, step);
      const bool full = members_.size() + waiting_.size() >= kMostSteps;
      if (full || step.changes_state() || (form && !can_join(step, *form))) finish_run();
      if (form) {
        rows_ = form->rows;
        made_[step.outputs[0]] = form->sums_rows ? Made::as_sum : Made::by_row;
        members_.push_back(std::move(step));
      } else if (std::any_of(step.inputs.begin(), step.inputs.end(), [&](ValueId v) { return made_.contains(v); })) {
        for (const ValueId output : step.outputs) made_[output] = Made::afterwards;
        waiting_.push_back(std::move(step));
      } else {
        program_.steps.push_back(std::move(step));
      }
    }
    finish_run();
  }

 private:
  enum class Made { by_row, as_sum, afterwards };

  bool can_join(const Step& step, const RowForm& form) const {
    for (size_t i = 0; i < step.inputs.size(); ++i) {
      const auto made = made_.find(step.inputs[i]);
      if (made == made_.end() || (made->second == Made::by_row && form.by_row[i])) continue;
      const bool goes_on_summing =
          made->second == Made::as_sum && form.sums_rows && i == 2 && uses_[step.inputs[i]] == 1;
      if (!goes_on_summing) return false;
    }
    return form.rows == rows_;
  }

  void finish_run() {
    const auto is_product = [&](const Step& step) { return product_of(program_, step).has_value(); };
    if (std::count_if(members_.begin(), members_.end(), is_product) >= 2) {
      members_ = {row_block_step(program_, members_, uses_)};
    }
    for (std::vector<Step>* steps : {&members_, &waiting_}) {
      std::move(steps->begin(), steps->end(), std::back_inserter(program_.steps));
      steps->clear();
    }
    made_.clear();
  }

  Program& program_;
  std::vector<int> uses_;
  std::vector<Step> members_;
  std::vector<Step> waiting_;  // Other steps that depend on the run.
  std::map<ValueId, Made> made_;
  int64_t rows_ = 0;
};

}  // namespace

void block_rows(Program& program) { RunFinder(program).run(); }

}  // namespace tapeflow
