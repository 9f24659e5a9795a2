// Mistakes that a new user makes. compile_errors_test.py compiles this file, and expects one short error for each line
// that follows a comment "error: TEXT". The error must name that line and contain the text.
#include <array>
#include <map>
#include <span>
#include <tapeflow/onnx.hpp>
#include <tapeflow/tapeflow.hpp>

namespace tf = tapeflow;
using tf::Tensor;
using tf::Tensors;

// Compilers report a failed instantiation only once, so each mistake that needs a struct has its own.
template <int kNumber>
struct Outputs {
  Tensor loss;
};

// clang-format off
void traced_functions(const Tensor& x, Tensors& list, const tf::nn::Dense& layer) {
  auto returns_struct = tf::function([](const Tensor& a) { return Outputs<0>{a}; });
  // error: In place of a struct, return a std::tuple
  tf::print(returns_struct(x).loss);

  auto returns_structs = tf::function([](const Tensor& a) { return std::vector{Outputs<1>{a}}; });
  // error: In place of a struct, return a std::tuple
  returns_structs(x);

  auto takes_struct = tf::function([](const Outputs<2>& outputs) { return outputs.loss; });
  // error: each argument must be a tensor
  takes_struct(Outputs<2>{x});

  auto takes_layer = tf::function([](const tf::nn::Dense& dense, const Tensor& a) { return dense(a); });
  // error: Capture anything else, such as a model
  takes_layer(layer, x);

  auto takes_span = tf::function([](std::span<Tensor> tensors) { return tensors[0]; });
  // error: each argument must be a tensor
  takes_span(std::span(list));

  auto takes_one = tf::function([](const Tensor& a) { return a; });
  // error: must take these arguments, by value or by const&
  tf::print(takes_one(x, x));
  // error: must take these arguments, by value or by const&
  takes_one(1.0);
  float number = 0;
  // error: must take the arguments that follow the outputs
  takes_one.call_into({number}, x, x);

  auto changes_argument = tf::function([](Tensor& a) { a = a + 1; });
  // error: must take these arguments, by value or by const&
  changes_argument(list[0]);
}

void derivatives(const Tensor& x, const tf::Variable& w) {
  // error: Make a number a tensor with tf::constant
  tf::print(tf::grad([](const Tensor& a) { return a * a; })(3.0));
  // error: must take a const tf::Tensor& for each tensor
  auto [first, second] = tf::grad([](const Tensor& a) { return a; })(x, x);
  // error: must take a const tf::Tensor& for each tensor or variable
  tf::grad([](const tf::Variable& v) { return v * v; })(w);
  // error: must not be a mutable lambda
  tf::grad([calls = 0](const Tensor& a) mutable { return a * ++calls; })(x);
  // error: cannot return a struct, a plain number or nothing
  tf::grad([](const Tensor& a) { return a.item<double>(); })(x);
  // error: cannot return a struct, a plain number or nothing
  tf::grad([](const Tensor&) {})(x);
  // error: cannot return a struct, a plain number or nothing
  auto [value, gradient] = tf::value_and_grad([](const Tensor& a) { return Outputs<3>{a}; })(x);
  // error: std::vector, array, pair or tuple of them
  tf::grad([](const auto& named) { return named.at(0); })(std::map<int, Tensor>{{0, x}});

  // error: tf::jacobian: the function must take one const tf::Tensor& and return one
  tf::jacobian([](const Tensor& a, const Tensor& b) { return a * b; })(x, x);
  // error: tf::jacobian: the function must take one const tf::Tensor& and return one
  tf::jacobian([](const Tensor& a) { return Tensors{a, a}; })(x);
  // error: must take a const tf::Tensor& for each tensor
  tf::hessian([](double a) { return a * a; })(x);
  // error: tf::vjp: the cotangent must be a tensor
  tf::vjp([](const Tensor& a) { return a; }, x, 1.0);
  // error: tf::jvp: the tangent must be a tensor
  tf::jvp([](const Tensor& a) { return a; }, x, std::vector{1.0});
  // error: must return a tensor
  tf::jvp([&](const Tensor& a) { return std::pair(a, w); }, x, x);
  // error: a number has no tangent
  tf::jvp([](const Tensor& a) { return std::pair(a, 1.0); }, x, x);
  // error: must take a const tf::Tensor& for each tensor
  tf::hvp([](const Tensor& a, const Tensor& b) { return a * b; }, x, x);
  // error: cannot return a struct, a plain number or nothing
  tf::check_gradients([](const Tensor& a) { return a.item<float>(); }, x);
  // error: cannot return a struct, a plain number or nothing
  tf::recompute_grad([](const Tensor& a) { return Outputs<4>{a}; })(x);

  // error: return std::pair(result, backward)
  tf::custom_gradient([](const Tensor& a) { return a; })(x);
  // error: the backward function must take a gradient for each result
  tf::custom_gradient([](const Tensor& a) { return std::pair(a, [a] { return a; }); })(x);
  // error: the backward function must take a gradient for each result
  tf::custom_gradient([](const Tensor& a) { return std::pair(a, [](const Tensor&) { return 1.0; }); })(x);
  // error: tf::custom_gradient: each argument must be a tensor
  tf::custom_gradient([](double a) { return a; })(1.0);
}

