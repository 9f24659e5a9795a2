// A run of steps as a small program for one block of rows, and the loop that takes it over all blocks.
#include <algorithm>
#include <cstring>
#include <map>

#include "kernels/elementwise/elementwise.hpp"
#include "kernels/runtime/parallel.hpp"
#include "kernels/runtime/scratch.hpp"
#include "lib/core/loops.hpp"
#include "lib/dispatch/op_access.hpp"
#include "lib/plan/layout.hpp"
#include "lib/plan/passes/passes.hpp"
#include "lib/plan/passes/row_form.hpp"
#include "lib/plan/product.hpp"

namespace tapeflow {
namespace {

// A multiple of every register tile's height, and rows enough to hide the cost of calling a product.
constexpr int64_t kBlockRows = 96;

/// A buffer of the whole step, as a block sees it.
struct Port {
  enum class Kind { input, output, sum };
  Kind kind;
  int index;             // Among the step's inputs or outputs.
  size_t row_bytes = 0;  // 0 if every block sees all of it.
};

/// An output that every block adds to.
struct Sum {
  int output;
  int first_term = -1;  // The input to start from, or none for zeros.
  int64_t size;
  DType dtype;
  size_t offset;  // In a thread's own memory for the sums.

  size_t bytes() const { return size * size_of(dtype); }
};

/// The kernels for blocks of one height.
struct BlockProgram {
  struct Call {
    Kernel kernel;
    std::vector<Layout::Place> buffers;  // A box is a port.
    size_t inputs;
  };
  std::vector<Call> calls;
  size_t arena_bytes = 0;
};

struct Blocks {
  int64_t rows = 0;
  int64_t cost = 0;  // For one row.
  std::vector<Port> ports;
  std::vector<Sum> sums;
  size_t sum_bytes = 0;
  std::map<int64_t, BlockProgram> programs;  // By height.

  void operator()(Buffers buffers) const;

 private:
  void run_block(Buffers buffers, int64_t first, int64_t height, std::byte* own_sums) const;
};

size_t aligned(size_t bytes) { return (bytes + 63) / 64 * 64; }

// Blocks are as many as suits the threads, and differ by at most one row of tiles.
int64_t block_count(int64_t rows) { return (rows + 2 * kBlockRows - 1) / (2 * kBlockRows) * 2; }
int64_t block_start(int64_t rows, int64_t block) {
  return block == block_count(rows) ? rows : rows / 6 * block / block_count(rows) * 6;
}

void Blocks::run_block(Buffers buffers, int64_t first, int64_t height, std::byte* own_sums) const {
  const BlockProgram& program = programs.at(height);
  const kernels::Scratch<std::byte> arena(static_cast<int64_t>(program.arena_bytes));
  const auto address = [&](const Layout::Place& place) -> std::byte* {
    if (place.kind == Layout::Place::Kind::arena) return arena.data() + place.offset;
    const Port& port = ports[place.box];
    if (port.kind == Port::Kind::sum) return own_sums + sums[port.index].offset;
    const std::byte* whole =
        port.kind == Port::Kind::input ? buffers.in<std::byte>(port.index) : buffers.out<std::byte>(port.index);
    return const_cast<std::byte*>(whole) + first * port.row_bytes;
  };
  for (const BlockProgram::Call& call : program.calls) {
    const kernels::Scratch<void*> pointers(std::ssize(call.buffers));
    std::transform(call.buffers.begin(), call.buffers.end(), pointers.data(), address);
    call.kernel({pointers.data(), pointers.data() + call.inputs});
  }
}

void Blocks::operator()(Buffers buffers) const {
  const int64_t count = block_count(rows);
  const int threads = kernels::threads_for(count, rows / count * cost);
  const kernels::Scratch<std::byte> all_sums(static_cast<int64_t>(threads * sum_bytes));
  kernels::parallel_parts(threads, [&](int thread) {
    std::byte* own_sums = all_sums.data() + thread * sum_bytes;
    std::fill_n(own_sums, sum_bytes, std::byte{0});
    for (int64_t block = count * thread / threads; block < count * (thread + 1) / threads; ++block) {
      run_block(buffers, block_start(rows, block), block_start(rows, block + 1) - block_start(rows, block), own_sums);
    }
  });
  for (const Sum& sum : sums) {
    void* total = buffers.out<void>(sum.output);
    std::memcpy(total, all_sums.data() + sum.offset, sum.bytes());
    const auto add = [&](const void* term) {
      const kernels::LoopInput terms[] = {{total, 0, false}, {term, 0, false}};
      loop_for(kernels::add(), sum.dtype)(terms, total, 0, 1, sum.size);
    };
    for (int thread = 1; thread < threads; ++thread) add(all_sums.data() + thread * sum_bytes + sum.offset);
    if (sum.first_term >= 0) add(buffers.in<void>(sum.first_term));
  }
}

class Builder {
 public:
  Builder(const Program& program, const std::vector<Step>& members, const std::vector<int>& uses)
      : program_(program), members_(members), step_{.op = members.back().op, .node = members.back().node} {
    std::map<ValueId, int> inner_uses;
    for (const Step& member : members) {
      forms_.push_back(*row_form(program, member));
      for (const ValueId input : member.inputs) ++inner_uses[input];
    }
    blocks_.rows = forms_[0].rows;
    for (size_t i = 0; i < members.size(); ++i) {
      add_ports(members[i], forms_[i], uses[members[i].outputs[0]] > inner_uses[members[i].outputs[0]]);
    }
  }

