#include "tape/sweep.hpp"

#include <algorithm>
#include <unordered_map>

#include "lib/dispatch/context.hpp"
#include "lib/dispatch/value_check.hpp"
#include "lib/ops/broadcast.hpp"
#include "lib/ops/gradient_sum.hpp"
#include "lib/ops/op.hpp"
#include "tape/rule_call.hpp"

namespace tapeflow {
namespace {

/// The terms of each slot's gradient so far.
class Sums {
 public:
  Sums(int slots, bool collect_terms) : dense_(slots), collect_terms_(collect_terms) {}

  void add(int slot, Gradient& term) {
    // Sparse terms wait too, because concatenating them one by one would take quadratic time.
    if (collect_terms_ || term.is_sparse()) return waiting_[slot].push_back(std::exchange(term, {}));
    Tensor& sum = dense_[slot];
    Tensor& addend = GradientAccess::dense(term);
    sum = sum.defined() ? std::move(sum) + std::move(addend) : std::move(addend);
  }

  Gradient take(int slot) {
    Gradient sum = std::move(dense_[slot]);
    if (waiting_.empty()) return sum;
    auto terms = waiting_.extract(slot);
    if (terms.empty()) return sum;
    if (sum.connected()) terms.mapped().push_back(std::move(sum));
    return sum_gradients(terms.mapped());
  }

 private:
  pool::Vector<Tensor> dense_;
  std::unordered_map<int, Gradients> waiting_;
  bool collect_terms_;
};

class Sweep {
 public:
  Sweep(const Recording& recording, const Tensors& sources, const SweepOptions& options)
      : recording_(recording),
        options_(options),
        end_(std::min(recording.size(), options.length)),
        is_source_(mark(sources)),
        is_stop_(mark(options.stops)),
        wanted_(is_source_),
        sums_(recording.num_slots(), options.collect_terms) {
    for (size_t i = 0; i < end_; ++i) {
      if (!leads_to_source(recording_[i])) continue;
      for (const RecordedTensor& output : recording_[i].outputs()) {
        if (is_tracked(output) && is_stop_[output.slot] == 0) wanted_[output.slot] = 1;
      }
    }
  }

  bool wants(int slot) const { return slot != SlotTable::kUntracked && wanted_[slot] != 0; }

  void seed(int slot, Gradient seed) { sums_.add(slot, seed); }

  void run() {
    for (size_t i = end_; i-- > 0;) {
      const Record record = recording_[i];
      const bool reached = leads_to_source(record) && take_upstream(record);
      if (reached) run_rules(record);
      if (options_.release) record.release();
      for (size_t input = 0; reached && input < record.num_inputs; ++input) {
        if (results_[input].connected()) sums_.add(record.inputs()[input].slot, results_[input]);
      }
    }
  }

  Gradient result(int slot) {
    if (slot == SlotTable::kUntracked) return {};
    const auto [entry, is_new] = finished_.try_emplace(slot);
    if (is_new) entry->second = sums_.take(slot);
    return entry->second;
  }

 private:
  static bool is_tracked(const RecordedTensor& tensor) { return tensor.slot != SlotTable::kUntracked; }

  pool::Vector<char> mark(const Tensors& tensors) const {
    pool::Vector<char> marks(recording_.num_slots());
    for (const Tensor& tensor : tensors) {
      if (recording_.tracks(tensor)) marks[recording_.slot_of(tensor)] = 1;
    }
    return marks;
  }

  bool leads_to_source(const Record& record) const {
    const auto inputs = record.inputs();
    return std::any_of(inputs.begin(), inputs.end(), [&](const RecordedTensor& input) { return wants(input.slot); });
  }

  // Says whether any gradient reached the record.
  bool take_upstream(const Record& record) {
    bool reached = false;
    upstream_.clear();
    for (const RecordedTensor& output : record.outputs()) {
      if (!is_tracked(output) || is_stop_[output.slot] != 0) {
        upstream_.emplace_back();
      } else {
        upstream_.push_back(is_source_[output.slot] != 0 ? result(output.slot) : sums_.take(output.slot));
      }
      reached = reached || upstream_.back().connected();
    }
    return reached;
  }

  void run_rules(const Record& record) {
    if (results_.size() < record.num_inputs) results_.resize(record.num_inputs);
    const std::span results(results_.data(), record.num_inputs);
    const RuleScope scope(*record.op);
    const OriginScope in_gradient = OriginScope::in_gradient_of(record.origin);
    RuleCall call(record, upstream_, wanted_.data(), results);
    if (options_.around) {
      const auto run_call = [&] { call.run(); };
      options_.around(record, run_call, results);
    } else {
      call.run();
    }
    upstream_.clear();  // A result that is the upstream itself can then be added to in place.
  }

  const Recording& recording_;
  const SweepOptions& options_;
  size_t end_;
  pool::Vector<char> is_source_;
  pool::Vector<char> is_stop_;
  pool::Vector<char> wanted_;  // Whether a source lies at or behind the slot.
  Sums sums_;
  std::unordered_map<int, Gradient> finished_;
  pool::Vector<Gradient> upstream_;
  pool::Vector<Gradient> results_;
};

}  // namespace

Tensors checked_seeds(const Tensors& targets, const Tensors& seeds) {
  if (seeds.empty()) return {};
  if (seeds.size() != targets.size()) fail("gradient: {} targets cannot take {} seeds", targets.size(), seeds.size());
  Tensors checked;
  for (size_t i = 0; i < seeds.size(); ++i) {
    if (seeds[i].dtype() != targets[i].dtype() || !seeds[i].shape().is_compatible_with(targets[i].shape())) {
      fail("gradient: the target {} cannot take the seed {}", describe(targets[i]), describe(seeds[i]));
    }
    checked.push_back(checked_when_run(seeds[i], dims_of(targets[i])));
  }
  return checked;
}

Gradients sweep(const Recording& recording, const Tensors& targets, const Tensors& sources,
                const SweepOptions& options) {
  // Slots are looked up first, because a recording tape gives out more as it sees this pass.
  const auto slots_of = [&](const Tensors& tensors) {
    pool::Vector<int> slots;
    slots.reserve(tensors.size());
    for (const Tensor& tensor : tensors) slots.push_back(recording.slot_of(tensor));
    return slots;
  };
  const auto target_slots = slots_of(targets);
  const auto source_slots = slots_of(sources);

  const BackwardScope backward;
  Sweep pass(recording, sources, options);
  for (size_t i = 0; i < targets.size(); ++i) {
    if (!pass.wants(target_slots[i])) continue;
    const bool given = !options.seeds.empty();
    pass.seed(target_slots[i], given ? options.seeds[i] : fill(dims_of(targets[i]), scalar(1, targets[i].dtype())));
  }
  pass.run();

  Gradients gradients;
  gradients.reserve(sources.size());
  for (size_t i = 0; i < sources.size(); ++i) {
    Gradient& gradient = gradients.emplace_back(pass.result(source_slots[i]));
    if (!gradient.connected() && options.unconnected == Unconnected::zero) {
      gradient = zeros(dims_of(sources[i]), sources[i].dtype());
    }
  }
  return gradients;
}

}  // namespace tapeflow
