// Signatures and attribute values as text, for errors and the op reference.
#include <fmt/ranges.h>

#include <ostream>

#include "lib/core/errors/fail.hpp"
#include "lib/dispatch/signature.hpp"
#include "lib/dispatch/visit_attr.hpp"

namespace tapeflow {
namespace {

std::string with_commas(const std::vector<std::string>& items) { return fmt::format("{}", fmt::join(items, ", ")); }

// One overload for each type that an attribute can hold.
std::string value_text(bool value) { return value ? "true" : "false"; }
std::string value_text(int64_t value) { return std::to_string(value); }
std::string value_text(double value) { return fmt::format("{}", value); }
std::string value_text(DType value) { return to_string(value); }
std::string value_text(const std::string& value) { return '"' + value + '"'; }
std::string value_text(const Shape& value) { return to_string(value); }
std::string value_text(const Tensor& value) { return describe(value); }
std::string value_text(const std::shared_ptr<const Callable>& /*value*/) { return "function"; }

template <class T>
std::string value_text(const std::vector<T>& list) {
  std::vector<std::string> items;
  for (const T& item : list) items.push_back(value_text(item));
  return "[" + with_commas(items) + "]";
}

/// As in "T", "float32", "N * T" for a counted list, or "T..." for a mixed one.
std::string type_text(const ArgDef& arg) {
  std::string type = arg.type_attr.empty() ? to_string(arg.dtype) : std::string(arg.type_attr);
  if (!arg.is_list) return type;
  return arg.number_attr.empty() ? type + "..." : fmt::format("{} * {}", arg.number_attr, type);
}

std::string_view role_prefix(ArgRole role) {
  switch (role) {
    case ArgRole::variable:
      return "variable ";
    case ArgRole::reference:
      return "ref ";
    case ArgRole::value:
      break;
  }
  return "";
}

std::string arg_text(const ArgDef& arg) {
  return fmt::format("{}: {}{}", arg.name, role_prefix(arg.role), type_text(arg));
}

/// As in "transpose_a: bool = false".
std::string attr_text(const AttrDef& attr) {
  std::string text = fmt::format("{}: {}", attr.name, to_string(attr.kind));
  if (attr.has_default) text += " = " + to_string(attr.default_value());
  return text;
}

/// As in "T in {float32, float64}" and "N >= 1".
std::vector<std::string> constraint_texts(const Signature& signature) {
  std::vector<std::string> texts;
  for (const AttrDef& attr : signature.attrs) {
    if (attr.kind == AttrKind::type) {
      texts.push_back(fmt::format("{} in {{{}}}", attr.name, to_string(attr.allowed_types)));
    }
    if (!attr.allowed_strings.empty()) texts.push_back(fmt::format("{} in {{{}}}", attr.name, attr.allowed_strings));
    if (attr.minimum.value_or(0) > 0) {
      const char* prefix = attr.kind == AttrKind::integer ? "" : "length of ";
      texts.push_back(fmt::format("{}{} >= {}", prefix, attr.name, *attr.minimum));
    }
  }
  return texts;
}

}  // namespace

std::string to_string(DTypes dtypes) {
  std::vector<std::string> names;
  for (const detail::DTypeTraits& traits : detail::kDTypeTable) {
    if (dtypes.contains(traits.dtype)) names.emplace_back(traits.name);
  }
  return with_commas(names);
}

std::string to_string(const Attr& attr) {
  return visit_attr(attr, [](const auto& value) { return value_text(value); });
}

std::string to_string(const Signature& signature) {
  std::vector<std::string> parameters;
  for (const ArgDef& arg : signature.inputs) parameters.push_back(arg_text(arg));
  for (const AttrDef& attr : signature.attrs) {
    if (!is_inferred(attr)) parameters.push_back(attr_text(attr));
  }
  std::vector<std::string> results;
  for (const ArgDef& arg : signature.outputs) results.push_back(arg_text(arg));

  std::string text = fmt::format("{}({}) -> ({})", signature.name, with_commas(parameters), with_commas(results));
  const std::vector<std::string> constraints = constraint_texts(signature);
  if (!constraints.empty()) text += " where " + with_commas(constraints);
  return text;
}

std::ostream& operator<<(std::ostream& out, const Signature& signature) { return out << to_string(signature); }

}  // namespace tapeflow
