// Each op that has a scalar form gives what its kernel gives: interpreted, compiled, in lanes, and exported as C.
#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <random>

#include "kernels/elementwise/loop.hpp"
#include "lib/dispatch/op_access.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/extend/registry.hpp"
#include "tapeflow/graph/function.hpp"
#include "tapeflow/transform/scan.hpp"
#include "tapeflow/transform/vmap.hpp"
#include "test/ops/table/both_modes.hpp"
#include "test/ops/table/numerics.hpp"
#include "test/ops/table/rows.hpp"
#include "test/support/exported_function.hpp"
#include "test/support/plan_passes.hpp"

namespace {

using tf::Tensor;
using tf::Tensors;

constexpr int kTrials = 24;
constexpr size_t kBatchForLanes = kTrials;
constexpr size_t kBatchForLoops = 15;  // Too few examples for lanes, and mostly too many elements to unroll.

bool is_one_of(const std::string& name, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, name) > 0;
}

bool has_form(const tf::OpDef& op) { return behaviour(op).scalar_form != nullptr || is_elementwise(op); }

/// One row with one dtype, as a function of the inputs that may vary. The others are axes or shapes.
struct Case {
  Case(const Row& original, std::optional<tf::DType> dtype) : row(original), op(tf::find_op(row.op)) {
    const auto& declared = op.signature().inputs;
    const bool is_elementwise_on_data = op.has(tf::Trait::elementwise) || is_one_of(row.op, {"Equal", "NotEqual"});
    for (size_t i = 0; i < row.inputs.size(); ++i) {
      Tensor& input = row.inputs[i];
      const bool is_data = is_floating(input.dtype());
      if (is_data && dtype) input = tf::cast(is_floating(*dtype) ? input : 40 * input, *dtype);
      const bool is_index = i < static_cast<size_t>(declared.size()) &&
                            is_one_of(std::string(declared[i].name), {"indices", "segment_ids", "labels"});
      if (is_data || is_index || input.dtype() == tf::boolean || is_elementwise_on_data) {
        positions.push_back(i);
        examples.push_back(input);
      }
    }
  }

  Tensors operator()(const Tensors& varying) const {
    Tensors inputs = row.inputs;
    for (size_t i = 0; i < positions.size(); ++i) inputs[positions[i]] = varying[i];
    return row.run(inputs);
  }

  Row row;
  const tf::OpDef& op;
  std::vector<size_t> positions;
  Tensors examples;
};

/// Sums may be taken in another order, so only elementwise ops get values that overflow or underflow on the way.
std::vector<double> special_values(tf::DType dtype, bool is_elementwise) {
  if (dtype == tf::boolean) return {0, 1};
  if (is_integer(dtype) && !is_elementwise) return {0, 1, 2, -1, 100};
  if (is_integer(dtype)) return {0, 1, -1, 2, -7, 255, 1e30, -1e30};
  std::vector<double> numbers = {kNan, kInfinity, -kInfinity, 0.0, -0.0, 1, -1};
  if (!is_elementwise) return numbers;
  numbers.insert(numbers.end(),
                 {0.5, 2, -2.5, 6, 30, -30, 100, -100, 1000, -1000, 3e9, -3e9, 1e19, 3e38, -3e38, 1e-42});
  if (dtype == tf::float64) numbers.insert(numbers.end(), {1e308, -1e308, 1e-320});
  return numbers;
}

/// The examples, and then copies with ever more special values among their elements.
std::vector<Tensors> trial_inputs(const Case& call) {
  std::mt19937 generator(1);
  std::vector<Tensors> trials = {call.examples};
  for (unsigned trial = 1; trial < kTrials; ++trial) {
    Tensors& inputs = trials.emplace_back(call.examples);
    // A kernel may skip the padding, or multiply it by the other input. The two differ if that input is not finite.
    const size_t num_varied = call.row.op.find("Conv2") == std::string::npos ? inputs.size() : 1;
    for (Tensor& input : std::span(inputs).first(num_varied)) {
      const std::vector<double> specials = special_values(input.dtype(), call.op.has(tf::Trait::elementwise));
      std::vector<double> numbers = input.to_vector<double>();
      const bool uses_one_special = trial % 4 == 0;
      double special = specials[generator() % specials.size()];
      for (double& number : numbers) {
        if (!uses_one_special) special = specials[generator() % specials.size()];
        if (generator() % (kTrials * kTrials) < trial * trial) number = special;
      }
      input = tf::cast(tf::constant(numbers, input.shape()), input.dtype());
    }
  }
  return trials;
}

struct Agreement {
  double epsilons;  // The error allowed, relative to the wanted value or to `least_magnitude`.
  double least_magnitude;
  bool checks_sign_of_zero;
};
constexpr Agreement kExact = {.epsilons = 0, .least_magnitude = 0, .checks_sign_of_zero = true};

