#include "tape/sweep.hpp"

#include <algorithm>
#include <optional>

#include "lib/dispatch/context.hpp"
#include "lib/dispatch/value_check.hpp"
#include "lib/ops/array/broadcast.hpp"
#include "lib/ops/array/gather.hpp"
#include "lib/ops/support/op.hpp"
#include "lib/ops/support/patterns.hpp"
#include "tape/excerpt.hpp"
#include "tape/rule_call.hpp"
#include "tape/selections.hpp"
#include "tape/sums.hpp"

namespace tapeflow {
namespace {

using Slots = pool::Vector<int>;

/// Goes through the records from last to first. For each, it takes the summed gradients of the outputs, runs the
/// gradient rules, and adds their results to the sums of the inputs.
class Sweep {
 public:
  Sweep(const Recording& recording, const Slots& sources, const Slots& stops, const SweepOptions& options)
      : recording_(recording),
        options_(options),
        end_(recording.size()),
        source_numbers_(recording.num_slots(), kNoSource),
        is_stop_(mark(stops)),
        wanted_(mark(sources)),
        sums_(recording.num_slots(), options.collect_terms),
        finished_(sources.size()) {
    for (int number = 0; number < std::ssize(sources); ++number) {
      if (sources[number] != SlotTable::kUntracked) source_numbers_[sources[number]] = number;
    }
    const int num_selections = mark_wanted_slots();
    if (num_selections >= Selections::kLeastCount) {
      Slots ends = sources;
      ends.insert(ends.end(), stops.begin(), stops.end());
      selections_.emplace(recording, mark(ends), wanted_);
    }
  }

  bool wants(int slot) const { return slot != SlotTable::kUntracked && wanted_[slot] != 0; }

  void seed(int slot, Gradient seed) { sums_.add(slot, seed); }
  void seed(int slot, Gradient seed, Support support) { sums_.add(slot, seed, std::move(support)); }

  void run() {
    for (size_t remaining = end_; remaining > 0; --remaining) {
      const Record record = recording_[remaining - 1];  // A copy, since the recording may grow meanwhile.
      const bool is_needed = leads_to_source(record);
      if (is_needed && is_plain(record)) {
        pass_back_plain(record);
      } else if (is_needed && take_upstream(record)) {
        pass_back(record);
      } else if (options_.release) {
        record.release();
      }
    }
  }

  /// The gradient of a source, after `run`.
  Gradient result(int slot) {
    if (slot == SlotTable::kUntracked) return {};
    Finished& finished = finish(slot);
    return finished.support.is_full() ? finished.gradient : finished.support.finish(finished.gradient);
  }

  /// The same without a condition, and with its support.
  Gradient result(int slot, Support& support) {
    if (slot == SlotTable::kUntracked) return {};
    support = finish(slot).support;
    return finish(slot).gradient;
  }

 private:
  /// The complete gradient of a source. If the source is the output of a record, this is also that record's upstream.
  struct Finished {
    Gradient gradient;
    Support support;
  };

  static constexpr int kNoSource = -1;

  static bool is_tracked(const RecordedTensor& tensor) { return tensor.slot != SlotTable::kUntracked; }

  /// For each slot of the recording, whether it is one of `slots`.
  pool::Vector<char> mark(const Slots& slots) const {
    pool::Vector<char> marks(recording_.num_slots());
    for (const int slot : slots) {
      if (slot != SlotTable::kUntracked) marks[slot] = 1;
    }
    return marks;
  }

  /// Extends `wanted_` from the sources to all that depends on them. Gives the number of slicing ops on the way.
  int mark_wanted_slots() {
    int num_selections = 0;
    for (size_t i = 0; i < end_; ++i) {
      const Record record = recording_[i];
      if (!leads_to_source(record)) continue;
      if (record.op->has(Trait::selects)) ++num_selections;
      for (const RecordedTensor& output : record.outputs()) {
        if (is_tracked(output) && is_stop_[output.slot] == 0) wanted_[output.slot] = 1;
      }
    }
    return num_selections;
  }

  bool leads_to_source(const Record& record) const {
    // A plain loop: std::any_of is unrolled for long ranges, which costs more for one or two inputs.
    for (const RecordedTensor& input : record.inputs()) {
      if (wants(input.slot)) return true;
    }
    return false;
  }

  /// Completes a source's gradient on the first call, after which no term may be added to it.
  Finished& finish(int slot) {
    std::optional<Finished>& finished = finished_[source_numbers_[slot]];
    if (finished) return *finished;
    if (selections_) selections_->flush(slot, sums_);
    finished.emplace();
    finished->gradient = sums_.take(slot);
    if (sums_.has_supports()) {
      finished->support = sums_.take_support(slot);
      finished->support.zero_outside(finished->gradient);
    }
    return *finished;
  }

