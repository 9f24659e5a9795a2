// Steps that run a slice of the batch at a time give what eager code gives, with any number of threads.
#include <algorithm>
#include <functional>
#include <string>

#include "tapeflow/tapeflow.hpp"
#include "test/support/expect.hpp"

namespace {

using tf::Tensor;
using tf::Tensors;
using Model = std::function<Tensors(const Tensors&)>;

class ThreadCount {
 public:
  explicit ThreadCount(int count) { tf::set_num_threads(count); }
  ThreadCount(const ThreadCount&) = delete;
  ~ThreadCount() { tf::set_num_threads(before_); }

 private:
  int before_ = tf::num_threads();
};

Tensor values(const tf::Shape& shape, double scale = 1) {
  return tf::random::normal(shape, {.dtype = tf::float64}) * scale;
}

/// The model's results, followed by the gradients of the first one for all inputs.
Model with_gradients(const Model& model) {
  return [model](const Tensors& inputs) {
    tf::GradientTape tape;
    tape.watch(inputs);
    Tensors results = model(inputs);
    for (const tf::Gradient& gradient : tape.gradient(results[0], inputs)) results.push_back(gradient.dense());
    return results;
  };
}

/// Whether the calling thread ran an op with that in its name, and never on an input whose shape has `extents` in it.
bool ran_only_on_slices(const tf::Profiler& profiler, const std::string& op, const std::string& extents) {
  int runs = 0;
  for (const tf::ProfileEntry& entry : profiler.entries()) {
    if (entry.op.find(op) == std::string::npos) continue;
    if (entry.inputs.find(extents) != std::string::npos) return false;
    ++runs;
  }
  return runs > 0;
}

/// Compares the traced model with the eager one. With several threads, each of `ops` must have run on slices alone.
void check_model(const Model& model, const Tensors& inputs, const std::vector<std::string>& ops, int64_t batch) {
  tf::random::set_seed(5);
  const Tensors want = model(inputs);
  const auto traced = tf::function(model);
  for (const int threads : {2, 1, 3}) {
    CAPTURE(threads);
    const ThreadCount count(threads);
    tf::random::set_seed(5);
    const tf::Profiler profiler;
    const Tensors got = traced(inputs);
    for (size_t i = 0; i < want.size(); ++i) expect_close(got[i], want[i], 1e-10);

    for (const std::string& op : threads > 1 ? ops : std::vector<std::string>()) {
      INFO(op << " in\n" << profiler.table());
      CHECK(ran_only_on_slices(profiler, op, "[" + std::to_string(batch) + ","));
    }
  }
}

Tensors lstm_cell(const Tensor& x, const Tensors& state, const Tensor& weights, const Tensor& bias) {
  const Tensors gates = tf::split(tf::matmul(tf::concat({x, state[0]}, 1), weights) + bias, 4, 1);
  const Tensor memory = tf::sigmoid(gates[1]) * state[1] + tf::sigmoid(gates[0]) * tf::tanh(gates[2]);
  return {tf::sigmoid(gates[3]) * tf::tanh(memory), memory};
}

Tensors two_layers(const Tensors& in) {
  return {tf::reduce_sum(tf::square(tf::matmul(tf::tanh(tf::matmul(in[0], in[1])), in[2])))};
}

/// Gives each element its distance from the first of its row. Its shape rule accepts any rank, as users' rules may.
constexpr tf::OpDef kFromFirst = tf::OpDef("FromFirst")
                                     .input("x", tf::float64)
                                     .output("y", tf::float64)
                                     .trait(tf::Trait::maps_leading_axes)
                                     .shape([](const tf::OpCall& call) { return call.shape(0); })
                                     .kernel([](const tf::OpCall& call) -> tf::Kernel {
                                       return [shape = call.shape(0)](tf::Buffers buffers) {
                                         const double* x = buffers.in<double>(0);
                                         for (int64_t i = 0; i < shape.num_elements(); ++i) {
                                           buffers.out<double>()[i] = x[i] - x[i - i % shape[-1]];
                                         }
                                       };
                                     });

}  // namespace

