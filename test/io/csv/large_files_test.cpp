// load_csv on files so large that their rows of plain numbers are read in bulk.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <functional>

#include "tapeflow/io/csv.hpp"
#include "test/support/expect.hpp"
#include "test/support/scratch_folder.hpp"

namespace {

constexpr int kRows = 100'000;
constexpr int kOddRow = 70'000;  // It is on line 70002, well after the first piece of the file.

std::string plain_row(int row) { return fmt::format("{},{}.25,-{}", row, row % 97, row % 13); }

std::string with_rows(const std::function<std::string(int)>& row_at, const std::string& ending = "\n") {
  std::string text = "a,b,c";
  for (int row = 0; row < kRows; ++row) text += ending + row_at(row);
  return text;
}

std::string with_odd_row(const std::string& odd) {
  return with_rows([&](int row) { return row == kOddRow ? odd : plain_row(row); });
}

std::vector<double> plain_values() {
  std::vector<double> values;
  for (int row = 0; row < kRows; ++row) values.insert(values.end(), {1.0 * row, row % 97 + 0.25, -1.0 * (row % 13)});
  return values;
}

std::vector<double> with_odd_values(std::initializer_list<double> odd) {
  std::vector<double> values = plain_values();
  const auto row = values.begin() + 3L * kOddRow;
  values.insert(values.erase(row, row + 3), odd);
  return values;
}

tf::Tensor load(const std::string& text, const tf::io::CsvOptions& options = {}) {
  const ScratchFolder folder;
  return tf::io::load_csv(folder.write("data.csv", text), options).values;
}

bool holds(const tf::Tensor& table, const std::vector<double>& expected) {
  const auto values = table.values<double>();
  const auto is_same = [](double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); };
  return std::equal(values.begin(), values.end(), expected.begin(), expected.end(), is_same);
}

}  // namespace

TEST_CASE("a large table keeps its rows in order, whatever ends its lines") {
  for (const std::string ending : {"\n", "\r\n", "\r", "\n\n"}) {
    CHECK(holds(load(with_rows(plain_row, ending)), plain_values()));
    CHECK(holds(load(with_rows(plain_row, ending) + ending), plain_values()));
  }
}

TEST_CASE("an odd row deep in a large table is read as it would be in a small one") {
  CHECK(holds(load(with_odd_row("1,,NA")), with_odd_values({1, NAN, NAN})));
  CHECK(holds(load(with_odd_row(",2,3")), with_odd_values({NAN, 2, 3})));
  CHECK(holds(load(with_odd_row(" 1 , 2e3 ,3")), with_odd_values({1, 2000, 3})));
  CHECK(holds(load(with_odd_row("+1,\"2,000.5\",inf")), with_odd_values({1, 2000.5, INFINITY})));
  CHECK(holds(load(with_odd_row("1,2,-999"), {.missing = {"-999"}}), with_odd_values({1, 2, NAN})));
  CHECK(holds(load(with_odd_row("# a note")), with_odd_values({})));
  CHECK(holds(load(with_odd_row(",,")), with_odd_values({})));
  CHECK(holds(load(with_odd_row("1,2,3"), {.skip_lines = {70002}}), with_odd_values({})));
}

TEST_CASE("a fault deep in a large table is refused with its line") {
  expect_error([] { load(with_odd_row("1,2")); }, {"line 70002", "width of 2"});
  expect_error([] { load(with_odd_row("1,2,3,4")); }, {"line 70002", "width of 4"});
  expect_error([] { load(with_odd_row("1,2x,3")); }, {"line 70002", "'2x'"});
  expect_error([] { load(with_odd_row("9007199254740992,2,3\n9007199254740993,2,3")); }, {"merge"});

  const std::string doubled = with_rows([](int row) { return fmt::format("{},2,0", row); });
  expect_error([&] { load(doubled + "\n4999950000,200000,0"); }, {"line 100002", "totals"});
}

TEST_CASE("numbers that are read in bulk count against the words in their column") {
  const auto words_from = [](int first) {
    return with_rows([&](int row) { return fmt::format("{},2,{}{}", row, row < first ? "" : "w", row % 7); });
  };
  const tf::io::CsvOptions options{.text_columns = tf::io::TextColumns::exclude};
  CHECK(load(words_from(kRows / 2 - 1), options).shape() == tf::Shape{kRows, 2});
  expect_error([&] { load(words_from(kRows / 2), options); }, {"line 50002", "not a number"});
}
