// What PyTorch's newer exporter records of where each initializer came from.
#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>

namespace tapeflow::onnx {

namespace schema {
class Graph;
class Node;
}  // namespace schema

enum class Origin : uint8_t {
  learned,  ///< A parameter, or a tensor that the exporter computed from one, such as its transpose.
  fixed,    ///< A buffer, or a tensor that was computed from buffers and constants alone.
};

/// By the initializers' names. It lacks those of which the file says nothing.
using Origins = std::unordered_map<std::string, Origin>;

Origins read_origins(const schema::Graph& graph);

/// The path of the module that the node came from, such as "encoder.norm". It is empty if the file does not say.
std::string module_of(const schema::Node& node);

}  // namespace tapeflow::onnx