bool agree(double got, double want, double epsilon, const Agreement& agreement) {
  if (std::isnan(got) || std::isnan(want)) return std::isnan(got) && std::isnan(want);
  if (got == want) return !agreement.checks_sign_of_zero || std::signbit(got) == std::signbit(want);
  const double magnitude = std::max(std::abs(want), agreement.least_magnitude);
  return std::isfinite(want) && std::abs(got - want) <= agreement.epsilons * epsilon * magnitude;
}

void expect_agreement(const Tensors& got, const Tensors& want, const Tensors& inputs, const Agreement& agreement) {
  REQUIRE(got.size() == want.size());
  const auto is_float32 = [](const Tensor& tensor) { return tensor.dtype() == tf::float32; };
  const bool is_coarse = std::ranges::any_of(inputs, is_float32) || std::ranges::any_of(want, is_float32);
  const double epsilon = is_coarse ? std::numeric_limits<float>::epsilon() : std::numeric_limits<double>::epsilon();
  for (size_t i = 0; i < want.size(); ++i) {
    REQUIRE((got[i].dtype() == want[i].dtype() && got[i].shape() == want[i].shape()));
    const auto close = [&](double a, double b) { return agree(a, b, epsilon, agreement); };
    const bool are_alike = is_floating(want[i].dtype())
                               ? std::ranges::equal(got[i].to_vector<double>(), want[i].to_vector<double>(), close)
                               : got[i].to_vector<int64_t>() == want[i].to_vector<int64_t>();
    if (are_alike) continue;
    std::string text = "result " + std::to_string(i) + " is " + to_string(got[i]) + ", not " + to_string(want[i]);
    for (const Tensor& input : inputs) {
      text += "\ngiven " + std::string(to_string(input.dtype())) + " " + to_string(input);
    }
    FAIL(text);
  }
}

/// An elementwise op must give the very same bits. The sign of a zero is not checked for the maximum or minimum of +0
/// and -0, where it depends on the order, nor for a solution, where it depends on LAPACK.
Agreement agreement_with_kernel(const Case& call) {
  if (call.op.has(tf::Trait::elementwise) || call.op.has(tf::Trait::selects)) return kExact;
  const bool has_either_zero = is_one_of(call.row.op, {"Max", "Min", "MatrixSolve", "MatrixInverse"});
  return {.epsilons = 256, .least_magnitude = 1, .checks_sign_of_zero = !has_either_zero};
}

Tensors with_leading_axis(Tensors tensors, int64_t extent) {
  for (Tensor& tensor : tensors) tensor = tf::stack(Tensors(extent, tensor));
  return tensors;
}

/// `code` as the body of a loop of one iteration, which is a small program even if it has a single op.
Code in_loop(const Code& code, bool is_compiled) {
  const auto scanned = [code](const Tensors& sequences) {
    const auto body = [&](const Tensors& none, const Tensors& slices) { return std::pair(none, code(slices)); };
    return tf::scan(body, Tensors(), sequences).second;
  };
  return [traced = tf::function(scanned, {.jit_compile = is_compiled})](const Tensors& inputs) {
    Tensors results = traced(with_leading_axis(inputs, 1));
    for (Tensor& result : results) result = tf::squeeze(result, 0);
    return results;
  };
}

bool is_one_small_program(const Code& looped, const Tensors& inputs, const std::string& op) {
  const std::vector<std::string> kernels = kernels_run_by([&] { looped(inputs); });
  const auto is_of_wrapper = [](const std::string& name) { return is_one_of(name, {"Loop", "Pack", "Squeeze"}); };
  return std::ranges::all_of(kernels, is_of_wrapper) &&
         (op != "Pack" || std::ranges::count(kernels, op) == std::ssize(inputs));
}

std::string without_place(const std::string& refusal) {
  return refusal.substr(0, std::min(refusal.find('\n'), refusal.find(" (at ")));
}

/// Gives whether the interpreter ran it as a small program.
bool check_in_plans(const Case& call, const Code& code, const std::vector<Tensors>& trials,
                    bool may_be_rolled = false) {
  const Code interpreted = in_loop(code, /*is_compiled=*/false);
  const Code compiled = in_loop(code, /*is_compiled=*/true);
  const bool is_small = is_one_small_program(interpreted, trials[0], call.row.op);
  for (const Tensors& inputs : trials) {
    const Outcome eager(code, inputs);
    const Outcome of_interpreter(interpreted, inputs);
    const Outcome of_compiler(compiled, inputs);
    for (const Outcome* small : {&of_interpreter, &of_compiler}) {
      INFO((small == &of_compiler ? "compiled" : "interpreted"));
      REQUIRE(small->refused() == eager.refused());
      CHECK(small->refusal.find(without_place(eager.refusal)) != std::string::npos);
      expect_agreement(small->results, eager.results, inputs, agreement_with_kernel(call));
    }
    // Rolled loops, which only compiled code has, add in another order.
    if (is_small && !may_be_rolled) expect_agreement(of_compiler.results, of_interpreter.results, inputs, kExact);
  }
  return is_small;
}

