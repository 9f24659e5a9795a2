// The workloads of the comparison in libtorch, with its fused Adam, attention and layer norm.
// Usage: libtorch WORKLOAD THREADS [BATCH WIDTH]
#include <torch/torch.h>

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

using torch::Tensor;
using Dims = std::vector<int64_t>;
using Loss = std::function<Tensor(int batch_index)>;
constexpr int kBatches = 8;

Tensor pattern(const Dims& shape, uint32_t salt) {
  Tensor out = torch::empty(shape);
  float* data = out.data_ptr<float>();
  for (int64_t i = 0; i < out.numel(); ++i) {
    uint32_t x = static_cast<uint32_t>(i) + salt * 1000003U;
    x = (x ^ (x >> 16)) * 0x7feb352dU;
    x = (x ^ (x >> 15)) * 0x846ca68bU;
    data[i] = static_cast<float>((x ^ (x >> 16)) >> 8) / 8388608.0F - 1.0F;
  }
  return out;
}

std::vector<Tensor> inputs(const Dims& shape, uint32_t salt = 100) {
  std::vector<Tensor> out;
  for (int b = 0; b < kBatches; ++b) out.push_back(pattern(shape, salt + b));
  return out;
}

std::vector<Tensor> labels(const Dims& shape, int classes, uint32_t salt = 200) {
  std::vector<Tensor> out = inputs(shape, salt);
  for (Tensor& t : out) t = ((t.to(torch::kDouble) + 1) / 2 * classes).to(torch::kLong);
  return out;
}

struct Parameters {
  std::vector<Tensor> all;
  uint32_t salt = 0;

  Tensor keep(Tensor t) { return all.emplace_back(t.requires_grad_()); }
  Tensor draw(const Dims& shape, int64_t fan_in) { return pattern(shape, ++salt) * std::sqrt(3.0 / fan_in); }
  Tensor matrix(int64_t in, int64_t out) { return keep(draw({in, out}, in)); }
  Tensor filter(int64_t in, int64_t out) {
    return keep(draw({3, 3, in, out}, 9 * in).permute({3, 2, 0, 1}).contiguous(at::MemoryFormat::ChannelsLast));
  }
  Tensor zeros(int64_t n) { return keep(torch::zeros({n})); }
  Tensor ones(int64_t n) { return keep(torch::ones({n})); }
};

struct Dense {
  Tensor w, b;
  Dense(Parameters& p, int64_t in, int64_t out) : w(p.matrix(in, out)), b(p.zeros(out)) {}
  Tensor operator()(const Tensor& x) const { return torch::addmm(b, x, w); }
};

struct Norm {
  Tensor gain, bias;
  Norm(Parameters& p, int64_t n) : gain(p.ones(n)), bias(p.zeros(n)) {}
  Tensor operator()(const Tensor& x) const { return torch::layer_norm(x, {x.size(-1)}, gain, bias, 1e-5); }
};

Loss tiny(Parameters& p, int64_t n, int64_t w) {
  Dense a(p, 2, w), b(p, w, w), c(p, w, 1);
  return [=, x = inputs({n, 2}), y = inputs({n, 1}, 200)](int i) {
    return torch::mse_loss(c(b(a(x[i]).tanh()).tanh()), y[i]);
  };
}

Loss mlp(Parameters& p, int64_t n, int64_t w) {
  Dense a(p, 784, w), b(p, w, w / 2), c(p, w / 2, 10);
  return [=, x = inputs({n, 784}), y = labels({n}, 10)](int i) {
    return torch::cross_entropy_loss(c(b(a(x[i]).relu_()).relu_()), y[i]);
  };
}

Loss cnn(Parameters& p, int64_t n, int64_t w) {
  Tensor f1 = p.filter(1, w), b1 = p.zeros(w), f2 = p.filter(w, 2 * w), b2 = p.zeros(2 * w);
  Dense head(p, 49 * 2 * w, 10);
  return [=, x = inputs({n, 28, 28, 1}), y = labels({n}, 10)](int i) {
    Tensor h = torch::max_pool2d(torch::conv2d(x[i].permute({0, 3, 1, 2}), f1, b1, 1, 1).relu_(), 2);
    h = torch::max_pool2d(torch::conv2d(h, f2, b2, 1, 1).relu_(), 2);
    return torch::cross_entropy_loss(head(h.permute({0, 2, 3, 1}).reshape({n, -1})), y[i]);
  };
}

Loss lstm(Parameters& p, int64_t n, int64_t w) {
  Dense cell(p, 32 + w, 4 * w), head(p, w, 10);
  return [=, x = inputs({32, n, 32}), y = labels({n}, 10)](int i) {
    Tensor h = torch::zeros({n, w}), c = h;
    for (const Tensor& xt : x[i].unbind()) {
      auto g = cell(torch::cat({xt, h}, 1)).chunk(4, 1);
      c = g[1].sigmoid() * c + g[0].sigmoid() * g[2].tanh();
      h = g[3].sigmoid() * c.tanh();
    }
    return torch::cross_entropy_loss(head(h), y[i]);
  };
}

