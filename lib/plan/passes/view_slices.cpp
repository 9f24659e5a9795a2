// Pieces cut along the first axis that varies already lie one after another, so kernels can read them where they are.
#include <algorithm>

#include "lib/ops/support/op.hpp"
#include "lib/ops/support/patterns.hpp"
#include "lib/plan/layout.hpp"
#include "lib/plan/passes/passes.hpp"
#include "lib/plan/passes/rewriter.hpp"

namespace tapeflow {
namespace {

/// The value that a step cuts into contiguous pieces, or -1.
ValueId cut_contiguously(const Program& program, const Step& step) {
  const auto constant = [&](int input) { return program.values[step.inputs[input]].item<int64_t>(); };
  ValueId whole = step.inputs.empty() ? -1 : step.inputs[0];
  int64_t axis = 0;
  if (step.is(patterns::unstack)) {
    axis = step.attrs[1].get<int64_t>();
  } else if (step.is(patterns::split_sizes)) {
    axis = constant(2);
  } else if (step.is(patterns::split)) {
    whole = step.inputs[1];
    axis = constant(0);
  } else {
    return -1;
  }
  const Shape& shape = program.shape(whole);
  const auto* cut = shape.begin() + normalize_axis(axis, shape.rank());
  return std::all_of(shape.begin(), cut, [](int64_t extent) { return extent == 1; }) ? whole : -1;
}

}  // namespace

void view_slices(Program& program) {
  const std::vector<char> is_tensor = find_tensors(program);
  Rewriter rewriter(program);
  rewriter.run([&](Step& step) {
    const ValueId whole = cut_contiguously(program, step);
    if (whole < 0 ||
        std::any_of(step.outputs.begin(), step.outputs.end(), [&](ValueId v) { return is_tensor[v] != 0; })) {
      return rewriter.emit(std::move(step));
    }
    size_t offset = 0;
    for (const ValueId piece : step.outputs) {
      rewriter.emit({.op = step.op,
                     .kind = Step::Kind::alias,
                     .inputs = {whole},
                     .outputs = {piece},
                     .node = step.node,
                     .offset = offset});
      offset += impl(program.values[piece]).bytes();
    }
  });
}

}  // namespace tapeflow
