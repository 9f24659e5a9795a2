#include "lib/onnx/load/attributes.hpp"

#include <algorithm>

#include "lib/core/errors/fail.hpp"
#include "lib/io/support/text.hpp"
#include "lib/onnx/load/stored_tensor.hpp"

namespace tapeflow::onnx {

void Attributes::add(const std::string& name, Attribute attribute) {
  if (!entries_.emplace(name, Entry{std::move(attribute)}).second) fail_for(name, "is given twice");
}

bool Attributes::flag(const std::string& name, bool otherwise) {
  const int64_t number = integer(name, otherwise ? 1 : 0);
  if (number != 0 && number != 1) fail("{} = {}", name, number);
  return number == 1;
}

std::string Attributes::choice(const std::string& name, std::initializer_list<std::string_view> choices) {
  std::string text = find<std::string>(name).value_or(std::string(*choices.begin()));
  if (std::ranges::find(choices, text) == choices.end()) fail("{} = {}", name, io::quote(text));
  return text;
}

std::optional<DType> Attributes::dtype(const std::string& name) {
  const std::optional<int64_t> element_type = find<int64_t>(name);
  if (!element_type) return std::nullopt;
  return computed_dtype(*element_type);
}

Texts Attributes::unread() const {
  Texts names;
  for (const auto& [name, entry] : entries_) {
    if (!entry.was_read) names.push_back(name);
  }
  return names;
}

const Attributes::Attribute* Attributes::take(const std::string& name) {
  const auto found = entries_.find(name);
  if (found == entries_.end()) return nullptr;
  found->second.was_read = true;
  return &found->second.attribute;
}

void Attributes::fail_for(const std::string& name, std::string_view problem) {
  fail("the attribute {} {}", io::quote(name), problem);
}

}  // namespace tapeflow::onnx
