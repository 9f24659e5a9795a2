// Exports calls of every op that can be exported, for check_exports.py to run in TensorFlow.
//
// The calls are the rows of the op table and those of the reference data, each in every dtype that it takes, with
// awkward values, empty, and with more axes. Each gives NAME.pb, and NAME.npz with the inputs and tapeflow's results.
#include <cstdlib>
#include <fstream>
#include <limits>
#include <map>
#include <set>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/extend/registry.hpp"
#include "tapeflow/graph_def.hpp"
#include "tapeflow/io/io.hpp"
#include "tapeflow/math.hpp"
#include "test/ops/table/rows.hpp"
#include "test/support/catch.hpp"
#include "test/support/json_tensor.hpp"

namespace {

using List = std::vector<int64_t>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr tf::DType kDTypes[] = {tf::float32, tf::float64, tf::int32, tf::int64, tf::uint8, tf::boolean};

// A few calls of each op, with different attributes or ranks.
void add_reference_calls(std::vector<Row>& rows) {
  constexpr size_t kMostForEachOp = 6;
  std::map<std::string, std::set<std::string>> kinds;
  for (const std::string family : {"unary", "binary", "reduce", "array", "linalg", "nn"}) {
    std::ifstream file("test/fixtures/reference/ops/" + family + ".jsonl");
    for (std::string line; std::getline(file, line);) {
      const auto json = nlohmann::json::parse(line);
      if (json.contains("error")) continue;
      Row row = {.op = json["op"], .inputs = {}};
      for (const auto& input : json["inputs"]) row.inputs.push_back(tensor_from_json(input));
      for (const auto& [name, value] : json["attrs"].items()) row.attrs[name] = attr_from_json(value);
      const std::string kind = json["attrs"].dump() + std::to_string(row.inputs.at(0).rank() % 2);
      if (kinds[row.op].size() < kMostForEachOp && kinds[row.op].insert(kind).second) rows.push_back(row);
    }
  }
}

// Calls on many axes, for the ops that have an integer for each axis, and other cases that no variation reaches.
void add_edge_calls(std::vector<Row>& rows) {
  for (const int rank : {6, 7, 8}) {
    const auto each = [&](int64_t even, int64_t odd) {
      List list(rank);
      for (int axis = 0; axis < rank; ++axis) list[axis] = axis % 2 == 0 ? even : odd;
      return list;
    };
    const auto for_each_axis = [&](int64_t even, int64_t odd) { return tf::constant(each(even, odd), tf::int32); };
    const tf::Tensor x = values(each(2, 2));
    const tf::Tensor ones = for_each_axis(1, 1);
    const tf::Tensor twos = for_each_axis(2, 2);
    const tf::Tensor alternate_axes = tf::range(0, rank, 2);
    const tf::Tensor paddings = tf::stack({for_each_axis(1, 0), for_each_axis(0, 1)}, 1);
    const tf::Tensor corners = tf::stack({ones, for_each_axis(1, 0)});
    const tf::Tensor mask = values(each(2, 1)) > 0;
    for (const char* op : {"Sum", "Mean", "Prod", "Max", "Min", "All", "Any", "ReverseV2", "Norm", "MeanSquare"}) {
      rows.push_back({op, {x, alternate_axes}});
    }
    const std::vector<Row> others = {
        {"ArgMax", {x, integer(2)}},
        {"ArgMin", {x, integer(-1)}},
        {"BroadcastTo", {values(each(2, 1)), twos}},
        {"BroadcastTo", {values({2, 1, 2, 1}), twos}},
        {"GatherNd", {x, corners}},
        {"Mul", {x, values({2, 1, 2, 1})}},
        {"Pad", {x, paddings}},
        {"PadV2", {x, paddings, values({})}},
        {"Roll", {x, alternate_axes + 1, alternate_axes}},
        {"ScatterNd", {corners, values({2}), twos}},
        {"SelectV2", {mask, values(each(1, 2)), x}},
        {"Slice", {x, for_each_axis(0, 1), for_each_axis(2, 1)}},
        {"StridedSlice", {x, for_each_axis(0, 1), for_each_axis(2, -3), for_each_axis(1, -1)}},
        {"StridedSliceGrad", {twos, for_each_axis(0, 1), twos, ones, values(each(2, 1))}},
        {"TensorScatterAdd", {x, corners, values({2})}},
        {"TensorScatterUpdate", {x, corners, values({2})}},
        {"Tile", {values(each(1, 2)), for_each_axis(3, 2)}},
        {"Transpose", {x, tf::range(rank - 1, -1, -1)}},
        {"Where", {x > 0}},
    };
    rows.insert(rows.end(), others.begin(), others.end());
  }

  for (const tf::DType dtype : kDTypes) rows.push_back({"Cast", {values({16}, -300, 300)}, {{"DstT", dtype}}});
  for (const char* op : {"SoftmaxCrossEntropyWithLogits", "SparseSoftmaxCrossEntropyWithLogits"}) {
    for (const List& batch : {List{}, List{2, 2}}) {
      const tf::Tensor labels = values(batch, 0, 3, tf::int32);
      const tf::Tensor dense = tf::one_hot(labels, 3, tf::float64);
      rows.push_back({op, {values(dense.shape()), op[1] == 'p' ? labels : dense}});
    }
  }
  const tf::Tensor twice = tf::constant({{1}, {0}, {1}});
  const std::vector<Row> others = {
      {"BiasAdd", {values({3}), values({3})}},
      {"ClipByValue", {values({2, 3}), values({3}, -1, 0), values({2, 1}, 0, 1)}},
      {"ClipByValue", {values({2, 3}), values({}, 1, 2), values({}, -1, 0)}},
      {"Einsum", {values({2, 3}), values({3, 2}), values({2, 2})}, {{"equation", "ij,jk,kl->il"}}},
      {"Einsum", {values({2, 3}), values({3, 2})}, {{"equation", "ij, jk"}}},
      {"Einsum", {values({2, 1}), values({2, 3})}, {{"equation", "ij,ij->i"}}},
      {"Einsum", {values({2, 2, 3}), values({3})}, {{"equation", "...j,j->..."}}},
      {"GatherV2", {values({2, 3, 2}), tf::constant({{1, 0}, {1, 1}}), integer(-1)}, {{"batch_dims", 1}}},
      {"GatherNd", {values({2, 3}), tf::zeros({2, 0}, tf::int32)}},
      {"LeakyRelu", {values({16})}, {{"alpha", 3.0}}},
      {"LeakyRelu", {values({16})}, {{"alpha", -0.5}}},
      {"MatrixBandPart", {values({2, 3}), integer(5), integer(7)}},
      {"MatrixSolve", {values({2, 2}), values({3, 2, 1})}},
      {"OneHot", {ints({-1, 1, 7}), integer(3), values({}), values({})}},
      {"ScatterNd", {twice, values({3}), ints({2})}},
      {"ScatterNd", {ints({1, 0}), values({2}), ints({2, 2, 2})}},
      {"TensorScatterAdd", {values({2}), tf::zeros({3, 0}, tf::int32), values({3, 2})}},
      {"TensorScatterUpdate", {values({2}), twice, values({3})}},
      {"TopKV2", {values({2, 5}), integer(3)}, {{"sorted", false}}},
      {"UnsortedSegmentSum", {values({3}), ints({-1, 1, 1}), integer(3)}},
  };
  rows.insert(rows.end(), others.begin(), others.end());
}

// Each elementwise op on every combination of the values at which functions have their edges.
void add_grids(std::vector<Row>& rows) {
  const tf::Tensor edges = tf::constant({-kInfinity, -1e30, -90.0, -2.0, -1.0, -0.5, -0.0, 0.0, 1e-30, 0.5, 1.0, 2.5,
                                         3.0, 90.0, 1e30, kInfinity, static_cast<double>(NAN)});
  const tf::Tensor orders = tf::range(4.0);
  // TensorFlow's series fail for huge parameters, and the products of the last two overflow in another order.
  const std::set<std::string> needs_moderate_values = {"Betainc", "Igamma", "Igammac", "ScaledPow", "SigmoidGrad"};
  std::set<std::string> done;
  for (Row row : all_rows()) {
    if (row.call || !tf::find_op(row.op).has(tf::Trait::elementwise) || !done.insert(row.op).second) continue;
    tf::Tensor along_own_axis = edges;
    if (needs_moderate_values.contains(row.op)) along_own_axis = tf::where(tf::abs(edges) == 1e30, 7, edges);
    for (tf::Tensor& input : row.inputs) {
      if (is_floating(input.dtype())) input = along_own_axis;
      along_own_axis = tf::expand_dims(along_own_axis, -1);
    }
    if (row.op == "Polygamma") row.inputs[0] = orders;
    rows.push_back(row);
  }
}

// Keeps the signs, and leaves small integers with ties among them.
tf::Tensor in_dtype(const tf::Tensor& x, tf::DType dtype) {
  if (dtype == tf::boolean) return x > 0;
  if (is_floating(dtype)) return tf::cast(x, dtype);
  const tf::Tensor scaled = tf::sign(x) * tf::ceil(tf::abs(x) * 2);
  return tf::cast(dtype == tf::uint8 ? tf::abs(scaled) : scaled, dtype);
}

// Replaces every third element by one of the values. `shift` varies which elements, and which values meet.
tf::Tensor with_values(const tf::Tensor& x, const tf::Tensor& replacements, int shift) {
  const tf::Tensor positions = tf::reshape(tf::range(x.size()), x.shape());
  const tf::Tensor choices = tf::floormod(tf::floordiv(positions, 3 + shift) + shift, replacements.size());
  return tf::where(tf::floormod(positions, 3 - shift % 2) == 0, tf::cast(tf::gather(replacements, choices), x.dtype()),
                   x);
}

// Puts axes in front, up to `rank`. With `broadcasts`, every other one has the extent 1, by turns between the inputs.
tf::Tensor with_rank(tf::Tensor x, int rank, bool broadcasts, int input) {
  while (x.rank() < rank) {
    const bool is_one = broadcasts && (x.rank() + input) % 2 == 0;
    x = is_one ? tf::expand_dims(x, 0) : tf::stack({x, x * 1.125});
  }
  return x;
}

// Changes one of a call's floating inputs, whose index it gets too.
using Variation = std::function<tf::Tensor(const tf::Tensor&, int)>;

std::map<std::string, Variation> variations() {
  const std::map<std::string, tf::Tensor> awkward = {{"nan", tf::constant({NAN})},
                                                     {"infinite", tf::constant({-kInfinity, kInfinity})},
                                                     {"zero", tf::constant({0.0, -0.0, 1.0, -1.0})},
                                                     {"large", tf::constant({-100.0, 100.0})}};
  std::map<std::string, Variation> all;
  for (const tf::DType dtype : kDTypes) {
    const std::string name = to_string(dtype);
    all[name] = [=](const tf::Tensor& x, int) { return in_dtype(x, dtype); };
    all[name + "_empty"] = [=](const tf::Tensor& x, int) {
      return in_dtype(x.rank() > 0 ? x(tf::Slice{0, 0}) : x, dtype);
    };
    if (!is_integer(dtype)) continue;
    all[name + "_extreme"] = [=](const tf::Tensor& x, int input) {
      return with_values(in_dtype(x, dtype), tf::constant({kInfinity, -kInfinity, kInfinity}), input);
    };
  }
  for (const auto& [name, replacements] : awkward) {
    for (const tf::DType dtype : {tf::float32, tf::float64}) {
      all[to_string(dtype) + "_" + name] = [dtype, values = replacements](const tf::Tensor& x, int input) {
        return with_values(tf::cast(x, dtype), values, input);
      };
    }
  }
  all["float32_long"] = [nan = awkward.at("nan")](const tf::Tensor& x, int input) {  // It reaches the vector loops.
    return tf::cast(x.rank() == 0 ? x : with_values(tf::concat(tf::Tensors(9, x), -1), nan, input), tf::float32);
  };
  for (const int rank : {6, 8}) {
    for (const bool broadcasts : {false, true}) {
      all[(broadcasts ? "broadcast" : "rank") + std::to_string(rank)] = [=](const tf::Tensor& x, int input) {
        return tf::cast(with_rank(x, rank, broadcasts, input), tf::float32);
      };
    }
  }
  return all;
}

// The inputs that were floating become placeholders, and the others constants. Throws if tapeflow refuses the call.
void write_case(const std::string& path, const Row& row, const Variation& vary, bool hides_extents) {
  tf::Tensors inputs = row.inputs;
  tf::io::NamedTensors arrays;
  for (int i = 0; i < std::ssize(inputs); ++i) {
    if (is_floating(inputs[i].dtype())) arrays["x" + std::to_string(i)] = inputs[i] = vary(inputs[i], i);
  }
  const tf::Tensors expected = row.run(inputs);
  for (size_t i = 0; i < expected.size(); ++i) arrays["y" + std::to_string(i)] = expected[i];
  {
    const tf::Graph graph;
    const auto scope = graph.as_default();
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!is_floating(row.inputs[i].dtype())) continue;
      const tf::Shape shape = hides_extents ? tf::Shape(List(inputs[i].rank(), -1)) : inputs[i].shape();
      inputs[i] = tf::placeholder(inputs[i].dtype(), shape, {.name = "x" + std::to_string(i)});
    }
    tf::Tensors outputs;
    const tf::Operation effects = tf::group_effects([&] { outputs = row.run(inputs); });
    const auto after_effects = tf::control_dependencies({effects});  // So that an assignment is refused.
    for (size_t i = 0; i < outputs.size(); ++i)
      outputs[i] = tf::identity(outputs[i], {.name = "y" + std::to_string(i)});
    tf::io::export_graph_def(path + ".pb", outputs);
  }
  tf::io::save_npz(path + ".npz", arrays);
}

}  // namespace

