// The built-in optimizers. Each checks its options and picks its update ops, which are in lib/ops/train/update.cpp.
#include "tapeflow/train/optimizers.hpp"

#include <cmath>
#include <limits>

#include "lib/core/errors/fail.hpp"
#include "lib/core/pool.hpp"
#include "lib/ops/state/variable_state.hpp"
#include "lib/ops/train/update.hpp"
#include "lib/optimize/optimizer_state.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/extend/execute.hpp"

namespace tapeflow::train {
namespace {

/// The inputs of an update op, in the order that UpdateOps describes.
pool::Vector<Input> inputs_of_update(const Update& update, std::initializer_list<Input> gradient) {
  pool::Vector<Input> inputs;
  constexpr size_t kOtherInputs = 3;  // The variable, the rate and what `prepare` gave.
  inputs.reserve(update.slots.size() + gradient.size() + kOtherInputs);
  inputs.emplace_back(VariableAccess::handle(update.variable));
  for (const Variable& slot : update.slots) inputs.emplace_back(VariableAccess::handle(slot));
  inputs.emplace_back(update.rate);
  if (update.prepared.defined()) inputs.emplace_back(update.prepared);
  for (const Input& part : gradient) inputs.push_back(part);
  return inputs;
}

OptimizerOptions base_options(const auto& options, std::vector<Slot> slots = {}) {
  return {.learning_rate = options.learning_rate,
          .name = options.name,
          .use_locking = options.use_locking,
          .slots = std::move(slots)};
}

/// Each function gives an option's value back if it is in range, and throws otherwise.
struct OptionChecker {
  double fraction(std::string_view option, double value) const {
    return require(value >= 0 && value <= 1, option, value, "from 0 to 1");
  }
  double below_one(std::string_view option, double value) const {
    return require(value >= 0 && value < 1, option, value, "at least 0 and below 1");
  }
  double not_negative(std::string_view option, double value) const {
    return require(value >= 0, option, value, "finite and not negative");
  }
  double positive(std::string_view option, double value) const {
    return require(value >= std::numeric_limits<float>::min(), option, value, "finite and above 0 as a float32");
  }
  double require(bool holds, std::string_view option, double value, std::string_view range) const {
    if (!holds || !std::isfinite(value)) fail("{}: {} must be {}, not {}", optimizer, option, range, value);
    return value;
  }

  std::string_view optimizer;
};

std::vector<Slot> adagrad_slots(const AdagradOptions& options) {
  const OptionChecker checked{options.name};
  const double initial_value = checked.positive("initial_accumulator_value", options.initial_accumulator_value);
  return {{.name = "accumulator", .initial_value = initial_value}};
}

std::vector<Slot> rmsprop_slots(const RMSPropOptions& options) {
  std::vector<Slot> slots{{.name = "rms", .initial_value = 1}, {.name = "momentum"}};
  if (options.centered) slots.push_back({.name = "mg"});
  return slots;
}

}  // namespace

detail::FusedOptimizer::FusedOptimizer(const OptimizerOptions& options, const UpdateOps& ops)
    : Optimizer(options), ops_(&ops) {
  OptimizerAccess::state(*this)->is_fused = true;
}

void detail::FusedOptimizer::apply_dense(const Update& update, const Tensor& gradient) const {
  update_checked(*ops_, inputs_of_update(update, {gradient}), attrs_);
}

void detail::FusedOptimizer::apply_sparse(const Update& update, const IndexedSlices& gradient) const {
  if (ops_->sparse == nullptr) {
    Optimizer::apply_sparse(update, gradient);  // This makes the gradient dense.
  } else {
    execute_all(*ops_->sparse, inputs_of_update(update, {gradient.values, gradient.indices}), attrs_);
  }
}

GradientDescent::GradientDescent(const GradientDescentOptions& options)
    : FusedOptimizer(base_options(options), kGradientDescentOps) {}

Momentum::Momentum(const MomentumOptions& options)
    : FusedOptimizer(base_options(options, {{"momentum"}}), kMomentumOps) {
  const OptionChecker checked{options.name};
  attrs_ = {checked.fraction("momentum", options.momentum), options.use_nesterov};
}

Adagrad::Adagrad(const AdagradOptions& options)
    : FusedOptimizer(base_options(options, adagrad_slots(options)), kAdagradOps) {}

RMSProp::RMSProp(const RMSPropOptions& options)
    : FusedOptimizer(base_options(options, rmsprop_slots(options)),
                     options.centered ? kCenteredRMSPropOps : kRMSPropOps) {
  const OptionChecker checked{options.name};
  attrs_ = {checked.fraction("momentum", options.momentum), checked.fraction("decay", options.decay),
            checked.not_negative("epsilon", options.epsilon)};
}

detail::AdaptiveMoments::AdaptiveMoments(const AdamWOptions& options)
    : FusedOptimizer(base_options(options, {{"m"}, {"v"}}), kAdamOps),
      powers_(add_state("beta_powers", ones({2}, float64))) {
  const OptionChecker checked{options.name};
  attrs_ = {checked.below_one("beta1", options.beta1), checked.below_one("beta2", options.beta2),
            checked.not_negative("epsilon", options.epsilon),
            checked.not_negative("weight_decay", options.weight_decay)};
}

Tensor detail::AdaptiveMoments::prepare() const {
  const auto beta1 = attrs_[0].get<double>();
  const auto beta2 = attrs_[1].get<double>();
  return advance_adam_powers(powers_, beta1, beta2);
}

Adam::Adam(const AdamOptions& options)
    : AdaptiveMoments({.learning_rate = options.learning_rate,
                       .weight_decay = 0,
                       .beta1 = options.beta1,
                       .beta2 = options.beta2,
                       .epsilon = options.epsilon,
                       .name = options.name,
                       .use_locking = options.use_locking}) {}

AdamW::AdamW(const AdamWOptions& options) : AdaptiveMoments(options) {}

}  // namespace tapeflow::train
