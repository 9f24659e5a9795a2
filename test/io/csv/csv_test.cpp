// load_csv and save_csv, on whole files.
#include "tapeflow/io/csv.hpp"

#include <cstdlib>
#include <ctime>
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
  expect_table("a b\n1.5 2.5\n", {"a", "b"}, {1.5, 2.5});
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

TEST_CASE("aligned columns and comments give the same table as a clean file") {
  for (const char* text : {
           "    t       y\n  0.5  1234.5\n  2.0    -3.0\n",
           "t y  \r\n0,5\t 1234,5\r\n\r\n2 -3 \r\n",
           "The decay of run seven\n\nt y\n0.5 1234.5\n2 -3\n",
           "# run 7, in March\n#   t   y\n0.5 1234.5\n# the 5\" pipe, \"again\n2 -3\n",
           "# decay, run 4\n#\nt,y\n0.5,1234.5\n# restarted\n#1,2\n2,-3\n# end\n",
           "\"# decay, run 4\",\r\nt,y\r\n0.5,1234.5\r\n# restarted,\r\n2,-3\r\n",
           "\"t\" \"y\"\n\"1\" 0.5 1234.5\n\"2\" 2 -3\n",
           "\"t\";\"y\"\n\"a\";0,5;1234,5\n\"b\";2;-3\n",
           "\"\",\"t\",\"y\"\n\"fern\",0.5,1234.5\n\"moss\",2,-3\n",
           "t\ty\nfern\t0.5\t1234.5\nmoss\t2\t-3\n",
           "     t       y\n0  0.5  1234.5\n1  2.0    -3.0\n",
       }) {
    expect_table(text, {"t", "y"}, {0.5, 1234.5, 2, -3});
  }
  std::string long_preamble;
  for (int line = 0; line < 500; ++line) long_preamble += "# a remark\n";
  expect_table(long_preamble + "t;y\n1;2\n", {"t", "y"}, {1, 2});

  expect_table("x y z\n1  3\n4 5 6\n", {"x", "y", "z"}, {1, NAN, 3, 4, 5, 6}, {.separator = ' '});
  expect_table("# x y\n1 5 6\n2 7 8\n", {"#", "x", "y"}, {1, 5, 6, 2, 7, 8});
  expect_table("\"a b\"  c\n1  2\n", {"a b", "c"}, {1, 2});
  expect_table("\"x\"\n\"a\",5\n\"b\",6\n", {"column1", "x"}, {0, 5, 1, 6}, {.categorical = {"column1"}});
  expect_table("\"\",\"x\"\n\"1\",5\n\"2\",6\n", {"column1", "x"}, {1, 5, 2, 6});
  refuse("  a    b    c\n1.5  2.5  3.5\n4.5       6.5\n7.5  8.5  9.5\n", {"line 3", "NA"});
  refuse("at y\n2024-01-01 12:00:00 1.5\n2024-01-02 12:00:00 2.5\n", {"line 2"}, {.separator = ' '});
}

TEST_CASE("a # that is no comment is read") {
  const CsvOptions with_text = {.text_columns = TextColumns::categorical};
  expect_table("#,name\n1,b\n2,a\n", {"#", "name"}, {1, 1, 2, 0}, with_text);
  expect_table("colour,n\n#ff0000,1\n#112233,2\n", {"colour", "n"}, {1, 1, 0, 2}, with_text);
  expect_table("#ff0000,1\n#112233,2\n", {"column1", "column2"}, {1, 1, 0, 2}, {.categorical = {"column1"}});
  expect_table("id,n\n11,1\n#12,2\n", {"id", "n"}, {1, 1, 0, 2}, {.categorical = {"id"}});
  expect_table("t,y\n1,2\n#N/A,3\n", {"t", "y"}, {1, 2, NAN, 3});
  refuse("t\n1\n#DIV/0!\n", {"line 3", "#DIV/0!"});
}

