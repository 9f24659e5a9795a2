// Adding instructions to a random program. Each runs as it is added, which tells its shapes and magnitudes.
#pragma once

#include <random>

#include "test/plan/random_program.hpp"

using X = const tf::Tensor&;
using Dims = std::vector<int64_t>;
using Ids = std::vector<int>;

struct Unary {
  const char* name;
  tf::Tensor (*apply)(X);
};

struct Binary {
  const char* name;
  tf::Tensor (*apply)(X, X);
};

std::string text(const Dims& dims);

/// Values are known by their numbers. What adds an instruction gives the number of its first value.
class ProgramBuilder {
 protected:
  ProgramBuilder(unsigned seed, Scale scale);

  // The standard's distributions differ between libraries, and its engines do not.
  int below(int64_t count) { return static_cast<int>(random_() % count); }
  bool chance(int one_in) { return below(one_in) == 0; }
  template <class T>
  T one_of(const std::vector<T>& items) {
    return items[below(std::ssize(items))];
  }

  int last() const { return static_cast<int>(machine_.values.size()) - 1; }
  int any_value() { return chance(2) ? last() : below(last() + 1); }
  Dims dims(int value) const { return machine_.values[value].shape().to_vector(); }
  int rank(int value) const { return machine_.values[value].rank(); }
  int64_t size(int value) const { return machine_.values[value].size(); }

  /// An extent that keeps a tensor with `others` elements along its other axes within `most_elements_`.
  int64_t extent_to_multiply(int64_t others);
  Dims broadcastable_with(int x);

  int add(Instruction instruction);
  int apply(std::string name, const Ids& inputs, const std::function<tf::TensorList(const tf::Tensors&)>& function);
  int apply(const std::string& name, int x, const std::function<tf::TensorList(X)>& function);
  int apply(const Unary& op, int x);
  int apply(const Binary& op, int x, int y);
  /// Scales a large value down, since it would magnify rounding errors and in the end overflow.
  int tamed(int x);

  /// The index of the variable of that shape, which is made if there is none.
  size_t variable(const Dims& shape);
  int read(size_t index);
  /// Mostly a value that exists already, else a new argument, variable, capture or constant.
  int operand(const Dims& shape);

  int reshaped(int x, const Dims& shape);
  int with_rank(int x, int wanted);

  /// Makes results of the last value, a few others, and most of those that nothing uses.
  void choose_results();

  int64_t most_elements_;
  Dims extents_;  // With few extents, values often fit each other.
  RandomProgram program_;

 private:
  int argument(const Dims& shape);
  int capture(const Dims& shape);

  std::mt19937 random_;
  Ids used_;
  Machine machine_;
};