  /// Whether the record has one output, which is neither a source nor a stop, and none of the special cases below
  /// applies. That holds for most records, and on scalars the general code would take as long as their rules do.
  bool is_plain(const Record& record) const {
    if (record.num_outputs != 1 || selections_ || options_.around || !sums_.are_plain()) return false;
    const int slot = record.outputs()[0].slot;
    if (slot == SlotTable::kUntracked || is_stop_[slot] != 0 || source_numbers_[slot] != kNoSource) return false;
    return !may_make_support(record);
  }

  static bool may_make_support(const Record& record) {
    return record.op == &patterns::select || may_run_function(*record.op);
  }

  [[gnu::flatten]] void pass_back_plain(const Record& record) {
    if (results_.size() < record.num_inputs) results_.resize(record.num_inputs);
    const std::span results(results_.data(), record.num_inputs);
    if (Gradient upstream = sums_.take(record.outputs()[0].slot); upstream.connected()) {
      const RuleScope scope(*record.op);
      const OriginScope in_gradient = OriginScope::in_gradient_of(record.origin);
      RuleCall(record, {&upstream, 1}, wanted_.data(), results, /*masks=*/nullptr).run();
    }
    add_results(record, results);
  }

  /// Comes after the upstream gradients have been dropped, so that a result which is one of them can be added to in
  /// place.
  void add_results(const Record& record, std::span<Gradient> results) {
    if (options_.release) record.release();
    for (size_t input = 0; input < results.size(); ++input) {
      if (results[input].connected()) sums_.add(record.inputs()[input].slot, results[input]);
    }
  }

  /// Moves the gradients of the record's outputs to `upstream_` and `supports_`. Returns whether any is connected.
  bool take_upstream(const Record& record) {
    bool reached = false;
    upstream_.clear();
    supports_.clear();
    for (const RecordedTensor& output : record.outputs()) {
      if (!is_tracked(output) || is_stop_[output.slot] != 0) {
        upstream_.emplace_back();
      } else if (source_numbers_[output.slot] != kNoSource) {
        const Finished& finished = finish(output.slot);
        upstream_.push_back(finished.gradient);
        keep_support(record, finished.support);
      } else {
        if (selections_) selections_->flush(output.slot, sums_);
        upstream_.push_back(sums_.take(output.slot));
        if (sums_.has_supports()) keep_support(record, sums_.take_support(output.slot));
      }
      reached = reached || upstream_.back().connected();
    }
    return reached;
  }

  /// Notes the support of the gradient that was appended to `upstream_` last.
  void keep_support(const Record& record, Support support) {
    if (support.is_full()) return;
    supports_.resize(record.num_outputs);
    supports_[upstream_.size() - 1] = std::move(support);
  }

  /// Runs the record's rules on `upstream_`, and adds the results to the sums of its inputs.
  void pass_back(const Record& record) {
    if (results_.size() < record.num_inputs) results_.resize(record.num_inputs);
    const std::span results(results_.data(), record.num_inputs);
    if (selections_ && selections_->covers(record) && defer_selection(record, results)) return;
    if (may_make_support(record) || !supports_.empty()) {
      pass_back_masked(record, results);
      return;
    }

    run_rules(record, results, /*masks=*/nullptr);
    add_results(record, results);
  }

  void pass_back_masked(const Record& record, std::span<Gradient> results) {
    supports_.resize(record.num_outputs);
    MaskedRule masks(recording_, record, upstream_, supports_);
    run_rules(record, results, &masks);
    for (int input = 0; input < std::ssize(results); ++input) {
      if (!results[input].connected()) continue;
      Support support = masks.support_of(input, results[input]);
      sums_.add(record.inputs()[input].slot, results[input], std::move(support));
    }
    if (options_.release) record.release();
  }

  /// Hands the gradient of a slice to `selections_` instead of running its rule. Returns false, having done nothing,
  /// for a gather of rows, whose gradient must stay sparse.
  bool defer_selection(const Record& record, std::span<Gradient> results) {
    const RuleCall call(record, upstream_, wanted_.data(), results, /*masks=*/nullptr);
    if (!selections_ || has_sparse_gradient(call)) return false;
    supports_.resize(1);
    supports_[0].zero_outside(upstream_[0]);
    selections_->add(record, call.upstream(0), supports_[0].connected, sums_);
    if (options_.release) record.release();
    return true;
  }

