#include "test/plan/random_program.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "tapeflow/activation.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/convolution.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/matmul.hpp"
#include "tapeflow/nn/bias_add.hpp"
#include "tapeflow/nn/dropout.hpp"
#include "tapeflow/nn/softmax.hpp"
#include "tapeflow/random.hpp"
#include "tapeflow/reduction.hpp"
#include "test/plan/random_program_control.hpp"

namespace {

using tf::Tensor;
using tf::Tensors;

const Unary kRelu = {"relu(x)", [](X x) { return tf::nn::relu(x); }};
const std::vector<Unary> kActivations = {
    kRelu,
    kRelu,
    {"tanh(x)", [](X x) { return tf::tanh(x); }},
    {"sigmoid(x)", [](X x) { return tf::sigmoid(x); }},
    {"gelu(x)", [](X x) { return tf::nn::gelu(x); }},
    {"leaky_relu(x)", [](X x) { return tf::nn::leaky_relu(x); }},
};
const std::vector<Unary> kUnaries = {
    {"-x", [](X x) { return -x; }},
    {"square(x)", [](X x) { return tf::square(x); }},
    {"abs(x)", [](X x) { return tf::abs(x); }},
    {"sin(x)", [](X x) { return tf::sin(x); }},
    {"exp(x * 0.25)", [](X x) { return tf::exp(x * 0.25); }},
    {"log(x * x + 1)", [](X x) { return tf::log(x * x + 1); }},
    {"rsqrt(square(x) + 1)", [](X x) { return tf::rsqrt(tf::square(x) + 1); }},
    {"1 - x", [](X x) { return 1 - x; }},
    {"x * 1 + 0", [](X x) { return x * 1 + 0; }},
    {"x / 3", [](X x) { return x / 3; }},
    {"pow(x, 2)", [](X x) { return tf::pow(x, 2); }},
    {"leaky_relu(x, 0.5)", [](X x) { return tf::nn::leaky_relu(x, {.alpha = 0.5}); }},
    {"clip(x, -0.3, 0.7)", [](X x) { return tf::clip_by_value(x, -0.3, 0.7); }},
    {"cast(sin(cast(x, float64)))", [](X x) { return tf::cast(tf::sin(tf::cast(x, tf::float64)), x.dtype()); }},
    {"x * cast(x > 0.1)", [](X x) { return x * tf::cast(x > 0.1, x.dtype()); }},
    {"identity(x)", [](X x) { return tf::identity(x); }},
    {"stop_gradient(x)", [](X x) { return tf::stop_gradient(x); }},
    {"x + ones_like(x)", [](X x) { return x + tf::ones_like(x); }},
    {"zeros_like(x) - x", [](X x) { return tf::zeros_like(x) - x; }},
};

const Binary kAdd = {"x + y", [](X x, X y) { return x + y; }};
const std::vector<Binary> kBinaries = {
    kAdd,
    kAdd,
    {"x - y", [](X x, X y) { return x - y; }},
    {"x * y", [](X x, X y) { return x * y; }},
    {"x * y + x", [](X x, X y) { return x * y + x; }},
    {"x / (y * y + 1)", [](X x, X y) { return x / (y * y + 1); }},
    {"maximum(x, y)", [](X x, X y) { return tf::maximum(x, y); }},
    {"squared_difference(x, y)", [](X x, X y) { return tf::squared_difference(x, y); }},
    {"where(x > y, x, -y)", [](X x, X y) { return tf::where(x > y, x, -y); }},
    {"where(y < 0.2, x, 0)", [](X x, X y) { return tf::where(y < 0.2, x, 0); }},
    {"where(x > 0.1 & ~(y >= 0.3), y, x)", [](X x, X y) { return tf::where((x > 0.1) & ~(y >= 0.3), y, x); }},
    // In these two, the branch that is not chosen is NaN, and so is its derivative.
    {"where(x > 0.2, sqrt(x) * y, y)", [](X x, X y) { return tf::where(x > 0.2, tf::sqrt(x) * y, y); }},
    {"where(y < 0.3, x, x * log(y) + rsqrt(y))",
     [](X x, X y) { return tf::where(y < 0.3, x, x * tf::log(y) + tf::rsqrt(y)); }},
};

int64_t number_of_parts(int64_t extent) {
  if (extent % 4 == 0) return 4;
  return extent % 3 == 0 ? 3 : 2;
}

struct Reduction {
  const char* name;
  decltype(&tf::reduce_sum) apply;
};
const Reduction kSum = {"sum", tf::reduce_sum};
const std::vector<Reduction> kReductions = {kSum, {"mean", tf::reduce_mean}, {"max", tf::reduce_max}};

struct Assignment {
  const char* name;
  decltype(&tf::Variable::assign) apply;
};
const std::vector<Assignment> kAssignments = {
    {"<-", &tf::Variable::assign}, {"+=", &tf::Variable::assign_add}, {"-=", &tf::Variable::assign_sub}};

/// Each move adds a few instructions that start from one value.
class Generator final : ControlBuilder {
 public:
  Generator(unsigned seed, Scale scale)
      : ControlBuilder(seed, scale), moves_per_control_(scale == Scale::nested ? 2 : 12) {
    int num_moves = scale == Scale::large ? 6 : 2 + below(14);
    if (scale == Scale::nested) {
      if (chance(2)) chain(last());
      (this->*one_of(kControlMoves))(last());
      num_moves = below(3);
    }
    for (int i = 0; i < num_moves; ++i) {
      if (scale == Scale::tall && chance(2)) {
        dense_layer(any_value());
      } else {
        add_move(any_value());
      }
    }
    choose_results();
  }

