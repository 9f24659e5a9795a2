// Whole models as C. test/ops/table/scalar_forms_test.cpp exports each op on its own.
#include <cstdlib>

#include "tapeflow/tapeflow.hpp"
#include "test/acceptance/sample.hpp"
#include "test/support/expect.hpp"
#include "test/support/exported_function.hpp"

namespace {

using tf::Tensor;
using tf::Tensors;
namespace nn = tf::nn;
namespace train = tf::train;

/// Calls the exported function and then the function itself, a few times. Assignments thus happen in both.
void check_export(const ExportedFunction::Function& function, const Tensors& inputs, int calls = 1,
                  double tolerance = 2e-5) {
  const ExportedFunction exported(function, inputs);
  for (int call = 0; call < calls; ++call) {
    CAPTURE(call);
    const Tensors got = exported(inputs);
    const Tensors want = function(inputs);
    REQUIRE(got.size() == want.size());
    for (size_t i = 0; i < want.size(); ++i) expect_close(got[i], want[i], tolerance);
  }
}

void check_model(const nn::Module& model, const Tensor& x) {
  check_export([&](const Tensors& in) { return Tensors{model(in[0])}; }, {x});
}

void check_training(const nn::Module& model, const Tensor& x) {
  const train::Adam adam({.learning_rate = 0.01, .epsilon = 1e-3});
  const auto clip = [](const tf::Gradients& gradients) { return tf::clip_by_global_norm(gradients, 0.5); };
  const auto step = [&](const Tensors& in) {
    const auto loss = [&] {
      return tf::reduce_mean(nn::sparse_softmax_cross_entropy_with_logits(in[1], model(in[0])));
    };
    return Tensors{adam.minimize(loss, model.trainable_variables(), {.transform = clip})};
  };
  check_export(step, {x, tf::constant({0, 2})}, /*calls=*/5, 1e-4);
}

Tensor floats(const tf::Shape& shape) { return sample(shape, 1, tf::float32); }

bool contains(const std::string& text, const std::string& part) { return text.find(part) != std::string::npos; }

bool succeeds_in(const ScratchFolder& folder, const std::string& command) {
  return std::system(("cd '" + folder.path("") + "' && " + command).c_str()) == 0;
}

}  // namespace

TEST_CASE("dense, convolutional, recurrent and attention models export", "[export_c]") {
  check_model(nn::Sequential{nn::Dense(784, 64), nn::GELU(), nn::LayerNorm(64), nn::Dense(64, 10), nn::Softmax()},
              floats({2, 784}));

  nn::Sequential images{nn::Conv2D(2, 4, 3, {.strides = 2, .padding = tf::Padding::same}),
                        nn::BatchNorm(4),
                        nn::ReLU(),
                        nn::MaxPool2D(2),
                        nn::Dropout(0.5),
                        nn::GlobalAvgPool()};
  images.set_training(false);
  check_model(images, floats({2, 9, 10, 2}));

  check_model(nn::Sequential{nn::LSTM(3, 5, {.return_sequences = true}), nn::GRU(5, 4)}, floats({2, 6, 3}));
  check_model(nn::Sequential{nn::Embedding(7, 8), nn::MultiHeadAttention(8, 2)}, tf::constant({{1, 6, 0}}));
  check_model(nn::Lambda([](const tf::Tensor& x) {
                const tf::Tensor shared = nn::rotary_embedding(x(tf::Slice{0, 1}));
                return nn::scaled_dot_product_attention(x, shared, shared, {.bias = x(0, tf::all, 0)});
              }),
              floats({2, 3, 4}));
}

TEST_CASE("training steps export, with their weights and slots as state", "[export_c]") {
  check_training(nn::Sequential{nn::Dense(4, 8), nn::Tanh(), nn::Dense(8, 3)}, floats({2, 4}));
  check_training(nn::Sequential{nn::Conv2D(1, 2, 3), nn::ReLU(), nn::MaxPool2D(2), nn::Flatten(), nn::Dense(8, 3)},
                 floats({2, 6, 6, 1}));
  check_training(nn::Sequential{nn::LSTM(2, 4), nn::Dense(4, 3)}, floats({2, 3, 2}));
}

