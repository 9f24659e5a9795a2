// The optimizers' update rules, for float and double. Each is one pass over a variable, its gradient and its slots,
// which are the arrays of optimizer state that have the variable's shape.
#pragma once

#include <cstdint>

namespace tapeflow::kernels {

/// The comments list the slots of each rule, in order.
enum class UpdateRule {
  gradient_descent,  // None.
  momentum,          // Velocity.
  nesterov,          // Velocity.
  adagrad,           // Sum of squares.
  rmsprop,           // Mean square, velocity.
  centered_rmsprop,  // Mean square, velocity, mean.
  adam,              // Mean, mean square.
};

inline constexpr int kMaxSlots = 3;

struct UpdateSettings {
  UpdateRule rule = UpdateRule::gradient_descent;
  double rate = 0;      // The learning rate.
  double momentum = 0;  // The fraction of a velocity, or of Adam's mean (beta1), that each update keeps.
  double decay = 0;     // The same for a mean square (Adam's beta2), and for the mean of centered RMSProp.
  double epsilon = 0;
  double weight_decay = 0;  // Decoupled: the fraction of the variable that Adam subtracts before its update.
};

template <class T>
struct UpdateTargets {
  T* variable = nullptr;
  T* slots[kMaxSlots] = {};
};

/// Updates `count` elements, on several threads if the work pays for them.
template <class T>
void update_dense(const UpdateSettings& settings, const UpdateTargets<T>& targets, const T* gradient, int64_t count);

/// Updates row `rows[i]`, which must exist, by row `i` of `gradient`, for each `i` in turn.
template <class T, class Index>
void update_rows(const UpdateSettings& settings, const UpdateTargets<T>& targets, const T* gradient, const Index* rows,
                 int64_t count, int64_t row_size);

}  // namespace tapeflow::kernels
