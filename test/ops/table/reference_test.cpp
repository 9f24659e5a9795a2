// Our ops against TensorFlow's results. Run one op's cases with: test_ops "[reference]" -c MatMul
#include <fstream>
#include <map>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/autodiff/tape.hpp"
#include "tapeflow/extend/registry.hpp"
#include "tapeflow/graph/function.hpp"
#include "tapeflow/reduction.hpp"
#include "test/support/expect.hpp"
#include "test/support/json_tensor.hpp"

namespace {

using Json = nlohmann::json;

const std::map<std::string, std::vector<Json>>& cases_by_op() {
  static const auto cases = [] {
    std::map<std::string, std::vector<Json>> read;
    for (const std::string family : {"unary", "binary", "reduce", "array", "linalg", "nn"}) {
      std::ifstream file("test/fixtures/reference/ops/" + family + ".jsonl");
      for (std::string line; std::getline(file, line);) {
        Json parsed = Json::parse(line);
        read[parsed["op"].get<std::string>()].push_back(std::move(parsed));
      }
    }
    return read;
  }();
  return cases;
}

tf::Tensors tensors_from_json(const Json& list) {
  tf::Tensors tensors;
  for (const Json& item : list) tensors.push_back(tensor_from_json(item));
  return tensors;
}

// The gradients of the results that have a weight, which serves as their upstream gradient.
tf::Tensors weighted_gradients(tf::GradientTape& tape, const tf::Tensors& results, const tf::Tensors& weights,
                               const tf::Tensors& inputs) {
  tf::Tensors targets;
  tf::Tensors seeds;
  for (size_t i = 0; i < weights.size(); ++i) {
    if (!weights[i].defined()) continue;
    targets.push_back(results[i]);
    seeds.push_back(weights[i]);
  }
  tf::Tensors gradients;
  for (const tf::Gradient& gradient : tape.gradient(targets, inputs, {seeds, tf::Unconnected::zero})) {
    gradients.push_back(gradient.dense());
  }
  return gradients;
}

// One line of the reference data: a call, and what TensorFlow gave for it.
struct Case {
  explicit Case(const Json& json) : op(json["op"]), inputs(tensors_from_json(json["inputs"])) {
    for (const auto& [name, value] : json["attrs"].items()) attrs[name] = attr_from_json(value);
    if (json.contains("error")) return;
    rtol = json["rtol"];
    atol = json["atol"];
    expected = tensors_from_json(json["outputs"]);
    if (!json.contains("grads")) return;
    cotangents = tensors_from_json(json["cotangents"]);
    tangents = tensors_from_json(json["tangents"]);
    for (const char* order : {"grads", "grads2"}) {
      for (const Json& item : json[order]) expected.push_back(tensor_from_json(item));
    }
  }

  /// The outputs, then the first derivatives, then the second.
  tf::Tensors run(const tf::Tensors& values) const {
    if (cotangents.empty()) return tf::execute_op(op, values, attrs);
    tf::GradientTape outer;
    tf::GradientTape inner;
    outer.watch(values);
    inner.watch(values);
    tf::Tensors results = tf::execute_op(op, values, attrs);
    const tf::Tensors first = weighted_gradients(inner, results, cotangents, values);
    const tf::Tensors second = weighted_gradients(outer, first, tangents, values);
    results.insert(results.end(), first.begin(), first.end());
    results.insert(results.end(), second.begin(), second.end());
    return results;
  }

  bool matches(const tf::Tensor& got, const tf::Tensor& want) const {
    if (got.dtype() != want.dtype() || got.shape() != want.shape()) return false;
    const bool is_exact = is_integer(want.dtype()) || want.dtype() == tf::boolean;
    if (is_exact) return got.to_vector<int64_t>() == want.to_vector<int64_t>();
    const auto close = [&](double a, double b) {
      return a == b || (std::isnan(a) && std::isnan(b)) ||
             (std::isfinite(b) && std::abs(a - b) <= atol + rtol * std::abs(b));
    };
    const auto got_values = got.to_vector<double>();
    return std::equal(got_values.begin(), got_values.end(), want.to_vector<double>().begin(), close);
  }

