// The gradient of a Loop is a Loop that runs the other way. It slices the forward loop's sequences, saved stacks and
// upstream gradients, carries the gradients of the carries, and sums those of the captures.
#include <algorithm>

#include "lib/graph/liveness.hpp"
#include "lib/ops/support/batching.hpp"
#include "lib/ops/support/extents.hpp"
#include "lib/trace/control/backward_pass.hpp"
#include "lib/trace/control/loop/loop.hpp"
#include "lib/trace/control/loop/loop_builder.hpp"
#include "lib/trace/control/loop/refit.hpp"
#include "lib/trace/control/rows.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow {
namespace {

using Forms = std::vector<CotangentForm>;

/// What to ask of the body's feeds. A carry is wanted if, in some iteration, it depends on a wanted input.
std::vector<Want> wanted_feeds(const Loop& loop, const RuleCall& call) {
  const GraphFunction& body = *loop.form().body;
  std::vector<Want> wanted;
  Flags is_source;
  for (size_t feed = 0; feed < body.num_inputs(); ++feed) {
    wanted.push_back(want_of(call, Loop::input_of_feed(feed)));
    is_source.push_back(wanted.back() != Want::nothing);
  }

  Flags sources_before;
  while (is_source != sources_before) {
    sources_before = is_source;
    const std::set<Endpoint> reached = differentiable_from(body.graph(), body.cut(), is_source);
    for (size_t carry = 0; carry < loop.form().num_carries; ++carry) {
      if (reached.contains(body.cut().fetches[carry])) is_source[carry] = true;
      if (is_source[carry]) wanted[carry] = Want::gradient_with_mask;
    }
  }
  return wanted;
}

std::vector<PickedFeed> picked_captures(const Loop& loop, const RuleCall& call) {
  const GraphFunction& body = *loop.form().body;
  std::vector<PickedFeed> captures;
  for (size_t feed = loop.first_capture(); feed < body.num_inputs(); ++feed) {
    const int input = Loop::input_of_feed(feed);
    if (!call.needs(input)) continue;
    const auto picked = PickedFeed::find(body, loop.first_capture(), feed, call.input(input));
    if (picked) captures.push_back(*picked);
  }
  return captures;
}

/// The upstream gradient of a stack, as sequences to slice.
struct StackUpstream {
  StackUpstream(const RuleCall& call, int output) : whole(upstream_of(call, output)) {
    if (!whole.flags[kElements].defined()) return;
    // A mask with one flag for each iteration stays a scalar in the body, where it can pass through any op.
    const Tensor mask = call.upstream_support(output).mask.true_inside();
    const auto is_one = [](int64_t extent) { return extent == 1; };
    is_uniform = mask.rank() == whole.values.rank() && std::ranges::all_of(sub_shape(mask.shape(), 1), is_one);
    flags = is_uniform ? broadcast_to(reshape(mask, -1), dims_between(whole.values, 0, 1)) : whole.flags[kElements];
  }

  void append_sequences(Tensors& sequences) const {
    if (whole.exists()) sequences.push_back(whole.values);
    if (flags.defined()) sequences.push_back(flags);
  }

  /// The upstream gradient of one iteration's output. It reads the slices from `next`.
  Cotangent take_slice(const Tensor*& next) const {
    Cotangent slice = whole;
    if (whole.exists()) slice.values = *next++;
    slice.flags[kElements] = Tensor();
    if (flags.defined()) slice.flags[is_uniform ? kLive : kElements] = *next++;
    return slice;
  }

