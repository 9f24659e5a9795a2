// Rows for the ops of lib/ops/elementwise/: identities, arithmetic, mathematical functions, comparisons and
// activations.
#include "test/ops/table/rows.hpp"
#include "tapeflow/extend/registry.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/math.hpp"

namespace {

const RowFamily kIdentities([] {
  return std::vector<Row>{
      {"Identity", {values({3})}},
      {"IdentityN", {values({3}), ints({1, 2}), values({})}},
      {"StopGradient", {values({3})}},
      {"Cast", {values({3})}, {{"DstT", tf::float64}}},
      {"Cast", {values({3})}, {{"DstT", tf::float32}}},
  };
});

const RowFamily kArithmetic([] {
  return std::vector<Row>{
      {"AddV2", {values({2, 3}), values({3})}},
      {"Sub", {values({2, 1}), values({1, 3})}},
      {"Mul", {values({}), values({2, 3})}},
      {"Mul", {values({2, 3}), values({2, 3})}},
      {"RealDiv", {values({2, 3}), values({2, 1}, 0.5, 2)}},
      {"Neg", {values({3})}},
      {"AddN", {values({2}), values({2}), values({2})}},
  };
});

std::vector<Row> function_rows() {
  const tf::Tensor mask = tf::constant({true, false, true});
  const auto trigamma = [](const tf::Tensors& x) { return tf::Tensors{tf::polygamma(1, x[0])}; };
  std::vector<Row> rows = {
      {"Acosh", {values({3}, 1.2, 3)}},
      {"Digamma", {tf::constant({-1.4, -0.6, 20.0})}},
      {"Polygamma", {tf::constant({-1.4, 0.7, 3.0, 20.0})}, {}, trigamma},
      {"Pow", {values({2, 3}, 0.5, 2), values({3})}},
      {"Pow", {values({3}, 0.5, 2), tf::constant({0.0, 1.0, 2.0})}},
      {"Xlogy", {tf::constant({0.0, 1.5, -0.5}), values({2, 3}, 0.5, 2)}},
      {"TanhGradGrad", {values({3}), values({3}), values({3})}},
      {"ScaledPow", {tf::constant({{0.7}, {1.6}}), tf::constant({-1.5, 0.0, 2.0}), tf::constant({0.5, -2.0, 0.0})}},
      {"Equal", {ints({1, 2}), ints({1, 2, 3})}, {{"incompatible_shape_error", false}}},
      {"NotEqual", {ints({1, 2}), integer(2)}, {{"incompatible_shape_error", false}}},
      {"LeakyRelu", {tf::constant({-1.0, 2.0})}, {{"alpha", -1.5}}},
      {"LogicalNot", {mask}},
      {"LogicalAnd", {mask, tf::constant({{true}, {false}})}},
      {"LogicalOr", {mask, tf::constant({{true}, {false}})}},
      {"SelectV2", {mask, values({2, 3}), values({2, 1})}},
      {"ClipByValue", {values({2, 3}, -3, 3), values({3}, -1, 0), values({}, 0.5, 1)}},
      {"ClipByValue", {tf::constant({-2.0, 0.0, 2.0}), tf::constant(1.0), tf::constant(-1.0)}},
  };

  // The other ops share a row with those that have the same domain.
  for (const char* op :
       {"Abs", "Sign", "Square", "Reciprocal", "Floor", "Ceil",  "Round", "Exp",     "Expm1", "Erf",   "Erfc",
        "Sin", "Cos",  "Atan",   "Sinh",       "Cosh",  "Asinh", "Tanh",  "Sigmoid", "IsNan", "IsInf", "IsFinite"}) {
    rows.push_back({op, {tf::constant({-1.7, -0.4, 0.6, 1.3})}});
  }
  for (const char* op : {"Sqrt", "Rsqrt", "Log", "Log1p", "Lgamma", "Digamma"}) {
    rows.push_back({op, {values({3}, 0.5, 3)}});
  }
  for (const char* op : {"Tan", "Asin", "Acos", "Atanh"}) rows.push_back({op, {values({3}, -0.8, 0.8)}});
  for (const char* op :
       {"Relu", "Relu6", "LeakyRelu", "Elu", "Selu", "Softplus", "Softsign", "Silu", "Gelu", "GeluTanh"}) {
    rows.push_back({op, {tf::constant({-3.0, -0.7, 0.2, 1.5, 6.5})}});
  }
  for (const char* op : {"Atan2", "SquaredDifference", "DivNoNan", "FloorDiv", "FloorMod", "Maximum", "Minimum",
                         "Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual", "TanhGrad", "SigmoidGrad",
                         "ReluGrad", "SiluGrad", "GeluGrad", "GeluTanhGrad"}) {
    rows.push_back({op, {values({2, 1}), tf::constant({-1.3, 0.7, 1.9})}});
  }
  return rows;
}

const RowFamily kFunctions(function_rows);

std::vector<Row> special_rows() {
  // The tests take two more derivatives, so a row may not start with one by a shape parameter, unless that is fixed.
  const auto by_shape = [](const tf::Tensors& x) {
    return tf::execute_op("IgammaGradA", {tf::cast(tf::constant(1.7), x[0].dtype()), x[0]});
  };
  std::vector<Row> rows = {
      {"LogAddExp", {values({2, 1}), values({3})}},
      {"LogAddExp", {tf::constant({0.5, -1.0}), tf::constant(0.5)}},
      {"LogAddExpWeight", {values({2, 1}), values({3})}},
      {"Erfinv", {values({3}, -0.8, 0.8)}},
      {"Ndtri", {values({3}, 0.1, 0.9)}},
      {"Ndtr", {values({3})}},
      {"LogNdtr", {tf::constant({-3.0, -0.4, 1.3, 4.0})}},
      {"Igamma", {values({2, 1}, 0.5, 3), tf::constant({0.4, 2.0, 6.0})}},
      {"Igammac", {values({3}, 0.5, 3), values({}, 0.5, 3)}},
      {"IgammaGradA", {tf::constant({0.4, 2.0, 6.0})}, {}, by_shape},
      {"IgammaDerivative", {values({2, 1}, 0.5, 5), values({3}, 0.5, 3)}, {{"orders", tf::Attr({0, 2})}}},
      {"Betainc", {values({2, 1}, 0.5, 3), values({3}, 0.5, 3), tf::constant({0.1, 0.5, 0.9})}},
      {"BetaincDerivative",
       {values({2, 1}, 0.5, 5), values({}, 3, 5), values({3}, 0.2, 0.8)},
       {{"orders", tf::Attr({0, 0, 1})}}},
  };
  for (const char* op : {"BesselI0e", "BesselI1e"}) rows.push_back({op, {tf::constant({-1.7, 0.4, 30.0})}});
  for (const char* op : {"BesselK0e", "BesselK1e"}) rows.push_back({op, {tf::constant({0.6, 3.0, 30.0})}});
  for (const char* op : {"LogNdtrDerivative", "BesselI0eDerivative", "BesselI1eDerivative", "BesselK0eDerivative",
                         "BesselK1eDerivative"}) {
    const auto second = [op](const tf::Tensors& x) {
      return tf::execute_op(op, {tf::cast(tf::constant(2.0), x[0].dtype()), x[0]});
    };
    rows.push_back({op, {tf::constant({0.8, 3.0, 30.0})}, {}, second});
  }
  return rows;
}

const RowFamily kSpecial(special_rows);

}  // namespace