TEST_CASE("each optimizer and schedule exports", "[export_c]") {
  const auto check = [](const train::Optimizer& optimizer) {
    const tf::Variable w(sample({3}, 2));
    const auto step = [&](const Tensors& in) {
      const Tensor before = w;
      optimizer.minimize([&] { return tf::reduce_sum(tf::square(w - in[0])); }, {w});
      return Tensors{before, w};
    };
    check_export(step, {sample({3}, 1)}, /*calls=*/8, 1e-12);
  };
  check(train::GradientDescent({.learning_rate = train::step_decay(0.1, 3, 0.5)}));
  check(train::Momentum({.learning_rate = train::exponential_decay(0.1, 3, 0.5)}));
  check(train::Momentum({.learning_rate = train::warm_up(2, train::cosine_decay(0.1, 4, 0.01)), .use_nesterov = true}));
  check(train::Adagrad());
  check(train::RMSProp({.momentum = 0.5}));
  check(train::RMSProp({.centered = true}));
  check(train::AdamW({.learning_rate = 0.1, .weight_decay = 0.1}));
}

TEST_CASE("a filter keeps its state, and a loop or a branch may assign it", "[export_c]") {
  const tf::Variable mean(sample({2, 1}, 1));
  const tf::Variable covariance(tf::eye(2, tf::float64));
  const tf::Variable outliers(0);
  const auto update = [&](const Tensor& total, const Tensor& reading) {
    const Tensor old_mean = mean;
    const Tensor gain = tf::matmul(covariance, tf::linalg::inv(covariance + tf::eye(2, tf::float64)));
    mean.assign_add(tf::matmul(gain, reading - mean));
    covariance.assign(covariance - tf::matmul(gain, covariance) + 0.1);
    const Tensor count = tf::cond(
        tf::norm(reading - old_mean) > 1, [&] { return outliers.assign_add(1); }, [&] { return Tensor(outliers); });
    return std::pair(total + old_mean, count);
  };
  const auto filter = [&](const Tensors& in) {
    const auto [total, counts] = tf::scan(update, tf::zeros({2, 1}, tf::float64), in[0]);
    return Tensors{total, counts, mean};
  };
  check_export(filter, {sample({5, 2, 1}, 2)}, /*calls=*/3, 1e-12);
}

TEST_CASE("layer norm trains in C, and a recurrent layer is a loop at any length", "[export_c]") {
  check_training(nn::Sequential{nn::Dense(4, 8), nn::LayerNorm(8), nn::Dense(8, 3)}, floats({2, 4}));
  const nn::LSTM lstm(3, 5);
  const ExportedFunction exported([&](const Tensors& x) { return Tensors{lstm(x[0])}; }, {floats({1, 100, 3})});
  CHECK(std::ranges::count(exported.source(), '\n') < 500);
}

TEST_CASE("loops and branches under vmap export, and so do long ranges", "[export_c]") {
  const auto halve = [](const Tensor& x) {
    const Tensor start = tf::cond(
        x > 0, [&] { return x; }, [&] { return -3 * x; });
    return tf::while_loop([](const Tensors& y) { return y[0] > 0.01; },
                          [](const Tensors& y) { return Tensors{y[0] / 2}; }, {start});
  };
  check_export([&](const Tensors& x) { return tf::vmap(halve)(x[0]); }, {floats({7})});
  check_export(
      [](const Tensors& x) {
        return Tensors{x[0] * tf::linspace(0.0F, 1.0F, 10'000), tf::range(5, -30'000, -3)};
      },
      {floats({})});
}

TEST_CASE("a widened byte may be compared with any number", "[export_c]") {
  const auto compare = [](const Tensors& x) { return Tensors{tf::cast(x[0], tf::int64) < 1000}; };
  check_export(compare, {tf::cast(tf::constant({0, 255}), tf::uint8)});
}

