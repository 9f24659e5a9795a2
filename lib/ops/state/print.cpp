// `tf::print`. It runs a stateful op, so a traced function prints on every call.
#include "tapeflow/print.hpp"

#include <cstdio>
#include <sstream>

#include "lib/ops/support/op.hpp"

namespace tapeflow {
namespace {

using Texts = std::vector<std::string>;

// "texts" has one more item than there are inputs: the text before, between and after them.
void write_line(const Evaluation& e) {
  const auto texts = e.call.attr<Texts>("texts");
  std::string line = texts[0];
  for (size_t i = 0; i < e.inputs.size(); ++i) line += to_string(*e.inputs[i]) + texts[i + 1];
  line += '\n';
  std::fwrite(line.data(), 1, line.size(), stdout);
}

constexpr OpDef kPrintLine =
    evaluated_by(write_line, OpDef("PrintLine"))
        .inputs("values", "T")
        .attr("T", AttrKind::type_list)
        .attr("texts", AttrKind::string_list)
        .trait(Trait::stateful)
        .trait(Trait::no_derivative)
        .shapes([](const OpCall& call) {
          if (std::ssize(call.attr<Texts>("texts")) != call.num_inputs() + 1) {
            fail("{} values need {} texts around them", call.num_inputs(), call.num_inputs() + 1);
          }
          return Shapes();
        });

}  // namespace

OpList print_ops() {
  static constexpr const OpDef* kOps[] = {&kPrintLine};
  return kOps;
}

std::string to_string(const Gradient& gradient) {
  return gradient.connected() ? to_string(gradient.dense()) : "<unconnected>";
}

std::ostream& operator<<(std::ostream& out, const Gradient& gradient) { return out << to_string(gradient); }

void detail::PrintedLine::separate() {
  if (!empty_) texts_.back() += ' ';
  empty_ = false;
}

void detail::PrintedLine::add(const Tensor& tensor) {
  separate();
  tensors_.push_back(tensor);
  texts_.emplace_back();
}

void detail::PrintedLine::add(const Gradient& gradient) {
  if (gradient.connected()) {
    add(gradient.dense());
  } else {
    add(to_string(gradient));
  }
}

void detail::PrintedLine::add(std::string_view text) {
  separate();
  texts_.back() += text;
}

void detail::PrintedLine::add_streamed(void (*write)(std::ostream& out, const void* item), const void* item) {
  std::ostringstream text;
  write(text, item);
  add(text.str());
}

void detail::PrintedLine::print() const { execute_all(kPrintLine, inputs_of(tensors_), {texts_}); }

}  // namespace tapeflow
