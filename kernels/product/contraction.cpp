#include "kernels/product/contraction.hpp"

#include "kernels/runtime/scratch.hpp"

namespace tapeflow::kernels {
namespace {

bool contains(std::string_view labels, char label) { return labels.find(label) != std::string_view::npos; }

/// The labels in order of appearance, once each. Axes of extent 1 change no layout, and so are left out, which is also
/// all that broadcasting needs.
std::string labels_of(const Labelled& tensor) {
  std::string labels;
  for (size_t axis = 0; axis < tensor.dims.size(); ++axis) {
    if (tensor.dims[axis] != 1 && !contains(labels, tensor.labels[axis])) labels += tensor.labels[axis];
  }
  return labels;
}

std::string select(std::string labels, std::string_view others, bool shared) {
  std::erase_if(labels, [&](char label) { return contains(others, label) != shared; });
  return labels;
}
std::string shared_with(const std::string& labels, std::string_view others) { return select(labels, others, true); }
std::string without(const std::string& labels, std::string_view others) { return select(labels, others, false); }

/// The tensor with one axis for each label of `order`. Stepping along all axes of a label at once walks their diagonal.
StridedLayout view(const Labelled& tensor, std::string_view order) {
  const StridedLayout stored(tensor.dims);
  StridedLayout layout;
  for (const char label : order) {
    StridedLayout::Axis merged = {1, 0};
    for (int axis = 0; axis < stored.rank; ++axis) {
      if (tensor.labels[axis] == label) merged = {stored.axes[axis].size, merged.stride + stored.axes[axis].stride};
    }
    layout.push_back(merged);
  }
  return layout;
}

}  // namespace

Contraction::Arrangement::Arrangement(const Labelled& operand, std::string_view order, int64_t item_bytes)
    : size(view(operand, order).size()) {
  const std::string summed = without(labels_of(operand), order);
  const StridedLayout arranged = view(operand, std::string(order) + summed);
  copied_size = arranged.size();
  if (!arranged.is_packed()) copy.emplace(arranged, arranged.packed(), item_bytes);
  const int64_t dims[] = {size, view(operand, summed).size()};
  if (!summed.empty()) sum = plan_reduction(dims, 0b10);
}

template <class T>
const T* Contraction::Arrangement::apply(const T* operand, T* space) const {
  const Scratch<T> unsummed(copy && sum ? copied_size : 0);
  T* copied = sum ? unsummed.data() : space;
  if (copy) (*copy)(operand, copied);
  if (sum) reduce(Reducer::sum, *sum, copy ? copied : operand, space);
  return is_free() ? operand : space;
}

/// Returns whether the factor is left transposed, which saves copying it.
bool Contraction::arrange_factor(int position, const Labelled& operand, const std::string& batch,
                                 const std::string& rows, const std::string& columns) {
  const Arrangement plain(operand, batch + rows + columns, item_bytes_);
  const Arrangement turned(operand, batch + columns + rows, item_bytes_);
  const bool transposed = plain.copy && !turned.copy;
  factors_[position] = transposed ? turned : plain;
  return transposed;
}

void Contraction::place_result(const Labelled& output, std::string_view order) {
  const StridedLayout places = view(output, order);
  result_size_ = places.size();
  output_size_ = StridedLayout(output.dims).size();
  if (!places.is_packed()) placement_.emplace(places.packed(), places, item_bytes_);
}

Contraction::Contraction(const Labelled& operand, const Labelled& output, int64_t item_bytes)
    : item_bytes_(item_bytes) {
  factors_[0] = Arrangement(operand, labels_of(output), item_bytes);
  place_result(output, labels_of(output));
}

Contraction::Contraction(const Labelled& first, const Labelled& second, const Labelled& output, int64_t item_bytes)
    : item_bytes_(item_bytes) {
  const std::string kept = labels_of(output);
  // The operand that has the output's last axis to itself gives the columns, so that the result may need no moving.
  swapped_ = !kept.empty() && !contains(labels_of(second), kept.back());
  const Labelled& a = swapped_ ? second : first;
  const Labelled& b = swapped_ ? first : second;
  const std::string common = shared_with(labels_of(a), labels_of(b));
  const std::string batch = shared_with(kept, common);
  const std::string rows = without(kept, labels_of(b));
  const std::string columns = without(kept, labels_of(a));
  const std::string inner = without(common, kept);

  const bool transpose_a = arrange_factor(0, a, batch, rows, inner);
  const bool transpose_b = arrange_factor(1, b, batch, inner, columns);
  gemm_ =
      contiguous_gemm(view(a, rows).size(), view(b, columns).size(), view(a, inner).size(), transpose_a, transpose_b);
  const int64_t batches[] = {view(a, batch).size()};
  pairs_ = BatchPairs(batches, batches);
  place_result(output, batch + rows + columns);
}

template <class T>
void Contraction::run(const T* first, const T* second, T* output) const {
  const Scratch<T> unplaced(placement_ ? result_size_ : 0);
  T* result = placement_ ? unplaced.data() : output;
  if (gemm_) {
    const Scratch<T> a(factors_[0].is_free() ? 0 : factors_[0].size);
    const Scratch<T> b(factors_[1].is_free() ? 0 : factors_[1].size);
    batched_gemm(*gemm_, pairs_, factors_[0].apply(swapped_ ? second : first, a.data()),
                 factors_[1].apply(swapped_ ? first : second, b.data()), result);
  } else if (factors_[0].is_free()) {
    copy_bytes(first, result, result_size_ * item_bytes_);
  } else {
    factors_[0].apply(first, result);
  }
  if (!placement_) return;
  if (result_size_ < output_size_) fill_items(nullptr, item_bytes_, output_size_, output);
  (*placement_)(result, output);
}

template void Contraction::run(const float*, const float*, float*) const;
template void Contraction::run(const double*, const double*, double*) const;
template void Contraction::run(const int32_t*, const int32_t*, int32_t*) const;
template void Contraction::run(const int64_t*, const int64_t*, int64_t*) const;
template void Contraction::run(const uint8_t*, const uint8_t*, uint8_t*) const;

}  // namespace tapeflow::kernels
