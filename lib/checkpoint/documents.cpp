#include "lib/checkpoint/documents.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <set>

#include "lib/core/errors/fail.hpp"
#include "lib/data/encoder_state.hpp"
#include "lib/report/history_state.hpp"

namespace tapeflow::detail {
namespace {

using Json = nlohmann::json;
using HistoryState = train::HistoryAccess::State;
using EncoderState = data::EncoderAccess::State;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

const Json& array_at(const Json& object, const char* key) {
  const Json& array = object.at(key);
  if (!array.is_array()) fail("its {} are not a list", key);
  return array;
}

int64_t integer_from(const Json& number) {
  if (!number.is_number_integer()) fail("it has a {} where a whole number belongs", number.type_name());
  return number.get<int64_t>();
}

// JSON has no numbers that are not finite, and null stands for a metric with no value.
Json metric_to_json(std::optional<double> value) {
  if (!value) return nullptr;
  if (std::isnan(*value)) return "NaN";
  if (std::isinf(*value)) return *value > 0 ? "Infinity" : "-Infinity";
  return *value;
}

std::optional<double> metric_from(const Json& value) {
  if (value.is_null()) return std::nullopt;
  if (value == "NaN") return std::numeric_limits<double>::quiet_NaN();
  if (value == "Infinity") return kInfinity;
  if (value == "-Infinity") return -kInfinity;
  return value.get<double>();
}

Json history_to_json(const HistoryState& history) {
  Json rows = Json::array();
  for (const train::HistoryRow& row : history.rows) {
    Json values = Json::array();
    for (const std::optional<double>& value : row.values) values.push_back(metric_to_json(value));
    rows.push_back({{"step", row.step}, {"values", std::move(values)}});
  }
  return {{"step_name", history.step_name}, {"names", history.names}, {"rows", std::move(rows)}};
}

HistoryState history_from(const Json& json) {
  HistoryState history{.step_name = json.at("step_name").get<std::string>(),
                       .names = json.at("names").get<std::vector<std::string>>()};
  if (std::set(history.names.begin(), history.names.end()).size() < history.names.size()) fail("its names repeat");

  for (const Json& stored : array_at(json, "rows")) {
    train::HistoryRow row{.step = integer_from(stored.at("step"))};
    for (const Json& value : array_at(stored, "values")) row.values.push_back(metric_from(value));
    if (row.values.size() > history.names.size()) fail("step {} has more values than there are names", row.step);
    if (!history.rows.empty() && row.step <= history.rows.back().step) fail("step {} is out of order", row.step);
    history.rows.push_back(std::move(row));
  }
  return history;
}

Json column_to_json(const data::LearnedColumn& column) {
  if (column.is_categorical) return {{"name", column.name}, {"categories", column.categories}};
  return {{"name", column.name}, {"mean", column.mean}, {"deviation", column.deviation}, {"levels", column.levels}};
}

data::LearnedColumn column_from(const Json& json) {
  data::LearnedColumn column{.name = json.at("name").get<std::string>(), .is_categorical = json.contains("categories")};
  if (column.is_categorical) {
    column.categories = json.at("categories").get<std::vector<std::string>>();
    return column;
  }
  column.mean = json.at("mean").get<double>();
  column.deviation = json.at("deviation").get<double>();
  column.levels = json.at("levels").get<std::vector<double>>();
  if (column.deviation < 0) fail("a column has the deviation {}", column.deviation);
  if (!std::ranges::is_sorted(column.levels)) fail("a column's levels are out of order");
  return column;
}

Json encoder_to_json(const EncoderState& encoder) {
  Json columns = Json::array();
  for (const data::LearnedColumn& column : encoder.columns) columns.push_back(column_to_json(column));
  return {{"columns", std::move(columns)}, {"features", encoder.features}, {"dtype", to_string(encoder.dtype)}};
}

EncoderState encoder_from(const Json& json) {
  EncoderState encoder;
  for (const Json& column : array_at(json, "columns")) encoder.columns.push_back(column_from(column));
  for (const Json& feature : array_at(json, "features")) {
    const int64_t position = integer_from(feature);
    if (position < 0 || position >= std::ssize(encoder.columns)) fail("it has no column {}", position);
    encoder.features.push_back(position);
  }
  const Json& dtype = json.at("dtype");
  if (dtype != "float32" && dtype != "float64") fail("its dtype is neither float32 nor float64");
  encoder.dtype = dtype == "float32" ? float32 : float64;
  return encoder;
}

template <class State>
Document document_of(std::shared_ptr<State> state, Json (*write)(const State&), State (*read)(const Json&)) {
  if (state == nullptr) fail("a part was moved from");
  const auto to_text = [=] {
    try {
      return write(*state).dump();
    } catch (const Json::exception& error) {
      fail("a name or a category is not UTF-8: {}", error.what());
    }
  };
  const auto prepare_restore = [=](std::string_view text) -> std::function<void()> {
    try {
      return [state, restored = std::make_shared<State>(read(Json::parse(text)))] { *state = std::move(*restored); };
    } catch (const Json::exception& error) {
      fail("it is damaged, or another kind of part: {}", error.what());
    }
  };
  return {.to_text = to_text, .prepare_restore = prepare_restore};
}

}  // namespace

Document uncounted_handle(const train::History& history) {
  return document_of(train::HistoryAccess::state(history), history_to_json, history_from);
}

Document uncounted_handle(const data::TableEncoder& encoder) {
  return document_of(data::EncoderAccess::state(encoder), encoder_to_json, encoder_from);
}

}  // namespace tapeflow::detail
