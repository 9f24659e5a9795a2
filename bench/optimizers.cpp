// What an optimizer's step costs on one thread: tapeflow run bench/optimizers.cpp
#include <cstdio>
#include <random>
#include <tapeflow/tapeflow.hpp>

#include "timing.hpp"

namespace tf = tapeflow;

namespace {

/// A whole step: the gather, its gradient and the update, on other random rows each time.
template <class Optimizer>
double time_sparse_step(int table_rows, int rows_touched) {
  const tf::Variable table(tf::ones({table_rows, 32}));
  const Optimizer optimizer;
  std::mt19937 generator;
  std::vector<int> rows(rows_touched);
  return median_microseconds(21, 5, [&] {
    for (int& row : rows) row = static_cast<int>(generator() % table_rows);
    optimizer.minimize([&] { return tf::reduce_sum(tf::square(tf::gather(table, tf::constant(rows)))); }, {table});
  });
}

/// The update alone.
template <class Optimizer>
double time_dense_update(int count, int size) {
  tf::Variables variables;
  for (int i = 0; i < count; ++i) variables.emplace_back(tf::ones({size}));
  const tf::Gradients gradients(count, tf::random::normal({size}));
  const Optimizer optimizer;
  return median_microseconds(101, 20, [&] { optimizer.apply_gradients(gradients, variables); });
}

}  // namespace

int main() {
  using tf::train::Adagrad, tf::train::Adam, tf::train::GradientDescent;
  tf::set_num_threads(1);
  std::printf("A sparse step on a table of 32 columns, in microseconds\n%10s %10s %16s %10s\n", "rows", "touched",
              "GradientDescent", "Adagrad");
  for (const int touched : {100, 1'000, 10'000}) {
    for (const int rows : {10'000, 100'000, 1'000'000}) {
      std::printf("%10d %10d %16.1f %10.1f\n", rows, touched, time_sparse_step<GradientDescent>(rows, touched),
                  time_sparse_step<Adagrad>(rows, touched));
    }
  }
  std::printf("\nA dense update, in microseconds\n%10s %10s %16s %10s\n", "variables", "floats", "GradientDescent",
              "Adam");
  for (const auto& [count, size] : {std::pair{1, 16}, {101, 16}, {1, 235'000}}) {
    std::printf("%10d %10d %16.2f %10.2f\n", count, size, time_dense_update<GradientDescent>(count, size),
                time_dense_update<Adam>(count, size));
  }
}
