// An error names the user's source line, the layer and the graph node, in every way of running an op.
#include <algorithm>
#include <future>
#include <string>

#include "tapeflow/tapeflow.hpp"
#include "test/support/expect.hpp"

namespace {

namespace nn = tf::nn;
using tf::Tensor;
using tf::Tensors;

/// Records the source line on which `mark` is called. `mark` returns its argument, so it can wrap any expression.
class Line {
 public:
  template <class Value>
  const Value& mark(const Value& value, int line = __builtin_LINE()) {
    text_ = "location_test.cpp:" + std::to_string(line);
    return value;
  }
  const std::string& text() const { return text_; }

 private:
  std::string text_ = "never marked";
};

template <class Action>
std::string error_of(const Action& action) {
  try {
    action();
  } catch (const tf::Error& error) {
    return error.what();
  }
  return "no error";
}

/// The "file:line" that follows the last occurrence of `words` in a message, without the file's folders.
std::string line_after(const std::string& words, const std::string& message) {
  UNSCOPED_INFO(message);
  const size_t found = message.rfind(words);
  if (found == std::string::npos) return "none";
  const size_t begin = found + words.size();
  const std::string path = message.substr(begin, message.find_first_of(",)", begin) - begin);
  return path.substr(path.rfind('/') + 1);
}

bool mentions(const std::string& message, const std::string& words) {
  UNSCOPED_INFO(message);
  return message.find(words) != std::string::npos;
}

Tensor table() { return tf::ones({3, 2}); }

struct Block : nn::Module {
  nn::Embedding words{3, 2};
  void list_parts(nn::Parts& parts) const override { parts.add("words", words); }
  Tensor forward(const Tensor& ids) const override { return words(ids); }
};

struct Net : nn::Module {
  std::vector<Block> blocks{2};
  nn::LSTM lstm{2, 2};
  nn::MultiHeadAttention attention{2, 1};

  void list_parts(nn::Parts& parts) const override {
    parts.add("blocks", blocks);
    parts.add("lstm", lstm);
    parts.add("attention", attention);
  }
  Tensor forward(const Tensor& ids) const override {
    const Tensor first = blocks[0](ids * 0);
    return first + blocks[1](ids);
  }
};

}  // namespace

TEST_CASE("an eager error names the line of the op, and then its callers") {
  Line op;
  Line caller;
  const auto helper = [&](const Tensor& x) { return tf::matmul(op.mark(x), x); };
  const std::string message = error_of([&] {
    const Tensor x = table();
    return helper(caller.mark(x));
  });
  CHECK(message.starts_with("MatMul: "));
  CHECK(line_after("(at ", message) == op.text());
  CHECK(line_after("called from ", message) == caller.text());
}

TEST_CASE("the line is the user's when a standard algorithm or a header calls the library") {
  Line line;
  const Tensors tensors{table()};
  std::string message =
      error_of([&] { std::for_each(line.mark(tensors).begin(), tensors.end(), std::mem_fn(&Tensor::item<float>)); });
  CHECK(line_after("(at ", message) == line.text());
  message = error_of([&] { tf::function (&tf::linalg::cholesky)(line.mark(tensors)[0]); });
  CHECK(line_after("(at ", message) == line.text());
}

TEST_CASE("an error keeps its location when it is copied, reworded or handed to another thread") {
  Line line;
  auto work = std::async(std::launch::async, [&] { return line.mark(table()) + tf::ones({5}); });
  const std::string from_thread = error_of([&] { work.get(); });
  CHECK(line_after("(at ", from_thread) == line.text());
  try {
    tf::set_num_threads(line.mark(-1));
    FAIL("no error");
  } catch (const tf::Error& error) {
    CHECK(!mentions(error.message(), ".cpp"));
    CHECK(line_after("(at ", tf::Error(error).what()) == line.text());
    const std::string reworded = tf::Error("no threads", error).what();
    CHECK(reworded.starts_with("no threads (at "));
    CHECK(line_after("(at ", reworded) == line.text());
  }
}

TEST_CASE("an error from a plan names the line of the node, and the call that failed") {
  Line op;
  Line call;
  const auto traced = tf::function([&](const Tensor& a, const Tensor& b) {
    const Tensor sum = a + b;
    const Tensor quotient = tf::floordiv(op.mark(sum), b);
    return tf::exp(tf::cast(quotient * 2, tf::float32)) + 1;
  });
  const Tensor one = tf::constant(1);
  traced(one, one);
  const std::string message = error_of([&] {
    const Tensor zero = tf::constant(0);
    return traced(one, call.mark(zero));
  });
  CHECK(mentions(message, "in the node FloorDiv"));
  CHECK(line_after(", at ", message) == op.text());
  CHECK(line_after("called from ", message) == call.text());
}

TEST_CASE("the line is found through inner functions, branches and loops") {
  Line op;
  const auto pick = [&](const Tensor& index) { return tf::gather(table(), op.mark(index)); };
  const auto inner = tf::function(pick);
  const auto branch = [&](const Tensor& index) {
    return tf::cond(
        index > 0, [&] { return inner(index); }, [] { return tf::zeros({2}); });
  };
  const auto loop = [&](const Tensor& index) {
    const auto body = [&](const Tensors& state) { return Tensors{state[0] + 1, branch(state[0])}; };
    const auto condition = [&](const Tensors& state) { return state[0] < index; };
    return tf::while_loop(condition, body, {index * 0, tf::zeros({2})})[1];
  };
  const auto recomputed = [&](const Tensor& index) { return tf::recompute_grad(pick)(index); };
  const auto nested = [&](const Tensor& index) { return inner(index) * 2; };
  const std::vector<std::function<Tensor(const Tensor&)>> forms{nested, branch, loop, recomputed};
  for (const auto& form : forms) {
    const auto traced = tf::function(form);
    CHECK(line_after(", at ", error_of([&] { traced(tf::constant(7)); })) == op.text());
    const auto op_by_op = tf::check_numerics();
    CHECK(line_after(", at ", error_of([&] { traced(tf::constant(7)); })) == op.text());
  }
}

