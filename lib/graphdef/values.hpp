// What reading and writing a GraphDef share: mostly, the form of attribute values.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "lib/graphdef/schema.pb.h"
#include "tapeflow/extend/attr.hpp"

namespace tapeflow::graphdef {

/// Protobuf's own limit on a message.
inline constexpr uint64_t kMaxFileBytes = (uint64_t{2} << 30) - 1;

/// The attribute that lists the nodes whose device a node shares. Each entry is the prefix and then a node's name.
inline constexpr std::string_view kColocationAttr = "_class";
inline constexpr std::string_view kColocationPrefix = "loc:@";

/// TensorFlow's numbers for some dtypes that a Tensor cannot have. The two floating ones are read as float32.
inline constexpr int32_t kStringCode = 7;
inline constexpr int32_t kBfloat16Code = 14;
inline constexpr int32_t kFloat16Code = 19;

/// The value of a node's attribute, or null if it has none of that name.
const schema::Value* find_attr(const schema::Node& node, std::string_view name);

/// Maps the name of an op to the name of the first node that uses it.
using FirstUsers = std::map<std::string, std::string>;

/// For an error message, as in "'FFT' (in 'a'), 'Switch' (in 'b')".
std::string list_ops_and_users(const FirstUsers& first_users);

/// An attribute's value as a GraphDef stores it.
schema::Value write_value(const Attr& attr);

/// Reads the attribute values of one file. A stored tensor may list fewer elements than it has, and this class limits
/// the total memory for the elements that are filled in.
class ValueReader {
 public:
  /// Throws unless the value is of that kind.
  Attr read(const schema::Value& value, AttrKind kind);

 private:
  Tensor read_tensor(const schema::Tensor& stored);

  uint64_t repeated_bytes_ = 0;  // The bytes of all elements filled in so far.
};

}  // namespace tapeflow::graphdef
