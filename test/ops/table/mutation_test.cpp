// Every row of the table of ops, changed at random into calls that may or may not be valid.
// For a longer run: TAPEFLOW_TEST_MUTATIONS=2000 test_ops "[mutation]"
#include <algorithm>
#include <cstdlib>
#include <limits>
#include <random>
#include <sstream>
#include <utility>

#include "tapeflow/extend/registry.hpp"
#include "tapeflow/identity.hpp"
#include "test/ops/table/both_modes.hpp"
#include "test/ops/table/rows.hpp"
#include "test/support/child_process.hpp"
#include "test/support/expect.hpp"

namespace {

using List = std::vector<int64_t>;
using Limits = std::numeric_limits<int64_t>;

class Mutator {
 public:
  explicit Mutator(uint64_t seed) : generator_(seed) {}

  Row mutate(Row row) {
    // A trace also checks the branch that is not taken, so it rightly refuses more than eager code does. Call is
    // therefore always run by name, never through its row's code.
    if (row.op == "Call" || (row.call && one_in(4))) call_by_name(row);
    do {
      change_something(row);
    } while (one_in(2));
    return row;
  }

 private:
  size_t below(size_t count) { return generator_() % count; }
  bool one_in(size_t count) { return below(count) == 0; }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }

  // Numbers are small or huge and never in between, so that a result is either cheap or too large to allocate.
  int64_t number() {
    if (!one_in(3)) return pick<int64_t>({0, 0, 1, 1, 2, 3, 4, 8, 9, -1, -1, -2, -3, -9});
    return pick<int64_t>({INT32_MAX, INT32_MIN, 1LL << 32, (1LL << 32) + 1, 1LL << 44, 1LL << 62, -(1LL << 62),
                          Limits::max(), Limits::max() - 1, Limits::min(), Limits::min() + 1});
  }
  double real() { return pick<double>({0, -1, 1, 0.5, 1e30, -1e30, NAN, INFINITY, -INFINITY}); }
  int64_t extent() { return pick<int64_t>({0, 0, 1, 1, 2, 3, 5, 9}); }
  int64_t huge_extent() { return pick<int64_t>({INT32_MAX, (1LL << 32) + 1, 1LL << 44}); }
  tf::DType dtype() { return pick({tf::float32, tf::float64, tf::int32, tf::int64, tf::uint8, tf::boolean}); }

  // The list with `entry` inserted, with an entry removed, or, most often, with one replaced by `entry`.
  List changed(List list, int64_t entry) {
    const auto place = list.begin() + static_cast<int64_t>(below(std::max<size_t>(list.size(), 1)));
    if (list.empty() || one_in(6)) {
      list.insert(place, entry);
    } else if (one_in(6)) {
      list.erase(place);
    } else {
      *place = entry;
    }
    return list;
  }

  /// The tensor's values, repeated to fill other extents. It stays as it is if that would be too large.
  static tf::Tensor resized(const tf::Tensor& tensor, const List& extents) {
    double product = 1;
    for (const int64_t extent : extents) product *= static_cast<double>(std::max<int64_t>(extent, 1));
    const bool empty = std::count(extents.begin(), extents.end(), 0) > 0;
    if (extents.size() > tf::Shape::kMaxRank || product > (empty ? 0x1p48 : 4096)) return tensor;
    if (empty) return tf::zeros(extents, tensor.dtype());
    if (is_floating(tensor.dtype())) return values(extents, 0.25, 2, tensor.dtype());
    const List old = tensor.to_vector<int64_t>();
    List numbers(static_cast<size_t>(product));
    for (size_t i = 0; i < numbers.size() && !old.empty(); ++i) numbers[i] = old[i % old.size()];
    return tf::cast(tf::constant(numbers, extents), tensor.dtype());
  }