TEST_CASE("an error from a Session names the line of the node") {
  Line op;
  const tf::Graph graph;
  Tensor x;
  Tensor y;
  {
    const auto building = graph.as_default();
    x = tf::placeholder(tf::float32, {-1});
    y = op.mark(x) + tf::ones({2});
  }
  CHECK(line_after(", at ", error_of([&] { tf::Session(graph).run(y, {{x, tf::ones({3})}}); })) == op.text());
}

TEST_CASE("an error in a backward pass names the forward line") {
  Line op;
  const auto root = [&](const Tensor& x) {
    const Tensor checked = tf::check_numerics(op.mark(x), "x");
    return tf::sqrt(checked);
  };
  const auto in_branch = [&](const Tensor& x) {
    return tf::cond(
        x < 1, [&] { return root(x); }, [&] { return x; });
  };
  const Tensor zero = tf::constant(0.0);
  const auto forward_line = [&](const auto& slope) {
    return line_after("in the gradient of ", error_of([&] { slope(zero); }));
  };
  const auto traced_root = tf::function(root);
  traced_root(zero);
  CHECK(forward_line(tf::function(tf::grad(root))) == op.text());
  CHECK(forward_line(tf::function(tf::grad(in_branch))) == op.text());
  CHECK(forward_line(tf::grad([&](const Tensor& x) { return traced_root(x); })) == op.text());
  CHECK(forward_line(tf::function([&](const Tensor& x) { return tf::gradients({root(x)}, {x})[0].dense(); })) ==
        op.text());
}

TEST_CASE("check_numerics names the forward line of an eager gradient") {
  Line op;
  const auto checking = tf::check_numerics();
  const auto slope = tf::grad([&](const Tensor& x) {
    const Tensor root = tf::sqrt(op.mark(x));
    return root * 2;
  });
  const std::string message = error_of([&] { slope(tf::constant(0.0)); });
  CHECK(line_after("in the gradient of ", message) == op.text());
}

TEST_CASE("an error names the layer's path eagerly, while tracing and from a plan") {
  const Net net;
  const auto traced = tf::function([&](const Tensor& ids) { return net(ids); });
  const std::string path = "in the layer blocks/1/words of Net";
  CHECK(mentions(error_of([&] { net(tf::constant({7})); }), path));
  traced(tf::constant({1}));
  CHECK(mentions(error_of([&] { traced(tf::constant({7})); }), path));
  CHECK(mentions(error_of([&] { traced(tf::constant({1.0F})); }), "in the layer blocks/0/words of Net"));
  CHECK(!mentions(error_of([&] { net(tf::constant({1})) + tf::ones({5}); }), "in the layer"));
}

TEST_CASE("a layer that is not reached through forward has its path once the model has been listed") {
  const Net net;
  net.trainable_variables();
  const Tensor x = tf::ones({1, 1, 5});
  CHECK(mentions(error_of([&] { net.lstm.run(x); }), "in the layer lstm of Net"));
  CHECK(mentions(error_of([&] { net.attention.attend(x, x, x); }), "in the layer attention of Net"));
  CHECK(mentions(error_of([&] { net.blocks[1](x); }), "in the layer blocks/1/words of Net"));
}

TEST_CASE("the path follows layers that are added or moved") {
  nn::Sequential head{nn::Dense(2, 2)};
  head(table());
  head.add(nn::Dense(5, 1));
  CHECK(mentions(error_of([&] { head(table()); }), "in the layer 1 of Sequential"));
  const nn::Sequential model{nn::ReLU(), nn::Tanh(), std::move(head)};
  CHECK(mentions(error_of([&] { model(table()); }), "in the layer 2/1 of Sequential"));
}

TEST_CASE("an error in a step that is sliced along the batch names no layer from another op") {
  const nn::Sequential model{nn::Dense(256, 256), nn::Tanh(), nn::Dense(256, 256)};
  Line line;
  const auto loss = tf::function([&](const Tensor& x, const Tensor& labels) {
    const Tensor logits = model(x);
    return line.mark(nn::sparse_softmax_cross_entropy_with_logits(labels, logits));
  });
  const std::string message = error_of([&] { loss(tf::ones({256, 256}), tf::fill({256}, -1)); });
  CHECK(mentions(message, line.text()));
  CHECK(!mentions(message, "in the layer"));
}

TEST_CASE("a traced function that two layers share names the one that called it") {
  const auto shared = tf::function([](const Tensor& index) { return tf::gather(table(), index); });
  const auto call = [&](const Tensor& index) { return tf::cast(tf::reduce_sum(shared(index)), tf::int32) * 9; };
  const nn::Sequential model{nn::Lambda(call), nn::Lambda(call)};
  const auto traced = tf::function([&](const Tensor& index) { return model(index); });
  CHECK(mentions(error_of([&] { model(tf::constant(0)); }), "in the layer 1 of"));
  CHECK(mentions(error_of([&] { traced(tf::constant(0)); }), "in the layer 1 of"));
}
