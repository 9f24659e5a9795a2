#include "test/onnx/load/model_file.hpp"

#include "tapeflow/array.hpp"
#include "tapeflow/graph/function.hpp"
#include "test/support/scratch_folder.hpp"

namespace {

constexpr int kKindField = 20;

std::string varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

std::string float_field(int number, float value) {
  return varint(number << 3 | 5) + std::string(reinterpret_cast<const char*>(&value), sizeof(value));
}

int element_type(tf::DType dtype) {
  const std::map<tf::DType, int> types = {{tf::float32, 1}, {tf::uint8, 2},   {tf::int32, 6},
                                          {tf::int64, 7},   {tf::boolean, 9}, {tf::float64, 11}};
  return types.at(dtype);
}

tf::Shape with_first_extent_unknown(tf::Shape shape) {
  if (shape.rank() > 0) shape.set(0, -1);
  return shape;
}

void expect_all_close(const tf::Tensors& got, const tf::Tensors& want) {
  REQUIRE(got.size() == want.size());
  for (size_t i = 0; i < got.size(); ++i) expect_close(got[i], want[i]);
}

// If `reverses_axes`, the fed inputs have their axes reversed, and a Transpose restores each.
tf::io::OnnxModel build_op(const std::string& op, const tf::Tensors& inputs, const Settings& settings,
                           const OpOptions& options, bool reverses_axes) {
  GraphFile graph;
  Names input_names;
  for (int i = 0; i < std::ssize(inputs); ++i) {
    const std::string name = inputs[i].defined() ? "input" + std::to_string(i) : "";
    input_names.push_back(name);
    if (name.empty()) continue;
    if (i >= options.num_fed) {
      graph.constant(name, inputs[i]);
      continue;
    }
    const std::string fed = reverses_axes ? "reversed_" + name : name;
    graph.input(fed, inputs[i].dtype(), Ints(inputs[i].rank(), -1));
    if (reverses_axes) graph.node("Transpose", {fed}, {name});
  }
  Names output_names;
  for (int i = 0; i < options.num_outputs; ++i) output_names.push_back("output" + std::to_string(i));
  graph.node(op, input_names, output_names, settings);
  for (const std::string& name : output_names) graph.output(name);
  return graph.load(options.opset);
}

}  // namespace

std::string field(int number, int64_t value) { return varint(number << 3) + varint(value); }

std::string field(int number, const std::string& bytes) {
  return varint(number << 3 | 2) + varint(bytes.size()) + bytes;
}

std::string tensor_fields(const tf::Tensor& tensor) {
  std::string fields = field(2, element_type(tensor.dtype()));
  for (const int64_t extent : tensor.shape()) fields += field(1, extent);
  return fields + tf::visit_dtype(tensor.dtype(), [&]<class T>() {
           const tf::Values<T> values = tensor.values<T>();
           return field(9, std::string(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)));
         });
}

Setting::Setting(double number) : fields(field(kKindField, 1) + float_field(2, static_cast<float>(number))) {}
Setting::Setting(int64_t number) : fields(field(kKindField, 2) + field(3, number)) {}
Setting::Setting(const char* text) : fields(field(kKindField, 3) + field(4, text)) {}
Setting::Setting(const tf::Tensor& tensor) : fields(field(kKindField, 4) + field(5, tensor_fields(tensor))) {}
Setting::Setting(const GraphFile& graph) : fields(field(kKindField, 5) + field(6, graph.fields())) {}
Setting::Setting(const CallersAttribute& attribute) : fields(field(21, attribute.name)) {}

Setting::Setting(const Floats& numbers) : fields(field(kKindField, 6)) {
  for (const float number : numbers) fields += float_field(7, number);
}

Setting::Setting(const Ints& numbers) : fields(field(kKindField, 7)) {
  for (const int64_t number : numbers) fields += field(8, number);
}