  tf::Tensor with_odd_value(const tf::Tensor& tensor) {
    if (tensor.size() == 0) return tensor;
    if (is_floating(tensor.dtype())) {
      std::vector<double> numbers = tensor.to_vector<double>();
      numbers[below(numbers.size())] = real();
      return tf::cast(tf::constant(numbers, tensor.shape()), tensor.dtype());
    }
    List numbers = tensor.to_vector<int64_t>();
    const int64_t odd = number();
    numbers[below(numbers.size())] = odd;
    return tf::cast(tf::constant(numbers, tensor.shape()), std::in_range<int32_t>(odd) ? tensor.dtype() : tf::int64);
  }

  tf::Attr attr_for(const tf::AttrDef& def, const tf::Attr& old) {
    const bool had_list = old.kind() == tf::AttrKind::integer_list;
    switch (one_in(20) ? tf::AttrKind::integer : def.kind) {
      case tf::AttrKind::boolean:
        return one_in(2);
      case tf::AttrKind::floating:
        return real();
      case tf::AttrKind::type:
        return dtype();
      case tf::AttrKind::shape:
      case tf::AttrKind::integer_list:
        return changed(had_list ? old.get<List>() : List{1, 1, 1, 1}, number());
      case tf::AttrKind::string:
        return text(old.kind() == def.kind ? old.get<std::string>() : "");
      case tf::AttrKind::tensor:
        return one_in(2) ? tf::Tensor() : values({extent()});
      case tf::AttrKind::function:
        return std::shared_ptr<const tf::Callable>();
      default:
        return number();
    }
  }

  // Edits an einsum equation, and replaces any other string.
  std::string text(std::string old) {
    if (old.find("->") == std::string::npos) return pick({"SAME", "VALID", "EXPLICIT", "NCHW", "IGNORE", ""});
    return old.replace(below(old.size()), below(2), pick({"i", "j", "k", "...", ".", ",", ""}));
  }

  /// Drops the row's own code, so that its op is run by name, on made-up inputs and attributes.
  void call_by_name(Row& row) {
    const tf::Signature& signature = tf::find_op(row.op).signature();
    row.call = nullptr;
    row.inputs.clear();
    for (const tf::ArgDef& input : signature.inputs) {
      const tf::Shape shape = one_in(2) ? tf::Shape{3} : tf::Shape{};
      const tf::DType type = input.type_attr.empty() ? input.dtype : tf::float64;
      row.inputs.push_back(values(shape, 0, 2, type));
    }
    for (const tf::AttrDef& def : signature.attrs) {
      if (def.bound_by < 0 && !def.has_default) row.attrs[std::string(def.name)] = attr_for(def, {});
    }
  }

  void change_attr(Row& row) {
    const auto& defs = tf::find_op(row.op).signature().attrs;
    const int start = static_cast<int>(below(64));
    for (int i = 0; i < defs.size(); ++i) {
      const tf::AttrDef& def = defs[(start + i) % defs.size()];
      if (def.bound_by >= 0) continue;
      tf::Attr& attr = row.attrs[std::string(def.name)];
      attr = attr_for(def, attr);
      return;
    }
  }

  enum class JointChange {
    empty_and_huge,  // One extent becomes 0 and another huge.
    resize,          // One extent changes.
    resize_all,      // The same, in the inputs of other dtypes too.
    add_axes,
    cast,
  };

  /// Changes the inputs that have the dtype of `model` in the same way, so that those that had to agree still do.
  void change_together(tf::Tensors& inputs, const tf::Tensor& model) {
    const auto some_extent = [&] { return model.rank() == 0 ? 1 : model.shape()[below(model.rank())]; };
    const int64_t from = some_extent();
    const int64_t other = some_extent();
    const int64_t to = extent();
    const int64_t huge = huge_extent();
    using enum JointChange;
    const JointChange change = pick({empty_and_huge, resize, resize_all, add_axes, cast});
    const size_t new_axes = 1 + below(6);
    const tf::DType type = dtype();

    for (tf::Tensor& input : inputs) {
      if (!input.defined()) continue;
      if (input.dtype() != model.dtype() && change != resize_all) continue;
      List extents = input.shape().to_vector();
      for (int64_t& extent : extents) {
        if (change == empty_and_huge && extent == from) {
          extent = 0;
        } else if (change == empty_and_huge && extent == other) {
          extent = huge;
        } else if ((change == resize || change == resize_all) && extent == from) {
          extent = to;
        }
      }
      if (change == add_axes) extents.insert(extents.begin(), new_axes, std::min<int64_t>(to, 2));
      if (extents != input.shape().to_vector()) input = resized(input, extents);
      if (change == cast) input = tf::cast(input, type);
    }
  }

