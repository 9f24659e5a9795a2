#include "lib/onnx/load/translation.hpp"

#include "tapeflow/operand.hpp"

namespace tapeflow::onnx {
namespace {

constexpr Rows (*kFamilies[])() = {
    attention_rows,      //
    control_rows,        //
    convolution_rows,    //
    elementwise_rows,    //
    indexing_rows,       //
    loss_rows,           //
    normalization_rows,  //
    pooling_rows,        //
    product_rows,        //
    random_rows,         //
    recurrent_rows,      //
    reduction_rows,      //
    resize_rows,         //
    sampling_rows,       //
    sequence_rows,       //
    shape_rows,          //
    signal_rows,         //
    slicing_rows,        //
    suppression_rows,    //
};

}  // namespace

IntegersArgument::IntegersArgument(Attributes& attributes, const std::string& name, size_t input, int since)
    : input_(input), is_input_(attributes.opset() >= since) {
  if (is_input_) return;
  if (const auto integers = attributes.find<Integers>(name)) attribute_ = IntList(*integers).tensor();
}

bool IntegersArgument::is_given(const Call& call) const { return (*this)(call).defined(); }

Value IntegersArgument::operator()(const Call& call) const {
  if (is_input_) return call[input_];
  if (call.has(input_)) fail("it has an input {}, which its opset does not define", input_);
  return attribute_;
}

const Row* find_row(std::string_view op) {
  for (const auto family : kFamilies) {
    for (const Row& row : family()) {
      if (row.op == op) return &row;
    }
  }
  return nullptr;
}

}  // namespace tapeflow::onnx
