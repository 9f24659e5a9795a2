#include "lib/trace/mode_of_inputs.hpp"

#include "lib/graph/graph_impl.hpp"

namespace tapeflow {
namespace {

/// Listens in a graph, and passes each op on to the recorders that were started in eager mode.
class Relay final : public Recorder {
 public:
  bool tracks(const Tensor& tensor) const override {
    const ModeScope eager(nullptr);
    return any_tracks(tensor);
  }

  void record(const OpDef& op, ListOf<Input> inputs, ListOf<Attr> attrs, std::span<const Tensor> outputs) override {
    const ModeScope eager(nullptr);
    offer(nullptr, op, inputs, attrs, outputs);
  }
};

}  // namespace

std::shared_ptr<Tracer> graph_for_inputs(std::span<const Tensor> inputs) {
  if (this_context.tracer != nullptr) return this_context.tracer->shared_from_this();
  for (const Tensor& input : inputs) {
    if (!input.is_symbolic()) continue;
    graph_of(input).require_open();
    return symbol_of(input)->graph;
  }
  return nullptr;
}

ModeOfInputs::ModeOfInputs(std::span<const Tensor> inputs) : mode_(graph_for_inputs(inputs)) {
  if (!was_eager_ || this_context.tracer == nullptr) return;
  relay_ = std::make_shared<Relay>();
  relay_->start();
}

ModeOfInputs::~ModeOfInputs() {
  if (relay_ != nullptr) relay_->stop();
}

}  // namespace tapeflow
