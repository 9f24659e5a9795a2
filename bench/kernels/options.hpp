// The command-line options of `tapeflow bench`.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "tapeflow/dtype.hpp"

namespace tapeflow::bench {

using Extents = std::vector<int64_t>;

struct Options {
  std::string filter;
  std::vector<Extents> products;      // M, K, N
  std::vector<Extents> convolutions;  // Batch, height, width, channels, filters, window
  std::vector<Extents> shapes;        // Rows, columns
  bool dispatch = false;              // Whether to time the overhead of tiny ops.
  DType dtype = float32;
  int threads = 1;
  double seconds = 0.25;
  std::string json;
  bool list = false;
  bool sweep = false;
};

/// Reads the pairs of name and value that lib/cli/main.cpp hands over. If they give no product, convolution or
/// shape, every family of cases runs at its default sizes.
Options read_options(std::span<char*> words);

}  // namespace tapeflow::bench
