// Saving models: what the file holds, and what comes back.
#include <algorithm>
#include <cmath>
#include <string_view>

#include "tapeflow/tapeflow.hpp"
#include "test/onnx/round_trip.hpp"
#include "test/ops/table/rows.hpp"

namespace nn = tf::nn;
using tf::Tensor;
using tf::Tensors;
using Names = std::vector<std::string>;

namespace {

Tensor sample(const tf::Shape& shape) { return values(shape, -1, 1, tf::float32); }

// Protobuf's wire format is read here, so that the file is seen as it is, and not as the loader rewrites it.
uint64_t take_varint(std::string_view& bytes) {
  uint64_t number = 0;
  for (int shift = 0;; shift += 7) {
    const auto byte = static_cast<uint8_t>(bytes.at(0));
    bytes.remove_prefix(1);
    number |= uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) return number;
  }
}

/// The strings or messages that a path of field numbers leads to.
Names fields_at(std::string_view message, std::span<const uint64_t> path) {
  if (path.empty()) return {std::string(message)};
  constexpr uint64_t kVarint = 0;
  constexpr uint64_t kSized = 2;
  Names found;
  while (!message.empty()) {
    const uint64_t key = take_varint(message);
    const uint64_t number = take_varint(message);
    if (key % 8 == kVarint) continue;
    REQUIRE(key % 8 == kSized);
    if (key / 8 == path[0])
      std::ranges::copy(fields_at(message.substr(0, number), path.subspan(1)), back_inserter(found));
    message.remove_prefix(number);
  }
  return found;
}

struct SavedFile {
  /// The ops of the main graph, but for its constants.
  Names ops() const {
    Names ops = fields_at(folder.read("model.onnx"), {{/*graph*/ 7, /*node*/ 1, /*op_type*/ 4}});
    std::erase(ops, "Constant");
    return ops;
  }
  Names initializers() const {
    return fields_at(folder.read("model.onnx"), {{/*graph*/ 7, /*initializer*/ 5, /*name*/ 8}});
  }
  tf::io::OnnxModel load() const { return tf::io::load_onnx(path); }

  ScratchFolder folder;
  std::string path = folder.path("model.onnx");
};

void expect_round_trip_with_gradient(const TensorFunction& function, const Tensors& inputs,
                                     const tf::Variables& weights) {
  expect_round_trip(function, inputs);
  INFO("the gradient");
  expect_round_trip(gradient_of(function, weights), inputs);
}

void expect_round_trip_with_gradient(const nn::Module& model, const Tensor& x) {
  model(x);  // Moves the statistics of batch norms.
  model.set_training(false);
  expect_round_trip_with_gradient([&](const Tensors& in) { return Tensors{model(in[0])}; }, {x},
                                  model.trainable_variables());
}

struct Residual : nn::Module {
  nn::Conv2D first{3, 8, 3, {.strides = 2, .padding = tf::Padding::same}};
  nn::BatchNorm norm{8};
  nn::DepthwiseConv2D second{8, 3, {.padding = tf::Padding::same}};

  void list_parts(nn::Parts& parts) const override {
    parts.add("first", first);
    parts.add("norm", norm);
    parts.add("second", second);
  }
  Tensor forward(const Tensor& x) const override {
    const Tensor y = nn::max_pool(nn::relu(norm(first(x))), 2);
    return tf::reduce_mean(tf::concat({nn::silu(second(y)) + y, y}, -1), {1, 2});
  }
};

struct Gate : nn::Module {
  nn::Dense dense{2, 2};
  nn::Dropout dropout{0.5};

  void list_parts(nn::Parts& parts) const override {
    parts.add("dense", dense);
    parts.add("dropout", dropout);
  }
  Tensor operator()(const Tensor& x, const Tensor& gate) const { return dropout(dense(x)) * gate; }
};

}  // namespace

TEST_CASE("save_onnx says how to leave training mode", "[onnx]") {
  const SavedFile file;
  const auto expect_advice = [&](const nn::Module& model) {
    const auto forward = [&](const Tensor& x) { return model(x); };
    expect_error([&] { tf::io::save_onnx(file.path, forward, {{"x", tf::float32, {3, 2}}}); }, {"set_training(false)"});
  };
  expect_advice(nn::Dropout(0.5));
  expect_advice(nn::BatchNorm(2));
}

