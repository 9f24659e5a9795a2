#include "bench/kernels/options.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "bench/kernels/sweep.hpp"
#include "tapeflow/error.hpp"

namespace tapeflow::bench {
namespace {

// Reads numbers that are joined by 'x', as many as `form` has names.
Extents read_extents(std::string_view option, std::string_view text, std::string_view form) {
  const auto refusal = [&] {
    return Error(fmt::format("{} {}: expected {}, in whole numbers from 1 to {}", option, text, form, INT32_MAX));
  };
  if (std::count(text.begin(), text.end(), 'x') != std::count(form.begin(), form.end(), 'x')) throw refusal();

  Extents extents;
  size_t start = 0;
  while (start <= text.size()) {
    const std::string_view digits = text.substr(start, text.find('x', start) - start);
    const char* end = digits.data() + digits.size();
    int32_t extent = 0;
    const std::from_chars_result parsed = std::from_chars(digits.data(), end, extent);
    if (parsed.ptr != end || extent < 1) throw refusal();
    extents.push_back(extent);
    start += digits.size() + 1;
  }
  return extents;
}

DType read_dtype(const std::string& name) {
  for (const DType dtype : {float32, float64}) {
    if (name == to_string(dtype)) return dtype;
  }
  throw Error(fmt::format("--dtype {}: expected float32 or float64", name));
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
    const std::string name = words[i];
    const std::string value = words[i + 1];
    if (name == "FILTER") {
      options.filter = value;
    } else if (name == "--product") {
      options.products.push_back(read_extents(name, value, "MxKxN"));
    } else if (name == "--convolution") {
      options.convolutions.push_back(read_extents(name, value, "BATCHxHEIGHTxWIDTHxCHANNELSxFILTERSxWINDOW"));
    } else if (name == "--shape") {
      options.shapes.push_back(read_extents(name, value, "ROWSxCOLUMNS"));
    } else if (name == "--dtype") {
      options.dtype = read_dtype(value);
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
    } else if (name == "--sweep") {
      options.sweep = true;
    } else {
      throw Error("there is no option " + name);
    }
  }
  if (options.sweep && options.products.empty()) options.products = sweep_shapes();
  if (options.products.empty() && options.convolutions.empty() && options.shapes.empty()) choose_default_cases(options);
  return options;
}

}  // namespace tapeflow::bench
