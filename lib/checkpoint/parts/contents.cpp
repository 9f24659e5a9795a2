#include "lib/checkpoint/parts/contents.hpp"

#include "lib/core/errors/fail.hpp"
#include "lib/io/support/text.hpp"
#include "lib/ops/state/variable_state.hpp"
#include "lib/optimize/optimizer_state.hpp"

namespace tapeflow::detail {
namespace {

template <class Handle>
void insert_unique(std::map<std::string, Handle>& handles, const std::string& name, const Handle& handle) {
  if (!handles.emplace(name, handle).second) fail("two parts would be named {}; rename one", io::quote(name));
}

}  // namespace

Variable uncounted_handle(const Variable& variable) { return variable.defined() ? by_handle(variable) : Variable(); }

OptimizerHandle uncounted_handle(const train::Optimizer& optimizer) { return train::OptimizerAccess::state(optimizer); }

data::Batches uncounted_handle(data::Batches batches) {
  AnchorAccess::anchor(batches) = Anchor();
  return batches;
}

void ContentsCollector::add_handle(const std::string& name, const Variable& variable) {
  if (!variable.defined()) fail("the variable {} is an empty handle", io::quote(name));
  insert_unique(contents_.variables, name, variable);
}

void ContentsCollector::add_handle(const std::string& name, const OptimizerHandle& optimizer) {
  insert_unique(contents_.optimizers, name, optimizer);
  // The optimizer's step count, learning rate and other state count among the variables that the program holds.
  for (const auto& [state_name, state] : optimizer->own_variables()) note_reached(AnchorAccess::holders(state));
}

void ContentsCollector::add_handle(const std::string& name, const data::Batches& batches) {
  insert_unique(contents_.batches, name, batches);
}

void ContentsCollector::add_handle(const std::string& name, const Document& document) {
  insert_unique(contents_.documents, name, document);
}

std::set<std::string> ContentsCollector::names() const {
  std::set<std::string> names;
  for (const auto& [name, variable] : contents_.variables) names.insert(name);
  for (const auto& [name, optimizer] : contents_.optimizers) names.insert(name);
  for (const auto& [name, batches] : contents_.batches) names.insert(name);
  for (const auto& [name, document] : contents_.documents) names.insert(name);
  return names;
}

CheckpointContents ContentsCollector::finish() && {
  std::erase_if(reached_, [](const HandleToken& holders) { return holders.expired(); });
  const bool program_holds_other_state = held_state_count() > std::ssize(reached_);
  if (possibly_replaced_ && program_holds_other_state) {
    fail(
        "what was added as {} is empty or destroyed, and something that is not in the checkpoint may have taken its "
        "place; assign to the object that was added, as in `*pointer = ...`, or make a new Checkpoint",
        io::quote(*possibly_replaced_));
  }
  return std::move(contents_);
}

}  // namespace tapeflow::detail