TEST_CASE("a line with # that reads two ways is refused, and an option settles it") {
  const TextColumns as_categories = TextColumns::categorical;
  const std::string towns = "# source,WB\nname,town\nA,x\n";
  refuse(towns, {"line 1", "comment or the header", ".first_line = 2"}, {.text_columns = as_categories});
  expect_table(towns, {"name", "town"}, {0, 0}, {.text_columns = as_categories, .header = true, .first_line = 2});
  expect_table(towns, {"source", "WB"}, {1, 0, 0, 1}, {.text_columns = as_categories, .header = true, .first_line = 1});

  for (const char* line : {"# sold,,\n", "# sold,red,\n"}) {
    const std::string stock = "\"# stock\",,\nwhat,colour,n\npens,red,1\n"s + line + "cups,blue,3\n";
    refuse(stock, {"line 4", "'# sold'", ".padded_comments"}, {.columns = {"n"}});
    expect_table(stock, {"n"}, {1, 3}, {.columns = {"n"}, .padded_comments = true});
    expect_table(stock, {"n"}, {1, NAN, 3}, {.columns = {"n"}, .padded_comments = false});
  }
  expect_table("what,n\npens,1\n# one, two\n# again\ncups,3\n", {"n"}, {1, 3}, {.columns = {"n"}});
}

TEST_CASE("rows and headers that start with # do not vanish") {
  const CsvOptions with_text = {.text_columns = TextColumns::categorical};
  expect_table("rank,n\n#1,1\n#2,2\n3,3\n", {"n"}, {1, 2, 3}, {.exclude = {"rank"}});
  expect_table("order,n\n1001,1\n#1002,2\n1004,5\n", {"n"}, {1, 2, 5}, {.columns = {"n"}});
  expect_table("order,n\n1001,1\n#1002,2\n1004,5\n", {"order"}, {1001, 1004}, {.columns = {"order"}});
  expect_table("tag,n\n\"# sold\",NA\nfoo,2\nbar,3\n", {"tag", "n"}, {0, NAN, 2, 2, 1, 3}, with_text);
  expect_table("#id,title\nA,Up\nB,300\nC,Her\n", {"#id", "title"}, {0, 2, 1, 0, 2, 1}, with_text);
  expect_table("# name,town\nA,x\nB,y\n", {"name", "town"}, {0, 0, 1, 1}, {.categorical = {"name", "town"}});
  refuse("c,n\n123456,1\n#123456,2\n", {"line 3", ".categorical"}, with_text);
  refuse("title,n\nred,1\n#1 Crush, The,3\nblue,3\n", {"line 3", "width"}, {.exclude = {"title"}});
  refuse("x,y\n1,2\n#DIV/0!\n3,4\n", {"line 3", "width"});
  refuse("#id,mass\n-,kg\n1,5\n", {"line 2", "units"});

  const std::string stray_quote = "t,y\n1,2\n#size,\"big\n3,4\n#end\"\n7,8\n";
  refuse(stray_quote, {"line 3", "quote", "skip_lines = {3}"});
  expect_table(stray_quote, {"t", "y"}, {1, 2, 3, 4, 7, 8}, {.skip_lines = {3}});
}

