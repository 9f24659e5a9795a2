#include "bench/kernels/cases.hpp"

#include <fmt/format.h>

#include "bench/kernels/baselines.hpp"
#include "tapeflow/activation.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/autodiff/tape.hpp"
#include "tapeflow/convolution.hpp"
#include "tapeflow/graph/function.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/matmul.hpp"
#include "tapeflow/nn/softmax.hpp"
#include "tapeflow/random.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow::bench {
namespace {

using Cases = std::vector<Case>;

constexpr int64_t kMaxElements = int64_t{1} << 28;
constexpr int kChainLength = 1000;

std::string to_text(const Extents& extents) {
  std::string text;
  for (const int64_t extent : extents) text += (text.empty() ? "" : "x") + std::to_string(extent);
  return text;
}

double product_of(const Extents& extents) {
  double product = 1;
  for (const int64_t extent : extents) product *= static_cast<double>(extent);
  return product;
}

void check_sizes(const Extents& asked, const std::vector<Extents>& arrays) {
  for (const Extents& array : arrays) {
    if (product_of(array) <= kMaxElements) continue;
    throw Error(fmt::format("{} needs an array of {}, and the limit is {} elements", to_text(asked), to_text(array),
                            kMaxElements));
  }
}

// The contenders for one op on two random operands.
struct Contest {
  Cases& cases;
  std::string name;
  Work work;
  DType dtype;
  Extents first, second;

  void enter(const char* contender, const std::function<Body(const Tensor&, const Tensor&)>& bind) const {
    cases.push_back({name + "/" + contender, work, [bind, dtype = dtype, first = first, second = second] {
                       const random::UniformOptions range{.minval = -1, .maxval = 1, .dtype = dtype};
                       return bind(random::uniform(first, range), random::uniform(second, range));
                     }});
  }