  const RandomProgram& program() const { return program_; }

 private:
  using Move = void (Generator::*)(int x);
  static const std::vector<Move> kMoves;
  static const std::vector<Move> kControlMoves;

  int moves_per_control_;

  void add_move(int x) override { (this->*one_of(chance(moves_per_control_) ? kControlMoves : kMoves))(x); }
  int combine(int x, int y) override { return apply(one_of(kBinaries), x, y); }

  int with_an_axis(int x) { return rank(x) == 0 ? with_rank(x, 1) : x; }
  int transposed(int x) {
    return apply("transpose", x, [](X v) { return tf::transpose(v); });
  }

  int biased(int x) {
    const int bias = operand({dims(x).back()});
    if (chance(2)) return apply(kAdd, x, bias);
    return apply("bias_add", Ids{x, bias}, [](const Tensors& in) { return tf::nn::bias_add(in[0], in[1]); });
  }

  /// `x` times a matrix, where either may be transposed by a flag, by an op, or by both.
  int product(int x, int64_t columns) {
    const tf::MatMulOptions flags{.transpose_a = chance(4), .transpose_b = chance(3)};
    const Dims shape = flags.transpose_b ? Dims{columns, dims(x)[1]} : Dims{dims(x)[1], columns};
    const int b = chance(4) ? transposed(operand({shape[1], shape[0]})) : operand(shape);
    return apply(fmt::format("matmul({}, {})", flags.transpose_a, flags.transpose_b),
                 Ids{flags.transpose_a ? transposed(x) : x, b},
                 [=](const Tensors& in) { return tf::matmul(in[0], in[1], flags); });
  }

  void chain(int x) {
    for (int links = 1 + below(6); links > 0; --links) {
      if (chance(2)) {
        x = apply(one_of(kBinaries), x, operand(broadcastable_with(x)));
      } else {
        x = apply(one_of(chance(3) ? kActivations : kUnaries), x);
      }
    }
  }

  void dense_layer(int x) {
    x = with_rank(x, 2);
    if (chance(4)) x = transposed(x);
    const int64_t rows = dims(x)[0];
    const int64_t columns = extent_to_multiply(std::max(rows, dims(x)[1]));
    int y = product(x, columns);
    if (chance(3)) y = apply(kAdd, y, product(operand(dims(x)), columns));
    if (chance(4)) y = apply(kAdd, y, operand(chance(3) ? Dims{rows, 1} : dims(y)));
    if (!chance(3)) y = biased(y);
    if (!chance(4)) y = apply(one_of(kActivations), y);
    scaled_down(y);
  }

  void recurrence(int x) {
    x = with_rank(x, 2);
    const int64_t width = dims(x)[1];
    if (width * width > most_elements_) return;
    const int weight = operand({width, width});
    for (int steps = 2 + below(3); steps > 0; --steps) {
      x = apply("matmul(x, y) / width", Ids{x, weight}, [=](const Tensors& in) {
        return width > 8 ? tf::matmul(in[0], in[1]) / width : tf::matmul(in[0], in[1]);
      });
      x = apply(one_of(kActivations), apply(kAdd, x, operand(dims(x))));
    }
  }

