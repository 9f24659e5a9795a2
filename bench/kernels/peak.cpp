#include "bench/kernels/peak.hpp"

#include <hwy/aligned_allocator.h>

#include <algorithm>
#include <thread>
#include <vector>

#include "tapeflow/measure/benchmark.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "bench/kernels/peak.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tapeflow::bench::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// Enough independent sums to keep the FMA units busy, and few enough to fit in the target's 16 or 32 vector registers.
constexpr int kSums = HWY_ARCH_X86 && HWY_MAX_BYTES < 64 ? 12 : 24;

// Returns how many floating-point operations it did.
template <class T>
double multiply_add(int steps) {
  const hn::ScalableTag<T> d;
  volatile T opaque = 0.5;  // The compiler may assume nothing about the operands, and must keep the result.
  const auto factor = hn::Set(d, opaque);
  const auto addend = hn::Set(d, opaque);
  hn::Vec<decltype(d)> sums[kSums];
#pragma GCC unroll 24
  for (auto& sum : sums) sum = hn::Set(d, opaque);
  for (int step = 0; step < steps; ++step) {
#pragma GCC unroll 24
    for (auto& sum : sums) sum = hn::MulAdd(sum, factor, addend);
  }
#pragma GCC unroll 24
  for (const auto& sum : sums) opaque = hn::GetLane(hn::SumOfLanes(d, sum));
  return 2.0 * steps * kSums * static_cast<double>(hn::Lanes(d));
}

double arithmetic(DType dtype, int steps) {
  switch (dtype) {
    case float32:
      return multiply_add<float>(steps);
    case float64:
#if HWY_HAVE_FLOAT64
      return multiply_add<double>(steps);
#endif
    case int32:
    case int64:
    case uint8:
    case boolean:
      break;
  }
  detail::refuse_dtype("peak_flops", dtype);
}

// One pass of `traffic`, with next to no arithmetic. The arrays lie one after the other. Each has `count` floats, which
// must be a multiple of four vectors.
void stream(const Traffic& traffic, float* arrays, size_t count) {
  const hn::ScalableTag<float> d;
  const size_t lanes = hn::Lanes(d);
  const float* x = arrays;
  const float* y = arrays + count;
  float* out = arrays + traffic.reads * count;
  if (traffic.writes == 0) {
    hn::Vec<decltype(d)> bits[] = {hn::Zero(d), hn::Zero(d), hn::Zero(d), hn::Zero(d)};
    for (size_t i = 0; i < count; i += 4 * lanes) {
#pragma GCC unroll 4
      for (size_t j = 0; j < 4; ++j) bits[j] = hn::Or(bits[j], hn::Load(d, x + i + j * lanes));
    }
    hn::Store(hn::Or(hn::Or(bits[0], bits[1]), hn::Or(bits[2], bits[3])), d, arrays);
  } else if (traffic.reads == 1) {
#pragma GCC unroll 4
    for (size_t i = 0; i < count; i += lanes) hn::Store(hn::Neg(hn::Load(d, x + i)), d, out + i);
  } else {
#pragma GCC unroll 4
    for (size_t i = 0; i < count; i += lanes) hn::Store(hn::Or(hn::Load(d, x + i), hn::Load(d, y + i)), d, out + i);
  }
}

}  // namespace tapeflow::bench::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapeflow::bench {
namespace {

HWY_EXPORT(arithmetic);
HWY_EXPORT(stream);

// The best time in which all threads do one part each. A part must take far longer than starting the threads.
double least_seconds(int threads, const std::function<void(int part)>& do_part) {
  const auto do_all = [&] {
    std::vector<std::jthread> others;
    for (int part = 1; part < threads; ++part) others.emplace_back(do_part, part);
    do_part(0);
  };
  return benchmark(do_all, {.seconds = 0.1}).min;
}

}  // namespace

double peak_flops(DType dtype, int threads) {
  constexpr int kSteps = 50'000;
  const auto run = [dtype](int /*part*/) { return HWY_DYNAMIC_DISPATCH(arithmetic)(dtype, kSteps); };
  const double flops_per_part = run(0);
  return flops_per_part * threads / least_seconds(threads, run);
}

double peak_bandwidth(const Traffic& traffic, int threads) {
  // Each thread gets its share of every array, and passes over it often enough to take a measurable time.
  constexpr size_t kFourWidestVectors = 64;
  constexpr size_t kLeastFloatsPerPart = 1 << 20;
  const size_t count = hwy::RoundUpTo(hwy::DivCeil(traffic.array_bytes, sizeof(float) * threads), kFourWidestVectors);
  const size_t floats = count * (traffic.reads + traffic.writes);
  const size_t passes = hwy::DivCeil(kLeastFloatsPerPart, count);

  const auto arrays = hwy::AllocateAligned<float>(floats * threads);
  if (!arrays) throw std::bad_alloc();
  std::fill_n(arrays.get(), floats * threads, 1.0F);

  const double seconds = least_seconds(threads, [&](int part) {
    const auto pass = HWY_DYNAMIC_DISPATCH(stream);
    for (size_t i = 0; i < passes; ++i) pass(traffic, arrays.get() + part * floats, count);
  });
  return static_cast<double>(floats * sizeof(float) * passes * threads) / seconds;
}

}  // namespace tapeflow::bench
#endif
