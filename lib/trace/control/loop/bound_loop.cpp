#include "lib/trace/control/loop/bound_loop.hpp"

#include <algorithm>
#include <cstring>

namespace tapeflow {
namespace {

void copy_bytes(void* to, const void* from, size_t bytes) {
  if (bytes > 0) std::memcpy(to, from, bytes);
}

}  // namespace

BoundLoop::BoundLoop(const Loop& loop, const Flags& used_outputs, Program body, std::optional<Program> condition)
    : loop_(loop), gives_iterations_(used_outputs[Loop::kIterationsOutput]) {
  const Flags needed = loop.needed_inputs(used_outputs);
  int next_output = gives_iterations_ ? 1 : 0;
  for (size_t feed = 0; feed < loop.first_capture(); ++feed) {
    if (!needed[Loop::input_of_feed(feed)]) continue;
    if (feed >= loop.form().num_carries) {
      sequences_.push_back({.feed = feed, .slice_bytes = body.bytes(body.arguments[feed])});
      continue;
    }
    const size_t bytes = body.bytes(body.arguments[feed]);
    const int output = used_outputs[Loop::output_of_fetch(feed)] ? next_output++ : kNone;
    carries_.push_back({.feed = feed, .bytes = bytes, .offset = carry_bytes_, .output = output});
    carry_bytes_ += (bytes / pool::kAlignment + 1) * pool::kAlignment;
  }
  first_stack_output_ = next_output;
  for (const ValueId output : std::span(body.results).subspan(carries_.size())) {
    stacks_.push_back({.slice_bytes = body.bytes(output)});
  }

  choose_homes(body);
  body.mark_invariant_from(loop.first_capture());
  body_.emplace(std::move(body));
  if (condition) {
    condition->mark_invariant_from(loop.form().num_carries);
    condition_.emplace(std::move(*condition));
  }
}

void BoundLoop::choose_homes(Program& body) {
  const std::vector<ValueId> owners = find_alias_owners(body);
  const std::vector<ValueId> results = std::exchange(body.results, {});
  const auto keep_result = [&](size_t position) {
    body.results.push_back(results[position]);
    return static_cast<int>(body.results.size() - 1);
  };

  // The stacks of a loop with a condition move as they grow, so they cannot be homes.
  Flags can_be_home(stacks_.size(), loop_.form().condition == nullptr);
  const auto move_to_stack_of = [&](ValueId value, Home home, Carry& carry) {
    for (size_t stack = 0; stack < stacks_.size() && carry.home == Home::own_memory; ++stack) {
      if (!can_be_home[stack] || owners[results[carries_.size() + stack]] != value) continue;
      carry.home = home;
      carry.host = stack;
      can_be_home[stack] = false;
    }
  };

  Flags is_home(stacks_.size());
  for (size_t i = 0; i < carries_.size(); ++i) {
    Carry& carry = carries_[i];
    const ValueId next = owners[results[i]];
    const auto slice = std::ranges::find(sequences_, next, [&](const Sequence& s) { return body.arguments[s.feed]; });
    if (slice != sequences_.end()) {
      carry.home = Home::slice;
      carry.host = slice - sequences_.begin();
      continue;
    }
    move_to_stack_of(body.arguments[carry.feed], Home::next_output, carry);
    move_to_stack_of(next, Home::output, carry);
    if (carry.home != Home::own_memory) is_home[carry.host] = true;
    carry.result = keep_result(i);
  }
  for (size_t stack = 0; stack < stacks_.size(); ++stack) {
    if (!is_home[stack]) stacks_[stack].result = keep_result(carries_.size() + stack);
  }
}

/// The state of one run of the loop.
class BoundLoop::Run {
 public:
  Run(const BoundLoop& loop, Buffers buffers, Stacks& stacks)
      : loop_(loop),
        buffers_(buffers),
        stacks_(stacks),
        count_(*buffers.in<int64_t>(Loop::kCountInput)),
        body_(*loop.body_),
        carry_memory_(pool::make_block(2 * loop.carry_bytes_)) {
    if (loop.condition_) condition_.emplace(*loop.condition_);
    bind_captures();
    carries_.reserve(loop.carries_.size());
    for (const Carry& carry : loop.carries_) {
      carries_.push_back(buffers.in<void>(Loop::input_of_feed(carry.feed)));
      if (carry.home == Home::next_output && count_ > 0) {
        copy_bytes(output_at(carry.host, 0), carries_.back(), carry.bytes);
      }
    }
  }

