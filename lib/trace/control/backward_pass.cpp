#include "lib/trace/control/backward_pass.hpp"

#include <algorithm>
#include <unordered_set>

#include "lib/dispatch/context.hpp"
#include "lib/ops/support/op.hpp"
#include "lib/ops/support/patterns.hpp"
#include "lib/trace/control/control.hpp"
#include "tape/sweep.hpp"
#include "tapeflow/array.hpp"

namespace tapeflow {
namespace {

/// Replays a function, and records it.
class ForwardReplay final : public Recorder {
 public:
  explicit ForwardReplay(const ForwardValues& forward) : forward_(forward) {}

  void record(const OpDef& op, ListOf<Input> inputs, ListOf<Attr> attrs, std::span<const Tensor> outputs) override {
    recording.record(op, inputs, attrs, outputs);
  }
  bool tracks(const Tensor& tensor) const override { return recording.tracks(tensor); }

  /// The tensor to feed. If its gradient is wanted, that is the source to ask the sweep for.
  Tensor feed(size_t position, const TensorSpec& spec, Want want) {
    const Tensor& given = forward_.feeds[position];
    if (!given.defined()) return watched_phantom(spec, want);
    if (want == Want::nothing) return given;

    // One tensor may be fed at two positions, so each gets a copy. The sweep keeps a mask only for the output of a
    // recorded op, so if a mask is wanted the original is watched, which makes the tape record the copy.
    if (want == Want::gradient_with_mask) recording.watch(given);
    Tensor source = impl(given).role == Role::value ? identity(given) : given;
    recording.watch(source);
    return source;
  }

  Tensors run_node(const NodeReplay& replay) {
    const Node& node = replay.node;
    const auto first_saved = forward_.saved.lower_bound({replay.index, 0});
    const bool is_saved = first_saved != forward_.saved.end() && first_saved->first.node == replay.index;
    const auto is_phantom = [&](const Tensor& input) { return phantoms_.contains(impl(input).id); };
    if (!is_saved && !node.has_effects && std::ranges::none_of(replay.inputs, is_phantom)) return replay.run_op();

    Tensors outputs;
    for (int output = 0; output < std::ssize(node.outputs); ++output) {
      if (node.outputs[output].role != Role::value) {
        outputs.push_back(replay.inputs[0]);  // An assignment to a RefVariable gives the variable again.
      } else if (forward_.saved.contains({replay.index, output})) {
        outputs.push_back(forward_.saved.at({replay.index, output}));
      } else {
        outputs.push_back(new_phantom(node.outputs[output].spec));
      }
    }
    if (!node.hidden) recording.record(*node.op, inputs_of(replay.inputs), node.attrs, outputs);
    return outputs;
  }

  Recording recording;

 private:
  Tensor new_phantom(const TensorSpec& spec) {
    Tensor phantom = phantom_tensor(spec);
    phantoms_.insert(impl(phantom).id);
    return phantom;
  }

  Tensor watched_phantom(const TensorSpec& spec, Want want) {
    Tensor phantom = new_phantom(spec);
    if (want == Want::nothing) return phantom;
    // As in `feed`, the source is the result of an identity, which is only recorded here.
    Tensor source = new_phantom(spec);
    recording.watch(phantom);
    recording.record(patterns::identity, {phantom}, {}, {&source, 1});
    return source;
  }

  const ForwardValues& forward_;
  std::unordered_set<uint64_t> phantoms_;  // By id. They stand for values that no gradient rule reads.
};

Cotangent cropped(Cotangent gradient, const Tensor& like) {
  if (like.shape().is_fully_defined()) return gradient;
  const std::vector<int64_t> corner(like.rank(), 0);
  for (Tensor* padded : {&gradient.values, &gradient.flags[kElements]}) {
    if (padded->defined()) *padded = slice(*padded, corner, dims_of(like));
  }
  return gradient;
}

}  // namespace

Want want_of(const RuleCall& call, int input) {
  if (!call.needs(input)) return Want::nothing;
  return call.can_use_mask(input) ? Want::gradient_with_mask : Want::gradient;
}

Tensor phantom_tensor(const TensorSpec& spec) {
  return current_graph() != nullptr ? execute(kPlaceholder, {}, {spec.dtype, spec.shape}) : empty_or_zeros(spec);
}

Cotangents backward_pass(const GraphFunction& function, const ForwardValues& forward, const Cotangents& upstream,
                         const std::vector<Want>& wanted, const Flags& is_padded, std::span<const PickedFeed> picked) {
  const auto replayed = std::make_shared<ForwardReplay>(forward);
  std::vector<PickedElements> elements(picked.begin(), picked.end());
  Tensors feeds;
  Tensors results;
  {
    const RecorderScope recording(*replayed);
    const std::vector<TensorSpec> specs = function.input_specs();
    for (size_t i = 0; i < specs.size(); ++i) feeds.push_back(replayed->feed(i, specs[i], wanted[i]));
    const auto run_node = [&](const NodeReplay& node) {
      Tensors outputs = replayed->run_node(node);
      for (PickedElements& of_feed : elements) of_feed.observe(node, outputs);
      return outputs;
    };
    results = replay(function.graph(), function.cut(), feeds, run_node);
  }

  Tensors targets;
  std::vector<Support> supports;
  SweepOptions options{.supports_of_sources = &supports, .release = true};
  for (size_t i = 0; i < results.size(); ++i) {
    if (!upstream[i].exists()) continue;
    const Cotangent seed = !is_padded.empty() && is_padded[i] ? cropped(upstream[i], results[i]) : upstream[i];
    targets.push_back(results[i]);
    options.seeds.push_back(seed.values);
    options.supports_of_seeds.push_back(seed.support());
  }

  // A variable that is fed at two positions has its whole gradient at the first.
  Flags is_source;
  std::unordered_set<uint64_t> seen;
  for (size_t i = 0; i < feeds.size(); ++i) {
    is_source.push_back(wanted[i] != Want::nothing && seen.insert(impl(feeds[i]).id).second);
  }
  for (const PickedFeed& feed : picked) is_source[feed.feed] = false;
  Tensors sources = selected(feeds, is_source);
  const size_t num_whole_feeds = sources.size();
  for (const PickedElements& of_feed : elements) sources = joined(std::move(sources), of_feed.slices());

  const Gradients gradients = sweep(replayed->recording, targets, sources, options);
  Cotangents found;
  for (size_t i = 0; i < num_whole_feeds; ++i) found.push_back(Cotangent::from(gradients[i], supports[i]));
  found = spread(found, is_source);

  size_t next = num_whole_feeds;
  for (size_t i = 0; i < picked.size(); ++i) {
    found[picked[i].feed] = elements[i].gradient(std::span(gradients).subspan(next), std::span(supports).subspan(next));
    next += elements[i].slices().size();
  }
  return found;
}

}  // namespace tapeflow
