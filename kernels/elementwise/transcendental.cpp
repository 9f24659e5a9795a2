// The transcendental functions that have vector code.
#include "kernels/elementwise/elementwise.hpp"
#include "kernels/elementwise/scalar_math.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/elementwise/transcendental.cpp"
#include <hwy/foreach_target.h>

#include "kernels/elementwise/gaussian-inl.hpp"
#include "kernels/elementwise/vector_loop-inl.hpp"
#include "kernels/simd/vector_math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tapeflow::kernels::HWY_NAMESPACE {
namespace {

const Loops& exp() { return TAPEFLOW_COSTLY_LOOPS(math::exp, /*cost=*/3); }
const Loops& log() { return TAPEFLOW_COSTLY_LOOPS(math::log, /*cost=*/4); }
const Loops& sin() { return TAPEFLOW_COSTLY_LOOPS(math::sin, /*cost=*/4); }
const Loops& cos() { return TAPEFLOW_COSTLY_LOOPS(math::cos, /*cost=*/4); }
const Loops& tanh() { return TAPEFLOW_COSTLY_LOOPS(math::tanh, /*cost=*/3); }
const Loops& erf() { return kFloat32VectorLoops<math::erf<Floats>, scalar::erf, /*kCost=*/6>; }
const Loops& ndtr() { return kFloat32VectorLoops<math::ndtr<Floats>, scalar::ndtr, /*kCost=*/6>; }

}  // namespace
}  // namespace tapeflow::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapeflow::kernels {

TAPEFLOW_DISPATCH_LOOPS(exp)
TAPEFLOW_DISPATCH_LOOPS(log)
TAPEFLOW_DISPATCH_LOOPS(sin)
TAPEFLOW_DISPATCH_LOOPS(cos)
TAPEFLOW_DISPATCH_LOOPS(tanh)
TAPEFLOW_DISPATCH_LOOPS(erf)
TAPEFLOW_DISPATCH_LOOPS(ndtr)

}  // namespace tapeflow::kernels
#endif
