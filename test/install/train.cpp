// Fits a line, as a program outside the project would.
#include <cstdio>
#include <tapeflow/tapeflow.hpp>
#include <vector>

namespace tf = tapeflow;

int main() {
  const auto x = tf::reshape(tf::constant(std::vector{-1.0F, 0.0F, 1.0F, 2.0F}), {4, 1});
  const auto y = 3 * x - 1;
  const tf::Variable slope(tf::zeros({1, 1}));
  const tf::Variable intercept(0.0F);
  for (int step = 0; step < 200; ++step) {
    tf::GradientTape tape;
    const auto loss = tf::reduce_mean(tf::square(tf::matmul(x, slope) + intercept - y));
    const auto gradients = tape.gradient(loss, {slope, intercept});
    slope -= 0.1 * gradients[0].dense();
    intercept -= 0.1 * gradients[1].dense();
  }
  std::printf("slope %.2f, intercept %.2f\n", slope.item<double>(), intercept.item<double>());
}