TEST_CASE("names are not put above the wrong columns, and no column of data is taken for the rows' names") {
  refuse("time (s) y\n 1.50 -2.25\n-3.50  4.25\n", {"line 2", "quotes"});
  refuse("time (s) y\n 1.50 -2.25\n-3.50  4.25\n", {"line 2", "quotes"}, {.separator = ' '});
  expect_table("x y z\n1  3\n4  6\n", {"x", "y", "z"}, {1, NAN, 3, 4, NAN, 6}, {.separator = ' '});
  refuse("   len  body mass\n0  1.5       10.5\n1  2.5       20.5\n", {"line 1", "data frame", "quotes"});
  expect_table("   len  \"body mass\"\n0  1.500     10.250\n", {"len", "body mass"}, {1.5, 10.25});
  refuse("#,t,y\n0.5,1.25,\n1.5,2.5,\n", {"line 1", "'#'", ".first_line = 1"});
  expect_table("#,t,y\n0.5,1.25,\n", {"#", "t", "y"}, {0.5, 1.25, NAN}, {.header = true, .first_line = 1});
  expect_table("#,t,y\n7,1.25,\n", {"#", "t", "y"}, {7, 1.25, NAN});

  const std::string short_header = "x,y\n1,0.5,1.25\n2,1.5,2.5\n";
  refuse(short_header, {".first_line = 1", ".first_line = 2"}, {.header = true});
  expect_table(short_header, {"x", "y"}, {0.5, 1.25, 1.5, 2.5}, {.header = true, .first_line = 1});
  expect_table("Sales, March\n2019,2020,2021\n1,5,3\n", {"2019", "2020", "2021"}, {1, 5, 3}, {.header = true});
  expect_table("\"x\" \"y\"\n\"a\" TRUE FALSE\n\"b\" FALSE FALSE\n", {"x", "y"}, {1, 0, 0, 0});

  refuse(",a\n2024-01,1.5\n2024-02,2\n", {"line 2", ".date_format"});
  expect_table(",a\n02/01/70,1.5\n", {"column1", "a"}, {86400, 1.5}, {.date_format = "%d/%m/%y"});
  refuse("x\ty\n1\t\t2.5\n2\t\t3.5\n", {"line 2", "3 cells"});
  refuse("\"Survey\"\n\"fern\",1.5\n", {"title"}, {.text_columns = TextColumns::categorical});
}

TEST_CASE("nan or NaT may come first in a column of any kind") {
  expect_table("a,b,c,d\nnan,NaT,NaN,nan\ntrue,1970-01-02,5%,7\n", {"a", "b", "c", "d"},
               {NAN, NAN, NAN, NAN, 1, 86400, 0.05, 7});
  refuse("a\nNaT\n7\n", {"line 2", "'NaT'"});
  const Table names = load("a\nNan\nBo\nAl\n", {.text_columns = TextColumns::categorical, .convert_text = true});
  CHECK(names.categories.at("a") == Names{"Al", "Bo", "Nan"});
}

TEST_CASE("a quoted empty cell is a missing value in a table of one column") {
  expect_table("x\r\n1.5\r\n\"\"\r\n\r\n3.5\r\n", {"x"}, {1.5, NAN, 3.5});
  expect_table("\"\"\n1.5\n", {"column1"}, {NAN, 1.5});
  expect_table("x,y\n\"\"\n1,2\n", {"x", "y"}, {1, 2});

  const ScratchFolder folder;
  tf::io::save_csv(folder.path("a"), {{"x"}, tf::constant({0.0, double{NAN}}, {2, 1}), {{"x", {"fern"}}}});
  expect_table(folder.read("a"), {"x"}, {0, NAN}, {.categorical = {"x"}});
}

TEST_CASE("truth values, percentages and dates are numbers, unless text_columns takes them for text") {
  const std::string text = "hit,share,day,y\nTrue,7.3%,1970-01-02,1e-400\nFALSE,-5 %,,2\nnan,1e2%,NaT,3\n";
  const Names names = {"hit", "share", "day", "y"};
  const std::vector<double> values = {1, 0.073, 86400, 0, 0, -0.05, NAN, 2, NAN, 1, NAN, 3};
  expect_table(text, names, values);
  expect_table(text, names, values, {.text_columns = TextColumns::exclude, .convert_text = true});
  expect_table("share;y\n7,5\u00a0%;1,5\n", {"share", "y"}, {0.075, 1.5});

  const std::string plain = "hit,share,day,y\ntrue,5%,2024-01-02,1\n";
  expect_table(plain, {"y"}, {1}, {.text_columns = TextColumns::exclude});
  CHECK(load(plain, {.text_columns = TextColumns::categorical}).categories.size() == 3);
  CHECK(load(plain, {.categorical = {"hit"}}).categories.at("hit") == Names{"true"});
  CHECK(load("a\ntrue\nfalse\nmaybe\n", {.text_columns = TextColumns::categorical, .convert_text = true})
            .categories.at("a")
            .size() == 3);
  refuse("a\n5%\n7\n", {"line 3", "percentage"});
  refuse("a\ntrue\n2\n", {"line 3", "true or false"});
}