  void enter_call(const char* contender, const std::function<void(const Tensor&, const Tensor&)>& call) const {
    enter(contender, [call](const Tensor& x, const Tensor& y) -> Body { return [=] { call(x, y); }; });
  }
};

// A dense layer's product, and the two transposed forms that gradients use.
void add_products(Cases& cases, const Extents& extents, DType dtype) {
  const int64_t m = extents[0], k = extents[1], n = extents[2];
  check_sizes(extents, {{m, k}, {k, n}, {m, n}});
  const std::pair<const char*, MatMulOptions> forms[] = {
      {"matmul", {}}, {"matmul_ta", {.transpose_a = true}}, {"matmul_tb", {.transpose_b = true}}};
  for (const auto& form : forms) {
    const MatMulOptions options = form.second;
    const Contest contest{cases,
                          fmt::format("product/{}/{}", form.first, to_text(extents)),
                          {.flops = 2 * product_of(extents)},
                          dtype,
                          options.transpose_a ? Extents{k, m} : Extents{m, k},
                          options.transpose_b ? Extents{n, k} : Extents{k, n}};
    contest.enter_call("tapeflow", [=](const Tensor& a, const Tensor& b) { matmul(a, b, options); });
    contest.enter("openblas", [=](const Tensor& a, const Tensor& b) {
      return openblas_product(a, b, options.transpose_a, options.transpose_b);
    });
  }
}

Tensor convolve(const Tensor& images, const Tensor& filters) {
  return nn::conv2d(images, filters, {.padding = Padding::same});
}

void convolve_and_differentiate(const Tensor& images, const Tensor& filters) {
  GradientTape tape;
  tape.watch(images);
  tape.watch(filters);
  static_cast<void>(tape.gradient(convolve(images, filters), {images, filters}));
}

void add_convolutions(Cases& cases, const Extents& extents, DType dtype) {
  const int64_t batch = extents[0], height = extents[1], width = extents[2];
  const int64_t channels = extents[3], count = extents[4], window = extents[5];
  const Extents images{batch, height, width, channels}, filters{window, window, channels, count};
  check_sizes(extents, {images, filters, {batch, height, width, count}, {height, width, window, window, channels}});
  const double flops = 2 * product_of({batch, height, width}) * product_of(filters);

  const Contest forward{cases, "convolution/conv2d/" + to_text(extents), {.flops = flops}, dtype, images, filters};
  forward.enter_call("tapeflow", convolve);
  forward.enter("openblas", openblas_convolution);
  const Contest step{cases,  "convolution/with_gradients/" + to_text(extents), {.flops = 3 * flops}, dtype, images,
                     filters};
  step.enter_call("tapeflow", convolve_and_differentiate);
}

struct ArrayCase {
  const char* name;
  ArrayOp op;
  int reads, writes;
  void (*call)(const Tensor& x, const Tensor& y);
};

constexpr ArrayCase kArrayCases[] = {
    {"elementwise/add", ArrayOp::add, 2, 1, [](const Tensor& x, const Tensor& y) { add(x, y); }},
    {"elementwise/bias_add", ArrayOp::bias_add, 1, 1, [](const Tensor& x, const Tensor& row) { add(x, row); }},
    {"elementwise/relu", ArrayOp::relu, 1, 1, [](const Tensor& x, const Tensor&) { nn::relu(x); }},
    {"elementwise/exp", ArrayOp::exp, 1, 1, [](const Tensor& x, const Tensor&) { exp(x); }},
    {"elementwise/tanh", ArrayOp::tanh, 1, 1, [](const Tensor& x, const Tensor&) { tanh(x); }},
    {"elementwise/sigmoid", ArrayOp::sigmoid, 1, 1, [](const Tensor& x, const Tensor&) { sigmoid(x); }},
    {"reduction/sum", ArrayOp::sum, 1, 0, [](const Tensor& x, const Tensor&) { reduce_sum(x); }},
    {"reduction/sum_rows", ArrayOp::sum_rows, 1, 0, [](const Tensor& x, const Tensor&) { reduce_sum(x, 1); }},
    {"reduction/sum_columns", ArrayOp::sum_columns, 1, 0, [](const Tensor& x, const Tensor&) { reduce_sum(x, 0); }},
    {"reduction/max_rows", ArrayOp::max_rows, 1, 0, [](const Tensor& x, const Tensor&) { reduce_max(x, 1); }},
    {"reduction/softmax", ArrayOp::softmax, 1, 1, [](const Tensor& x, const Tensor&) { nn::softmax(x); }},
};

int64_t bytes_of(const Extents& matrix, DType dtype) {
  return matrix[0] * matrix[1] * static_cast<int64_t>(size_of(dtype));
}

void add_array_ops(Cases& cases, const Extents& shape, DType dtype) {
  check_sizes(shape, {shape});
  for (const ArrayCase& array : kArrayCases) {
    const Contest contest{cases,
                          fmt::format("{}/{}", array.name, to_text(shape)),
                          {.traffic = {bytes_of(shape, dtype), array.reads, array.writes}},
                          dtype,
                          shape,
                          array.reads == 2 ? shape : Extents{1, shape[1]}};
    contest.enter_call("tapeflow", array.call);
    contest.enter("xtensor",
                  [op = array.op](const Tensor& x, const Tensor& y) { return xtensor_expression(op, x, y); });
  }
}

Tensor add_repeatedly(const Tensor& x, const Tensor& y) {
  Tensor sum = x;
  for (int i = 0; i < kChainLength; ++i) sum = sum + y;
  return sum;
}

// Adds so short that their time is the framework's.
void add_dispatch(Cases& cases, DType dtype) {
  const Extents shape{1, 16};
  const Traffic traffic{bytes_of(shape, dtype), 2, 1};
  const std::string name = "dispatch/add/" + to_text(shape);

  const Contest chain{cases, name, {.traffic = traffic, .ops_per_call = kChainLength}, dtype, shape, shape};
  chain.enter_call("eager", add_repeatedly);
  chain.enter_call("recorded", [](const Tensor& x, const Tensor& y) {
    GradientTape tape;
    tape.watch(x);
    add_repeatedly(x, y);
  });
  chain.enter_call("differentiated", [](const Tensor& x, const Tensor& y) {
    GradientTape tape;
    tape.watch(x);
    static_cast<void>(tape.gradient(add_repeatedly(x, y), x));
  });
  chain.enter_call("traced", function(add_repeatedly));

  const Contest single{cases, name, {.traffic = traffic}, dtype, shape, shape};
  single.enter_call("traced_call", function([](const Tensor& x, const Tensor& y) { return x + y; }));
  single.enter("xtensor", [](const Tensor& x, const Tensor& y) { return xtensor_expression(ArrayOp::add, x, y); });
}

}  // namespace

Cases make_cases(const Options& options) {
  Cases cases;
  for (const Extents& extents : options.products) add_products(cases, extents, options.dtype);
  for (const Extents& extents : options.convolutions) add_convolutions(cases, extents, options.dtype);
  for (const Extents& shape : options.shapes) add_array_ops(cases, shape, options.dtype);
  if (options.dispatch) add_dispatch(cases, options.dtype);
  return cases;
}

}  // namespace tapeflow::bench
