#include "test/plan/program_builder.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/random.hpp"
#include "tapeflow/reduction.hpp"

using tf::Shape;
using tf::Tensor;
using tf::Tensors;

std::string text(const Dims& dims) { return fmt::format("[{}]", fmt::join(dims, ", ")); }

std::string RandomProgram::listing() const {
  std::string lines = fmt::format("{}, with derivatives to order {}\n", to_string(dtype), order);
  for (const Instruction& instruction : instructions) lines += instruction.text + "\n";
  return lines + "results: " + text({results.begin(), results.end()});
}

Tensors Machine::values_at(const Ids& numbers) const {
  Tensors picked;
  for (const int number : numbers) picked.push_back(values[number]);
  return picked;
}

Tensors Body::call(Machine machine, const Tensors& parameters) const {
  machine.values.resize(first_parameter);  // There are more if the instruction is repeated later in the program.
  machine.values.insert(machine.values.end(), parameters.begin(), parameters.end());
  for (const Instruction& instruction : instructions) {
    for (const Tensor& value : instruction.run(machine)) machine.values.push_back(value);
  }
  return machine.values_at(results);
}

bool Body::is_stateful() const { return std::ranges::any_of(instructions, &Instruction::is_stateful); }

std::string Body::listing() const {
  std::string lines = fmt::format("{{ from v{}", first_parameter);
  for (const Instruction& instruction : instructions) {
    for (const char letter : "\n" + instruction.text) lines += letter == '\n' ? "\n  " : std::string(1, letter);
  }
  return lines + "\n  results: " + text({results.begin(), results.end()}) + " }";
}

Tensor random_values(const Shape& shape, tf::DType dtype) {
  return tf::random::uniform(shape, {.minval = -1, .maxval = 1, .dtype = dtype});
}

ProgramBuilder::ProgramBuilder(unsigned seed, Scale scale)
    : most_elements_(scale == Scale::large ? 400'000 : 20'000), random_(seed) {
  program_.dtype = chance(2) ? tf::float32 : tf::float64;
  program_.order = below(3);
  extents_ = {one_of<int64_t>({1, 2, 3, 4, 8}), one_of<int64_t>({1, 5, 7, 16, 17}), one_of<int64_t>({6, 33, 64, 101})};
  if (chance(12)) extents_[0] = 0;
  if (chance(6)) extents_[2] = one_of<int64_t>({1024, 1031, 2500});
  if (scale == Scale::nested) extents_ = {extents_[0], one_of<int64_t>({1, 2, 5}), one_of<int64_t>({3, 7, 9})};
  if (scale == Scale::tall) extents_[2] = one_of<int64_t>({128, 191, 193, 389, 1100});
  if (scale == Scale::large) extents_ = {one_of<int64_t>({256, 301}), one_of<int64_t>({320, 515})};
  argument({extents_.back(), extents_[1]});
}

void ProgramBuilder::choose_results() {
  program_.results = {last()};
  for (int more = below(4); more > 0; --more) program_.results.push_back(below(last() + 1));
  for (int value = 0; value < last(); ++value) {
    if (std::count(used_.begin(), used_.end(), value) == 0 && !chance(4)) program_.results.push_back(value);
  }
}

int64_t ProgramBuilder::extent_to_multiply(int64_t others) {
  const int64_t extent = one_of(extents_);
  return extent * others <= most_elements_ ? extent : 1;
}

int ProgramBuilder::add(Instruction instruction) {
  const int first = last() + 1;
  for (const Tensor& value : instruction.run(machine_)) machine_.values.push_back(value);
  instruction.text = fmt::format("v{} = {}  {}", first, instruction.text, text(dims(first)));
  program_.instructions.push_back(std::move(instruction));
  return first;
}

int ProgramBuilder::apply(std::string name, const Ids& inputs,
                          const std::function<tf::TensorList(const Tensors&)>& function) {
  name += " of";
  for (const int input : inputs) name += fmt::format(" v{}", input);
  used_.insert(used_.end(), inputs.begin(), inputs.end());
  const auto run = [=](const Machine& machine) -> Tensors { return function(machine.values_at(inputs)); };
  return add({.text = name, .run = run});
}

int ProgramBuilder::apply(const std::string& name, int x, const std::function<tf::TensorList(X)>& function) {
  return apply(name, Ids{x}, [=](const Tensors& in) { return function(in[0]); });
}

