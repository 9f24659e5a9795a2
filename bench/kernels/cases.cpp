#include "bench/kernels/cases.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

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

std::string to_text(const Extents& extents) { return fmt::format("{}", fmt::join(extents, "x")); }

double product_of(const Extents& extents) {
  double product = 1;
  for (const int64_t extent : extents) product *= static_cast<double>(extent);
  return product;
}

// Throws if the case that was `asked` for needs too large an array.
void check_sizes(const Extents& asked, const std::vector<Extents>& arrays) {
  for (const Extents& array : arrays) {
    if (product_of(array) <= kMaxElements) continue;
    throw Error(fmt::format("{} needs an array of {}, and the limit is {} elements", to_text(asked), to_text(array),
                            kMaxElements));
  }
}

// One op on two random operands, which several contenders implement. Each contender becomes a Case.
struct Contest {
  Cases& cases;
  std::string name;
  Work work;
  DType dtype;
  Extents first;  // The shapes of the operands.
  Extents second;

  // Adds a contender that makes a Body from the operands.
  void enter(const char* contender, const std::function<Body(const Tensor&, const Tensor&)>& bind) const {
    const auto prepare = [bind, dtype = dtype, first = first, second = second] {
      const random::UniformOptions range{.minval = -1, .maxval = 1, .dtype = dtype};
      return bind(random::uniform(first, range), random::uniform(second, range));
    };
    cases.push_back({.name = name + "/" + contender, .work = work, .prepare = prepare});
  }

  // Adds a contender that needs no set-up.
  void enter_call(const char* contender, const std::function<void(const Tensor&, const Tensor&)>& call) const {
    enter(contender, [call](const Tensor& x, const Tensor& y) -> Body { return [=] { call(x, y); }; });
  }
};

// A dense layer's product, and the two transposed forms that gradients use.
void add_products(Cases& cases, const Extents& extents, DType dtype) {
  const int64_t m = extents[0];
  const int64_t k = extents[1];
  const int64_t n = extents[2];
  check_sizes(extents, {{m, k}, {k, n}, {m, n}});

  const auto add_form = [&](const char* form, const MatMulOptions& options) {
    const Contest contest{.cases = cases,
                          .name = fmt::format("product/{}/{}", form, to_text(extents)),
                          .work = {.flops = 2 * product_of(extents)},
                          .dtype = dtype,
                          .first = options.transpose_a ? Extents{k, m} : Extents{m, k},
                          .second = options.transpose_b ? Extents{n, k} : Extents{k, n}};
    contest.enter_call("tapeflow", [=](const Tensor& a, const Tensor& b) { matmul(a, b, options); });
    contest.enter("openblas", [=](const Tensor& a, const Tensor& b) {
      return openblas_product(a, b, options.transpose_a, options.transpose_b);
    });
  };
  add_form("matmul", {});
  add_form("matmul_ta", {.transpose_a = true});
  add_form("matmul_tb", {.transpose_b = true});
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
  const int64_t batch = extents[0];
  const int64_t height = extents[1];
  const int64_t width = extents[2];
  const int64_t channels = extents[3];
  const int64_t filter_count = extents[4];
  const int64_t window = extents[5];

  const Extents images{batch, height, width, channels};
  const Extents filters{window, window, channels, filter_count};
  const Extents outputs{batch, height, width, filter_count};
  const Extents patches_of_image{height, width, window, window, channels};
  check_sizes(extents, {images, filters, outputs, patches_of_image});

  const auto contest = [&](const std::string& name, double flops) {
    return Contest{.cases = cases,
                   .name = fmt::format("convolution/{}/{}", name, to_text(extents)),
                   .work = {.flops = flops},
                   .dtype = dtype,
                   .first = images,
                   .second = filters};
  };
  const double flops = 2 * product_of({batch, height, width}) * product_of(filters);
  const Contest forward = contest("conv2d", flops);
  forward.enter_call("tapeflow", convolve);
  forward.enter("openblas", openblas_convolution);
  // Each of the two gradients takes as much arithmetic as the forward pass.
  contest("with_gradients", 3 * flops).enter_call("tapeflow", convolve_and_differentiate);
}

struct ArrayCase {
  const char* name;
  ArrayOp op;
  int reads;  // How many whole arrays the op reads, and how many it writes.
  int writes;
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
    const Traffic traffic{.array_bytes = bytes_of(shape, dtype), .reads = array.reads, .writes = array.writes};
    const Extents one_row{1, shape[1]};
    const Contest contest{.cases = cases,
                          .name = fmt::format("{}/{}", array.name, to_text(shape)),
                          .work = {.traffic = traffic},
                          .dtype = dtype,
                          .first = shape,
                          .second = array.reads == 2 ? shape : one_row};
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

// Additions of so few elements that they measure the framework's overhead for an op.
void add_dispatch(Cases& cases, DType dtype) {
  const Extents shape{1, 16};
  const Traffic traffic{.array_bytes = bytes_of(shape, dtype), .reads = 2, .writes = 1};
  const auto contest = [&](int ops_per_call) {
    return Contest{.cases = cases,
                   .name = "dispatch/add/" + to_text(shape),
                   .work = {.traffic = traffic, .ops_per_call = ops_per_call},
                   .dtype = dtype,
                   .first = shape,
                   .second = shape};
  };

  const Contest chain = contest(kChainLength);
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

  const Contest single = contest(/*ops_per_call=*/1);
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