TEST_CASE("a column is text if its words outnumber its numbers") {
  const CsvOptions with_text = {.text_columns = TextColumns::categorical};
  for (const char* text : {"title;y\n2.0;1,5\nUp;2\nHer;3\n", "title;y\nUp;1,5\n2.0;2\nHer;3\n"}) {
    INFO(text);
    const Table table = load(text, with_text);
    CHECK(table.categories.at("title") == Names{"2.0", "Her", "Up"});
    expect_values(table.column("y"), {1.5, 2, 3});
    expect_table(text, {"y"}, {1.5, 2, 3}, {.text_columns = TextColumns::exclude});
  }
  expect_values(load("title,y\n300,1\nUp,2\nHer,3\n", with_text).column("title"), {0, 2, 1});
  refuse("a,b\n1,95\n2,1l7\n3,88\n", {"line 3", "'1l7'"}, with_text);
  refuse("a,b\n1,none\n2,none\n3,88\n", {"line 2", "'none'", ".missing"}, with_text);
  refuse("a,b\n1,<0.1\n2,<0.5\n3,88\n", {"line 2", "'<0.1'"}, with_text);
}

TEST_CASE("dates are seconds since 1970 in any time zone") {
  constexpr double kJuly4 = 1720051200;  // date -u -d 2024-07-04 +%s
  const char* zone = std::getenv("TZ");
  const std::optional<std::string> old_zone = zone != nullptr ? std::optional<std::string>(zone) : std::nullopt;
  setenv("TZ", "EST5EDT,M3.2.0,M11.1.0", 1);
  tzset();
  for (const char* days : {"2024-07-04\n2024-07-14", "2024/7/4\n2024/7/14", "04.07.2024\n14.07.2024",
                           "7/4/2024\n7/14/2024", "04/07/2024\n14/07/2024", "4 Jul 2024\n14 JULY 2024",
                           "04-Jul-2024\n14-Jul-2024", "\"Jul 4, 2024\"\n\"July 14, 2024\""}) {
    expect_table("day\n"s + days, {"day"}, {kJuly4, kJuly4 + 864000});
  }
  expect_table("at\n2024-07-04T00:00:30.25Z\n2024-07-04 02:00-0130\n2024-07-04 12:01:00 AM\n2024-07-04 1:00 pm UTC\n",
               {"at"}, {kJuly4 + 30.25, kJuly4 + 12600, kJuly4 + 60, kJuly4 + 46800});
  expect_table("at\n01:02:03\n", {"at"}, {3723});
  expect_table("at\n1969-12-31 23:59:59.5\n", {"at"}, {-0.5});
  if (old_zone) {
    setenv("TZ", old_zone->c_str(), 1);
  } else {
    unsetenv("TZ");
  }
  tzset();
}

TEST_CASE("a date that reads two ways, or not at all, needs its format") {
  refuse("day\n01/01/2024\n01/03/2024\n", {"line 3", "'day'", "two ways", ".date_format = \"%m/%d/%Y\""});
  refuse("day\n1/3/70\n", {"line 2", ".date_format"});
  refuse("day\n2024-02-28\n2024-02-30\n", {"line 3", "'2024-02-30'", "exist"});
  refuse("day\n13/01/2024\n01/13/2024\n", {"line 3", "'01/13/2024'"});
  expect_table("day\n01/01/1970\n", {"day"}, {0});

  expect_table("day,y\n2/1/70 0:01,5\n", {"day", "y"}, {86460, 5}, {.date_format = "%d/%m/%y"});
  expect_table("day,y\n19700102,201011\n", {"day", "y"}, {86400, 201011}, {.date_format = "%Y%m%d"});
  expect_table("at\n1970-002 00:00:01.5\n", {"at"}, {86401.5}, {.date_format = "%Y-%j %H:%M:%S.%f"});
  expect_table("day,kind\n02/01/1970,a\n", {"day"}, {86400},
               {.text_columns = TextColumns::exclude, .date_format = "%d/%m/%Y"});
  refuse("day\n30/02/2024\n", {"line 2", "exist"}, {.date_format = "%d/%m/%Y"});
  refuse("y\n5\n", {"no column", ".date_format"}, {.date_format = "%d/%m/%Y"});
  refuse("at\n01:30 PM\n", {"%I and %p"}, {.date_format = "%H:%M %p"});
  refuse("at\n12:30\n", {"%I and %p"}, {.date_format = "%I:%M"});
  refuse("day\n060\n", {"needs the year"}, {.date_format = "%j"});
  expect_table("at\n01:30 PM\n", {"at"}, {48600}, {.date_format = "%I:%M %p"});
  expect_table("lap\n01:30.5\n", {"lap"}, {90.5}, {.date_format = "%M:%S.%f"});
  refuse("year,price\n2019,1250\n", {"'year' and 'price'", ".columns"}, {.date_format = "%Y"});
  refuse("day,y\n2024-02-30,1\n2024-13-01,2\n", {"line 2", "exist"},
         {.text_columns = TextColumns::exclude, .convert_text = true});
  refuse("y\n5\n", {"'%Z'"}, {.date_format = "%H:%M %Z"});
  refuse("y\n5\n", {"no field"}, {.date_format = "dd/mm/yyyy"});
}

