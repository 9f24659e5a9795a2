// A model's inputs and outputs, and its files.
#include <algorithm>
#include <filesystem>
#include <optional>

#include "lib/io/support/atomic_file.hpp"
#include "lib/io/support/text.hpp"
#include "lib/onnx/format.hpp"
#include "lib/onnx/save/translator.hpp"
#include "lib/onnx/schema.pb.h"
#include "lib/ops/state/host_state.hpp"
#include "tapeflow/context.hpp"
#include "tapeflow/measure/runtime.hpp"
#include "tapeflow/onnx.hpp"

namespace tapeflow::onnx::save {
namespace {

constexpr int64_t kOpset = 20;      // The first that has Gelu.
constexpr int64_t kIrVersion = 10;  // The first in which a tensor has metadata.

// A tensor of fewer bytes stays in the model's own file, where shape inference can read it.
constexpr size_t kSmallestExternal = 1024;
// An external tensor starts at a multiple of this, so that a runtime can use it in a mapping of the file.
constexpr size_t kExternalAlignment = 64;
// At most what storing its elements adds to the lengths of the messages around a tensor.
constexpr size_t kFramingBytes = 32;

struct Request {
  Formula function;
  std::vector<io::InputSpec> inputs;
  io::OnnxSaveOptions options;
  std::vector<io::OnnxPort> loaded_ports = {};  // Those of a loaded model: the inputs, and then the outputs.
};

Names output_names(const Request& request, size_t count) {
  if (count == 0) fail("the function returns no tensors");
  Names names = request.options.output_names;
  if (!names.empty() && names.size() != count) fail("there are {} output names for {} outputs", names.size(), count);
  for (size_t i = names.size(); i < count; ++i) {
    if (!request.loaded_ports.empty()) {
      names.push_back(request.loaded_ports[request.inputs.size() + i].name);
    } else {
      names.push_back(count == 1 ? "output" : fmt::format("output_{}", i));
    }
  }
  return names;
}

/// The inputs and then the outputs.
std::vector<io::OnnxPort> ports_of(const Request& request, const FlatTrace& trace) {
  std::vector<io::OnnxPort> ports;
  for (const io::InputSpec& input : request.inputs) ports.push_back({input.name, input.dtype, input.shape, {}});
  auto result = trace.main.results.begin();
  for (const std::string& name : output_names(request, trace.main.results.size())) {
    const FlatTrace::Value& value = trace.values[*result++];
    ports.push_back({name, value.dtype, value.shape, {}});
  }

  for (size_t i = 0; i < request.loaded_ports.size(); ++i) {
    const io::OnnxPort& loaded = request.loaded_ports[i];
    Shape& shape = *ports[i].shape;
    if (!loaded.shape || !loaded.shape->is_compatible_with(shape)) continue;
    ports[i].symbols = loaded.symbols;
    for (int axis = 0; i >= request.inputs.size() && axis < shape.rank(); ++axis) {
      if (shape.dim(axis) == Shape::kUnknown) shape.set(axis, loaded.shape->dim(axis));
    }
  }
  for (const auto& [name, symbols] : request.options.symbols) {
    const auto port = std::ranges::find(ports, name, &io::OnnxPort::name);
    if (port == ports.end()) fail("there are symbols for {}, which is no input or output", io::quote(name));
    if (std::ssize(symbols) != port->shape->rank()) {
      fail("there are {} symbols for {}, which has the shape {}", symbols.size(), io::quote(name), *port->shape);
    }
    port->symbols = symbols;
  }
  return ports;
}

/// Gives each axis that has no symbol one of its own.
void complete_symbols(std::vector<io::OnnxPort>& ports) {
  std::set<std::string> taken;
  for (const io::OnnxPort& port : ports) taken.insert(port.symbols.begin(), port.symbols.end());
  for (io::OnnxPort& port : ports) {
    port.symbols.resize(port.shape->rank());
    for (int axis = 0; axis < port.shape->rank(); ++axis) {
      std::string& symbol = port.symbols[axis];
      if (!symbol.empty()) continue;
      symbol = fmt::format("{}_dim{}", port.name, axis);
      while (!taken.insert(symbol).second) symbol += "_";
    }
  }
}

std::map<uint64_t, std::string> variable_names(const nn::Module* module) {
  std::map<uint64_t, std::string> names;
  if (module == nullptr) return names;
  for (const auto& [name, variable] : module->named_variables()) names[variable.id()] = name;
  return names;
}

std::vector<Writer::Unstored> write_graph(schema::Graph& graph, const Request& request) {
  std::vector<TensorSpec> specs;
  for (const io::InputSpec& input : request.inputs) specs.push_back({input.dtype, input.shape});
  const FlatTrace trace = flat_trace("save_onnx", request.function, specs);
  std::vector<io::OnnxPort> ports = ports_of(request, trace);
  complete_symbols(ports);

  Writer out(graph);
  for (const io::OnnxPort& port : ports) {
    if (port.name.empty()) fail("every input and output needs a name");
    if (io::valid_utf8_bytes(port.name) != port.name.size()) fail("the name {} is not UTF-8", io::quote(port.name));
    if (out.claim(port.name) != port.name) fail("two inputs or outputs have the name {}", io::quote(port.name));
  }
  Values arguments;
  for (const io::OnnxPort& port : std::span(ports).first(request.inputs.size())) {
    arguments.push_back(out.add_input(port.name, *port.dtype, *port.shape, port.symbols));
  }
  Values results = Translator(out, variable_names(request.options.module)).write_model(trace, arguments);
  for (size_t i = 0; i < results.size(); ++i) {
    const io::OnnxPort& port = ports[arguments.size() + i];
    results[i].shape = *port.shape;
    out.add_output(port.name, results[i], port.symbols);
  }
  return out.finish();
}

/// Writes the large tensors to `file`, which the model knows as `location`, and takes them off the list.
void store_externally(std::vector<Writer::Unstored>& tensors, io::AtomicFile& file, const std::string& location) {
  size_t offset = 0;
  for (const auto& [place, elements] : tensors) {
    const std::string_view bytes = bytes_of(elements);
    if (bytes.size() < kSmallestExternal) continue;
    const std::map<std::string, std::string> entries = {
        {"location", location}, {"offset", std::to_string(offset)}, {"length", std::to_string(bytes.size())}};
    for (const auto& [key, value] : entries) {
      schema::Entry& entry = *place->add_external();
      entry.set_key(key);
      entry.set_value(value);
    }
    place->set_is_external(true);

    const std::string padding((kExternalAlignment - bytes.size() % kExternalAlignment) % kExternalAlignment, '\0');
    file.write(bytes);
    file.write(padding);
    offset += bytes.size() + padding.size();
  }
  std::erase_if(tensors, [](const Writer::Unstored& tensor) { return tensor.place->is_external(); });
}

size_t file_size(const schema::Model& model, const std::vector<Writer::Unstored>& tensors) {
  size_t size = model.ByteSizeLong();
  for (const Writer::Unstored& tensor : tensors) size += bytes_of(tensor.elements).size() + kFramingBytes;
  return size;
}

void write_files(const std::string& path, const Request& request) {
  schema::Model model;
  model.set_ir_version(kIrVersion);
  model.set_producer(std::string(kProducer));
  model.set_producer_version(std::string(version()));
  model.add_opsets()->set_version(kOpset);
  std::vector<Writer::Unstored> tensors = write_graph(*model.mutable_graph(), request);

  // Neither file is replaced until both have been written.
  io::AtomicFile file(path);
  std::optional<io::AtomicFile> data;
  if (request.options.external_data || file_size(model, tensors) > kMaxFileBytes) {
    const std::filesystem::path data_path = path + ".data";
    store_externally(tensors, data.emplace(data_path), data_path.filename());
  }
  if (const size_t size = file_size(model, tensors); size > kMaxFileBytes) {
    fail("the graph takes {} bytes without its weights, and the format's limit is {}", size, kMaxFileBytes);
  }
  for (const auto& [place, elements] : tensors) place->set_content(std::string(bytes_of(elements)));
  file.write(model.SerializeAsString());
  if (data) data->commit();
  file.commit();
}

void write_module(const std::string& path, const nn::Module& module, Request request) {
  const auto require_inputs = [&](size_t count) {
    if (request.inputs.size() != count) {
      fail("{} inputs are listed, but the module takes {}", request.inputs.size(), count);
    }
  };
  if (const auto* loaded = dynamic_cast<const io::OnnxModel*>(&module)) {
    require_inputs(loaded->inputs().size());
    request.function = [loaded](const Tensors& x) { return loaded->run(x); };
    request.loaded_ports = loaded->inputs();
    std::ranges::copy(loaded->outputs(), std::back_inserter(request.loaded_ports));
  } else if (!request.function) {
    require_inputs(1);
    request.function = [&](const Tensors& x) { return Tensors{module(x[0])}; };
  }
  if (request.options.module == nullptr) request.options.module = &module;
  const ScopeGuard inference = module.with_training(false);
  write_files(path, request);
}

std::vector<io::InputSpec> declared_inputs(const io::OnnxModel& model) {
  std::vector<io::InputSpec> inputs;
  for (const io::OnnxPort& port : model.inputs()) {
    if (!port.shape) {
      fail("save_onnx: the model does not say the rank of its input {}; list the inputs", io::quote(port.name));
    }
    inputs.push_back({.name = port.name, .dtype = port.dtype.value(), .shape = *port.shape});
  }
  return inputs;
}

}  // namespace
}  // namespace tapeflow::onnx::save

namespace tapeflow {

void detail::save_onnx(const std::string& path, const std::function<Tensors(const Tensors&)>& function,
                       const nn::Module* module, const std::vector<io::InputSpec>& inputs,
                       const io::OnnxSaveOptions& options) {
  refuse_while_tracing("save_onnx");
  const ScopeGuard eager = init_scope();
  io::with_context(fmt::format("save_onnx: {}", path), [&] {
    const onnx::save::Request request = {function, inputs, options};
    if (module != nullptr) return onnx::save::write_module(path, *module, request);
    onnx::save::write_files(path, request);
  });
}

void io::save_onnx(const std::string& path, const OnnxModel& model, const OnnxSaveOptions& options) {
  save_onnx(path, model, onnx::save::declared_inputs(model), options);
}

}  // namespace tapeflow