TEST_CASE("A perceptron trains on after it is saved and loaded", "[onnx]") {
  const SavedFile file;
  const nn::Sequential model{nn::Dense(13, 32), nn::GELU(), nn::Dropout(0.5), nn::Dense(32, 3)};
  tf::io::save_onnx(file.path, model, {{"x", tf::float32, {-1, 13}}});
  CHECK(model.training());
  CHECK(file.ops() == Names{"Gemm", "Gelu", "Gemm"});
  CHECK(file.initializers() == Names{"0/kernel", "0/bias", "3/kernel", "3/bias"});

  const tf::io::OnnxModel loaded = file.load();
  const Tensor x = sample({5, 13});
  model.set_training(false);
  expect_close(loaded(x), model(x));
  CHECK(loaded.input_names() == Names{"x"});
  CHECK(loaded.output_names() == Names{"output"});
  REQUIRE(loaded.trainable_variables().size() == 4);
  tf::train::Adam adam({.learning_rate = 0.02});
  const auto loss = [&] { return tf::reduce_mean(tf::square(loaded(x) - 1)); };
  auto step = tf::function([&] { return adam.minimize(loss, loaded.trainable_variables()); });
  for (int i = 0; i < 200; ++i) step();
  CHECK(step().item<double>() < 1e-3);
}

TEST_CASE("Images are transposed once, and filters are stored as ONNX has them", "[onnx]") {
  const SavedFile file;
  const Residual model;
  tf::io::save_onnx(file.path, model, {{"x", tf::float32, {-1, 12, 12, 3}}});
  CHECK(file.ops() == Names{"Transpose", "Conv", "BatchNormalization", "Relu", "MaxPool", "Conv", "Sigmoid", "Mul",
                            "Add", "Concat", "ReduceMean"});
  CHECK(file.load().trainable_variables().size() == model.trainable_variables().size());

  const nn::Sequential audio{nn::Conv1D(3, 8, 3), nn::BatchNorm(8), nn::MaxPool1D(2), nn::Conv1D(8, 4, 3)};
  tf::io::save_onnx(file.path, audio, {{"x", tf::float32, {-1, -1, 3}}});
  CHECK(file.ops() == Names{"Transpose", "Conv", "BatchNormalization", "MaxPool", "Conv", "Transpose"});
}

TEST_CASE("Models and their gradients come back", "[onnx]") {
  SECTION("dense") {
    expect_round_trip_with_gradient(nn::Sequential{nn::Dense(4, 8), nn::GELU(), nn::Dense(8, 3)}, sample({5, 4}));
  }
  SECTION("convolutions with batch norm") {
    const nn::Sequential model{nn::Conv2D(3, 8, 3, {.strides = 2, .padding = tf::Padding::same}),
                               nn::BatchNorm(8),
                               nn::ReLU(),
                               nn::MaxPool2D(2),
                               nn::GlobalAvgPool(),
                               nn::Dense(8, 2),
                               nn::Softmax()};
    expect_round_trip_with_gradient(model, sample({2, 12, 12, 3}));
  }
  SECTION("residual") { expect_round_trip_with_gradient(Residual(), sample({2, 9, 10, 3})); }
  SECTION("transposed convolutions") {
    const nn::Sequential model{nn::Conv2DTranspose(3, 4, 3, {.strides = 2, .padding = tf::Padding::same}),
                               nn::GroupNorm(4, 2)};
    expect_round_trip_with_gradient(model, sample({2, 3, 4, 3}));
  }
  SECTION("attention over ids") {
    const nn::Sequential model{nn::Embedding(20, 8), nn::LayerNorm(8), nn::MultiHeadAttention(8, 2)};
    expect_round_trip_with_gradient(model, tf::constant({{3, 19, 0}, {7, 7, 1}}));
  }
  SECTION("causal attention") {
    const nn::Sequential model{nn::RMSNorm(8), nn::MultiHeadAttention(8, 2, {.causal = true})};
    expect_round_trip_with_gradient(model, sample({2, 5, 8}));
  }
  SECTION("LSTM") { expect_round_trip_with_gradient(nn::LSTM(3, 4), sample({2, 5, 3})); }
  SECTION("two-way GRU with a mask") {
    const nn::GRU gru(3, 4, {.return_sequences = true, .bidirectional = true});
    const auto run = [&](const Tensors& x) { return Tensors{gru.run(x[0], {}, x[1]).output}; };
    expect_round_trip_with_gradient(run, {sample({2, 5, 3}), sample({2, 5}) > -0.5}, gru.trainable_variables());
  }
  SECTION("resize") {
    const auto resize = [](const Tensors& x) { return Tensors{tf::image::resize(x[0], {5, 7})}; };
    expect_round_trip_with_gradient(resize, {sample({2, 3, 4, 2})}, {});
  }
}

