#include "kernels/linalg/substitution.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/linalg/substitution.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/simd/partial-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tapeflow::kernels::HWY_NAMESPACE {
namespace {

// Solves for V vectors of columns, of which `x` is the first row.
template <class D, int V, class T>
HWY_INLINE void substitute_vectors(const SmallSystem<T>& system, T* x) {
  const D d;
  const int64_t x_stride = system.x_stride;
  const int64_t column_stride = system.column_stride;
  for (int64_t i = 0; i < system.order; ++i) {
    const T* lower_row = system.lower + i * system.row_stride;
    T* const row = x + i * x_stride;
    hn::Vec<D> sums[V];
#pragma GCC unroll 4
    for (int v = 0; v < V; ++v) sums[v] = hn::LoadU(d, row + v * kLanesOf<D>);

    for (int64_t j = 0; j < i; ++j) {
      const auto factor = hn::Set(d, lower_row[j * column_stride]);
#pragma GCC unroll 4
      for (int v = 0; v < V; ++v) {
        sums[v] = hn::MulAdd(factor, hn::LoadU(d, x + j * x_stride + v * kLanesOf<D>), sums[v]);
      }
    }

    // Negating the sum would turn zeros into -0, which subtracting it from zero does not.
    const auto diagonal = hn::Set(d, lower_row[i * column_stride]);
#pragma GCC unroll 4
    for (int v = 0; v < V; ++v) hn::StoreU(hn::Div(hn::Sub(hn::Zero(d), sums[v]), diagonal), d, row + v * kLanesOf<D>);
  }
}

// Solves for the columns from `column` on, with vectors of `D` and then with ever narrower ones.
template <class D, class T>
HWY_INLINE void substitute_rest(const SmallSystem<T>& system, int64_t column) {
  for (; column + kLanesOf<D> <= system.columns; column += kLanesOf<D>) {
    substitute_vectors<D, 1>(system, system.x + column);
  }
  if constexpr (kLanesOf<D> > 1) substitute_rest<hn::Half<D>>(system, column);
}

template <class T>
HWY_INLINE void substitute_all(const SmallSystem<T>& system) {
  // Each row waits for the one before it. Several vectors side by side hide that latency.
  using D = hn::ScalableTag<T>;
  constexpr int kVectors = 4;
  int64_t column = 0;
  for (; column + kVectors * kLanesOf<D> <= system.columns; column += kVectors * kLanesOf<D>) {
    substitute_vectors<D, kVectors>(system, system.x + column);
  }
  substitute_rest<D>(system, column);
}

void substitute_floats(const SmallSystem<float>& system) { substitute_all(system); }
void substitute_doubles(const SmallSystem<double>& system) { substitute_all(system); }

}  // namespace
}  // namespace tapeflow::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapeflow::kernels {

HWY_EXPORT(substitute_floats);
HWY_EXPORT(substitute_doubles);

template <>
void substitute(const SmallSystem<float>& system) {
  HWY_DYNAMIC_DISPATCH(substitute_floats)(system);
}

template <>
void substitute(const SmallSystem<double>& system) {
  HWY_DYNAMIC_DISPATCH(substitute_doubles)(system);
}

}  // namespace tapeflow::kernels
#endif
