#include "lib/plan/passes/chain_step.hpp"

#include <algorithm>
#include <bit>
#include <map>

#include "kernels/elementwise/chain.hpp"
#include "kernels/elementwise/elementwise.hpp"
#include "lib/core/loops.hpp"
#include "lib/dispatch/op_access.hpp"
#include "lib/ops/support/patterns.hpp"
#include "lib/plan/scalar/compiled_chain.hpp"

namespace tapeflow {
namespace {

using ChainOperand = kernels::Chain::Operand;

/// The product of the extents that `shape` has along the axes [begin, end) of a shape of `rank` to which it broadcasts.
int64_t elements_along(const Shape& shape, int rank, int begin, int end) {
  const int first_own_axis = rank - shape.rank();
  int64_t count = 1;
  for (int axis = std::max(begin, first_own_axis); axis < end; ++axis) count *= shape[axis - first_own_axis];
  return count;
}

bool is_full_or_broadcast(const Shape& input, const Shape& result, int begin, int end) {
  const int64_t count = elements_along(input, result.rank(), begin, end);
  return count == 1 || count == elements_along(result, result.rank(), begin, end);
}

Kernel chain_kernel(kernels::Chain chain, int num_inputs, int num_outputs) {
  return [chain = std::move(chain), num_inputs, num_outputs](Buffers buffers) {
    const void* inputs[kMostLinks * kernels::kMaxLoopInputs];
    void* outputs[kMostLinks];
    for (int i = 0; i < num_inputs; ++i) inputs[i] = buffers.in<void>(i);
    for (int i = 0; i < num_outputs; ++i) outputs[i] = buffers.out<void>(i);
    kernels::run_chain(chain, inputs, outputs);
  };
}

/// One loop of a chain.
struct Link {
  const kernels::Loops* loops;
  std::vector<ValueId> inputs;
  ValueId output;                           // kNoValue if only the window is written.
  std::optional<ColumnWindow> window = {};  // The part of a concatenation that it writes.
};

/// Makes the links write the pieces of a concatenation in place. A piece that has another use, or comes from outside
/// the chain, is copied by one more link.
void write_in_windows(const Program& program, const Partition& partition, const std::vector<int>& use_counts,
                      std::vector<Link>& links) {
  const std::vector<ColumnWindow> windows = windows_of(program, partition);
  for (size_t i = 0; i < windows.size(); ++i) {
    const ValueId piece = partition.pieces[i];
    const auto producer = std::ranges::find(links, piece, &Link::output);
    if (producer != links.end() && use_counts[piece] == 1) {
      producer->window = windows[i];
    } else {
      const kernels::Loops& copy = conversion_to(program.dtype(piece));
      links.push_back({.loops = &copy, .inputs = {piece}, .output = kNoValue, .window = windows[i]});
    }
  }
}

/// A link for each member, except that a multiplication whose only use is the addition after it shares one link with
/// that addition.
std::vector<Link> links_of(const Program& program, std::span<const Step* const> members,
                           const std::vector<int>& use_counts) {
  std::vector<Link> links;
  const Step* previous = nullptr;
  for (const Step* member : members) {
    const bool may_add_product = member->is(patterns::add) && previous != nullptr && previous->is(patterns::multiply) &&
                                 use_counts[previous->outputs[0]] == 1;
    if (const std::optional<Partition> concatenation = writable_concatenation(program, *member)) {
      write_in_windows(program, *concatenation, use_counts, links);
    } else if (may_add_product && std::ranges::count(member->inputs, previous->outputs[0]) > 0) {
      Link& product = links.back();
      product.inputs.push_back(member->inputs[0] == product.output ? member->inputs[1] : member->inputs[0]);
      product.loops = &kernels::multiply_then_add();
      product.output = member->outputs[0];
    } else {
      links.push_back(
          {.loops = &behaviour(*member->op).loops(), .inputs = member->inputs, .output = member->outputs[0]});
    }
    previous = member;
  }
  return links;
}

class ChainBuilder {
 public:
  ChainBuilder(const Program& program, std::span<const Step* const> members, SplitSet splits,
               const ReadWindows& windows, const std::vector<int>& use_counts)
      : program_(program),
        members_(members),
        links_(links_of(program, members, use_counts)),
        windows_(windows),
        use_counts_(use_counts),
        shape_(program.shape(members[0]->outputs[0])) {
    for (int link = 0; link < std::ssize(links_); ++link) {
      for (const ValueId input : links_[link].inputs) {
        ++reads_[input].count;
        reads_[input].last_link = link;
      }
    }
    split_ = std::countr_zero(splits);  // The smallest split gives the longest rows.
  }

  Step build() {
    chain_.rows = rows_of(shape_);
    chain_.columns = columns_of(shape_);
    for (int link = 0; link < std::ssize(links_); ++link) add_link(link);
    for (const Step* member : members_) {
      if (!step_.label.empty()) step_.label += '+';
      step_.label += member->name();
    }

    step_.op = members_.back()->op;
    step_.provenance = members_.back()->provenance;
    if (program_.backend->compiles() && try_to_compile()) return std::move(step_);

    const auto num_inputs = static_cast<int>(step_.inputs.size());
    const auto num_outputs = static_cast<int>(step_.outputs.size());
    step_.fused_kernel = std::make_shared<Kernel>(chain_kernel(std::move(chain_), num_inputs, num_outputs));
    return std::move(step_);
  }

 private:
  /// How the chain's own links read a value.
  struct ReadsInChain {
    int count = 0;
    int last_link = -1;
  };

  int64_t rows_of(const Shape& shape) const { return elements_along(shape, shape_.rank(), 0, split_); }
  int64_t columns_of(const Shape& shape) const { return elements_along(shape, shape_.rank(), split_, shape_.rank()); }
  int item_bytes(ValueId value) const { return static_cast<int>(size_of(program_.dtype(value))); }

