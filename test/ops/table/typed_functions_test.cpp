// The public functions that do more than run one op, called with random arguments that may or may not be valid.
// For a longer run: TAPEFLOW_TEST_CALLS=5000 test_ops "[typed]"
#include <algorithm>
#include <map>
#include <random>

#include "tapeflow/activation.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/autodiff/derivatives.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/context.hpp"
#include "tapeflow/convolution.hpp"
#include "tapeflow/cumulative.hpp"
#include "tapeflow/graph/function.hpp"
#include "tapeflow/graph/session.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/image.hpp"
#include "tapeflow/interpolation.hpp"
#include "tapeflow/linalg.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/mirror_pad.hpp"
#include "tapeflow/nn/attention.hpp"
#include "tapeflow/nn/dropout.hpp"
#include "tapeflow/nn/losses.hpp"
#include "tapeflow/nn/normalization.hpp"
#include "tapeflow/nn/softmax.hpp"
#include "tapeflow/order.hpp"
#include "tapeflow/random.hpp"
#include "tapeflow/statistics.hpp"
#include "tapeflow/train/clip.hpp"
#include "test/ops/table/both_modes.hpp"
#include "test/support/catch.hpp"
#include "test/support/child_process.hpp"

namespace {

namespace la = tf::linalg;
namespace nn = tf::nn;
using tf::Tensor;
using List = std::vector<int64_t>;

/// Makes the arguments of one call: mostly ones that suit each other, and now and then an odd one. A seed always gives
/// the same arguments. If `stand_ins` are given, such as a trace's inputs, they replace the tensors in order.
class Arguments {
 public:
  Arguments(uint64_t seed, tf::Tensors stand_ins) : generator_(seed), stand_ins_(std::move(stand_ins)) {}

  /// `axes` is as in einsum, but "." stands for the batch axes and a digit for itself.
  Tensor tensor(std::string_view axes = ".ij") { return make(axes, dtype_); }
  Tensor indices(std::string_view axes) { return make(axes, flag() ? tf::int32 : tf::int64); }
  Tensor mask(std::string_view axes) { return make(axes, tf::boolean); }
  tf::Variable variable() {
    const auto eager = tf::init_scope();
    return odd() ? tf::Variable() : tf::Variable(tf::ones(extents_of(".ij"), dtype_));
  }

  bool flag() { return below(2) == 0; }
  int64_t count() { return odd() ? odd_number() : pick<int64_t>({1, 1, 2, 2, 3}); }
  int64_t axis() { return odd() ? odd_number() : pick<int64_t>({0, 0, 1, -1, -1, -2}); }
  double real() { return odd() ? pick<double>({0, -1, 1e30, 1e-50, NAN, INFINITY}) : pick({0.5, 1.0, 2.0, 3.0}); }
  tf::DType dtype() { return pick({tf::float32, tf::float64, tf::int32, tf::int64, tf::uint8, tf::boolean}); }
  tf::IntList axes() { return list(below(3), &Arguments::axis); }
  tf::IntList counts(size_t length) { return list(length, &Arguments::count); }
  /// As many as `tensor()` has axes.
  tf::IntList counts() { return counts(batch_.size() + 2); }
  tf::Slice slice() { return {optional(axis()), optional(count()), flag() ? count() : axis()}; }
  tf::Padding padding() { return pick({tf::Padding::valid, tf::Padding::same, tf::Padding::exactly(count(), 1)}); }
  std::optional<int64_t> optional(int64_t number) { return flag() ? std::optional(number) : std::nullopt; }

  tf::Tensors made;  // Every tensor so far, before it was replaced by a stand-in.

 private:
  size_t below(size_t count) { return generator_() % count; }
  bool odd() { return below(10) == 0; }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }

  // Numbers are small or huge, so that a result is either cheap or too large to allocate.
  int64_t huge() { return pick<int64_t>({INT32_MAX, (1LL << 32) + 1, 1LL << 44}); }
  int64_t odd_number() { return pick<int64_t>({0, 0, -1, 8, 9, -9, huge(), 1LL << 62, INT64_MAX, INT64_MIN}); }
  int64_t extent() { return extreme_extents_ ? pick<int64_t>({0, 1, 2, huge()}) : pick<int64_t>({1, 2, 3, 3, 4}); }

