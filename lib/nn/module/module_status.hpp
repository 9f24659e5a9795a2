// The part of a module that traces and checkpoints keep checking, even after the module is destroyed.
#pragma once

#include <atomic>
#include <cstdint>

#include "tapeflow/nn/module.hpp"

namespace tapeflow::nn {

struct Module::Status {
  std::atomic<bool> training{true};
  std::atomic<uint64_t> revision{0};  // Goes up when the module is assigned to or from, or gets another layer.
};

}  // namespace tapeflow::nn
