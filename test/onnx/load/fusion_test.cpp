// The layers that exporters write out. Each is compared with the same nodes run one by one.
#include <numbers>

#include "test/onnx/load/layer_checks.hpp"

namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

using Name = std::string;
using Counts = std::map<std::string, int64_t>;

// A graph whose functions give the names of new values. Its last node gives its output.
class Layer {
 public:
  Name input(const tf::Tensor& tensor) {
    inputs_.push_back(tensor);
    graph_.input(next_name(), tensor.dtype(), Ints(tensor.rank(), -1));
    return last_name();
  }
  Name constant(const tf::Tensor& tensor) {
    graph_.constant(next_name(), tensor);
    return last_name();
  }
  Name number(double value) { return constant(tf::constant(value)); }
  Name operator()(const std::string& op, const Names& inputs, const Settings& settings = {}) {
    graph_.node(op, inputs, {next_name()}, settings);
    results_.push_back(last_name());
    return last_name();
  }

  tf::io::OnnxModel fused() const { return GraphFile(graph_).output(results_.back()).load(kOpset); }

  // Checks the values and the gradients against those of a model in which every value is an output, so that nothing can
  // be fused. Gives the ops of the fused one.
  Counts compare() const {
    GraphFile open = graph_;
    for (auto result = results_.rbegin(); result != results_.rend(); ++result) open.output(*result);
    const tf::io::OnnxModel unfused = open.load(kOpset);
    const tf::io::OnnxModel model = fused();
    expect_close(run_in_all_modes(model, inputs_)[0], unfused.run(inputs_)[0]);
    if (tf::reduce_all(tf::is_finite(model.run(inputs_)[0])).item<bool>()) {
      for (size_t i = 0; i < inputs_.size(); ++i) {
        if (!is_floating(inputs_[i].dtype())) continue;
        // Behind a guard, the separate nodes still have gradients of NaN, and the fused ones must not.
        const tf::Tensor got = slope(model, i);
        const tf::Tensor wanted = slope(unfused, i);
        CHECK(tf::reduce_all(tf::is_finite(got)).item<bool>());
        expect_close(got, tf::where(tf::is_nan(wanted), got, wanted));
      }
    }
    return model.op_counts();
  }

  // How many ops whose types start so the fused model runs. It shows whether a fused node fell back on its parts.
  int count_traced(std::string_view type, bool knows_batch = true) const {
    const tf::io::OnnxModel model = fused();
    const tf::Graph graph;
    const tf::ScopeGuard building = graph.as_default();
    tf::Tensors placeholders;
    for (const tf::Tensor& input : inputs_) {
      tf::Shape shape = input.shape();
      if (!knows_batch && placeholders.empty()) shape.set(0, -1);
      placeholders.push_back(tf::placeholder(input.dtype(), shape));
    }
    model.run(placeholders);
    int count = 0;
    for (const tf::Operation& operation : graph.operations()) count += operation.type().starts_with(type) ? 1 : 0;
    return count;
  }

 private:
  static constexpr int kOpset = 17;

  Name next_name() {
    ++num_names_;
    return last_name();
  }
  Name last_name() const { return "value" + std::to_string(num_names_); }

  tf::Tensor slope(const tf::io::OnnxModel& model, size_t input) const {
    return tf::grad([&](const tf::Tensor& changed) {
      tf::Tensors all = inputs_;
      all[input] = changed;
      return tf::sin(model.run(all)[0]);
    })(inputs_[input]);
  }

  GraphFile graph_;
  tf::Tensors inputs_;
  Names results_;
  int num_names_ = 0;
};

Name root_mean_square(Layer& g, const Name& x, int64_t axis) {
  const Name mean = g("ReduceMean", {g("Pow", {x, g.number(2)})}, {{"axes", Ints{axis}}});
  return g("Sqrt", {g("Add", {mean, g.number(0.125)})});
}

