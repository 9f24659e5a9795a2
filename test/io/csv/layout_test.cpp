// Finding the table in a CSV file: its separator, header, comments and columns, and refusing rows of totals.
#include <limits>

#include "test/io/csv/tables.hpp"

using namespace csv_tables;
using namespace std::string_literals;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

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

TEST_CASE("a file that is no table is told so") {
  for (const std::string& text : {"{\"a\": [1, 2, 3]}\n"s, "<?xml version=\"1.0\"?>\n<a/>\n"s, "PK\3\4\0\0"s,
                                  "Dear Ann,\nthe fern\nhas grown, as you\nsaid, by now,\nto 2 feet.\nYours\nBo\n"s}) {
    refuse(text, {"no table"});
  }
}
