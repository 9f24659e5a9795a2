// Reading the tensors and attributes of the reference data.
#pragma once

#include <nlohmann/json.hpp>
#include <stdexcept>
#include <string>
#include <vector>

#include "tapeflow/constant.hpp"
#include "tapeflow/extend/attr.hpp"

inline tapeflow::DType dtype_from_json(const nlohmann::json& name) {
  namespace tf = tapeflow;
  for (const tf::detail::DTypeTraits& traits : tf::detail::kDTypeTable) {
    if (traits.name == name.get<std::string>()) return traits.dtype;
  }
  throw std::invalid_argument("no dtype is called " + name.dump());
}

/// An empty handle for null.
inline tapeflow::Tensor tensor_from_json(const nlohmann::json& json) {
  if (json.is_null()) return {};
  return tapeflow::visit_dtype(dtype_from_json(json["dtype"]), [&]<class T>() {
    std::vector<T> values;
    for (const nlohmann::json& item : json["data"]) {
      values.push_back(item.is_string() ? static_cast<T>(std::stod(item.get<std::string>())) : item.get<T>());
    }
    return tapeflow::constant(values, tapeflow::Shape(json["shape"].get<std::vector<int64_t>>()));
  });
}

inline tapeflow::Attr attr_from_json(const nlohmann::json& value) {
  if (value.is_boolean()) return value.get<bool>();
  if (value.is_number_integer()) return value.get<int64_t>();
  if (value.is_number()) return value.get<double>();
  if (value.is_string()) return value.get<std::string>();
  if (value.is_array()) return value.get<std::vector<int64_t>>();
  return dtype_from_json(value["type"]);
}
