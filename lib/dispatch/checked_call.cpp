#include "lib/dispatch/checked_call.hpp"

#include <algorithm>

#include "lib/core/errors/fail.hpp"
#include "lib/dispatch/elementwise.hpp"
#include "lib/dispatch/signature.hpp"

namespace tapeflow {
namespace {

bool is_function_with_effects(const Attr& attr) {
  if (attr.kind() != AttrKind::function) return false;
  const auto function = attr.get<std::shared_ptr<const Callable>>();
  const auto* library_callable = dynamic_cast<const LibraryCallable*>(function.get());
  return library_callable != nullptr && library_callable->has_effects();
}

}  // namespace

bool has_effects(const OpAttributes& call) {
  const ListOf<Attr> attrs = call.attrs();
  return call.op().has(Trait::stateful) || std::any_of(attrs.begin(), attrs.end(), is_function_with_effects);
}

void rethrow_from(std::string_view where) {
  try {
    throw;
  } catch (const Error& error) {
    fail_in(where, error);
  } catch (const std::logic_error& error) {  // Kernels cannot include Error, so they throw the standard exceptions.
    fail("{}: {}", where, error.what());
  } catch (const std::bad_alloc&) {
    fail("{}: out of memory", where);
  }
}

CheckedCall::CheckedCall(const OpDef& op, ListOf<Input> inputs, ListOf<Attr> attrs) : call(op, inputs, attrs) {
  const Signature& signature = op.signature();
  const detail::Behaviour& rules = behaviour(op);
  check_inputs(signature, inputs);
  check_attrs(signature, attrs);

  // Most ops have one output, which is worth checking without the vectors that several need.
  const bool has_one_output = signature.outputs.size() == 1 && !signature.outputs[0].is_list && rules.shape != nullptr;
  std::vector<DType> dtypes;
  if (!has_one_output) dtypes = output_dtypes(signature, inputs, attrs);
  try {
    if (has_one_output) {
      outputs.push_back({output_dtype(signature, signature.outputs[0], inputs, attrs), rules.shape(call)});
    } else {
      const Shapes shapes = rules.shapes != nullptr ? rules.shapes(call) : Shapes();
      if (shapes.size() != dtypes.size()) fail("has {} outputs, but shapes for {}", dtypes.size(), shapes.size());
      outputs.reserve(shapes.size());
      for (size_t i = 0; i < shapes.size(); ++i) outputs.push_back({dtypes[i], shapes[i]});
    }
  } catch (...) {
    rethrow_from(op.name());
  }
  call.outputs_ = outputs;
}

bool CheckedCall::is_static() const {
  const auto input_known = [](const Input& input) { return impl(*input).size >= 0; };
  const auto output_known = [](const TensorSpec& output) { return output.shape.is_fully_defined(); };
  return call.missed_values_ == 0 && std::all_of(call.inputs_.begin(), call.inputs_.end(), input_known) &&
         std::all_of(outputs.begin(), outputs.end(), output_known);
}

bool CheckedCall::aliases_input() const {
  if (!call.op().has(Trait::aliases_input)) return false;
  const TensorImpl& input = impl(*call.inputs_[0]);
  return input.dtype == outputs[0].dtype && input.size == outputs[0].shape.num_elements();
}

bool CheckedCall::has_nothing_to_compute() const {
  const auto empty = [](const TensorSpec& output) { return output.shape.num_elements() == 0; };
  const bool always_runs = call.op().has(Trait::stateful) || call.op().has(Trait::checks_inputs);
  return !outputs.empty() && !always_runs && std::all_of(outputs.begin(), outputs.end(), empty);
}

Kernel CheckedCall::prepare() const {
  if (behaviour(call.op()).prepare == nullptr) fail("the op has no kernel");
  return behaviour(call.op()).prepare(call);
}

void CheckedCall::run(std::span<Tensor> results, bool last_output_used) const try {
  const OpDef& op = call.op();
  const ListOf<Input> inputs = call.inputs_;
  if (const auto evaluate = behaviour(op).evaluate) {
    evaluate({.call = call, .inputs = inputs, .outputs = results, .last_output_used = last_output_used});
    return;
  }
  if (aliases_input()) {
    results[0] = view_tensor(*inputs[0], outputs[0].shape);
    return;
  }

  pool::Vector<void*> buffers;  // Those of the inputs, then those of the outputs.
  buffers.reserve(inputs.size() + results.size());
  for (const Input& input : inputs) buffers.push_back(impl(*input).data);
  for (size_t i = 0; i < results.size(); ++i) {
    const auto& [dtype, shape] = outputs[i];
    results[i] = is_elementwise(op) ? reuse_or_allocate(op, inputs, dtype, shape) : allocate_tensor(dtype, shape);
    buffers.push_back(impl(results[i]).data);
  }
  if (has_nothing_to_compute()) return;

  const Kernel kernel = prepare();
  kernel(Buffers(buffers.data(), buffers.data() + inputs.size()));
} catch (...) {
  rethrow_from(call.op().name());
}

}  // namespace tapeflow
