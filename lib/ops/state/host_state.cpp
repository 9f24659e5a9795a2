#include "lib/ops/state/host_state.hpp"

#include <string>

#include "lib/core/errors/fail.hpp"
#include "lib/dispatch/context.hpp"
#include "tapeflow/context.hpp"

namespace tapeflow {
namespace {

[[noreturn]] void fail_runs_once(std::string_view caller, std::string_view instead) {
  fail("{}: in a traced function, branch or loop body it would run only once, while that is traced; {}", caller,
       instead);
}

}  // namespace

bool is_tracing() { return this_context.tracer != nullptr && !this_context.tracer->is_user_graph(); }

ScopeGuard eager_unless_tracing() { return is_tracing() ? ScopeGuard(nullptr) : init_scope(); }

void refuse_while_tracing(std::string_view caller, std::string_view instead) {
  if (is_tracing()) fail_runs_once(caller, instead);
}

void refuse_to_reuse_trace(std::string_view caller, std::string_view instead) {
  if (!is_tracing()) return;
  // A trace's guards are evaluated before it is reused, so this one throws at that point.
  this_context.tracer->guard(
      [caller = std::string(caller), instead = std::string(instead)]() -> bool { fail_runs_once(caller, instead); });
}

void guard_setter(std::string_view caller, const std::function<bool()>& is_set) {
  if (!is_tracing()) return;
  if (this_context.tracer->in_body() && !is_set()) fail_runs_once(caller, "call it outside the traced code");
  this_context.tracer->guard(is_set);
}

}  // namespace tapeflow