TEST_CASE("a dense network and its second derivative run in slices", "[threads]") {
  const int rows = GENERATE(1001, 4000);
  const auto model = [](const Tensors& in) {
    const auto& [x, first, second, bias, scale] = std::tie(in[0], in[1], in[2], in[3], in[4]);
    tf::GradientTape inner;
    inner.watch(x);
    const Tensor hidden = tf::tanh(tf::matmul(x, first) + bias) * scale;
    const Tensor y =
        tf::sin(tf::matmul(tf::nn::relu(tf::matmul(hidden, second) + hidden), second, {.transpose_b = true}));
    return Tensors{tf::reduce_mean(tf::square(inner.gradient(y, x))) + tf::reduce_mean(y), hidden};
  };
  const Tensors inputs{values({rows, 3}), values({3, 13}), values({13, 13}, 0.3), values({13}), values({rows, 1})};
  check_model(with_gradients(model), inputs, {"MatMul"}, rows);
}

TEST_CASE("a convolutional network runs in slices", "[threads]") {
  constexpr int64_t kBatch = 23;
  const auto model = [](const Tensors& in) {
    const Tensor first = tf::nn::max_pool(tf::nn::relu(tf::nn::conv2d(in[0], in[1]) + in[2]), {2, 2});
    const Tensor padded = tf::pad(tf::nn::leaky_relu(first), {{0, 0}, {1, 1}, {1, 1}, {0, 0}});
    const Tensor second = tf::nn::avg_pool(tf::nn::depthwise_conv2d(padded, in[3]), {2, 2});
    const Tensor logits = tf::matmul(tf::reshape(second, {kBatch, -1}), in[4]);
    const Tensor labels = tf::floormod(tf::range(kBatch), 5);
    return Tensors{tf::reduce_mean(tf::nn::sparse_softmax_cross_entropy_with_logits(labels, logits))};
  };
  const Tensors inputs{values({kBatch, 18, 18, 2}), values({3, 3, 2, 8}, 0.2), values({8}), values({3, 3, 8, 1}, 0.3),
                       values({128, 5}, 0.1)};
  check_model(with_gradients(model), inputs, {"Conv2D", "Depthwise", "Pool", "Pad", "CrossEntropy"}, kBatch);
}

TEST_CASE("attention with a mask, norms and dropout runs in slices", "[threads]") {
  constexpr int64_t kBatch = 7;
  constexpr int64_t kTokens = 29;
  const auto model = [](const Tensors& in) {
    const Tensor normal = tf::nn::layer_norm(tf::matmul(in[0], in[1]), in[2], in[3]);
    const Tensor projected = tf::reshape(tf::matmul(normal, in[4]), {kBatch, kTokens, 3, 3, -1});
    const Tensors heads = tf::unstack(tf::transpose(projected, {2, 0, 3, 1, 4}));
    const Tensor mask =
        tf::reshape(tf::range(kTokens), {1, 1, 1, -1}) < tf::reshape(tf::range(kBatch) + 9, {-1, 1, 1, 1});
    const Tensor mixed = tf::nn::scaled_dot_product_attention(heads[0], heads[1], heads[2], {.mask = mask});
    const Tensor joined = tf::reshape(tf::transpose(mixed, {0, 2, 1, 3}), normal.shape());
    const Tensor output = tf::nn::softmax(tf::nn::dropout(joined, 0.3) + normal);
    return Tensors{tf::reduce_sum(tf::square(output(tf::all, -1))), output};
  };
  const Tensors inputs{values({kBatch, kTokens, 33}), values({33, 33}), values({33}), values({33}),
                       values({33, 99}, 0.2)};
  check_model(with_gradients(model), inputs, {"Attention", "LayerNorm", "Dropout", "Softmax", "StridedSlice"}, kBatch);
}

TEST_CASE("attention with shared heads, a bias and dropout runs in slices", "[threads]") {
  constexpr int64_t kBatch = 7;
  constexpr int64_t kTokens = 59;
  const bool learns_bias = GENERATE(false, true);
  const Tensor fixed_bias = values({4, 1, kTokens});
  const auto model = [&](const Tensors& in) {
    const Tensor query = tf::matmul(in[0], in[1]);
    const Tensor bias = learns_bias ? in[3] : fixed_bias;
    const Tensor mixed = tf::nn::scaled_dot_product_attention(query, in[2], in[2], {.bias = bias, .dropout = 0.3});
    return Tensors{tf::reduce_sum(tf::square(mixed)) + tf::reduce_sum(in[3])};
  };
  const Tensors inputs{values({kBatch, 4, kTokens, 33}), values({33, 33}, 0.2), values({kBatch, 2, kTokens, 33}),
                       values({4, 1, kTokens})};
  check_model(with_gradients(model), inputs, {"AttentionV2", "AttentionGradV2"}, kBatch);
}

