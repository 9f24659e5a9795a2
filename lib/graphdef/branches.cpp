#include "lib/graphdef/branches.hpp"

#include <algorithm>
#include <set>

#include "lib/graphdef/stored_call.hpp"
#include "lib/io/support/text.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/graph/control_flow.hpp"

namespace tapeflow::graphdef {
namespace {

// The limits on a message. Each element that it shows takes several nodes.
constexpr size_t kMostShownElements = 16;
constexpr size_t kMostMessageBytes = 4096;

const Tensor& predicate_in(const Value& value) {
  const Tensor& tensor = value.tensor;
  if (tensor.defined() && tensor.dtype() == boolean && tensor.rank() == 0) return tensor;
  fail("its condition must be one bool, but is {}", tensor.defined() ? describe(tensor) : "a string");
}

// The text as part of a message for `ensure`, to which "{}" would mean a value.
std::string printable(std::string text) {
  text.resize(io::valid_utf8_bytes(text));
  std::ranges::replace_if(text, io::is_control_character, ' ');
  for (size_t at = text.find("{}"); at != std::string::npos; at = text.find("{}", at)) text.insert(at + 1, 1, ' ');
  return text;
}

// Adds up to `shown` elements of `x` to `values`, and gives the part of the message that has their places.
std::string show_elements(const Tensor& x, int64_t shown, Tensors& values) {
  const int64_t size = x.shape().is_fully_defined() ? x.size() : Shape::kUnknown;
  const int64_t count =
      std::min({size, x.rank() == 0 ? 1 : shown, static_cast<int64_t>(kMostShownElements - values.size())});
  std::string places;
  for (int64_t i = 0; i < count; ++i) {
    values.push_back(reshape(x, -1)(i));
    places += i == 0 ? "{}" : " {}";
  }
  return count == size && size >= 0 ? places : places + "...";
}

}  // namespace

Tensor all_guards(const Tensors& guards) {
  Tensor all;
  std::set<std::string> seen;
  for (const Tensor& guard : guards) {
    if (!guard.defined() || !seen.insert(guard.name()).second) continue;
    all = all.defined() ? all & guard : guard;
  }
  return all;
}

std::vector<Value> switch_outputs(const std::vector<Value>& inputs, const Tensor& guard) {
  if (inputs.size() != 2) fail("Switch takes 2 inputs, but has {}", inputs.size());
  const Tensor& predicate = predicate_in(inputs[1]);
  std::vector<Value> outputs;
  for (const Tensor& is_taken : {~predicate, predicate}) {
    Value output = inputs[0];
    output.guard = all_guards({guard, is_taken});
    // The side that is not taken sends back a gradient too, which may be NaN.
    if (output.tensor.defined() && is_floating(output.tensor.dtype())) {
      output.tensor = where(is_taken, output.tensor, stop_gradient(output.tensor));
    }
    outputs.push_back(output);
  }
  return outputs;
}

std::vector<Value> merge_outputs(const std::vector<Value>& inputs) {
  const auto is_text = [](const Value& input) { return !input.tensor.defined(); };
  if (inputs.empty() || std::ranges::any_of(inputs, is_text)) fail("Merge needs one or more tensors, and no strings");

  Value merged = inputs.back();
  Tensor index = constant(static_cast<int>(inputs.size()) - 1);
  for (int i = static_cast<int>(inputs.size()) - 2; i >= 0; --i) {
    const Tensor is_live = inputs[i].guard.defined() ? inputs[i].guard : constant(true);
    merged.tensor = cond(
        is_live, [&] { return inputs[i].tensor; }, [&] { return merged.tensor; });
    index = where(is_live, i, index);
    if (merged.guard.defined()) merged.guard = merged.guard | is_live;
  }
  return {merged, {.tensor = index, .guard = merged.guard}};
}

Operation assertion(const std::vector<Value>& inputs, const Tensor& guard, int64_t shown) {
  if (inputs.empty()) fail("Assert needs a condition");
  const Tensor& condition = predicate_in(inputs[0]);
  std::string message = "assertion failed:";
  Tensors values;
  for (const Value& item : std::span(inputs).subspan(1)) {
    if (message.size() > kMostMessageBytes) break;
    const bool is_text = !item.tensor.defined();
    message += " [";
    message += is_text ? printable(item.text->substr(0, kMostMessageBytes))
                       : show_elements(item.tensor, shown < 0 ? kMostShownElements : shown, values);
    message += "]";
  }

  // A plan drops a pure op whose result nothing reads, even if a node waits for it. CheckNumerics has an effect.
  const Tensor checked = ensure(constant(0.0F), guard.defined() ? condition | ~guard : condition, message, values);
  return run_op("CheckNumerics", {checked}, {{"message", "Assert"}}).op();
}

}  // namespace tapeflow::graphdef