TEST_CASE("write the exports") {
  const char* folder = std::getenv("TAPEFLOW_EXPORTS");
  REQUIRE(folder != nullptr);
  std::vector<Row> rows = all_rows();
  add_reference_calls(rows);
  add_edge_calls(rows);
  const size_t first_grid = rows.size();
  add_grids(rows);

  const std::map<std::string, Variation> all_variations = variations();
  std::ofstream refusals(std::string(folder) + "/refusals.txt");
  for (size_t number = 0; number < rows.size(); ++number) {
    const Row& row = rows[number];
    if (!row.call && tf::find_op(row.op).has(tf::Trait::stateful)) continue;
    const bool can_vary = std::ranges::any_of(row.inputs, [](const tf::Tensor& x) { return is_floating(x.dtype()); });
    bool hides_extents = number % 2 == 0;
    for (const auto& [variation, vary] : all_variations) {
      if (!can_vary && variation != "float32") continue;
      const bool is_dtype = std::ranges::any_of(kDTypes, [&name = variation](auto t) { return to_string(t) == name; });
      if (number >= first_grid && !is_dtype) continue;
      const std::string name = row.op + "-" + std::to_string(number) + "-" + variation;
      hides_extents = !hides_extents;
      try {
        write_case(std::string(folder) + "/" + name, row, vary, hides_extents);
      } catch (const tf::Error& error) {
        const bool is_from_export = std::string_view(error.message()).starts_with(folder);
        if (is_from_export) refusals << error.message() << "\n";
      }
    }
  }
}
