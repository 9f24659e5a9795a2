// `tapeflow inspect`: listing the contents of a file. The program's arguments are the file's path, then pairs of an
// option's name and value, which main.cpp has checked.
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <cstdio>
#include <exception>
#include <filesystem>
#include <fstream>
#include <map>

#include "tapeflow/format.hpp"
#include "tapeflow/graph_def.hpp"
#include "tapeflow/io/csv.hpp"
#include "tapeflow/io/io.hpp"
#include "tapeflow/onnx.hpp"

namespace tapeflow::cli {
namespace {

using namespace std::string_view_literals;
using Texts = std::vector<std::string>;

constexpr int64_t kValuesShown = 6;

// The options that were given. A reader takes those that it knows, so any that are left do not apply to the format.
class GivenOptions {
 public:
  void add(const std::string& name, const std::string& value) { values_[name].push_back(value); }

  // Removes an option, and returns its values. There are none if it was not given.
  Texts take(const std::string& name) {
    auto entry = values_.extract(name);
    return entry ? std::move(entry.mapped()) : Texts();
  }

  void require_all_taken(const std::string& path) const {
    if (!values_.empty()) throw Error(path + ": " + values_.begin()->first + " is not for this format");
  }

 private:
  std::map<std::string, Texts> values_;
};

// One line of the listing.
struct Row {
  std::string name;
  std::string type;  // Usually a dtype and a shape.
  std::string values;
};

enum class Format { idx, npy, npz, safetensors, graph_def, onnx, csv };

// The first `count` bytes of a file, padded with spaces if it is shorter or cannot be read.
std::string first_bytes(const std::string& path, size_t count) {
  std::string bytes(count, ' ');
  std::error_code ignored;
  if (std::filesystem::is_regular_file(path, ignored)) {  // Opening a pipe would wait for a writer.
    std::ifstream(path, std::ios::binary).read(bytes.data(), static_cast<std::streamsize>(count));
  }
  return bytes;
}

std::string lower_case(std::string text) {
  for (char& letter : text) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return text;
}

bool has_table_suffix(const std::string& path) {
  const std::string name = lower_case(path);
  return name.ends_with(".csv") || name.ends_with(".tsv");
}

// Goes by the suffix and by the first bytes, since IDX files and checkpoints have no fixed suffix.
Format format_of(const std::string& path) {
  const std::string name = lower_case(path);
  // A safetensors file starts with a 64-bit length, whose upper half is zero, and then a JSON object.
  constexpr size_t kSafetensorsPrefixBytes = 9;
  const std::string start = first_bytes(path, kSafetensorsPrefixBytes);
  const bool starts_like_safetensors = start.ends_with("\0\0\0\0{"sv);
  const bool starts_like_zip = start.starts_with("PK\3\4");
  const bool starts_like_gzip = start.starts_with("\x1f\x8b");
  const bool starts_like_idx = start.starts_with("\0\0"sv);

  if (has_table_suffix(path)) return Format::csv;
  if (name.ends_with(".pb")) return Format::graph_def;
  if (name.ends_with(".onnx")) return Format::onnx;
  if (name.ends_with(".npy")) return Format::npy;
  if (name.ends_with(".npz") || starts_like_zip) return Format::npz;
  if (name.ends_with(".safetensors") || starts_like_safetensors) return Format::safetensors;
  if (start.starts_with("\x93NUMPY")) return Format::npy;
  if (starts_like_gzip || starts_like_idx) return Format::idx;
  return Format::csv;
}

// Replaces control characters, so that text from a file cannot send commands to the terminal.
std::string printable(std::string text) {
  const auto is_control = [](unsigned char letter) { return letter < ' ' || letter == '\x7f'; };
  std::replace_if(text.begin(), text.end(), is_control, '?');
  return text;
}

std::string joined(const Texts& texts, std::string_view separator) {
  return fmt::format("{}", fmt::join(texts, separator));
}

// If there are `categories`, the tensor's values are indices into them, or NaN.
Row row_of(const std::string& name, const Tensor& tensor, const Texts& categories = {}) {
  Texts shown;
  visit_dtype(tensor.dtype(), [&]<class T>() {
    const Values<T> elements = tensor.values<T>();
    for (int64_t i = 0; i < std::min(tensor.size(), kValuesShown); ++i) {
      const T element = elements[i];
      const bool is_category = !categories.empty() && static_cast<double>(element) >= 0;
      shown.push_back(is_category ? categories[static_cast<size_t>(element)] : fmt::format("{}", element));
    }
  });
  if (tensor.size() > kValuesShown) shown.emplace_back("...");

  const std::string dtype = categories.empty() ? to_string(tensor.dtype()) : "text";
  return {.name = name, .type = dtype + to_string(tensor.shape()), .values = joined(shown, ", ")};
}

std::vector<Row> rows_of(const io::NamedTensors& tensors, const io::Metadata& metadata = {}) {
  std::vector<Row> rows;
  for (const auto& [key, text] : metadata) rows.push_back({.name = key, .type = "metadata", .values = text});
  for (const auto& [name, tensor] : tensors) rows.push_back(row_of(name, tensor));
  return rows;
}

io::UnpackOptions take_unpack_options(GivenOptions& given) {
  io::UnpackOptions options;
  for (const std::string& value : given.take("--max-expansion")) options.max_expansion = std::stod(value);
  return options;
}

char separator_named(const std::string& name) { return name == "tab" ? '\t' : name[0]; }

io::CsvOptions take_csv_options(GivenOptions& given) {
  io::CsvOptions options{.columns = given.take("--columns"),
                         .exclude = given.take("--exclude"),
                         .categorical = given.take("--categorical")};
  for (const std::string& value : given.take("--separator")) options.separator = separator_named(value);
  for (const std::string& value : given.take("--decimal")) options.decimal = value[0];
  for (const std::string& value : given.take("--header")) options.header = value == "true";
  for (const std::string& value : given.take("--first-line")) options.first_line = std::stoll(value);
  for (const std::string& value : given.take("--skip-lines")) options.skip_lines.push_back(std::stoll(value));
  for (const std::string& value : given.take("--missing")) options.missing.push_back(value);
  for (const std::string& value : given.take("--date-format")) options.date_format = value;
  for (const std::string& value : given.take("--encoding")) options.encoding = value;
  for (const std::string& value : given.take("--keep-totals")) options.keep_totals = value == "true";
  for (const std::string& value : given.take("--force-encoding")) options.force_encoding = value == "true";
  for (const std::string& value : given.take("--padded-comments")) options.padded_comments = value == "true";
  return options;
}

// Nearly any text is a table of one column of categories, so it takes more than loading to show that a file is one.
bool is_table(const std::string& path, const io::CsvOptions& options, const io::Table& table) {
  const bool is_said_to_be_table = has_table_suffix(path) || options.separator || !options.categorical.empty();
  const bool has_rows = table.values.size() > 0;
  const bool has_numbers = table.categories.size() < table.columns.size();
  return is_said_to_be_table || (has_rows && (has_numbers || table.columns.size() > 1));
}

// Loads a table as load_csv would. If that refuses it only for its columns of text, this reads them as categories, and
// prints load_csv's advice.
io::Table load_with_text(const std::string& path, io::CsvOptions options) {
  std::string advice;
  io::Table table;
  try {
    table = io::load_csv(path, options);
  } catch (const Error& error) {
    advice = error.what();
    options.text_columns = io::TextColumns::categorical;
    options.convert_text = true;
    table = io::load_csv(path, options);
  }
  if (!is_table(path, options, table)) {
    const std::string reading = advice.empty() ? "" : ". Read as one: " + advice;
    throw Error(path + ": it seems to be no table, but lines of text; if it is one, pass its --separator" + reading);
  }
  if (!advice.empty()) fmt::print(stderr, "tapeflow: load_csv needs an option: {}\n", printable(advice));
  return table;
}

// A row for each column. It does not use Table::column, since two columns may have the same name.
std::vector<Row> read_table(const std::string& path, const io::CsvOptions& options) {
  io::Table table = load_with_text(path, options);
  const Values<double> cells = table.values.values<double>();
  const size_t width = table.columns.size();

  std::vector<Row> rows;
  for (size_t column = 0; column < width; ++column) {
    std::vector<double> values;
    for (size_t i = column; i < cells.size(); i += width) values.push_back(cells[i]);
    const std::string& name = table.columns[column];
    rows.push_back(row_of(name, Tensor::borrow(values.data(), {values.size()}), table.categories[name]));
  }
  return rows;
}

#ifdef TAPEFLOW_HAS_GRAPHDEF

// A constant shows its values, and any other node its op and inputs.
Row row_of(const Operation& node) {
  if (node.type() == "Const") return row_of(node.name(), node.attr("value").get<Tensor>());

  Texts outputs;
  for (const Tensor& output : node.outputs()) outputs.push_back(fmt::format("{}{}", output.dtype(), output.shape()));
  Texts inputs;
  for (const Tensor& input : node.inputs()) inputs.push_back(input.name());
  return {.name = node.name(),
          .type = joined(outputs, " "),
          .values = fmt::format("{}({})", node.type(), joined(inputs, ", "))};
}

std::vector<Row> read_graph(const std::string& path) {
  std::vector<Row> rows;
  for (const Operation& node : io::import_graph_def(path).operations()) rows.push_back(row_of(node));
  return rows;
}

#else

std::vector<Row> read_graph(const std::string& path) {
  throw Error(path + ": this build cannot read TensorFlow graphs; install protobuf, or run ./tapeflow build");
}

#endif

#ifdef TAPEFLOW_HAS_ONNX

std::vector<Row> read_onnx(const std::string& path) {
  const io::OnnxModel model = io::load_onnx(path);
  std::vector<Row> rows;
  for (const io::OnnxPort& port : model.inputs()) rows.push_back({port.name, to_string(port), "input"});
  for (const io::OnnxPort& port : model.outputs()) rows.push_back({port.name, to_string(port), "output"});
  for (const auto& [name, variable] : model.named_variables()) {
    Row& row = rows.emplace_back(row_of(name, variable));
    row.values.insert(0, variable.trainable() ? "weight: " : "state: ");
  }
  for (const auto& [op, count] : model.op_counts()) rows.push_back({op, "op", std::to_string(count)});
  return rows;
}

#else

std::vector<Row> read_onnx(const std::string& path) {
  throw Error(path + ": this build cannot read ONNX models; install protobuf, or run ./tapeflow build");
}

#endif

std::vector<Row> read_rows(const std::string& path, GivenOptions& given) {
  switch (format_of(path)) {
    case Format::idx:
      return {row_of("", io::load_idx(path, take_unpack_options(given)))};
    case Format::npy:
      return {row_of("", io::load_npy(path))};
    case Format::npz:
      return rows_of(io::load_npz(path, take_unpack_options(given)));
    case Format::safetensors: {
      io::Metadata metadata;
      const io::NamedTensors tensors = io::load_safetensors(path, &metadata);
      return rows_of(tensors, metadata);
    }
    case Format::graph_def:
      return read_graph(path);
    case Format::onnx:
      return read_onnx(path);
    case Format::csv:
      return read_table(path, take_csv_options(given));
  }
  __builtin_unreachable();
}

void print(const std::vector<Row>& rows) {
  constexpr size_t kMaxPadding = 60;  // One very long name must not push every line to the right.
  const std::string gap = "  ";

  size_t label_width = 0;
  size_t type_width = 0;
  for (const Row& row : rows) {
    if (!row.name.empty()) label_width = std::max(label_width, std::min(row.name.size(), kMaxPadding) + gap.size());
    type_width = std::max(type_width, std::min(row.type.size(), kMaxPadding));
  }

  for (const Row& row : rows) {
    const std::string label = row.name.empty() ? "" : printable(row.name) + gap;
    fmt::print("{:{}}{:{}}{}{}\n", label, label_width, printable(row.type), type_width, gap, printable(row.values));
  }
}

void inspect(const Texts& arguments) {
  const std::string path = arguments.empty() ? "" : arguments[0];
  GivenOptions given;
  for (size_t i = 1; i + 1 < arguments.size(); i += 2) given.add(arguments[i], arguments[i + 1]);

  const std::vector<Row> rows = read_rows(path, given);
  given.require_all_taken(path);
  print(rows);
}

}  // namespace
}  // namespace tapeflow::cli

int main(int argc, char** argv) {
  try {
    tapeflow::cli::inspect({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "tapeflow: %s\n", tapeflow::cli::printable(error.what()).c_str());
    return 1;
  }
}
