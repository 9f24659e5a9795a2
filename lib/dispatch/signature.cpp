#include "lib/dispatch/signature.hpp"

#include <algorithm>

#include "lib/core/errors/fail.hpp"
#include "lib/core/tensor_impl.hpp"

namespace tapeflow {
namespace {

// Each output costs memory before any shape rule can refuse the call.
constexpr int64_t kMaxOutputs = 1 << 20;

bool is_mixed_list(const ArgDef& arg) { return arg.is_list && arg.number_index < 0; }

void check_role(const Signature& signature, const ArgDef& arg, const TensorImpl& input) {
  // A running graph gives the variable's handle where the node has its tensor.
  const bool reference = input.role == Role::reference || (input.role == Role::variable && !input.symbolic);
  if (arg.role == ArgRole::reference && !reference) {
    fail("{}: the input {} must be a RefVariable's tensor", signature.name, arg.name);
  }
  if (arg.role == ArgRole::variable && input.role == Role::value) {
    fail("{}: the input {} must be a variable; use the methods of tf::Variable", signature.name, arg.name);
  }
}

void check_list_length(const Signature& signature, const ArgDef& arg, int length) {
  const AttrDef& attr = signature.attrs[is_mixed_list(arg) ? arg.type_index : arg.number_index];
  if (length < attr.minimum.value_or(0)) {
    fail("{}: the list {} has {} tensors, below the minimum of {}", signature.name, arg.name, length, *attr.minimum);
  }
}

size_t list_length(const Attr& attr) {
  switch (attr.kind()) {
    case AttrKind::boolean_list:
      return attr.get<std::vector<bool>>().size();
    case AttrKind::integer_list:
      return attr.get<std::vector<int64_t>>().size();
    case AttrKind::floating_list:
      return attr.get<std::vector<double>>().size();
    case AttrKind::type_list:
      return attr.get<std::vector<DType>>().size();
    case AttrKind::string_list:
      return attr.get<std::vector<std::string>>().size();
    case AttrKind::shape_list:
      return attr.get<Shapes>().size();
    default:
      return attr.get<Tensors>().size();
  }
}

bool is_one_of(const std::string& text, std::string_view choices) {
  return text.find('|') == std::string::npos &&
         ("|" + std::string(choices) + "|").find("|" + text + "|") != std::string::npos;
}

void check_attr(const Signature& signature, const AttrDef& def, const Attr& attr) {
  if (attr.kind() != def.kind) {
    fail("{}: the attribute {} must be a {}, not the {} {}", signature.name, def.name, to_string(def.kind),
         to_string(attr.kind()), to_string(attr));
  }
  if (def.minimum) {
    const bool integer = def.kind == AttrKind::integer;
    if ((integer ? attr.get<int64_t>() : static_cast<int64_t>(list_length(attr))) < *def.minimum) {
      fail("{}: the attribute {} is {}, below the minimum {}of {}", signature.name, def.name, to_string(attr),
           integer ? "" : "length ", *def.minimum);
    }
  }
  if (def.kind == AttrKind::type && !def.allowed_types.contains(attr.get<DType>())) {
    fail("{}: the attribute {} is {}, but must be one of {}", signature.name, def.name, attr.get<DType>(),
         to_string(def.allowed_types));
  }
  if (!def.allowed_strings.empty() && !is_one_of(attr.get<std::string>(), def.allowed_strings)) {
    fail("{}: the attribute {} is {}, but must be one of {}", signature.name, def.name, to_string(attr),
         def.allowed_strings);
  }
}

}  // namespace

InputLayout::InputLayout(const Signature& signature, size_t count) : signature_(signature) {
  int lists = 0;
  for (const ArgDef& arg : signature.inputs) lists += arg.is_list ? 1 : 0;
  const int spare = static_cast<int>(count) - (signature.inputs.size() - lists);
  if (spare < 0) {
    fail("{}: the input {} is missing: {} given", signature.name, signature.inputs[static_cast<int>(count)].name,
         count);
  }
  if (lists == 0 && spare > 0) fail("{}: takes {} inputs, not {}", signature.name, signature.inputs.size(), count);
  if (lists == 0) return;
  if (spare % lists != 0) fail("{}: {} tensors do not fill {} lists of one length", signature.name, spare, lists);
  list_length_ = spare / lists;
}

int InputLayout::start_of(int arg) const {
  int position = 0;
  for (int earlier = 0; earlier < arg; ++earlier) position += length_of(signature_.inputs[earlier]);
  return position;
}

const ArgDef& InputLayout::arg_at(int position) const {
  const ArgDef* arg = signature_.inputs.begin();
  while (position >= length_of(*arg)) position -= length_of(*arg++);
  return *arg;
}

void check_inputs(const Signature& signature, ListOf<Input> inputs) {
  const InputLayout layout(signature, inputs.size());
  int position = 0;
  for (const ArgDef& arg : signature.inputs) {
    if (arg.is_list) check_list_length(signature, arg, layout.list_length());
    for (int item = 0; item < layout.length_of(arg); ++item, ++position) {
      if (!(*inputs[position]).defined()) {
        fail("{}: the input {} is an empty handle: it was never assigned, or was moved from", signature.name, arg.name);
      }
      const TensorImpl& input = impl(*inputs[position]);
      if (arg.role != ArgRole::value) check_role(signature, arg, input);
      if (arg.type_index < 0) {
        if (input.dtype == arg.dtype) continue;
        fail("{}: the input {} must be {}, not {}", signature.name, arg.name, arg.dtype, input.dtype);
      }
      const AttrDef& type = signature.attrs[arg.type_index];
      const DType bound = impl(*inputs[layout.start_of(type.bound_by) + (is_mixed_list(arg) ? item : 0)]).dtype;
      if (input.dtype != bound) {
        fail("{}: the input {} is {}, but the input {} made {} {}; tensors are never promoted, so use tf::cast",
             signature.name, arg.name, input.dtype, signature.inputs[type.bound_by].name, type.name, bound);
      }
      if (!type.allowed_types.contains(input.dtype)) {
        fail("{}: the input {} is {}, but must be one of {}; use tf::cast", signature.name, arg.name, input.dtype,
             to_string(type.allowed_types));
      }
    }
  }
}

void check_attrs(const Signature& signature, ListOf<Attr> attrs) {
  size_t expected = 0;
  for (const AttrDef& def : signature.attrs) {
    if (def.bound_by >= 0) continue;
    if (expected == attrs.size()) fail("{}: the attribute {} is missing", signature.name, def.name);
    check_attr(signature, def, attrs[expected++]);
  }
  if (expected != attrs.size()) fail("{}: takes {} attributes, not {}", signature.name, expected, attrs.size());
}

Attr attr_value(const Signature& signature, const AttrDef& attr, ListOf<Input> inputs, ListOf<Attr> attrs) {
  if (attr.bound_by < 0) return attrs[attr.position];
  const InputLayout layout(signature, inputs.size());
  if (attr.kind == AttrKind::integer) return layout.list_length();
  const auto bound = inputs.subspan(layout.start_of(attr.bound_by), layout.length_of(signature.inputs[attr.bound_by]));
  if (attr.kind == AttrKind::type) return bound.empty() ? attr.default_value() : Attr(impl(*bound[0]).dtype);
  std::vector<DType> dtypes;
  for (const Input& input : bound) dtypes.push_back(impl(*input).dtype);
  return dtypes;
}

DType output_dtype(const Signature& signature, const ArgDef& output, ListOf<Input> inputs, ListOf<Attr> attrs) {
  if (output.type_index < 0) return output.dtype;
  const AttrDef& type = signature.attrs[output.type_index];
  if (type.bound_by == 0 && !signature.inputs[0].is_list) return impl(*inputs[0]).dtype;
  return attr_value(signature, type, inputs, attrs).get<DType>();
}

std::vector<DType> output_dtypes(const Signature& signature, ListOf<Input> inputs, ListOf<Attr> attrs) {
  std::vector<DType> dtypes;
  const auto value_at = [&](int index) { return attr_value(signature, signature.attrs[index], inputs, attrs); };
  for (const ArgDef& output : signature.outputs) {
    if (is_mixed_list(output)) {
      for (const DType dtype : value_at(output.type_index).get<std::vector<DType>>()) dtypes.push_back(dtype);
      continue;
    }
    const int64_t count = output.is_list ? value_at(output.number_index).get<int64_t>() : 1;
    if (count < 0 || count > kMaxOutputs) {
      fail("{}: cannot have {} outputs; the limit is {}", signature.name, count, kMaxOutputs);
    }
    dtypes.insert(dtypes.end(), count, output_dtype(signature, output, inputs, attrs));
  }
  return dtypes;
}

Attr AttrDef::default_value() const {
  if (!has_default) fail("the attribute {} has no default", name);
  switch (kind) {
    case AttrKind::boolean:
      return stored_default.number != 0;
    case AttrKind::integer:
      return static_cast<int64_t>(stored_default.number);
    case AttrKind::type:
      return static_cast<DType>(stored_default.number);
    case AttrKind::string:
      return std::string(stored_default.string);
    case AttrKind::integer_list:
      return std::vector<int64_t>(stored_default.list.begin(), stored_default.list.end());
    default:
      return stored_default.number;
  }
}

}  // namespace tapeflow