  List draw_batch() {
    List batch(pick<size_t>({0, 0, 0, 1, 1, 2, 5, 6}));
    for (int64_t& each : batch) each = batch.size() > 2 ? pick<int64_t>({1, 1, 2}) : extent();
    return batch;
  }

  List extents_of(std::string_view axes) {
    List extents;
    for (const char axis : axes) {
      if (axis == '.') {
        extents.insert(extents.end(), batch_.begin(), batch_.end());
      } else if (std::isdigit(axis) != 0) {
        extents.push_back(axis - '0');
      } else {
        named_.try_emplace(axis, extent());
        extents.push_back(named_.at(axis));
      }
    }
    if (odd()) extents.resize(below(tf::Shape::kMaxRank + 1), 1);
    if (odd() && !extents.empty()) extents[below(extents.size())] = extent();
    if (std::count(extents.begin(), extents.end(), 0) > 0) return extents;
    for (int64_t& each : extents) each = std::min<int64_t>(each, 4);
    return extents;
  }

  Tensor make(std::string_view axes, tf::DType type) {
    const auto eager = tf::init_scope();
    const tf::Shape shape = extents_of(axes);
    if (odd() && flag()) type = dtype();
    std::vector<double> numbers(shape.num_elements());
    for (double& number : numbers) number = is_floating(type) ? static_cast<double>(below(1000)) / 400 - 1 : flag();
    if (!numbers.empty() && !is_floating(type) && odd()) numbers[0] = static_cast<double>(odd_number());
    return hand_out(tf::cast(tf::constant(numbers, shape), type));
  }

  tf::IntList list(size_t length, int64_t (Arguments::*entry)()) {
    List numbers(odd() ? below(10) : length);
    for (int64_t& number : numbers) number = (this->*entry)();
    if (flag()) return numbers;
    const auto eager = tf::init_scope();
    return hand_out(tf::cast(tf::constant(numbers), odd() ? dtype() : tf::int64));
  }

  Tensor hand_out(Tensor tensor) {
    if (odd() && odd()) return {};  // An empty handle, like one that was moved from.
    made.push_back(std::move(tensor));
    return made.size() <= stand_ins_.size() ? stand_ins_[made.size() - 1] : made.back();
  }

  std::mt19937_64 generator_;
  tf::Tensors stand_ins_;
  bool extreme_extents_ = below(4) == 0;  // Whether extents may be 0 or huge.
  tf::DType dtype_ = below(5) == 0 ? dtype() : tf::float64;
  List batch_ = draw_batch();
  std::map<char, int64_t> named_;  // The extent of each letter so far.
};

using A = Arguments&;

struct Function {
  const char* name;
  tf::TensorList (*call)(Arguments&);
};

nn::Conv2DOptions conv2d_options(A a) { return {{a.count(), 1}, a.padding(), {1, a.count()}}; }
nn::Conv1DOptions conv1d_options(A a) { return {a.count(), a.padding(), a.count()}; }
tf::Direction direction(A a) { return a.flag() ? tf::Direction::ascending : tf::Direction::descending; }
Tensor cube(const Tensor& x) { return x * x * x; }