  bool try_to_compile() {
    const auto matrix_of = [&](ValueId value) {
      const ChainOperand& operand = operands_.at(value);
      return Shape{operand.varies_by_row ? chain_.rows : 1, operand.varies_by_column ? chain_.columns : 1};
    };
    return compile_chain(program_, members_, matrix_of, chain_.cost, step_);
  }

  /// The windows on one value share its place among the step's inputs or outputs.
  ChainOperand add_window(const ColumnWindow& window, ChainOperand::Source source) {
    std::vector<ValueId>& values = source == ChainOperand::Source::input ? step_.inputs : step_.outputs;
    const auto index = static_cast<int>(std::ranges::find(values, window.whole) - values.begin());
    if (index == std::ssize(values)) values.push_back(window.whole);
    return {.source = source,
            .index = index,
            .item_bytes = item_bytes(window.whole),
            .whole_width = window.whole_width,
            .first_column = window.first_column};
  }

  ChainOperand add_input(ValueId value) {
    if (windows_.contains(value)) return add_window(windows_.at(value), ChainOperand::Source::input);
    const auto input = static_cast<int>(step_.inputs.size());
    step_.inputs.push_back(value);

    const Shape& shape = program_.shape(value);
    const bool is_full = program_.size(value) == chain_.rows * chain_.columns;
    return {.source = ChainOperand::Source::input,
            .index = input,
            .item_bytes = item_bytes(value),
            .varies_by_row = is_full || rows_of(shape) > 1,
            .varies_by_column = is_full || columns_of(shape) > 1};
  }

  ChainOperand add_output(ValueId value, int link) {
    const auto output = static_cast<int>(step_.outputs.size());
    step_.outputs.push_back(value);

    // The output may overwrite an input of its own size that no later link reads.
    for (int input = 0; input < std::ssize(step_.inputs); ++input) {
      const ValueId candidate = step_.inputs[input];
      if (reads_[candidate].last_link <= link && program_.size(candidate) == program_.size(value)) {
        step_.in_place.push_back({.output = output, .input = input});
      }
    }
    return {.source = ChainOperand::Source::output, .index = output, .item_bytes = item_bytes(value)};
  }

  ChainOperand add_temporary(ValueId value, int link) {
    // A link may write to a temporary that it is the last to read, provided that the elements have the same size.
    const auto can_overwrite = [&](ValueId held) {
      const int last_read = reads_[held].last_link;
      return last_read < link || (last_read == link && item_bytes(held) == item_bytes(value));
    };
    const auto index = static_cast<int>(std::ranges::find_if(temporaries_, can_overwrite) - temporaries_.begin());
    if (index == chain_.temporaries) {
      temporaries_.push_back(value);
      ++chain_.temporaries;
    } else {
      temporaries_[index] = value;
    }
    return {.source = ChainOperand::Source::temporary, .index = index, .item_bytes = item_bytes(value)};
  }

  ChainOperand add_result(int link) {
    const auto& [loops, inputs, value, window] = links_[link];
    if (window) return add_window(*window, ChainOperand::Source::output);
    const bool is_used_outside = use_counts_[value] > reads_[value].count;
    return is_used_outside ? add_output(value, link) : add_temporary(value, link);
  }

  void add_link(int link) {
    const auto& [loops, input_values, value, window] = links_[link];
    std::vector<ChainOperand> inputs;
    for (const ValueId input : input_values) {
      if (!operands_.contains(input)) operands_[input] = add_input(input);
      inputs.push_back(operands_[input]);
    }

    const ChainOperand output = add_result(link);
    operands_[value] = output;

    const kernels::Loop loop = loop_for(*loops, program_.dtype(input_values.back()));
    chain_.links.push_back({.loop = loop, .inputs = std::move(inputs), .output = output});
    chain_.cost += loops->cost;
  }

  const Program& program_;
  std::span<const Step* const> members_;
  std::vector<Link> links_;
  const ReadWindows& windows_;
  const std::vector<int>& use_counts_;
  const Shape& shape_;
  int split_ = 0;  // How many of the axes of `shape_` count as rows.
  std::map<ValueId, ReadsInChain> reads_;
  std::map<ValueId, ChainOperand> operands_;
  std::vector<ValueId> temporaries_;  // The value that each temporary holds at present.
  kernels::Chain chain_;
  Step step_;
};

}  // namespace

bool is_fusable_elementwise(const Program& program, const Step& step) {
  if (!step.is_plain_kernel() || !is_elementwise(*step.op) || program.size(step.outputs[0]) == 0) return false;
  // Integer loops can throw, as for a division by zero, and a fused step could not say which of its ops did.
  return !is_integer(program.dtype(step.inputs.back()));
}

SplitSet possible_splits(const Program& program, const Step& step, const ReadWindows& windows) {
  const Shape& result = program.shape(step.outputs[0]);
  SplitSet splits = 0;
  for (int split = 0; split <= result.rank(); ++split) {
    const auto fits = [&](ValueId input) {
      if (windows.contains(input)) return split == windows.at(input).axis;
      const Shape& shape = program.shape(input);
      return is_full_or_broadcast(shape, result, 0, split) && is_full_or_broadcast(shape, result, split, result.rank());
    };
    if (std::ranges::all_of(step.inputs, fits)) splits |= SplitSet{1} << split;
  }
  return splits;
}

Step chain_step(const Program& program, std::span<const Step* const> members, SplitSet splits,
                const ReadWindows& windows, const std::vector<int>& use_counts) {
  return ChainBuilder(program, members, splits, windows, use_counts).build();
}

}  // namespace tapeflow