TEST_CASE("totals, and integers that would merge, are refused") {
  const std::string text = "kind,mass\nfern,1.5\nmoss,2.5\nTotal,4\n";
  refuse(text, {"line 4", "totals", "skip_lines = {4}", ".keep_totals"}, {.exclude = {"kind"}});
  expect_table(text, {"mass"}, {1.5, 2.5}, {.exclude = {"kind"}, .skip_lines = {4}});
  expect_table(text, {"mass"}, {1.5, 2.5, 4}, {.exclude = {"kind"}, .keep_totals = true});
  refuse("id,kind,mass\n1,fern,1.5\n2,moss,2.5\n7,Total,4\n", {"line 4 looks like"}, {.exclude = {"kind"}});
  refuse("t,y\n1,2\nTotal,2\n", {"line 3", "totals", "skip_lines = {3}"});

  const std::string ids = "id,y\n9007199254740993,1.5\n7,2\n9007199254740992,3\n";
  refuse(ids, {"'id'", "9007199254740992 and 9007199254740993", ".categorical"});
  CHECK(load(ids, {.categorical = {"id"}}).categories.at("id").size() == 3);
  expect_table("id\n9007199254740993\n9007199254740993\n-9007199254740992\n", {"id"}, {0x1p53, 0x1p53, -0x1p53});
}

TEST_CASE("subtotals are refused, and labels without the sums are not") {
  const CsvOptions only_n = {.columns = {"n"}};
  const std::string regions = "area,n\nEast,1.5\nEast,2\nEast Total,3.5\nWest,7\nWest,2\nWest Total,9\n";
  refuse(regions, {"line 4", "skip_lines = {4, 7}", ".keep_totals"}, only_n);
  refuse(regions + "Grand Total,12.5\n", {"skip_lines = {4, 7}"}, only_n);
  refuse(regions + "Grand Total,12.5\n", {"skip_lines = {8}"}, {.columns = {"n"}, .skip_lines = {4, 7}});
  expect_table(regions, {"n"}, {1.5, 2, 7, 2}, {.columns = {"n"}, .skip_lines = {4, 7}});
  expect_table(regions, {"n"}, {1.5, 2, 3.5, 7, 2, 9}, {.columns = {"n"}, .keep_totals = true});
  refuse("area,what,n\nE,a,1\nE,b,2\nE,Subtotal:,3\nW,a,5\nW,Subtotal:,5\nN,a,4\n", {"{4, 6}"}, only_n);
  refuse("sex,n\nTotal,30\nmen,10\nwomen,20\nTotal,70\nmen,30\nwomen,40\n", {"{2, 5}"}, only_n);
  refuse("what,n\na,1.5\nb,2\nSubtotal,3.5\nc,9\n", {"{4}"}, only_n);

  expect_table("n,film\n1,Up\n2,Her\n3,Total Recall\n4,Jaws\n", {"n"}, {1, 2, 3, 4}, only_n);
  for (const std::string name : {"Summer", "TotalEnergies", "Totally agree"}) {
    expect_table("what,n\na,40.5\nb,60\n" + name + ",101\nc,80\n", {"n"}, {40.5, 60, 101, 80}, only_n);
  }
  for (const std::string label : {"Total East", "Totals (East)", "Subtotals", "Zwischensumme"}) {
    refuse("what,n\na,40.5\nb,60\n" + label + ",101\nc,80\n", {"{4}"}, only_n);
  }
  expect_table("firm,n\nBP,1\nEni,2\nTotal,3\nBP,4\nEni,2\nTotal,5\nBP,7\n", {"n"}, {1, 2, 3, 4, 2, 5, 7}, only_n);
}