TEST_CASE("Loops, branches and their gradients come back", "[onnx]") {
  const tf::Variable w(sample({3, 3}));
  const Tensor start = sample({2, 3});
  const auto layer = [&](const Tensor& x) { return tf::tanh(tf::matmul(x, w)); };

  SECTION("scan") {
    const bool reverse = GENERATE(false, true);
    const auto run = [&](const Tensors& x) {
      const auto step = [&](const Tensor& carry, const Tensor& slice) {
        return std::pair(layer(carry) + slice, carry * slice);
      };
      const auto [last, outputs] = tf::scan(step, x[0], x[1], {.reverse = reverse});
      return Tensors{last, outputs};
    };
    expect_round_trip_with_gradient(run, {start, sample({4, 2, 3})}, {w});
  }
  SECTION("for_loop") {
    const auto run = [&](const Tensors& x) {
      return Tensors{tf::for_loop(
          x[1], [&](const Tensor& i, const Tensor& y) { return tf::sin(y) * tf::gather(w, i); }, x[0])};
    };
    expect_round_trip_with_gradient(run, {start, integer(GENERATE(0, 3))}, {w});
  }
  SECTION("while_loop whose carry grows") {
    const auto run = [&](const Tensors& x) {
      const auto is_small = [](const Tensors& now) { return tf::size(now[0]) < 20; };
      const auto grow = [&](const Tensors& now) { return Tensors{tf::concat({now[0], layer(now[0])}, 0)}; };
      return tf::while_loop(is_small, grow, x, {.shape_invariants = {{-1, 3}}});
    };
    expect_round_trip_with_gradient(run, {start}, {w});
  }
  SECTION("cond") {
    const auto run = [&](const Tensors& x) {
      return Tensors{tf::cond(
          x[1] > 0, [&] { return layer(x[0]); }, [&] { return x[0]; })};
    };
    expect_round_trip_with_gradient(run, {start, integer(GENERATE(0, 1))}, {w});
  }
}

