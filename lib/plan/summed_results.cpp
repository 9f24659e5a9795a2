#include "lib/plan/summed_results.hpp"

#include <algorithm>
#include <optional>

#include "lib/ops/train/replicas.hpp"

namespace tapeflow {
namespace {

bool is_sum(const Step& step) { return step.op != nullptr && is_sum_over_replicas(*step.op); }

/// Returns nothing if the result depends on no sum.
std::optional<UnsummedSources> unsummed_sources(const Program& program, ValueId result) {
  std::vector<bool> reached(program.values.size());
  reached[result] = true;
  bool has_sum = false;
  for (auto step = program.steps.rbegin(); step != program.steps.rend(); ++step) {
    if (std::ranges::none_of(step->outputs, [&](ValueId output) { return reached[output]; })) continue;
    if (is_sum(*step)) {
      has_sum = true;
    } else {
      for (const ValueId input : step->inputs) reached[input] = true;
    }
  }
  if (!has_sum) return std::nullopt;

  UnsummedSources sources;
  for (size_t i = 0; i < program.arguments.size(); ++i) {
    if (reached[program.arguments[i]]) sources.arguments.push_back(i);
  }
  for (ValueId value = 0; value < std::ssize(reached); ++value) {
    if (reached[value] && program.is_constant(value)) sources.has_constants = true;
  }
  return sources;
}

}  // namespace

std::map<size_t, UnsummedSources> find_summed_results(const Program& program) {
  std::map<size_t, UnsummedSources> found;
  if (std::ranges::none_of(program.steps, is_sum)) return found;
  for (size_t i = 0; i < program.results.size(); ++i) {
    if (const auto sources = unsummed_sources(program, program.results[i])) found.emplace(i, *sources);
  }
  return found;
}

}  // namespace tapeflow
