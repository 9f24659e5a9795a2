// Reading the cells of a CSV file as numbers, truth values, dates or text.
#include <cstdlib>
#include <ctime>

#include "tapeflow/constant.hpp"
#include "test/io/csv/tables.hpp"

using namespace csv_tables;
using namespace std::string_literals;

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
