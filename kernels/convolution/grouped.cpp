// The grouped convolutions of convolution.hpp. Groups of one channel are a depthwise convolution, and narrow ones have
// loops of their own. The forward pass multiplies most other groups in place. Otherwise a group is copied out, and runs
// as an ordinary convolution.
#include <algorithm>
#include <bit>
#include <type_traits>

#include "kernels/convolution/convolution.hpp"
#include "kernels/convolution/narrow_groups.hpp"
#include "kernels/convolution/patches.hpp"
#include "kernels/convolution/winograd.hpp"
#include "kernels/movement/byte_runs.hpp"
#include "kernels/runtime/parallel.hpp"
#include "kernels/runtime/partial_sums.hpp"

namespace tapeflow::kernels {
namespace {

// With one channel in each group, the filter has the same memory as that of this depthwise convolution.
Convolution as_depthwise(const Convolution& shape, int64_t groups) {
  return {.windows = shape.windows, .filters = shape.filters / groups};
}

int64_t filter_size(const Convolution& shape, int64_t groups) { return shape.filter_size() / groups; }

int64_t output_row_cost(const Convolution& shape, int64_t groups) {
  return shape.windows.columns.output * filter_size(shape, groups);
}

enum class Role { input, filter, output };

template <class T>
struct Operand {
  Role role;
  T* values;
};

/// One of the three tensors, as [blocks, depth, groups, width]. A block is a pixel, or a tap of the filter.
struct Layout {
  int64_t blocks;
  int64_t depth;
  int64_t width;

  int64_t rows() const { return blocks * depth; }
  int64_t group_size() const { return rows() * width; }
  bool operator==(const Layout&) const = default;
};

Layout layout_of(Role role, const Convolution& group) {
  const Windows& windows = group.windows;
  if (role == Role::filter) return {.blocks = windows.taps(), .depth = windows.channels, .width = group.filters};
  if (role == Role::output)
    return {.blocks = windows.batch * windows.image_windows(), .depth = 1, .width = group.filters};
  return {.blocks = windows.batch * windows.rows.input * windows.columns.input, .depth = 1, .width = windows.channels};
}

template <class T>
void copy_rows(const Layout& layout, const T* from, int64_t from_stride, T* to, int64_t to_stride) {
  const int64_t row_bytes = layout.width * static_cast<int64_t>(sizeof(T));
  parallel_for(layout.rows(), copy_cost(row_bytes), [&](int64_t begin, int64_t end) {
    with_copier(row_bytes, [=](auto copy) {
      for (int64_t row = begin; row < end; ++row) {
        copy(reinterpret_cast<std::byte*>(to + row * to_stride),
             reinterpret_cast<const std::byte*>(from + row * from_stride));
      }
    });
  });
}

// Calls `kernel(first, second, result)` for each group, on copies that hold that group alone.
template <class T, class Kernel>
void for_each_group(const Convolution& group, int64_t groups, Operand<const T> first, Operand<const T> second,
                    Operand<T> result, const Kernel& kernel) {
  const Layout first_layout = layout_of(first.role, group);
  const Layout second_layout = layout_of(second.role, group);
  const Layout result_layout = layout_of(result.role, group);
  if (first_layout.group_size() == 0 || second_layout.group_size() == 0 || result_layout.group_size() == 0) {
    std::fill_n(result.values, result_layout.group_size() * groups, T{0});
    return;
  }

  const auto run_groups = [&](int64_t begin, int64_t end) {
    const Scratch<T> first_copy(first_layout.group_size());
    const Scratch<T> second_copy(second_layout.group_size());
    const Scratch<T> result_copy(result_layout.group_size());
    for (int64_t i = begin; i < end; ++i) {
      const auto copy_out = [&](const Layout& layout, const T* from, T* to) {
        copy_rows(layout, from + i * layout.width, groups * layout.width, to, layout.width);
      };
      copy_out(first_layout, first.values, first_copy.data());
      copy_out(second_layout, second.values, second_copy.data());
      kernel(first_copy.data(), second_copy.data(), result_copy.data());
      const int64_t width = result_layout.width;
      copy_rows(result_layout, result_copy.data(), width, result.values + i * width, groups * width);
    }
  };
  // A few groups would not keep all threads busy, so the threads then share each group.
  if (groups < 2 * static_cast<int64_t>(thread_limit())) return run_groups(0, groups);
  parallel_for(groups, layout_of(Role::output, group).rows() * group.filter_size(), run_groups);
}

// Copies a tensor to another depth and width, by cutting or by padding with zeros.
template <class T>
void copy_resized(int64_t groups, const Layout& from_layout, const T* from, const Layout& to_layout, T* to) {
  const int64_t from_width = from_layout.width;
  const int64_t to_width = to_layout.width;
  const int64_t from_size = from_layout.depth * groups * from_width;
  const int64_t to_size = to_layout.depth * groups * to_width;
  const int64_t rows = std::min(from_layout.depth, to_layout.depth) * groups;
  parallel_for(to_layout.blocks, to_size, [=](int64_t begin, int64_t end) {
    for (int64_t block = begin; block < end; ++block) {
      const T* source = from + block * from_size;
      T* target = to + block * to_size;
      if (to_size > from_size) std::fill_n(target, to_size, T{0});
      // The rows are the inner loop, since they are short and many.
      for (int64_t column = 0; column < std::min(from_width, to_width); ++column) {
        for (int64_t row = 0; row < rows; ++row) target[row * to_width + column] = source[row * from_width + column];
      }
    }
  });
}

/// The narrow loops need as many filters as channels, and a power of two of each. Other groups are padded to that.
template <class T>
class NarrowGroups {
 public:
  NarrowGroups(const Convolution& shape, int64_t groups)
      : groups_(groups), group_(shape.one_group(groups)), padded_(shape) {
    const auto widest = static_cast<uint64_t>(std::max(group_.windows.channels, group_.filters));
    const auto width = static_cast<int64_t>(std::bit_ceil(widest));
    if (group_.filter_size() > 0) loops_ = narrow_group_loops<T>(width);
    padded_.windows.channels = groups * width;
    padded_.filters = groups * width;
  }

