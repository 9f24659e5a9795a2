#include "lib/plan/passes/chain_step.hpp"

#include <algorithm>
#include <bit>
#include <map>

#include "kernels/elementwise/chain.hpp"
#include "lib/core/loops.hpp"
#include "lib/dispatch/op_access.hpp"

namespace tapeflow {
namespace {

using Operand = kernels::Chain::Operand;

/// The elements of `shape` along the axes [begin, end) of a result of that rank, to which it broadcasts.
int64_t elements_along(const Shape& shape, int rank, int begin, int end) {
  int64_t count = 1;
  for (int axis = std::max(begin, rank - shape.rank()); axis < end; ++axis) count *= shape[axis - rank];
  return count;
}

class ChainBuilder {
 public:
  ChainBuilder(const Program& program, std::span<const Step* const> members, const std::vector<int>& uses)
      : program_(program), members_(members), uses_(uses), shape_(program.shape(members[0]->outputs[0])) {
    uint32_t splits = ~0U;
    for (int link = 0; link < std::ssize(members); ++link) {
      splits &= row_splits(program, *members[link]);
      for (const ValueId input : members[link]->inputs) {
        ++reads_[input].count;
        reads_[input].last_link = link;
      }
    }
    split_ = std::countr_zero(splits);  // The longest rows.
  }

  Step build() {
    step_ = {.op = members_.back()->op, .node = members_.back()->node};
    chain_.rows = elements_along(shape_, shape_.rank(), 0, split_);
    chain_.columns = elements_along(shape_, shape_.rank(), split_, shape_.rank());
    for (int link = 0; link < std::ssize(members_); ++link) add_link(link);
    step_.fused = std::make_shared<Kernel>(
        [chain = chain_, inputs = std::ssize(step_.inputs), outputs = std::ssize(step_.outputs)](Buffers buffers) {
          const void* in[kMostLinks * kernels::kMaxLoopInputs];
          void* out[kMostLinks];
          for (int i = 0; i < inputs; ++i) in[i] = buffers.in<void>(i);
          for (int i = 0; i < outputs; ++i) out[i] = buffers.out<void>(i);
          kernels::run_chain(chain, in, out);
        });
    return std::move(step_);
  }

 private:
  struct Reading {
    int count = 0;
    int last_link = -1;
  };

  int item_bytes(ValueId value) const { return static_cast<int>(size_of(program_.dtype(value))); }

  Operand operand_for(ValueId value) {
    if (operands_.contains(value)) return operands_[value];
    const Shape& shape = program_.shape(value);
    const int rank = shape_.rank();
    const bool whole = program_.size(value) == chain_.rows * chain_.columns;
    step_.inputs.push_back(value);
    return operands_[value] = {Operand::Source::input, static_cast<int>(step_.inputs.size() - 1), item_bytes(value),
                               whole || elements_along(shape, rank, 0, split_) > 1,
                               whole || elements_along(shape, rank, split_, rank) > 1};
  }

  // An output may overwrite an input of its size that no later link reads.
  Operand add_output(ValueId value, int link) {
    const auto output = static_cast<int>(step_.outputs.size());
    step_.outputs.push_back(value);
    for (int input = 0; input < std::ssize(step_.inputs); ++input) {
      const ValueId candidate = step_.inputs[input];
      if (reads_[candidate].last_link <= link && program_.size(candidate) == program_.size(value)) {
        step_.in_place.emplace_back(output, input);
      }
    }
    return {Operand::Source::output, output, item_bytes(value)};
  }

  Operand add_temporary(ValueId value, int link) {
    // One that this link reads can be written by it, unless the elements differ in size.
    const auto is_free = [&](ValueId held) {
      return reads_[held].last_link < link || (reads_[held].last_link == link && item_bytes(held) == item_bytes(value));
    };
    auto place = std::find_if(temporaries_.begin(), temporaries_.end(), is_free);
    if (place == temporaries_.end()) place = temporaries_.insert(place, value);
    *place = value;
    chain_.temporaries = static_cast<int>(temporaries_.size());
    return {Operand::Source::temporary, static_cast<int>(place - temporaries_.begin()), item_bytes(value)};
  }

  void add_link(int link) {
    const Step& member = *members_[link];
    const kernels::Loops& loops = behaviour(*member.op).loops();
    std::vector<Operand> inputs;
    for (const ValueId input : member.inputs) inputs.push_back(operand_for(input));
    const ValueId value = member.outputs[0];
    operands_[value] = uses_[value] > reads_[value].count ? add_output(value, link) : add_temporary(value, link);
    chain_.links.push_back(
        {loop_for(loops, program_.dtype(member.inputs.back())), std::move(inputs), operands_[value]});
    chain_.cost += loops.cost;
    step_.label += (link > 0 ? "+" : "") + std::string(member.name());
  }

  const Program& program_;
  std::span<const Step* const> members_;
  const std::vector<int>& uses_;
  const Shape& shape_;
  int split_ = 0;
  std::map<ValueId, Reading> reads_;
  std::map<ValueId, Operand> operands_;
  std::vector<ValueId> temporaries_;  // What each holds now.
  kernels::Chain chain_;
  Step step_;
};

}  // namespace

uint32_t row_splits(const Program& program, const Step& step) {
  const Shape& result = program.shape(step.outputs[0]);
  const int rank = result.rank();
  uint32_t splits = 0;
  for (int split = 0; split <= rank; ++split) {
    const auto fits = [&](ValueId input) {
      const auto whole_or_broadcast = [&](int begin, int end) {
        const int64_t count = elements_along(program.shape(input), rank, begin, end);
        return count == 1 || count == elements_along(result, rank, begin, end);
      };
      return whole_or_broadcast(0, split) && whole_or_broadcast(split, rank);
    };
    if (std::all_of(step.inputs.begin(), step.inputs.end(), fits)) splits |= 1U << split;
  }
  return splits;
}

Step chain_step(const Program& program, std::span<const Step* const> members, const std::vector<int>& uses) {
  return ChainBuilder(program, members, uses).build();
}

}  // namespace tapeflow
