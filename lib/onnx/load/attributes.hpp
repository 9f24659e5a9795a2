// The attributes of a node. They remember which were read, so that none is ignored.
#pragma once

#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "tapeflow/tensor.hpp"

namespace tapeflow::onnx {

struct Graph;

using Integers = std::vector<int64_t>;
using Reals = std::vector<double>;
using Texts = std::vector<std::string>;
using GraphPointer = std::shared_ptr<const Graph>;

class Attributes {
 public:
  using Attribute = std::variant<int64_t, double, std::string, Integers, Reals, Texts, Tensor, GraphPointer>;

  explicit Attributes(int opset = 0) : opset_(opset) {}

  /// The version of ONNX's ops that the node follows.
  int opset() const { return opset_; }

  /// Throws if there is one of that name already.
  void add(const std::string& name, Attribute attribute);

  /// These throw if the attribute is of another kind. `T` is one of the types of an Attribute.
  template <class T>
  std::optional<T> find(const std::string& name) {
    const Attribute* attribute = take(name);
    if (attribute == nullptr) return std::nullopt;
    if (!std::holds_alternative<T>(*attribute)) fail_for(name, "is of the wrong kind");
    return std::get<T>(*attribute);
  }
  template <class T>
  T required(const std::string& name) {
    std::optional<T> found = find<T>(name);
    if (!found) fail_for(name, "is missing");
    return *std::move(found);
  }
  int64_t integer(const std::string& name, int64_t otherwise) { return find<int64_t>(name).value_or(otherwise); }
  double real(const std::string& name, double otherwise) { return find<double>(name).value_or(otherwise); }
  Integers integers(const std::string& name) { return find<Integers>(name).value_or(Integers()); }

  /// An integer that must be 0 or 1.
  bool flag(const std::string& name, bool otherwise = false);
  /// A text that must be one of `choices`. The first is the default.
  std::string choice(const std::string& name, std::initializer_list<std::string_view> choices);
  /// An element type, of which halves give float32. Throws for a type that tapeflow does not compute in.
  std::optional<DType> dtype(const std::string& name);

  /// The names of those that nothing has asked for.
  Texts unread() const;

 private:
  struct Entry {
    Attribute attribute;
    bool was_read = false;
  };

  const Attribute* take(const std::string& name);
  [[noreturn]] static void fail_for(const std::string& name, std::string_view problem);

  int opset_;
  std::map<std::string, Entry> entries_;
};

}  // namespace tapeflow::onnx