/// One call for a batch of the trials that the kernel accepts.
void check_in_batch(const Case& call, const std::vector<Tensors>& trials, size_t batch_size) {
  std::vector<Tensors> accepted;
  for (size_t i = 0; accepted.size() < batch_size; ++i) {
    if (!Outcome(call, trials[i % kTrials]).refused()) accepted.push_back(trials[i % kTrials]);
  }
  Tensors batch;
  for (size_t input = 0; input < call.examples.size(); ++input) {
    Tensors examples;
    for (const Tensors& trial : accepted) examples.push_back(trial[input]);
    batch.push_back(tf::stack(examples));
  }
  INFO("in a batch of " << batch_size);
  check_in_plans(call, tf::vmap(Code(call)), {batch}, /*may_be_rolled=*/batch_size == kBatchForLoops);
}

/// Gives whether it could be exported. Its costly functions are libm's, and some of them underflow a little sooner.
bool check_exported(const Case& call, const std::vector<Tensors>& trials) {
  std::optional<ExportedFunction> exported;
  try {
    exported.emplace(call, call.examples);
  } catch (const tf::Error& error) {
    CHECK(std::string_view(error.what()).find("cannot be written as C") != std::string_view::npos);
    return false;
  }
  Agreement agreement = agreement_with_kernel(call);
  if (is_elementwise(call.op) && behaviour(call.op).loops().cost > 2) {
    const bool is_a_slope = call.row.op.ends_with("Grad");
    agreement = {.epsilons = 256, .least_magnitude = is_a_slope ? 1 : 1e-30, .checks_sign_of_zero = !is_a_slope};
  }
  for (const Tensors& inputs : trials) {
    const Outcome eager(call, inputs);
    const std::optional<Tensors> results = exported->try_call(inputs);
    INFO("exported. " << eager.refusal);
    REQUIRE(results.has_value() == !eager.refused());
    if (results) expect_agreement(*results, eager.results, inputs, agreement);
  }
  return true;
}

/// The rows of an op. To save time, only the first is also tried in the other dtypes that the op takes.
std::vector<Case> cases_of(const std::string& op) {
  std::vector<Case> cases;
  for (const Row& row : all_rows()) {
    if (row.op != op) continue;
    const bool is_first = cases.empty();
    cases.emplace_back(row, std::nullopt);
    if (!is_first) continue;
    for (const tf::DType dtype : {tf::float32, tf::int32, tf::int64, tf::uint8}) {
      const Case other(row, dtype);
      if (!Outcome(other, other.examples).refused()) cases.push_back(other);
    }
  }
  return cases;
}

bool has_no_unrolled_form(const std::string& op) {
  return op.find("Conv2") != std::string::npos || op.find("Pool") != std::string::npos ||
         is_one_of(op, {"MatrixSolve", "MatrixInverse", "MatrixDeterminant", "LogMatrixDeterminant", "GlobalNorm",
                        "Ensure", "ClipToNorm"});
}

bool is_beyond_libm(const std::string& op) {
  return op.starts_with("Bessel") || op.starts_with("Igamma") ||
         is_one_of(op, {"Betainc", "Digamma", "Erfinv", "LogNdtrDerivative", "Ndtri"});
}

}  // namespace

TEST_CASE("scalar forms agree with kernels, on special values too", "[table][scalar_forms]") {
  for (const std::string& op : tf::list_ops()) {
    // The tests of export_c cover the stateful ops, and Range, whose inputs must be constants. Polygamma can throw, and
    // has no form.
    if (!has_form(tf::find_op(op)) || tf::find_op(op).has(tf::Trait::stateful) || is_one_of(op, {"Range", "Polygamma"}))
      continue;
    DYNAMIC_SECTION(op) {
      bool ran_as_small_program = false;
      bool was_exported = false;
      for (const Case& call : cases_of(op)) {
        const std::vector<Tensors> trials = trial_inputs(call);
        if (!has_no_unrolled_form(op)) {
          ran_as_small_program |= check_in_plans(call, call, trials);
          if (!is_integer(call.examples[0].dtype())) check_in_batch(call, trials, kBatchForLanes);
        }
        if (call.examples[0].dtype() == tf::float64 && !is_elementwise(call.op)) {
          check_in_batch(call, trials, kBatchForLoops);
        }
        was_exported |= check_exported(call, trials);
      }
      CHECK(ran_as_small_program == !has_no_unrolled_form(op));
      CHECK(was_exported == !is_beyond_libm(op));
    }
  }
}
