// Each guess of the CSV reader on its own. csv_test.cpp tests them together, through load_csv.
#include "lib/io/csv/guess_decimal_mark.hpp"
#include "lib/io/csv/guess_header.hpp"
#include "lib/io/csv/guess_numeric_header.hpp"
#include "lib/io/csv/guess_separator.hpp"
#include "lib/io/csv/numbers.hpp"
#include "test/support/expect.hpp"

namespace {

namespace io = tf::io;

std::vector<io::Record> records_of(std::string_view text) { return io::sample_records({.text = text}); }

char separator_of(std::string_view text) { return io::guess_separator({.text = text}); }

// Such as "header at line 2".
std::string start_of(std::string_view text, const io::CsvOptions& options = {}) {
  const std::vector<io::Record> sample = records_of(text);
  const io::TableStart start = io::guess_table_start(sample, options);
  return (start.is_header ? "header at line " : "data at line ") + std::to_string(start.record->line);
}

io::DecimalMarkGuess guess_from_row(char separator, const std::vector<std::string>& cells,
                                    std::optional<char> given = std::nullopt) {
  const io::Record record{.line = 1, .cells = cells};
  io::DecimalMarkGuess guess(given, separator, cells.size());
  for (size_t i = 0; i < cells.size(); ++i) guess.observe(io::read_number(cells[i]), record, i);
  return guess;
}

}  // namespace

TEST_CASE("a first line may declare the separator") {
  CHECK(io::declared_separator("sep=;\na;b\n") == ';');
  CHECK(io::declared_separator("\"SEP=|\"\r\n") == '|');
  CHECK(!io::declared_separator("sep=\na,b\n"));
  CHECK(!io::declared_separator("a,b\nsep=;\n"));
}

TEST_CASE("the separator is the one that splits off the most numbers") {
  CHECK(separator_of("a|b\n1|2\n") == '|');
  CHECK(separator_of("a;b,c\nx;y,1\nx;z,2\n") == ',');
  CHECK(separator_of("a\tb\nx\ty\n") == '\t');  // With no numbers, any split counts.
  CHECK(separator_of("1,5;2,5\n") == ';');      // The comma loses a tie.
  CHECK(separator_of("a\n1\n") == ',');
}

TEST_CASE("the table's width is the commonest among rows with numbers") {
  CHECK(io::guess_table_width(records_of("Title\nMore\nAnd more\n1,2\n")) == 2);
  CHECK(io::guess_table_width(records_of("1,2,,\n3,4\n5,6,7\n")) == 2);
  CHECK(io::guess_table_width(records_of("1,2\n3,4,5\n")) == 3);
  CHECK(io::guess_table_width(records_of("a\nb,c\nd,e\n")) == 2);
}

TEST_CASE("a title is skipped only to reach a header") {
  CHECK(start_of("a,b\n1,2\n") == "header at line 1");
  CHECK(start_of("Title\n\na,b\n1,2\n") == "header at line 3");
  CHECK(start_of("1,2\n3,4\n") == "data at line 1");
  CHECK(start_of("a,b\n1,2\n", {.header = false}) == "data at line 1");
  CHECK(start_of("made,today\na,b\n1,2\n", {.columns = {"b"}}) == "header at line 2");
  expect_error([] { start_of("Title\n1,2\n3,4\n"); }, {"first_line = 2"});
  expect_error([] { start_of("a,1\n2,3\n"); }, {"both text and numbers"});
}

TEST_CASE("numbers look like names only if the next row lacks their pattern") {
  const auto look_like_names = [](std::string_view text) { return io::starts_with_numeric_names(records_of(text)); };
  CHECK(look_like_names("0,1,2\n5,1,9\n"));
  CHECK(!look_like_names("0,1,2\n3,4,5\n"));
  CHECK(look_like_names("2019,2020\n7,9\n"));
  CHECK(!look_like_names("2019,2020\n1990,1995\n"));
  CHECK(look_like_names("400,410,420,430\n5,7,2,1\n"));
  CHECK(!look_like_names("400,410,420\n5,7,2\n"));
}

TEST_CASE("thousands marks stand between groups of three digits") {
  for (const char* cell :
       {"1,234,567", "1'234'567", "1\u2019234\u2019567", "1\u00a0234\u00a0567", "1\u2009234\u2009567"}) {
    INFO(cell);
    CHECK(io::read_number(cell).with_point == 1234567.0);
  }
  for (const char* cell : {"12,34", "1234,567", "0,123", "1,234'567", "1,234e5", "1 234"}) {
    INFO(cell);
    CHECK(!io::read_number(cell).with_point);
  }
  CHECK(io::read_number("1 234", io::SpacedThousands::accept).with_point == 1234.0);
  CHECK(io::read_number("1.234").with_point == 1.234);
  CHECK(io::read_number("1.234").with_comma == 1234.0);
}

TEST_CASE("the first unambiguous number settles the decimal mark") {
  const io::DecimalMarkGuess settled = guess_from_row(';', {"7", "1.234", "2,5", "0.5"});
  CHECK(settled.mark() == ',');
  CHECK(settled.settled_by().value().text == "2,5");
  CHECK(settled.doubtful_cell() == nullptr);
  CHECK(guess_from_row(';', {"2,5"}, '.').mark() == '.');

  const io::DecimalMarkGuess unsettled = guess_from_row(';', {"7", "1.234", "5.678"});
  CHECK(!unsettled.mark());
  REQUIRE(unsettled.doubtful_cell() != nullptr);
  CHECK(unsettled.doubtful_cell()->text == "1.234");
}

TEST_CASE("in a comma-separated table, a point is taken for the decimal mark") {
  CHECK(guess_from_row(',', {"1.234", "7"}).doubtful_cell() == nullptr);
  CHECK(guess_from_row(',', {"1.234"}).doubtful_cell() != nullptr);
  CHECK(guess_from_row(',', {"1,234", "7"}).doubtful_cell() != nullptr);
}