TEST_CASE("UTF-8 is not read in another encoding unless that is forced") {
  refuse("a\nL\u00e4nge\n", {"valid UTF-8", "line 2", "'latin1'", ".force_encoding"}, {.encoding = "latin1"});
  expect_table("L\u00e4nge\n1\n", {"L\u00e4nge"}, {1}, {.encoding = "utf8"});
  expect_table("mass\n1\n", {"mass"}, {1}, {.encoding = "latin1"});
  refuse("\xd6\xb5\n1\n", {".force_encoding"}, {.encoding = "GBK"});
  expect_table("\xd6\xb5\n1\n", {"\u503c"}, {1}, {.encoding = "GBK", .force_encoding = true});
  refuse("mass\n1\n", {".force_encoding needs"}, {.force_encoding = true});
}

TEST_CASE("another encoding is read if it is named") {
  refuse("L\xe4nge\n1\n", {"line 1", ".encoding"});
  expect_table("L\xe4nge \x80\n1\n", {"L\u00e4nge \u20ac"}, {1}, {.encoding = "windows-1252"});
  expect_table("\xff\xfet\0\t\0y\0\r\0\n\0\x31\0\t\0\x32\0"s, {"t", "y"}, {1, 2}, {.encoding = "UTF-16"});
  expect_table("\xf9", {"\u05e9"}, {}, {.encoding = "windows-1255"});  // Its converter holds back the last letter.
  refuse("a\n1\n\x81\n", {"line 3", "'windows-1252'"}, {.encoding = "windows-1252"});
  refuse("x,y\n1.5,2\n", {"'UTF-16'", "wrong encoding"}, {.encoding = "UTF-16"});
  refuse("\ufeff1.5\n3.5\n", {"byte-order mark", "'windows-1252'"}, {.encoding = "windows-1252"});
  expect_table("\ufeff1.5\n", {"column1"}, {1.5}, {.encoding = "UTF-8"});
  refuse("a\n1\n", {"'klingon'", "iconv"}, {.encoding = "klingon"});
}

TEST_CASE("a file that is no table is told so") {
  for (const std::string& text : {"{\"a\": [1, 2, 3]}\n"s, "<?xml version=\"1.0\"?>\n<a/>\n"s, "PK\3\4\0\0"s,
                                  "Dear Ann,\nthe fern\nhas grown, as you\nsaid, by now,\nto 2 feet.\nYours\nBo\n"s}) {
    refuse(text, {"no table"});
  }
}

TEST_CASE("rows read alike wherever the file is cut into pieces") {
  constexpr int kRows = 40000;
  for (const std::string ending : {"\n", "\r\n", "\r"}) {
    for (int shift = 0; shift < 3; ++shift) {
      std::string text = std::string(shift, ' ') + "kind;note;n" + ending;
      std::vector<double> values;
      for (int row = 0; row < kRows; ++row) {
        text += "\u00e4" + std::to_string(100 + row % 900) + ";\"a" + ending + "b\";1." +
                std::to_string(100 + row % 7) + ending;
        values.insert(values.end(), {static_cast<double>(row % 900), 0, 1100.0 + row % 7});
      }
      expect_error([&] { load(text + "\xff", {.columns = {"n"}}); }, {"line 80002"});
      // The last row shows that the points above it group thousands.
      const Table table = load(text + ";;0,5", {.text_columns = TextColumns::categorical});
      values.insert(values.end(), {NAN, NAN, 0.5});
      CHECK(table.categories.at("note") == Names{"a\nb"});
      expect_values(table.values, values, 0);
    }
  }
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
