// The workloads of the comparison as a tapeflow user would write them.
// Usage: tapeflow WORKLOAD THREADS eager|traced [BATCH WIDTH]
#include <tapeflow/tapeflow.hpp>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <functional>
#include <map>
#include <string>
#include <vector>

namespace {

namespace tf = tapeflow;
using tf::Tensor;
using tf::Variable;
constexpr int kBatches = 8;

Tensor pattern(const tf::Shape& shape, uint32_t salt) {
  std::vector<float> data(shape.num_elements());
  for (size_t i = 0; i < data.size(); ++i) {
    uint32_t x = static_cast<uint32_t>(i) + salt * 1000003U;
    x = (x ^ (x >> 16)) * 0x7feb352dU;
    x = (x ^ (x >> 15)) * 0x846ca68bU;
    data[i] = static_cast<float>((x ^ (x >> 16)) >> 8) / 8388608.0F - 1.0F;
  }
  return tf::constant(data, shape);
}

tf::Tensors inputs(const tf::Shape& shape, uint32_t salt = 100) {
  tf::Tensors out;
  for (int b = 0; b < kBatches; ++b) out.push_back(pattern(shape, salt + b));
  return out;
}

tf::Tensors labels(const tf::Shape& shape, int classes, uint32_t salt = 200) {
  tf::Tensors out = inputs(shape, salt);
  for (Tensor& t : out) t = tf::cast((tf::cast(t, tf::float64) + 1) / 2 * classes, tf::int32);
  return out;
}

struct Parameters {
  std::vector<Variable> all;
  uint32_t salt = 0;