// clang-format off
using R = tf::TensorList;
const Function kFunctions[] = {
    {"zeros", [](A a) -> R { return {tf::zeros(a.counts(), a.dtype()), tf::fill(a.counts(2), a.tensor(""))}; }},
    {"range", [](A a) -> R { return tf::range(a.axis(), a.count(), a.count(), a.dtype()); }},
    {"range of tensors", [](A a) -> R { return tf::range(a.indices(""), a.count(), a.count()); }},
    {"linspace", [](A a) -> R { return tf::linspace(a.tensor(), a.real(), a.count()); }},
    {"eye", [](A a) -> R { return tf::eye(a.count(), {a.optional(a.count()), {a.count()}, a.dtype()}); }},
    {"one_hot", [](A a) -> R { return tf::one_hot(a.indices("."), a.count(), {a.real(), 0, a.axis(), a.dtype()}); }},
    {"reshape", [](A a) -> R { return tf::reshape(a.tensor(), {a.count(), a.axis()}); }},
    {"ensure_shape", [](A a) -> R { return tf::ensure_shape(a.tensor("ij"), {a.axis(), a.count()}); }},
    {"squeeze", [](A a) -> R { return tf::squeeze(tf::expand_dims(a.tensor(), a.axis()), a.axes()); }},
    {"broadcast_to", [](A a) -> R { return tf::broadcast_to(a.tensor("11"), a.counts()); }},
    {"transpose", [](A a) -> R { return tf::transpose(tf::transpose(a.tensor("ij")), a.axes()); }},
    {"reverse", [](A a) -> R { return tf::reverse(a.tensor(), a.axes()); }},
    {"roll", [](A a) -> R { return tf::roll(a.tensor(), a.counts(1), a.axes()); }},
    {"concat", [](A a) -> R { return tf::concat(a.flag() ? R{a.tensor(), a.tensor()} : R{a.tensor()}, a.axis()); }},
    {"stack", [](A a) -> R { return tf::stack({a.tensor(), a.tensor()}, a.axis()); }},
    {"unstack", [](A a) -> R { return tf::unstack(a.tensor(), a.axis(), a.optional(a.count())); }},
    {"split", [](A a) -> R { return tf::split(a.tensor(), a.count(), a.axis()); }},
    {"split by sizes", [](A a) -> R { return tf::split(a.tensor(), a.counts(2), a.axis()); }},
    {"tile", [](A a) -> R { return tf::tile(a.tensor("ij"), a.counts(2)); }},
    {"repeat", [](A a) -> R { return tf::repeat(a.tensor(), a.counts(1), a.optional(a.axis())); }},
    {"pad", [](A a) -> R { return tf::pad(a.tensor("ij"), {{a.count(), 0}, {1, a.count()}}, a.tensor("")); }},
    {"pad by a tensor", [](A a) -> R { return tf::pad(a.tensor("ij"), a.indices("22")); }},
    {"slice", [](A a) -> R { return tf::slice(a.tensor("ij"), a.indices("2"), a.counts(2)); }},
    {"strided_slice", [](A a) -> R { return tf::strided_slice(a.tensor(), a.counts(2), a.counts(2)); }},
    {"strided_slice with masks", [](A a) -> R { return tf::strided_slice(a.tensor(), a.indices("2"), a.counts(2),
        a.counts(2), {a.count(), a.count(), a.axis(), a.axis(), a.count()}); }},
    {"gather", [](A a) -> R { return tf::gather(a.tensor(), a.indices("ik"), {a.optional(a.axis()), a.axis()}); }},
    {"gather_nd", [](A a) -> R { return tf::gather_nd(a.tensor(), a.indices("kl")); }},
    {"scatter_nd", [](A a) -> R { return tf::scatter_nd(a.indices(".2"), a.tensor("."), a.counts(2)); }},
    {"scatter update", [](A a) -> R { return tf::tensor_scatter_nd_update(a.tensor("ij"), a.indices(".1"), a.tensor(".j")); }},
    {"segment sum", [](A a) -> R { return tf::unsorted_segment_sum(a.tensor(), a.indices(".i"), a.count()); }},
    {"boolean_mask", [](A a) -> R { return tf::boolean_mask(a.tensor(), a.mask(a.flag() ? "ij" : "j"), a.axis()); }},
    {"where", [](A a) -> R { return {tf::where(a.mask(".ij"), a.tensor("j"), a.count()), tf::where(a.tensor())}; }},
    {"unique", [](A a) -> R { return tf::unique(a.tensor("i"), a.dtype()).idx; }},
    {"slices", [](A a) -> R { return a.tensor()(a.slice(), tf::newaxis, tf::ellipsis, a.axis()); }},
    {"positions", [](A a) -> R { return a.tensor(".ijk")(a.indices("l"), a.slice(), a.indices("ml")); }},
    {"masks", [](A a) -> R { return a.tensor(".ijk")(tf::ellipsis, a.mask("ij"), a.axis()); }},
    {"sums", [](A a) -> R { return {tf::reduce_mean(a.tensor(), a.axes(), {a.flag()}), tf::reduce_max(a.tensor())}; }},
    {"products", [](A a) -> R { return tf::reduce_prod(tf::cumprod(a.tensor(), a.axis(), {a.flag()}), a.axes()); }},
    {"logsumexp", [](A a) -> R { return tf::reduce_logsumexp(a.tensor(), a.axes(), {a.flag()}); }},
    {"std", [](A a) -> R { return tf::reduce_std(a.tensor(), a.axes(), {a.flag()}); }},
    {"moments", [](A a) -> R { return nn::moments(a.tensor(), a.axes(), {a.flag()}).mean; }},
    {"norm", [](A a) -> R { return tf::norm(a.tensor(), {a.real(), a.axes(), a.flag()}); }},
    {"argmax", [](A a) -> R { return tf::argmax(a.tensor(), a.axis(), {a.dtype()}); }},
    {"searchsorted", [](A a) -> R { return tf::searchsorted(tf::sort(a.tensor(".i")), a.tensor(".j")); }},
    {"interp", [](A a) -> R { return tf::interp(a.tensor(), tf::sort(a.tensor("k")), a.tensor("k"), {a.real()}); }},
    {"top_k", [](A a) -> R { return tf::top_k(a.tensor(), a.count()).values; }},
    {"sort", [](A a) -> R { return {tf::sort(a.tensor(), a.axis(), direction(a)), tf::argsort(a.tensor())}; }},
    {"literals", [](A a) -> R { return tf::pow(a.tensor(), a.axis()) / a.count() + a.real(); }},
    {"clip", [](A a) -> R { return tf::clip_by_norm(tf::clip_by_value(a.tensor(), a.axis(), a.tensor("j")), a.real()); }},
    {"softmax", [](A a) -> R { return nn::log_softmax(nn::softmax(a.tensor(), a.axis()), a.axis()); }},
    {"cross-entropy", [](A a) -> R { return nn::sparse_softmax_cross_entropy_with_logits(a.indices(".i"), a.tensor()); }},
    {"sigmoid cross-entropy", [](A a) -> R { return nn::sigmoid_cross_entropy_with_logits(a.tensor(), a.tensor()); }},
    {"squared error", [](A a) -> R { return nn::mean_squared_error(a.tensor(), a.tensor()); }},
    {"huber", [](A a) -> R { return nn::huber(a.tensor(), a.tensor(), {a.real()}); }},
    {"dropout", [](A a) -> R { return nn::dropout(a.tensor(), a.real() / 4); }},
    {"layer_norm", [](A a) -> R { return nn::layer_norm(a.tensor(), a.tensor("j"), a.tensor("j"), {a.real()}); }},
    {"batch norm", [](A a) -> R { return nn::fused_batch_norm(a.tensor(), a.tensor("j"), a.tensor("j"),
        {a.tensor("j"), a.tensor("j"), a.real(), a.flag(), a.real() / 3}).variance; }},
    {"attention", [](A a) -> R { return nn::scaled_dot_product_attention(a.tensor(".qd"), a.tensor(".kd"),
        a.tensor(".kw"), {a.mask("qk"), a.flag(), a.real()}); }},
    {"conv2d", [](A a) -> R { return nn::conv2d(a.tensor("nhwc"), a.tensor("21cf"), conv2d_options(a)); }},
    {"conv1d", [](A a) -> R { return nn::conv1d(a.tensor("nwc"), a.tensor("kcf"), conv1d_options(a)); }},
    {"depthwise", [](A a) -> R { return nn::depthwise_conv2d(a.tensor("nhwc"), a.tensor("k1cf"), conv2d_options(a)); }},
    {"conv2d_transpose", [](A a) -> R { return nn::conv2d_transpose(a.tensor("n12f"), a.tensor("k1cf"), a.counts(2),
        conv2d_options(a)); }},
    {"conv1d_transpose", [](A a) -> R { return nn::conv1d_transpose(a.tensor("n1f"), a.tensor("kcf"), a.counts(1),
        conv1d_options(a)); }},
    {"grouped", [](A a) -> R { return nn::conv2d(a.tensor("nhw4"), a.tensor("k124"), {.groups = a.count()}); }},
    {"group_norm", [](A a) -> R { return nn::group_norm(a.tensor(), a.count(), a.tensor("j"), a.tensor("j")); }},
    {"rms_norm", [](A a) -> R { return nn::rms_norm(a.tensor(), a.tensor("j"), {a.real()}); }},
    {"resize", [](A a) -> R { return tf::image::resize(a.tensor(".hwc"), a.counts(2), {.align_corners = a.flag()}); }},
    {"central_crop", [](A a) -> R { return tf::image::central_crop(a.tensor(".hwc"), a.counts(2)); }},
    {"random_crop", [](A a) -> R { return tf::image::random_crop(a.tensor(".hwc"), a.counts(2)); }},
    {"depth_to_space", [](A a) -> R { return tf::image::depth_to_space(a.tensor(".hw4"), a.count(), {a.flag()}); }},
    {"mirror_pad", [](A a) -> R { return tf::mirror_pad(a.tensor("ij"), {{a.count(), 0}, {1, a.count()}}); }},
    {"max_pool", [](A a) -> R { return nn::max_pool(a.tensor("nhwc"), {a.count(), 1}, {a.count(), a.padding()}); }},
    {"avg_pool1d", [](A a) -> R { return nn::avg_pool1d(a.tensor("nwc"), a.count(), {a.count(), a.padding()}); }},
    {"matvec", [](A a) -> R { return la::matvec(la::matrix_transpose(a.tensor()), a.tensor(".i"), {a.flag()}); }},
    {"tensordot", [](A a) -> R { return tf::tensordot(a.tensor(), a.tensor("jk"), a.count()); }},
    {"tensordot by pairs", [](A a) -> R { return tf::tensordot(a.tensor(), a.tensor("jk"), {a.axis()}, {a.axis()}); }},
    {"bands", [](A a) -> R { return la::trace(la::band_part(a.tensor(), a.axis(), a.indices(""))); }},
    {"diag", [](A a) -> R { return la::diag(a.tensor(".i")); }},
    {"cholesky_solve", [](A a) -> R { return la::cholesky_solve(a.tensor(".ii"), a.tensor()); }},
    {"solve", [](A a) -> R { return la::solve(la::inv(a.tensor(".ii")), a.tensor(), {a.flag()}); }},
    {"solve for vectors", [](A a) -> R { return la::solve(a.tensor(".ii"), a.tensor(a.flag() ? ".i" : "i")); }},
    {"lu_solve", [](A a) -> R { return la::lu_solve(a.tensor(".ii"), a.indices(".i"), a.tensor(a.flag() ? ".i" : ".ij")); }},
    {"tridiagonal_solve", [](A a) -> R { return la::tridiagonal_solve(a.tensor(".j"), a.tensor(".i"), a.tensor(".i"),
        a.tensor(".i")); }},
    {"least squares", [](A a) -> R { return {la::lstsq(a.tensor(), a.tensor(".i")), la::pinv(a.tensor(), {a.real()})}; }},
    {"cross", [](A a) -> R { return tf::cross(a.tensor(".3"), a.tensor("i3")); }},
    {"det", [](A a) -> R { return tf::grad(la::det)(a.tensor(".ii")); }},
    {"qr", [](A a) -> R { return la::qr(a.tensor(), {a.flag()}).r; }},
    {"spectra", [](A a) -> R { return {la::svdvals(a.tensor()), la::eigvalsh(a.tensor(".ii"))}; }},
    {"uniform", [](A a) -> R { return tf::random::uniform(a.counts(2), {0, a.real(), a.dtype()}); }},
    {"normal", [](A a) -> R { return tf::random::truncated_normal(a.counts(2), {a.real(), a.real()}); }},
    {"integers", [](A a) -> R { return tf::random::integers(a.counts(2), a.axis(), a.count(), a.dtype()); }},
    {"categorical", [](A a) -> R { return tf::random::categorical(a.tensor(), a.count()); }},
    {"gamma", [](A a) -> R { return tf::random::gamma(a.counts(2), a.real(), tf::abs(a.tensor("i"))); }},
    {"poisson", [](A a) -> R { return tf::random::poisson(a.counts(2), a.real(), {a.dtype()}); }},
    {"shuffle", [](A a) -> R { return {tf::random::shuffle(a.tensor()), tf::random::permutation(a.count())}; }},
    {"jvp", [](A a) -> R { return tf::jvp(cube, a.tensor(), a.tensor()).second; }},
    {"hessian", [](A a) -> R { return tf::hessian(cube)(a.tensor("ij")); }},
    {"assign_add", [](A a) -> R { return a.variable().assign_add(a.tensor()); }},
};
// clang-format on

