// A script with mistakes, for command_test.py. It prints each error, whose first line number must be the marked one.
#include <future>
#include <iostream>
#include <tapeflow/tapeflow.hpp>

namespace tf = tapeflow;
namespace nn = tf::nn;
using tf::Tensor;

namespace {

template <class Mistake>
void report(const char* name, const Mistake& mistake) {
  try {
    mistake();
  } catch (const tf::Error& error) {
    std::cout << name << " | " << error.what() << '\n';
  }
}

[[gnu::noinline]] void ends_in_a_call() {
  tf::set_num_threads(-1);  // Fails: tail call
}

[[gnu::noinline]] void ends_in_the_same_call() {
  tf::set_num_threads(-1);  // Fails: identical function
}

struct Forgetful : nn::Module {
  Forgetful() {
    layers.emplace_back(2, 2);  // Fails: unlisted member
  }
  std::vector<nn::Dense> layers;
};

struct Student : nn::Module {
  const nn::Module* teacher = nullptr;
  Tensor forward(const Tensor& x) const override {
    return (*teacher)(x);  // Fails: borrowed layer
  }
};

}  // namespace

int main() {
  const Tensor x = tf::ones({2, 3});
  const Tensor far = tf::constant(7);
  report("operator", [&] {
    return x + tf::ones({4});  // Fails: operator
  });
  report("tail call", ends_in_a_call);
  report("identical function", ends_in_the_same_call);
  report("template", [&] {
    return x.item<float>();  // Fails: template
  });
  report("layer", [&] {
    const nn::Sequential model{nn::Dense(3, 4), nn::Dense(5, 1)};
    return model(x);  // Fails: layer
  });
  report("thread", [&] {
    const auto work = [&] {
      return tf::matmul(x, x);  // Fails: thread
    };
    return std::async(std::launch::async, work).get();
  });
  report("plan", [&] {
    const auto traced = tf::function([&](const Tensor& index) {
      const Tensor scaled = tf::exp(x) * 2;
      const Tensor row = tf::gather(scaled, index);  // Fails: plan
      return tf::tanh(row) + 1;
    });
    traced(tf::constant(0));
    return traced(far);
  });
  report("gradient", [&] {
    const auto checking = tf::check_numerics();
    const auto slope = tf::grad([](const Tensor& at) {
      const Tensor root = tf::sqrt(at);  // Fails: gradient
      return root * 2;
    });
    return slope(tf::constant(0.0));
  });
  report("unlisted member", [] { return Forgetful().variables(); });
  report("borrowed layer", [&] {
    Student student;
    const nn::Dense teacher(5, 1);
    student.teacher = &teacher;
    return student(x);
  });
}
