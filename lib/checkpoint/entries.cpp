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

// Taking the write lock copies a value that a snapshot shares, which leaves nothing to allocate at the commit.
PendingWrite overwrite(const Variable& variable, const std::function<void(void* values)>& write) {
  VariableState& state = state_of(VariableAccess::handle(variable));
  const VariableWrite unshare(state);
  return {[&state, write] { write(VariableWrite(state).data<void>()); }};
}

CheckpointEntry variable_entry(const Variable& any_kind) {
  const Variable variable = by_handle(any_kind);
  return {variable.dtype(), variable.shape(), [=] { return variable.value(); },
          [=](const StoredTensor& stored) { return overwrite(variable, stored.read_into); }};
}

CheckpointEntry state_entry(const OptimizerState& optimizer, const Variable& state) {
  CheckpointEntry entry = variable_entry(state);
  if (state.id() == optimizer.schedule.id()) entry.check = train::to_schedule;
  if (state.id() == optimizer.iterations.id()) {
    entry.check = [](const Tensor& stored) {
      const auto count = stored.item<int64_t>();
      if (count < 0 || count > INT64_MAX / 2) fail("{} is not a count of steps", count);
    };
  }
  return entry;
}

PendingWrite reset_slot(const Variable& slot, double initial_value) {
  return overwrite(slot, [dtype = slot.dtype(), size = slot.size(), initial_value](void* values) {
    visit_floating(dtype,
                   [&]<class T>() { std::fill_n(static_cast<T*>(values), size, static_cast<T>(initial_value)); });
  });
}

// Slots that exist are overwritten, never replaced, because traced steps hold them.
CheckpointEntry slot_entry(OptimizerState& optimizer, size_t slot, const Variable& variable) {
  const auto read = [&optimizer, slot, variable] {
    const Variables* slots = optimizer.find_slots(variable);
    return slots == nullptr ? zeros(unmade_slot_shape(), variable.dtype()) : (*slots)[slot].value();
  };
  const auto prepare = [&optimizer, slot, variable](const StoredTensor& stored) -> PendingWrite {
    const Variables* existing = optimizer.find_slots(variable);
    if (stored.shape != variable.shape()) {
      if (existing == nullptr) return {[] {}};
      return reset_slot((*existing)[slot], optimizer.slots[slot].initial_value);
    }
    PendingWrite write = overwrite(optimizer.slots_of(variable)[slot], stored.read_into);
    if (existing == nullptr) write.cancel = [&optimizer, variable] { optimizer.forget_slots(variable); };
    return write;
  };
  return {.dtype = variable.dtype(), .shape = variable.shape(), .read = read, .prepare = prepare, .is_slot = true};
}

CheckpointEntry position_entry(const data::Batches& batches) {
  const auto read = [batches] {
    const data::Position position = batches.position();
    return constant({static_cast<int64_t>(position.seed), position.epoch, position.offset});
  };
  const auto write = [batches](const Tensor& stored) {
    const Values<int64_t> numbers = stored.values<int64_t>();
    data::Batches(batches).set_position({static_cast<uint64_t>(numbers[0]), numbers[1], numbers[2]});
  };
  const auto try_out = [read, write](const Tensor& stored) {
    const Tensor present = read();
    write(stored);
    write(present);
  };
  const auto prepare = [write](const StoredTensor& stored) -> PendingWrite {
    return {[write, position = stored.read()] { write(position); }};
  };
  return {int64, {3}, read, prepare, try_out};
}

}  // namespace

Tensor StoredTensor::read() const {
  Tensor tensor = allocate_tensor(dtype, shape);
  read_into(mutable_data<void>(tensor));
  return tensor;
}

bool CheckpointEntry::fits(const StoredTensor& stored) const {
  return stored.dtype == dtype && (stored.shape == shape || (is_slot && stored.shape == unmade_slot_shape()));
}

CheckpointEntries::CheckpointEntries(const detail::CheckpointContents& contents) {
  for (const auto& [name, variable] : contents.variables) add(name, variable_entry(variable));
  for (const auto& [name, batches] : contents.batches) add(name + "/position", position_entry(batches));
  for (const auto& [name, optimizer] : contents.optimizers) {
    for (const auto& [state_name, state] : optimizer->own_variables()) {
      add(name + "/" + state_name, state_entry(*optimizer, state));
    }
    std::set<uint64_t> seen;  // A variable with several names has its slots under the first.
    for (const auto& [variable_name, variable] : contents.variables) {
      if (!is_floating(variable.dtype()) || !seen.insert(variable.id()).second) continue;
      for (size_t slot = 0; slot < optimizer->slots.size(); ++slot) {
        add(name + "/" + optimizer->slots[slot].name + "/" + variable_name, slot_entry(*optimizer, slot, variable));
      }
    }
  }
}

void CheckpointEntries::add(const std::string& name, CheckpointEntry entry) {
  if (!emplace(name, std::move(entry)).second) fail("two parts would be named {}; rename one", io::quote(name));
}

}  // namespace tapeflow
