// Checking a run's feeds, fetches and targets, and running the cached plan for them.
#include "tapeflow/graph/session.hpp"

#include <set>

#include "lib/core/errors/fail.hpp"
#include "lib/ops/state/host_state.hpp"
#include "lib/plan/plan_cache.hpp"

namespace tapeflow {
namespace {

Endpoint endpoint_in(const GraphImpl& graph, const Tensor& tensor, std::string_view what) {
  if (const auto at = graph.find(tensor)) return *at;
  fail("Session: the {} {} is not a tensor of this session's graph", what,
       tensor.is_symbolic() ? tensor.name() : describe(tensor));
}

Tensor checked_feed(const GraphImpl& graph, Endpoint at, const Tensor& given) {
  if (given.is_symbolic() && !graph_of(given).is_user_graph()) fail("Session: it cannot be fed a tensor of a trace");
  // Under graph.as_default(), even `tf::ones({2})` is symbolic.
  const Tensor value = given.is_symbolic() ? graph_of(given).evaluate(given) : given;

  const NodeOutput& output = graph.output(at);
  const std::string_view name = graph.node(at.node).name;
  if (output.role != Role::value) fail("Session: {} is a variable, which is assigned rather than fed", name);
  if (graph.is_specialized(at.node)) {
    fail("Session: cannot feed {}: a gradient, branch or loop was built for its value; make it a placeholder", name);
  }
  if (value.dtype() != output.spec.dtype || !output.spec.shape.is_compatible_with(value.shape())) {
    fail("Session: cannot feed {} to {}:{}, which is {}", describe(value), name, at.output,
         describe(output.spec.dtype, output.spec.shape));
  }
  return value;
}

/// Adds the fed tensors to the cut, and gives their values in the same order.
Tensors add_feeds(GraphCut& cut, const GraphImpl& graph, const Feeds& feeds) {
  Tensors values;
  std::set<Endpoint> seen;
  for (const auto& [tensor, value] : feeds) {
    const Endpoint at = endpoint_in(graph, tensor, "fed tensor");
    if (!seen.insert(at).second) fail("Session: {} is fed twice", graph.node(at.node).name);
    cut.feeds.push_back(at);
    values.push_back(checked_feed(graph, at, value));
  }
  return values;
}

void add_targets(GraphCut& cut, const Graph& graph, const Dependencies& targets) {
  for (const Dependency& target : targets) {
    const Operation operation = target.operation();
    if (!operation.defined()) continue;
    if (operation.graph() != graph) fail("Session: the target {} belongs to another graph", operation.name());
    cut.targets.push_back(GraphAccess::node_of(operation));
  }
}

CacheKey key_of(const GraphCut& cut, const Tensors& fed) {
  CacheKey key{std::ssize(cut.feeds), std::ssize(cut.fetches), std::ssize(cut.targets)};
  for (const Endpoint at : cut.feeds) key.insert(key.end(), {at.node, at.output});
  for (const Endpoint at : cut.fetches) key.insert(key.end(), {at.node, at.output});
  key.insert(key.end(), cut.targets.begin(), cut.targets.end());
  for (const Tensor& value : fed) add_to_key(key, value);
  return key;
}

}  // namespace

struct Session::State {
  explicit State(Graph to_run) : graph(std::move(to_run)) {}

  Graph graph;
  std::shared_ptr<PlanCache> plans = std::make_shared<PlanCache>();
};

Session::Session(const Graph& graph) : state_(std::make_shared<State>(graph)) {}

Tensors Session::run(const Tensors& fetches, const Feeds& feeds, const Dependencies& targets) const {
  refuse_while_tracing("Session::run", "run it outside, and pass its results as arguments");
  if (state_ == nullptr) fail("Session: it is an empty handle: it was moved from");
  const GraphImpl& graph = GraphAccess::impl(state_->graph);

  GraphCut cut;
  const Tensors fed = add_feeds(cut, graph, feeds);
  for (const Tensor& fetch : fetches) {
    if (fetch.is_symbolic()) cut.fetches.push_back(endpoint_in(graph, fetch, "fetch"));
  }
  add_targets(cut, state_->graph, targets);

  const auto plan = state_->plans->plan_for(key_of(cut, fed), graph, cut, fed);
  const pool::Vector<Tensor> computed = plan->run(fed);

  Tensors results = fetches;  // A concrete fetch, such as a variable read outside the graph, is its own result.
  auto next = computed.begin();
  for (Tensor& result : results) {
    if (result.is_symbolic()) result = *next++;
  }
  return results;
}

Tensor Session::run(const Tensor& fetch, const Feeds& feeds, const Dependencies& targets) const {
  return run(Tensors{fetch}, feeds, targets)[0];
}

void Session::run(const Operation& target, const Feeds& feeds) const {
  if (!target.defined()) fail("Session: the target is an empty handle: it was never assigned, or its call ran eagerly");
  run(Tensors(), feeds, {target});
}

}  // namespace tapeflow
