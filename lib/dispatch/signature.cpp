#include "lib/dispatch/signature.hpp"

#include <algorithm>

#include "lib/core/errors/fail.hpp"
#include "lib/core/tensor_impl.hpp"
#include "lib/dispatch/visit_attr.hpp"

namespace tapeflow {
namespace {

// Each output costs memory before any shape rule can refuse the call.
constexpr int64_t kMaxOutputs = 1 << 20;

/// A mixed list has a dtype for each item. A counted list has one dtype, and an attribute for its length.
bool is_mixed_list(const ArgDef& arg) { return arg.is_list && arg.number_index < 0; }

void check_role(const Signature& signature, const ArgDef& arg, const TensorImpl& input) {
  // When a graph runs, the variable's concrete handle takes the place of a RefVariable's tensor.
  const bool is_reference = input.role == Role::reference || (input.role == Role::variable && !input.symbolic);
  if (arg.role == ArgRole::reference && !is_reference) {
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

int64_t list_length(const Attr& attr) {
  return visit_attr_kind(attr.kind(), [&]<class T>() {
    // A minimum on an attribute that is no list is a mistake in the op's definition. Asking for a list then throws.
    using List = std::conditional_t<kIsAttrList<T>, T, Tensors>;
    return std::ssize(attr.get<List>());
  });
}

void check_minimum(const Signature& signature, const AttrDef& def, const Attr& attr) {
  const bool is_number = def.kind == AttrKind::integer;
  const int64_t amount = is_number ? attr.get<int64_t>() : list_length(attr);
  if (amount < *def.minimum) {
    fail("{}: the attribute {} is {}, below the minimum {}of {}", signature.name, def.name, to_string(attr),
         is_number ? "" : "length ", *def.minimum);
  }
}

/// `choices` is as in "SAME|VALID".
bool is_one_of(std::string_view text, std::string_view choices) {
  while (true) {
    const size_t bar = choices.find('|');
    if (choices.substr(0, bar) == text) return true;
    if (bar == std::string_view::npos) return false;
    choices.remove_prefix(bar + 1);
  }
}

void check_attr(const Signature& signature, const AttrDef& def, const Attr& attr) {
  if (attr.kind() != def.kind) {
    fail("{}: the attribute {} must be a {}, not the {} {}", signature.name, def.name, to_string(def.kind),
         to_string(attr.kind()), to_string(attr));
  }
  if (def.minimum) check_minimum(signature, def, attr);
  if (def.kind == AttrKind::type && !def.allowed_types.contains(attr.get<DType>())) {
    fail("{}: the attribute {} is {}, but must be one of {}", signature.name, def.name, attr.get<DType>(),
         to_string(def.allowed_types));
  }
  if (!def.allowed_strings.empty() && !is_one_of(attr.get<std::string>(), def.allowed_strings)) {
    fail("{}: the attribute {} is {}, but must be one of {}", signature.name, def.name, to_string(attr),
         def.allowed_strings);
  }
}

/// Checks the dtype of one item of the argument `arg`. An argument that is no list has only item 0.
void check_dtype(const Signature& signature, const InputLayout& layout, ListOf<Input> inputs, const ArgDef& arg,
                 int item, DType dtype) {
  if (arg.type_index < 0) {
    if (dtype != arg.dtype) fail("{}: the input {} must be {}, not {}", signature.name, arg.name, arg.dtype, dtype);
    return;
  }

  // The first argument that uses a type attribute binds it, and the others must agree. Mixed lists agree item by item.
  const AttrDef& type = signature.attrs[arg.type_index];
  const int binding_position = layout.start_of(type.bound_by) + (is_mixed_list(arg) ? item : 0);
  const DType bound = impl(*inputs[binding_position]).dtype;
  if (dtype != bound) {
    fail("{}: the input {} is {}, but the input {} is {}; tensors are never promoted, so use tf::cast", signature.name,
         arg.name, dtype, signature.inputs[type.bound_by].name, bound);
  }
  if (!type.allowed_types.contains(dtype)) {
    fail("{}: the input {} is {}, but must be one of {}; use tf::cast", signature.name, arg.name, dtype,
         to_string(type.allowed_types));
  }
}

}  // namespace

InputLayout::InputLayout(const Signature& signature, size_t count) : signature_(signature) {
  int lists = 0;
  for (const ArgDef& arg : signature.inputs) {
    if (arg.is_list) ++lists;
  }
  const int given = static_cast<int>(count);
  const int single_inputs = signature.inputs.size() - lists;
  if (given < single_inputs) {
    fail("{}: the input {} is missing: {} given", signature.name, signature.inputs[given].name, count);
  }

  const int in_lists = given - single_inputs;
  if (lists == 0) {
    if (in_lists > 0) fail("{}: takes {} inputs, not {}", signature.name, signature.inputs.size(), count);
    return;
  }
  if (in_lists % lists != 0) fail("{}: {} tensors do not fill {} lists of one length", signature.name, in_lists, lists);
  list_length_ = in_lists / lists;
}

int InputLayout::start_of(int arg) const {
  int position = 0;
  for (int earlier = 0; earlier < arg; ++earlier) position += length_of(signature_.inputs[earlier]);
  return position;
}

const ArgDef& InputLayout::arg_at(int position) const {
  const ArgDef* arg = signature_.inputs.begin();
  while (position >= length_of(*arg)) {
    position -= length_of(*arg);
    ++arg;
  }
  return *arg;
}

void check_inputs(const Signature& signature, ListOf<Input> inputs) {
  const InputLayout layout(signature, inputs.size());
  int start = 0;
  for (const ArgDef& arg : signature.inputs) {
    if (arg.is_list) check_list_length(signature, arg, layout.list_length());
    for (int item = 0; item < layout.length_of(arg); ++item) {
      const Tensor& input = *inputs[start + item];
      if (!input.defined()) {
        fail("{}: the input {} is an empty handle: it was never assigned, or was moved from", signature.name, arg.name);
      }
      if (arg.role != ArgRole::value) check_role(signature, arg, impl(input));
      check_dtype(signature, layout, inputs, arg, item, impl(input).dtype);
    }
    start += layout.length_of(arg);
  }
}

void check_attrs(const Signature& signature, ListOf<Attr> attrs) {
  size_t expected = 0;
  for (const AttrDef& def : signature.attrs) {
    if (is_inferred(def)) continue;
    if (expected == attrs.size()) fail("{}: the attribute {} is missing", signature.name, def.name);
    check_attr(signature, def, attrs[expected]);
    ++expected;
  }
  if (expected != attrs.size()) fail("{}: takes {} attributes, not {}", signature.name, expected, attrs.size());
}

Attr attr_value(const Signature& signature, const AttrDef& attr, ListOf<Input> inputs, ListOf<Attr> attrs) {
  if (!is_inferred(attr)) return attrs[attr.position];

  // An inferred attribute is the length of a list, the dtype of an argument, or the dtypes of a mixed list.
  const InputLayout layout(signature, inputs.size());
  if (attr.kind == AttrKind::integer) return layout.list_length();
  const ArgDef& binding_arg = signature.inputs[attr.bound_by];
  const auto tensors = inputs.subspan(layout.start_of(attr.bound_by), layout.length_of(binding_arg));
  if (attr.kind == AttrKind::type) return tensors.empty() ? attr.default_value() : Attr(impl(*tensors[0]).dtype);
  std::vector<DType> dtypes;
  for (const Input& input : tensors) dtypes.push_back(impl(*input).dtype);
  return dtypes;
}

DType output_dtype(const Signature& signature, const ArgDef& output, ListOf<Input> inputs, ListOf<Attr> attrs) {
  if (output.type_index < 0) return output.dtype;
  const AttrDef& type = signature.attrs[output.type_index];
  // The commonest case needs no InputLayout.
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
  if (has_default) {
    switch (kind) {
      case AttrKind::boolean:
        return stored_default.number != 0;
      case AttrKind::integer:
        return static_cast<int64_t>(stored_default.number);
      case AttrKind::floating:
        return stored_default.number;
      case AttrKind::type:
        return static_cast<DType>(stored_default.number);
      case AttrKind::string:
        return std::string(stored_default.string);
      case AttrKind::integer_list:
        return std::vector<int64_t>(stored_default.list.begin(), stored_default.list.end());
      case AttrKind::shape:
      case AttrKind::tensor:
      case AttrKind::function:
      case AttrKind::boolean_list:
      case AttrKind::floating_list:
      case AttrKind::type_list:
      case AttrKind::string_list:
      case AttrKind::shape_list:
      case AttrKind::tensor_list:
        break;  // OpDef cannot store a default of these kinds.
    }
  }
  fail("the attribute {} has no default", name);
}

}  // namespace tapeflow
