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

const Loops& exp() { return kVectorLoops<math::exp<Floats>, math::exp<Doubles>, /*kCost=*/3>; }
const Loops& log() { return kVectorLoops<math::log<Floats>, math::log<Doubles>, /*kCost=*/4>; }
const Loops& sin() { return kVectorLoops<math::sin<Floats>, math::sin<Doubles>, /*kCost=*/4>; }
const Loops& cos() { return kVectorLoops<math::cos<Floats>, math::cos<Doubles>, /*kCost=*/4>; }
const Loops& tanh() { return kVectorLoops<math::tanh<Floats>, math::tanh<Doubles>, /*kCost=*/3>; }
const Loops& erf() { return kFloat32VectorLoops<math::erf<Floats>, scalar::erf, /*kCost=*/6>; }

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

}  // namespace tapeflow::kernels
#endif