  Cotangent whole;
  Tensor flags;  // The sequence of masks, or an empty handle.
  bool is_uniform = false;
};

/// The backward pass of one iteration, traced. It takes the gradients of the carries that the iteration gave, then
/// those of the carries themselves that are `saved_as_carries`, and then a slice of each of the `sequences`. It gives
/// the gradient of each of the body's feeds, and then what the iteration before it saved as carries.
class BackwardIteration {
 public:
  BackwardIteration(const Loop& loop, const RuleCall& call)
      : loop_(loop),
        form_(loop.form()),
        call_(call),
        wanted_(wanted_feeds(loop, call)),
        picked_(picked_captures(loop, call)) {
    for (size_t feed = form_.num_carries; feed < loop.first_capture(); ++feed) sequences.push_back(input(feed));
    for (const SavedInLoop& saved : form_.saved) {
      sequences.push_back(call.output(Loop::output_of_fetch(saved.fetch)));
      if (saved.fetch_of_dims == SavedInLoop::kNotFlattened) continue;
      sequences.push_back(call.output(Loop::output_of_fetch(saved.fetch_of_dims)));
    }
    for (size_t fetch = form_.num_carries; fetch < form_.is_padded.size(); ++fetch) {
      stack_upstream_.emplace_back(call, Loop::output_of_fetch(fetch)).append_sequences(sequences);
    }
    for (size_t carry = 0; carry < form_.num_carries; ++carry) {
      const bool is_wanted = wanted_[carry] != Want::nothing;
      last_carries.push_back(is_wanted ? upstream_of(call, Loop::output_of_fetch(carry)) : Cotangent());
      carried_forms.push_back(last_carries.back().form());
    }

    // Tracing may show that a carry's gradient needs more flags than it was given, so trace until the forms stop
    // changing.
    Forms forms_before;
    while (traced_.function == nullptr || carried_forms != forms_before) {
      forms_before = carried_forms;
      traced_ = trace_body(parameter_specs(), [&](const Tensors& parameters) { return run(parameters); });
    }
  }

  /// Replays the trace. The gradients of the carries come in their `carried_forms`, and those of the slices are dense.
  Cotangents call(const Tensors& parameters, Tensors& earlier_carries) const {
    const Tensors results = traced_.function->call(joined(parameters, traced_.captures));
    Cotangents gradients;
    const Tensor* next = results.data();
    for (size_t feed = 0; feed < forms.size(); ++feed) {
      gradients.push_back(Cotangent::take(next, feed < form_.num_carries ? carried_forms[feed] : forms[feed]));
    }
    earlier_carries.assign(next, results.data() + results.size());
    return gradients;
  }

  /// The specs of the parameters that come before the slices.
  std::vector<TensorSpec> carried_specs() const {
    const std::vector<TensorSpec> feeds = form_.body->input_specs();
    std::vector<TensorSpec> specs;
    for (size_t carry = 0; carry < form_.num_carries; ++carry) {
      if (carried_forms[carry].exists) specs.push_back(feeds[carry]);
      for (int flag = 0; flag < kNumFlags; ++flag) {
        if (carried_forms[carry].has_flag[flag]) {
          specs.push_back({boolean, flag == kElements ? feeds[carry].shape : Shape()});
        }
      }
    }
    for (const SavedAsCarry& saved : form_.saved_as_carries) specs.push_back(feeds[saved.carry]);
    return specs;
  }

  /// Null unless the iteration gives the gradient of that feed as picked elements.
  const PickedFeed* picked(size_t feed) const {
    const auto found = std::ranges::find(picked_, feed, &PickedFeed::feed);
    return found == picked_.end() ? nullptr : &*found;
  }

  Tensors sequences;
  Cotangents last_carries;  // The upstream gradients of the loop's last carries.
  Forms carried_forms;      // They can hold those, and what every iteration gives for the carries.
  Forms forms;              // Of what an iteration gives for each feed.
  Flags rows_vary;          // For each feed, whether its gradient is sparse with an unknown number of rows.

 private:
  const Tensor& input(size_t feed) const { return call_.input(Loop::input_of_feed(feed)); }

  std::vector<TensorSpec> parameter_specs() const {
    std::vector<TensorSpec> specs = carried_specs();
    for (const Tensor& sequence : sequences) specs.push_back({sequence.dtype(), sub_shape(sequence.shape(), 1)});
    return specs;
  }

