// Module::summary.
#include <algorithm>

#include "lib/nn/module/module_tree.hpp"
#include "tapeflow/format.hpp"

namespace tapeflow::nn {
namespace {

struct Row {
  std::string name;
  std::string type;
  std::string values;
  std::string note = {};
};

std::string with_commas(int64_t number) {
  std::string digits = std::to_string(number);
  for (auto at = static_cast<int64_t>(digits.size()) - 3; at > 0; at -= 3) digits.insert(at, ",");
  return digits;
}

std::string tabulate(const std::vector<Row>& rows) {
  const auto width = [&](std::string Row::*column) {
    size_t widest = 0;
    for (const Row& row : rows) widest = std::max(widest, (row.*column).size());
    return widest;
  };
  const size_t name = width(&Row::name);
  const size_t type = width(&Row::type);
  const size_t values = width(&Row::values);
  std::string table;
  for (const Row& row : rows) {
    table += fmt::format("{:<{}}  {:<{}}  {:>{}}  {}", row.name, name, row.type, type, row.values, values, row.note);
    table.erase(table.find_last_not_of(' ') + 1);
    table += '\n';
  }
  return table;
}

}  // namespace

std::string Module::summary() const {
  std::vector<Row> rows = {{"Name", "Type", "Values"}};
  int64_t total = 0;
  int64_t trainable = 0;
  int64_t bytes = 0;
  for (const ModuleTree::Entry& entry : ModuleTree(*this)) {
    if (entry.path.empty()) continue;
    Row& row = rows.emplace_back(Row{entry.path, describe(entry), ""});
    if (entry.module != nullptr) continue;
    const int64_t size = entry.variable.size();
    row.values = with_commas(size);
    total += size;
    bytes += size * static_cast<int64_t>(size_of(entry.variable.dtype()));
    if (entry.is_state) {
      row.note = "state";
    } else if (entry.variable.trainable()) {
      trainable += size;
    } else {
      row.note = "frozen";
    }
  }
  return tabulate(rows) + fmt::format("{}: {} values, {} trainable, {} bytes", type_name(*this), with_commas(total),
                                      with_commas(trainable), with_commas(bytes));
}

}  // namespace tapeflow::nn
