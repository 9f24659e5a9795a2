// The rules that write single ops, checked by loading what they wrote.
#include <limits>
#include <set>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/convolution.hpp"
#include "tapeflow/einsum.hpp"
#include "tapeflow/ensure.hpp"
#include "tapeflow/extend/execute.hpp"
#include "tapeflow/extend/registry.hpp"
#include "tapeflow/order.hpp"
#include "tapeflow/reduction.hpp"
#include "test/onnx/round_trip.hpp"
#include "test/ops/table/rows.hpp"

using tf::Tensor;
using tf::Tensors;

namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

// clang-format off
const std::set<std::string> kUnwritable = {
    "BesselI0e", "BesselI0eDerivative", "BesselI1e", "BesselI1eDerivative", "BesselK0e", "BesselK0eDerivative",
    "BesselK1e", "BesselK1eDerivative", "Betainc", "BetaincDerivative", "Digamma", "Erfinv", "Igamma",
    "IgammaDerivative", "IgammaGradA", "Igammac", "Lgamma", "LogNdtr", "LogNdtrDerivative", "Ndtri", "Polygamma",
    "RandomGammaGrad",
    "CheckAddedColumns", "Cholesky", "CholeskyGrad", "ClassifyGaps", "CoreMatrix", "CorrectForTruncation",
    "DivideByGaps", "Expm", "LogMatrixDeterminant", "Logm", "Lu", "MatrixCofactors", "MatrixInverse", "MatrixLstsq",
    "MatrixPinv", "MatrixSolve", "MatrixTriangularSolve", "Qr", "SelfAdjointEigV2", "SpectralDiag", "Sqrtm", "Svd",
    "TridiagonalSolve",
    "Dropout"};
// clang-format on

bool has_attr(const Row& row, const std::string& name, const tf::Attr& value) {
  return row.attrs.contains(name) && row.attrs.at(name) == value;
}

bool is_unwritable(const Row& row) {
  return kUnwritable.contains(row.op) || has_attr(row, "bad_indices_policy", "IGNORE") ||
         has_attr(row, "incompatible_shape_error", false);
}

/// A row as a function of its floating inputs, or of its first one if it has none. The others are constants.
struct FedRow {
  explicit FedRow(const Row& row) {
    std::vector<size_t> positions;
    for (size_t i = 0; i < row.inputs.size(); ++i) {
      if (tf::is_floating(row.inputs[i].dtype())) positions.push_back(i);
    }
    if (positions.empty() && !row.inputs.empty()) positions.push_back(0);
    for (const size_t position : positions) inputs.push_back(row.inputs[position]);
    function = [&row, positions](const Tensors& fed) {
      Tensors all = row.inputs;
      for (size_t i = 0; i < fed.size(); ++i) all[positions[i]] = fed[i];
      return row.run(all);
    };
  }

  Tensors inputs;
  TensorFunction function;
};

template <class F>
void expect_round_trip_of(const F& function, const Tensor& x, int known_axes = 0) {
  expect_round_trip([&](const Tensors& inputs) { return Tensors{function(inputs[0])}; }, {x}, known_axes);
}

TensorFunction op_named(const std::string& op) {
  return [op](const Tensors& inputs) { return tf::execute_op(op, inputs); };
}

}  // namespace

TEST_CASE("Each op of the table is written or refused", "[onnx][table]") {
  const ScratchFolder folder;
  const std::string path = folder.path("op.onnx");
  for_each_row([&](const Row& row) {
    if (row.inputs.empty() || tf::find_op(row.op).has(tf::Trait::stateful)) return;
    const FedRow fed(row);
    const auto save = [&] { tf::io::save_onnx(path, fed.function, specs_for(fed.inputs, tf::Shape::kMaxRank)); };
    if (is_unwritable(row)) return expect_error(save, {"cannot be written as ONNX"});

    // A filter's size decides the padding, and its channels the groups.
    const bool has_filter = row.op.find("Conv") != std::string::npos;
    expect_round_trip(fed.function, fed.inputs, has_filter ? 4 : 0);
  });
}

TEST_CASE("Ops read inputs that are stored in another order", "[onnx][table]") {
  for_each_row([&](const Row& row) {
    if (row.inputs.empty() || tf::find_op(row.op).has(tf::Trait::stateful) || is_unwritable(row)) return;
    const FedRow fed(row);
    const auto transposed = [](Tensors tensors) {
      for (Tensor& tensor : tensors) tensor = tf::transpose(tensor);
      return tensors;
    };
    const auto function = [&](const Tensors& inputs) { return fed.function(transposed(inputs)); };
    expect_round_trip(function, transposed(fed.inputs), tf::Shape::kMaxRank);
  });
}