Name standardized(Layer& g, const Name& x, int64_t axis, int64_t axis_of_variance) {
  const Name centred = g("Sub", {x, g("ReduceMean", {x}, {{"axes", Ints{axis}}})});
  return g("Div", {centred, root_mean_square(g, centred, axis_of_variance)});
}

// The image [2, 4, 3, 2], stored channels-last.
Name image(Layer& g) { return g("Transpose", {g.input(waves({2, 3, 2, 4}))}, {{"perm", Ints{0, 3, 1, 2}}}); }

Name by_groups(Layer& g, const Name& x, int64_t groups, double inner_scale = 1) {
  const Name grouped = g("Reshape", {x, g.constant(tf::constant(Ints{0, groups, -1}))});
  return g("InstanceNormalization",
           {grouped, g.constant(tf::fill({groups}, inner_scale)), g.constant(tf::fill({groups}, 0.0))});
}

// [2, 2, 3, 4]
Name scores_of(Layer& g, const tf::Shape& keys = {2, 2, 5, 4}) {
  const Name query = g.input(waves({2, 2, 3, 5}));
  return g("MatMul", {query, g.input(waves(keys, 1))});
}

void weigh_values(Layer& g, const Name& weights) { g("MatMul", {weights, g.input(waves({2, 2, 4, 3}, 2))}); }

// The second query sees no key.
tf::Tensor visible() { return tf::constant({{1, 0, 1, 0}, {0, 0, 0, 0}, {1, 1, 1, 1}}) == 1; }

void expect_fused_attention(const Layer& layer) {
  CHECK(layer.compare() == Counts{{"Attention", 1}});
  CHECK(layer.count_traced("Attention") == 1);
  CHECK(layer.count_traced("Attention", /*knows_batch=*/false) == 1);
}

}  // namespace

TEST_CASE("GELU is fused in both forms, but not with other constants") {
  for (const double root : {std::numbers::sqrt2, 1.4}) {
    Layer g;
    const Name x = g.input(3 * waves({2, 3}));
    const Name sum = g("Add", {g("Erf", {g("Div", {x, g.number(root)})}), g.number(1)});
    g("Mul", {g("Mul", {x, sum}), g.number(0.5)});
    CHECK((g.compare() == Counts{{"Gelu", 1}}) == (root != 1.4));
  }
  for (const double cubic : {0.044715, 0.045}) {
    Layer g;
    const Name x = g.input(3 * waves({2, 3}));
    const Name inner = g("Add", {x, g("Mul", {g("Pow", {x, g.number(3)}), g.number(cubic)})});
    const Name sum = g("Add", {g("Tanh", {g("Mul", {inner, g.number(0.7978845834732056)})}), g.number(1)});
    g("Mul", {g("Mul", {x, g.number(0.5)}), sum});
    CHECK((g.compare() == Counts{{"Gelu", 1}}) == (cubic != 0.045));
  }
}

TEST_CASE("a fused layer falls back on its nodes if their constants add axes") {
  Layer g;
  const Name x = g.input(waves({3}));
  const Name sum =
      g("Add", {g("Erf", {g("Div", {x, g.number(std::numbers::sqrt2)})}), g.constant(tf::ones({1, 1}, tf::float64))});
  g("Mul", {g("Mul", {x, sum}), g.number(0.5)});
  CHECK(g.compare() == Counts{{"Gelu", 1}});
  CHECK(g.count_traced("Erf") == 1);
}

TEST_CASE("layer normalisation is fused with whatever scale and offset follow it") {
  for (const tf::Shape& shape : tf::Shapes{{4}, {1, 4}, {}, {3, 1}, {2, 3, 4}, {5, 1, 1, 4}}) {
    Layer g;
    const Name scaled = g("Mul", {standardized(g, g.input(waves({2, 3, 4})), -1, -1), g.input(waves(shape, 1))});
    g("Add", {g.input(waves({4}, 2)), scaled});
    CHECK(g.compare() == Counts{{"LayerNormalization", 1}});
    CHECK(g.count_traced("LayerNorm") == 1);
  }
}

