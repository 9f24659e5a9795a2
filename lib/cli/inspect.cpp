// tapeflow inspect. Its arguments are the file, then pairs of an option's name and value, which main.cpp has checked.
#include <algorithm>
#include <array>
#include <cctype>
#include <cstdio>
#include <exception>
#include <filesystem>
#include <fstream>

#include "tapeflow/format.hpp"
#include "tapeflow/graph_def.hpp"
#include "tapeflow/io/csv.hpp"
#include "tapeflow/io/io.hpp"

namespace tapeflow::cli {
namespace {

using Settings = std::multimap<std::string, std::string>;
using Row = std::array<std::string, 3>;  // A name, a dtype and shape, and values.

constexpr int64_t kValuesShown = 6;

enum class Format { idx, npy, npz, safetensors, graph_def, csv };

// By the suffix or, as IDX files and checkpoints have no fixed one, by the first bytes.
Format format_of(std::string path) {
  std::string start(9, ' ');
  if (std::error_code error; std::filesystem::is_regular_file(path, error)) {  // A pipe would make it wait.
    std::ifstream(path, std::ios::binary).read(start.data(), static_cast<std::streamsize>(start.size()));
  }
  std::transform(path.begin(), path.end(), path.begin(), [](unsigned char letter) { return std::tolower(letter); });
  if (path.ends_with(".csv") || path.ends_with(".tsv")) return Format::csv;
  if (path.ends_with(".pb")) return Format::graph_def;
  if (path.ends_with(".npy")) return Format::npy;
  if (path.ends_with(".npz") || start.starts_with("PK\3\4")) return Format::npz;
  if (path.ends_with(".safetensors") || start.ends_with(std::string("\0\0\0\0{", 5))) return Format::safetensors;
  if (start.starts_with("\x93NUMPY")) return Format::npy;
  return start.starts_with("\x1f\x8b") || start.starts_with(std::string(2, '\0')) ? Format::idx : Format::csv;
}

// A file's text must not steer the terminal.
std::string printable(std::string text) {
  std::replace_if(
      text.begin(), text.end(), [](unsigned char letter) { return letter < 0x20 || letter == 0x7f; }, '?');
  return text;
}

Row row_of(const std::string& name, const Tensor& tensor, const std::vector<std::string>& categories = {}) {
  std::string values;
  visit_dtype(tensor.dtype(), [&]<class T>() {
    const Values<T> elements = tensor.values<T>();
    for (int64_t i = 0; i < std::min(tensor.size(), kValuesShown); ++i) {
      const bool is_category = !categories.empty() && static_cast<double>(elements[i]) >= 0;
      values += (i == 0 ? "" : ", ") + (is_category ? categories[elements[i]] : fmt::format("{}", elements[i]));
    }
  });
  const std::string type = categories.empty() ? to_string(tensor.dtype()) : "text";
  return {name, type + to_string(tensor.shape()), values + (tensor.size() > kValuesShown ? ", ..." : "")};
}

std::vector<Row> rows_of(const io::NamedTensors& tensors, const io::Metadata& metadata = {}) {
  std::vector<Row> rows;
  for (const auto& [key, text] : metadata) rows.push_back({key, "metadata", text});
  for (const auto& [name, tensor] : tensors) rows.push_back(row_of(name, tensor));
  return rows;
}

// Removes an option from the settings, and gives its values.
std::vector<std::string> take(Settings& settings, const std::string& name) {
  std::vector<std::string> values;
  while (auto entry = settings.extract(name)) values.push_back(entry.mapped());
  return values;
}

io::UnpackOptions take_unpack_options(Settings& settings) {
  io::UnpackOptions options;
  for (const std::string& value : take(settings, "--max-expansion")) options.max_expansion = std::stod(value);
  return options;
}

std::vector<Row> read_table(const std::string& path, Settings& settings) {
  io::CsvOptions options{.columns = take(settings, "--columns"),
                         .exclude = take(settings, "--exclude"),
                         .categorical = take(settings, "--categorical"),
                         .text_columns = io::TextColumns::categorical};
  for (const std::string& value : take(settings, "--separator")) options.separator = value == "tab" ? '\t' : value[0];
  for (const std::string& value : take(settings, "--decimal")) options.decimal = value[0];
  for (const std::string& value : take(settings, "--header")) options.header = value == "true";
  for (const std::string& value : take(settings, "--first-line")) options.first_line = std::stoll(value);
  for (const std::string& value : take(settings, "--skip-lines")) options.skip_lines.push_back(std::stoll(value));
  for (const std::string& value : take(settings, "--missing")) options.missing.push_back(value);

  io::Table table = io::load_csv(path, options);
  const Values<double> all = table.values.values<double>();
  std::vector<Row> rows;
  for (const std::string& name : table.columns) {  // By place, since two columns may have one name.
    std::vector<double> column;
    for (size_t i = rows.size(); i < all.size(); i += table.columns.size()) column.push_back(all[i]);
    rows.push_back(row_of(name, Tensor::borrow(column.data(), {column.size()}), table.categories[name]));
  }
  return rows;
}

// A constant shows its values, and any other node its op and inputs.
std::vector<Row> read_graph(const std::string& path) {
  std::vector<Row> rows;
#ifdef TAPEFLOW_HAS_GRAPHDEF
  for (const Operation& node : io::import_graph_def(path).operations()) {
    if (node.type() == "Const") {
      rows.push_back(row_of(node.name(), node.attr("value").get<Tensor>()));
      continue;
    }
    std::string outputs;
    std::string inputs;
    for (const Tensor& output : node.outputs()) {
      outputs += fmt::format("{}{}{}", outputs.empty() ? "" : " ", output.dtype(), output.shape());
    }
    for (const Tensor& input : node.inputs()) inputs += (inputs.empty() ? "" : ", ") + input.name();
    rows.push_back({node.name(), outputs, fmt::format("{}({})", node.type(), inputs)});
  }
#else
  throw Error(path + ": this build cannot read TensorFlow graphs; install protobuf, or run ./tapeflow build");
#endif
  return rows;
}

std::vector<Row> read(const std::string& path, Settings& settings) {
  switch (format_of(path)) {
    case Format::idx:
      return {row_of("", io::load_idx(path, take_unpack_options(settings)))};
    case Format::npy:
      return {row_of("", io::load_npy(path))};
    case Format::npz:
      return rows_of(io::load_npz(path, take_unpack_options(settings)));
    case Format::safetensors: {
      io::Metadata metadata;
      const io::NamedTensors tensors = io::load_safetensors(path, &metadata);
      return rows_of(tensors, metadata);
    }
    case Format::graph_def:
      return read_graph(path);
    default:
      return read_table(path, settings);
  }
}

void print(const std::vector<Row>& rows) {
  constexpr size_t kMaxPadding = 60;
  size_t name_width = 0;
  size_t type_width = 0;
  for (const auto& [name, type, values] : rows) {
    name_width = std::max(name_width, name.empty() ? 0 : std::min(name.size(), kMaxPadding) + 2);
    type_width = std::max(type_width, std::min(type.size(), kMaxPadding));
  }
  for (const auto& [name, type, values] : rows) {
    const std::string label = name.empty() ? "" : printable(name) + "  ";
    fmt::print("{:{}}{:{}}  {}\n", label, name_width, printable(type), type_width, printable(values));
  }
}

}  // namespace
}  // namespace tapeflow::cli

int main(int argc, char** argv) {
  try {
    const std::string path = argc > 1 ? argv[1] : "";
    tapeflow::cli::Settings settings;
    for (int i = 2; i + 1 < argc; i += 2) settings.emplace(argv[i], argv[i + 1]);
    const auto rows = tapeflow::cli::read(path, settings);
    if (!settings.empty()) throw tapeflow::Error(path + ": " + settings.begin()->first + " is not for this format");
    tapeflow::cli::print(rows);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "tapeflow: %s\n", tapeflow::cli::printable(error.what()).c_str());
    return 1;
  }
}