TEST_CASE("Random draws keep their distributions, and are new wherever they were", "[onnx]") {
  const SavedFile file;
  using Draw = std::function<Tensor(const Tensor&)>;
  const Draw noise = [](const Tensor& x) { return tf::random::normal(tf::shape(x), {.mean = 3, .stddev = 2}); };
  const auto step = [&](const Tensor& last, const Tensor& row) { return std::pair(noise(row) - last, noise(row)); };
  const std::vector<Draw> draws = {
      noise,
      [&](const Tensor& x) { return tf::scan(step, x(0), x).second; },
      [&](const Tensor& x) { return tf::vmap(noise)(x); },
      [&](const Tensor& x) {
        return tf::cond(
            x(0, 0) == 0, [&] { return noise(x); }, [&] { return x; });
      },
      tf::grad([&](const Tensor& x) { return tf::reduce_sum(x * noise(x)); }),
      [](const Tensor& x) {
        return tf::random::uniform(tf::shape(x), {3 - std::sqrt(12), 3 + std::sqrt(12)});
      },
  };
  tf::random::set_seed(1);
  for (const Draw& draw : draws) {
    tf::io::save_onnx(file.path, draw, {{"x", tf::float32, {-1, -1}}});
    const Tensor drawn = file.load()(tf::zeros({200, 100}));
    REQUIRE(drawn.shape() == tf::Shape{200, 100});
    const Tensor mean = tf::reduce_mean(drawn, 0);
    CHECK(tf::reduce_mean(mean).item<double>() == Approx(3).margin(0.1));
    CHECK(tf::reduce_mean(tf::square(drawn - mean)).item<double>() == Approx(4).margin(0.2));
  }

  const auto in_two_graphs = [&](const Tensor& x) { return tf::scan(step, noise(x(0)), x).first; };
  const auto save = [&] { tf::io::save_onnx(file.path, in_two_graphs, {{"x", tf::float32, {-1, -1}}}); };
  expect_error(save, {"DrawNormal", "another loop or branch"});

  const auto narrow = [] { return tf::random::uniform({1000}, {.minval = 1, .maxval = std::nextafter(1.0F, 2.0F)}); };
  tf::io::save_onnx(file.path, narrow);
  expect_values(tf::reduce_max(file.load().run({})[0]) == 1, {1});
}

TEST_CASE("A draw that would have to be repeated is refused", "[onnx]") {
  const SavedFile file;
  const auto expect_refusal = [&](const auto& function) {
    const auto save = [&] { tf::io::save_onnx(file.path, function, {{"x", tf::float32, {-1}}}); };
    expect_error(save, {"DrawNormal", "drawn again"});
  };
  const auto noisy = [](const Tensor& x) { return x * tf::random::normal(tf::shape(x)); };
  const auto in_segments = [&](const Tensor& x) {
    const auto step = [&](const Tensor& carry, const Tensor& slice) { return std::pair(noisy(carry) + slice, carry); };
    return tf::scan(step, x(0), x, {.recompute = true}).first;
  };
  const auto growing = [&](const Tensor& x) {
    const auto is_small = [](const Tensors& now) { return tf::size(now[0]) < 20; };
    const auto grow = [&](const Tensors& now) { return Tensors{tf::concat({now[0], noisy(now[0])}, 0)}; };
    return tf::reduce_sum(tf::while_loop(is_small, grow, Tensors{x}, {.shape_invariants = {{-1}}})[0]);
  };
  expect_refusal([&](const Tensor& x) { return tf::value_and_grad(in_segments)(x); });
  expect_refusal(tf::grad(growing));
}

TEST_CASE("Dropout that is made of a uniform draw is refused too", "[onnx]") {
  const SavedFile file;
  const auto attend = [](const Tensor& x) { return nn::scaled_dot_product_attention(x, x, x, {.dropout = 0.5}); };
  expect_error([&] { tf::io::save_onnx(file.path, attend, {{"x", tf::float32, {-1, 4}}}); }, {"a mask for dropout"});
}

TEST_CASE("Integers are not reduced by the ops that onnxruntime computes in float64", "[onnx]") {
  const SavedFile file;
  const auto totals = [](const Tensor& x) {
    return Tensors{tf::reduce_sum(x, 0), tf::reduce_prod(x), tf::reduce_prod(x(0)), tf::pow(x, tf::floormod(x, 50))};
  };
  tf::io::save_onnx(file.path, totals, {{"x", tf::int64, {-1, 2}}});
  for (const char* op : {"ReduceSum", "ReduceProd", "Pow"}) CHECK(std::ranges::count(file.ops(), op) == 0);
  const Tensor x = tf::reshape(tf::constant(std::vector<int64_t>{(int64_t{1} << 55) + 1, -7, 12345677, 3}), {2, 2});
  const Tensors got = file.load().run({x});
  for (size_t i = 0; i < got.size(); ++i) CHECK(got[i].to_vector<int64_t>() == totals(x)[i].to_vector<int64_t>());
}