TEST_CASE("layer normalisation of channels leaves an image channels-last") {
  Layer g;
  const Name scaled = g("Mul", {standardized(g, image(g), 1, 1), g.input(waves({4, 1, 1}, 1))});
  g("Transpose", {g("Add", {scaled, g.input(waves({4, 1, 1}, 2))})}, {{"perm", Ints{0, 2, 3, 1}}});
  CHECK(g.compare() == Counts{{"LayerNormalization", 1}, {"Transpose", 2}});
  CHECK(g.count_traced("Transpose") == 0);
}

TEST_CASE("near misses of layer normalisation keep their meaning") {
  Layer g;
  const Name x = g.input(waves({2, 3, 4}));
  SECTION("the moments have different axes") {
    standardized(g, x, -1, 1);
    CHECK(!g.compare().contains("LayerNormalization"));
  }
  SECTION("the result is its own scale") {
    const Name y = standardized(g, x, -1, -1);
    g("Mul", {y, y});
    CHECK(g.compare() == Counts{{"LayerNormalization", 1}, {"Mul", 1}});
  }
  SECTION("the deviation is used again") {
    const Name centred = g("Sub", {x, g("ReduceMean", {x}, {{"axes", Ints{-1}}})});
    const Name deviation = root_mean_square(g, centred, -1);
    g("Sub", {g("Div", {centred, deviation}), deviation});
    CHECK(g.compare().contains("Sqrt"));
  }
}

TEST_CASE("RMS normalisation is fused however it divides") {
  Layer g;
  const Name x = g.input(waves({2, 3, 4}));
  const Name root = root_mean_square(g, x, -1);
  Name y;
  SECTION("by Div") { y = g("Div", {x, root}); }
  SECTION("by Reciprocal") { y = g("Mul", {g("Reciprocal", {root}), x}); }
  SECTION("as Llama does") { y = g("Cast", {g("Mul", {x, g("Div", {g.number(1), root})})}, {{"to", 11}}); }
  g("Mul", {g.input(waves({4}, 1)), y});
  CHECK(g.compare() == Counts{{"RMSNormalization", 1}});
  CHECK(g.count_traced("Rsqrt") == 1);
}

TEST_CASE("near misses of RMS normalisation keep their meaning") {
  Layer g;
  const Name x = g.input(waves({2, 4}));
  const Name root = root_mean_square(g, x, -1);
  SECTION("another numerator") { g("Div", {g("Sin", {x}), root}); }
  SECTION("no reciprocal") { g("Mul", {x, g("Div", {g.number(2), root})}); }
  SECTION("a cast that rounds") { g("Mul", {g("Cast", {g("Div", {x, root})}, {{"to", 1}}), g.input(tf::ones({4}))}); }
  g.compare();
  CHECK(g.count_traced("Rsqrt") == 0);
}

TEST_CASE("PyTorch's group normalisation leaves an image channels-last") {
  Layer g;
  const Name x = image(g);
  const Name grouped = by_groups(g, x, 2);
  Name y;
  bool knows_batch = true;
  SECTION("back to a constant shape") { y = g("Reshape", {grouped, g.constant(tf::constant(Ints{2, 4, 3, 2}))}); }
  SECTION("back to the input's shape") {
    y = g("Reshape", {grouped, g("Shape", {x})});
    knows_batch = false;
  }
  const Name scaled = g("Mul", {y, g.input(waves({4, 1, 1}, 1))});
  const tf::Shape offset = GENERATE(tf::Shape{4, 1, 1}, tf::Shape{2});
  g("Transpose", {g("Add", {scaled, g.input(waves(offset, 2))})}, {{"perm", Ints{0, 2, 3, 1}}});
  Counts counts = g.compare();
  counts.erase("Shape");
  CHECK(counts == Counts{{"GroupNormalization", 1}, {"Transpose", 2}});
  CHECK(g.count_traced("Transpose", knows_batch) == 0);
}

