// Turns the pieces of a split or an unstack into aliases of the whole, so that kernels read them in place. That works
// if every axis before the one that is cut has extent 1, since each piece is then contiguous.
#include <algorithm>
#include <optional>

#include "lib/plan/memory_layout.hpp"
#include "lib/plan/passes/column_windows.hpp"
#include "lib/plan/passes/passes.hpp"
#include "lib/plan/passes/rewriter.hpp"

namespace tapeflow {
namespace {

bool has_contiguous_pieces(const Program& program, const Partition& cut) {
  const auto outer_extents = program.shape(cut.whole).dims().first(cut.axis);
  return std::ranges::all_of(outer_extents, [](int64_t extent) { return extent == 1; });
}

void emit_aliases(const Program& program, Rewriter& rewriter, const Step& step, ValueId whole) {
  size_t offset = 0;
  for (const ValueId piece : step.outputs) {
    rewriter.emit({.op = step.op,
                   .kind = Step::Kind::alias,
                   .inputs = {whole},
                   .outputs = {piece},
                   .provenance = step.provenance,
                   .alias_offset = offset});
    offset += program.bytes(piece);
  }
}

}  // namespace

void view_slices(Program& program) {
  const auto makes_cut = [&](const Step& step) { return partition_by_split(program, step).has_value(); };
  if (std::ranges::none_of(program.steps, makes_cut)) return;

  // A boxed value is a Tensor, which can share all of another's storage but not a part of it.
  const std::vector<char> boxed = find_boxed_values(program);
  const auto is_boxed = [&](ValueId value) { return boxed[value] != 0; };

  Rewriter rewriter(program);
  rewriter.run([&](Step& step) {
    const std::optional<Partition> cut = partition_by_split(program, step);
    if (cut && has_contiguous_pieces(program, *cut) && std::ranges::none_of(step.outputs, is_boxed)) {
      emit_aliases(program, rewriter, step, cut->whole);
    } else {
      rewriter.emit(std::move(step));
    }
  });
}

}  // namespace tapeflow