int ProgramBuilder::apply(const Unary& op, int x) { return scaled_down(apply(op.name, x, op.apply)); }

int ProgramBuilder::apply(const Binary& op, int x, int y) {
  if (chance(2)) std::swap(x, y);
  return scaled_down(apply(op.name, Ids{x, y}, [op](const Tensors& in) { return op.apply(in[0], in[1]); }));
}

int ProgramBuilder::scaled_down(int x) {
  const double largest = size(x) == 0 ? 0 : tf::reduce_max(tf::abs(machine_.values[x])).item<double>();
  return largest < 16 ? x : apply(fmt::format("x / {}", largest), x, [=](X v) { return v / largest; });
}

Body ProgramBuilder::build_body(const Tensors& parameters, const std::function<Ids()>& add_instructions) {
  Body body{.first_parameter = last() + 1};
  std::vector<Instruction> outside = std::exchange(program_.instructions, {});
  machine_.values.insert(machine_.values.end(), parameters.begin(), parameters.end());
  body.results = add_instructions();
  body.sample_results = samples(body.results);
  body.instructions = std::exchange(program_.instructions, std::move(outside));
  machine_.values.resize(body.first_parameter);
  std::erase_if(used_, [&](int value) { return value >= body.first_parameter; });
  return body;
}

int ProgramBuilder::argument(const Dims& shape) {
  const size_t index = program_.arguments.size();
  program_.arguments.emplace_back(shape);
  machine_.arguments.push_back(random_values(shape, program_.dtype));
  return add({"argument", [=](const Machine& machine) { return Tensors{machine.arguments[index]}; }});
}

int ProgramBuilder::capture(const Dims& shape) {
  const size_t index = program_.captures.size();
  program_.captures.emplace_back(shape);
  machine_.captures.push_back(random_values(shape, program_.dtype));
  return add({"capture", [=](const Machine& machine) { return Tensors{machine.captures[index]}; }});
}

size_t ProgramBuilder::variable(const Dims& shape) {
  const tf::Shapes& shapes = program_.variables;
  const size_t index = std::find(shapes.begin(), shapes.end(), Shape(shape)) - shapes.begin();
  if (index == shapes.size()) {
    program_.variables.emplace_back(shape);
    machine_.variables.emplace_back(random_values(shape, program_.dtype));
  }
  return index;
}

int ProgramBuilder::read(size_t index) {
  const auto run = [=](const Machine& machine) { return Tensors{machine.variables[index].value()}; };
  return add({.text = fmt::format("w{}", index), .run = run, .is_stateful = true});
}

int ProgramBuilder::operand(const Dims& shape) {
  Ids fitting;
  for (int value = 0; value <= last(); ++value) {
    if (dims(value) == shape) fitting.push_back(value);
  }
  if (!fitting.empty() && !chance(4)) return one_of(fitting);
  if (chance(2)) return argument(shape);
  if (chance(2)) return read(variable(shape));
  if (!chance(3)) return capture(shape);
  const Tensor constant = random_values(shape, program_.dtype);
  return add({"constant", [=](const Machine&) { return Tensors{constant}; }});
}

Dims ProgramBuilder::broadcastable_with(int x) {
  Dims shape = dims(x);
  if (chance(3)) return shape;
  for (int64_t& extent : shape) {
    if (chance(2)) extent = 1;
  }

  // Sometimes it is `x` that is broadcast, along its first axis of extent 1.
  const Dims own = dims(x);
  const auto unit_axis = std::find(own.begin(), own.end(), 1) - own.begin();
  if (unit_axis < rank(x) && chance(2)) shape[unit_axis] = extent_to_multiply(size(x));

  const int dropped_axes = chance(2) ? 0 : below(rank(x) + 1);
  shape.erase(shape.begin(), shape.begin() + dropped_axes);
  return shape;
}

int ProgramBuilder::reshaped(int x, const Dims& shape) {
  return dims(x) == shape ? x : apply("reshape", x, [=](X v) { return tf::reshape(v, shape); });
}

int ProgramBuilder::with_rank(int x, int wanted) {
  Dims shape = dims(x);
  while (std::ssize(shape) > wanted) {
    shape[1] *= shape[0];
    shape.erase(shape.begin());
  }
  while (std::ssize(shape) < wanted) shape.insert(shape.begin() + below(std::ssize(shape) + 1), 1);
  return reshaped(x, shape);
}
