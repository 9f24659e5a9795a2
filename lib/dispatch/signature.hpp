// Checking a call against its op's signature.
#pragma once

#include <string>
#include <vector>

#include "tapeflow/extend/op_call.hpp"
#include "tapeflow/extend/signature.hpp"

namespace tapeflow {

/// Whether an attribute is inferred from the inputs, rather than given by the caller.
constexpr bool is_inferred(const AttrDef& attr) { return attr.bound_by >= 0; }

/// How a call's inputs, in which lists are flattened, divide among the arguments of a signature.
class InputLayout {
 public:
  /// Throws if `count` inputs do not fit the signature.
  InputLayout(const Signature& signature, size_t count);

  /// All the lists of one call have this length.
  int list_length() const { return list_length_; }
  int length_of(const ArgDef& arg) const { return arg.is_list ? list_length_ : 1; }
  /// The flat position at which an argument starts.
  int start_of(int arg) const;
  /// The argument to which a flat position belongs.
  const ArgDef& arg_at(int position) const;

 private:
  const Signature& signature_;
  int list_length_ = 1;
};

/// These throw if the inputs, or the attributes that the caller gave, do not fit the signature.
void check_inputs(const Signature& signature, ListOf<Input> inputs);
void check_attrs(const Signature& signature, ListOf<Attr> attrs);

/// An attribute's value in a checked call, whether it was given or inferred.
Attr attr_value(const Signature& signature, const AttrDef& attr, ListOf<Input> inputs, ListOf<Attr> attrs);

/// The dtype of an output that is not a mixed list, in a checked call.
DType output_dtype(const Signature& signature, const ArgDef& output, ListOf<Input> inputs, ListOf<Attr> attrs);

/// The dtypes of all outputs, with lists flattened.
std::vector<DType> output_dtypes(const Signature& signature, ListOf<Input> inputs, ListOf<Attr> attrs);

/// As in "float32, float64".
std::string to_string(DTypes dtypes);

/// As in `[1, 2]` or `"SAME"`.
std::string to_string(const Attr& attr);

}  // namespace tapeflow