  void check(const tf::Tensors& results) const {
    REQUIRE(results.size() == expected.size());
    for (size_t i = 0; i < results.size(); ++i) {
      if (!expected[i].defined()) continue;
      const bool good = matches(results[i], expected[i]);
      if (!good) {
        UNSCOPED_INFO("result " << i << " is " << results[i].dtype() << results[i].shape() << "\n" << results[i]);
        UNSCOPED_INFO("and not " << expected[i].dtype() << expected[i].shape() << "\n" << expected[i]);
      }
      CHECK(good);
    }
  }

  std::string op;
  tf::Tensors inputs;
  tf::Attrs attrs;
  tf::Tensors cotangents;
  tf::Tensors tangents;
  tf::Tensors expected;
  double rtol = 0;
  double atol = 0;
};

template <class Args>
void check_args(const Args& args, const Json& wanted) {
  REQUIRE(static_cast<size_t>(args.size()) == wanted.size());
  for (int i = 0; i < args.size(); ++i) {
    CHECK(std::string(args[i].name) == wanted[i]["name"].get<std::string>());
    CHECK(std::string(args[i].type_attr) == wanted[i].value("type_attr", ""));
    CHECK(std::string(args[i].number_attr) == wanted[i].value("number_attr", ""));
    if (wanted[i].contains("type")) CHECK(args[i].dtype == dtype_from_json(wanted[i]["type"]));
  }
}

void check_attr(const tf::Signature& signature, const Json& wanted) {
  const auto named = [&](const tf::AttrDef& attr) { return attr.name == wanted["name"].get<std::string>(); };
  const tf::AttrDef* attr = std::find_if(signature.attrs.begin(), signature.attrs.end(), named);
  INFO(wanted.dump());
  REQUIRE(attr != signature.attrs.end());
  CHECK(to_string(attr->kind) == wanted["type"].get<std::string>());
  REQUIRE(attr->has_default == wanted.contains("default"));
  if (attr->has_default) CHECK(attr->default_value() == attr_from_json(wanted["default"]));
  CHECK(attr->minimum.value_or(0) == wanted.value("minimum", 0));
  if (attr->kind != tf::AttrKind::type) return;
  for (const Json& dtype : wanted["allowed"]) CHECK(attr->allowed_types.contains(dtype_from_json(dtype)));
}

const Json& signatures() {
  static const Json parsed = Json::parse(std::ifstream("test/fixtures/reference/signatures.json"));
  return parsed;
}

void check_signature(const tf::Signature& signature, const Json& wanted) {
  check_args(signature.inputs, wanted["inputs"]);
  check_args(signature.outputs, wanted["outputs"]);
  CHECK(static_cast<size_t>(signature.attrs.size()) == wanted["attrs"].size());
  for (const Json& attr : wanted["attrs"]) check_attr(signature, attr);
}

}  // namespace

TEST_CASE("signatures, values, derivatives and refusals match TensorFlow's, eagerly and traced", "[reference]") {
  REQUIRE(cases_by_op().size() == signatures().size());
  for (const auto& entry : cases_by_op()) {
    DYNAMIC_SECTION(entry.first) {
      check_signature(tf::find_op(entry.first).signature(), signatures()[entry.first]);
      for (const Json& json : entry.second) {
        INFO(json["id"].get<std::string>() << " " << json.value("why", ""));
        const Case c(json);
        const auto check = [&](const char* mode, const auto& run) {
          INFO(mode);
          if (json.contains("error")) {
            expect_error([&] { return run(c.inputs); }, {c.op.c_str()});
          } else {
            CHECK_NOTHROW(c.check(run(c.inputs)));
          }
        };
        const auto eager = [&](const tf::Tensors& inputs) { return c.run(inputs); };
        check("eager", eager);
        // Axes and shapes are arguments too, so the shape rules must do without their values.
        check("traced", tf::function(eager));
      }
    }
  }
}