  Step build() {
    for (int64_t block = 0; block < block_count(blocks_.rows); ++block) {
      const int64_t height = block_start(blocks_.rows, block + 1) - block_start(blocks_.rows, block);
      if (!blocks_.programs.contains(height)) blocks_.programs.emplace(height, compile(height));
    }
    step_.label = "RowBlocks(" + std::to_string(members_.size()) + " steps)";
    step_.fused = std::make_shared<Kernel>(std::move(blocks_));
    return std::move(step_);
  }

 private:
  using Key = std::pair<ValueId, bool>;  // A value, and whether it is cut into rows.

  static int append(std::vector<ValueId>& list, ValueId value) {
    list.push_back(value);
    return static_cast<int>(list.size() - 1);
  }

  size_t row_bytes(ValueId value) const { return impl(program_.values[value]).bytes() / blocks_.rows; }

  void add_port(Key key, Port port) {
    ports_[key] = static_cast<int>(blocks_.ports.size());
    blocks_.ports.push_back(port);
  }

  void add_ports(const Step& member, const RowForm& form, bool exported) {
    const ValueId output = member.outputs[0];
    for (size_t i = 0; i < (form.sums_rows ? 2 : member.inputs.size()); ++i) {
      const Key key{member.inputs[i], form.by_row[i]};
      if (ports_.contains(key)) continue;
      add_port(key, {Port::Kind::input, append(step_.inputs, key.first), key.second ? row_bytes(key.first) : 0});
    }
    const auto product = product_of(program_, member);
    const int64_t width = program_.size(output) / blocks_.rows;
    blocks_.cost += product ? product->gemm.m * product->gemm.n * product->gemm.k / blocks_.rows / 16 + width
                            : width * behaviour(*member.op).loops().cost;
    if (form.sums_rows) return add_sum(member, exported);
    ports_[{output, true}] = -1;
    if (exported) add_port({output, true}, {Port::Kind::output, append(step_.outputs, output), row_bytes(output)});
  }

  // A sum that goes on from an earlier one shares its memory.
  void add_sum(const Step& member, bool exported) {
    const ValueId output = member.outputs[0];
    const ValueId addend = member.inputs.size() > 2 ? member.inputs[2] : -1;
    const auto earlier = ports_.find({addend, false});
    if (earlier != ports_.end() && blocks_.ports[earlier->second].kind == Port::Kind::sum) {
      ports_[{output, false}] = earlier->second;
    } else {
      add_port({output, false}, {Port::Kind::sum, static_cast<int>(blocks_.sums.size())});
      blocks_.sums.push_back({-1, addend < 0 ? -1 : append(step_.inputs, addend), program_.size(output),
                              program_.dtype(output), blocks_.sum_bytes});
      blocks_.sum_bytes += aligned(blocks_.sums.back().bytes());
    }
    if (exported) blocks_.sums[blocks_.ports[ports_[{output, false}]].index].output = append(step_.outputs, output);
  }

  BlockProgram compile(int64_t height) const {
    Program block;
    std::map<ValueId, int> port_of;
    std::map<Key, ValueId> values;
    const auto value_for = [&](Key key, bool written) {
      if (values.contains(key)) return values[key];
      const int64_t size = program_.size(key.first);
      const ValueId value =
          block.add_value(program_.dtype(key.first), key.second ? Shape{height, size / blocks_.rows} : Shape{size});
      if (ports_.at(key) >= 0) {
        port_of[value] = ports_.at(key);
        (written ? block.results : block.arguments).push_back(value);
      }
      return values[key] = value;
    };
    for (size_t i = 0; i < members_.size(); ++i) {
      const RowForm& form = forms_[i];
      Step step = members_[i];
      std::optional<Product> product = product_of(program_, step);
      if (form.sums_rows) step.inputs.resize(2);
      for (size_t k = 0; k < step.inputs.size(); ++k)
        step.inputs[k] = value_for({step.inputs[k], form.by_row[k]}, false);
      step.outputs[0] = value_for({step.outputs[0], !form.sums_rows}, true);
      if (product) (form.sums_rows ? product->gemm.k : product->gemm.m) = height;
      if (form.sums_rows) {
        step.inputs.push_back(step.outputs[0]);
        product = Product{.gemm = product->gemm, .has_addend = true};
      }
      if (product) set_product(block, step, *product);
      block.steps.push_back(std::move(step));
    }
    run_pass(fuse_elementwise, block);

    const Layout layout = lay_out(block);
    BlockProgram compiled{.calls = {}, .arena_bytes = layout.arena_bytes};
    for (const Step& step : block.steps) {
      BlockProgram::Call call{block.kernel_of(step), {}, step.inputs.size()};
      for (const auto* list : {&step.inputs, &step.outputs}) {
        for (const ValueId value : *list) {
          call.buffers.push_back(layout.places[value]);
          if (port_of.contains(value)) call.buffers.back().box = port_of[value];
        }
      }
      compiled.calls.push_back(std::move(call));
    }
    return compiled;
  }

  const Program& program_;
  const std::vector<Step>& members_;
  std::vector<RowForm> forms_;
  std::map<Key, int> ports_;  // -1 for a value that never leaves its block.
  Blocks blocks_;
  Step step_;
};

}  // namespace

Step row_block_step(const Program& program, const std::vector<Step>& members, const std::vector<int>& uses) {
  return Builder(program, members, uses).build();
}

}  // namespace tapeflow