  Variable keep(const Tensor& t) { return all.emplace_back(t); }
  Variable draw(const tf::Shape& shape, int64_t fan_in) {
    return keep(pattern(shape, ++salt) * std::sqrt(3.0 / fan_in));
  }
};

struct Dense {
  Variable w, b;
  Dense(Parameters& p, int64_t in, int64_t out) : w(p.draw({in, out}, in)), b(p.keep(tf::zeros({out}))) {}
  Tensor operator()(const Tensor& x) const { return tf::matmul(x, w) + b; }
};

struct ConvPool {
  Variable w, b;
  ConvPool(Parameters& p, int64_t in, int64_t out) : w(p.draw({3, 3, in, out}, 9 * in)), b(p.keep(tf::zeros({out}))) {}
  Tensor operator()(const Tensor& x) const {
    return tf::nn::max_pool(tf::nn::relu(tf::nn::conv2d(x, w, {.padding = tf::Padding::same}) + b), {2, 2});
  }
};

struct Norm {
  Variable gain, bias;
  Norm(Parameters& p, int64_t n) : gain(p.keep(tf::ones({n}))), bias(p.keep(tf::zeros({n}))) {}
  Tensor operator()(const Tensor& x) const { return tf::nn::layer_norm(x, gain, bias, {.epsilon = 1e-5}); }
};

struct Problem {
  std::function<Tensor(const Tensor& x, const Tensor& y)> loss;
  tf::Tensors xs, ys;
};

Tensor cross_entropy(const Tensor& y, const Tensor& logits) {
  return tf::reduce_mean(tf::nn::sparse_softmax_cross_entropy_with_logits(y, logits));
}

Problem tiny(Parameters& p, int64_t n, int64_t w) {
  Dense a(p, 2, w), b(p, w, w), c(p, w, 1);
  auto loss = [=](const Tensor& x, const Tensor& y) {
    return tf::reduce_mean(tf::square(c(tf::tanh(b(tf::tanh(a(x))))) - y));
  };
  return {loss, inputs({n, 2}), inputs({n, 1}, 200)};
}

Problem mlp(Parameters& p, int64_t n, int64_t w) {
  Dense a(p, 784, w), b(p, w, w / 2), c(p, w / 2, 10);
  auto loss = [=](const Tensor& x, const Tensor& y) {
    return cross_entropy(y, c(tf::nn::relu(b(tf::nn::relu(a(x))))));
  };
  return {loss, inputs({n, 784}), labels({n}, 10)};
}

Problem cnn(Parameters& p, int64_t n, int64_t w) {
  ConvPool a(p, 1, w), b(p, w, 2 * w);
  Dense head(p, 49 * 2 * w, 10);
  auto loss = [=](const Tensor& x, const Tensor& y) { return cross_entropy(y, head(tf::reshape(b(a(x)), {n, -1}))); };
  return {loss, inputs({n, 28, 28, 1}), labels({n}, 10)};
}

Problem lstm(Parameters& p, int64_t n, int64_t w) {
  Dense cell(p, 32 + w, 4 * w), head(p, w, 10);
  auto loss = [=](const Tensor& x, const Tensor& y) {
    Tensor h = tf::zeros({n, w}), c = h;
    for (const Tensor& xt : tf::unstack(x)) {
      auto g = tf::split(cell(tf::concat({xt, h}, 1)), 4, 1);
      c = tf::sigmoid(g[1]) * c + tf::sigmoid(g[0]) * tf::tanh(g[2]);
      h = tf::sigmoid(g[3]) * tf::tanh(c);
    }
    return cross_entropy(y, head(h));
  };
  return {loss, inputs({32, n, 32}), labels({n}, 10)};
}

struct Block {
  Norm norm1, norm2;
  Variable qkv;
  Dense out, up, down;
  Block(Parameters& p, int64_t w)
      : norm1(p, w), norm2(p, w), qkv(p.draw({w, 3 * w}, w)), out(p, w, w), up(p, w, 4 * w), down(p, 4 * w, w) {}
  Tensor operator()(Tensor h, int64_t n) const {
    auto heads = tf::unstack(tf::transpose(tf::reshape(tf::matmul(norm1(h), qkv), {n, 64, 3, 4, -1}), {2, 0, 3, 1, 4}));
    Tensor mixed = tf::nn::scaled_dot_product_attention(heads[0], heads[1], heads[2], {.causal = true});
    h += out(tf::reshape(tf::transpose(mixed, {0, 2, 1, 3}), h.shape()));
    return h + down(tf::nn::gelu(up(norm2(h))));
  }
};

Problem transformer(Parameters& p, int64_t n, int64_t w) {
  Variable tokens = p.draw({96, w}, w), positions = p.draw({64, w}, w);
  Block first(p, w), second(p, w);
  Norm norm(p, w);
  Dense head(p, w, 96);
  auto loss = [=](const Tensor& x, const Tensor& y) {
    Tensor h = tf::reshape(tf::gather(tokens, x) + positions, {-1, w});
    return cross_entropy(y, head(norm(second(first(h, n), n))));
  };
  return {loss, labels({n, 64}, 96, 100), labels({n * 64}, 96)};
}

Problem pinn(Parameters& p, int64_t n, int64_t w) {
  Dense a(p, 1, w), b(p, w, w), c(p, w, w), d(p, w, 1);
  auto loss = [=](const Tensor& x, const Tensor& /*unused*/) {
    tf::GradientTape outer, inner;
    outer.watch(x);
    inner.watch(x);
    Tensor u = d(tf::tanh(c(tf::tanh(b(tf::tanh(a(x)))))));
    Tensor ddu = outer.gradient(inner.gradient(u, x), x);
    return tf::reduce_mean(tf::square(ddu + u - tf::sin(3 * x)));
  };
  return {loss, inputs({n, 1}), inputs({n, 1})};
}

Tensor ops_step() {
  static const Tensor a = pattern({16}, 1), b = pattern({16}, 2) / 1000;
  Tensor y = a;
  for (int i = 0; i < 1000; ++i) y = y + b;
  return tf::reduce_sum(y);
}

Tensor tape_step() {
  static const Tensor x = tf::constant(0.5F), a = tf::constant(0.01F);
  tf::GradientTape tape;
  tape.watch(x);
  tape.watch(a);
  Tensor y = x;
  for (int i = 0; i < 250; ++i) y = y + tf::sin(y * y) * a;
  return tape.gradient(y, {x, a})[0].dense();
}

void report(const std::string& name, const std::function<Tensor(int)>& step) {
  float check = 0;
  for (int i = 0; i < 17; ++i) check = step(i).item<float>();
  std::vector<double> times;
  for (int i = 17; i < 17 + 101; ++i) {
    const auto start = std::chrono::steady_clock::now();
    static_cast<void>(step(i).item<float>());
    times.push_back(std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count());
  }
  std::sort(times.begin(), times.end());
  std::printf("{\"workload\": \"%s\", \"us_per_step\": %.1f, \"check\": %.6g}\n", name.c_str(), times[50], check);
}

struct Model {
  Problem (*build)(Parameters&, int64_t, int64_t);
  int64_t batch, width;
};

}  // namespace

int main(int argc, char** argv) {
  const std::map<std::string, Model> models = {{"tiny", {tiny, 32, 32}},  {"mlp", {mlp, 128, 256}},
                                               {"cnn", {cnn, 64, 16}},    {"lstm", {lstm, 32, 64}},
                                               {"pinn", {pinn, 256, 32}}, {"transformer", {transformer, 16, 64}}};
  if (argc != 4 && argc != 6) {
    std::fputs("usage: tapeflow WORKLOAD THREADS eager|traced [BATCH WIDTH]\n", stderr);
    return 2;
  }
  const std::string name = argv[1];
  tf::set_num_threads(std::stoi(argv[2]));
  if (name == "ops" || name == "tape") {
    report(name, [&](int) { return name == "ops" ? ops_step() : tape_step(); });
    return 0;
  }

  const Model& model = models.at(name);
  Parameters p;
  const Problem problem =
      argc == 6 ? model.build(p, std::stoi(argv[4]), std::stoi(argv[5])) : model.build(p, model.batch, model.width);
  tf::train::Adam adam({.learning_rate = 1e-3});
  auto eager = [&](const Tensor& x, const Tensor& y) {
    return adam.minimize([&] { return problem.loss(x, y); }, p.all);
  };
  auto traced = tf::function(eager);
  const bool trace = std::string(argv[3]) == "traced";
  report(name, [&](int i) {
    const Tensor &x = problem.xs[i % kBatches], &y = problem.ys[i % kBatches];
    return trace ? traced(x, y) : eager(x, y);
  });
}