struct Block {
  Norm norm1, norm2;
  Tensor qkv;
  Dense out, up, down;
  Block(Parameters& p, int64_t w)
      : norm1(p, w), norm2(p, w), qkv(p.matrix(w, 3 * w)), out(p, w, w), up(p, w, 4 * w), down(p, 4 * w, w) {}
  Tensor operator()(Tensor h, int64_t n) const {
    auto heads = norm1(h).mm(qkv).view({n, 64, 3, 4, -1}).permute({2, 0, 3, 1, 4}).unbind();
    Tensor mixed = torch::scaled_dot_product_attention(heads[0], heads[1], heads[2], {}, 0.0, true);
    h = h + out(mixed.transpose(1, 2).reshape(h.sizes()));
    return h + down(torch::gelu(up(norm2(h))));
  }
};

Loss transformer(Parameters& p, int64_t n, int64_t w) {
  Tensor tokens = p.keep(p.draw({96, w}, w)), positions = p.keep(p.draw({64, w}, w));
  Block first(p, w), second(p, w);
  Norm norm(p, w);
  Dense head(p, w, 96);
  return [=, x = labels({n, 64}, 96, 100), y = labels({n * 64}, 96)](int i) {
    Tensor h = (torch::embedding(tokens, x[i]) + positions).view({-1, w});
    return torch::cross_entropy_loss(head(norm(second(first(h, n), n))), y[i]);
  };
}

Loss pinn(Parameters& p, int64_t n, int64_t w) {
  Dense a(p, 1, w), b(p, w, w), c(p, w, w), d(p, w, 1);
  return [=, points = inputs({n, 1})](int i) {
    Tensor x = points[i].detach().requires_grad_();
    Tensor u = d(c(b(a(x).tanh()).tanh()).tanh());
    Tensor du = torch::autograd::grad({u.sum()}, {x}, {}, true, true)[0];
    Tensor ddu = torch::autograd::grad({du.sum()}, {x}, {}, true, true)[0];
    return (ddu + u - (3 * points[i]).sin()).square().mean();
  };
}

std::function<Tensor()> adam_step(std::vector<Tensor> weights, Loss loss_of) {
  std::vector<Tensor> m, v;
  for (const Tensor& w : weights) m.push_back(torch::zeros_like(w)), v.push_back(torch::zeros_like(w));
  const std::vector<Tensor> counts(weights.size(), torch::zeros({}));
  return [=, step = 0]() mutable {
    Tensor loss = loss_of(step++ % kBatches);
    std::vector<Tensor> grads = torch::autograd::grad({loss}, weights);
    const torch::NoGradGuard no_grad;
    for (size_t i = 0; i < grads.size(); ++i) {
      if (grads[i].strides() != weights[i].strides()) grads[i] = torch::empty_like(weights[i]).copy_(grads[i]);
    }
    *counts[0].data_ptr<float>() = static_cast<float>(step);
    const double epsilon = 1e-8 / std::sqrt(1 - std::pow(0.999, step));  // Makes this TensorFlow's Adam.
    at::_fused_adam_(weights, grads, m, v, {}, counts, 1e-3, 0.9, 0.999, 0.0, epsilon, false, false);
    return loss.detach();
  };
}

Tensor ops_step() {
  static const Tensor a = pattern({16}, 1), b = pattern({16}, 2) / 1000;
  const c10::InferenceMode no_autograd;
  Tensor y = a;
  for (int i = 0; i < 1000; ++i) y = y + b;
  return y.sum();
}

Tensor tape_step() {
  static const Tensor x = torch::full({}, 0.5).requires_grad_(), a = torch::full({}, 0.01).requires_grad_();
  Tensor y = x;
  for (int i = 0; i < 250; ++i) y = y + (y * y).sin() * a;
  return torch::autograd::grad({y}, {x, a})[0];
}

struct Model {
  Loss (*build)(Parameters&, int64_t, int64_t);
  int64_t batch, width;
};

}  // namespace

int main(int argc, char** argv) {
  const std::map<std::string, Model> models = {{"tiny", {tiny, 32, 32}},  {"mlp", {mlp, 128, 256}},
                                               {"cnn", {cnn, 64, 16}},    {"lstm", {lstm, 32, 64}},
                                               {"pinn", {pinn, 256, 32}}, {"transformer", {transformer, 16, 64}}};
  if (argc != 3 && argc != 5) {
    std::fputs("usage: libtorch WORKLOAD THREADS [BATCH WIDTH]\n", stderr);
    return 2;
  }
  const std::string name = argv[1];
  torch::set_num_threads(std::stoi(argv[2]));

  std::function<Tensor()> step = name == "ops" ? ops_step : tape_step;
  if (name != "ops" && name != "tape") {
    const Model& model = models.at(name);
    Parameters p;
    Loss loss =
        argc == 5 ? model.build(p, std::stoi(argv[3]), std::stoi(argv[4])) : model.build(p, model.batch, model.width);
    step = adam_step(p.all, loss);
  }

  float check = 0;
  for (int i = 0; i < 17; ++i) check = step().item<float>();
  std::vector<double> times;
  for (int i = 0; i < 101; ++i) {
    const auto start = std::chrono::steady_clock::now();
    step().item<float>();
    times.push_back(std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count());
  }
  std::sort(times.begin(), times.end());
  std::printf("{\"workload\": \"%s\", \"us_per_step\": %.1f, \"check\": %.6g}\n", name.c_str(), times[50], check);
}