TEST_CASE("Only variables become initializers", "[onnx]") {
  const SavedFile file;
  const tf::Variable weight(sample({100}), {.name = "x"});
  const tf::Variable frozen(sample({100}), {.name = "frozen"});
  const tf::Variable average(sample({100}), {.name = "average", .trainable = false});
  frozen.set_trainable(false);
  const Tensor table = sample({100});
  const auto function = [&](const Tensor& x) { return (x * weight + frozen - average) * table * 0.5; };
  tf::io::save_onnx(file.path, function, {{"x", tf::float32, {100}}});
  CHECK(file.initializers() == Names{"x_1", "frozen", "average"});
  CHECK(file.load().variables().size() == 3);
  CHECK(file.load().trainable_variables().size() == 2);
  expect_close(file.load()(table), function(table));
}

TEST_CASE("The forms of the call, and the names of the ports", "[onnx]") {
  const SavedFile file;
  const auto nested = [](const Tensor& a, const Tensor& b) { return std::pair(Tensors{a, a + b}, a + b); };
  tf::io::save_onnx(file.path, nested, {{"a", tf::float32, {-1, 2}}, {"b", tf::float32, {-1, 2}}});
  tf::io::OnnxModel model = file.load();
  CHECK(model.output_names() == Names{"output_0", "output_1", "output_2"});
  CHECK(model.inputs()[0].symbols[0] == "a_dim0");
  CHECK(model.inputs()[1].symbols[0] == "b_dim0");
  const Tensor a = sample({3, 2});
  const Tensor b = sample({1, 2});
  expect_same_outputs(model.run({a, b}), {a, a + b, a + b});

  tf::io::save_onnx(file.path, [](const Tensors& x) { return -x[0]; }, {{"a", tf::float32, {-1}}},
                    {.output_names = {"negated"}, .symbols = {{"a", {"n"}}, {"negated", {"n"}}}});
  CHECK(file.load().output_names() == Names{"negated"});
  CHECK(file.load().outputs()[0].symbols == Names{"n"});

  const nn::Sequential layers{nn::Dense(2, 2, {.use_bias = false})};
  tf::io::save_onnx(file.path, [&] { return layers(a); }, {}, {.module = &layers});
  CHECK(file.initializers() == Names{"0/kernel"});
  expect_same_outputs(file.load().run({}), {layers(a)});

  const Gate gate;
  tf::io::save_onnx(file.path, gate, {{"x", tf::float32, {3, 2}}, {"gate", tf::float32, {1, 2}}});
  CHECK(file.initializers() == Names{"dense/kernel", "dense/bias"});
  expect_same_outputs(file.load().run({a, b}), {gate.dense(a) * b});
}

TEST_CASE("Saving does not depend on the scopes that are open", "[onnx]") {
  const SavedFile file;
  const nn::Dense dense(2, 2);
  const tf::GradientTape tape;
  const tf::ScopeGuard scope = GENERATE(true, false) ? tf::check_numerics() : tf::Graph().as_default();
  tf::io::save_onnx(file.path, dense, {{"x", tf::float32, {-1, 2}}});
  CHECK(file.ops() == Names{"Gemm"});
  CHECK(tape.watched_variables().empty());
}

TEST_CASE("A large constant is stored once", "[onnx]") {
  const SavedFile file;
  const Tensor table = sample({10000});
  tf::io::save_onnx(file.path, [&](const Tensor& x) { return tf::squared_difference(x, table) + table; }, {{"x"}});
  CHECK(file.folder.read("model.onnx").size() < 11000 * sizeof(float));
  expect_close(file.load()(tf::constant(0.0F)), table * table + table);
}