/// Runs `code` in a graph that knows only the ranks of its inputs.
Code with_unknown_extents(const Code& code) {
  return [=](const tf::Tensors& inputs) {
    const tf::Graph graph;
    const auto building = graph.as_default();
    tf::Tensors placeholders;
    tf::Feeds feeds;
    for (const Tensor& input : inputs) {
      placeholders.push_back(tf::placeholder(input.dtype(), List(input.rank(), -1)));
      feeds.emplace_back(placeholders.back(), input);
    }
    return tf::Session(graph).run(code(placeholders), feeds);
  };
}

bool ran_out_of_memory(const Outcome& outcome) { return outcome.refusal.find("out of memory") != std::string::npos; }

/// Demands that all modes agree, and returns whether the call was accepted.
bool check_all_modes(const Code& code, const tf::Tensors& inputs) {
  const Outcome eager(code, inputs);
  if (ran_out_of_memory(eager)) return false;  // A plan may do without the tensor that was too large.
  demand_alike(eager, Outcome(tf::function(code), inputs), "traced");
  const Outcome unknown(with_unknown_extents(code), inputs);
  // A graph may refuse what it cannot know, and checks nothing if there is nothing to fetch.
  if (!unknown.results.empty()) demand_alike(eager, unknown, "with unknown extents");
  return !eager.refused();
}

