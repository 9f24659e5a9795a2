// load_csv and save_csv, on whole files.
#include "tapeflow/io/csv.hpp"

#include <limits>

#include "tapeflow/constant.hpp"
#include "test/support/expect.hpp"
#include "test/support/scratch_folder.hpp"

namespace {

using namespace std::string_literals;
using tf::io::CsvOptions;
using tf::io::Table;
using tf::io::TextColumns;
using Names = std::vector<std::string>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Table load(const std::string& text, const CsvOptions& options = {}) {
  const ScratchFolder folder;
  return tf::io::load_csv(folder.write("data.csv", text), options);
}

void expect_table(const std::string& text, const Names& names, const std::vector<double>& values,
                  const CsvOptions& options = {}) {
  INFO(text);
  const Table table = load(text, options);
  CHECK(table.columns == names);
  CHECK(table.values.dtype() == tf::float64);
  CHECK(table.values.shape() == tf::Shape{values.size() / names.size(), names.size()});
  expect_values(table.values, values, 0);
}

void refuse(const std::string& text, std::initializer_list<const char*> mentions, const CsvOptions& options = {}) {
  INFO(text);
  expect_error([&] { load(text, options); }, mentions);
}

}  // namespace

TEST_CASE("untidy files give the same table as a clean one") {
  for (const char* text : {
           "t,y\n0.5,1234.5\n2,-3\n",
           "\xef\xbb\xbft,y\r\n0.5,1234.5\r\n2,-3",
           "t,y\r0.5,1234.5\r2,-3\r",
           "\nt,y\n\n0.5,1234.5\n  \n,\n2,-3\n,,\n\n",
           "\"t\",\"y\"\n\"0.5\",\"1,234.5\"\n\"2\",\"-3\"\n",
           " t , \"y \"\n 5e-1 ,\u00a01234.5\n+2.0,\u22123\n",
           "t\ty\n0.5\t1234.5\n2\t-3\n",
           "t\ty\n0,5\t1234,5\n2\t-3\n",
           "t|y\n.5|1'234.5\n2|-3\n",
           "t;y\n0,5;1.234,5\n2;-3\n",
           "t;y\n0,5;1\u00a0234,5\n2;-3\n",
           "sep=;\r\nt;y\r\n0,5;1234,5\r\n2;-3\r\n",
           "t,y,,\n0.5,1234.5,,\n2,-3,,\n",
           "t,y\n0.5,1234.5,\n2,-3,\n",
           ",,\n,t,y\n,0.5,1234.5\n,2,-3\n",
           "Run 7 of \"March\"\n\nt,y\n0.5,1234.5\n2,-3\n",
           "Results, March, final;\n;\nt;y\n0,5;1234,5\n2;-3\n",
           "# made by savetxt\n# t,y\n0.5,1234.5\n2,-3\n",
       }) {
    expect_table(text, {"t", "y"}, {0.5, 1234.5, 2, -3});
  }
  expect_table("Rate,100\nt,y,z\n1,2,3\n4,5,6\n", {"t", "y", "z"}, {1, 2, 3, 4, 5, 6});

  std::string padded_header = "t" + std::string(200000, ',') + "\n";  // Storing every cell would take 320 GB.
  for (int row = 0; row < 200000; ++row) padded_header += "1\n";
  CHECK(load(padded_header, {.separator = ','}).values.shape() == tf::Shape{200000, 1});

  expect_table("t,y\n", {"t", "y"}, {});
  expect_table("x y\n1 2\n", {"x", "y"}, {1, 2}, {.separator = ' '});
}

TEST_CASE("a table may have no header") {
  expect_table("1,2\n3,4\n", {"column1", "column2"}, {1, 2, 3, 4});
  expect_table("1,5;2,5\n3,5;4,5\n", {"column1", "column2"}, {1.5, 2.5, 3.5, 4.5});
  expect_table("1,,3,\n4,,6,\n", {"column1", "column2", "column3"}, {1, NAN, 3, 4, NAN, 6});
  expect_table("NA,\n3,4\n", {"column1", "column2"}, {NAN, NAN, 3, 4});
  expect_table("1,b\n2,a\n", {"column1", "column2"}, {1, 1, 2, 0}, {.categorical = {"column2"}});
  expect_table(",a\n0,7\n", {"column1", "a"}, {0, 7});
  expect_table("0,1\n5,6\n", {"0", "1"}, {5, 6}, {.header = true});
  expect_table("name,2019\nx,6\n", {"2019"}, {6}, {.exclude = {"name"}});
  refuse("name,2019\nx,6\n", {"line 1", ".header"}, {.text_columns = TextColumns::exclude});
  refuse("1x,2\n3,4\n", {"line 1", "'1x'", ".header"});
  refuse("Title\n1,2\n3,4\n", {"line 2", "first_line = 2"});
  expect_table("Title\n1,2\n", {"column1", "column2"}, {1, 2}, {.first_line = 2});
}

