// The CSV reader, with each of its options.
#include <algorithm>
#include <cmath>

#include "tapeflow/io/csv.hpp"
#include "test/fuzz/target.hpp"

namespace tapeflow::fuzz {
namespace {

Texts csv_seeds() {
  return {"\nt,y\n0.5,\"1,234.5\"\n2,NA\n",
          "\n\xef\xbb\xbfsep=;\r\nTitle\r\nt;y;\r\n1.234;2,5;\r\n;;\r\n",
          "T\n# t\ty\n1e3\t'=x\n-inf\t\"two\n\"\"lines\"\"\"\n",
          "ch;,sm\nt;y\ns;m\n1 200;a\n-;b\n",
          "H2\nx\n1|2\n",
          "\n# run 4\n# t y\n 1.5 -2\n# again\n-3.5  4\n",
          "\n\"t\",\"y\"\n\"1\",45%,true\n\"2\",5%,FALSE\n",
          "Tv\nt,y,z\n01/02/2024 1:02:03.5 PM,300,9007199254740993\n01/13/2024,a,1\n1/1/2024,b,2\n",
          "de\nt;y\n1.3.24;\xe4\nTotal;2\n",
          "eFT\nt,y\n\xc3\xa4,1\n",
          "E\n\xff\xfet\0,\0y\0\n\0-\0001\0,\0002\0\n\0"s,
          "Tp\nt,y,z\na,1,2\n# sold,,\nb,3,4\n",
          "TP\nt,y,z\na,1,2\n# sold,,\nb,3,4\n",
          "TK\nt,y\na,1\nb,2\nc,4\nTotal,7\n"};
}

// Each letter of the input's first line sets an option.
io::CsvOptions csv_options(std::string_view letters) {
  io::CsvOptions options;
  for (const char letter : letters) {
    if (letter == 'k') options.columns.emplace_back(options.columns.empty() ? "y" : "column1");
    if (letter == 'x') options.exclude = {"t"};
    if (letter == 'c') options.categorical = {"y"};
    if (letter == 't') options.text_columns = io::TextColumns::exclude;
    if (letter == 'T') options.text_columns = io::TextColumns::categorical;
    if (letter == ';' || letter == ' ' || letter == '\t') options.separator = letter;
    if (letter == '.' || letter == ',') options.decimal = letter;
    if (letter == 'h' || letter == 'H') options.header = letter == 'h';
    if (letter >= '0' && letter <= '3') options.first_line = letter - '0';
    if (letter == 's') options.skip_lines = {2};
    if (letter == 'm') options.missing = {"-"};
    if (letter == 'd') options.date_format = "%d.%m.%y";
    if (letter == 'e') options.encoding = "latin1";
    if (letter == 'E') options.encoding = "UTF-16";
    if (letter == 'v') options.convert_text = true;
    if (letter == 'K') options.keep_totals = true;
    if (letter == 'F') options.force_encoding = true;
    if (letter == 'p' || letter == 'P') options.padded_comments = letter == 'p';
  }
  return options;
}

void fuzz_csv(const std::string& input) {
  const size_t line_end = std::min(input.find('\n'), input.size());
  const size_t file_start = std::min(line_end + 1, input.size());
  const io::CsvOptions options = csv_options(input.substr(0, line_end));
  kFolder.write("input", input.substr(file_start));

  io::Table table;
  if (!succeeds([&] { table = io::load_csv(kInput, options); })) return;
  for (const auto& [name, texts] : table.categories) {
    for (const double code : table.column(name).to_vector<double>()) {
      require(std::isnan(code) || code < static_cast<double>(texts.size()),
              "a category's value is a place in its list");
    }
  }
  if (table.columns.empty()) return;

  table.categories.clear();
  io::save_csv(kCopy, table);
  const std::string saved = contents(kCopy);
  const io::Table again = io::load_csv(kCopy, {.separator = ',', .keep_totals = true});
  require(again.columns == table.columns, "saved names read back");
  io::save_csv(kCopy, again);
  require(contents(kCopy) == saved, "saved numbers read back");
}

}  // namespace

constinit const Target kCsv{"csv", csv_seeds, fuzz_csv};

}  // namespace tapeflow::fuzz