TEST_CASE("Division rounds down, and a remainder has the sign of the divisor", "[onnx]") {
  const Tensor x = tf::constant({{-7}, {-6}, {0}, {7}, {std::numeric_limits<int>::min()}});
  const Tensor y = tf::constant({-3, 2, 3});
  for (const tf::DType dtype : {tf::int32, tf::int64, tf::float64}) {
    for (const char* op : {"FloorDiv", "FloorMod"}) expect_round_trip(op_named(op), {cast(x, dtype), cast(y, dtype)});
  }
}

TEST_CASE("Functions keep their values at the edges", "[onnx]") {
  const Tensor edges = tf::constant({-kInfinity, -2.0, -1.0, -0.0, 0.0, 2.0, kInfinity, kNan});
  expect_round_trip(op_named("Atan2"), {tf::expand_dims(edges, 1), edges});
  for (const char* op : {"Log1p", "Expm1", "Erfc", "IsFinite"}) expect_round_trip(op_named(op), {edges});

  const Tensor tiny = tf::constant({1e-9F, -1e-6F, 1e-3F});
  expect_round_trip_of([](const Tensor& x) { return tf::log1p(x) / x; }, tiny);
  expect_round_trip_of([](const Tensor& x) { return tf::expm1(x) / x; }, tiny);
  expect_round_trip_of([](const Tensor& x) { return tf::log(tf::erfc(x)); }, tf::constant({1.4F, 1.6F, 5.0F, 9.0F}));

  const Tensor large = tf::constant({-1e30, -300.0, -0.5, 255.5, 256.0, 2147483648.0, 1e30, kNan});
  for (const tf::DType dtype : {tf::uint8, tf::int32, tf::int64}) {
    expect_round_trip_of([&](const Tensor& x) { return cast(x, dtype); }, large);
  }
}

TEST_CASE("NaN and ties keep their places in searches", "[onnx]") {
  const Tensor x = tf::constant({{1.0, kInfinity, kNan, 1.0, kNan}, {2.0, 0.0, 2.0, -kInfinity, 0.0}});
  expect_round_trip_of([](const Tensor& rows) { return tf::reduce_max(rows, 1); }, x);
  expect_round_trip_of([](const Tensor& rows) { return tf::argmin(rows, 1); }, x);
  expect_round_trip_of([](const Tensor& rows) { return tf::top_k(rows, 4).indices; }, x, 1);
  expect_round_trip_of([](const Tensor& rows) { return tf::argsort(rows); }, x);
}

TEST_CASE("Empty tensors and lists mean what they do in tapeflow", "[onnx]") {
  expect_round_trip_of([](const Tensor& x) { return tf::reduce_sum(x, {}); }, values({2, 3}));
  expect_round_trip_of([](const Tensor& x) { return tf::reduce_mean(x, 1); }, values({2, 0}));
  expect_round_trip_of([](const Tensor& x) { return tf::reduce_all(x > 0, 1); }, values({2, 0}));
  expect_round_trip_of([](const Tensor& x) { return tf::reshape(x, {0, 5}); }, values({2, 0}));
  expect_round_trip_of([](const Tensor& x) { return tf::one_hot(x, 3); }, ints({-1, 0, 2, 3}));
}

TEST_CASE("Slices clamp their bounds as Python does", "[onnx]") {
  const std::optional<int64_t> bounds[] = {std::nullopt, -9, -2, 1, 9};
  const auto slices = [&](const Tensors& x) {
    Tensors results;
    for (const auto& start : bounds) {
      for (const auto& stop : bounds) {
        for (const int step : {-2, 2}) results.push_back(x[0](tf::Slice{start, stop, step}, tf::newaxis, -1));
      }
    }
    return results;
  };
  expect_round_trip(slices, {values({5, 2})}, 0);
}

TEST_CASE("Einsum broadcasts ellipses of different ranks", "[onnx]") {
  const auto contract = [](const Tensors& x) { return Tensors{tf::einsum("A...b,b...->...A", x)}; };
  expect_round_trip(contract, {values({2, 3, 4}), values({4, 2, 1})});
}

