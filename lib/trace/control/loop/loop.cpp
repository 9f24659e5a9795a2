#include "lib/trace/control/loop/loop.hpp"

#include "lib/dispatch/hash.hpp"
#include "lib/graph/liveness.hpp"
#include "lib/ops/support/extents.hpp"

namespace tapeflow {

Loop::Loop(LoopForm form) : Control(Kind::loop), form_(std::move(form)) {
  specs_.push_back({int64, {}});
  const std::vector<TensorSpec> feeds = form_.body->input_specs();
  const std::vector<TensorSpec> fetches = form_.body->result_specs();
  for (size_t i = 0; i < fetches.size(); ++i) {
    const auto& [dtype, shape] = fetches[i];
    if (i < form_.num_carries) {
      specs_.push_back(feeds[i]);
    } else if (shape.rank() < Shape::kMaxRank) {
      specs_.push_back({dtype, joined({Shape{form_.length}, shape})});
    } else {
      fail("{}: a stack of outputs of shape {} would have more than {} axes", form_.caller, shape, Shape::kMaxRank);
    }
  }
}

int Loop::input_of_condition_feed(size_t feed) const {
  if (feed < form_.num_carries) return input_of_feed(feed);
  return input_of_feed(form_.body->num_inputs() + feed - form_.num_carries);
}

std::vector<FunctionPointer> Loop::functions() const {
  if (form_.condition == nullptr) return {form_.body};
  return {form_.body, form_.condition};
}

uint64_t Loop::settings_hash() const { return hash_with(form_.num_carries, form_.reverse ? 1 : 0); }

Flags Loop::needed_fetches(const Flags& used_outputs) const {
  Flags fetches(used_outputs.begin() + output_of_fetch(0), used_outputs.end());
  const Flags inputs = needed_inputs(used_outputs);
  for (size_t carry = 0; carry < form_.num_carries; ++carry) fetches[carry] = inputs[input_of_feed(carry)];
  return fetches;
}

Flags Loop::find_needed_inputs(const Flags& used_outputs) const {
  Flags needed(input_of_feed(form_.body->num_inputs()));
  needed[kCountInput] = true;
  for (size_t carry = 0; carry < form_.num_carries; ++carry) {
    needed[input_of_feed(carry)] = used_outputs[output_of_fetch(carry)];
  }
  if (form_.condition != nullptr) {
    const GraphCut& cut = form_.condition->cut();
    const Liveness liveness(form_.condition->graph(), cut);
    needed.resize(input_of_condition_feed(cut.feeds.size()));
    for (size_t feed = 0; feed < cut.feeds.size(); ++feed) {
      if (liveness.is_used(cut.feeds[feed])) needed[input_of_condition_feed(feed)] = true;
    }
  }

  // A carry that one iteration needs is a result that the one before must give, which may need further carries.
  Flags fetches(used_outputs.begin() + output_of_fetch(0), used_outputs.end());
  Flags needed_before;
  while (needed != needed_before) {
    needed_before = needed;
    for (size_t carry = 0; carry < form_.num_carries; ++carry) fetches[carry] = needed[input_of_feed(carry)];
    GraphCut cut = form_.body->cut();
    cut.fetches = selected(cut.fetches, fetches);
    const Liveness liveness(form_.body->graph(), cut);
    for (size_t feed = 0; feed < cut.feeds.size(); ++feed) {
      if (liveness.is_used(cut.feeds[feed])) needed[input_of_feed(feed)] = true;
    }
  }
  return needed;
}

void check_count_of_slices(std::string_view caller, int64_t count, int64_t slices) {
  if (slices != std::max<int64_t>(count, 0)) {
    fail("{}: the length is {}, but the sequences have {} slices", caller, count, slices);
  }
}

void check_carry(std::string_view caller, size_t position, const TensorSpec& kept, const TensorSpec& given) {
  if (given.dtype == kept.dtype && given.shape.is_compatible_with(kept.shape)) return;
  const std::string before = describe(kept.dtype, kept.shape);
  const std::string after = describe(given.dtype, given.shape);
  if (caller != "while_loop") {
    fail("{}: tensor {} of the carry must stay {}, but is {}", caller, position, before, after);
  }
  fail("while_loop: loop variable {} must stay {}, but is {}; an extent may change where shape_invariants has -1",
       position, before, after);
}

void check_carries(std::string_view caller, std::span<const TensorSpec> kept, std::span<const TensorSpec> given) {
  if (given.size() != kept.size()) {
    fail("{}: the body gave {} loop variables, not {}", caller, given.size(), kept.size());
  }
  for (size_t i = 0; i < kept.size(); ++i) check_carry(caller, i, kept[i], given[i]);
}

}  // namespace tapeflow
