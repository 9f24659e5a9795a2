// Each guess of the CSV reader on its own. The other files here test them together, through load_csv.
#include "lib/io/csv/dates.hpp"
#include "lib/io/csv/guess/comments.hpp"
#include "lib/io/csv/guess/decimal_mark.hpp"
#include "lib/io/csv/guess/header.hpp"
#include "lib/io/csv/guess/numeric_header.hpp"
#include "lib/io/csv/guess/separator.hpp"
#include "lib/io/csv/guess/totals.hpp"
#include "lib/io/csv/numbers.hpp"
#include "tapeflow/constant.hpp"
#include "test/support/expect.hpp"

namespace {

namespace io = tf::io;

std::vector<io::Record> records_of(std::string_view text) { return io::sample_records({.text = text}); }

char separator_of(std::string_view text, const io::CsvOptions& options = {}) {
  return io::guess_separator({.text = text}, options);
}

using Lines = std::vector<int64_t>;

Lines lines_without_comments(std::string_view text, const io::CsvOptions& options = {}) {
  const std::vector<io::Record> sample = records_of(text);
  Lines lines;
  for (const io::Record& record : io::CommentGuess(sample, options).without_comments(sample))
    lines.push_back(record.line);
  return lines;
}

// Each row is a label and two numbers.
std::optional<int64_t> line_of_totals(std::string_view text) {
  io::TotalsGuess guess;
  std::vector<double> values;
  for (const io::Record& record : records_of(text)) {
    guess.observe(record);
    for (const size_t column : {1, 2}) values.push_back(io::read_number(record.cells[column]).with_point.value_or(NAN));
  }
  return guess.line_of_totals(tf::constant(values, {values.size() / 2, 2}), std::vector<size_t>{0, 1});
}

// Such as "header at line 2".
std::string start_of(std::string_view text, const io::CsvOptions& options = {}) {
  const std::vector<io::Record> sample = records_of(text);
  const io::TableStart start = io::guess_table_start(sample, options);
  return (start.is_header ? "header at line " : "data at line ") + std::to_string(start.record->line);
}

io::DecimalMarkGuess guess_from_row(char separator, const std::vector<std::string_view>& cells,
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
  CHECK(look_like_names(",0,1\n7,5,6\n3,8,2\n"));
  CHECK(look_like_names(",0\n2024-01-01,5\n"));
  CHECK(!look_like_names(",0\n7,5\n"));
  CHECK(!look_like_names(",0,1\n7,5,6\n,8,2\n"));
  CHECK(look_like_names(",2019,2020\nA,1,2\n"));
  CHECK(!look_like_names("A,2019\nB,1990\n"));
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

TEST_CASE("between commas or spaces, a point is taken for the decimal mark") {
  CHECK(guess_from_row(',', {"1.234", "7"}).doubtful_cell() == nullptr);
  CHECK(guess_from_row(' ', {"1.234", "7"}).doubtful_cell() == nullptr);
  CHECK(guess_from_row(',', {"1.234"}).doubtful_cell() != nullptr);
  CHECK(guess_from_row(',', {"1,234", "7"}).doubtful_cell() != nullptr);
}

TEST_CASE("spaces are the separator if they make a table of what would be text") {
  const io::CsvOptions with_text = {.text_columns = io::TextColumns::categorical};
  for (const char* text : {"1.5 2\n3 4\n", "t y\n1,5 2,5\n3,5 4,5\n", "# a, b\nt y\n1 2\n", "kind mass\nfern  1.5\n",
                           "kind\t\tn\nfern\t\t1\nhorsetail\t2\n", "1 2\t3\n4 5\t6\n"}) {
    INFO(text);
    CHECK(separator_of(text) == ' ');
    CHECK(separator_of(text, with_text) == ' ');
  }
  for (const char* text : {"mass in kg\n1.5\n", "a b\n1 200\n", "the day\n3 May 2024\nNA\n", "full name\nAnn Lee\n",
                           "room\nRoom 12\n", "a, b\n1, 2\n", "id,codes\n1,5 7\n2,6 8\n"}) {
    INFO(text);
    CHECK(separator_of(text) == ',');
  }
  CHECK(separator_of("kind n\nfern 1\n") == ' ');
  CHECK(separator_of("product name\nPixel 7\n", with_text) == ',');
  CHECK(separator_of("model name\nGPT 3.5\n", with_text) == ',');
  CHECK(separator_of("year quarter,n\n2020 1,5\n2020 2,6\n", with_text) == ',');
  CHECK(separator_of("year quarter\tn\n2020 1\t5\n2020 2\t6\n", with_text) == '\t');
  CHECK(separator_of("x y\nTRUE FALSE\n") == ' ');
  CHECK(separator_of("point\n1 2\n3 4\n", with_text) == ',');
  CHECK(separator_of("x y\n1 2\n", {.categorical = {"x y"}}) == ',');
}

TEST_CASE("two spaces are padding unless an empty cell between them evens out the rows") {
  const auto is_aligned = [](std::string_view text) {
    io::CsvSource source{.text = text, .separator = ' '};
    io::guess_alignment(source);
    return source.aligned;
  };
  CHECK(is_aligned(" 1 -2\n-3  4\n"));
  CHECK(is_aligned("x  y\n1 -2\n"));
  CHECK(is_aligned("time (s) y\n 1 -2\n-3  4\n"));
  CHECK(is_aligned("time (s) y\n1  2\n3  4\n"));
  CHECK(!is_aligned("x y z\n1  3\n4 5 6\n"));
  CHECK(!is_aligned(" x y\n0 1 2\n"));
}

TEST_CASE("a line that starts with # is a comment unless it is the header or may be a row") {
  CHECK(lines_without_comments("# a, b\n#rate,100\nt,y\n1,2\n# again\n#3,4\n# 5,6\n#stop,\n") == Lines{3, 4});
  CHECK(lines_without_comments("# a, b\n# t,y\n# more\n1,2\n") == Lines{2, 4});
  CHECK(lines_without_comments("# t,y\n# s,m\n1,2\n", {.columns = {"y"}}) == Lines{1, 3});
  CHECK(lines_without_comments("# t,y\n1,2\n", {.header = false}) == Lines{2});
  CHECK(lines_without_comments("# run,4\n1,2\n") == Lines{2});
  CHECK(lines_without_comments("kind,n\nfern,1\n# again,\n# one, two\n", {.padded_comments = true}) == Lines{1, 2});

  CHECK(lines_without_comments("#,name\n1,a\n") == Lines{1, 2});
  CHECK(lines_without_comments("colour,n\n#ff0000,1\n#112233,2\n#00ff00\n") == Lines{1, 2, 3, 4});
  CHECK(lines_without_comments("what,n\n# of cats,1\n# of dogs,\nall,3\n") == Lines{1, 2, 3, 4});
  CHECK(lines_without_comments("t,y\n1,2\n#N/A,3\n#DIV/0!,4\n#Alive,5\n") == Lines{1, 2, 3, 4, 5});
  CHECK(lines_without_comments("colour,n\n#112233,1\nNA,2\n") == Lines{1, 2, 3});
  CHECK(lines_without_comments("true,n\n#112233,1\n") == Lines{1, 2});
}

TEST_CASE("a number after # is a row if the first column may have text") {
  const char* text = "1,2\n#3,4\n#0.5,6\n";
  CHECK(lines_without_comments(text) == Lines{1});
  CHECK(lines_without_comments(text, {.exclude = {"column1"}}) == Lines{1, 2});
  CHECK(lines_without_comments(text, {.columns = {"column2"}}) == Lines{1, 2});
}

TEST_CASE("a header may start with #, and a comment that may be the header is refused") {
  const io::CsvOptions with_text = {.text_columns = io::TextColumns::categorical};
  CHECK(lines_without_comments("#id,mass\n-,kg\n1,5\n") == Lines{1, 2, 3});
  CHECK(lines_without_comments("#id,mass\nt,y\n1,5\n", {.columns = {"y"}}) == Lines{2, 3});
  CHECK(lines_without_comments("# id,mass\n-,kg\n1,5\n", {.header = true, .first_line = 1}) == Lines{1, 2, 3});
  CHECK(lines_without_comments("# id,due\nA,2024-01-01\nB,never\nC,2024-01-02\n", with_text) == Lines{1, 2, 3, 4});
  CHECK(lines_without_comments("# towns\n# name,town\nA,x\n", {.categorical = {"town"}}) == Lines{2, 3});
  expect_error([] { lines_without_comments("# a,b\n# c,d\nA,x\n"); }, {"comment or the header"});
  CHECK(lines_without_comments("# name, mass\nA,2.5\nB,4.5\n") == Lines{1, 2, 3});
  for (const char* text : {"# decay, run 4\nname,town\nA,x\n", "# list of towns\ntown\nAlby\n",
                           "# id,due\nA,never\nB,2024-01-01\nC,2024-01-02\n",
                           "# decay, run 4\ncountry,2020\nA,2.5\nB,4.5\n", "# source, WB\n2019,2020\n1.5,2.5\n"}) {
    INFO(text);
    expect_error([&] { lines_without_comments(text, with_text); }, {"comment or the header", ".first_line = 2"});
  }
}

TEST_CASE("a header may be one cell short only above the names of rows") {
  const auto lacks_first_name = [](std::string_view text, const io::CsvOptions& options = {}) {
    return io::guess_table_start(records_of(text), options).lacks_first_name;
  };
  CHECK(lacks_first_name("\"x\"\n\"1\",5\n\"3\",6\n"));
  CHECK(lacks_first_name("\"x\",\"y\"\n\"fern\",1,2\n\"moss\",3,4\n"));
  CHECK(lacks_first_name("x,y\nfern,1.5,2\nmoss,3,4\n", {.header = true, .first_line = 1}));
  for (const char* text :
       {"Results, March\n1,0.5,7\n2,0.7,9\n", "kind,x\nfern,1,5\nmoss,2,5\n",
        "\"Plant survey\"\n\"fern\",1.5\n\"moss\",2.5\n", "\"x\",\"y\"\n\"fern\",1,2\n\"fern\",3,4\n"}) {
    INFO(text);
    expect_error([&] { lacks_first_name(text); }, {"first_line = 2"});
  }
}

TEST_CASE("dates, percentages and truth values are names only above other kinds") {
  CHECK(start_of("2024-01-01,true,5%,1\n2024-01-02,false,6%,2\n") == "data at line 1");
  CHECK(start_of("2024-01-01,true,5%\n1,2,3\n") == "header at line 1");
  for (const char* text : {"2024-01-01\nNA\n2024-01-03\n", "True\nnan\nFalse\n", "5%,True\n6%,\n7%,False\n"}) {
    INFO(text);
    CHECK(start_of(text) == "data at line 1");
  }
  CHECK(start_of("2024-01-01\nNA\n5\n") == "header at line 1");
  CHECK(start_of("01/02/24\n01/03/24\n", {.date_format = "%d/%m/%y"}) == "data at line 1");
  expect_error([] { start_of("25%,50%,75%\n10%,20%,30%\n"); }, {".header = true", ".header = false"});
}

TEST_CASE("a row is one of totals if it has the sums") {
  CHECK(line_of_totals("a,1.5,7\nb,2.5,9\nTotal,4,\n") == 3);
  CHECK(line_of_totals("TOTAL:,100,1\na,33.3,7\nb,66.6,9\n") == 1);
  CHECK(line_of_totals("a,1,7\nb,2,9\nc,5,1\nWorld,8,17\n") == 4);
  CHECK(line_of_totals("a,1.5,7\nb,2.5,9\n,4,\n") == 3);
  CHECK(line_of_totals("all,1.5,7\nb,2.5,9\nTotal,4,1\n") == 3);
  CHECK(line_of_totals("a,1.5,7\nb,-1.5,9\nTotal,0,1\n") == 3);
  CHECK(line_of_totals("a,1.5,0\nb,0,0\nGesamtergebnis,1.5,0\n") == 3);
  CHECK(line_of_totals("2019,1.5,7\n2020,2.5,9\n,4,\n") == 3);
  CHECK(!line_of_totals("1,1,0\n2,1,0\n,2,0\n"));
  CHECK(!line_of_totals("a,1,2\nb,2,4\nc,3,6\nd,6,12\n"));
  CHECK(!line_of_totals("sum,1.50,7\nmean,1.51,7\n"));
  CHECK(!line_of_totals("Shell,1.5,7\nEni,2.5,9\nTotal,3,8\n"));
  CHECK(!line_of_totals("men,0,1\nTotal,0,1\nmen,1,2\nTotal,1,2\n"));
  CHECK(!line_of_totals("a,1,7\nb,2,9\nc,3,1\nd,6,5\n"));
  CHECK(!line_of_totals("a,1,2\nb,2,4\nc,3,6\n"));
}

TEST_CASE("a date must exist and fill its cell") {
  for (const char* cell :
       {"2024-02-30", "2023-02-29", "2024-13-01", "2024-01-02x", "2024-01-02 25:00", "1/3/24", "12:30",
        "2024-01-02 10:00 EST", "2024-01-02 13:00 PM", "2024-01-02 10:00:", "1.2.3", "2011-12", "2024-01-05 9:00-10:00",
        "2024-01-05 10:00-11", "2024-01-05 10:00+99", "2024-01-05T10:00:00+25:00"}) {
    INFO(cell);
    CHECK(!io::is_date(cell));
  }
  CHECK(io::read_date("1970-01-01T00:00-10:00", "%Y-%m-%d") == 36000.0);
  CHECK(io::read_date("1970-01-01 00:00:00-10:00", "%Y-%m-%d") == 36000.0);
  CHECK(io::read_date("20240229", "%Y%m%d") == 1709164800.0);
  CHECK(!io::read_date("201011", "%Y%m%d"));
}

TEST_CASE("the shortcut for simple numbers agrees with the full reading") {
  for (const char* cell :
       {"0", "-7", "007", "0.1", "-123456.789", "0.0000000001", "5.", "1e-5", "0.30000000000000004"}) {
    INFO(cell);
    CHECK(io::read_simple_number(cell, '.') == io::read_number(cell).with_point);
  }
  CHECK(std::signbit(io::read_simple_number("-0", '.')));
  CHECK(io::read_simple_number("-1,25", ',') == -1.25);
  for (const char* cell : {"-", "1.5", "1,5", "1-", "1e3", "x"}) CHECK(std::isnan(io::read_simple_number(cell, '\0')));
}