  void convolution(int x) {
    const int64_t side = most_elements_ > 100'000 ? 40 : 4 + below(7);
    const auto channels = [&] { return one_of<int64_t>({1, 3, 8, 16}); };
    if (rank(x) != 4 || dims(x)[1] < 4 || dims(x)[2] < 4 || dims(x)[3] == 0) {
      x = operand({std::min<int64_t>(extents_[0], 4), side, side + below(2), channels()});
    }
    const int64_t window = 1 + below(3);
    const bool same = chance(2);
    const tf::nn::Conv2DOptions options{.strides = chance(4) && same ? 2 : 1,
                                        .padding = same ? tf::Padding::same : tf::Padding::valid};
    x = apply(fmt::format("conv2d(stride {}, same {})", options.strides.height, same),
              Ids{x, operand({window, window, dims(x)[3], channels()})},
              [=](const Tensors& in) { return tf::nn::conv2d(in[0], in[1], options); });
    if (!chance(4)) x = biased(x);
    if (!chance(4)) x = apply(chance(4) ? one_of(kActivations) : kRelu, x);
    if (chance(2)) {
      x = apply("max_pool", x, [](X v) { return tf::nn::max_pool(v, 2); });
    } else if (chance(2)) {
      x = apply("avg_pool", x, [](X v) { return tf::nn::avg_pool(v, 2, {.padding = tf::Padding::same}); });
    }
    scaled_down(x);
  }

  void join(int x) {
    if (size(x) * 3 > most_elements_) return;
    const bool stacks = rank(x) == 0 || (rank(x) < 4 && chance(2));
    const int axis = below(rank(x) + (stacks ? 1 : 0));
    Ids parts{x};
    for (int more = below(3); more > 0; --more) {
      Dims shape = dims(x);
      if (!stacks && chance(2)) shape[axis] = below(std::min<int64_t>(shape[axis], 3) + 1);
      parts.push_back(chance(2) ? operand(shape) : apply(one_of(kUnaries), operand(shape)));
    }
    apply(fmt::format("{}(axis {})", stacks ? "stack" : "concat", axis), parts,
          [=](const Tensors& in) { return stacks ? tf::stack(in, axis) : tf::concat(in, axis); });
  }

  // Splits a value, works on the parts and may combine them again, as the gates of an LSTM do.
  void cut(int x) {
    x = with_an_axis(x);
    const int axis = below(rank(x));
    const int64_t extent = dims(x)[axis];
    const int64_t count = number_of_parts(extent);
    const bool unstacks = extent > 0 && extent < 9 && chance(2);
    const int64_t head = below(extent + 1);
    const int first = apply(fmt::format("{}(axis {})", unstacks ? "unstack" : "split", axis), x, [=](X v) {
      if (unstacks) return tf::unstack(v, axis, extent);
      return extent % count == 0 ? tf::split(v, count, axis) : tf::split(v, {head, -1}, axis);
    });
    Ids parts;
    const int last_part = last();
    for (int part = first; part <= last_part; ++part) {
      parts.push_back(chance(2) ? part : apply(one_of(kActivations), part));
    }
    if (chance(2)) std::swap(parts.front(), parts.back());
    if (chance(2)) {
      apply("rejoin", parts, [=](const Tensors& in) { return unstacks ? tf::stack(in, axis) : tf::concat(in, axis); });
    } else if (dims(parts.front()) == dims(parts.back())) {
      apply(one_of(kBinaries), parts.front(), parts.back());
    }
  }

  void slice(int x) {
    x = with_an_axis(x);
    const int axis = below(rank(x));
    Dims begin(rank(x));
    Dims sizes = dims(x);
    if (sizes[axis] == 0) return;
    begin[axis] = below(sizes[axis]);
    sizes[axis] = 1 + below(sizes[axis] - begin[axis]);
    if (chance(2)) {
      apply("slice from " + text(begin), x, [=](X v) { return tf::slice(v, begin, sizes); });
    } else if (axis == 0) {
      apply(fmt::format("x({})", begin[0]), x, [=](X v) { return v(begin[0]); });
    } else {
      apply("x(..., ::2)", x, [](X v) { return v(tf::ellipsis, tf::Slice{.step = 2}); });
    }
  }

