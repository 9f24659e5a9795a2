// The moves of a random program that add a loop, a branch or a mapped function, each with a random body. Their
// instructions run either the library's transform or the plain C++ that it stands for, as the Machine says.
#pragma once

#include "test/plan/program_builder.hpp"

class ControlBuilder : protected ProgramBuilder {
 public:
  virtual ~ControlBuilder() = default;

 protected:
  ControlBuilder(unsigned seed, Scale scale)
      : ProgramBuilder(seed, scale), controls_left_(scale == Scale::nested ? 3 : 1) {}

  /// Where the body that is being built may draw random numbers.
  enum class Draws {
    anywhere,
    fixed_number,  // Under `recompute`, every iteration must draw equally often.
    once,          // `vmap` gives each op its keys for all examples, so only a single draw matches the loop.
    never,
  };

  /// The side effects that the body that is being built may have.
  struct Effects {
    bool may_assign = true;
    Draws draws = Draws::anywhere;
  };

  /// Adds a few instructions of any kind that start from `x`.
  virtual void add_move(int x) = 0;
  /// Combines two values with a random elementwise op.
  virtual int combine(int x, int y) = 0;

  void scan(int x);
  void for_loop(int x);
  void while_loop(int x);
  void cond(int x);
  void vmap(int x);

  Effects effects_;

 private:
  /// Counts a further loop, branch or mapped function around `x`, unless that would make the program too slow.
  bool admit(int x);
  /// The effects for the body of a loop or a branch.
  Effects effects_inside(bool runs_a_known_number_of_times, bool recomputes) const;
  /// Builds a body that will run up to `repeats` times: a few moves, and then `add_results`.
  Body random_body(const tf::Tensors& parameters, int start, int64_t repeats, Effects effects,
                   const std::function<Ids(int first_move)>& add_results);
  void add_control(const std::string& name, const Ids& inputs, const std::vector<Body>& bodies,
                   const std::function<tf::Tensors(const Machine&, const tf::Tensors& inputs)>& run);

  /// `x` if it is short along `axis`, and otherwise a value whose slices along that axis have the shape of `x`.
  int sliceable(int x, int axis);
  int scalar_from(int x);
  /// A value of that shape which depends on `x`.
  int fitted(int x, const Dims& shape);
  /// `x`, and a few other values, as the first carry of a loop.
  Ids carries_from(int x);
  /// The next carry in a body whose first parameters are the carry.
  Ids next_carries(int first_parameter, size_t count, int first_move);
  /// One of the values that the body's moves gave, with a rank that leaves room for stacking.
  int output_since(int first_move);

  int controls_left_;  // Tracing them takes most of the test's time.
};
