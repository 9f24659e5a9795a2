// A traced step updates only the variables that the eager step would.
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/autodiff/custom_gradient.hpp"
#include "tapeflow/autodiff/tape.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/graph/control_flow.hpp"
#include "tapeflow/graph/function.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/reduction.hpp"
#include "tapeflow/train/clip.hpp"
#include "tapeflow/train/optimizers.hpp"
#include "test/support/expect.hpp"

namespace {

using tf::Tensor;
using tf::Tensors;
using tf::Variables;
using Loss = std::function<Tensor(const Variables&, const Tensor&)>;

/// The way in which a step gets from the loss to the update.
enum class Style { minimize, transform, clip_by_hand, scale_by_hand, apply_outside };
enum class Mode { eager, traced };

Tensor squares(const Tensor& x) { return tf::reduce_sum(tf::square(x)); }
Tensor row(const tf::Variable& table, const Tensor& index) { return tf::gather(table, tf::reshape(index, {1})); }

Tensor if_large(const Tensor& n, const Tensor& x) {
  return tf::cond(
      n > 1, [&] { return squares(x); }, [] { return tf::constant(0.0); });
}

/// Losses in which the int `n` decides which of the two variables, or which of their rows, are used.
std::vector<Loss> losses() {
  return {
      [](const Variables& w, const Tensor& n) {
        return tf::cond(
            n > 1, [&] { return squares(w[0]); }, [&] { return squares(w[1]); });
      },
      // The variables are read outside the branches.
      [](const Variables& w, const Tensor& n) {
        const Tensor first = squares(w[0]);
        const Tensor second = squares(row(w[1], n));
        return tf::cond(
            n > 1, [&] { return first; }, [&] { return second; });
      },
      // One branch follows another.
      [](const Variables& w, const Tensor& n) {
        const Tensors pair = tf::cond(
            n > 0,
            [&] {
              return Tensors{w[0] * 2, w[1] * 2};
            },
            [&] {
              return Tensors{w[1] * 3, w[0] * 3};
            });
        return tf::cond(
            n > 1, [&] { return squares(pair[0]); }, [&] { return squares(pair[1]); });
      },
      // A loop may run no iterations.
      [](const Variables& w, const Tensor& n) {
        const auto turn = [&](const Tensors& now) { return Tensors{now[0] * w[1], now[1] + 1}; };
        return squares(
            tf::while_loop([&](const Tensors& now) { return now[1] < n; }, turn, {w[0], tf::constant(0)})[0]);
      },
      // The rows that a branch, a loop or a recomputed function does not gather.
      [](const Variables& w, const Tensor& n) {
        return tf::cond(
            n > 0, [&] { return squares(row(w[0], n)); }, [&] { return squares(row(w[0], n + 1) * row(w[1], n)); });
      },
      [](const Variables& w, const Tensor& n) {
        const auto turn = [&](const Tensors& now) { return Tensors{now[0] + squares(row(w[1], now[1])), now[1] + 1}; };
        return tf::while_loop([&](const Tensors& now) { return now[1] < n; }, turn,
                              {squares(w[0]), tf::constant(0)})[0];
      },
      [](const Variables& w, const Tensor& n) {
        return tf::recompute_grad([&w, n](const Tensor& x) { return squares(x * row(w[1], n)); })(w[0]);
      },
      // One branch uses all of a variable, and the other some rows.
      [](const Variables& w, const Tensor& n) {
        return tf::cond(
            n > 1, [&] { return squares(w[0] * w[1]); }, [&] { return squares(row(w[0], n)); });
      },
      // A use of all of a variable that a branch may skip, before and after a use of one row.
      [](const Variables& w, const Tensor& n) { return if_large(n, w[0] * w[1]) + squares(row(w[0], n)); },
      [](const Variables& w, const Tensor& n) {
        const Tensor of_row = squares(row(w[0], n));
        return if_large(n, w[0] * w[1]) + of_row;
      },
      [](const Variables& w, const Tensor& n) {
        const auto both = [&w, n](const Tensor& x) { return if_large(n, w[0] * x) + squares(row(w[0], n)); };
        return tf::recompute_grad(both)(w[1]);
      },
      // A row that a branch may skip, beside one that is always used.
      [](const Variables& w, const Tensor& n) {
        return if_large(n, row(w[0], 2 - n)) + squares(row(w[0], n)) + if_large(n + 1, row(w[0], tf::floordiv(n, 2)));
      },
  };
}

Tensor train(const Loss& loss, const tf::train::Optimizer& optimizer, Style style, Mode mode) {
  const Variables w{tf::Variable(tf::constant({1.0, 2.0, 3.0})), tf::Variable(tf::constant({0.5, -1.0, 1.5}))};
  const auto clip = [](const tf::Gradients& gradients) { return tf::clip_by_global_norm(gradients, 4); };
  std::function<tf::Gradients(const Tensor&)> step = [&](const Tensor& n) {
    if (style == Style::minimize || style == Style::transform) {
      optimizer.minimize([&] { return loss(w, n); }, w,
                         {.transform = style == Style::transform ? tf::train::GradientTransform(clip) : nullptr});
      return tf::Gradients();
    }
    tf::GradientTape tape;
    tf::Gradients gradients = clip(tape.gradient(loss(w, n), w));
    for (tf::Gradient& gradient : gradients) {
      if (style == Style::scale_by_hand && gradient.connected()) gradient = 3 * gradient.dense() / 2;
    }
    if (style != Style::apply_outside) optimizer.apply_gradients(gradients, w);
    return gradients;
  };
  if (mode == Mode::traced) step = tf::function(step);
  for (const int n : {2, 0, 1, 0, 2}) {
    const tf::Gradients gradients = step(tf::constant(n));
    if (style == Style::apply_outside) optimizer.apply_gradients(gradients, w);
  }
  return tf::stack({w[0], w[1]});
}

}  // namespace

TEST_CASE("variables and rows that a branch or a loop did not use are not updated") {
  const size_t index = GENERATE(range(size_t{0}, losses().size()));
  const Style style =
      GENERATE(Style::minimize, Style::transform, Style::clip_by_hand, Style::scale_by_hand, Style::apply_outside);
  INFO("loss " << index << ", style " << static_cast<int>(style));
  const Loss loss = losses()[index];
  expect_close(train(loss, tf::train::Adam({.learning_rate = 0.1}), style, Mode::traced),
               train(loss, tf::train::Adam({.learning_rate = 0.1}), style, Mode::eager), 1e-12);
  expect_close(train(loss, tf::train::Momentum(), style, Mode::traced),
               train(loss, tf::train::Momentum(), style, Mode::eager), 1e-12);
}