  void run_rules(const Record& record, std::span<Gradient> results, MaskedRule* masks) {
    const RuleScope scope(*record.op);
    const OriginScope in_gradient = OriginScope::in_gradient_of(record.origin);
    RuleCall call(record, upstream_, wanted_.data(), results, masks);
    if (options_.around) {
      const auto run_call = [&] { call.run(); };
      options_.around(record, run_call, results);
    } else {
      call.run();
    }
    upstream_.clear();
  }

  const Recording& recording_;
  const SweepOptions& options_;
  size_t end_;                        // The number of records at the start. A persistent tape records the sweep too.
  pool::Vector<int> source_numbers_;  // For each slot, its position among the sources, or kNoSource.
  pool::Vector<char> is_stop_;        // For each slot.
  pool::Vector<char> wanted_;         // For each slot, whether it is a source or depends on one.
  Sums sums_;
  std::optional<Selections> selections_;
  pool::Vector<std::optional<Finished>> finished_;  // For each source.

  // These are for the record at hand, and are members only so that their memory is reused.
  pool::Vector<Gradient> upstream_;  // For each output.
  pool::Vector<Support> supports_;   // For each output, or empty if all are full.
  pool::Vector<Gradient> results_;   // For each input.
};

Slots slots_of(const Recording& recording, const Tensors& tensors) {
  Slots slots;
  slots.reserve(tensors.size());
  for (const Tensor& tensor : tensors) slots.push_back(recording.slot_of(tensor));
  return slots;
}

Tensor default_seed(const Tensor& target) { return fill(dims_of(target), scalar(1, target.dtype())); }

void renumber_for(const Recording& excerpt, Slots& slots) {
  for (int& slot : slots) {
    if (slot != SlotTable::kUntracked) slot = excerpt.slot_of(slot);
  }
}

}  // namespace

Tensors checked_seeds(const Tensors& targets, const Tensors& seeds) {
  if (seeds.empty()) return {};
  if (seeds.size() != targets.size()) fail("gradient: {} targets cannot take {} seeds", targets.size(), seeds.size());
  Tensors checked;
  for (size_t i = 0; i < seeds.size(); ++i) {
    if (seeds[i].dtype() != targets[i].dtype() || !seeds[i].shape().is_compatible_with(targets[i].shape())) {
      fail("gradient: the target {} cannot take the seed {}", describe(targets[i]), describe(seeds[i]));
    }
    checked.push_back(require_shape_at_run_time(seeds[i], dims_of(targets[i])));
  }
  return checked;
}

Gradients sweep(const Recording& recording, const Tensors& targets, const Tensors& sources,
                const SweepOptions& options) {
  // Slots are looked up first, because a tape that is still recording assigns more of them during the sweep.
  Slots target_slots = slots_of(recording, targets);
  Slots source_slots = slots_of(recording, sources);
  Slots stop_slots = slots_of(recording, options.stops);

  // A recording that is swept only once gains nothing from an excerpt.
  const auto excerpt = options.release ? nullptr : excerpt_between(recording, source_slots, target_slots);
  if (excerpt != nullptr) {
    for (Slots* slots : {&target_slots, &source_slots, &stop_slots}) renumber_for(*excerpt, *slots);
  }

  const BackwardScope backward;
  Sweep backward_pass(excerpt != nullptr ? *excerpt : recording, source_slots, stop_slots, options);
  for (size_t i = 0; i < targets.size(); ++i) {
    if (!backward_pass.wants(target_slots[i])) continue;
    Tensor seed = options.seeds.empty() ? default_seed(targets[i]) : options.seeds[i];
    if (options.supports_of_seeds.empty()) {
      backward_pass.seed(target_slots[i], std::move(seed));
    } else {
      backward_pass.seed(target_slots[i], std::move(seed), options.supports_of_seeds[i]);
    }
  }
  backward_pass.run();

  Gradients gradients;
  gradients.reserve(sources.size());
  for (size_t i = 0; i < sources.size(); ++i) {
    if (options.supports_of_sources != nullptr) {
      gradients.push_back(backward_pass.result(source_slots[i], options.supports_of_sources->emplace_back()));
      continue;
    }
    Gradient& gradient = gradients.emplace_back(backward_pass.result(source_slots[i]));
    if (options.unconnected != Unconnected::zero) continue;
    if (!gradient.connected()) gradient = zeros(dims_of(sources[i]), sources[i].dtype());
    GradientAccess::condition(gradient) = Tensor();  // In the runs where it is not connected, it holds zeros already.
  }
  return gradients;
}

}  // namespace tapeflow
