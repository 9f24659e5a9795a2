#include "lib/onnx/save/random.hpp"

#include <cmath>
#include <map>

#include "lib/onnx/save/call.hpp"
#include "lib/ops/state/random_state.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/identity.hpp"

namespace tapeflow::onnx::save {
namespace {

using Id = FlatTrace::Id;
using Step = FlatTrace::Step;

bool is_op(const Step& step, std::string_view name) { return step.kind == Step::Kind::op && step.op->name() == name; }

/// Follows keys from the ops that hand them out. It knows the two things that tapeflow does to get further keys from
/// one that it has reserved: `vmap` adds a vector of offsets, and a loop carries it and adds an offset for each use.
class KeyFollower {
 public:
  explicit KeyFollower(const FlatTrace& trace) : trace_(trace) {}

  /// `keys` are the fresh ones that the block starts with.
  void follow(const FlatTrace::Block& block, std::set<Id>& keys) {
    for (const Step& step : block.steps) {
      const bool gives_new_key = is_op(step, "NextRandomKey") || is_op(step, "ReserveRandomKeys");
      const bool advances_key = is_op(step, "AddV2") && keys.contains(step.inputs[0]);
      if (gives_new_key || advances_key) add_if_read_once(step.outputs[0], keys);
      if (step.kind == Step::Kind::loop) follow_loop(step, keys);
      if (step.kind != Step::Kind::branch) continue;
      for (const FlatTrace::Block& arm : step.blocks) follow(arm, keys);
    }
  }

  std::set<Id> found;

 private:
  void add_if_read_once(Id key, std::set<Id>& keys) {
    if (trace_.values[key].uses != 1) return;
    keys.insert(key);
    found.insert(key);
  }

  // A key from outside would be the same in each iteration, so the body starts with only those that are carried.
  void follow_loop(const Step& loop, const std::set<Id>& keys) {
    const FlatTrace::Block& body = loop.blocks[0];
    std::set<Id> carried;
    for (size_t carry = 0; carry < loop.num_carries; ++carry) {
      const Id key = body.parameters[carry];
      if (keys.contains(loop.inputs[FlatTrace::kFirstCarry + carry]) && is_only_advanced(key, body)) {
        carried.insert(key);
      }
    }
    follow(body, carried);
  }

  /// Whether each step that reads the key adds another constant to it.
  bool is_only_advanced(Id key, const FlatTrace::Block& block) const {
    std::set<Ints> offsets;
    for (const Step& step : block.steps) {
      if (!is_op(step, "AddV2") || step.inputs[0] != key) continue;
      const Tensor& offset = trace_.values[step.inputs[1]].constant;
      if (offset.defined()) offsets.insert(offset.to_vector<int64_t>());
    }
    return std::ssize(offsets) == trace_.values[key].uses;
  }

  const FlatTrace& trace_;
};

void find_dropout(const FlatTrace::Block& block, std::set<Id>& found) {
  std::map<Id, Id> draws;  // For each value that holds a uniform draw, the result of that draw.
  for (const Step& step : block.steps) {
    for (const FlatTrace::Block& inner : step.blocks) find_dropout(inner, found);
    if (is_op(step, "DrawUniform")) draws[step.outputs[0]] = step.outputs[0];
    if (step.inputs.empty() || !draws.contains(step.inputs[0])) continue;
    const Id draw = draws.at(step.inputs[0]);
    if (is_op(step, "EnsureShape") || is_op(step, "Reshape")) draws[step.outputs[0]] = draw;
    if (is_op(step, "GreaterEqual")) found.insert(draw);
  }
}

// Only the shape of a key matters.
Value any_key(const Call& call) { return call.out().constant_value(zeros(call.output().shape, int64)); }

// The result has a part for each key.
Value standard_draw(const Call& call, std::string_view op) {
  const auto blank = [&](const Tensors& x) {
    const Tensor& keys = x[kRandomKeyInput];
    Tensor dims = reshape(cast(x[0], int64), {call.output().rank() + 1 - keys.rank()});
    if (keys.rank() > 1) dims = concat({list_of({extents(keys, 0, keys.rank() - 1)}), dims}, 0);
    return Tensors{zeros(dims, call.output().dtype)};
  };
  return call.result(call.out().add(op, {call.out().plain(call.compute(call.inputs(), blank)[0])}));
}

// The draws are scaled by further nodes, since ONNX's attributes are only float32.
Values normal_draw(const Call& call) {
  if (call.attr<bool>("truncated")) throw Refusal{"that is truncated"};
  const auto mean = call.attr<double>("mean");
  const auto stddev = call.attr<double>("stddev");
  return call.compute({standard_draw(call, "RandomNormalLike")},
                      [&](const Tensors& x) { return mean == 0 && stddev == 1 ? x : Tensors{x[0] * stddev + mean}; });
}

Values uniform_draw(const Call& call) {
  return call.compute({standard_draw(call, "RandomUniformLike")}, [&](const Tensors& x) {
    return visit_floating(x[0].dtype(), [&]<class T>() {
      const auto low = static_cast<T>(call.attr<double>("minval"));
      const auto high = static_cast<T>(call.attr<double>("maxval"));
      if (low == 0 && high == 1) return x;
      return Tensors{minimum(x[0] * (high - low) + low, std::nextafter(high, low))};  // Rounding could reach `high`.
    });
  });
}

}  // namespace

bool is_written_draw(const OpDef& op) { return op.name() == "DrawNormal" || op.name() == "DrawUniform"; }

std::set<Id> fresh_keys(const FlatTrace& trace) {
  KeyFollower follower(trace);
  std::set<Id> keys;
  follower.follow(trace.main, keys);
  return follower.found;
}

std::set<Id> draws_for_dropout(const FlatTrace& trace) {
  std::set<Id> found;
  find_dropout(trace.main, found);
  return found;
}

Rules random_rules() {
  return {
      {"NextRandomKey", any_key},
      {"ReserveRandomKeys", any_key},
      {"DrawNormal", normal_draw},
      {"DrawUniform", uniform_draw},
  };
}

}  // namespace tapeflow::onnx::save