TEST_CASE("A loaded model is saved with its names and its new weights", "[onnx]") {
  const SavedFile first;
  tf::io::save_onnx(
      first.path, Residual(), {{"image", tf::float32, {-1, -1, -1, 3}}},
      {.output_names = {"features"}, .symbols = {{"image", {"n", "h", "w", ""}}, {"features", {"n", ""}}}});
  const tf::io::OnnxModel tuned = first.load();
  for (const tf::Variable& weight : tuned.trainable_variables()) weight.assign_add(sample(weight.shape()));

  const SavedFile second;
  tf::io::save_onnx(second.path, tuned);
  const tf::io::OnnxModel again = second.load();
  const Tensor x = sample({2, 9, 12, 3});
  expect_close(again(x), tuned(x));
  CHECK(to_string(again.inputs()[0]) == to_string(tuned.inputs()[0]));
  CHECK(to_string(again.outputs()[0]) == to_string(tuned.outputs()[0]));
  CHECK(again.input_names() == Names{"image"});
  CHECK(again.output_names() == Names{"features"});
  Names names;
  for (const auto& [name, variable] : tuned.named_variables()) names.push_back(name);
  CHECK(std::ranges::is_permutation(second.initializers(), names));
  CHECK(again.trainable_variables().size() == tuned.trainable_variables().size());
  CHECK(std::ranges::count(second.ops(), "Transpose") == 1);
}

TEST_CASE("Weights can go into a second file", "[onnx]") {
  const SavedFile file;
  const nn::Sequential model{nn::Dense(33, 33), nn::Dense(33, 33)};
  const Tensor mixing = sample({33, 33});
  const auto function = [&](const Tensor& x) { return tf::matmul(model(x), mixing); };
  tf::io::save_onnx(file.path, function, {{"x", tf::float32, {-1, 33}}}, {.external_data = true});
  CHECK(file.folder.read("model.onnx").size() < 2000);
  CHECK(file.folder.read("model.onnx.data").size() >= 3 * 33 * 33 * sizeof(float));
  const Tensor x = sample({2, 33});
  expect_close(file.load()(x), function(x));
}

TEST_CASE("What cannot be saved leaves the old file", "[onnx]") {
  const SavedFile file;
  file.folder.write("model.onnx", "old");
  const tf::Variable total(0.0F);
  const auto impure = [&](const Tensor& x, const Tensor& axis) {
    total.assign_add(tf::reduce_sum(tf::linalg::cholesky(x)));
    const auto draw = [&] { return nn::dropout(x, 0.5); };
    return tf::reduce_sum(tf::cond(x(0, 0) > 0, draw, [&] { return tf::lgamma(x); }), axis, {.keepdims = true});
  };
  expect_error(
      [&] {
        tf::io::save_onnx(file.path, impure, {{"x", tf::float32, {2, 2}}, {"axis", tf::int32}});
      },
      {"model.onnx", "AssignAddVariableOp", "Cholesky", "Dropout", "Lgamma", "Sum with axes"});

  const auto save = [&](const std::vector<tf::io::InputSpec>& inputs, const tf::io::OnnxSaveOptions& options) {
    tf::io::save_onnx(
        file.path, [](const Tensors& x) { return x; }, inputs, options);
  };
  expect_error([&] { save({}, {}); }, {"no tensors"});
  expect_error([&] { save({{""}}, {}); }, {"needs a name"});
  expect_error([&] { save({{"x\xff"}}, {}); }, {"not UTF-8"});
  expect_error([&] { save({{"x"}, {"x"}}, {}); }, {"the name 'x'"});
  expect_error([&] { save({{"x"}}, {.output_names = {"x"}}); }, {"the name 'x'"});
  expect_error([&] { save({{"x"}}, {.output_names = {"y", "z"}}); }, {"2 output names for 1"});
  expect_error([&] { save({{"x"}}, {.symbols = {{"y", {}}}}); }, {"'y'", "no input or output"});
  expect_error([&] { save({{"x"}}, {.symbols = {{"x", {"n"}}}}); }, {"1 symbols", "[]"});
  const std::vector<tf::io::InputSpec> two_inputs = {{"x"}, {"y"}};
  expect_error([&] { tf::io::save_onnx(file.path, nn::ReLU(), two_inputs); }, {"2 inputs", "takes 1"});
  expect_error([&] { tf::function([&] { save({{"x"}}, {}); })(); }, {"save_onnx", "traced"});
  CHECK(file.folder.read("model.onnx") == "old");
  CHECK(file.folder.file_count() == 1);

  file.folder.write("model.onnx.data", "old weights");
  expect_error([&] { save({{""}}, {.external_data = true}); }, {"needs a name"});
  CHECK(file.folder.read("model.onnx.data") == "old weights");
}
