// Jacobians. The tape's sweep is traced once, as a linear function of its seed. That function, or its transpose if the
// sources have fewer elements than the target, is then applied to a whole basis at once.
#include <algorithm>

#include "lib/ops/state/variable_state.hpp"
#include "lib/ops/support/batching.hpp"
#include "lib/ops/support/extents.hpp"
#include "lib/ops/support/folding.hpp"
#include "lib/ops/support/patterns.hpp"
#include "lib/trace/call.hpp"
#include "lib/trace/control/control.hpp"
#include "lib/trace/custom_gradient/custom_gradient_op.hpp"
#include "lib/trace/mode_of_inputs.hpp"
#include "lib/transform/batched_replay.hpp"
#include "lib/transform/linear_backward.hpp"
#include "lib/transform/linear_map.hpp"
#include "lib/transform/transpose.hpp"
#include "tape/sweep.hpp"
#include "tape/tape.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/graph/control_flow.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow {
namespace {

// In units of the time for one element: what an eager op costs apart from its elements, and what it costs to trace and
// batch one.
constexpr double kCostOfEagerOp = 200;
constexpr double kCostOfTracingOp = 40'000;

bool may_share_first_axis(const Tensor& a, const Tensor& b) {
  if (a.rank() == 0 || b.rank() == 0) return false;
  return Shape{a.shape().dim(0)}.is_compatible_with({b.shape().dim(0)});
}

/// Whether the record is of a Call, whose C++ code needs the very tensors that it captured, and so cannot be traced.
bool runs_opaque_code(const Record& record) { return is_call_op(*record.op); }

/// Whether the record's gradient runs a user's backward function that is not known to be linear.
bool may_have_nonlinear_backward(const Record& record) {
  if (is_custom_gradient(*record.op)) {
    Tensors inputs;
    for (const RecordedTensor& input : record.inputs()) inputs.push_back(input.kept);
    return !has_linear_backward({*record.op, record.attrs()}, inputs);
  }

  // One inside a loop or a branch cannot be examined from outside.
  const auto is_custom = [](const Node& node) { return is_custom_gradient(*node.op); };
  const auto has_custom = [&](const FunctionPointer& function) { return any_node(*function, is_custom); };
  const Control* control = control_of(record.attrs());
  return control != nullptr && std::ranges::any_of(control->functions(), has_custom);
}

/// Whether a backward pass may skip some elements of a value, and so be finite although that value is not. For
/// sqrt(relu(x)) it skips the infinite derivatives at zero. Its transpose multiplies them by zero instead, which gives
/// NaN.
bool may_drop_elements(const GraphFunction& backward) {
  return any_node(backward, [](const Node& node) {
    if (control_of(node.attrs) != nullptr) return true;
    const OpDef* op = node.op;
    const bool selects = op->has(Trait::selects) || op == &patterns::select || op == &patterns::relu_grad;
    const bool splits = op == &patterns::split || op == &patterns::split_v || op == &patterns::unstack;
    return (selects || splits) && !node.outputs.empty() && is_floating(node.outputs[0].spec.dtype);
  });
}

/// Whether any element is NaN, as a bool scalar. Summing is the fastest test. It also reports opposite infinities,
/// which only costs a needless reverse pass.
Tensor has_nan(const Tensors& tensors) {
  Tensor found = is_nan(reduce_sum(stop_gradient(tensors[0])));
  for (const Tensor& tensor : std::span(tensors).subspan(1)) found = found | is_nan(reduce_sum(stop_gradient(tensor)));
  return found;
}

/// The first `batch_axes` axes of the target and the sources are a batch, all of whose members share each pass. Below,
/// a row is an element of one member of the target, and a column an element of one member of a source.
class Jacobians {
 public:
  Jacobians(std::string_view caller, detail::Tape& tape, Tensor target, Tensors sources, int batch_axes,
            Unconnected unconnected)
      : caller_(caller),
        target_(std::move(target)),
        sources_(std::move(sources)),
        batch_axes_(batch_axes),
        unconnected_(unconnected) {
    for (const Tensor& source : sources_) check(source);
    tape.follow_lineage(target_);
    for (const Tensor& source : sources_) {
      if (unconnected == Unconnected::none) tape.require_connection(caller, {target_}, source);
    }
    recording_ = tape.recording_to_sweep(caller);
  }

  Tensors compute() {
    const ModeOfInputs mode({&target_, 1});
    const std::optional<TraceResult> backward = is_worth_tracing() ? trace_sweep() : std::nullopt;
    if (!backward) return in_final_shapes(sweep_for_each_row());
    const auto in_reverse_mode = [&] { return in_final_shapes(by_rows(*backward)); };
    const std::optional<TraceResult> forward = forward_mode(*backward);
    if (!forward) return in_reverse_mode();

    Tensors jacobians = in_final_shapes(by_columns(*forward));
    if (!may_drop_elements(*backward->function)) return jacobians;
    return cond(has_nan(jacobians), in_reverse_mode, [&] { return jacobians; });
  }