  bool have_loops() const { return loops_ != nullptr; }

  // Calls `kernel(loops, shape, groups, first, second, result)` on the padded groups.
  template <class Kernel>
  void run(const Kernel& kernel, Operand<const T> first, Operand<const T> second, Operand<T> result) const {
    const Scratch<T> first_copy(copy_size(first.role));
    const Scratch<T> second_copy(copy_size(second.role));
    const Scratch<T> result_copy(copy_size(result.role));
    const T* first_values = pad(first, first_copy.data());
    const T* second_values = pad(second, second_copy.data());
    if (result_copy.data() == nullptr)
      return kernel(*loops_, padded_, groups_, first_values, second_values, result.values);

    kernel(*loops_, padded_, groups_, first_values, second_values, result_copy.data());
    copy_resized(groups_, padded_layout(result.role), result_copy.data(), layout_of(result.role, group_),
                 result.values);
  }

 private:
  Layout padded_layout(Role role) const { return layout_of(role, padded_.one_group(groups_)); }

  // Zero for a tensor that needs no padding.
  int64_t copy_size(Role role) const {
    return padded_layout(role) == layout_of(role, group_) ? 0 : padded_layout(role).group_size() * groups_;
  }

  const T* pad(Operand<const T> operand, T* copy) const {
    if (copy == nullptr) return operand.values;
    copy_resized(groups_, layout_of(operand.role, group_), operand.values, padded_layout(operand.role), copy);
    return copy;
  }

