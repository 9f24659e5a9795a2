#include "lib/trace/trace_check.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "lib/core/errors/fail.hpp"
#include "lib/trace/fingerprint.hpp"

namespace tapeflow {
namespace {

bool have_same_values(const Tensor& a, const Tensor& b) {
  const TensorImpl& first = impl(a);
  const TensorImpl& second = impl(b);
  if (first.id == second.id) return true;
  if (first.role != Role::value || first.dtype != second.dtype || first.shape != second.shape) return false;
  return first.size == 0 || std::memcmp(first.data, second.data, first.bytes()) == 0;
}

bool is_same_attr(const Attr& a, const Attr& b) {
  if (a.kind() != b.kind()) return false;
  // A function's graphs are compared separately, as inner traces.
  if (a.kind() == AttrKind::function) return fingerprint_of(a) == fingerprint_of(b);
  if (a.kind() == AttrKind::tensor) return have_same_values(a.get<Tensor>(), b.get<Tensor>());
  if (a.kind() != AttrKind::tensor_list) return a == b;
  const auto first = a.get<Tensors>();
  const auto second = b.get<Tensors>();
  return std::equal(first.begin(), first.end(), second.begin(), second.end(), have_same_values);
}

std::string show(const Tensor& constant) { return constant.size() == 1 ? to_string(constant) : describe(constant); }

std::optional<std::string> difference_of(const Node& before, const Node& now) {
  if (before.op != now.op) return fmt::format("it runs {} where it ran {}", now.op->name(), before.op->name());
  if (before.is_source() && now.is_source() && !have_same_values(before.outputs[0].known, now.outputs[0].known)) {
    if (now.outputs[0].role != Role::value) return fmt::format("it uses another variable as {}", now.name);
    return fmt::format("the constant {} is {} where it was {}", now.name, show(now.outputs[0].known),
                       show(before.outputs[0].known));
  }
  if (before.inputs != now.inputs) return fmt::format("the node {} has other inputs", now.name);
  if (!std::equal(before.attrs.begin(), before.attrs.end(), now.attrs.begin(), now.attrs.end(), is_same_attr)) {
    return fmt::format("the node {} has other options", now.name);
  }
  return std::nullopt;
}

}  // namespace

bool traces_are_checked() {
  static const bool checked = [] {
    const char* setting = std::getenv("TAPEFLOW_CHECK_TRACES");
    return setting != nullptr && std::string_view(setting) == "1";
  }();
  return checked;
}

void note_inner_trace(std::shared_ptr<const TraceGraph> inner) {
  GraphImpl* graph = current_graph();
  if (!traces_are_checked() || graph == nullptr || graph->is_user_graph()) return;
  static_cast<TraceGraph*>(graph)->inner_traces.push_back(std::move(inner));
}

std::optional<std::string> first_difference(const TraceGraph& before, const TraceGraph& now) {
  if (&before == &now) return std::nullopt;
  for (int index = 0; index < std::min(before.size(), now.size()); ++index) {
    if (auto difference = difference_of(before.node(index), now.node(index))) return difference;
  }
  if (before.size() != now.size()) return fmt::format("it has {} nodes where it had {}", now.size(), before.size());
  if (before.results != now.results) return "it returns other tensors";

  if (before.inner_traces.size() != now.inner_traces.size()) return "it has other branches, loops or inner functions";
  for (size_t i = 0; i < now.inner_traces.size(); ++i) {
    if (auto difference = first_difference(*before.inner_traces[i], *now.inner_traces[i])) return difference;
  }
  return std::nullopt;
}

}  // namespace tapeflow