  ForwardValues take_forward_values(const Tensor*& next) const {
    const GraphFunction& body = *form_.body;
    ForwardValues forward{.feeds = Tensors(form_.num_carries), .saved = {}};
    for (const SavedAsCarry& saved : form_.saved_as_carries) forward.saved[saved.at] = *next++;
    for (size_t feed = form_.num_carries; feed < body.num_inputs(); ++feed) {
      forward.feeds.push_back(feed < loop_.first_capture() ? *next++ : input(feed));
    }
    for (const SavedInLoop& saved : form_.saved) {
      Tensor value = *next++;
      if (saved.fetch_of_dims != SavedInLoop::kNotFlattened) {
        value = refit(value, *next++, body.graph().output(saved.at).spec.shape);
      }
      if (const std::optional<int> carry = position_of_feed(body.cut().feeds, saved.at)) {
        forward.feeds[*carry] = value;
      } else {
        forward.saved[saved.at] = value;
      }
    }
    return forward;
  }

  Tensors run(const Tensors& parameters) {
    const Tensor* next = parameters.data();
    Cotangents upstream;
    for (const CotangentForm& form : carried_forms) upstream.push_back(Cotangent::take(next, form));
    const ForwardValues forward = take_forward_values(next);
    for (const StackUpstream& stack : stack_upstream_) upstream.push_back(stack.take_slice(next));
    Cotangents gradients = backward_pass(*form_.body, forward, upstream, wanted_, form_.is_padded, picked_);

    const std::vector<TensorSpec> specs = form_.body->input_specs();
    Tensors results;
    forms.clear();
    rows_vary.clear();
    for (size_t feed = 0; feed < gradients.size(); ++feed) {
      Cotangent& gradient = gradients[feed];
      CotangentForm form = gradient.form();
      if (feed < loop_.first_capture()) form.is_sparse = false;
      forms.push_back(form);
      rows_vary.push_back(form.is_sparse && !gradient.indices.shape().is_fully_defined());
      if (feed < form_.num_carries) {
        form = either(carried_forms[feed], form);
        carried_forms[feed] = form;
      }
      if (feed < loop_.first_capture()) {
        const Tensor& given = forward.feeds[feed];
        gradient = in_dense_form(gradient, form, given.defined() ? given : phantom_tensor(specs[feed]));
      }
      gradient.append_to(results);
    }
    for (const SavedAsCarry& saved : form_.saved_as_carries) results.push_back(forward.feeds[saved.carry]);
    return results;
  }

  const Loop& loop_;
  const LoopForm& form_;
  const RuleCall& call_;
  std::vector<Want> wanted_;
  std::vector<PickedFeed> picked_;
  std::vector<StackUpstream> stack_upstream_;
  TraceResult traced_;
};

/// Gathers the gradients that the iterations give for a sequence or a capture. A dense gradient of a capture is summed
/// in a carry. The gradients of slices, and the rows of sparse ones, are stacked. Flags are joined by OR in carries.
class GradientAccumulator {
 public:
  GradientAccumulator(const Tensor& input, const CotangentForm& form, bool is_sequence, bool rows_vary,
                      const PickedFeed* picked)
      : input_(input),
        form_(form),
        is_sequence_(is_sequence),
        rows_vary_(rows_vary),
        picked_(picked),
        carried_form_(form) {
    if (!is_stacked()) return;
    carried_form_ = {.has_flag = form.has_flag};
    carried_form_.has_flag[kElements] = false;
  }

  void append_first_carries(Tensors& carries) const {
    Cotangent start = in_dense_form({}, carried_form_, input_);
    if (is_stacked()) start.flags = flags_in_form({}, carried_form_, input_);
    start.append_to(carries);
  }

  /// Reads its carries from `next`, and appends the next ones and its outputs.
  void add(const Cotangent& term, const Tensor*& next, Tensors& carries, Tensors& outputs) const {
    Cotangent sum = Cotangent::take(next, carried_form_);
    if (sum.exists()) sum.values = sum.values + term.values;
    for (int flag = 0; flag < kNumFlags; ++flag) {
      if (sum.flags[flag].defined()) sum.flags[flag] = sum.flags[flag] | term.flags[flag];
    }
    sum.append_to(carries);

    if (form_.is_sparse) {
      FlaggedRows::of(term).append_to(outputs);
    } else if (is_stacked()) {
      outputs.push_back(term.values);
      if (stacks_mask()) {
        outputs.push_back(form_.has_flag[kElements] ? term.flags[kElements] : term.finest_scalar_flag());
      }
    }
  }