TEST_CASE("a first line of numbers that look like names needs an option") {
  for (const char* text : {"0,1,2\n0.5,7,3\n", ",0,1\n0,5,6\n1,7,9\n", "0,1\n0.3,0.7\n0.9,0.2\n", "2019,2020\n7,9\n",
                           "400;410;420;430\n0,5;0,7;0,2;0,1\n", "1,2,4,8,9,11,15,16\n5,3,6,2,7,1,8,0\n"}) {
    INFO(text);
    refuse(text, {"line 1", ".header = true", ".header = false"});
    CHECK(load(text, {.header = false}).values.shape()[0] == load(text, {.header = true}).values.shape()[0] + 1);
  }
}

TEST_CASE("a first line of numbers like those below it is data") {
  for (const char* text :
       {"0,1,2\n3,4,5\n6,7,8\n", "0,1\n0,2\n1,2\n", "0,1\n0.1,1.1\n0.2,1.22\n", "1,2,3\n2,5,7\n9,1,1\n",
        "1990,1995\n1971,2003\n1980,1981\n", "1,2,3,4\n5,6,7,8\n9,10,11,12\n"}) {
    INFO(text);
    CHECK(load(text).values.shape()[0] == 3);
  }
}

TEST_CASE("columns are chosen by name, in any case") {
  const std::string text = "ID,Kind,Mass\n1,\"b, \"\"big\"\"\nand long\",2.5\n2,5\" pipe,\n3,,NA\n4,NA,inf\n";
  expect_table(text, {"mass", "id"}, {2.5, 1, NAN, 2, NAN, 3, kInfinity, 4}, {.columns = {"mass", "id"}});
  expect_table(text, {"ID"}, {1, 2, 3, 4}, {.exclude = {"kind", "MASS"}});
  CHECK(load(text, {.text_columns = TextColumns::exclude}).columns == Names{"ID", "Mass"});
  CHECK(load(text, {.text_columns = TextColumns::categorical}).categories.at("Kind").size() == 2);

  const Table table = load(text, {.categorical = {"kind"}});
  CHECK(table.categories.at("kind") == Names{"5\" pipe", "NA", "b, \"big\"\nand long"});
  expect_error([&] { table.categories.at("knid"); }, {"'knid'", "'kind'"});
  expect_values(table.column("KIND"), {2, 0, NAN, 1});
  expect_error([&] { table.column("weight"); }, {"'weight'", "'ID', 'kind', 'Mass'"});

  expect_values(load("t,T\n1,2\n").column("T"), {2});
  expect_error([] { load("t,t\n1,2\n").column("t"); }, {"columns 1 and 2"});
  refuse("t,t\nx,5000\n", {"both called 't'"}, {.text_columns = TextColumns::categorical});
  refuse("t\n5000\n", {"both called 't'"}, {.columns = {"t", "t"}, .categorical = {"t"}});
  expect_table("Made,today\nRate,100\n\nt,y\n1,2\n", {"y"}, {2}, {.columns = {"y"}});
  refuse(text, {"data.csv: line 2, column 2 ('Kind')", ".exclude", ".categorical"});
  refuse(text, {"no column 'size'"}, {.exclude = {"size"}});
  refuse(text, {"not both"}, {.columns = {"id"}, .exclude = {"kind"}});
  refuse(text, {"not to be read"}, {.columns = {"id"}, .categorical = {"kind"}});
}

