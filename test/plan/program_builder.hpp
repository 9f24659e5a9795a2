// Adding instructions to a random program. Each instruction runs as soon as it is added, so that later ones can be
// chosen to suit the shapes and magnitudes of its values.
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

/// The instructions of a loop, a branch or a mapped function. They may use any value from before the body. Its
/// parameters take the next numbers, and all its numbers are free again after it.
struct Body {
  int first_parameter = 0;
  std::vector<Instruction> instructions = {};
  Ids results = {};
  tf::Tensors sample_results = {};  // What it gave while it was built.

  tf::Tensors call(Machine machine, const tf::Tensors& parameters) const;
  bool is_stateful() const;
  std::string listing() const;
};

/// Values are identified by their numbers. A function that adds an instruction gives the number of its first output.
class ProgramBuilder {
 protected:
  ProgramBuilder(unsigned seed, Scale scale);

  // These use the engine directly, because the standard's distributions give different numbers in different libraries.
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
  tf::Tensors samples(const Ids& values) const { return machine_.values_at(values); }

  /// An extent that keeps a tensor with `others` elements along its other axes within `most_elements_`.
  int64_t extent_to_multiply(int64_t others);
  /// A random shape that broadcasts with the value `x`.
  Dims broadcastable_with(int x);

  int add(Instruction instruction);
  int apply(std::string name, const Ids& inputs, const std::function<tf::TensorList(const tf::Tensors&)>& function);
  int apply(const std::string& name, int x, const std::function<tf::TensorList(X)>& function);
  int apply(const Unary& op, int x);
  int apply(const Binary& op, int x, int y);
  /// Scales `x` down if it is large, since it would magnify rounding errors and eventually overflow.
  int scaled_down(int x);

  /// The instructions that `add_instructions` adds go into a body with these sample parameters. It gives the results.
  Body build_body(const tf::Tensors& parameters, const std::function<Ids()>& add_instructions);

  /// The index of the variable of that shape, which is made if there is none.
  size_t variable(const Dims& shape);
  int read(size_t index);
  /// A value of that shape: mostly one that exists already, else a new argument, variable, capture or constant.
  int operand(const Dims& shape);

  int reshaped(int x, const Dims& shape);
  int with_rank(int x, int wanted);

  /// Makes results of the last value, a few others, and most of those that nothing uses.
  void choose_results();

  int64_t most_elements_;
  Dims extents_;  // All shapes draw on these few extents, so that values often fit each other.
  RandomProgram program_;

 private:
  int argument(const Dims& shape);
  int capture(const Dims& shape);

  std::mt19937 random_;
  Ids used_;
  Machine machine_;
};
