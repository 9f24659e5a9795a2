#include "lib/core/errors/origin.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <span>
#include <vector>

#include "lib/core/errors/source_lines.hpp"

namespace tapeflow {
namespace {

// How many lines a message lists after "called from".
constexpr size_t kMaxCallers = 3;

void append(CallStack& calls, const CallStack& callers) { calls.insert(calls.end(), callers.begin(), callers.end()); }

}  // namespace

const ActiveLayer* OriginScope::innermost_layer() {
  for (const OriginScope* scope = innermost_; scope != nullptr; scope = scope->outer_) {
    if (scope->kind_ == Kind::layer) return static_cast<const ActiveLayer*>(scope->subject_);
  }
  return nullptr;
}

const ActiveLayer* OriginScope::outermost_layer() {
  const ActiveLayer* outermost = nullptr;
  for (const OriginScope* scope = innermost_; scope != nullptr; scope = scope->outer_) {
    if (scope->kind_ == Kind::layer) outermost = static_cast<const ActiveLayer*>(scope->subject_);
  }
  return outermost;
}

void OriginScope::add_to(Origin& origin) const {
  if (kind_ == Kind::trace || subject_ == nullptr) return;
  if (kind_ == Kind::layer) {
    if (origin.layer.empty()) origin.layer = static_cast<const ActiveLayer*>(subject_)->path();
    return;
  }

  // The scope is that of a node or a gradient rule, and its subject is the origin stored with the op.
  const auto& stored = *static_cast<const Origin*>(subject_);
  if (origin.layer.empty()) origin.layer = stored.layer;
  if (origin.forward_calls.empty()) origin.forward_calls = stored.forward_calls;
  if (kind_ == Kind::gradient) {
    if (origin.forward_calls.empty()) origin.forward_calls = stored.calls;
  } else {
    if (origin.node.empty()) origin.node = stored.node;
    append(origin.calls, stored.calls);
  }
}

Origin origin_of_error() {
  Origin origin;
  for (const OriginScope* scope = OriginScope::innermost_; scope != nullptr; scope = scope->outer_) {
    scope->add_to(origin);
  }
  append(origin.calls, call_stack());
  return origin;
}

Origin origin_of_op() {
  Origin origin;
  const void* trace_frame = nullptr;
  for (const OriginScope* scope = OriginScope::innermost_; scope != nullptr; scope = scope->outer_) {
    if (scope->kind_ == OriginScope::Kind::trace) {
      trace_frame = scope->subject_;
      break;
    }
    scope->add_to(origin);
  }
  // Unwinding the stack is most of the cost. An op made by a gradient rule skips it, since the forward op's line is the
  // one that helps the user.
  if (origin.forward_calls.empty()) append(origin.calls, call_stack(trace_frame));
  return origin;
}

std::string describe(const Origin& origin) {
  std::vector<std::string> parts;
  if (!origin.node.empty()) parts.push_back("in the node " + origin.node);
  if (!origin.layer.empty()) parts.push_back("in the layer " + origin.layer);

  const std::vector<std::string> forward_lines = user_lines(origin.forward_calls);
  if (!forward_lines.empty()) parts.push_back("in the gradient of " + forward_lines[0]);

  const std::vector<std::string> lines = user_lines(origin.calls);
  if (!lines.empty()) parts.push_back("at " + lines[0]);
  if (lines.size() > 1) {
    const auto callers = std::span(lines).subspan(1, std::min(lines.size() - 1, kMaxCallers));
    parts.push_back(fmt::format("called from {}", fmt::join(callers, ", ")));
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

}  // namespace tapeflow