  void change_something(Row& row) {
    if (row.inputs.empty() || one_in(4)) {
      change_attr(row);
      return;
    }
    tf::Tensor& input = row.inputs[below(row.inputs.size())];
    if (!input.defined()) return;

    // The width of each range is the weight of that change.
    const size_t roll = below(40);
    if (roll < 15) {
      change_together(row.inputs, tf::Tensor(input));
    } else if (roll < 28) {
      input = with_odd_value(input);
    } else if (roll < 33) {
      input = resized(input, changed(input.shape().to_vector(), extent()));
    } else if (roll < 36) {
      input = resized(input, changed(changed(input.shape().to_vector(), huge_extent()), 0));
    } else if (roll == 36) {
      input = tf::cast(input, dtype());
    } else if (roll == 37) {
      const tf::Tensor moved_away = std::move(input);
    } else if (roll == 38 && !row.call) {
      row.inputs.pop_back();
    } else if (roll == 39 && !row.call) {
      row.inputs.push_back(tf::identity(input));
    }
  }

  std::mt19937_64 generator_;
};

std::string describe(const Row& row) {
  std::ostringstream text;
  text << row.op << (row.call ? " (through its row's code)" : "");
  for (const tf::Tensor& input : row.inputs) {
    text << " " << (input.defined() ? to_string(input.dtype()) + to_string(input.shape()) : "nothing");
    if (!input.defined() || input.size() > 8) continue;
    for (const double number : input.to_vector<double>()) text << ":" << number;
  }
  for (const auto& [name, attr] : row.attrs) {
    text << " " << name << "=";
    if (attr.kind() == tf::AttrKind::boolean) text << attr.get<bool>();
    if (attr.kind() == tf::AttrKind::integer) text << attr.get<int64_t>();
    if (attr.kind() == tf::AttrKind::floating) text << attr.get<double>();
    if (attr.kind() == tf::AttrKind::string) text << attr.get<std::string>();
    if (attr.kind() == tf::AttrKind::type) text << attr.get<tf::DType>();
    if (attr.kind() != tf::AttrKind::integer_list) continue;
    for (const int64_t number : attr.get<List>()) text << number << ",";
  }
  return text.str();
}

void check_mutations(const Row& original, int first_seed, int last_seed, const Announce& announce) {
  if (!kSanitized) limit_address_space(size_t{1} << 30);
  demand(std::freopen("/dev/null", "w", stdout) != nullptr, "cannot silence the ops that print");
  for (int seed = first_seed; seed < last_seed; ++seed) {
    announce("making a mutation of " + original.op);
    const Row row = Mutator(std::hash<std::string>()(describe(original)) + seed).mutate(original);
    const Code op = [&](const tf::Tensors& inputs) { return row.run(inputs); };
    announce(describe(row));
    if (!check_both_modes(op, row.inputs)) continue;
    announce("the gradient of " + describe(row));
    check_both_modes(with_gradients(op), row.inputs);
  }
}

}  // namespace

TEST_CASE("a mutated call gives the same results eagerly and traced, or an error in both", "[mutation]") {
  constexpr int kPerChild = 50;
  const char* asked = std::getenv("TAPEFLOW_TEST_MUTATIONS");
  const int count = asked == nullptr ? kPerChild : std::stoi(asked);
  for (const Row& row : all_rows()) {
    for (int first = 0; first < count; first += kPerChild) {
      const std::string failure = failure_in_child(
          [&](const Announce& announce) { check_mutations(row, first, std::min(first + kPerChild, count), announce); },
          kSanitized ? 60 : 20);
      INFO(failure);
      CHECK(failure.empty());
    }
  }
}