  void append_padding(Flags& is_padded) const {
    if (form_.is_sparse) {
      is_padded.insert(is_padded.end(), FlaggedRows::kNumTensors, true);
    } else if (is_stacked()) {
      is_padded.insert(is_padded.end(), stacks_mask() ? 2 : 1, false);
    }
  }

  /// The gradient of the input, from the loop's last carries and its stacks.
  Cotangent result(const Tensor*& next_carry, const Tensor*& next_stack) const {
    Cotangent total = Cotangent::take(next_carry, carried_form_);
    if (form_.is_sparse && picked_ != nullptr) {
      const FlaggedRows elements = FlaggedRows::take(next_stack);
      total.values = picked_->scattered(elements.values, elements.indices);
    } else if (form_.is_sparse) {
      const Cotangent rows = all_rows(FlaggedRows::take(next_stack));
      total.values = rows.values;
      total.indices = rows.indices;
    } else if (is_stacked()) {
      total.values = *next_stack++;
      if (stacks_mask()) total.flags[kElements] = *next_stack++;
      if (may_lack_extents()) {
        total.values = reshaped_like_input(total.values);
        if (form_.has_flag[kElements]) total.flags[kElements] = reshaped_like_input(total.flags[kElements]);
      }
      // One flag for each iteration must broadcast along the axes of a slice.
      Tensor& mask = total.flags[kElements];
      while (mask.defined() && mask.rank() < total.values.rank()) mask = expand_dims(mask, -1);
    }
    return total;
  }

 private:
  bool is_stacked() const { return form_.exists && (is_sequence_ || form_.is_sparse); }
  bool stacks_mask() const { return std::ranges::count(form_.has_flag, true) > 0; }

  /// A loop that does not iterate may find no shape for a slice, and then gives 0 for each unknown extent.
  bool may_lack_extents() const {
    return input_.shape().dim(0) == kUnknown && !sub_shape(input_.shape(), 1).is_fully_defined();
  }
  Tensor reshaped_like_input(const Tensor& stack) const {
    return with_known_shape(reshape(stack, dims_of(input_)), input_.shape());
  }

  Cotangent all_rows(const FlaggedRows& stacks) const {
    Shape rows = input_.shape();
    rows.set(0, -1);
    const FlaggedRows flat{.values = reshape(stacks.values, rows),
                           .indices = reshape(stacks.indices, -1),
                           .is_present = reshape(stacks.is_present, -1)};
    const bool all_are_present = !form_.has_flag[kConnected] && !rows_vary_;
    return all_are_present ? Cotangent{.values = flat.values, .indices = flat.indices} : present_rows(flat);
  }

  Tensor input_;
  CotangentForm form_;  // Of each term.
  bool is_sequence_;
  bool rows_vary_;  // Whether sparse terms may differ in their number of rows, so that their stacks hold padding.
  const PickedFeed* picked_;
  CotangentForm carried_form_;
};

class LoopGradient {
 public:
  LoopGradient(const Loop& loop, RuleCall& call) : form_(loop.form()), call_(call), iteration_(loop, call) {
    for (size_t feed = form_.num_carries; feed < iteration_.forms.size(); ++feed) {
      accumulators_.emplace_back(call.input(Loop::input_of_feed(feed)), iteration_.forms[feed],
                                 feed < loop.first_capture(), iteration_.rows_vary[feed], iteration_.picked(feed));
    }
  }