 private:
  void check(const Tensor& source) const {
    if (batch_axes_ > 0 && !may_share_first_axis(target_, source)) {
      fail("{}: the target {} and the source {} must share their first axis", caller_, describe(target_),
           describe(source));
    }
    if (target_.rank() + source.rank() - batch_axes_ > Shape::kMaxRank) {
      fail("{}: that of {} by {} would have more than {} axes; reshape one of them", caller_, describe(target_),
           describe(source), Shape::kMaxRank);
    }
  }

  /// The elements of one member of a tensor, or Shape::kUnknown.
  int64_t known_size(const Tensor& tensor) const {
    const Shape member = sub_shape(tensor.shape(), batch_axes_);
    return member.is_fully_defined() ? member.num_elements() : kUnknown;
  }

  /// The same as an int64 scalar.
  Tensor size_of_member(const Tensor& tensor) const {
    const int64_t known = known_size(tensor);
    return known != kUnknown ? scalar(known, int64) : reduce_prod(dims_between(tensor, batch_axes_));
  }

  /// A tensor like `like`, in which every member has the elements of `vector`.
  Tensor for_each_member(const Tensor& vector, const Tensor& like) const {
    const Tensor member = reshape(vector, dims_between(like, batch_axes_));
    return with_known_shape(batch_axes_ == 0 ? member : broadcast_to(member, dims_of(like)), like.shape());
  }

  template <class Test>
  bool any_record(const Test& test) const {
    for (size_t i = 0; i < recording_->size(); ++i) {
      if (test((*recording_)[i])) return true;
    }
    return false;
  }

  /// A few eager sweeps over small tensors take less time than tracing one.
  bool is_worth_tracing() const {
    const int64_t rows = known_size(target_);
    if (rows == kUnknown) return true;
    if (rows <= 1 || !is_differentiable(target_.dtype()) || any_record(runs_opaque_code)) return false;
    if (current_graph() != nullptr) return true;

    double eager_cost = 0;
    for (size_t i = 0; i < recording_->size(); ++i) {
      const Record record = (*recording_)[i];
      if (control_of(record.attrs()) != nullptr) return true;  // Each of its sweeps would trace.
      const Shape& shape = *record.outputs()[0].shape;
      eager_cost += kCostOfEagerOp + (shape.is_fully_defined() ? static_cast<double>(shape.num_elements()) : 0);
    }
    return eager_cost * static_cast<double>(rows) > kCostOfTracingOp * static_cast<double>(recording_->size());
  }

  /// The dense gradients of the connected sources, which it notes in `is_connected_`.
  Tensors sweep_with(const Tensor& seed) {
    Tensors connected;
    is_connected_.clear();
    for (const Gradient& gradient : sweep(*recording_, {target_}, sources_, {.seeds = {seed}})) {
      is_connected_.push_back(gradient.connected());
      if (gradient.connected()) connected.push_back(gradient.dense());
    }
    return connected;
  }

  /// Returns nothing if a gradient rule reads the values of its tensors, as a custom gradient may in eager mode.
  std::optional<TraceResult> trace_sweep() {
    try {
      return trace_body(specs_of({&target_, 1}), [&](const Tensors& seed) { return sweep_with(seed[0]); });
    } catch (const Error&) {
      if (current_graph() != nullptr) throw;
      return std::nullopt;  // Any other error comes again in the eager sweep.
    }
  }

  std::optional<TraceResult> forward_mode(const TraceResult& backward) const {
    int64_t columns = 0;
    for (const Tensor& source : selected(sources_, is_connected_)) {
      // Forward mode would round every derivative to the target's dtype.
      if (source.dtype() != target_.dtype()) return std::nullopt;
      columns = add_extents(columns, known_size(source));
    }
    const int64_t rows = known_size(target_);
    const bool has_fewer_columns = columns > 0 && (rows == kUnknown || columns < rows);  // kUnknown is negative.
    if (!has_fewer_columns || has_ordered_effects(*backward.function)) return std::nullopt;
    if (any_record(may_have_nonlinear_backward)) return std::nullopt;
    return transpose_if_linear(backward, specs_of({&target_, 1}));
  }

  // The next three give, for each connected source, the elements of its Jacobian in order, in some shape.