void check_calls(const Function& function, int first_seed, int last_seed, const Announce& announce) {
  if (!kSanitized) limit_address_space(size_t{1} << 30);
  for (int seed = first_seed; seed < last_seed; ++seed) {
    std::string call = std::string(function.name) + " with seed " + std::to_string(seed);
    announce(call);
    Arguments first(seed, {});
    const Outcome only_for_its_arguments([&](const tf::Tensors&) { return function.call(first); }, {});
    for (const Tensor& input : first.made) call += ", " + to_string(input.dtype()) + to_string(input.shape());
    announce(call);
    const Code code = [&](const tf::Tensors& inputs) {
      Arguments again(seed, inputs);
      return function.call(again);
    };
    if (!check_all_modes(code, first.made)) continue;
    announce("the gradient of " + call);
    check_all_modes(with_gradients(code), first.made);
  }
}

}  // namespace

TEST_CASE("a typed function gives the same results in every mode, or an error", "[typed]") {
  constexpr int kPerChild = 100;
  const char* asked = std::getenv("TAPEFLOW_TEST_CALLS");
  const int count = asked == nullptr ? kPerChild : std::stoi(asked);
  for (const Function& function : kFunctions) {
    for (int first = 0; first < count; first += kPerChild) {
      const std::string failure = failure_in_child(
          [&](const Announce& announce) { check_calls(function, first, std::min(first + kPerChild, count), announce); },
          kSanitized ? 60 : 5);
      INFO(failure);
      CHECK(failure.empty());
    }
  }
}
