#include "bench/kernels/options.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "tapeflow/error.hpp"

namespace tapeflow::bench {
namespace {

Extents read_extents(std::string_view option, std::string_view text, std::string_view form) {
  const auto refusal = [&] {
    return Error(fmt::format("{} {}: expected {}, in whole numbers from 1 to {}", option, text, form, INT32_MAX));
  };
  if (std::count(text.begin(), text.end(), 'x') != std::count(form.begin(), form.end(), 'x')) throw refusal();
  Extents extents;
  for (size_t start = 0; start <= text.size();) {
    const std::string_view digits = text.substr(start, text.find('x', start) - start);
    const char* end = digits.data() + digits.size();
    int32_t extent = 0;
    if (std::from_chars(digits.data(), end, extent).ptr != end || extent < 1) throw refusal();
    extents.push_back(extent);
    start += digits.size() + 1;
  }
  return extents;
}

void choose_default_cases(Options& options) {
  options.products = {{32, 64, 64}, {128, 256, 10}, {128, 784, 256}, {100, 300, 150}, {1024, 1024, 1024}};
  options.convolutions = {{64, 28, 28, 1, 16, 3}, {64, 14, 14, 16, 32, 3}, {8, 32, 32, 64, 64, 3}};
  options.shapes = {{128, 256}, {2048, 2048}};
  options.dispatch = true;
}

}  // namespace

Options read_options(std::span<char*> words) {
  Options options;
  for (size_t i = 0; i + 1 < words.size(); i += 2) {
    const std::string name = words[i], value = words[i + 1];
    if (name == "FILTER") {
      options.filter = value;
    } else if (name == "--product") {
      options.products.push_back(read_extents(name, value, "MxKxN"));
    } else if (name == "--convolution") {
      options.convolutions.push_back(read_extents(name, value, "BATCHxHEIGHTxWIDTHxCHANNELSxFILTERSxWINDOW"));
    } else if (name == "--shape") {
      options.shapes.push_back(read_extents(name, value, "ROWSxCOLUMNS"));
    } else if (name == "--dtype") {
      options.dtype = value == "float64" ? float64 : float32;
    } else if (name == "--threads") {
      options.threads = std::stoi(value);
    } else if (name == "--seconds") {
      options.seconds = std::stod(value);
      if (!(options.seconds > 0)) throw Error(fmt::format("--seconds {}: expected a number above 0", value));
    } else if (name == "--json") {
      if (value.empty()) throw Error("--json: the file's name is empty");
      options.json = value;
    } else if (name == "--list") {
      options.list = true;
    } else {
      throw Error("there is no option " + name);
    }
  }
  if (options.products.empty() && options.convolutions.empty() && options.shapes.empty()) choose_default_cases(options);
  return options;
}

}  // namespace tapeflow::bench
