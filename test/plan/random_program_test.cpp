// On random programs, eager code, a traced or compiled function, a Session and exported C agree with eager code that
// has plain C++ in place of the library's loops, branches and `vmap`.
//
// TAPEFLOW_TEST_SEEDS sets how many programs to try, and TAPEFLOW_TEST_FIRST_SEED where to start.
#include "test/plan/random_program.hpp"

#include <fmt/format.h>

#include <cmath>
#include <cstdlib>
#include <random>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/autodiff/tape.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/graph/function.hpp"
#include "tapeflow/graph/gradients.hpp"
#include "tapeflow/graph/plan_passes.hpp"
#include "tapeflow/graph/session.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/measure/runtime.hpp"
#include "tapeflow/random_state.hpp"
#include "tapeflow/reduction.hpp"
#include "test/support/catch.hpp"
#include "test/support/exported_function.hpp"

namespace {

using tf::Tensor;
using tf::Tensors;

enum class Mode { plain, eager, traced, traced_under_tapes, session, compiled, exported };

const char* name_of(Mode mode) {
  constexpr const char* kNames[] = {"plain code", "eager",    "traced",  "traced, under tapes",
                                    "Session",    "compiled", "exported"};
  return kNames[static_cast<int>(mode)];
}

Tensors run_instructions(const RandomProgram& program, Machine machine, Mode mode) {
  tf::Operation last_effect;
  for (const Instruction& instruction : program.instructions) {
    Tensors values;
    if (mode == Mode::session && instruction.is_stateful) {
      const auto in_order = tf::control_dependencies({last_effect});
      // A body's assignments need not lead to any of its results.
      const tf::Operation effects = tf::group_effects([&] { values = instruction.run(machine); });
      last_effect = tf::group({effects, tf::group(values)});
    } else {
      values = instruction.run(machine);
    }
    machine.values.insert(machine.values.end(), values.begin(), values.end());
  }
  return machine.values_at(program.results);
}

using Forward = std::function<Tensors(const Tensors& arguments)>;

/// The program's results. Each further order appends the gradients of a loss that is made from all the values so far.
Tensors run_to_order(const RandomProgram& program, const Forward& forward, const Machine& machine, Mode mode,
                     int order) {
  if (order == 0) return forward(machine.arguments);
  tf::Sources sources(machine.arguments);
  sources.insert(sources.end(), machine.variables.begin(), machine.variables.end());
  tf::GradientTape tape;
  tape.watch(sources);
  Tensors results = run_to_order(program, forward, machine, mode, order - 1);
  Tensors losses;
  for (const Tensor& result : results) losses.push_back(tf::reduce_sum(tf::sqrt(tf::square(result) + 1)));
  const tf::Gradients gradients = mode == Mode::session && order == program.order
                                      ? tf::gradients(losses, sources, {.unconnected = tf::Unconnected::zero})
                                      : tape.gradient(losses, sources, {.unconnected = tf::Unconnected::zero});
  for (const tf::Gradient& gradient : gradients) results.push_back(gradient.dense());
  return results;
}

/// What a program uses besides its arguments.
struct Captured {
  tf::Variables variables;
  Tensors tensors;
};

/// Thrown for a program that has ops which export_c cannot write.
struct NotExportable {};

/// The C has variables of its own, so it also gives their values, which are then copied to the real ones.
Forward exported(const RandomProgram& program, const Forward& body, const tf::Variables& variables) try {
  const auto with_variables = [&](const Tensors& arguments) {
    Tensors results = body(arguments);
    results.insert(results.end(), variables.begin(), variables.end());
    return results;
  };
  Tensors examples;
  for (const tf::Shape& shape : program.arguments) examples.push_back(tf::zeros(shape, program.dtype));
  const auto function = std::make_shared<ExportedFunction>(with_variables, examples);
  return [variables, function](const Tensors& arguments) {
    Tensors results = (*function)(arguments);
    for (auto variable = variables.rbegin(); variable != variables.rend(); ++variable) {
      variable->assign(results.back());
      results.pop_back();
    }
    return results;
  };
} catch (const tf::Error& error) {
  if (std::string_view(error.what()).find("cannot be written as C") != std::string_view::npos) throw NotExportable();
  throw;
}

Forward compile(const RandomProgram& program, const Captured& captured, Mode mode) {
  Forward forward = [&program, &captured, mode](const Tensors& arguments) {
    return run_instructions(program, {arguments, captured.variables, captured.tensors, mode == Mode::plain}, mode);
  };
  if (mode == Mode::traced_under_tapes) forward = tf::function(forward);
  const auto body = [&program, &captured, forward, mode](const Tensors& arguments) {
    return run_to_order(program, forward, {arguments, captured.variables}, mode, program.order);
  };
  if (mode == Mode::traced) return tf::function(body);
  if (mode == Mode::compiled) return tf::function(body, {.jit_compile = true});
  if (mode == Mode::exported) return exported(program, body, captured.variables);
  if (mode != Mode::session) return body;

  const tf::Graph graph;
  const auto building = graph.as_default();
  Tensors placeholders;
  for (tf::Shape shape : program.arguments) {
    if (shape.rank() > 0) shape.set(0, tf::Shape::kUnknown);
    placeholders.push_back(tf::placeholder(program.dtype, shape));
  }
  Tensors fetches;
  const tf::Operation effects = tf::group_effects([&] { fetches = body(placeholders); });
  return [=, session = tf::Session(graph)](const Tensors& arguments) {
    tf::Feeds feeds;
    for (size_t i = 0; i < arguments.size(); ++i) feeds.emplace_back(placeholders[i], arguments[i]);
    return session.run(fetches, feeds, {effects});
  };
}

/// Makes the program's inputs from the library's random state. Unless `nudge` is 0, each element is then moved by a few
/// roundings of a float32, in a pattern that depends on that number.
Tensor input_values(const RandomProgram& program, const tf::Shape& shape, int nudge) {
  Tensor values = random_values(shape, program.dtype);
  if (nudge == 0) return values;
  std::mt19937 engine(nudge + static_cast<unsigned>(values.size()));
  std::vector<double> factors(values.size());
  for (double& factor : factors) factor = 1 + (engine() % 2 == 0 ? 5e-7 : -5e-7);
  return values * tf::cast(tf::constant(factors, shape), program.dtype);
}

/// Assigns a new variable over the first, and replaces the captured tensors together with their container.
void rebind(const RandomProgram& program, Captured& captured, int nudge) {
  if (!captured.variables.empty()) {
    captured.variables[0] = tf::Variable(input_values(program, program.variables[0], nudge));
  }
  Tensors tensors;
  for (const tf::Shape& shape : program.captures) tensors.push_back(input_values(program, shape, nudge));
  captured.tensors = std::move(tensors);
}

/// Calls the program three times, replacing the captures before the last call, and gives all results, arguments and
/// variables. They are compared only afterwards, which reveals a call that overwrites the tensors of an earlier one.
Tensors observe(const RandomProgram& program, Mode mode, uint64_t values_seed, int nudge = 0) {
  tf::random::set_seed(values_seed);
  Captured captured;
  for (const tf::Shape& shape : program.variables) captured.variables.emplace_back(input_values(program, shape, nudge));
  rebind(program, captured, nudge);
  auto call = compile(program, captured, mode);
  Tensors seen;
  for (int calls = 0; calls < 3; ++calls) {
    if (calls == 2) {
      seen.insert(seen.end(), captured.variables.begin(), captured.variables.end());
      rebind(program, captured, nudge);
      const bool is_built_once = mode == Mode::session || mode == Mode::exported;
      if (is_built_once) call = compile(program, captured, mode);
    }
    Tensors arguments;
    for (const tf::Shape& shape : program.arguments) arguments.push_back(input_values(program, shape, nudge));
    for (const Tensor& result : call(arguments)) seen.push_back(result);
    seen.insert(seen.end(), arguments.begin(), arguments.end());
  }
  seen.insert(seen.end(), captured.variables.begin(), captured.variables.end());
  return seen;
}

/// The least and the greatest value that eager code gives for each element.
struct Bounds {
  Tensors low;
  Tensors high;
};

/// In float32, summing in another order now and then puts an element on the other side of a kink or a comparison. Such
/// a difference is accepted only if eager code varies as much when its inputs are perturbed by rounding errors.
Bounds bounds_under_rounding(const RandomProgram& program, uint64_t values_seed, Bounds bounds) {
  for (int nudge = 1; nudge <= 16; ++nudge) {
    const Tensors nudged = observe(program, Mode::plain, values_seed, nudge);
    for (size_t i = 0; i < nudged.size(); ++i) {
      bounds.low[i] = tf::minimum(bounds.low[i], nudged[i]);
      bounds.high[i] = tf::maximum(bounds.high[i], nudged[i]);
    }
  }
  return bounds;
}

/// Describes how `got` is outside the bounds, or gives "" if it is not. A pass may change the order of a sum, so the
/// tolerance is relative to the largest element.
std::string difference(const Tensor& got, const Tensor& low, const Tensor& high) {
  if (got.dtype() != low.dtype() || got.shape() != low.shape()) return "the shape " + to_string(got.shape());
  if (got.size() == 0) return "";
  const double scale = std::fmax(1, tf::reduce_max(tf::abs(low)).item<double>());
  const auto error = tf::reduce_max(tf::maximum(low - got, got - high)).item<double>();
  const double tolerance = got.dtype() == tf::float32 ? 2e-4 : 1e-10;
  if (error <= scale * tolerance) return "";
  return fmt::format("an error of {} among values up to {}", error, scale);
}

std::string first_difference(const Tensors& got, const Bounds& bounds) {
  for (size_t i = 0; i < bounds.low.size(); ++i) {
    const std::string found = difference(got.at(i), bounds.low[i], bounds.high[i]);
    if (!found.empty()) return fmt::format("result {}, {}, has {}", i, to_string(bounds.low[i].shape()), found);
  }
  return "";
}

using Modes = std::vector<Mode>;
const Modes kWithoutCompiler = {Mode::eager, Mode::traced, Mode::traced_under_tapes, Mode::session};

std::string disagreement(const RandomProgram& program, Scale scale, uint64_t values_seed, const Modes& modes) {
  const char* stage = name_of(Mode::plain);
  try {
    const Tensors want = observe(program, Mode::plain, values_seed);
    for (const Mode mode : modes) {
      if (mode == Mode::eager && !program.has_control_flow) continue;
      if (mode == Mode::traced_under_tapes && (program.order == 0 || scale != Scale::nested)) continue;
      stage = name_of(mode);
      const Tensors got = observe(program, mode, values_seed);
      std::string found = first_difference(got, {want, want});
      if (!found.empty() && program.dtype == tf::float32) {
        found = first_difference(got, bounds_under_rounding(program, values_seed, {want, want}));
      }
      if (!found.empty()) return fmt::format("{}: {}", stage, found);
    }
  } catch (const tf::Error& error) {
    return fmt::format("{}: {}", stage, error.what());
  }
  return "";
}

unsigned setting(const char* name, unsigned otherwise) {
  const char* text = std::getenv(name);
  return text == nullptr ? otherwise : std::stoul(text);
}

unsigned num_seeds() { return setting("TAPEFLOW_TEST_SEEDS", 80); }

/// Programs that cannot be exported do not count.
void check_programs(Scale scale, unsigned count, unsigned skipped = 0, const Modes& modes = kWithoutCompiler) {
  constexpr unsigned kMostSeedsForEach = 50;
  const unsigned first = setting("TAPEFLOW_TEST_FIRST_SEED", 0) + skipped;
  unsigned checked = 0;
  for (unsigned seed = first; checked < count && seed < first + count * kMostSeedsForEach; ++seed) {
    INFO("seed " << seed);
    const RandomProgram program = make_random_program(seed, scale);
    try {
      const std::string found = disagreement(program, scale, seed, modes);
      if (!found.empty()) FAIL_CHECK(found << "\n" << program.listing());
      ++checked;
    } catch (const NotExportable&) {
      continue;
    }
  }
  CHECK(checked == count);
}

}  // namespace

