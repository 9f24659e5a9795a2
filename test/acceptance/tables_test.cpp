// Tables as people and their tools save them.
#include "tapeflow/tapeflow.hpp"
#include "test/support/expect.hpp"
#include "test/support/scratch_folder.hpp"

using tf::Tensor;
using tf::io::TextColumns;

namespace {

tf::io::Table table(const std::string& text, const tf::io::CsvOptions& options = {}) {
  const ScratchFolder folder;
  folder.write("table.csv", text);
  return tf::io::load_csv(folder.path("table.csv"), options);
}

}  // namespace

TEST_CASE("Aligned columns", "[tables]") {
  const std::string text = " 1.50 -2.25\n-3.50  4.25\n 5.50 -6.25\n";
  expect_values(table(text, {.separator = ' '}).values, {1.5, -2.25, -3.5, 4.25, 5.5, -6.25});
  expect_values(table(text).values, {1.5, -2.25, -3.5, 4.25, 5.5, -6.25});
}

TEST_CASE("The header that numpy.savetxt writes", "[tables]") {
  expect_values(table("# t y\n0.5 1.25\n1.5 2.5\n").column("y"), {1.25, 2.5});
}

TEST_CASE("Comments above and among the rows", "[tables]") {
  expect_values(table("# decay, run 4\n# 20 C\nt,y\n0.5,1.25\n# restarted\n1.5,2.5\n").column("y"), {1.25, 2.5});
}

TEST_CASE("A missing value in a table of one column", "[tables]") {
  expect_values(table("x\n1.5\n\"\"\n3.5\n").values, {1.5, NAN, 3.5});
}

TEST_CASE("The header that pandas writes above an unnamed array", "[tables]") {
  expect_error([] { table("0,1,2\n0.5,0.25,0.125\n"); }, {"header"});
  expect_error([] { table(",0,1\n0,1.5,7\n1,2.5,8\n"); }, {"header"});
}

TEST_CASE("A row of totals", "[tables]") {
  expect_error([] { table("kind,mass\nfern,1.5\nmoss,2.5\nTotal,4\n", {.exclude = {"kind"}}); }, {"skip_lines"});
}

TEST_CASE("Integers that float64 would merge", "[tables]") {
  expect_error([] { table("t,y\n1700000000000000001,1.5\n1700000000000000101,2.5\n"); }, {"float64", "categorical"});
}

TEST_CASE("Truth values, percentages and numbers too small to hold", "[tables]") {
  expect_values(table("hit,share,p\nTrue,45%,1e-400\nFALSE,5%,0.5\n").values, {1, 0.45, 0, 0, 0.05, 0.5});
}

TEST_CASE("A text column with one number in it", "[tables]") {
  const std::string text = "title,minutes\nLong Walk,95\n300,117\nBlue Lake,88\n";
  expect_values(table(text, {.text_columns = TextColumns::exclude}).values, {95, 117, 88});
}

TEST_CASE("A column of numbers with one typo is still an error", "[tables]") {
  expect_error([] { table("a,b\n1,95\n2,1l7\n3,88\n4,90\n", {.text_columns = TextColumns::exclude}); }, {"1l7"});
}

TEST_CASE("The row names that R writes", "[tables]") {
  expect_values(table("\"x\",\"y\"\n\"1\",0.5,1.25\n\"2\",1.5,2.5\n").column("y"), {1.25, 2.5});
}

TEST_CASE("Dates are seconds since 1970", "[tables]") {
  expect_values(table("day,y\n2024-02-28,1\n2024-03-01,2\n").column("day") - 1709078400, {0, 172800});
  expect_values(table("at,y\n2024-02-28T00:00:30Z,1\n2024-02-28 02:00:00+01:00,2\n").column("at") - 1709078400,
                {30, 3600});
  expect_values(table("day,y\n28.02.2024,1\n01.03.2024,2\n").column("day") - 1709078400, {0, 172800});
}

TEST_CASE("A date that reads two ways", "[tables]") {
  const std::string text = "day,y\n01/03/2024,1\n02/03/2024,2\n";
  expect_error([&] { table(text); }, {"day", "date_format"});
  expect_values(table(text, {.date_format = "%d/%m/%Y"}).column("day") - 1709251200, {0, 86400});
}

TEST_CASE("Another encoding, when it is named", "[tables]") {
  const std::string text = "L\xE4nge,y\n1.5,2\n";
  expect_error([&] { table(text); }, {"encoding"});
  expect_values(table(text, {.encoding = "latin1"}).column("Länge"), {1.5});
}

TEST_CASE("An encoder treats a second file as it did the first", "[tables]") {
  const tf::io::CsvOptions options = {.text_columns = TextColumns::categorical};
  const tf::io::Table train = table("town,age\nAlby,10\nBode,30\nCray,\n", options);
  const tf::io::Table test = table("age,town\n40,Cray\n,Bode\n20,Dunn\n", options);
  const tf::data::TableEncoder encoder(train);
  // One-hot towns, then ages with mean 0 and deviation 1. A missing number and an unseen category give zeros.
  expect_values(encoder(train), {1, 0, 0, -1, 0, 1, 0, 1, 0, 0, 1, 0});
  expect_values(encoder(test), {0, 0, 1, 2, 0, 1, 0, 0, 0, 0, 0, 0});
  expect_values(encoder.codes(table("town\nCray\nBode\n", options), "town"), {2, 1});
}
