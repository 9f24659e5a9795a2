// Signatures and attribute values as text, for errors and the op reference.
#include "lib/core/errors/fail.hpp"
#include "lib/dispatch/signature.hpp"

namespace tapeflow {
namespace {

void append(std::string& list, const std::string& item) { list += (list.empty() ? "" : ", ") + item; }

template <class T>
std::string list_text(const Attr& attr) {
  std::string text;
  for (const T& item : attr.get<std::vector<T>>()) append(text, to_string(Attr(item)));
  return "[" + text + "]";
}

std::string arg_text(const ArgDef& arg) {
  std::string type = arg.type_attr.empty() ? to_string(arg.dtype) : std::string(arg.type_attr);
  if (arg.is_list) type = arg.number_attr.empty() ? type + "..." : fmt::format("{} * {}", arg.number_attr, type);
  if (arg.role != ArgRole::value) type = (arg.role == ArgRole::variable ? "variable " : "ref ") + type;
  return fmt::format("{}: {}", arg.name, type);
}

}  // namespace

std::string to_string(DTypes dtypes) {
  std::string text;
  for (const DType dtype : {float32, float64, int32, int64, uint8, boolean}) {
    if (dtypes.contains(dtype)) append(text, to_string(dtype));
  }
  return text;
}

std::string to_string(const Attr& attr) {
  switch (attr.kind()) {
    case AttrKind::boolean:
      return attr.get<bool>() ? "true" : "false";
    case AttrKind::integer:
      return std::to_string(attr.get<int64_t>());
    case AttrKind::floating:
      return fmt::format("{}", attr.get<double>());
    case AttrKind::type:
      return to_string(attr.get<DType>());
    case AttrKind::string:
      return '"' + attr.get<std::string>() + '"';
    case AttrKind::shape:
      return to_string(attr.get<Shape>());
    case AttrKind::tensor:
      return describe(attr.get<Tensor>());
    case AttrKind::function:
      return "function";
    case AttrKind::boolean_list:
      return list_text<bool>(attr);
    case AttrKind::integer_list:
      return list_text<int64_t>(attr);
    case AttrKind::floating_list:
      return list_text<double>(attr);
    case AttrKind::type_list:
      return list_text<DType>(attr);
    case AttrKind::string_list:
      return list_text<std::string>(attr);
    case AttrKind::shape_list:
      return list_text<Shape>(attr);
    default:
      return list_text<Tensor>(attr);
  }
}

std::string to_string(const Signature& signature) {
  std::string parameters;
  std::string results;
  std::string limits;
  for (const ArgDef& arg : signature.inputs) append(parameters, arg_text(arg));
  for (const ArgDef& arg : signature.outputs) append(results, arg_text(arg));
  for (const AttrDef& attr : signature.attrs) {
    if (attr.bound_by < 0) {
      const std::string fallback = attr.has_default ? " = " + to_string(attr.default_value()) : "";
      append(parameters, fmt::format("{}: {}{}", attr.name, to_string(attr.kind), fallback));
    }
    if (attr.kind == AttrKind::type)
      append(limits, fmt::format("{} in {{{}}}", attr.name, to_string(attr.allowed_types)));
    if (!attr.allowed_strings.empty()) append(limits, fmt::format("{} in {{{}}}", attr.name, attr.allowed_strings));
    if (attr.minimum.value_or(0) > 0) {
      const char* what = attr.kind == AttrKind::integer ? "" : "length of ";
      append(limits, fmt::format("{}{} >= {}", what, attr.name, *attr.minimum));
    }
  }
  return fmt::format("{}({}) -> ({}){}{}", signature.name, parameters, results, limits.empty() ? "" : " where ",
                     limits);
}

}  // namespace tapeflow
