// Times one program of the comparison in one mode, for compare_programs.py.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <map>
#include <string>
#include <vector>

#include "programs.hpp"

namespace programs {
namespace {

// Prints a line of JSON: the time of the first call, the median time of those after it, and a check value.
int report(const auto& function, const Tensors& arguments) {
  constexpr double kMicrosecondsToSpend = 300'000;
  Tensors results;
  auto timed_call = [&] {
    const auto start = std::chrono::steady_clock::now();
    results = function(arguments);
    return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
  };
  const double first = timed_call();
  std::vector<double> times;
  for (double spent = 0; spent < kMicrosecondsToSpend; spent += times.back()) times.push_back(timed_call());
  std::sort(times.begin(), times.end());
  const double median = times[times.size() / 2];

  double check = 0;
  for (const Tensor& result : results) check += tf::reduce_sum(tf::abs(result)).item<double>();
  if (!std::isfinite(check)) {  // JSON has no such numbers.
    std::fputs("programs: the results are not finite\n", stderr);
    return 1;
  }
  std::printf("{\"us_per_call\": %.1f, \"first_call_us\": %.0f, \"check\": %.12g}\n", median, first, check);
  return 0;
}

int usage() {
  std::fputs("usage: programs NAME eager|traced|compiled\n       programs ode by-hand\n", stderr);
  return 2;
}

int run(const std::string& name, const std::string& mode) {
  const std::map<std::string, Program (*)()> by_name = {{"ode", ode},
                                                        {"recurrence", recurrence},
                                                        {"trajectory", trajectory},
                                                        {"kalman", kalman},
                                                        {"schools", schools},
                                                        {"logistic", logistic},
                                                        {"jacobian", jacobian},
                                                        {"hessian", hessian},
                                                        {"examples", examples},
                                                        {"process", process},
                                                        {"volatility", volatility},
                                                        {"markov", markov},
                                                        {"kinematics", kinematics},
                                                        {"rollouts", rollouts},
                                                        {"bounce", bounce}};
  if (!by_name.contains(name)) return usage();
  const Program program = by_name.at(name)();
  if (mode == "eager") return report(program.run, program.arguments);
  if (mode == "traced") return report(tf::function(program.run), program.arguments);
  if (mode == "compiled") return report(tf::function(program.run, {.jit_compile = true}), program.arguments);
  if (mode == "by-hand" && name == "ode") return report(ode_by_hand, program.arguments);
  return usage();
}

}  // namespace
}  // namespace programs

int main(int argc, char** argv) { return argc == 3 ? programs::run(argv[1], argv[2]) : programs::usage(); }
