#include "tapeflow/train/table_encoder.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

#include "lib/core/tensor_impl.hpp"
#include "lib/data/encoder_state.hpp"
#include "lib/data/table_view.hpp"
#include "lib/io/csv/columns.hpp"
#include "lib/io/support/files.hpp"
#include "lib/ops/state/host_state.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/context.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/statistics.hpp"

namespace tapeflow::data {
namespace {

using State = EncoderAccess::State;

// More categories than this are nearly always identifiers, whose one-hot features would fill the memory.
constexpr int64_t kMostOneHotCategories = 10'000;
constexpr size_t kMostLevels = 1000;

// A column that varies by less than this fraction of its mean is constant.
constexpr double kRoundingOfMean = 4 * std::numeric_limits<double>::epsilon();
// So many values, none of which was learned, are another spelling rather than new categories.
constexpr int64_t kMostUnseenWithoutKnown = 20;

constexpr int kMissing = -1;
constexpr int kUnseen = -2;

/// The column that corresponds to a learned one. With no values at all, it may have been loaded as either kind.
Cells cells_like(const TableView& view, const State& state, const LearnedColumn& learned) {
  Cells found = view.cells(view.position_of(learned.name));
  if (found.name != learned.name && std::ranges::count(state.columns, found.name, &LearnedColumn::name) > 0) {
    fail("there is no column {}; {} was learned as another", io::quote(learned.name), io::quote(found.name));
  }
  if ((found.categories != nullptr) == learned.is_categorical || found.is_all_missing()) return found;
  if (learned.is_categorical) {
    fail("{} was learned as categories, but has numbers here; load it with .categorical", io::quote(learned.name));
  }
  fail("{} was learned as numbers, but has categories here; load both tables alike", io::quote(learned.name));
}

/// Gives each row's position among the learned categories or levels, or else kMissing or kUnseen.
class CodeLookup {
 public:
  CodeLookup(const LearnedColumn& learned, const Cells& cells) : levels_(learned.levels), cells_(cells) {
    if (cells.categories == nullptr) return;
    const TextIndex known(learned.categories);
    for (const std::string& text : *cells.categories) {
      const std::optional<size_t> position = known.find(text);
      code_of_category_.push_back(position ? static_cast<int>(*position) : kUnseen);
    }
  }

  int operator()(int64_t row) const {
    const double value = cells_[row];
    if (std::isnan(value)) return kMissing;
    if (cells_.categories != nullptr) return code_of_category_[static_cast<size_t>(value)];
    const auto level = std::lower_bound(levels_.begin(), levels_.end(), value);
    return level != levels_.end() && *level == value ? static_cast<int>(level - levels_.begin()) : kUnseen;
  }