TEST_CASE("near misses of group normalisation keep their meaning") {
  Layer g;
  const Name x = image(g);
  SECTION("groups that cut channels") { g("Reshape", {by_groups(g, x, 3), g("Shape", {x})}); }
  SECTION("a scale inside") { g("Reshape", {by_groups(g, x, 2, 0.5), g("Shape", {x})}); }
  SECTION("another shape afterwards") {
    g("Reshape", {by_groups(g, x, 2), g.constant(tf::constant(Ints{2, 4, 2, 3}))});
  }
  SECTION("no shape afterwards") { by_groups(g, x, 4); }
  g.compare();
  CHECK(g.count_traced("Transpose") > 0);
}

TEST_CASE("attention is fused wherever it is scaled") {
  Layer g;
  Name weights;
  SECTION("nowhere") { weights = g("Softmax", {scores_of(g)}); }
  SECTION("by a constant") { weights = g("Softmax", {g("Div", {scores_of(g), g.number(3)})}); }
  SECTION("by a number that is computed") {
    weights = g("Softmax", {g("Div", {scores_of(g), g.input(tf::constant(-3.0))})});
  }
  SECTION("before the product") {
    const Name query = g("Mul", {g.input(waves({2, 2, 3, 5})), g.number(0.6)});
    weights = g("Softmax", {g("MatMul", {query, g("Mul", {g.input(waves({2, 2, 5, 4}, 1)), g.number(0.6)})})});
  }
  SECTION("with casts that change nothing") { weights = g("Cast", {g("Softmax", {scores_of(g)})}, {{"to", 11}}); }
  weigh_values(g, weights);
  expect_fused_attention(g);
}

TEST_CASE("fused attention treats a query that sees no key as its nodes do") {
  const double fill = GENERATE(-kInfinity, -1e9, std::numeric_limits<double>::lowest());
  const int masking = GENERATE(0, 1, 2);
  const bool is_guarded = GENERATE(false, true);
  CAPTURE(fill, masking, is_guarded);
  Layer g;
  Name scores = g("Mul", {scores_of(g), g.number(0.5)});
  if (masking == 0) scores = g("Add", {g.constant(tf::where(visible(), waves({3, 4}), fill)), scores});
  if (masking == 1) scores = g("Where", {g.input(visible()), scores, g.number(fill)});
  if (masking == 2) scores = g("Where", {g.constant(~visible()), g.number(fill), scores});
  Name weights = g("Softmax", {scores});
  if (is_guarded) weights = g("Where", {g("IsNaN", {weights}), g.number(0), weights});
  weigh_values(g, weights);
  expect_fused_attention(g);
}

TEST_CASE("near misses of attention keep their meaning") {
  Layer g;
  Name weights;
  SECTION("a softmax along another axis") { weights = g("Softmax", {scores_of(g)}, {{"axis", 2}}); }
  SECTION("keys that broadcast") { weights = g("Softmax", {scores_of(g, {1, 2, 5, 4})}); }
  SECTION("a bias that adds an axis") {
    weights = g("Softmax", {g("Add", {scores_of(g), g.input(waves({2, 1, 1, 1, 4}))})});
  }
  SECTION("a factor for each key") { weights = g("Softmax", {g("Mul", {scores_of(g), g.input(waves({4}))})}); }
  SECTION("a fill that does not hide") {
    weights = g("Softmax", {g("Where", {g.input(visible()), scores_of(g), g.number(-1)})});
  }
  SECTION("scores that are their own bias") {
    const Name scores = scores_of(g);
    weights = g("Softmax", {g("Add", {scores, scores})});
  }
  SECTION("a guard that gives ones") {
    weights = g("Softmax", {g("Where", {g.input(visible()), scores_of(g), g.number(-kInfinity)})});
    weights = g("Where", {g("IsNaN", {weights}), g.number(1), weights});
  }
  weigh_values(g, weights);
  g.compare();
  CHECK(g.count_traced("Attention") == 0);
}