TEST_CASE("float32 dropout in slices drops the elements that it drops eagerly", "[threads]") {
  const ThreadCount count(3);
  const auto model = [](const Tensor& x, const Tensor& w) {
    return tf::matmul(tf::nn::dropout(tf::matmul(x, w), 0.5), w);
  };
  const Tensor x = tf::ones({1003, 37});
  const Tensor w = tf::eye(37);
  tf::random::set_seed(1);
  const Tensor want = model(x, w);
  tf::random::set_seed(1);
  const tf::Profiler profiler;
  expect_close(tf::function(model)(x, w), want, 0);
  CHECK(ran_only_on_slices(profiler, "Dropout", "[1003,"));
}

TEST_CASE("an unrolled recurrence with weight decay runs in slices", "[threads]") {
  constexpr int64_t kBatch = 37;
  const auto model = [](const Tensors& in) {
    Tensors state = {in[3], tf::zeros_like(in[3])};
    Tensors outputs;
    for (const Tensor& x : tf::unstack(in[0])) {
      state = lstm_cell(x, state, in[1], in[2]);
      outputs.push_back(state[0]);
    }
    const Tensor by_time = tf::stack(outputs);
    return Tensors{tf::reduce_mean(tf::square(by_time - in[4])) + tf::nn::l2_loss(in[1]), by_time};
  };
  const Tensors inputs{values({6, kBatch, 8}), values({40, 128}, 0.2), values({128}), values({kBatch, 32}),
                       values({6, kBatch, 32})};
  check_model(with_gradients(model), inputs, {"MatMul"}, kBatch);
}

TEST_CASE("a scan and its gradient run in slices", "[threads]") {
  constexpr int64_t kBatch = 37;
  const auto model = [](const Tensors& in) {
    const auto body = [&](const Tensors& state, const Tensor& x) {
      const Tensors next = lstm_cell(x, state, in[1], in[2]);
      return std::pair(next, Tensors{next[0], tf::reduce_sum(next[1], 0)});
    };
    const auto [last, stacks] = tf::scan(body, Tensors{in[3], tf::zeros_like(in[3])}, in[0]);
    return Tensors{tf::reduce_mean(tf::square(stacks[0])) + tf::reduce_sum(last[1]), stacks[0], stacks[1]};
  };
  const Tensors inputs{values({20, kBatch, 8}), values({40, 128}, 0.2), values({128}), values({kBatch, 32})};
  check_model(with_gradients(model), inputs, {"MatMul"}, kBatch);
}

TEST_CASE("steps that mix the examples see the whole batch", "[threads]") {
  const auto mix = GENERATE(
      as<std::function<Tensor(const Tensor&)>>(),  //
      [](const Tensor& h) { return h - tf::reduce_mean(h, 0); },
      [](const Tensor& h) { return h / tf::reduce_sum(tf::square(h)); },
      [](const Tensor& h) { return tf::cumsum(h, 0) / 100; }, [](const Tensor& h) { return tf::reverse(h, 0) * h; },
      [](const Tensor& h) { return tf::reshape(tf::transpose(h), h.shape()); },
      [](const Tensor& h) { return tf::matmul(tf::matmul(h, h, {.transpose_b = true}), h) / 1e4; });
  const auto layers = [&](const Tensor& x, const Tensor& w) { return tf::matmul(mix(tf::tanh(tf::matmul(x, w))), w); };
  const Tensors inputs{values({480, 32}), values({32, 32}, 0.2)};

  const auto plain = [&](const Tensors& in) {
    return Tensors{tf::reduce_mean(tf::sin(layers(layers(in[0], in[1]), in[1])))};
  };
  check_model(with_gradients(plain), inputs, {}, 0);

  const auto in_loop = [&](const Tensors& in) {
    const auto body = [&](const Tensor& h, const Tensor& scale) { return std::pair(layers(h, in[1]) * scale, scale); };
    return Tensors{tf::reduce_mean(tf::sin(tf::scan(body, in[0], tf::ones({3}, tf::float64)).first))};
  };
  check_model(with_gradients(in_loop), inputs, {}, 0);
}

TEST_CASE("an op of the user's that works along the batch sees all of it", "[threads]") {
  const auto model = [](const Tensors& in) {
    const Tensor hidden = tf::tanh(tf::matmul(tf::tanh(tf::matmul(in[0], in[1])), in[1]));
    return Tensors{tf::execute(kFromFirst, {tf::reduce_sum(hidden, 1)}),
                   tf::execute(kFromFirst, {tf::transpose(hidden)})};
  };
  check_model(model, {values({2000, 32}), values({32, 32}, 0.2)}, {"MatMul"}, 2000);
}

