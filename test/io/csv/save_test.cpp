// save_csv, and reading back what it wrote.
#include <limits>

#include "tapeflow/constant.hpp"
#include "test/io/csv/tables.hpp"

using namespace csv_tables;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

TEST_CASE("saved numbers read back exactly") {
  const ScratchFolder folder;
  const std::vector<double> values = {1.234, 0.1, 1.0 / 3, 5e-324, 1.7976931348623157e308, -kInfinity, NAN, NAN};
  for (const char separator : {',', ';', '\t'}) {
    tf::io::save_csv(folder.path("a"), {{"x", "y"}, tf::constant(values, {4, 2})}, {.separator = separator});
    expect_table(folder.read("a"), {"x", "y"}, values);
  }
  tf::io::save_csv(folder.path("a"), {.values = tf::constant({1.234, 25.125}, {2, 1})});
  expect_table(folder.read("a"), {"column1"}, {1.234, 25.125});
  tf::io::save_csv(folder.path("a"), {{"x"}, tf::constant({0.1F}, {1, 1})});
  expect_table(folder.read("a"), {"x"}, {0.1F});
  tf::io::save_csv(folder.path("a"), {{"id"}, tf::constant({int64_t{9007199254740993}}, {1, 1})});
  CHECK(folder.read("a") == "id\n9007199254740993\n");
}

TEST_CASE("saved text that looks like a formula or a number reads back as text") {
  const ScratchFolder folder;
  const Table table = {{"=1+1", "2019", "a,\"b\""},
                       tf::constant({0.0, -1.0, 2.0, 1.0, 5.0, 6.0, 2.0, 7.0, 8.0}, {3, 3}),
                       {{"=1+1", {"'@x", "-2+cmd", "@SUM(A1)"}}}};
  tf::io::save_csv(folder.path("a"), table);
  const std::string saved = folder.read("a");
  CHECK(saved == "'=1+1,'2019,\"a,\"\"b\"\"\"\n''@x,-1,2\n'-2+cmd,5,6\n'@SUM(A1),7,8\n");
  const Table loaded = load(saved, {.text_columns = TextColumns::categorical});
  CHECK(loaded.columns == table.columns);
  CHECK(loaded.categories == table.categories);
  expect_close(loaded.values, table.values, 0);

  for (const char* name : {"NA", "1 200", "sep=;", "# x", "[", "[[1]]", "{", "<html>", "\xef\xbb\xbfx"}) {
    tf::io::save_csv(folder.path("b"), {{name}, tf::ones({1, 1})});
    expect_table(folder.read("b"), {name}, {1});
  }

  const auto refuse_save = [&](const Table& bad, const char* reason) {
    expect_error([&] { tf::io::save_csv(folder.path("a"), bad); }, {"/a: ", reason});
  };
  refuse_save({{"x"}, tf::zeros({2, 2})}, "[2, 2]");
  refuse_save({{"x"}, tf::ones({1, 1}), {{"x", {"only"}}}}, "categories");
  refuse_save({{"x"}, tf::ones({1, 1}), {{"y", {"only"}}}}, "no column 'y'");
  CHECK(folder.read("a") == saved);
}
