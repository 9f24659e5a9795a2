#include "lib/checkpoint/entries.hpp"

#include <algorithm>
#include <set>

#include "lib/io/support/files.hpp"
#include "lib/ops/state/variable_state.hpp"
#include "lib/ops/support/op.hpp"
#include "lib/optimize/optimizer_state.hpp"
#include "lib/optimize/schedule.hpp"
#include "tapeflow/constant.hpp"

namespace tapeflow {
namespace {

using train::detail::OptimizerState;

const Shape& unmade_slot_shape() {
  static const Shape shape{0};
  return shape;
}

PendingWrite prepare_overwrite(const Variable& variable, const std::function<void(void* values)>& write) {
  VariableState& state = state_of(VariableAccess::handle(variable));
  // A VariableWrite copies storage that a snapshot shares. Doing that now leaves the commit nothing to allocate.
  const VariableWrite unshare(state);
  return {.commit = [&state, write] { write(VariableWrite(state).data<void>()); }};
}

CheckpointEntry variable_entry(const Variable& variable) {
  const Variable plain = by_handle(variable);  // A RefVariable cannot be read eagerly.
  return {.dtype = plain.dtype(),
          .shape = plain.shape(),
          .read = [plain] { return plain.value(); },
          .prepare_write = [plain](const StoredTensor& stored) { return prepare_overwrite(plain, stored.read_into); }};
}

void check_step_count(const Tensor& stored) {
  constexpr int64_t kMostSteps = INT64_MAX / 2;  // Leaves room to count on without overflow.
  const auto count = stored.item<int64_t>();
  if (count < 0 || count > kMostSteps) fail("{} is not a count of steps", count);
}

CheckpointEntry optimizer_state_entry(const OptimizerState& optimizer, const Variable& state) {
  CheckpointEntry entry = variable_entry(state);
  if (state.id() == optimizer.schedule.id()) entry.check = train::to_schedule;
  if (state.id() == optimizer.iterations.id()) entry.check = check_step_count;
  return entry;
}

PendingWrite prepare_slot_reset(const Variable& slot, double initial_value) {
  const auto fill = [dtype = slot.dtype(), size = slot.size(), initial_value](void* values) {
    visit_floating(dtype,
                   [&]<class T>() { std::fill_n(static_cast<T*>(values), size, static_cast<T>(initial_value)); });
  };
  return prepare_overwrite(slot, fill);
}

// Slots that exist are overwritten, never replaced or removed, because traced steps hold handles to them.
PendingWrite prepare_slot_write(OptimizerState& optimizer, size_t slot, const Variable& variable,
                                const StoredTensor& stored) {
  const Variables* existing = optimizer.find_slots(variable);

  const bool was_unmade_when_saved = stored.shape != variable.shape();
  if (was_unmade_when_saved) {
    if (existing == nullptr) return {.commit = [] {}};
    return prepare_slot_reset((*existing)[slot], optimizer.slots[slot].initial_value);
  }

  const Variables& slots = optimizer.slots_of(variable);  // This makes them if need be.
  PendingWrite write = prepare_overwrite(slots[slot], stored.read_into);
  if (existing == nullptr) write.cancel = [&optimizer, variable] { optimizer.forget_slots(variable); };
  return write;
}

CheckpointEntry slot_entry(OptimizerState& optimizer, size_t slot, const Variable& variable) {
  const auto read = [&optimizer, slot, variable] {
    const Variables* slots = optimizer.find_slots(variable);
    return slots == nullptr ? zeros(unmade_slot_shape(), variable.dtype()) : (*slots)[slot].value();
  };
  const auto prepare_write = [&optimizer, slot, variable](const StoredTensor& stored) {
    return prepare_slot_write(optimizer, slot, variable, stored);
  };
  return {.dtype = variable.dtype(),
          .shape = variable.shape(),
          .read = read,
          .prepare_write = prepare_write,
          .is_slot = true};
}

// A position is stored as int64[3]: the seed's bits, the epoch and the offset.
Tensor read_position(const data::Batches& batches) {
  const data::Position position = batches.position();
  return constant({static_cast<int64_t>(position.seed), position.epoch, position.offset});
}

// Copies of a Batches share their position.
void write_position(data::Batches batches, const Tensor& stored) {
  const Values<int64_t> numbers = stored.values<int64_t>();
  batches.set_position({.seed = static_cast<uint64_t>(numbers[0]), .epoch = numbers[1], .offset = numbers[2]});
}

CheckpointEntry position_entry(const data::Batches& batches) {
  const auto read = [batches] { return read_position(batches); };
  const auto prepare_write = [batches](const StoredTensor& stored) -> PendingWrite {
    const Tensor position = stored.read();
    return {.commit = [batches, position] { write_position(batches, position); }};
  };
  // Only `set_position` knows which positions are valid, so the check sets the position and then restores it.
  const auto check = [batches](const Tensor& stored) {
    const Tensor present = read_position(batches);
    write_position(batches, stored);
    write_position(batches, present);
  };
  return {.dtype = int64, .shape = {3}, .read = read, .prepare_write = prepare_write, .check = check};
}

CheckpointEntry document_entry(const detail::Document& document) {
  const auto read = [document] {
    const std::string text = document.to_text();
    return copy_tensor(uint8, {text.size()}, text.data());
  };
  const auto prepare = [document](const Tensor& stored) {
    const Values<uint8_t> bytes = stored.values<uint8_t>();
    return document.prepare_restore({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
  };
  const auto prepare_write = [prepare](const StoredTensor& stored) -> PendingWrite {
    return {.commit = prepare(stored.read())};
  };
  return {.dtype = uint8,
          .shape = {Shape::kUnknown},
          .read = read,
          .prepare_write = prepare_write,
          .check = prepare,
          .is_text = true};
}

void add_entry(CheckpointEntries& entries, const std::string& name, CheckpointEntry entry) {
  if (!entries.emplace(name, std::move(entry)).second) fail("two parts would be named {}; rename one", io::quote(name));
}

/// Adds NAME/STATE for each piece of the optimizer's own state, and NAME/SLOT/VARIABLE for each slot of each variable.
void add_optimizer_entries(CheckpointEntries& entries, const std::string& name, OptimizerState& optimizer,
                           const std::map<std::string, Variable>& variables) {
  for (const auto& [state_name, state] : optimizer.own_variables()) {
    add_entry(entries, name + "/" + state_name, optimizer_state_entry(optimizer, state));
  }

  std::set<uint64_t> seen;  // A variable with several names has its slots under the first.
  for (const auto& [variable_name, variable] : variables) {
    if (!is_differentiable(variable.dtype()) || !seen.insert(variable.id()).second) continue;
    for (size_t slot = 0; slot < optimizer.slots.size(); ++slot) {
      const std::string slot_name = name + "/" + optimizer.slots[slot].name + "/" + variable_name;
      add_entry(entries, slot_name, slot_entry(optimizer, slot, variable));
    }
  }
}

}  // namespace

Tensor StoredTensor::read() const {
  Tensor tensor = allocate_tensor(dtype, shape);
  read_into(mutable_data<void>(tensor));
  return tensor;
}

bool CheckpointEntry::fits(const StoredTensor& stored) const {
  if (is_text) return stored.dtype == dtype && stored.shape.rank() == 1;
  return stored.dtype == dtype && (stored.shape == shape || (is_slot && stored.shape == unmade_slot_shape()));
}

CheckpointEntries entries_of(const detail::CheckpointContents& contents) {
  CheckpointEntries entries;
  for (const auto& [name, variable] : contents.variables) add_entry(entries, name, variable_entry(variable));
  for (const auto& [name, batches] : contents.batches) add_entry(entries, name + "/position", position_entry(batches));
  for (const auto& [name, document] : contents.documents) add_entry(entries, name + "/json", document_entry(document));
  for (const auto& [name, optimizer] : contents.optimizers) {
    add_optimizer_entries(entries, name, *optimizer, contents.variables);
  }
  return entries;
}

}  // namespace tapeflow
