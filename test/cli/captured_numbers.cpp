// A script for command_test.py, to run with --debug.
// Each case calls a traced function three times, changes a number that it captured, and calls it again.
// The program prints the case's name and the outcome of the last call.
#include <functional>
#include <iostream>
#include <string>
#include <tapeflow/tapeflow.hpp>

namespace tf = tapeflow;

namespace {

using Body = std::function<tf::Tensor(const tf::Tensor&)>;

void report(const std::string& name, double& number, const Body& body) {
  number = 2;
  auto traced = tf::function(body);
  const tf::Tensor x = tf::constant({1.0, 2.0, 3.0});
  for (int call = 0; call < 3; ++call) traced(x);
  number = 1;
  std::string outcome = "accepted";
  try {
    traced(x);
  } catch (const tf::Error& error) {
    outcome = error.message();
  }
  std::cout << name << " | " << outcome << '\n';
}

tf::Tensor scale_three_times(const tf::Tensor& x, const double& factor) {
  const auto condition = [](const tf::Tensors& now) { return now[0] < 3; };
  const auto body = [&](const tf::Tensors& now) { return tf::Tensors{now[0] + 1, now[1] * factor}; };
  return tf::while_loop(condition, body, {tf::constant(0), x})[1];
}

void report_changed_numbers() {
  double number = 0;
  auto inner = tf::function([&](const tf::Tensor& x) { return x * number; });

  report("operand", number, [&](const tf::Tensor& x) { return x * number; });
  report("index", number, [&](const tf::Tensor& x) { return x(static_cast<int>(number)); });
  report("option", number, [&](const tf::Tensor& x) { return tf::cumsum(x, 0, {.reverse = number > 1}); });
  report("flag", number, [&](const tf::Tensor& x) { return number > 1 ? tf::sin(x) : tf::cos(x); });
  report("loop", number, [&](const tf::Tensor& x) { return scale_three_times(x, number); });
  report("loop bound", number, [&](const tf::Tensor& x) {
    const auto always = [](const tf::Tensors&) { return tf::constant(true); };
    const auto body = [](const tf::Tensors& now) { return tf::Tensors{now[0] * 2}; };
    return tf::while_loop(always, body, {x}, {.maximum_iterations = static_cast<int64_t>(number)})[0];
  });
  report("inner function", number, [&](const tf::Tensor& x) { return inner(x) + 1; });
  report("branch", number, [&](const tf::Tensor& x) {
    return tf::cond(
        x(0) > 0, [&] { return x * number; }, [&] { return x; });
  });
}

// Random numbers, new tensors, the optimizer's slots and batch statistics differ from call to call. None of them may be
// reported as a changed number.
void report_unchanged_program() {
  tf::nn::Sequential model(tf::nn::Dense(3, 4), tf::nn::BatchNorm(4), tf::nn::Dropout(0.5));
  tf::train::Adam adam;
  double unused = 0;
  report("training step", unused, [&](const tf::Tensor& x) {
    const tf::Tensor rows = tf::random::normal({5, 3}) + tf::cast(scale_three_times(x, 0.5), tf::float32);
    return adam.minimize([&] { return tf::reduce_mean(tf::square(model(rows))); }, model.trainable_variables());
  });
}

}  // namespace

int main() {
  report_changed_numbers();
  report_unchanged_program();
}
