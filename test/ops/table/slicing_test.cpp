// Each way in which an op says that it divides, on the op's rows in the table: the slices must give the whole.
#include "lib/ops/support/slicing.hpp"

#include <numeric>

#include "lib/dispatch/op_access.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/extend/registry.hpp"
#include "test/ops/table/rows.hpp"
#include "test/support/expect.hpp"

namespace {

using tf::Slicing;
using tf::Tensor;
using tf::Tensors;

Tensors run(const tf::OpDef& op, const Tensors& inputs, const Row& row) {
  const std::vector<tf::Input> given(inputs.begin(), inputs.end());
  return tf::execute_all(op, given, row.attrs_in_order());
}

/// A rule takes a checked call, as a kernel does. So this runs a copy of the op whose kernel asks the rule.
std::vector<Slicing> ways_of(const tf::OpDef& op, const Row& row) {
  static std::vector<Slicing> ways;
  ways.clear();
  const tf::OpDef asking = op.kernel([](const tf::OpCall& call) -> tf::Kernel {
    ways = behaviour(call.op()).slicing(call).ways;
    return [](tf::Buffers) {};
  });
  run(asking, row.inputs, row);
  return ways;
}

int64_t number_of_slices(const Slicing& way, const Tensors& inputs, const Tensors& outputs) {
  int64_t slices = 0;
  for (const auto& [axes, tensors] : {std::pair(way.inputs, inputs), std::pair(way.outputs, outputs)}) {
    REQUIRE(axes.size() == tensors.size());
    for (size_t i = 0; i < axes.size(); ++i) {
      if (axes[i] >= 0) slices = std::gcd(slices, tensors[i].shape()[axes[i]]);
    }
  }
  return slices;
}

Tensors run_slice(const tf::OpDef& op, const Row& row, const Slicing& way, tf::Shape output, int64_t slice,
                  int64_t slices) {
  if (way.outputs[0] >= 0) output.set(way.outputs[0], output[way.outputs[0]] / slices);
  Tensors inputs = row.inputs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (way.inputs[i] >= 0) inputs[i] = tf::split(inputs[i], slices, way.inputs[i])[slice];
    if (way.inputs[i] == Slicing::kOutputShape) inputs[i] = tf::cast(tf::IntList(output).tensor(), inputs[i].dtype());
  }
  if (way.op_at_position == nullptr) return run(op, inputs, row);
  inputs.insert(inputs.end(), {tf::constant(slice), tf::constant(output.num_elements())});
  return run(*way.op_at_position, inputs, row);
}

/// Returns false if the row is too small for that way.
bool check_way(const tf::OpDef& op, const Row& row, const Slicing& way) {
  CAPTURE(way.inputs, way.outputs);
  const Tensors want = run(op, row.inputs, row);
  const int64_t slices = number_of_slices(way, row.inputs, want);
  if (slices < 2) return false;

  std::vector<Tensors> parts(want.size());
  for (int64_t slice = 0; slice < slices; ++slice) {
    const Tensors outputs = run_slice(op, row, way, want[0].shape(), slice, slices);
    for (size_t i = 0; i < want.size(); ++i) parts[i].push_back(outputs[i]);
  }
  for (size_t i = 0; i < want.size(); ++i) {
    const Tensor got = way.outputs[i] == Slicing::kSummed ? tf::add_n(parts[i]) : tf::concat(parts[i], way.outputs[i]);
    expect_close(got, want[i], want[i].dtype() == tf::float32 ? 1e-5 : 1e-12);
  }
  return true;
}

}  // namespace

TEST_CASE("an op gives the same on slices as on the whole, in each way that it allows", "[table][slicing]") {
  for (const std::string& name : tf::list_ops()) {
    const tf::OpDef& op = tf::find_op(name);
    if (behaviour(op).slicing == nullptr) continue;
    DYNAMIC_SECTION(name) {
      int ways_checked = 0;
      for (const Row& row : all_rows()) {
        // A row with its own call may not have the op's inputs. Cholesky's has, and is the only row of that op.
        if (row.op != name || (row.call && name != "Cholesky")) continue;
        for (const Slicing& way : ways_of(op, row)) ways_checked += check_way(op, row, way) ? 1 : 0;
      }
      CHECK(ways_checked > 0);
    }
  }
}