  int64_t groups_;
  Convolution group_;
  Convolution padded_;
  const NarrowGroupLoops<T>* loops_ = nullptr;
};

template <class T>
void narrow_convolve(const NarrowGroupLoops<T>& loops, const Convolution& shape, int64_t groups, const T* input,
                     const T* filter, T* output) {
  parallel_for(shape.windows.output_rows(), output_row_cost(shape, groups), [&](int64_t begin, int64_t end) {
    for_each_run(shape.windows, begin, end,
                 [&](const WindowRun& run) { loops.weighted_sum(run, input, filter, output); });
  });
}

// Windows overlap, so a thread takes whole images.
template <class T>
void narrow_input_gradient(const NarrowGroupLoops<T>& loops, const Convolution& shape, int64_t groups, const T* filter,
                           const T* upstream, T* gradient) {
  const Windows& windows = shape.windows;
  const int64_t channels = windows.channels;
  const int64_t width = channels / groups;
  const Scratch<T> transposed(filter_size(shape, groups));
  for (int64_t tap = 0; tap < windows.taps(); ++tap) {
    for (int64_t group = 0; group < groups; ++group) {
      const int64_t corner = (tap * channels + group) * width;
      for (int64_t c = 0; c < width; ++c) {
        for (int64_t f = 0; f < width; ++f) transposed[corner + f * channels + c] = filter[corner + c * channels + f];
      }
    }
  }

  const int64_t height = windows.rows.output;
  parallel_for(windows.batch, height * output_row_cost(shape, groups), [&](int64_t begin, int64_t end) {
    for (int64_t image = begin; image < end; ++image) {
      std::fill_n(gradient + image * windows.image_size(), windows.image_size(), T{0});
      for_each_run(windows, image * height, (image + 1) * height,
                   [&](const WindowRun& run) { loops.scatter_weighted(run, upstream, transposed.data(), gradient); });
    }
  });
}

template <class T>
void narrow_filter_gradient(const NarrowGroupLoops<T>& loops, const Convolution& shape, int64_t groups, const T* input,
                            const T* upstream, T* gradient) {
  const int64_t size = filter_size(shape, groups);
  const auto sum_rows = [&](int64_t begin, int64_t end, T* sum) {
    std::fill_n(sum, size, T{0});
    for_each_run(shape.windows, begin, end,
                 [&](const WindowRun& run) { loops.add_to_weights(run, input, upstream, sum); });
  };
  const int parts = threads_for_filter_gradient(shape.windows, output_row_cost(shape, groups));
  sum_in_parts(parts, shape.windows.output_rows(), gradient, size, sum_rows);
}

}  // namespace

template <class T>
bool groups_suit_tile(const Convolution& shape, int64_t groups) {
  if (shape.windows.channels == groups || NarrowGroups<T>(shape, groups).have_loops()) return false;
  const Convolution group = shape.one_group(groups);
  return suits_tile(group) && !(std::is_same_v<T, float> && suits_winograd(group));
}

template <class T>
void grouped_convolve(const Convolution& shape, int64_t groups, const T* input, const T* filter, T* output,
                      const Epilogue<T>& epilogue) {
  const Operand<const T> first = {Role::input, input};
  const Operand<const T> second = {Role::filter, filter};
  const Operand<T> result = {Role::output, output};
  if constexpr (std::is_floating_point_v<T>) {
    if (shape.windows.channels == groups)
      return depthwise_convolve(as_depthwise(shape, groups), input, filter, output, epilogue);
    if (groups_suit_tile<T>(shape, groups))
      return multiply_patches(shape, groups, input, {.values = filter, .stride = shape.filters}, output, epilogue);
    const NarrowGroups<T> narrow(shape, groups);
    if (narrow.have_loops()) {
      narrow.run(narrow_convolve<T>, first, second, result);
      return apply_epilogue(shape, epilogue, output);
    }
  }
  const Convolution group = shape.one_group(groups);
  for_each_group(group, groups, first, second, result, [&](auto... copies) { convolve<T>(group, copies...); });
  apply_epilogue(shape, epilogue, output);
}

template <class T>
void grouped_input_gradient(const Convolution& shape, int64_t groups, const T* filter, const T* upstream, T* gradient) {
  const Operand<const T> first = {Role::filter, filter};
  const Operand<const T> second = {Role::output, upstream};
  const Operand<T> result = {Role::input, gradient};
  if constexpr (std::is_floating_point_v<T>) {
    if (shape.windows.channels == groups)
      return depthwise_input_gradient(as_depthwise(shape, groups), filter, upstream, gradient);
    const NarrowGroups<T> narrow(shape, groups);
    if (narrow.have_loops()) return narrow.run(narrow_input_gradient<T>, first, second, result);
  }
  const Convolution group = shape.one_group(groups);
  for_each_group(group, groups, first, second, result,
                 [&](auto... copies) { convolve_input_gradient<T>(group, copies...); });
}

template <class T>
void grouped_filter_gradient(const Convolution& shape, int64_t groups, const T* input, const T* upstream, T* gradient) {
  const Operand<const T> first = {Role::input, input};
  const Operand<const T> second = {Role::output, upstream};
  const Operand<T> result = {Role::filter, gradient};
  if constexpr (std::is_floating_point_v<T>) {
    if (shape.windows.channels == groups)
      return depthwise_filter_gradient(as_depthwise(shape, groups), input, upstream, gradient);
    const NarrowGroups<T> narrow(shape, groups);
    if (narrow.have_loops()) return narrow.run(narrow_filter_gradient<T>, first, second, result);
  }
  const Convolution group = shape.one_group(groups);
  for_each_group(group, groups, first, second, result,
                 [&](auto... copies) { convolve_filter_gradient<T>(group, copies...); });
}

template bool groups_suit_tile<float>(const Convolution&, int64_t);
template bool groups_suit_tile<double>(const Convolution&, int64_t);
template void grouped_convolve(const Convolution&, int64_t, const float*, const float*, float*, const Epilogue<float>&);
template void grouped_convolve(const Convolution&, int64_t, const double*, const double*, double*,
                               const Epilogue<double>&);
template void grouped_convolve(const Convolution&, int64_t, const int32_t*, const int32_t*, int32_t*,
                               const Epilogue<int32_t>&);
template void grouped_input_gradient(const Convolution&, int64_t, const float*, const float*, float*);
template void grouped_input_gradient(const Convolution&, int64_t, const double*, const double*, double*);
template void grouped_input_gradient(const Convolution&, int64_t, const int32_t*, const int32_t*, int32_t*);
template void grouped_filter_gradient(const Convolution&, int64_t, const float*, const float*, float*);
template void grouped_filter_gradient(const Convolution&, int64_t, const double*, const double*, double*);
template void grouped_filter_gradient(const Convolution&, int64_t, const int32_t*, const int32_t*, int32_t*);

}  // namespace tapeflow::kernels
