#include "lib/scalars/scalar_call.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include "lib/dispatch/checked_call.hpp"

namespace tapeflow {
namespace {

constexpr int kNoAxis = -1;

// A form that would unroll more iterations than this is declined at once.
constexpr int64_t kMostUnrolled = 4096;

// Even the rolled style unrolls a loop of up to this length, whose overhead would exceed the work in its body.
constexpr int64_t kLongestUnrolledInLoop = 4;
// Short loops inside each other multiply the code, and the time to compile it.
constexpr int64_t kMostCopiesInLoop = 16;

// A loop adds its terms in sequence, not pairwise, so a longer sum of float32 values would lose digits.
constexpr int64_t kMostTermsInFloat32 = 256;

bool is_division(Primitive function) {
  return function == Primitive::divide || function == Primitive::floordiv || function == Primitive::floormod;
}

void elementwise_form(ScalarCall& call) {
  const std::optional<Primitive> function = scalars::function_of(behaviour(call.op()).loops);
  const DType dtype = call.dtype(call.num_inputs() - 1);
  if (!function) return call.decline();
  const bool calls_loop = info_of(*function).is_costly && is_floating(dtype) && !call.is_exported();
  if (!calls_loop && info_of(*function).expression(dtype).empty()) return call.decline();

  map_elements(call, [&](const Scalars& operands) {
    // Integer division needs a positive constant divisor. With any other, C may trap where the kernel throws.
    const bool is_safe = is_floating(dtype) || !is_division(*function) || (dtype != uint8 && operands[1].known() > 0);
    if (is_safe) return operands[0].builder().compute(*function, operands);
    call.decline();
    return operands[0];
  });
}

}  // namespace

Indices joined(Indices front, const Indices& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

Position Elements::offset_of(const Indices& at) const {
  const auto first = at.end() - shape_.rank();
  Position offset;
  for (int axis = 0; axis < shape_.rank(); ++axis) {
    if (shape_[axis] != 1) offset = std::move(offset) * shape_[axis] + first[axis];
  }
  return offset;
}

void Elements::add(const Indices& at, Scalar term) const {
  set(at, apply(dtype() == boolean ? Primitive::logical_or : Primitive::add, (*this)(at), term));
}

ScalarCall::ScalarCall(const OpCall& checked, scalars::Builder& builder, std::span<scalars::Array* const> inputs,
                       std::span<scalars::Array* const> outputs, const Origin* origin, FormStyle style)
    : OpCall(checked), builder_(builder), inputs_(inputs), outputs_(outputs), origin_(origin), style_(style) {}

Elements ScalarCall::temporary(DType dtype, const Shape& shape) {
  return {builder_.new_array(dtype, shape.num_elements()), shape};
}

bool ScalarCall::may_unroll(int64_t count) {
  unrolled_ += std::min(count, kMostUnrolled + 1);
  if (unrolled_ > kMostUnrolled) decline();
  return !builder_.has_declined();
}

bool ScalarCall::stays_loop(const Position& count) const {
  if (!count.is_constant()) return true;
  if (is_unrolled() || count.constant <= 1) return false;
  return is_exported() || count.constant > kLongestUnrolledInLoop || copies_ * count.constant > kMostCopiesInLoop;
}

Scalars ScalarCall::fold(const Position& count, const Scalars& initial,
                         const std::function<Scalars(const Scalars&, const Position&)>& update) {
  if (stays_loop(count)) {
    const auto body = [&](const Position& counter, const Scalars& carried) { return update(carried, counter); };
    return builder_.loop(constant(0, int64), to_scalar(count), initial, body);
  }
  Scalars totals = initial;
  if (!may_unroll(count.constant)) return totals;
  const int64_t outer_copies = std::exchange(copies_, copies_ * count.constant);
  for (int64_t i = 0; i < count.constant; ++i) totals = update(totals, i);
  copies_ = outer_copies;
  return totals;
}

Scalar ScalarCall::fold(const Position& count, Scalar initial,
                        const std::function<Scalar(Scalar, const Position&)>& update) {
  const auto update_one = [&](const Scalars& totals, const Position& i) { return Scalars{update(totals[0], i)}; };
  return fold(count, Scalars{initial}, update_one)[0];
}

void ScalarCall::repeat(const Position& count, const std::function<void(const Position&)>& body) {
  fold(count, Scalars(), [&](const Scalars& none, const Position& i) {
    body(i);
    return none;
  });
}

void ScalarCall::for_each(std::span<const int64_t> extents, const std::function<void(const Indices&)>& body) {
  if (std::ranges::count(extents, 0) > 0) return;
  // In a loop over lanes, any axis whose extent equals the number of lanes can be tried as the lane axis. That is safe,
  // because Array declines an access that would make one lane depend on another.
  int lane_axis = kNoAxis;
  for (int axis = 0; axis < std::ssize(extents); ++axis) {
    if (builder_.is_in_lanes() && !is_inside_lane_ && extents[axis] == builder_.lane_count()) lane_axis = axis;
  }

  Indices at;
  const bool was_inside_lane = is_inside_lane_;
  if (lane_axis != kNoAxis) is_inside_lane_ = true;
  for_each_from(extents, lane_axis, at, body);
  is_inside_lane_ = was_inside_lane;
}

/// `at` has the positions along the first axes.
void ScalarCall::for_each_from(std::span<const int64_t> extents, int lane_axis, Indices& at,
                               const std::function<void(const Indices&)>& body) {
  if (at.size() == extents.size()) return body(at);
  const auto visit = [&](const Position& position) {
    at.push_back(position);
    for_each_from(extents, lane_axis, at, body);
    at.pop_back();
  };
  if (std::ssize(at) == lane_axis) {
    visit(Position::of(builder_.lane()));
  } else {
    repeat(extents[at.size()], visit);
  }
}

void ScalarCall::fill(const Elements& elements, Scalar value) {
  const Elements target = is_unrolled() ? elements : elements.flat();
  for_each(target.shape(), [&](const Indices& at) { target.set(at, value); });
}

void ScalarCall::when(Scalar condition, const std::function<void()>& body) {
  const auto run_body = [&] {
    body();
    return Scalars();
  };
  builder_.branch(condition, run_body, [] { return Scalars(); });
}

Scalar ScalarCall::reduce_in_order(const Shape& extents, Primitive function, Scalar total, const Indices& outer,
                                   const Term& term) {
  if (std::ssize(outer) == extents.rank()) return apply(function, total, term(outer));
  return fold(extents[std::ssize(outer)], total, [&](Scalar so_far, const Position& position) {
    return reduce_in_order(extents, function, so_far, joined(outer, {position}), term);
  });
}

Scalar ScalarCall::reduce(const Shape& extents, Primitive function, Scalar identity, const Term& term) {
  if (!is_unrolled()) return reduce_in_order(extents, function, identity, {}, term);

  Scalars terms;
  Indices at;
  for_each_from(extents.dims(), kNoAxis, at, [&](const Indices& position) { terms.push_back(term(position)); });
  // Only a sum needs its identity as a term: it makes the sum of negative zeros +0, as the kernels do.
  if (terms.empty() || function == Primitive::add) terms.push_back(identity);

  // Pairwise, so that the operations need not wait for each other.
  while (terms.size() > 1) {
    Scalars pairs;
    for (size_t i = 0; i + 1 < terms.size(); i += 2) pairs.push_back(apply(function, terms[i], terms[i + 1]));
    if (terms.size() % 2 == 1) pairs.push_back(terms.back());
    terms = std::move(pairs);
  }
  return terms[0];
}

Scalar ScalarCall::sum(const Shape& extents, DType dtype, const Term& term) {
  if (dtype != float32 || is_unrolled() || extents.num_elements() <= kMostTermsInFloat32) {
    return reduce(extents, Primitive::add, constant(0, dtype), term);
  }
  return cast(sum(extents, float64, [&](const Indices& at) { return cast(term(at), float64); }), float32);
}

void ScalarCall::require(Scalar condition, const Position& first_detail, const Position& second_detail,
                         scalars::Refusal refuse) {
  auto refuse_as_op = [refuse = std::move(refuse), op = &op(), origin = origin_](int64_t first, int64_t second) {
    const OriginScope in_node = OriginScope::in_node(origin);
    try {
      refuse(first, second);
    } catch (...) {
      rethrow_from(op->name());
    }
  };
  builder_.check(condition, first_detail, second_detail, std::move(refuse_as_op));
}

ScalarForm scalar_form_of(const OpDef& op) {
  if (behaviour(op).scalar_form != nullptr) return behaviour(op).scalar_form;
  return is_elementwise(op) ? elementwise_form : nullptr;
}

void map_elements(ScalarCall& call, const std::function<Scalar(const Scalars&)>& element) {
  const bool is_flat = call.has_lane_for_each(call.output_shape());
  const auto arranged = [&](const Elements& elements) { return is_flat ? elements.flat() : elements; };
  const Elements output = arranged(call.output());
  Scalars operands;
  call.for_each(output.shape(), [&](const Indices& at) {
    operands.clear();
    for (int input = 0; input < call.num_inputs(); ++input) operands.push_back(arranged(call.input(input))(at));
    output.set(at, element(operands));
  });
}

}  // namespace tapeflow