TEST_CASE("random programs agree eagerly, traced and in a Session", "[random_program]") {
  check_programs(Scale::small, num_seeds());
}

TEST_CASE("nested loops, branches and mapped functions agree with plain code", "[random_program]") {
  check_programs(Scale::nested, num_seeds() / 5);
}

TEST_CASE("random programs agree when compiled", "[random_program]") {
  check_programs(Scale::small, num_seeds() / 4, /*skipped=*/0, {Mode::compiled});
  check_programs(Scale::nested, num_seeds() / 10, /*skipped=*/0, {Mode::compiled});
  check_programs(Scale::tall, num_seeds() / 40, /*skipped=*/0, {Mode::compiled});
}

TEST_CASE("random programs agree when exported as C", "[random_program]") {
  check_programs(Scale::small, num_seeds() / 10, /*skipped=*/0, {Mode::exported});
  check_programs(Scale::nested, num_seeds() / 20, /*skipped=*/0, {Mode::exported});
}

TEST_CASE("random programs agree with any one pass off, or all", "[random_program]") {
  const std::vector<std::string> passes = tf::plan_passes();
  unsigned skipped = 0;
  const auto check_further_programs = [&] {
    skipped += num_seeds();
    check_programs(Scale::small, num_seeds() / 10, skipped);
    check_programs(Scale::nested, num_seeds() / 40, skipped);
  };
  for (const std::string& pass : passes) {
    INFO("without " << pass);
    tf::set_plan_pass_enabled(pass, false);
    check_further_programs();
    tf::set_plan_pass_enabled(pass, true);
  }

  INFO("without any pass");
  for (const std::string& pass : passes) tf::set_plan_pass_enabled(pass, false);
  check_further_programs();
  for (const std::string& pass : passes) tf::set_plan_pass_enabled(pass, true);
  CHECK_THROWS_AS(tf::set_plan_pass_enabled("no such pass", false), tf::Error);
}

TEST_CASE("random programs agree on two threads", "[random_program][threads]") {
  const int before = tf::num_threads();
  tf::set_num_threads(2);
  check_programs(Scale::tall, num_seeds() / 8);
  check_programs(Scale::large, num_seeds() / 40);
  tf::set_num_threads(before);
}
