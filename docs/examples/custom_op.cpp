// An op of one's own: y = x / sqrt(x^2 + width^2), a sign function with its step smoothed out.
#include <cmath>
#include <tapeflow/tapeflow.hpp>

namespace tf = tapeflow;

namespace {

tf::Shape smooth_sign_shape(const tf::OpCall& call) {
  const auto width = call.attr<double>("width");
  if (!(width > 0)) throw tf::Error("the width must be above 0, but is " + std::to_string(width));
  return call.shape(0);
}

tf::Kernel smooth_sign_kernel(const tf::OpCall& call) {
  return tf::visit_dtype(call.dtype(0), [&]<class T>() -> tf::Kernel {
    return [count = call.shape(0).num_elements(), width = call.attr<double>("width")](tf::Buffers buffers) {
      const T* x = buffers.in<T>(0);
      for (int64_t i = 0; i < count; ++i) buffers.out<T>()[i] = static_cast<T>(x[i] / std::hypot(x[i], width));
    };
  });
}

// It is written with ops, so it has a gradient of its own.
tf::Tensor smooth_sign_gradient(const tf::Backward& b) {
  const double width_squared = std::pow(b.attr<double>("width"), 2);
  return b.upstream() * width_squared * tf::pow(tf::square(b.input(0)) + width_squared, -1.5);
}

constexpr tf::OpDef kSmoothSign = tf::OpDef("SmoothSign")
                                      .input("x", "T")
                                      .output("y", "T")
                                      .type("T", tf::kFloating)
                                      .attr("width", 1.0)
                                      .shape(smooth_sign_shape)
                                      .kernel(smooth_sign_kernel)
                                      .gradient(0, tf::kInput0, smooth_sign_gradient);

tf::Tensor smooth_sign(const tf::Tensor& x, double width) { return tf::execute(kSmoothSign, {x}, {width}); }

}  // namespace

int main() {
  const auto f = [](const tf::Tensor& x) { return smooth_sign(x, 4); };
  const tf::Tensor x = tf::constant({-3.0, 0.0, 3.0});
  tf::print("eagerly:", f(x));
  tf::print("traced: ", tf::function(f)(x));

  tf::register_op(kSmoothSign);
  tf::print("by name:", tf::execute_op("SmoothSign", {x}, {{"width", 4.0}})[0]);

  tf::print("second derivative:", tf::grad(tf::grad(f))(x));
  const tf::GradientReport report = tf::check_gradients(f, x, {.order = 2});
  tf::print(to_string(report));
  return report.ok() ? 0 : 1;
}