  Tensors sweep_for_each_row() {
    const int64_t rows = known_size(target_);
    is_connected_.assign(sources_.size(), false);
    std::vector<Tensors> gradients;
    for (int64_t row = 0; row < rows && is_differentiable(target_.dtype()); ++row) {
      const Tensors found = sweep_with(for_each_member(one_hot(scalar(row, int64), rows, target_.dtype()), target_));
      if (found.empty()) break;
      gradients.resize(found.size());
      for (size_t i = 0; i < found.size(); ++i) gradients[i].push_back(with_flat_members(found[i]));
    }

    Tensors jacobians;
    for (const Tensors& rows_of_source : gradients) jacobians.push_back(stack(rows_of_source, batch_axes_));
    return jacobians;
  }

  Tensors by_rows(const TraceResult& backward) const {
    if (backward.function->cut().fetches.empty()) return {};
    const auto gradients_for = [&](const Tensors& unit_vector) {
      Tensors gradients =
          backward.function->call(joined({for_each_member(unit_vector[0], target_)}, backward.captures));
      for (Tensor& gradient : gradients) gradient = with_flat_members(gradient);
      return gradients;
    };
    Tensors jacobians = LinearMap(gradients_for, size_of_member(target_), target_.dtype()).images();
    for (Tensor& jacobian : jacobians) {
      if (batch_axes_ > 0) jacobian = transpose(jacobian, {1, 0, 2});
    }
    return jacobians;
  }

  Tensors by_columns(const TraceResult& forward) const {
    const Tensors sources = selected(sources_, is_connected_);
    std::vector<int64_t> sizes;
    int64_t columns = 0;
    for (const Tensor& source : sources) {
      sizes.push_back(known_size(source));
      columns += sizes.back();
    }

    const auto tangent_for = [&](const Tensors& unit_vector) {
      Tensors tangents = sources.size() == 1 ? unit_vector : split(unit_vector[0], sizes);
      for (size_t i = 0; i < sources.size(); ++i) tangents[i] = for_each_member(tangents[i], sources[i]);
      return Tensors{with_flat_members(call_transpose(forward, tangents, {target_})[0])};
    };
    const Tensor all = LinearMap(tangent_for, scalar(columns, int64), target_.dtype()).columns();
    return sources.size() == 1 ? Tensors{all} : split(all, sizes, -1);
  }

  /// `x` with each member as a vector.
  Tensor with_flat_members(const Tensor& x) const { return merge_axes(x, batch_axes_, x.rank()); }

  /// `found` has a tensor for each connected source.
  Tensors in_final_shapes(const Tensors& found) const {
    Tensors jacobians = spread(found, is_connected_);
    for (size_t i = 0; i < sources_.size(); ++i) jacobians[i] = in_final_shape(jacobians[i], sources_[i]);
    return jacobians;
  }

  /// `elements` is an empty handle for a source that is not connected.
  Tensor in_final_shape(const Tensor& elements, const Tensor& source) const {
    const bool has_rows = known_size(target_) != 0;
    if (!elements.defined() && has_rows && unconnected_ == Unconnected::none) {
      detail::Tape::fail_no_path(caller_, source);
    }
    const Tensor dims = dims_from_extents(joined(extents_between(target_, 0), extents_between(source, batch_axes_)));
    const Shape shape = joined({target_.shape(), sub_shape(source.shape(), batch_axes_)});
    return with_known_shape(elements.defined() ? reshape(elements, dims) : zeros(dims, source.dtype()), shape);
  }

  std::string_view caller_;
  Tensor target_;
  Tensors sources_;
  int batch_axes_;
  Unconnected unconnected_;
  std::shared_ptr<const Recording> recording_;
  Flags is_connected_;  // For each source.
};

}  // namespace

Tensor GradientTape::jacobian(const Tensor& target, const Source& source, Unconnected unconnected) {
  return jacobian(target, Sources{source}, unconnected)[0];
}

Tensors GradientTape::jacobian(const Tensor& target, std::initializer_list<Source> sources, Unconnected unconnected) {
  return jacobian(target, Sources(sources), unconnected);
}

Tensors GradientTape::jacobian(const Tensor& target, const Sources& sources, Unconnected unconnected) {
  return Jacobians("jacobian", *tape_, target, VariableAccess::targets(sources), /*batch_axes=*/0, unconnected)
      .compute();
}

Tensor GradientTape::batch_jacobian(const Tensor& target, const Source& source, Unconnected unconnected) {
  return batch_jacobian(target, Sources{source}, unconnected)[0];
}

Tensors GradientTape::batch_jacobian(const Tensor& target, std::initializer_list<Source> sources,
                                     Unconnected unconnected) {
  return batch_jacobian(target, Sources(sources), unconnected);
}

Tensors GradientTape::batch_jacobian(const Tensor& target, const Sources& sources, Unconnected unconnected) {
  const Tensors wanted = VariableAccess::targets(sources);
  if (wanted.empty()) return {};
  return Jacobians("batch_jacobian", *tape_, target, wanted, /*batch_axes=*/1, unconnected).compute();
}

}  // namespace tapeflow
