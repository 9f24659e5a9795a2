// The interface through which a profiler is told of each kernel that its thread runs.
#pragma once

#include <chrono>
#include <span>
#include <string_view>

#include "tapeflow/extend/op_call.hpp"

namespace tapeflow {

struct KernelRun {
  std::string_view op;
  ListOf<Input> inputs;  // Only their dtypes and shapes may be read.
  std::span<const Tensor> outputs;
  ListOf<Attr> attrs;
  bool backward;  // Whether it is part of a backward pass.
  bool traced;    // Whether a plan ran it, rather than an eager op.
  std::chrono::steady_clock::time_point start;
  std::chrono::steady_clock::time_point end;
};

class Observer {
 public:
  virtual void ran(const KernelRun& run) = 0;

 protected:
  ~Observer() = default;
};

}  // namespace tapeflow