  void rearrange(int x) {
    Dims order;
    for (int axis = 0; axis < rank(x); ++axis) order.insert(order.begin() + below(axis + 1), axis);
    if (chance(2)) {
      x = apply("transpose by " + text(order), x, [=](X v) { return tf::transpose(v, order); });
    } else {
      // Another view of the same memory, which broadcasts in another way.
      Dims shape;
      for (const int64_t axis : order) shape.push_back(dims(x)[axis]);
      x = chance(2) ? reshaped(x, shape) : with_rank(x, 1 + below(3));
    }
    if (chance(2)) apply(one_of(kBinaries), x, operand(broadcastable_with(x)));
  }

  void reduce(int x) {
    Dims axes;
    for (int axis = 0; axis < rank(x); ++axis) {
      if (chance(2)) axes.push_back(axis);
    }
    const Reduction reduction = size(x) == 0 ? kSum : one_of(kReductions);
    const bool keepdims = chance(2);
    const auto run = [=](X v) { return reduction.apply(v, axes, {.keepdims = keepdims}); };
    const int y = scaled_down(apply(reduction.name + text(axes), x, run));
    if (keepdims) apply(one_of(kBinaries), x, y);
  }

  void softmax(int x) {
    if (size(x) > 0) apply("softmax", with_an_axis(x), [](X v) { return tf::nn::softmax(v); });
  }

  void sum_several(int x) {
    scaled_down(
        apply("add_n", Ids{operand(dims(x)), x, operand(dims(x))}, [](const Tensors& in) { return tf::add_n(in); }));
  }

  // Repeats an earlier instruction. A plan may merge equal pure ones, but not equal reads, assignments or draws.
  void repeat(int /*x*/) {
    Instruction again = one_of(program_.instructions);
    if (again.is_stateful && (effects_.draws == Draws::once || effects_.draws == Draws::never)) return;
    again.text = "again (" + again.text + ")";
    const int x = add(again);
    apply(one_of(kBinaries), x, operand(dims(x)));
  }

  void assign(int x) {
    if (!effects_.may_assign) return;
    if (!program_.variables.empty() && chance(2)) x = operand(one_of(program_.variables).to_vector());
    const size_t index = variable(dims(x));
    const int before = chance(2) ? read(index) : x;
    const Assignment assignment = one_of(kAssignments);
    const auto run = [=](const Machine& machine) {
      return Tensors{(machine.variables[index].*assignment.apply)(machine.values[x])};
    };
    add({.text = fmt::format("w{} {} v{}", index, assignment.name, x), .run = run, .is_stateful = true});
    apply(one_of(kBinaries), before, read(index));
  }

  // This takes enough slices of one tensor that the sweep scatters their gradients together.
  void walk_along(int x) {
    x = with_an_axis(x);
    const int64_t extent = dims(x).back();
    if (extent < 2) return;
    apply("a recurrence along the last axis", x, [=](X v) {
      Tensor state = v(tf::ellipsis, 0);
      for (int64_t step = 1; step < 12; ++step) state = tf::tanh(state + v(tf::ellipsis, step * 5 % extent));
      return state;
    });
  }

  void draw(int x) {
    if (effects_.draws == Draws::never) return;
    if (effects_.draws == Draws::once) effects_.draws = Draws::never;
    const bool drops = chance(2);
    const auto run = [=](const Machine& machine) {
      X v = machine.values[x];
      return Tensors{drops ? tf::nn::dropout(v, 0.25) : v + tf::random::normal(tf::shape(v), {.dtype = v.dtype()})};
    };
    add({.text = fmt::format("{} of v{}", drops ? "dropout" : "x + normal", x), .run = run, .is_stateful = true});
  }
};

const std::vector<Generator::Move> Generator::kMoves = {
    &Generator::chain,       &Generator::chain,      &Generator::chain,       &Generator::dense_layer,
    &Generator::dense_layer, &Generator::recurrence, &Generator::convolution, &Generator::join,
    &Generator::cut,         &Generator::slice,      &Generator::rearrange,   &Generator::reduce,
    &Generator::softmax,     &Generator::repeat,     &Generator::sum_several, &Generator::assign,
    &Generator::draw,        &Generator::draw,       &Generator::walk_along};

const std::vector<Generator::Move> Generator::kControlMoves = {
    &Generator::scan, &Generator::scan, &Generator::for_loop, &Generator::while_loop,
    &Generator::cond, &Generator::vmap, &Generator::vmap};

}  // namespace

RandomProgram make_random_program(unsigned seed, Scale scale) {
  tf::random::set_seed(seed);
  return Generator(seed, scale).program();
}