TEST_CASE("a sliced loop may hold an empty constant", "[threads]") {
  const auto model = [](const Tensors& in) {
    const auto body = [&](const Tensor& h, const Tensor& scale) {
      const Tensor joined = tf::concat({h, tf::zeros({2000, 0}, tf::float64)}, 1);
      return std::pair(tf::tanh(tf::matmul(joined, in[1])) * scale, scale);
    };
    return Tensors{tf::reduce_mean(tf::scan(body, in[0], tf::ones({3}, tf::float64)).first)};
  };
  check_model(with_gradients(model), {values({2000, 32}), values({32, 32}, 0.2)}, {}, 0);
}

TEST_CASE("results depend on the number of threads at the call, and on nothing before it", "[threads]") {
  const Tensors inputs{tf::random::normal({3000, 16}), tf::random::normal({16, 24}), tf::random::normal({24, 8})};
  const auto bits_with = [&](int threads, const auto& traced) {
    const ThreadCount count(threads);
    return traced(inputs).back().template to_vector<float>();
  };
  const bool jit_compile = GENERATE(false, true);
  const auto planned_for_one = tf::function(with_gradients(two_layers), {.jit_compile = jit_compile});
  const auto planned_for_three = tf::function(with_gradients(two_layers), {.jit_compile = jit_compile});
  const std::vector<float> with_one = bits_with(1, planned_for_one);
  const std::vector<float> with_three = bits_with(3, planned_for_three);
  for (int repeat = 0; repeat < 5; ++repeat) {
    CHECK(bits_with(3, planned_for_one) == with_three);
    CHECK(bits_with(1, planned_for_three) == with_one);
  }
}

TEST_CASE("an error in a slice reads as it does without slices", "[threads]") {
  const ThreadCount count(2);
  const auto loss = [](const Tensor& x, const Tensor& w, const Tensor& labels) {
    return tf::nn::sparse_softmax_cross_entropy_with_logits(labels, tf::matmul(tf::tanh(tf::matmul(x, w)), w));
  };
  const Tensor x = values({2000, 16});
  const Tensor w = values({16, 16});
  const Tensor bad_labels = tf::where(tf::range(2000) == 1900, 16, 0);
  const auto message_of = [&](const auto& function) -> std::string {
    try {
      function(x, w, bad_labels);
    } catch (const tf::Error& error) {
      return error.message();
    }
    return "";
  };

  const auto traced = tf::function(loss);
  CHECK(message_of(loss).starts_with("SparseSoftmaxCrossEntropyWithLogits: "));
  CHECK(message_of(traced) == message_of(loss));
  const tf::Profiler profiler;
  const Tensor got = traced(x, w, tf::zeros_like(bad_labels));
  CHECK(ran_only_on_slices(profiler, "CrossEntropy", "[2000,"));
  expect_close(got, loss(x, w, tf::zeros_like(bad_labels)), 1e-12);
}

TEST_CASE("a float32 sum over thousands of slices does not drift") {
  const ThreadCount count(1);
  constexpr int64_t kRows = 1'000'000;
  const auto total = [](const Tensor& x, const Tensor& w) {
    return tf::reduce_sum(tf::matmul(tf::matmul(x, w), w, {.transpose_b = true}));
  };
  const Tensor w = tf::fill({1, 64}, 0.125F);
  const tf::Profiler profiler;
  expect_values(tf::function(total)(tf::fill({kRows, 1}, 0.3F), w) / kRows, {0.3}, 2e-6);
  CHECK(ran_only_on_slices(profiler, "Sum", "[1000000,"));
}

TEST_CASE("a long loop whose states are each used outside the slices does not keep them all") {
  const ThreadCount count(1);
  const auto means = [](Tensor h, const Tensor& w) {
    Tensors all;
    for (int i = 0; i < 200; ++i) {
      h = tf::tanh(tf::matmul(h, w));
      all.push_back(tf::reduce_mean(h));
    }
    return tf::stack(all);
  };
  const Tensor start = tf::random::normal({32'768, 8});  // 1 MiB.
  const size_t live_before = tf::memory_stats().live_bytes;
  tf::reset_peak_memory();
  tf::function(means)(start, tf::eye(8));
  CHECK(tf::memory_stats().peak_bytes - live_before < size_t{50} << 20);
}