 private:
  const std::vector<double>& levels_;
  Cells cells_;
  std::vector<int> code_of_category_;
};

std::vector<double> levels_of(const std::vector<double>& numbers) {
  std::set<double> distinct;
  for (const double number : numbers) {
    distinct.insert(number);
    if (distinct.size() > kMostLevels) return {};
  }
  return {distinct.begin(), distinct.end()};
}

LearnedColumn learn(const Cells& cells) {
  if (cells.categories != nullptr) return {.name = cells.name, .is_categorical = true, .categories = *cells.categories};

  std::vector<double> present;
  for (int64_t row = 0; row < cells.rows; ++row) {
    // An infinity is refused when it is encoded, so a column that is not used may have one.
    if (const double value = cells[row]; std::isfinite(value)) present.push_back(value);
  }
  if (present.empty()) return {.name = cells.name};

  const Tensor numbers = Tensor::borrow(present.data(), {present.size()});
  const Tensor mean = reduce_mean(numbers);
  const double deviation = norm(numbers - mean).item<double>() / std::sqrt(static_cast<double>(present.size()));
  if (!std::isfinite(deviation)) fail("the numbers of {} are too large to standardise", io::quote(cells.name));
  return {.name = cells.name,
          .mean = mean.item<double>(),
          .deviation = deviation > kRoundingOfMean * std::abs(mean.item<double>()) ? deviation : 1,
          .levels = levels_of(present)};
}

std::vector<size_t> chosen_features(const TableView& view, size_t num_columns, const EncoderOptions& options) {
  if (!options.columns.empty() && !options.exclude.empty()) fail("give .columns or .exclude, not both");
  std::vector<size_t> features;
  for (const std::string& name : options.columns) features.push_back(view.position_of(name));
  if (!features.empty()) return features;

  std::set<size_t> excluded;
  for (const std::string& name : options.exclude) excluded.insert(view.position_of(name));
  for (size_t position = 0; position < num_columns; ++position) {
    if (!excluded.contains(position)) features.push_back(position);
  }
  return features;
}

State learn_table(const io::Table& table, const EncoderOptions& options) {
  if (!is_floating(options.dtype)) fail("the features must be floating, not {}", options.dtype);
  const TableView view(table);
  if (view.rows() == 0) fail("the table has no rows to learn from");

  State state{.columns = {}, .features = chosen_features(view, table.columns.size(), options), .dtype = options.dtype};
  for (size_t position = 0; position < table.columns.size(); ++position) {
    state.columns.push_back(learn(view.cells(position)));
  }
  for (const size_t position : state.features) {
    const LearnedColumn& column = state.columns[position];
    view.position_of(column.name);  // Throws if another column has that name.
    if (column.num_features() > kMostOneHotCategories) {
      fail(
          "{} has {} categories, and the limit for one-hot features is {}; exclude it, and embed its codes() if need "
          "be",
          io::quote(column.name), column.num_features(), kMostOneHotCategories);
    }
  }
  return state;
}

const LearnedColumn& learned_column(const State& state, const std::string& name) {
  std::vector<std::string> names;
  for (const LearnedColumn& column : state.columns) names.push_back(column.name);
  return state.columns[io::find_column(names, name)];
}

const LearnedColumn& learned_classes(const State& state, const std::string& name) {
  const LearnedColumn& column = learned_column(state, name);
  if (!column.is_categorical && column.levels.empty()) {
    fail(
        "{} had no values, or over {} distinct numbers, so it has no categories; use targets(), or load it with "
        ".categorical",
        io::quote(name), kMostLevels);
  }
  return column;
}

const LearnedColumn& learned_numbers(const State& state, const std::string& name) {
  const LearnedColumn& column = learned_column(state, name);
  if (column.is_categorical) fail("{} has categories, not numbers; use codes()", io::quote(name));
  if (column.deviation == 0) fail("{} had no values to learn from", io::quote(name));
  return column;
}

template <class T>
T standardised(const LearnedColumn& column, double value, int64_t row) {
  const auto result = static_cast<T>((value - column.mean) / column.deviation);
  if (std::isinf(result)) {
    fail("row {} of {} is {}, too far from the mean {} for {}", row + 1, io::quote(column.name), value, column.mean,
         dtype_of<T>());
  }
  return result;
}

// The next two write one column's features into zeros. `out` is its first feature in the first row.

template <class T>
void write_one_hot(const LearnedColumn& column, const Cells& cells, T* out, int64_t features_per_row) {
  const CodeLookup code_of(column, cells);
  int64_t known = 0;
  int64_t unseen = 0;
  for (int64_t row = 0; row < cells.rows; ++row) {
    const int code = code_of(row);
    if (code >= 0) out[row * features_per_row + code] = 1;
    known += code >= 0 ? 1 : 0;
    unseen += code == kUnseen ? 1 : 0;
  }
  if (known == 0 && unseen > kMostUnseenWithoutKnown && !column.categories.empty()) {
    fail("none of the {} values of {} is a learned category, such as {}; spell them alike", unseen,
         io::quote(column.name), io::quote(column.categories[0]));
  }
}

template <class T>
void write_numbers(const LearnedColumn& column, const Cells& cells, T* out, int64_t features_per_row) {
  for (int64_t row = 0; row < cells.rows && column.deviation > 0; ++row) {
    if (const double value = cells[row]; !std::isnan(value))
      out[row * features_per_row] = standardised<T>(column, value, row);
  }
}

/// Runs `work` at once, and puts the class's name before its errors.
template <class Work>
auto as_encoder(const Work& work) {
  refuse_while_tracing("TableEncoder", "encode the table outside, and pass the tensors as arguments");
  return io::with_context("TableEncoder", work);
}

const State& learned_state(const std::shared_ptr<State>& state) {
  if (state == nullptr || state->columns.empty()) fail("it has learned nothing; make it from a table, or restore it");
  return *state;
}

}  // namespace

TableEncoder::TableEncoder() : state_(std::make_shared<State>()) {}

TableEncoder::TableEncoder(const io::Table& table, const EncoderOptions& options) {
  as_encoder([&] {
    const ScopeGuard at_once = init_scope();
    state_ = std::make_shared<State>(learn_table(table, options));
  });
}

int64_t TableEncoder::num_features() const {
  return as_encoder([&] {
    const State& state = learned_state(state_);
    int64_t count = 0;
    for (const size_t position : state.features) count += state.columns[position].num_features();
    return count;
  });
}

std::vector<std::string> TableEncoder::feature_names() const {
  return as_encoder([&] {
    const State& state = learned_state(state_);
    std::vector<std::string> names;
    for (const size_t position : state.features) {
      const LearnedColumn& column = state.columns[position];
      if (!column.is_categorical) names.push_back(column.name);
      for (const std::string& category : column.categories) names.push_back(column.name + "=" + category);
    }
    return names;
  });
}

Tensor TableEncoder::operator()(const io::Table& table) const {
  const int64_t width = num_features();
  return as_encoder([&] {
    const TableView view(table);
    Tensor features = allocate_tensor(state_->dtype, {view.rows(), width});
    visit_floating(state_->dtype, [&]<class T>() {
      T* out = mutable_data<T>(features);
      std::fill_n(out, features.size(), T{0});
      int64_t offset = 0;
      for (const size_t position : state_->features) {
        const LearnedColumn& column = state_->columns[position];
        const Cells cells = cells_like(view, *state_, column);
        const auto write = column.is_categorical ? write_one_hot<T> : write_numbers<T>;
        if (features.size() > 0) write(column, cells, out + offset, width);
        offset += column.num_features();
      }
    });
    return features;
  });
}

Tensor TableEncoder::codes(const io::Table& table, const std::string& column, const CodeOptions& options) const {
  return as_encoder([&] {
    const LearnedColumn& learned = learned_classes(learned_state(state_), column);
    const TableView view(table);
    const Cells cells = cells_like(view, *state_, learned);
    const CodeLookup code_of(learned, cells);

    Tensor codes = allocate_tensor(int32, {cells.rows});
    for (int64_t row = 0; row < cells.rows; ++row) {
      const int code = code_of(row);
      if (code < 0 && !options.unknown) {
        const std::string fault = code == kMissing ? "missing" : io::quote(cells.text(row)) + ", which was not learned";
        fail("row {} of {} is {}; leave the row out, or give it a code with .unknown", row + 1, io::quote(column),
             fault);
      }
      mutable_data<int32_t>(codes)[row] = code < 0 ? options.unknown.value_or(code) : code;
    }
    return codes;
  });
}

std::vector<std::string> TableEncoder::categories(const std::string& column) const {
  return as_encoder([&] {
    const LearnedColumn& learned = learned_classes(learned_state(state_), column);
    std::vector<std::string> texts = learned.categories;
    for (const double level : learned.levels) texts.push_back(fmt::format("{}", level));
    return texts;
  });
}

Tensor TableEncoder::targets(const io::Table& table, const std::string& column) const {
  return as_encoder([&] {
    const LearnedColumn& learned = learned_numbers(learned_state(state_), column);
    const TableView view(table);
    const Cells cells = cells_like(view, *state_, learned);
    Tensor targets = allocate_tensor(state_->dtype, {cells.rows, 1});
    visit_floating(state_->dtype, [&]<class T>() {
      for (int64_t row = 0; row < cells.rows; ++row) {
        if (std::isnan(cells[row])) fail("row {} of {} is missing; leave the row out", row + 1, io::quote(column));
        mutable_data<T>(targets)[row] = standardised<T>(learned, cells[row], row);
      }
    });
    return targets;
  });
}

Tensor TableEncoder::in_original_units(const Tensor& predictions, const std::string& column) const {
  return as_encoder([&] {
    const LearnedColumn& learned = learned_numbers(learned_state(state_), column);
    return cast(predictions, float64) * learned.deviation + learned.mean;
  });
}

}  // namespace tapeflow::data