TEST_CASE("an ambiguous decimal mark is settled by other cells or by an option") {
  refuse("a;b\n1;2\n3;1.234\n", {"line 3, column 2", "'1.234'", ".decimal"});
  refuse("a\tb\n1,234\t2\n", {"line 2, column 1", "'1,234'", ".decimal"});
  refuse("a,b\n\"1,234\",2\n", {"line 2", "'1,234'", ".decimal"});
  refuse("a\n1.234\n", {"line 2", ".decimal"});
  expect_table("a;b\n3;1.234\n", {"a", "b"}, {3, 1.234}, {.decimal = '.'});
  expect_table("a;b\n3;1.234\n", {"a", "b"}, {3, 1234}, {.decimal = ','});
  expect_table("a;b\n1.234;1,234\n2,5;7\n", {"a", "b"}, {1234, 1.234, 2.5, 7});
  expect_table("a;b\n1.234;1,234\n0.125;7\n", {"a", "b"}, {1.234, 1234, 0.125, 7});
  expect_table("a;b\n1.234;1.5e3\n", {"a", "b"}, {1.234, 1500});
  expect_table("a,b\n1.234,2\n", {"a", "b"}, {1.234, 2});
  refuse("a;b\n1.5;2\n3;4,5\n", {"line 3, column 2", "'4,5'", "'1.5' on line 2"});
  refuse("a;b\n1.5;2\n", {"'1.5'", "option"}, {.decimal = ','});

  refuse("a\n1,5\n2,5\n", {"line 2", "separator = ';'"});
  refuse("a\n1\n2\n2,5\n", {"line 4", "separator = ';'"});
  expect_table("a\n1,5\n2,5\n", {"a"}, {1.5, 2.5}, {.separator = ';'});
  refuse("a b\n1 200\n", {"line 2", "'1 200'", "separator = ' '"});
  refuse("a b\n1.5 2.5\n", {"line 2", "separator = ' '"});
  expect_table("a\n1 200\n", {"a"}, {1200}, {.decimal = ','});
}

TEST_CASE("bad cells and rows are refused with their place") {
  for (const std::string cell : {"12abc", "1e", "1e999", "0x10", "1.2.3", "12,34.5", "1.234,567.8", "--1", "+-1", "5-",
                                 "(5)", "12%", "$3", "#DIV/0!", "nan(1)", "2024-01-02", "01.02.2024", "-", "."}) {
    refuse("a;b\r\n1;2\r\n\r\n3;" + cell + "\r\n", {"data.csv: line 4, column 2 ('b')", cell.c_str()});
  }
  expect_table("a,b\n-,-999\n", {"a", "b"}, {NAN, NAN}, {.missing = {"-", "-999"}});
  refuse("a,b\nx,1\n2,3\n", {"line 2, column 1", "'x'"}, {.text_columns = TextColumns::categorical});
  refuse("a,b\n1,2\n3\n", {"line 3, column 2", "width of 1", "skip_lines = {3}"});
  refuse("a,b\n1,2\n3,4\n5,6,7\n", {"line 4, column 3", "width of 3"});
  refuse("a,b,c\n1,2,3\n1,234,5,\n", {"line 3", "width of 4"});
  refuse("a,b,c\n1,2\n3,4\n", {"line 2", "width of 2"});
  refuse("a,b\n1,\"x\n2,y\n", {"line 2, column 2", "quote"}, {.exclude = {"b"}});
  refuse("a,b\n1,\"x\n2,\"y\"\n", {"line 2, column 2", "quote"}, {.exclude = {"b"}});

  const std::string with_units = "t,y\ns,m\n1,2\nTotal,2\n";
  refuse(with_units, {"line 2", "'s'", "skip_lines = {2}"});
  expect_table(with_units, {"t", "y"}, {1, 2}, {.skip_lines = {4, 2}});

  refuse("", {"data.csv", "empty"});
  refuse("\xff\xfet\0,\0"s, {"UTF-16"});
  refuse("a,b\r\n1,2\r\nGr\xf6\xdf,3\r\n", {"line 3", "UTF-8", "\\xf6"});
  refuse(std::string(1 << 20, ',') + "1", {"limit"}, {.separator = ','});
  refuse("a\n1\n", {".decimal"}, {.decimal = ';'});
  refuse("a\n1\n", {"separator"}, {.separator = '"'});
  refuse("sep=\u00a7\na\u00a7b\n1\u00a72\n", {"cannot be the separator"});
  refuse("a\n1\n", {"from 1"}, {.skip_lines = {0}});
}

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

  for (const char* name : {"NA", "1 200", "sep=;", "# x", "\xef\xbb\xbfx"}) {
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
