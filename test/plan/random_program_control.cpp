#include "test/plan/random_program_control.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/graph/control_flow.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/reduction.hpp"
#include "tapeflow/transform/scan.hpp"
#include "tapeflow/transform/vmap.hpp"

using tf::Tensor;
using tf::Tensors;

namespace {

constexpr int kHighestRank = 4;        // Each body around a value may add an axis to it.
constexpr int64_t kLongest = 8;        // Of a scan or a batch.
constexpr int64_t kMostCounted = 5;    // The iterations of a for_loop.
constexpr int64_t kMostWhileTrue = 4;  // The iterations of a while_loop.

// These keep a carry from growing with each iteration.
const std::vector<Unary> kBounded = {
    {"tanh(x)", [](X x) { return tf::tanh(x); }},
    {"sin(x)", [](X x) { return tf::sin(x); }},
    {"clip(x, -0.9, 0.8)", [](X x) { return tf::clip_by_value(x, -0.9, 0.8); }},
    {"where(abs(x) < 0.7, x, 0.4)", [](X x) { return tf::where(tf::abs(x) < 0.7, x, 0.4); }},
};

Tensors joined(Tensors first, const Tensors& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// The tensors before position `count`, and the rest.
std::pair<Tensors, Tensors> split_at(const Tensors& tensors, size_t count) {
  const auto middle = tensors.begin() + static_cast<int>(count);
  return {Tensors(tensors.begin(), middle), Tensors(middle, tensors.end())};
}

/// A slice to build a body with. Without any, it has random values.
Tensor sample_slice(const Tensor& sequence, int axis) {
  if (sequence.shape()[axis] > 0) return tf::unstack(sequence, axis)[0];
  return random_values(tf::reduce_sum(sequence, axis).shape(), sequence.dtype());
}

/// Stacks the body's results from position `first` on. `calls` has all the results of each call.
Tensors stacked(const Body& body, const std::vector<Tensors>& calls, size_t first, int axis) {
  Tensors stacks;
  for (size_t result = first; result < body.results.size(); ++result) {
    Tensors slices;
    for (const Tensors& call : calls) slices.push_back(call[result]);
    if (slices.empty()) {
      const Tensor like = tf::expand_dims(body.sample_results[result], axis);
      tf::Shape shape = like.shape();
      shape.set(axis < 0 ? like.rank() + axis : axis, 0);
      stacks.push_back(tf::zeros(shape, like.dtype()));
    } else {
      stacks.push_back(tf::stack(slices, axis));
    }
  }
  return stacks;
}

/// Gives the last carry, and then the stacks.
Tensors run_scan(const Machine& machine, const Body& body, Tensors carry, const Tensors& xs,
                 const tf::ScanOptions& options) {
  const size_t num_carries = carry.size();
  if (!machine.runs_plain_code) {
    const auto step = [&](const Tensors& now, const Tensors& slices) {
      return split_at(body.call(machine, joined(now, slices)), num_carries);
    };
    const auto [last, stacks] = tf::scan(step, carry, xs, options);
    return joined(last, stacks);
  }

  const int64_t length = xs[0].shape()[0];
  std::vector<Tensors> calls(length);
  for (int64_t iteration = 0; iteration < length; ++iteration) {
    const int64_t position = options.reverse ? length - 1 - iteration : iteration;
    Tensors parameters = carry;
    for (const Tensor& sequence : xs) parameters.push_back(sequence(position));
    calls[position] = body.call(machine, parameters);
    carry = split_at(calls[position], num_carries).first;
  }
  return joined(carry, stacked(body, calls, num_carries, 0));
}

/// The body takes the carry, the index as a fraction, and the table's row at that index.
Tensors run_for_loop(const Machine& machine, const Body& body, const Tensor& count, Tensors carry, const Tensor& table,
                     const tf::ForLoopOptions& options) {
  const auto step = [&](const Tensor& index, const Tensors& now) {
    const Tensor fraction = tf::cast(index, table.dtype()) / kMostCounted;
    return body.call(machine, joined(now, {fraction, tf::gather(table, index)}));
  };
  if (!machine.runs_plain_code) return tf::for_loop(count, step, carry, options);
  for (int index = 0; index < count.item<int>(); ++index) carry = step(tf::constant(index), carry);
  return carry;
}

/// A clock, which is the last loop variable, runs up to `limit` in steps that depend on the carry.
Tensors run_while_loop(const Machine& machine, const Body& body, const Tensors& carry, const Tensor& limit,
                       const tf::WhileOptions& options) {
  const auto goes_on = [&](const Tensors& now) { return now.back() < limit; };
  const auto step = [&](const Tensors& now) {
    const Tensors next = body.call(machine, split_at(now, carry.size()).first);
    return joined(next, {now.back() + 1 + tf::tanh(tf::reduce_sum(next[0])) / 4});
  };
  Tensors now = joined(carry, {tf::zeros({}, limit.dtype())});
  if (!machine.runs_plain_code) return tf::while_loop(goes_on, step, now, options);

  const int64_t most = options.maximum_iterations.value_or(INT64_MAX);
  for (int64_t iteration = 0; iteration < most && goes_on(now).item<bool>(); ++iteration) now = step(now);
  return now;
}

Tensors run_cond(const Machine& machine, const Tensor& predicate, const Body& first, const Body& second) {
  const auto if_true = [&] { return first.call(machine, {}); };
  const auto if_false = [&] { return second.call(machine, {}); };
  if (!machine.runs_plain_code) return tf::cond(predicate, if_true, if_false);
  return predicate.item<bool>() ? if_true() : if_false();
}

/// `x` is always mapped, and `y` may be shared.
Tensors run_vmap(const Machine& machine, const Body& body, const Tensor& x, const Tensor& y,
                 const tf::VmapOptions& options) {
  const auto for_one = [&](const Tensor& a, const Tensor& b) { return body.call(machine, {a, b}); };
  if (!machine.runs_plain_code) return tf::vmap(for_one, options)(x, y);

  const auto example = [](const Tensor& batch, std::optional<int64_t> axis, int64_t index) {
    return axis ? tf::gather(batch, tf::constant(index), {.axis = *axis}) : batch;
  };
  std::vector<Tensors> calls;
  for (int64_t index = 0; index < x.shape()[static_cast<int>(options.in_axes[0].value_or(0))]; ++index) {
    calls.push_back(for_one(example(x, options.in_axes[0], index), example(y, options.in_axes[1], index)));
  }
  return stacked(body, calls, 0, static_cast<int>(options.out_axis));
}

}  // namespace

bool ControlBuilder::admit(int x) {
  if (controls_left_ == 0 || rank(x) > kHighestRank || 2 * size(x) > most_elements_) return false;
  --controls_left_;
  return true;
}

ControlBuilder::Effects ControlBuilder::effects_inside(bool runs_a_known_number_of_times, bool recomputes) const {
  Effects inside = effects_;
  const bool breaks_fixed_number = inside.draws == Draws::fixed_number && !runs_a_known_number_of_times;
  if (inside.draws == Draws::once || breaks_fixed_number) inside.draws = Draws::never;
  if (recomputes) inside.may_assign = false;
  if (recomputes && inside.draws == Draws::anywhere) inside.draws = Draws::fixed_number;
  return inside;
}

Body ControlBuilder::random_body(const Tensors& parameters, int start, int64_t repeats, Effects effects,
                                 const std::function<Ids(int)>& add_results) {
  const Effects effects_outside = std::exchange(effects_, effects);
  const int64_t most_outside = std::exchange(most_elements_, most_elements_ / std::max<int64_t>(repeats, 1));
  const int first_parameter = last() + 1;
  const Body body = build_body(parameters, [&] {
    const int first_move = last() + 1;
    const auto any_input = [&] { return parameters.empty() ? start : first_parameter + below(std::ssize(parameters)); };
    int x = combine(start, fitted(any_input(), dims(start)));
    for (int moves = 1 + below(3); moves > 0; --moves) {
      add_move(x);
      x = chance(4) ? any_input() : last();
    }
    return add_results(first_move);
  });
  most_elements_ = most_outside;
  effects_ = effects_outside;
  return body;
}

void ControlBuilder::add_control(const std::string& name, const Ids& inputs, const std::vector<Body>& bodies,
                                 const std::function<Tensors(const Machine&, const Tensors&)>& run) {
  Instruction instruction{.text = name + " of",
                          .run = [=](const Machine& machine) { return run(machine, machine.values_at(inputs)); }};
  for (const int input : inputs) instruction.text += fmt::format(" v{}", input);
  for (const Body& body : bodies) {
    instruction.text += " " + body.listing();
    instruction.is_stateful = instruction.is_stateful || body.is_stateful();
  }
  program_.has_control_flow = true;
  add(std::move(instruction));
}

int ControlBuilder::sliceable(int x, int axis) {
  const bool is_short = axis < rank(x) && dims(x)[axis] <= kLongest;
  if (is_short && (rank(x) == kHighestRank || !chance(3))) return x;
  const int64_t length = std::min<int64_t>(chance(10) ? 0 : 1 + below(7), most_elements_ / (size(x) + 1));
  x = with_rank(x, std::clamp(rank(x), axis, kHighestRank - 1));
  Dims shape = dims(x);
  shape.insert(shape.begin() + axis, length);
  if (chance(2)) return operand(shape);
  return combine(operand(shape), apply("expand_dims", x, [=](X v) { return tf::expand_dims(v, axis); }));
}

int ControlBuilder::scalar_from(int x) {
  if (rank(x) == 0) return x;
  const auto count = static_cast<double>(size(x) + 1);
  return apply("sum(x) / (size + 1)", x, [=](X v) { return tf::reduce_sum(v) / count; });
}

int ControlBuilder::fitted(int x, const Dims& shape) {
  if (dims(x) == shape) return x;
  const int summary = scalar_from(x);
  return combine(summary, operand(shape));
}

Ids ControlBuilder::carries_from(int x) {
  Ids carries{x};
  for (int more = below(3); more > 0; --more) carries.push_back(operand(chance(3) ? Dims{} : dims(x)));
  return carries;
}

Ids ControlBuilder::next_carries(int first_parameter, size_t count, int first_move) {
  const int last_of_moves = last();
  Ids next;
  for (int carry = first_parameter; std::cmp_less(carry - first_parameter, count); ++carry) {
    if (carry != first_parameter && chance(3)) {
      // The carry stays as it is, or becomes another carry, a slice or a capture.
      const int other = first_move - 1 - below(std::min(first_move, 6));
      next.push_back(dims(other) == dims(carry) ? other : carry);
      continue;
    }
    const int source = carry == first_parameter ? last_of_moves : last_of_moves - below(last_of_moves + 1 - first_move);
    int value = fitted(source, dims(carry));
    if (chance(2)) value = combine(value, carry);
    next.push_back(apply(one_of(kBounded), value));
  }
  return next;
}

int ControlBuilder::output_since(int first_move) {
  const int output = chance(8) ? below(last() + 1) : first_move + below(last() + 1 - first_move);
  if (size(output) > most_elements_) return scalar_from(output);
  return with_rank(output, std::min(rank(output), kHighestRank - 1));
}

void ControlBuilder::scan(int x) {
  if (!admit(x)) return;
  Ids sequences{sliceable(x, 0)};
  const Dims shape = dims(sequences[0]);
  const int64_t length = shape[0];
  if (chance(2)) sequences.push_back(operand(chance(2) ? Dims{length} : shape));
  Ids inputs = chance(8) ? Ids{} : carries_from(operand(Dims(shape.begin() + 1, shape.end())));
  const size_t num_carries = inputs.size();

  Tensors parameters = samples(inputs);
  for (const Tensor& sequence : samples(sequences)) parameters.push_back(sample_slice(sequence, 0));
  inputs.insert(inputs.end(), sequences.begin(), sequences.end());

  tf::ScanOptions options{.reverse = chance(2), .recompute = chance(4)};
  if (chance(3)) options.length = length;
  const int first = last() + 1;
  const Effects effects = effects_inside(options.length.has_value(), options.recompute);
  const Body body = random_body(parameters, first, length, effects, [&](int first_move) {
    Ids results = next_carries(first, num_carries, first_move);
    for (int more = below(2) + (chance(4) && num_carries > 0 ? 0 : 1); more > 0; --more) {
      results.push_back(output_since(first_move));
    }
    return results;
  });

  const std::string name = fmt::format("scan({} carries, reverse {}, length {}, recompute {})", num_carries,
                                       options.reverse, options.length.value_or(-1), options.recompute);
  add_control(name, inputs, {body}, [=](const Machine& machine, const Tensors& in) {
    const auto [carry, xs] = split_at(in, num_carries);
    return run_scan(machine, body, carry, xs, options);
  });
}

void ControlBuilder::for_loop(int x) {
  if (!admit(x)) return;
  Ids inputs = carries_from(x);
  const size_t num_carries = inputs.size();
  Dims table_shape = rank(x) > 0 && dims(x).back() * kMostCounted < most_elements_ ? Dims{dims(x).back()} : Dims{};
  table_shape.insert(table_shape.begin(), kMostCounted);
  const int table = operand(table_shape);
  const int gauge = scalar_from(any_value());

  const Tensor fraction = tf::zeros({}, program_.dtype) + 0.4;
  const Tensors parameters = joined(samples(inputs), {fraction, sample_slice(samples({table})[0], 0)});
  inputs.insert(inputs.end(), {table, gauge});

  const bool count_is_known = chance(2);
  const int known_count = below(kMostCounted + 1);
  const tf::ForLoopOptions options{.recompute = chance(4)};
  const int first = last() + 1;
  const Body body = random_body(parameters, first, kMostCounted, effects_inside(count_is_known, options.recompute),
                                [&](int first_move) { return next_carries(first, num_carries, first_move); });

  const std::string count_text = count_is_known ? std::to_string(known_count) : "from -1 to 5";
  const std::string name = fmt::format("for_loop(count {}, recompute {})", count_text, options.recompute);
  add_control(name, inputs, {body}, [=](const Machine& machine, const Tensors& in) {
    const auto [carry, others] = split_at(in, num_carries);
    const Tensor count =
        count_is_known ? tf::constant(known_count) : tf::cast(tf::floor(tf::sin(others[1] * 9) * 3 + 2.5), tf::int32);
    return run_for_loop(machine, body, count, carry, others[0], options);
  });
}

void ControlBuilder::while_loop(int x) {
  if (!admit(x)) return;
  Ids inputs = carries_from(x);
  const size_t num_carries = inputs.size();
  const Tensors parameters = samples(inputs);
  inputs.push_back(scalar_from(any_value()));

  tf::WhileOptions options;
  if (chance(4)) options.maximum_iterations = 2;
  const int first = last() + 1;
  const Body body = random_body(parameters, first, kMostWhileTrue, effects_inside(false, false),
                                [&](int first_move) { return next_carries(first, num_carries, first_move); });

  const std::string name = fmt::format("while_loop(at most {})", options.maximum_iterations.value_or(kMostWhileTrue));
  add_control(name, inputs, {body}, [=](const Machine& machine, const Tensors& in) {
    return run_while_loop(machine, body, split_at(in, num_carries).first, tf::sin(in.back() * 9) * 1.7 + 1.2, options);
  });
}

// An arm may leave out a value that the other uses, whose gradient is then unconnected in some runs.
void ControlBuilder::cond(int x) {
  if (!admit(x)) return;
  const int gauge = scalar_from(chance(2) ? x : any_value());
  const Dims second_shape = chance(2) ? dims(x) : Dims{};
  const bool gives_two = chance(2);
  const auto arm = [&] {
    return random_body({}, operand(dims(x)), 1, effects_inside(false, false), [&](int /*first_move*/) {
      Ids results{chance(8) ? x : fitted(last(), dims(x))};
      if (gives_two) results.push_back(operand(second_shape));
      // Later instructions are scaled to suit only the arm that ran while they were added.
      for (int& result : results) result = scaled_down(result);
      return results;
    });
  };
  const Body first = arm();
  const Body second = arm();
  add_control("cond", {gauge}, {first, second}, [=](const Machine& machine, const Tensors& in) {
    return run_cond(machine, tf::sin(in[0] * 9) > 0.1, first, second);
  });
}

void ControlBuilder::vmap(int x) {
  if (!admit(x)) return;
  const int axis = rank(x) > 0 && chance(3) ? 1 : 0;
  x = sliceable(x, axis);
  const int64_t batch = dims(x)[axis];
  const Tensor example = sample_slice(samples({x})[0], axis);

  const bool shares_y = chance(2);
  Dims y_shape = chance(2) ? example.shape().to_vector() : Dims{};
  if (!shares_y) y_shape.insert(y_shape.begin(), batch);
  const int y = operand(y_shape);
  const Tensor whole_y = samples({y})[0];
  tf::VmapOptions options{.in_axes = {axis, 0}, .out_axis = chance(3) ? -1 : 0};
  if (shares_y) options.in_axes[1] = std::nullopt;

  const Effects effects{.may_assign = false, .draws = effects_.draws == Draws::anywhere ? Draws::once : Draws::never};
  const Tensors parameters{example, shares_y ? whole_y : sample_slice(whole_y, 0)};
  const Body body = random_body(parameters, last() + 1, batch, effects, [&](int first_move) {
    Ids results{output_since(last())};
    if (chance(2)) results.push_back(output_since(first_move));
    return results;
  });

  const std::string name = fmt::format("vmap(axis {}, shares y {}, out_axis {})", axis, shares_y, options.out_axis);
  add_control(name, {x, y}, {body}, [=](const Machine& machine, const Tensors& in) {
    return run_vmap(machine, body, in[0], in[1], options);
  });
}
