#include "lib/onnx/save/call.hpp"

#include <algorithm>

#include "lib/core/errors/fail.hpp"
#include "lib/onnx/save/translator.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/extend/registry.hpp"
#include "tapeflow/identity.hpp"

namespace tapeflow::onnx::save {

Call::Call(Translator& translator, const OpAttributes& attributes, Values inputs, Values outputs)
    : OpAttributes(attributes), translator_(translator), inputs_(std::move(inputs)), outputs_(std::move(outputs)) {}

Writer& Call::out() const { return translator_.out(); }

Attrs Call::named_attrs() const {
  Attrs named;
  for (const AttrDef& attr : op().signature().attrs) {
    if (attr.position >= 0) named[std::string(attr.name)] = attrs()[attr.position];
  }
  return named;
}

Ints Call::ints(int index) const {
  const Tensor known = input(index).known();
  if (!known.defined()) throw Refusal{"with axes that are computed as it runs"};
  return known.to_vector<int64_t>();
}

Layout Call::axes(int index, int rank) const {
  Layout axes;
  for (const int64_t axis : ints(index)) axes.push_back(from_front(axis, rank));
  return axes;
}

std::string Call::int64s(int index) const {
  const auto widen = [](const Tensors& x) { return Tensors{cast(x[0], int64)}; };
  return input(index).dtype == int64 ? plain(index) : out().plain(compute({input(index)}, widen)[0]);
}

Value Call::result(const std::string& name, const Layout& layout, int index) const {
  return out().named(name, output(index).dtype, output(index).shape, layout);
}

Values Call::compute(const Values& values, const Formula& formula) const {
  return translator_.write_formula(values, formula);
}

Rule::Rule(std::string_view name, const char* elementwise_op, Condition condition)
    : op(name),
      write([=](const Call& call) { return Values{elementwise(call, elementwise_op, call.inputs())}; }),
      applies(condition) {}

Rule::Rule(std::string_view name, Value (*writer)(const Call&), Condition condition)
    : op(name), write([=](const Call& call) { return Values{writer(call)}; }), applies(condition) {}

Rule::Rule(std::string_view name, Values (*writer)(const Call&), Condition condition)
    : op(name), write(writer), applies(condition) {}

Rule::Rule(std::string_view name, Tensor (*formula)(const Operands&), Condition condition)
    : op(name), applies(condition) {
  write = [=](const Call& call) {
    return call.compute(call.inputs(), [&](const Tensors& x) { return Tensors{formula({call, x})}; });
  };
}

Rule::Rule(std::string_view name, Tensors (*formula)(const Operands&), Condition condition)
    : op(name), applies(condition) {
  write = [=](const Call& call) {
    return call.compute(call.inputs(), [&](const Tensors& x) { return formula({call, x}); });
  };
}

// Inline, these would be compiled once for each row of the tables.
Rule::Rule(const Rule& other) = default;
Rule::~Rule() = default;

Value elementwise(const Call& call, std::string_view op, const Values& inputs, const Attrs& attrs) {
  const Shape& shape = call.output().shape;
  const Value& leader = leading_value(inputs, shape.rank());
  Layout layout = leader.full_layout();
  std::erase_if(layout, [&](int axis) { return shape.dim(axis) == 1 && !leader.stores(axis); });

  Names names;
  for (const Value& input : inputs) {
    // Broadcasting supplies the first axes that an input lacks.
    const int missing_axes = shape.rank() - input.rank();
    const auto first = std::ranges::find_if(layout, [&](int axis) { return axis >= missing_axes; });
    names.push_back(call.out().arranged(input.with_rank(shape.rank()), Layout(first, layout.end())));
  }
  return call.result(call.out().add(op, names, attrs), layout);
}

Tensors in_int64(const Operands& x) {
  Tensors inputs;
  for (const Tensor& input : x.all) inputs.push_back(is_floating(input.dtype()) ? input : cast(input, int64));
  Tensors results = execute_op(x.call.op().name(), inputs, x.call.named_attrs());
  for (int i = 0; i < std::ssize(results); ++i) results[i] = cast(results[i], x.call.output(i).dtype);
  return results;
}

int from_front(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) fail("the axis {} is out of range for rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Tensor extent(const Tensor& x, int axis) {
  const int64_t known = x.shape().dim(axis);
  return known != Shape::kUnknown ? constant(known) : shape(x, int64)(from_front(axis, x.rank()));
}

Tensors extents(const Tensor& x, int begin, int end) {
  Tensors list;
  for (int axis = begin; axis < end; ++axis) list.push_back(extent(x, axis));
  return list;
}

Tensor list_of(std::initializer_list<Tensors> parts) {
  Tensors scalars;
  for (const Tensors& part : parts) {
    for (const Tensor& scalar : part) scalars.push_back(cast(scalar, int64));
  }
  return scalars.empty() ? constant(Ints()) : stack(scalars);
}

Tensor product_of(const Tensors& scalars) {
  if (scalars.empty()) return constant(int64_t{1});
  Tensor product = scalars[0];
  for (size_t i = 1; i < scalars.size(); ++i) product = product * scalars[i];
  return product;
}

Tensor with_trailing_axes(Tensor x, int rank) {
  while (x.rank() < rank) x = expand_dims(x, -1);
  return x;
}

Layout inverse(const Layout& permutation) {
  Layout positions;
  for (int axis = 0; axis < std::ssize(permutation); ++axis) positions.push_back(position_in(permutation, axis));
  return positions;
}

}  // namespace tapeflow::onnx::save
