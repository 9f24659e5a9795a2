#include "tape/selections.hpp"

#include <limits>

#include "lib/ops/support/extents.hpp"
#include "lib/ops/support/patterns.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow {
namespace {

// Below this size, an op on the whole tensor costs no more than one on a slice.
constexpr int64_t kLeastElements = 256;
// Scattering an element costs about this many times as much as adding one.
constexpr double kScatterCost = 4;

/// The number of elements, or zero if an extent is unknown.
int64_t known_size(const RecordedTensor& tensor) {
  return tensor.shape->is_fully_defined() ? tensor.shape->num_elements() : 0;
}

/// Whether the output has the first input's elements in the same order, and hands its gradient on.
bool passes_elements_on(const Record& record) {
  if (record.op->has(Trait::passes_gradient)) return true;
  return record.op == &patterns::reshape || record.op == &patterns::expand_dims || record.op == &patterns::squeeze;
}

}  // namespace

Selections::Selections(const Recording& recording, std::span<const char> is_end, std::span<const char> wanted) {
  for (size_t position = 0; position < recording.size(); ++position) {
    const Record record = recording[position];
    const RecordedTensor& input = record.inputs()[0];
    const RecordedTensor& output = record.outputs()[0];
    if (input.slot == SlotTable::kUntracked || wanted[input.slot] == 0) continue;
    if (record.op->has(Trait::selects)) {
      const RecordedTensor& tensor = whole_behind(input);
      Whole& whole = wholes_[tensor.slot];
      if (whole.tensor == nullptr) whole.tensor = &tensor;
      ++whole.num_slices;
      whole.elements_in_slices += static_cast<double>(known_size(output));
    } else if (passes_elements_on(record) && is_end[output.slot] == 0) {
      same_elements_[output.slot] = &whole_behind(input);
    }
  }
  std::erase_if(wholes_, [](const auto& entry) { return !is_worth_scattering(entry.second); });
}

bool Selections::is_worth_scattering(const Whole& whole) {
  if (whole.num_slices < kLeastCount) return false;
  if (!whole.tensor->shape->is_fully_defined()) return true;
  const int64_t size = known_size(*whole.tensor);
  const double cost_of_rules = static_cast<double>(whole.num_slices) * static_cast<double>(size);
  return size >= kLeastElements && whole.elements_in_slices * kScatterCost <= cost_of_rules;
}

void Selections::number_elements(Whole& whole) {
  const int64_t size = known_size(*whole.tensor);
  const bool fits_int32 = size > 0 && size < std::numeric_limits<int32_t>::max();
  const DType dtype = fits_int32 ? int32 : int64;
  whole.dims = dims_of(*whole.tensor);
  const Tensor count = size > 0 ? scalar(size, dtype) : reduce_prod(whole.dims);
  whole.positions = range(scalar(1, dtype), count + 1);
}

const RecordedTensor& Selections::whole_behind(const RecordedTensor& tensor) const {
  const auto found = same_elements_.find(tensor.slot);
  return found == same_elements_.end() ? tensor : *found->second;
}

bool Selections::covers(const Record& record) const {
  return record.op->has(Trait::selects) && wholes_.contains(whole_behind(record.inputs()[0]).slot);
}

void Selections::add(const Record& record, const Tensor& gradient, const Mask& connected, Sums& sums) {
  const int slot = whole_behind(record.inputs()[0]).slot;
  Whole& whole = wholes_.at(slot);
  if (!whole.positions.defined()) number_elements(whole);

  Tensors inputs{reshape(whole.positions, dims_of(record.inputs()[0]))};
  for (const RecordedTensor& index : record.inputs().subspan(1)) inputs.push_back(index.kept);
  whole.connected = whole.held_values.empty() ? connected : union_of(whole.connected, connected);
  const Tensor positions_of_slice = execute(*record.op, inputs_of(inputs), record.attrs());
  whole.held_positions.push_back(reshape(positions_of_slice, -1));
  whole.held_values.push_back(reshape(gradient, -1));
  whole.held_elements += known_size(record.outputs()[0]);

  // Slices that overlap could otherwise hold many times the memory of the whole.
  const int64_t size = known_size(*whole.tensor);
  if (size > 0 && whole.held_elements > size) flush(slot, sums);
}

void Selections::flush(int slot, Sums& sums) {
  const auto found = wholes_.find(slot);
  if (found == wholes_.end() || found->second.held_values.empty()) return;
  Whole& whole = found->second;
  const Tensor values = concat(whole.held_values, 0);
  whole.held_values.clear();
  const Tensor places = concat(whole.held_positions, 0) - 1;  // Skipped elements get -1, which the sum ignores.
  whole.held_positions.clear();
  whole.held_elements = 0;

  Gradient sum = reshape(unsorted_segment_sum(values, places, extent_of(whole.positions, 0)), whole.dims);
  sums.add(slot, sum, {.mask = whole.connected, .connected = whole.connected});
}

}  // namespace tapeflow