  void run() {
    const LoopResult result = run_loop(backward_loop());
    const Tensor* next_carry = result.carries.data();
    const Tensor* next_stack = result.stacks.data();
    for (size_t carry = 0; carry < form_.num_carries; ++carry) {
      const Cotangent gradient = Cotangent::take(next_carry, iteration_.carried_forms[carry]);
      set_gradient(call_, Loop::input_of_feed(carry), without_certain_flags(gradient, iteration_.forms[carry]));
    }
    next_carry += form_.saved_as_carries.size();
    for (size_t i = 0; i < accumulators_.size(); ++i) {
      const Cotangent gradient = accumulators_[i].result(next_carry, next_stack);
      set_gradient(call_, Loop::input_of_feed(form_.num_carries + i), connected_if_it_iterates(gradient));
    }
  }

 private:
  Tensor iterations() const {
    return form_.length != kUnknown ? scalar(form_.length, int64) : call_.output(Loop::kIterationsOutput);
  }

  LoopCall backward_loop() const {
    LoopCall loop{.caller = form_.caller,
                  .count = iterations(),
                  .sequences = iteration_.sequences,
                  .body = [this](const Tensors& parameters) { return run_body(parameters); },
                  .reverse = !form_.reverse};
    for (size_t carry = 0; carry < form_.num_carries; ++carry) {
      const Tensor& last = call_.output(Loop::output_of_fetch(carry));
      in_dense_form(iteration_.last_carries[carry], iteration_.carried_forms[carry], last).append_to(loop.carries);
    }
    for (const SavedAsCarry& saved : form_.saved_as_carries) {
      loop.carries.push_back(call_.output(Loop::output_of_fetch(saved.carry)));
    }
    for (const GradientAccumulator& accumulator : accumulators_) {
      accumulator.append_first_carries(loop.carries);
      accumulator.append_padding(loop.is_padded);
    }

    if (form_.carries_change_shape) {
      for (const TensorSpec& spec : iteration_.carried_specs()) loop.shape_invariants.push_back(spec.shape);
      for (size_t i = loop.shape_invariants.size(); i < loop.carries.size(); ++i) {
        loop.shape_invariants.push_back(loop.carries[i].shape());
      }
    }
    return loop;
  }

  /// The parameters are the carries of the backward iteration, then those of the accumulators, then the slices.
  Tensors run_body(const Tensors& parameters) const {
    const Tensor* next = parameters.data() + iteration_.carried_specs().size();
    const Tensors carried(parameters.data(), next);
    const Tensors arguments = joined(carried, std::span(parameters).last(iteration_.sequences.size()));
    Tensors earlier_carries;
    const Cotangents gradients = iteration_.call(arguments, earlier_carries);

    Tensors carries;
    Tensors outputs;
    for (size_t carry = 0; carry < form_.num_carries; ++carry) gradients[carry].append_to(carries);
    carries = joined(std::move(carries), earlier_carries);
    for (size_t i = 0; i < accumulators_.size(); ++i) {
      accumulators_[i].add(gradients[form_.num_carries + i], next, carries, outputs);
    }
    return joined(std::move(carries), outputs);
  }

  /// If the loop is known to run at least once, the gradient of an initial carry comes from an iteration, so it needs
  /// only the flags that an iteration produces.
  Cotangent without_certain_flags(Cotangent gradient, const CotangentForm& from_iteration) const {
    if (form_.length <= 0) return gradient;
    if (!from_iteration.exists) return {};
    for (int flag = 0; flag < kNumFlags; ++flag) {
      if (!from_iteration.has_flag[flag]) gradient.flags[flag] = Tensor();
    }
    return gradient;
  }

  /// If the loop runs zero times, its sequences and captures get no gradient, as in eager code.
  Cotangent connected_if_it_iterates(Cotangent gradient) const {
    if (form_.length == 0) return {};
    if (gradient.exists() && form_.length == kUnknown && !gradient.flags[kConnected].defined()) {
      gradient.flags[kConnected] = iterations() > 0;
    }
    return gradient;
  }

  const LoopForm& form_;
  RuleCall& call_;
  BackwardIteration iteration_;
  std::vector<GradientAccumulator> accumulators_;  // For each sequence and each capture of the body.
};

}  // namespace

void Loop::differentiate(RuleCall& call) const { LoopGradient(*this, call).run(); }

}  // namespace tapeflow