  int64_t run() {
    int64_t iteration = 0;
    for (; iteration < count_ && (!condition_ || condition_holds()); ++iteration) {
      if (condition_ && stacks_.grow && iteration == stacks_.capacity) stacks_.grow(stacks_);
      bind(iteration);
      body_.run();
    }

    if (loop_.gives_iterations_) *buffers_.out<int64_t>(0) = iteration;
    for (size_t i = 0; i < carries_.size(); ++i) {
      const Carry& carry = loop_.carries_[i];
      if (carry.output != kNone) copy_bytes(buffers_.out<void>(carry.output), carries_[i], carry.bytes);
    }
    return iteration;
  }

 private:
  void bind_captures() {
    const Loop& op = loop_.loop_;
    for (size_t feed = op.first_capture(); feed < op.form().body->num_inputs(); ++feed) {
      body_.bind_invariant(feed, buffers_.in<void>(Loop::input_of_feed(feed)));
    }
    if (!condition_) return;
    for (size_t feed = op.form().num_carries; feed < op.form().condition->num_inputs(); ++feed) {
      condition_->bind_invariant(feed, buffers_.in<void>(op.input_of_condition_feed(feed)));
    }
  }

  bool condition_holds() {
    bool holds = false;
    for (size_t i = 0; i < carries_.size(); ++i) condition_->bind_argument(loop_.carries_[i].feed, carries_[i]);
    condition_->bind_result(0, &holds);
    condition_->run();
    return holds;
  }

  int64_t position_of(int64_t iteration) const { return reverse_ ? count_ - 1 - iteration : iteration; }

  const std::byte* slice_at(const Sequence& sequence, int64_t iteration) const {
    return buffers_.in<std::byte>(Loop::input_of_feed(sequence.feed)) + position_of(iteration) * sequence.slice_bytes;
  }

  std::byte* output_at(size_t stack, int64_t iteration) const {
    return stacks_.starts[stack] + position_of(iteration) * loop_.stacks_[stack].slice_bytes;
  }

  /// Where an iteration writes a carry.
  std::byte* next_place(const Carry& carry, int64_t iteration) const {
    if (carry.home == Home::output) return output_at(carry.host, iteration);
    if (carry.home == Home::next_output && iteration + 1 < count_) return output_at(carry.host, iteration + 1);
    return carry_memory_.get() + (iteration & 1) * loop_.carry_bytes_ + carry.offset;
  }

  void bind(int64_t iteration) {
    const void** place = carries_.data();
    for (const Carry& carry : loop_.carries_) {
      body_.bind_argument(carry.feed, *place);
      if (carry.home == Home::slice) {
        *place = slice_at(loop_.sequences_[carry.host], iteration);
      } else {
        std::byte* next = next_place(carry, iteration);
        body_.bind_result(carry.result, next);
        *place = next;
      }
      ++place;
    }
    for (const Sequence& sequence : loop_.sequences_) body_.bind_argument(sequence.feed, slice_at(sequence, iteration));
    for (size_t stack = 0; stack < stacks_.starts.size(); ++stack) {
      const int result = loop_.stacks_[stack].result;
      if (result != kNone) body_.bind_result(result, output_at(stack, iteration));
    }
  }

  const BoundLoop& loop_;
  const bool reverse_ = loop_.loop_.form().reverse;
  Buffers buffers_;
  Stacks& stacks_;
  const int64_t count_;
  BoundPlan::Runner body_;
  std::optional<BoundPlan::Runner> condition_;
  pool::Block carry_memory_;
  pool::Vector<const void*> carries_;  // Where each lies now.
};

int64_t BoundLoop::run(Buffers buffers, Stacks& stacks) const { return Run(*this, buffers, stacks).run(); }

void BoundLoop::run(Buffers buffers) const {
  Stacks stacks;
  for (int stack = 0; stack < std::ssize(stacks_); ++stack) {
    stacks.starts.push_back(buffers.out<std::byte>(first_stack_output_ + stack));
  }
  run(buffers, stacks);
}

}  // namespace tapeflow
