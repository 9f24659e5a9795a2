#include "kernels/product/contraction.hpp"

#include "kernels/runtime/scratch.hpp"

namespace tapeflow::kernels {
namespace {

bool contains(std::string_view labels, char label) { return labels.find(label) != std::string_view::npos; }

// The tensor's labels in order of appearance, once each. Axes of extent 1 are left out, since they change no layout.
// That also takes care of broadcasting: the label then belongs to the other operand alone.
std::string labels_of(const Labelled& tensor) {
  std::string labels;
  for (size_t axis = 0; axis < tensor.dims.size(); ++axis) {
    if (tensor.dims[axis] != 1 && !contains(labels, tensor.labels[axis])) labels += tensor.labels[axis];
  }
  return labels;
}

std::string shared_with(std::string labels, std::string_view others) {
  std::erase_if(labels, [&](char label) { return !contains(others, label); });
  return labels;
}

std::string without(std::string labels, std::string_view others) {
  std::erase_if(labels, [&](char label) { return contains(others, label); });
  return labels;
}

// A view of the tensor with one axis for each label of `order`. For a repeated label, the sum of its axes' strides
// walks their diagonal.
StridedLayout view(const Labelled& tensor, std::string_view order) {
  const StridedLayout stored(tensor.dims);
  StridedLayout layout;
  for (const char label : order) {
    StridedLayout::Axis merged = {.size = 1, .stride = 0};
    for (int axis = 0; axis < stored.rank; ++axis) {
      if (tensor.labels[axis] != label) continue;
      merged.size = stored.axes[axis].size;
      merged.stride += stored.axes[axis].stride;
    }
    layout.push_back(merged);
  }
  return layout;
}

// The product of the extents that `labels` have in the tensor.
int64_t size_along(const Labelled& tensor, std::string_view labels) { return view(tensor, labels).size(); }

}  // namespace

Contraction::Arrangement::Arrangement(const Labelled& operand, std::string_view order, int64_t item_bytes)
    : size(size_along(operand, order)) {
  // The labels to sum over go last, so that the sum is one along the rows of a matrix.
  const std::string summed = without(labels_of(operand), order);
  const StridedLayout arranged = view(operand, std::string(order) + summed);
  copied_size = arranged.size();
  if (!arranged.is_packed()) copy.emplace(arranged, arranged.packed(), item_bytes);

  if (!summed.empty()) {
    const int64_t dims[] = {size, size_along(operand, summed)};
    constexpr uint32_t kSecondAxis = 0b10;
    sum = plan_reduction(dims, kSecondAxis);
  }
}

template <class T>
const T* Contraction::Arrangement::apply(const T* operand, T* space) const {
  if (is_identity()) return operand;
  if (!sum) {
    (*copy)(operand, space);
  } else if (!copy) {
    reduce(Reducer::sum, *sum, operand, space);
  } else {
    const Scratch<T> copied(copied_size);
    (*copy)(operand, copied.data());
    reduce(Reducer::sum, *sum, copied.data(), space);
  }
  return space;
}

// Sets `arrangement` to make a batch of matrices of an operand, whose labels are given in three groups. If the operand
// needs no copy as a batch of their transposes, it is left so, and this returns true.
bool Contraction::arrange_matrices(const Labelled& operand, const std::string& batch, const std::string& rows,
                                   const std::string& columns, Arrangement& arrangement) const {
  const Arrangement plain(operand, batch + rows + columns, item_bytes_);
  const Arrangement transposed(operand, batch + columns + rows, item_bytes_);
  const bool saves_copy = plain.copy && !transposed.copy;
  arrangement = saves_copy ? transposed : plain;
  return saves_copy;
}

// Plans how a contiguous result, whose labels are in `order`, gets into the output.
void Contraction::plan_placement(const Labelled& output, std::string_view order) {
  const StridedLayout places = view(output, order);
  result_size_ = places.size();
  output_size_ = StridedLayout(output.dims).size();
  if (!places.is_packed()) placement_.emplace(places.packed(), places, item_bytes_);
}

Contraction::Contraction(const Labelled& operand, const Labelled& output, int64_t item_bytes)
    : item_bytes_(item_bytes), left_(operand, labels_of(output), item_bytes) {
  plan_placement(output, labels_of(output));
}

Contraction::Contraction(const Labelled& first, const Labelled& second, const Labelled& output, int64_t item_bytes)
    : item_bytes_(item_bytes) {
  // If only the first operand has the output's last label, it goes on the right and gives the product's columns. The
  // result is then more likely to be in the output's order already.
  const std::string kept = labels_of(output);
  swapped_ = !kept.empty() && !contains(labels_of(second), kept.back());
  const Labelled& a = swapped_ ? second : first;
  const Labelled& b = swapped_ ? first : second;

  const std::string common = shared_with(labels_of(a), labels_of(b));
  const std::string batch = shared_with(kept, common);
  const std::string rows = without(kept, labels_of(b));
  const std::string columns = without(kept, labels_of(a));
  const std::string inner = without(common, kept);

  const bool transpose_a = arrange_matrices(a, batch, rows, inner, left_);
  const bool transpose_b = arrange_matrices(b, batch, inner, columns, right_);
  gemm_ = contiguous_gemm(size_along(a, rows), size_along(b, columns), size_along(a, inner), transpose_a, transpose_b);
  const int64_t batch_dims[] = {size_along(a, batch)};
  pairs_ = BatchPairs(batch_dims, batch_dims);
  plan_placement(output, batch + rows + columns);
}

template <class T>
void Contraction::compute_result(const T* first, const T* second, T* result) const {
  if (gemm_) {
    const Scratch<T> left_space(left_.space_needed());
    const Scratch<T> right_space(right_.space_needed());
    const T* a = left_.apply(swapped_ ? second : first, left_space.data());
    const T* b = right_.apply(swapped_ ? first : second, right_space.data());
    batched_gemm(*gemm_, pairs_, a, b, result);
  } else if (left_.is_identity()) {
    copy_bytes(first, result, result_size_ * item_bytes_);
  } else {
    left_.apply(first, result);
  }
}

template <class T>
void Contraction::run(const T* first, const T* second, T* output) const {
  if (!placement_) {
    compute_result(first, second, output);
    return;
  }

  const Scratch<T> result(result_size_);
  compute_result(first, second, result.data());
  const bool fills_only_diagonal = result_size_ < output_size_;
  if (fills_only_diagonal) fill_items(/*item=*/nullptr, item_bytes_, output_size_, output);
  (*placement_)(result.data(), output);
}

template void Contraction::run(const float*, const float*, float*) const;
template void Contraction::run(const double*, const double*, double*) const;
template void Contraction::run(const int32_t*, const int32_t*, int32_t*) const;
template void Contraction::run(const int64_t*, const int64_t*, int64_t*) const;
template void Contraction::run(const uint8_t*, const uint8_t*, uint8_t*) const;

}  // namespace tapeflow::kernels
