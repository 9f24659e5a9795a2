// Ops that draw random numbers. They draw from the program's own sequence, so a `seed` of their own is refused.
#include "tapeflow/random.hpp"

#include "lib/onnx/load/translation.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/identity.hpp"

namespace tapeflow::onnx {
namespace {

using Draw = std::function<Tensor(const Tensor& shape, DType dtype)>;

Draw normal(Attributes& attributes) {
  const double mean = attributes.real("mean", 0);
  const double stddev = attributes.real("scale", 1);
  return [=](const Tensor& shape, DType dtype) { return random::normal(shape, {mean, stddev, dtype}); };
}

Draw uniform(Attributes& attributes) {
  const double low = attributes.real("low", 0);
  const double high = attributes.real("high", 1);
  return [=](const Tensor& shape, DType dtype) { return random::uniform(shape, {low, high, dtype}); };
}

template <Draw (*kDistribution)(Attributes&)>
Translation of_shape(Attributes& attributes) {
  const Tensor shape = IntList(attributes.required<Integers>("shape")).tensor();
  const DType dtype = attributes.dtype("dtype").value_or(float32);
  return [=, draw = kDistribution(attributes)](const Call& /*call*/) { return draw(shape, dtype); };
}

template <Draw (*kDistribution)(Attributes&)>
Translation like_input(Attributes& attributes) {
  return [dtype = attributes.dtype("dtype"), draw = kDistribution(attributes)](const Call& call) {
    const Tensor& x = call[0].stored();
    return call[0].with_stored(draw(as_tensor(extents_of(x)), dtype.value_or(x.dtype())));
  };
}

Tensor uniform_like(const Tensor& x) { return random::uniform(as_tensor(extents_of(x)), {.dtype = x.dtype()}); }

Translation bernoulli(Attributes& attributes) {
  return [dtype = attributes.dtype("dtype")](const Call& call) {
    const Tensor& probability = call[0].stored();
    return call[0].with_stored(cast(uniform_like(probability) < probability, dtype.value_or(probability.dtype())));
  };
}

Translation multinomial(Attributes& attributes) {
  const DType dtype = attributes.dtype("dtype").value_or(int32);
  const int64_t count = attributes.integer("sample_size", 1);
  return [=](const Call& call) { return random::categorical(call.tensor(0), count, dtype); };
}

// Elements are dropped if the node's training_mode input is true, and also if the module is in training mode.
Translation dropout(Attributes& attributes) {
  const bool has_seed = attributes.find<int64_t>("seed").has_value();
  const double default_rate = attributes.opset() < 12 ? attributes.real("ratio", 0.5) : 0.5;
  const bool has_floating_mask = attributes.opset() < 10;
  return [=](const Call& call) -> Values {
    const Value& x = call[0];
    const DType dtype_of_mask = has_floating_mask ? x.dtype() : boolean;
    const auto is_zero = [&](size_t input) { return call[input].is_constant() && !call.tensor(input).item<bool>(); };
    const bool is_off = !call.training() && (!call.has(2) || is_zero(2));
    if (is_off || is_zero(1)) {
      return {x, call.wants(1) ? x.with_stored(cast(ones_like(x.stored()), dtype_of_mask)) : Value()};
    }

    if (has_seed) fail("it would drop with a seed of its own, which is not supported");
    Tensor rate = call.has(1) ? cast(call.tensor(1), x.dtype()) : constant(default_rate, x.dtype());
    if (!call.training()) rate = where(call.tensor(2), rate, 0);
    rate = reshape(rate, {});
    const Tensor keeps = uniform_like(x.stored()) >= rate;
    return {x.with_stored(where(keeps, x.stored() / (1 - rate), 0)), x.with_stored(cast(keeps, dtype_of_mask))};
  };
}

constexpr Row kRandomRows[] = {
    {"Bernoulli", 1, bernoulli, 1, Kind::impure},
    {"Dropout", {1, 3}, dropout, 2, Kind::impure},
    {"Multinomial", 1, multinomial, 1, Kind::impure},
    {"RandomNormal", 0, of_shape<normal>, 1, Kind::impure},
    {"RandomNormalLike", 1, like_input<normal>, 1, Kind::impure},
    {"RandomUniform", 0, of_shape<uniform>, 1, Kind::impure},
    {"RandomUniformLike", 1, like_input<uniform>, 1, Kind::impure},
};

}  // namespace

Rows random_rows() { return kRandomRows; }

}  // namespace tapeflow::onnx
