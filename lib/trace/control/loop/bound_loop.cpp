#include "lib/trace/control/loop/bound_loop.hpp"

#include <algorithm>
#include <cstring>

namespace tapeflow {
namespace {

// A reversed loop reads each slice forwards but takes the slices backwards, which the CPU's own prefetcher does not
// follow. For slices of 512 bytes, fetching them this far ahead takes a third off the time of a gradient.
constexpr size_t kLargestSliceToPrefetch = 2048;
constexpr int64_t kPrefetchDistance = 4;
constexpr size_t kCacheLineBytes = 64;

void prefetch_earlier_slice(const std::byte* slice, size_t slice_bytes) {
  if (slice_bytes > kLargestSliceToPrefetch) return;
  const std::byte* earlier = slice - kPrefetchDistance * slice_bytes;
  for (size_t offset = 0; offset < slice_bytes; offset += kCacheLineBytes) __builtin_prefetch(earlier + offset);
}

}  // namespace

BoundLoop::BoundLoop(const Loop& loop, const Tensors& inputs, const Flags& used_outputs, Program body,
                     std::optional<Program> condition)
    : loop_(loop), gives_iterations_(used_outputs[Loop::kIterationsOutput]) {
  const Flags needed = loop.needed_inputs(used_outputs);
  int next_output = gives_iterations_ ? 1 : 0;
  for (size_t feed = 0; feed < loop.first_capture(); ++feed) {
    if (!needed[Loop::input_of_feed(feed)]) continue;
    if (feed >= loop.form().num_carries) {
      sequences_.push_back({.feed = feed, .slice_bytes = body.bytes(body.arguments[feed])});
      continue;
    }
    const size_t bytes = impl(inputs[Loop::input_of_feed(feed)]).bytes();
    const int output = used_outputs[Loop::output_of_fetch(feed)] ? next_output++ : kUnused;
    carries_.push_back({.feed = feed, .bytes = bytes, .offset = carry_bytes_, .output = output});
    carry_bytes_ += (bytes / pool::kAlignment + 1) * pool::kAlignment;
  }
  for (const ValueId output : std::span(body.results).subspan(carries_.size()))
    output_bytes_.push_back(body.bytes(output));

  body.invariant_arguments.assign(body.arguments.begin() + static_cast<int>(loop.first_capture()),
                                  body.arguments.end());
  body_.emplace(std::move(body));
  if (condition) {
    const std::vector<ValueId>& arguments = condition->arguments;
    condition->invariant_arguments.assign(arguments.begin() + static_cast<int>(loop.form().num_carries),
                                          arguments.end());
    condition_.emplace(std::move(*condition));
  }
}

void BoundLoop::bind_captures(Buffers buffers, BoundPlan::Runner& body,
                              std::optional<BoundPlan::Runner>& condition) const {
  const LoopForm& form = loop_.form();
  for (size_t feed = loop_.first_capture(); feed < form.body->num_inputs(); ++feed) {
    body.bind_invariant(feed, buffers.in<void>(Loop::input_of_feed(feed)));
  }
  if (!condition) return;
  for (size_t feed = form.num_carries; feed < form.condition->num_inputs(); ++feed) {
    condition->bind_invariant(feed, buffers.in<void>(loop_.input_of_condition_feed(feed)));
  }
}

bool BoundLoop::holds(BoundPlan::Runner& condition, std::span<const void* const> carries) const {
  bool result = false;
  for (size_t i = 0; i < carries_.size(); ++i) condition.bind_argument(carries_[i].feed, carries[i]);
  condition.bind_result(0, &result);
  condition.run();
  return result;
}

int64_t BoundLoop::run(Buffers buffers, Stacks& stacks) const {
  BoundPlan::Runner body(*body_);
  std::optional<BoundPlan::Runner> condition;
  if (condition_) condition.emplace(*condition_);
  bind_captures(buffers, body, condition);

  const pool::Block carry_memory = pool::make_block(2 * carry_bytes_);
  pool::Vector<const void*> carries;
  carries.reserve(carries_.size());
  for (const Carry& carry : carries_) carries.push_back(buffers.in<void>(Loop::input_of_feed(carry.feed)));

  const int64_t count = *buffers.in<int64_t>(Loop::kCountInput);
  const bool reverse = loop_.form().reverse;
  int64_t iteration = 0;
  for (; iteration < count; ++iteration) {
    if (condition && !holds(*condition, carries)) break;
    if (stacks.grow && iteration == stacks.capacity) stacks.grow(stacks);

    std::byte* next_carries = carry_memory.get() + iteration % 2 * carry_bytes_;
    for (size_t i = 0; i < carries_.size(); ++i) {
      std::byte* next = next_carries + carries_[i].offset;
      body.bind_argument(carries_[i].feed, carries[i]);
      body.bind_result(i, next);
      carries[i] = next;
    }

    const int64_t position = reverse ? count - 1 - iteration : iteration;
    for (const auto& [feed, slice_bytes] : sequences_) {
      const std::byte* slice = buffers.in<std::byte>(Loop::input_of_feed(feed)) + position * slice_bytes;
      body.bind_argument(feed, slice);
      if (reverse && position >= kPrefetchDistance) prefetch_earlier_slice(slice, slice_bytes);
    }
    for (size_t i = 0; i < output_bytes_.size(); ++i) {
      body.bind_result(carries_.size() + i, stacks.starts[i] + position * output_bytes_[i]);
    }
    body.run();
  }

  if (gives_iterations_) *buffers.out<int64_t>(0) = iteration;
  for (size_t i = 0; i < carries_.size(); ++i) {
    const Carry& carry = carries_[i];
    if (carry.output != kUnused && carry.bytes > 0)
      std::memcpy(buffers.out<void>(carry.output), carries[i], carry.bytes);
  }
  return iteration;
}

}  // namespace tapeflow