TEST_CASE("Windows lie alike for every stride, dilation and padding", "[onnx]") {
  const Tensor images = values({2, 7, 8, 4}, -2, 2, tf::float32);
  const tf::Variable filter(values({3, 2, 2, 6}, -1, 1, tf::float32));
  const tf::Variable depthwise(values({2, 3, 4, 2}, -1, 1, tf::float32));
  const tf::Padding padding =
      GENERATE(tf::Padding::exactly(0), tf::Padding(tf::Padding::same), tf::Padding::exactly(2, 0, 1, 1));
  const tf::Size2D strides = GENERATE(tf::Size2D(1), tf::Size2D(2), tf::Size2D(2, 3));
  const tf::Size2D dilations = GENERATE(tf::Size2D(1), tf::Size2D(2, 1));
  const auto convolve = [&](const Tensors& x) {
    return Tensors{tf::nn::conv2d(x[0], filter, {strides, padding, dilations, /*groups=*/2}),
                   tf::nn::depthwise_conv2d(x[0], depthwise, {strides, padding, dilations})};
  };
  expect_round_trip(convolve, {images});
  expect_round_trip(gradient_of(convolve, {filter, depthwise}), {images});
}

TEST_CASE("A check fails in the saved model too", "[onnx]") {
  const ScratchFolder folder;
  const auto checked = [](const Tensor& x) { return tf::ensure_shape(tf::ensure(x, x > 0, "not positive"), {2}); };
  tf::io::save_onnx(folder.path("checked.onnx"), checked, {{"x", tf::int32, {-1}}});
  const tf::io::OnnxModel model = tf::io::load_onnx(folder.path("checked.onnx"));
  expect_values(model(ints({1, 2})), {1, 2});
  expect_error([&] { model(ints({1, -2})); });
  expect_error([&] { model(ints({1, 2, 3})); });
}

TEST_CASE("A negative index or a slice out of range fails in the saved model too", "[onnx]") {
  const ScratchFolder folder;
  const Tensor table = tf::reshape(tf::range(9.0F), {3, 3});
  const auto saved = [&](const TensorFunction& function) {
    tf::io::save_onnx(folder.path("op.onnx"), function, {{"table", tf::float32, {-1, 3}}, {"at", tf::int32, {3}}});
    return tf::io::load_onnx(folder.path("op.onnx"));
  };
  const auto as_tuples = [](const Tensor& at) { return tf::expand_dims(at, 1); };
  const std::vector<TensorFunction> functions = {
      [](const Tensors& x) { return Tensors{tf::gather(x[0], x[1])}; },
      [](const Tensors& x) { return Tensors{tf::gather(x[0], x[1], {.batch_dims = 1})}; },
      [&](const Tensors& x) { return Tensors{tf::gather_nd(x[0], as_tuples(x[1]))}; },
      [&](const Tensors& x) { return Tensors{tf::tensor_scatter_nd_add(x[0], as_tuples(x[1]), x[0])}; },
      [](const Tensors& x) {
        return Tensors{tf::slice(x[0], x[1](tf::Slice{0, 2}), {1, -1})};
      },
  };
  for (const TensorFunction& function : functions) {
    const tf::io::OnnxModel model = saved(function);
    expect_same_outputs(model.run({table, ints({2, 0, 1})}), function({table, ints({2, 0, 1})}));
    expect_error([&] { model.run({table, ints({-1, 0, 1})}); });
    expect_error([&] { model.run({table, ints({3, 0, 1})}); });
  }

  const TensorFunction from_end = [](const Tensors& x) { return Tensors{x[0](-1), x[0](x[1](0))}; };
  expect_same_outputs(saved(from_end).run({table, ints({-2, 0, 0})}), {table(2), table(1)});
}

TEST_CASE("A program's own op is written as its decomposition", "[onnx]") {
  static constexpr tf::OpDef kNamesake = tf::OpDef("Relu")
                                             .input("x", tf::float32)
                                             .output("y", tf::float32)
                                             .shape([](const tf::OpCall& call) { return call.shape(0); })
                                             .trait(tf::Trait::no_derivative);
  static constexpr tf::OpDef kTriple =
      kNamesake.decomposition([](const tf::FusedCall& call) { return Tensors{call.input(0) * 3}; });
  static constexpr tf::OpDef kEndless = kNamesake.decomposition(
      [](const tf::FusedCall& call) { return Tensors{tf::execute(call.op(), {call.input(0)})}; });

  const ScratchFolder folder;
  const auto save = [&](const tf::OpDef& op) {
    tf::io::save_onnx(folder.path("own.onnx"), [&](const Tensor& x) { return tf::execute(op, {x}); }, {{"x"}});
  };
  expect_error([&] { save(kNamesake); }, {"cannot be written as ONNX: Relu"});
  expect_error([&] { save(kEndless); }, {"leads back"});
  save(kTriple);
  expect_values(tf::io::load_onnx(folder.path("own.onnx"))(tf::constant(-2.0F)), {-6});
}
