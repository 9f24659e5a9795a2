#include "lib/dispatch/lineage.hpp"

#include <algorithm>
#include <atomic>

namespace tapeflow {
namespace {

using Root = Lineage::Root;
using RootsPointer = std::shared_ptr<const Lineage::Roots>;

// Without a limit, a thread that sums the loss of every training step would collect roots without end.
constexpr size_t kMostRootsBesidesVariables = 256;

constinit std::atomic<uint64_t> tape_clock{0};

bool has_lower_id(const Root& a, const Root& b) { return a.id < b.id; }

bool has_same_id(const Root& a, const Root& b) { return a.id == b.id; }

bool by_id_then_latest_first(const Root& a, const Root& b) { return a.id != b.id ? a.id < b.id : a.time > b.time; }

/// Whether `other` would add nothing to `roots`.
bool covers(const Lineage::Roots& roots, const Lineage::Roots& other) {
  if (roots.by_id.size() < other.by_id.size() || roots.forgotten_until < other.forgotten_until) return false;
  return std::all_of(other.by_id.begin(), other.by_id.end(), [&](const Root& root) {
    const auto found = std::lower_bound(roots.by_id.begin(), roots.by_id.end(), root, has_lower_id);
    return found != roots.by_id.end() && found->id == root.id && found->time >= root.time;
  });
}

/// If too many of the roots are not variables, drops the older half of those.
void forget_oldest_tensors(Lineage::Roots& roots) {
  if (roots.by_id.size() <= kMostRootsBesidesVariables) return;
  std::vector<uint64_t> times;
  for (const Root& root : roots.by_id) {
    if (!root.variable.defined()) times.push_back(root.time);
  }
  if (times.size() <= kMostRootsBesidesVariables) return;

  const auto median = times.begin() + std::ssize(times) / 2;
  std::nth_element(times.begin(), median, times.end());
  std::erase_if(roots.by_id, [&](const Root& root) { return !root.variable.defined() && root.time <= *median; });
  roots.forgotten_until = std::max(roots.forgotten_until, *median);
}

RootsPointer united(const RootsPointer& a, const RootsPointer& b) {
  if (a == nullptr) return b;
  if (b == nullptr || a == b || covers(*a, *b)) return a;
  if (covers(*b, *a)) return b;

  const auto both = std::make_shared<Lineage::Roots>();
  both->forgotten_until = std::max(a->forgotten_until, b->forgotten_until);
  std::vector<Root>& roots = both->by_id;
  roots.reserve(a->by_id.size() + b->by_id.size());
  // When both lists have a tensor, std::unique keeps the first entry, which is the one with the later time.
  std::merge(a->by_id.begin(), a->by_id.end(), b->by_id.begin(), b->by_id.end(), std::back_inserter(roots),
             by_id_then_latest_first);
  roots.erase(std::unique(roots.begin(), roots.end(), has_same_id), roots.end());
  forget_oldest_tensors(*both);
  return both;
}

/// Whether a tape of another thread may be tracking the tensor itself.
bool is_root(const Tensor& tensor) {
  if (impl(tensor).role == Role::variable) return true;
  const Tracking tracking = impl(tensor).tracking.load(std::memory_order_relaxed);
  if (tracking != Tracking::as_result) return tracking == Tracking::watched;
  // A result that this thread computed under its own tape is no root, because its lineage already lists its roots.
  const Lineage* lineage = lineage_of(tensor);
  return lineage == nullptr || lineage->roots == nullptr || lineage->thread != std::this_thread::get_id();
}

RootsPointer only_root(const Tensor& tensor) {
  const auto roots = std::make_shared<Lineage::Roots>();
  const bool is_variable = impl(tensor).role == Role::variable;
  roots->by_id.push_back(
      {.id = impl(tensor).id, .time = tape_clock.load(), .variable = is_variable ? tensor : Tensor()});
  return roots;
}

}  // namespace

uint64_t advance_tape_clock() { return ++tape_clock; }

Lineage* lineage_to_fill(const Tensor& tensor) {
  TensorImpl& head = impl(tensor);
  if (head.payload == nullptr) {
    head.payload = std::make_unique<Lineage>();
    head.has_lineage = true;
  }
  return head.has_lineage ? static_cast<Lineage*>(head.payload.get()) : nullptr;
}

void pass_on_lineage(ListOf<Input> inputs, std::span<const Tensor> outputs) {
  RootsPointer roots;
  for (const Input& input : inputs) {
    if (!is_differentiable(impl(*input).dtype)) continue;
    if (const Lineage* lineage = lineage_of(*input)) roots = united(roots, lineage->roots);
    if (is_root(*input)) roots = united(roots, only_root(*input));
  }
  if (roots == nullptr) return;

  for (const Tensor& output : outputs) {
    if (!is_differentiable(impl(output).dtype)) continue;
    if (Lineage* lineage = lineage_to_fill(output)) lineage->roots = united(lineage->roots, roots);
  }
}

}  // namespace tapeflow
