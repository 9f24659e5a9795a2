// Module::summary, the table of a model's sub-modules and variables.
#include <algorithm>

#include "lib/nn/module/module_tree.hpp"
#include "tapeflow/format.hpp"

namespace tapeflow::nn {
namespace {

struct Row {
  std::string name;
  std::string type;
  std::string values = {};
  std::string note = {};
};

/// As in "1,200", whatever the locale.
std::string with_commas(int64_t number) {
  std::string digits = std::to_string(number);
  for (auto at = std::ssize(digits) - 3; at > 0; at -= 3) digits.insert(at, ",");
  return digits;
}

std::string tabulate(const std::vector<Row>& rows) {
  size_t name_width = 0;
  size_t type_width = 0;
  size_t values_width = 0;
  for (const Row& row : rows) {
    name_width = std::max(name_width, row.name.size());
    type_width = std::max(type_width, row.type.size());
    values_width = std::max(values_width, row.values.size());
  }

  std::string table;
  for (const Row& row : rows) {
    table += fmt::format("{:<{}}  {:<{}}  {:>{}}  {}", row.name, name_width, row.type, type_width, row.values,
                         values_width, row.note);
    table.erase(table.find_last_not_of(' ') + 1);
    table += '\n';
  }
  return table;
}

}  // namespace

std::string Module::summary() const {
  std::vector<Row> rows = {{.name = "Name", .type = "Type", .values = "Values"}};
  int64_t total = 0;
  int64_t trainable = 0;
  int64_t bytes = 0;
  for (const ModuleTree::Entry& entry : ModuleTree(*this)) {
    if (entry.module == this) continue;
    Row row{.name = entry.path, .type = describe(entry)};
    if (entry.is_variable()) {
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
    rows.push_back(std::move(row));
  }

  const std::string totals = fmt::format("{}: {} values, {} trainable, {} bytes", type_name(*this), with_commas(total),
                                         with_commas(trainable), with_commas(bytes));
  return tabulate(rows) + totals;
}

}  // namespace tapeflow::nn