TEST_CASE("exported sums of float32 keep their digits", "[export_c]") {
  const auto spread = [](const Tensors& x) {
    return Tensors{tf::reduce_std(x[0]), nn::layer_norm(x[0], tf::ones_like(x[0]), tf::zeros_like(x[0]))};
  };
  const Tensors readings = {101'325 + floats({1000})};
  const Tensors got = ExportedFunction(spread, readings)(readings);
  const Tensors exact = spread({tf::cast(readings[0], tf::float64)});
  expect_close(tf::cast(got[0], tf::float64), exact[0], 1e-4);
  expect_close(tf::cast(got[1], tf::float64), exact[1], 1e-2);  // The mean has only two digits after the point.
  check_export(spread, {tf::constant({1e20F, -1e20F})});

  const auto long_products = [](const Tensors& x) {
    const Tensor row = tf::reshape(x[0], {1, -1});
    const auto filtered = [&](const Tensor& filter) { return nn::conv2d(x[0], filter); };
    return Tensors{tf::matmul(row, row, {.transpose_b = true}), tf::grad(filtered)(tf::ones({1, 1, 1, 1}))};
  };
  const Tensors tenths = {tf::fill({1, 1000, 1000, 1}, 0.1F)};
  const Tensors sums = ExportedFunction(long_products, tenths)(tenths);
  expect_values(sums[0] / 10'000, {1}, 1e-6);
  expect_values(sums[1] / 100'000, {1}, 1e-6);
}

TEST_CASE("exported inv refuses singular matrices, and no others", "[export_c]") {
  const auto invert = [](const Tensors& x) { return Tensors{tf::linalg::inv(x[0])}; };
  tf::random::set_seed(1);
  check_export(invert, {tf::linalg::qr(tf::random::normal({100, 100})).q});

  const ExportedFunction exported(invert, {tf::eye(4)});
  const auto whole_numbers = [](const tf::Shape& shape) { return tf::round(8 * tf::random::uniform(shape) - 4); };
  int accepted = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    if (exported.try_call({tf::matmul(whole_numbers({4, 3}), whole_numbers({3, 4}))})) ++accepted;
  }
  CHECK(accepted == 0);

  // Its second pivot cancels, and its rows differ in scale, but it has an inverse to three digits.
  const Tensor nearly = tf::constant({{1e10F, 1e10F}, {1.0F, 1.0001F}});
  check_export(invert, {nearly}, /*calls=*/1, 1e-2);
}

TEST_CASE("exporting runs no op of the function", "[export_c]") {
  const ScratchFolder folder;
  const tf::Variable counter(5, {.name = "counter"});
  tf::io::export_c(folder.path("count.c"), [&] { counter.assign_add(1); }, {});
  CHECK(Tensor(counter).item<int>() == 5);
  CHECK(contains(folder.read("count.h"), "int32_t counter[1];"));
  CHECK(contains(folder.read("count.h"), "int count(count_state *state);"));
}

TEST_CASE("a variable that an exported function returns is an output", "[export_c]") {
  const ScratchFolder folder;
  const tf::Variable counter(5, {.name = "counter"});
  const auto count = [&] {
    counter += 1;
    return counter;
  };
  tf::io::export_c(folder.path("count.c"), count);
  CHECK(contains(folder.read("count.h"), "int count(count_state *state, int32_t "));
}

TEST_CASE("loops stay loops, and large working memory is not on the stack", "[export_c]") {
  const auto simulation = [](int64_t steps) {
    return [steps](const Tensors& in) {
      const auto advance = [&](const Tensor& /*i*/, const Tensor& x) { return x + 1e-4 * tf::sin(x * in[0]); };
      return Tensors{tf::grad([&](const Tensor& x) { return tf::for_loop(steps, advance, x); })(in[0])};
    };
  };
  const ExportedFunction brief(simulation(10), {sample({3}, 1)});
  const ExportedFunction lengthy(simulation(1'000'000), {sample({3}, 1)});
  CHECK(lengthy.source().size() < brief.source().size() + 200);
  CHECK(contains(brief.header(), "of the stack"));
  CHECK(contains(lengthy.header(), "static memory"));
  expect_close(lengthy({sample({3}, 1)})[0], simulation(1'000'000)({sample({3}, 1)})[0], 1e-9);
}

TEST_CASE("an output may be the same array as an input, and the header is valid C++", "[export_c]") {
  const ScratchFolder folder;
  const auto exchange = [](const Tensor& a, const Tensor& b) { return std::pair(tf::reverse(b, {0}), a); };
  tf::io::export_c(folder.path("my-exchange.c"), exchange, {{"new", tf::int32, {9}}, {"class", tf::int32, {9}}});
  folder.write("main.cpp", R"(#include "my-exchange.h"
      int main() {
        int32_t a[9] = {1, 2, 3, 4, 5, 6, 7, 8, 9}, b[9] = {10, 20, 30, 40, 50, 60, 70, 80, 90};
        return my_exchange(a, b, a, b) == 0 && a[0] == 90 && a[8] == 10 && b[0] == 1 && b[8] == 9 ? 0 : 1;
      })");
  CHECK(succeeds_in(folder, "cc -O2 main.cpp my-exchange.c -lm && ./a.out"));
}

TEST_CASE("any name becomes an identifier and nothing more", "[export_c]") {
  const ScratchFolder folder;
  const std::vector<std::string> names = {"*/ #error /*",
                                          "x\n#error\n",
                                          "int",
                                          "exp",
                                          "expf",
                                          "y0",
                                          "NAN",
                                          "INT32_MAX",
                                          "v1",
                                          "w1",
                                          "i1",
                                          "state",
                                          "net",
                                          "net_state",
                                          "net_init",
                                          "output",
                                          "",
                                          "x",
                                          "x",
                                          "9",
                                          "größe",
                                          "__LINE__",
                                          "work_float32",
                                          "maximum_float32",
                                          "int32_t",
                                          "bool",
                                          std::string(500, 'a'),
                                          std::string("a\0b", 3)};
  std::vector<tf::io::InputSpec> inputs;
  tf::Variables assigned;
  tf::Variables frozen;
  for (const std::string& name : names) {
    inputs.push_back({name, tf::float32, {2}});
    assigned.emplace_back(floats({2}), tf::VariableOptions{.name = name});
    frozen.emplace_back(floats({2}), tf::VariableOptions{.name = name});
  }
  const auto function = [&](const Tensors& in) {
    for (size_t i = 0; i < in.size(); ++i) assigned[i].assign_add(tf::maximum(tf::exp(in[i]), frozen[i]));
    return in[0];
  };
  tf::io::export_c(folder.path("net.c"), function, inputs);
  CHECK(succeeds_in(folder, "cc -std=gnu99 -Wall -Wextra -Wshadow -Werror -c net.c"));
  CHECK(!contains(folder.read("net.c") + folder.read("net.h"), "#error"));
}

TEST_CASE("one error lists all the ops that cannot be written, and no file changes", "[export_c]") {
  const ScratchFolder folder;
  const std::string path = folder.write("model.c", "old");
  const auto function = [](const Tensor& x) {
    const auto noisy = [](const Tensor& /*i*/, const Tensor& y) { return tf::digamma(y) + tf::random::normal({3}); };
    return Tensors{tf::for_loop(2, noisy, x), tf::linalg::eigh(tf::linalg::diag(x)).e,
                   tf::reduce_sum(tf::boolean_mask(x, x > 0))};
  };
  expect_error(
      [&] {
        tf::io::export_c(path, function, {{"x", tf::float32, {3}}});
      },
      {"model.c", "Digamma", "DrawNormal", "SelfAdjointEigV2", "Where"});
  CHECK(folder.read("model.c") == "old");
  CHECK(folder.file_count() == 1);
}

TEST_CASE("export_c says how to leave training mode", "[export_c]") {
  const ScratchFolder folder;
  const auto expect_advice = [&](const nn::Module& model) {
    const auto forward = [&](const Tensor& x) { return model(x); };
    expect_error(
        [&] {
          tf::io::export_c(folder.path("model.c"), forward, {{"x", tf::float32, {3, 2}}});
        },
        {"set_training(false)"});
  };
  expect_advice(nn::Dropout(0.5));
  expect_advice(nn::BatchNorm(2));
}

TEST_CASE("export_c refuses bad paths and shapes, and input past its limits", "[export_c]") {
  const ScratchFolder folder;
  const auto export_to = [&](const std::string& name, const tf::Shape& shape = {2}) {
    tf::io::export_c(folder.path(name), [](const Tensor& x) { return x + 1; }, {{"x", tf::float32, shape}});
  };
  expect_error([&] { export_to("model.h"); }, {".c"});
  expect_error([&] { export_to("a\"b.c"); }, {"named after the file"});
  expect_error([&] { export_to("2d.c"); }, {"start with a letter"});
  for (const char* taken : {"tanh.c", "main.c", "signal.c", "sem.c", "conj.c", "math.c", "M_PI.c", "INT32_MAX.c"}) {
    expect_error([&] { export_to(taken); }, {"reserved"});
  }
  expect_error([&] { export_to("missing/model.c"); }, {"missing"});
  expect_error([&] { export_to("model.c", {-1, 2}); }, {"extent"});
  expect_error([&] { export_to("model.c", {1 << 20, 1 << 20}); }, {"1 GiB"});
  const Tensor weights = tf::zeros({(1 << 24) + 1});
  expect_error([&] { tf::io::export_c(folder.path("model.c"), [&](const Tensor& x) { return x * weights; }, {{"x"}}); },
               {"16777216"});
  expect_error([&] { tf::function([&] { export_to("model.c"); })(); }, {"export_c"});
  CHECK(folder.file_count() == 0);

  export_to("PID.c");
  std::filesystem::create_symlink("PID.c", folder.path("linked.c"));
  std::filesystem::create_symlink("PID.c", folder.path("linked.h"));
  expect_error([&] { export_to("linked.c"); }, {"links to one file"});
}

TEST_CASE("A constant may be named after a function of the C library", "[export_c]") {
  const tf::Variable scales(tf::constant({2.0F, 3.0F}), {.name = "abs"});
  const Tensor x = tf::constant({1.0F, -1.0F});
  const ExportedFunction exported([&](const tf::Tensors& inputs) { return tf::Tensors{inputs[0] * scales}; }, {x});
  expect_values(exported({x})[0], {2, -3});
}