void batches_and_loops(const Tensor& x) {
  // error: tf::vmap: the function must return
  tf::vmap([](const Tensor& a) { return Outputs<5>{a}; })(x);
  // error: tf::vmap: the function must return
  tf::vmap([](const Tensor&) { return 1.0; })(x);
  // error: One example of a tensor is a tf::Tensor too
  tf::vmap([](float a) { return a; })(x);
  // error: tf::vmap: each argument must be a tensor
  tf::vmap([](const Outputs<6>& outputs) { return outputs.loss; })(Outputs<6>{x});

  // error: the body must return std::pair(next_carry, output)
  auto [last, all] = tf::scan([](const Tensor& sum, const Tensor& a) { return sum + a; }, x, x);
  // error: the body must return std::pair(next_carry, output)
  tf::scan([](const Tensor& sum, const Tensor& a) { return std::tuple(sum, a, a); }, x, x);
  // error: The next carry has the type of the first
  tf::scan([](const Tensor& sum, const Tensor& a) { return std::pair(Tensors{sum}, a); }, x, x);
  // error: the body must take (carry, x)
  tf::scan([](const Tensor& sum) { return std::pair(sum, sum); }, x, x);
  // error: Make numbers a tensor with tf::constant
  tf::scan([](const Tensor& sum, const Tensor& a) { return std::pair(sum + a, a); }, 0.0F, x);
  // error: the body must take (const tf::Tensor& i, carry)
  tf::for_loop(3, [](int i, const Tensor& sum) { return sum + i; }, x);
  // error: and return the next carry
  tf::for_loop(3, [](const Tensor& i, Tensor& sum) { sum = sum + i; }, x);
  // error: tf::for_loop: the carry must be a tensor
  tf::for_loop(3, [](const Tensor&, const Outputs<7>& carry) { return carry; }, Outputs<7>{x});

  // error: both branches must return the same type
  tf::print(tf::cond(x, [&] { return x; }, [] { return 0.0; }));
  // error: both branches must return the same type
  tf::cond(x, [&] { return x; }, [] {});
  // error: each branch must be a function without parameters
  tf::cond(x, [](const Tensor& a) { return a; }, [&] { return x; });
  // error: In place of a struct, return a std::tuple
  tf::cond(x, [&] { return Outputs<8>{x}; }, [&] { return Outputs<8>{-x}; });
  // error: must take the loop variables as one const tf::Tensors&
  tf::while_loop([](const Tensor& i) { return i < 3; }, [](const Tensor& i) { return i + 1; }, {x});
  // error: The condition must return a tf::Tensor
  tf::while_loop([](const Tensors&) { return true; }, [](const Tensors& v) { return v; }, {x});
}

void solvers(const Tensor& x, const tf::Variable& w, const tf::train::Adam& adam) {
  // error: find_root: the function must take one const tf::Tensor&
  tf::solvers::find_root([](double y) { return y * y - 2; }, x);
  // error: return all residuals as one tf::Tensor
  tf::solvers::least_squares([](const Tensor& p) { return Tensors{p, p}; }, x, {.tolerance = 1e-6});
  // error: least_squares: the function must take all parameters as one const tf::Tensor&
  tf::solvers::least_squares([](Tensor& p) { return p; }, x);
  // error: must take (const tf::Tensor& t, const tf::Tensor& y)
  tf::solvers::odeint([](double, const Tensor& y) { return -y; }, x, x);

  // error: The loss must be a function that takes no arguments
  adam.minimize([&] { return w.item<double>(); }, {w});
  // error: The loss must be a function that takes no arguments
  adam.minimize(w * w, {w, w});
  // error: The loss must be a function that takes no arguments
  adam.compute_gradients([&] { tf::square(w); }, {w});
  // error: The loss must be a function that takes no arguments
  tf::train::lbfgs_minimize([](const Tensor& p) { return p * p; }, {w});
}

void models_and_files(const Tensor& x, tf::nn::Dense& layer, tf::Checkpoint& checkpoint) {
  // error: a temporary or is passed with std::move
  tf::nn::Sequential named{layer, tf::nn::Tanh()};
  // error: Wrap a function in tf::nn::Lambda
  tf::nn::Sequential with_function{tf::nn::Dense(1, 1), [](const Tensor& a) { return a; }};
  // error: a temporary or is passed with std::move
  named.add(layer);

  // error: Keep a tensor or a number in a tf::Variable
  checkpoint.add("x", x);
  // error: Keep a tensor or a number in a tf::Variable
  checkpoint.add("epoch", 3);
  // error: not a pointer to one
  checkpoint.add("layer", &layer);

  // error: must take a const tf::Tensor& for each input
  tf::io::export_c("f.c", [](const Tensor& a, const Tensor& b) { return a + b; }, {{"a"}});
  // error: A function that is exported must return a tensor
  tf::io::export_c("f.c", [](const Tensor& a) { return a.item<double>(); }, {{"a"}});
  // error: A function that is exported must return a tensor
  tf::io::save_onnx("f.onnx", [](const Tensor& a) { return Outputs<9>{a}; }, {{"a"}});
  // error: must take a const tf::Tensor& for each input
  tf::io::save_onnx("f.onnx", [](const Tensor& a) { return a; });

  // error: For a struct, print its members
  tf::print("outputs", Outputs<10>{x});
  // error: For a model, print its summary()
  tf::print(layer);
  // error: tf::print takes tensors
  tf::print(&x);
  // error: tf::print takes tensors
  tf::print(std::pair(x, [] {}));
}
// clang-format on
