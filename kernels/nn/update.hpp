// The optimizers' update rules, each one pass over a variable, its slots and its gradient.
#pragma once

#include <cstdint>

namespace tapeflow::kernels {

/// Beside each rule are its slots, in order.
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
  double rate = 0;
  double momentum = 0;  // What a velocity, or Adam's mean, keeps of itself.
  double decay = 0;     // What a mean square keeps of itself.
  double epsilon = 0;
  double shrink = 0;  // The fraction of the variable that Adam takes away first.
};

template <class T>
struct UpdateTargets {
  T* variable = nullptr;
  T* slots[kMaxSlots] = {};
};

/// Updates `count` elements.
template <class T>
void update_dense(const UpdateSettings& settings, const UpdateTargets<T>& targets, const T* gradient, int64_t count);

/// Updates row `rows[i]`, which must exist, by row `i` of `gradient`, for each `i` in turn.
template <class T, class Index>
void update_rows(const UpdateSettings& settings, const UpdateTargets<T>& targets, const T* gradient, const Index* rows,
                 int64_t count, int64_t row_size);

}  // namespace tapeflow::kernels
