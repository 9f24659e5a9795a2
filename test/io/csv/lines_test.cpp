// Reading the text of a CSV file: encodings, and rows that cross the pieces in which it is read.
#include "test/io/csv/tables.hpp"

using namespace csv_tables;
using namespace std::string_literals;

TEST_CASE("UTF-8 is not read in another encoding unless that is forced") {
  refuse("a\nL\u00e4nge\n", {"valid UTF-8", "line 2", "'latin1'", ".force_encoding"}, {.encoding = "latin1"});
  expect_table("L\u00e4nge\n1\n", {"L\u00e4nge"}, {1}, {.encoding = "utf-8"});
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
