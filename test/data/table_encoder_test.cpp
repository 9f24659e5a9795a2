// TableEncoder, on tables made by hand.
#include "tapeflow/train/table_encoder.hpp"

#include <limits>

#include "tapeflow/constant.hpp"
#include "test/support/expect.hpp"

using tf::data::TableEncoder;
using tf::io::Table;
using Texts = std::vector<std::string>;

namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

Table people() {
  return {.columns = {"town", "age", "moved"},
          .values = tf::constant({{0.0, 10.0, 1.0}, {1.0, 30.0, 5.0}, {2.0, kNan, 1.0}}),
          .categories = {{"town", {"Alby", "Bode", "Cray"}}}};
}

Table column_of(const std::string& name, const std::vector<double>& values, const Texts& categories = {}) {
  Table table{.columns = {name}, .values = tf::constant(values, {values.size(), 1})};
  if (!categories.empty()) table.categories[name] = categories;
  return table;
}

}  // namespace

TEST_CASE("An encoder finds columns by name and categories by text, in either case", "[encoder]") {
  const TableEncoder encoder(people(), {.exclude = {"moved"}});
  CHECK(encoder.feature_names() == Texts{"town=Alby", "town=Bode", "town=Cray", "age"});
  const Table other{.columns = {"AGE", "notes", "Town"},
                    .values = tf::constant({{40.0, 7.0, 0.0}, {kNan, 7.0, 1.0}, {20.0, 7.0, kNan}}),
                    .categories = {{"Town", {"CRAY", "Dunn"}}}};
  expect_close(encoder(other), tf::constant({{0, 0, 1, 2}, {0, 0, 0, 0}, {0, 0, 0, 0}}, tf::float32), 0);
  expect_close(encoder.codes(other, "town", {.unknown = 3}), tf::constant({2, 3, 3}), 0);
  expect_error([&] { encoder.codes(other, "town"); }, {"TableEncoder", "row 2", "Dunn"});
  expect_error([&] { encoder(column_of("age", {1})); }, {"no column", "town"});

  const TableEncoder chosen(people(), {.columns = {"moved", "age"}, .dtype = tf::float64});
  CHECK(chosen.feature_names() == Texts{"moved", "age"});
  CHECK(chosen(people()).dtype() == tf::float64);
  CHECK(encoder({.columns = {"age", "town"}, .values = tf::zeros({0, 2})}).shape() == tf::Shape{0, 4});
}

TEST_CASE("Categories that differ only in case stay apart", "[encoder]") {
  const TableEncoder encoder(column_of("gene", {0, 1}, {"AB", "ab"}));
  expect_values(encoder.codes(column_of("gene", {0, 1}, {"Ab", "ab"}), "gene", {.unknown = -1}), {-1, 1});
}

TEST_CASE("Numbers are standardised before they are rounded to float32", "[encoder]") {
  for (const std::vector<double>& pair : {std::vector{1.7e9, 1.7e9 + 2}, {-1e200, 1e200}, {1e-200, 3e-200}}) {
    const Table table = column_of("x", pair);
    expect_values(TableEncoder(table)(table), {-1, 1}, 1e-7);
  }
  const Table constant = column_of("x", {0.1, 0.1, 0.1});
  expect_values(TableEncoder(constant)(constant), {0, 0, 0}, 0);
  expect_values(TableEncoder(column_of("x", {0.3, 0.1 + 0.2}))(column_of("x", {0.31})), {0.01});
  expect_values(TableEncoder(column_of("x", {kNan}))(column_of("x", {5e4})), {0});
  expect_error([&] { TableEncoder{constant}(column_of("x", {0, INFINITY})); }, {"row 2", "inf"});
}

TEST_CASE("Labels may be numbers, and targets go back to their own units", "[encoder]") {
  const TableEncoder encoder(people(), {.columns = {"town"}});
  CHECK(encoder.categories("moved") == Texts{"1", "5"});
  expect_close(encoder.codes(column_of("moved", {5, 5}), "moved"), tf::constant({1, 1}), 0);
  expect_error([&] { encoder.codes(column_of("moved", {1, 2}), "moved"); }, {"row 2", "not learned"});

  const tf::Tensor targets = encoder.targets(column_of("age", {0, 25}), "age");
  expect_close(targets, tf::constant({-2.F, 0.5F}, {2, 1}), 0);
  expect_values(encoder.in_original_units(targets, "age"), {0, 25}, 0);
  expect_error([&] { encoder.targets(people(), "age"); }, {"row 3", "missing"});
  expect_error([&] { encoder.targets(people(), "town"); }, {"codes()"});
}

TEST_CASE("An encoder refuses what it would misread", "[encoder]") {
  const TableEncoder towns(people(), {.columns = {"town"}});
  expect_error([&] { towns(column_of("town", {0, 1})); }, {"town", ".categorical"});
  expect_values(towns(column_of("town", {kNan})), {0, 0, 0});
  expect_error([&] { towns(column_of("town", {1}, {"Alby"})); }, {"row 1", "1 categories"});
  expect_error([] { TableEncoder(column_of("age", {1}))(column_of("age", {0}, {"old"})); }, {"learned as numbers"});

  expect_error([&] { towns(column_of("town", std::vector(21, 0.0), {"A."})); }, {"21 values", "Alby"});
  const Table both_cases{.columns = {"T", "t"}, .values = tf::ones({1, 2})};
  expect_error([&] { TableEncoder{both_cases}(column_of("t", {1})); }, {"no column", "T"});

  expect_error([] { TableEncoder()(people()); }, {"learned nothing"});
  expect_error([] { TableEncoder(column_of("x", {})); }, {"no rows"});
  expect_error([] { TableEncoder(people(), {.exclude = {"height"}}); }, {"height"});
  expect_error([] { TableEncoder(people(), {.columns = {"age"}, .exclude = {"town"}}); }, {"not both"});
  expect_error([] { TableEncoder(people(), {.dtype = tf::int32}); }, {"floating"});
  expect_error([] { TableEncoder({.columns = {"x", "x"}, .values = tf::ones({1, 2})}); }, {"both called"});
  expect_error([] { TableEncoder(column_of("id", {0}, Texts(10'001))); }, {"10001 categories"});

  std::vector<double> many(1001);
  for (size_t i = 0; i < many.size(); ++i) many[i] = static_cast<double>(i);
  expect_error([&] { TableEncoder(column_of("x", many)).categories("x"); }, {"1000", "targets()"});
}
