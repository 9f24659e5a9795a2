// The C printer, behind `export_c` and `jit_compile`. The input chooses a program and the names in it.
#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <numeric>
#include <optional>
#include <random>

#include "tapeflow/graph/function.hpp"
#include "test/fuzz/chosen_program.hpp"
#include "test/fuzz/target.hpp"
#include "test/support/exported_function.hpp"

namespace tapeflow::fuzz {
namespace {

// Starting compilers takes far longer than all the rest, so only one input in this many is compiled.
constexpr unsigned kInputsForEachCompiled = 32;

// Undefined behaviour in the C then stops the process, with no need for a sanitizer's library.
constexpr const char* kTrapUndefined = "-fsanitize=undefined,float-cast-overflow -fsanitize-undefined-trap-on-error";

using Function = ExportedFunction::Function;

Texts c_printer_seeds() {
  std::mt19937 random(1);
  Texts seeds(64, std::string(200, '\0'));
  for (std::string& seed : seeds) std::ranges::generate(seed, [&] { return static_cast<char>(random()); });
  return seeds;
}

// The choice follows from the input, so that a finding repeats.
bool is_compiled(const std::string& input) {
  return std::accumulate(input.begin(), input.end(), 0U) % kInputsForEachCompiled == 0;
}

/// The program as a function, with variables of its own.
Function function_of(const ChosenProgram& program, const Names& names) {
  return [&program, &names, variables = program.make_variables(names)](const Tensors& inputs) {
    return program.run(inputs, variables, names.message);
  };
}

std::vector<io::InputSpec> inputs_of(const ChosenProgram& program, const Names& names) {
  std::vector<io::InputSpec> inputs;
  for (const Tensor& argument : program.arguments) {
    inputs.push_back({names.arguments[inputs.size()], argument.dtype(), argument.shape()});
  }
  return inputs;
}

/// The header and the source, or nothing if the export is refused.
std::optional<std::string> exported_text(const ChosenProgram& program, const Names& names) {
  const ScratchFolder folder;
  const auto write = [&] {
    io::export_c(folder.path(program.stem + ".c"), function_of(program, names), inputs_of(program, names));
  };
  if (succeeds(write, kAnyError)) return folder.read(program.stem + ".h") + folder.read(program.stem + ".c");
  require(folder.file_count() == 0, "a refused export writes nothing");
  return std::nullopt;
}

Texts with_underscores_for_punctuation(Texts names) {
  const auto is_punctuation = [](char letter) {
    return !(letter >= 'a' && letter <= 'z') && !(letter >= 'A' && letter <= 'Z') && !(letter >= '0' && letter <= '9');
  };
  for (std::string& name : names) std::ranges::replace_if(name, is_punctuation, '_');
  return names;
}

// Letters, digits and underscores cannot end a comment or start a statement. If the export is the same with only those,
// and with no message, then nothing else of the user's text has reached it.
void check_that_text_stays_text(const ChosenProgram& program, const std::string& text) {
  const Names plain{.arguments = with_underscores_for_punctuation(program.chosen_names.arguments),
                    .variables = with_underscores_for_punctuation(program.chosen_names.variables),
                    .message = ""};
  require(exported_text(program, plain) == text, "only the letters and digits of names reach the C");
}

void check_header_as_cpp(const std::string& header) {
  const std::string command = "cc -x c++ -Wall -Wextra -Werror -fsyntax-only '" + kFolder.write("input", header) + "'";
  require(std::system(command.c_str()) == 0, "the header compiles as C++");
}

bool are_close(double got, double want, DType dtype) {
  const double tolerance = dtype == float32 ? 1e-4 : 1e-11;
  // Results near the smallest normal number lose digits, and a product of such a number and a large one does too.
  const double negligible = dtype == float32 ? 1e-35 : 1e-300;
  return std::abs(got - want) <= tolerance * std::abs(want) + negligible && std::isfinite(want);
}

bool agree(const Tensor& got, const Tensor& want, bool may_round) {
  if (got.dtype() != want.dtype() || got.shape() != want.shape()) return false;
  if (!is_floating(want.dtype())) return got.to_vector<int64_t>() == want.to_vector<int64_t>();
  return std::ranges::equal(got.to_vector<double>(), want.to_vector<double>(), [&](double a, double b) {
    if (std::isnan(b)) return std::isnan(a);
    return (a == b && std::signbit(a) == std::signbit(b)) || (may_round && are_close(a, b, want.dtype()));
  });
}

// The second call shows what the first assigned. If eager code throws, the other need not, since it leaves out the
// checks of values that nothing uses.
void check_against_eager(const ChosenProgram& program, const Function& other, const char* promise) {
  const Function eager = function_of(program, program.chosen_names);
  for (int call = 0; call < 2; ++call) {
    Tensors want;
    run_functions_eagerly(true);
    const bool eager_returns = succeeds([&] { want = eager(program.arguments); }, kAnyError);
    run_functions_eagerly(false);
    if (!eager_returns) {
      succeeds([&] { other(program.arguments); }, kAnyError);
      return;
    }

    const Tensors got = other(program.arguments);
    for (size_t i = 0; i < want.size(); ++i) {
      if (agree(got[i], want[i], /*may_round=*/i + 1 == want.size())) continue;
      std::fprintf(stderr, "result %zu is %s instead of %s\n", i, to_string(got[i]).c_str(),
                   to_string(want[i]).c_str());
      require(false, promise);
    }
  }
}

void check_traced(const ChosenProgram& program, bool jit_compile) {
  const auto plain = function_of(program, program.chosen_names);
  const auto traced = function([&](const Tensors& inputs) { return plain(inputs); }, {.jit_compile = jit_compile});
  check_against_eager(program, traced, jit_compile ? "compiled code agrees" : "interpreted code agrees");
}

void fuzz_c_printer(const std::string& input) {
  const ChosenProgram program(input);
  const Names& names = program.chosen_names;
  const std::optional<std::string> text = exported_text(program, names);
  if (!text) return;
  check_that_text_stays_text(program, *text);
  check_traced(program, /*jit_compile=*/false);
  if (!is_compiled(input)) return;

  const ExportedFunction exported(function_of(program, names), inputs_of(program, names), program.stem, kTrapUndefined);
  check_header_as_cpp(exported.header());
  const auto call_exported = [&](const Tensors& inputs) {
    const std::optional<Tensors> results = exported.try_call(inputs);
    if (!results) throw Error("the exported function returned 1");
    return *results;
  };
  check_against_eager(program, call_exported, "exported code agrees");

  setenv("CC", ("cc "s + kTrapUndefined).c_str(), /*overwrite=*/1);
  setenv("TAPEFLOW_CACHE_DIR", kFolder.path("cache").c_str(), /*overwrite=*/1);
  check_traced(program, /*jit_compile=*/true);
  std::filesystem::remove_all(kFolder.path("cache"));
}

}  // namespace

constinit const Target kCPrinter{"c", c_printer_seeds, fuzz_c_printer};

}  // namespace tapeflow::fuzz