Setting::Setting(const Names& texts) : fields(field(kKindField, 8)) {
  for (const std::string& text : texts) fields += field(9, text);
}

std::string node_fields(const std::string& op, const Names& inputs, const Names& outputs, const Settings& settings) {
  const size_t dot = op.rfind('.');
  std::string fields =
      dot == std::string::npos ? field(4, op) : field(4, op.substr(dot + 1)) + field(7, op.substr(0, dot));
  for (const std::string& input : inputs) fields += field(1, input);
  for (const std::string& output : outputs) fields += field(2, output);
  for (const auto& [name, setting] : settings) fields += field(5, field(1, name) + setting.fields);
  return fields;
}

GraphFile& GraphFile::input(const std::string& name, tf::DType dtype, const tf::Shape& shape) {
  std::string axes;
  for (const int64_t extent : shape) axes += field(1, extent < 0 ? field(2, "n") : field(1, extent));
  const std::string tensor_type = field(1, element_type(dtype)) + field(2, axes);
  return add(field(11, field(1, name) + field(2, field(1, tensor_type))));
}

GraphFile& GraphFile::initializer(const std::string& name, const tf::Tensor& tensor) {
  return add(field(5, field(8, name) + tensor_fields(tensor)));
}

GraphFile& GraphFile::constant(const std::string& name, const tf::Tensor& tensor) {
  return node("Constant", {}, {name}, {{"value", tensor}});
}

GraphFile& GraphFile::node(const std::string& op, const Names& inputs, const Names& outputs, const Settings& settings) {
  return add(field(1, node_fields(op, inputs, outputs, settings)));
}

GraphFile& GraphFile::output(const std::string& name) { return add(field(12, field(1, name))); }

GraphFile& GraphFile::add(const std::string& more_fields) {
  fields_ += more_fields;
  return *this;
}

std::string GraphFile::model(int opset) const { return field(1, 10) + field(7, fields_) + field(8, field(2, opset)); }

tf::io::OnnxModel GraphFile::load(int opset, const tf::io::OnnxLoadOptions& options) const {
  return load_bytes(model(opset), options);
}

tf::io::OnnxModel load_bytes(const std::string& bytes, const tf::io::OnnxLoadOptions& options) {
  return tf::io::load_onnx(ScratchFolder().write("model.onnx", bytes), options);
}

tf::Tensors run_in_all_modes(const tf::io::OnnxModel& model, const tf::Tensors& inputs) {
  const auto run = [&](const tf::Tensors& given) { return model.run(given); };
  tf::Tensors eager = run(inputs);
  INFO("traced");
  expect_all_close(tf::function(run)(inputs), eager);

  INFO("with unknown extents");
  tf::Shapes shapes;
  for (const tf::Tensor& input : inputs) shapes.push_back(with_first_extent_unknown(input.shape()));
  expect_all_close(tf::function(run, {.input_shapes = shapes})(inputs), eager);
  return eager;
}

tf::io::OnnxModel model_of_op(const std::string& op, const tf::Tensors& inputs, const Settings& settings,
                              const OpOptions& options) {
  return build_op(op, inputs, settings, options, /*reverses_axes=*/false);
}

tf::Tensors run_op(const std::string& op, const tf::Tensors& inputs, const Settings& settings,
                   const OpOptions& options) {
  INFO(op);
  tf::Tensors fed;
  tf::Tensors reversed;
  for (int i = 0; i < std::min<int64_t>(options.num_fed, std::ssize(inputs)); ++i) {
    if (!inputs[i].defined()) continue;
    fed.push_back(inputs[i]);
    reversed.push_back(tf::transpose(inputs[i]));
  }
  tf::Tensors outputs = run_in_all_modes(model_of_op(op, inputs, settings, options), fed);
  INFO("with the axes stored in reverse");
  expect_all_close(build_op(op, inputs, settings, options, /*reverses_axes=*/true).run(reversed), outputs);
  return outputs;
}
