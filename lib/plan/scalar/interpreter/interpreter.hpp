// Running a small program without a compiler.
#pragma once

#include <memory>
#include <vector>

#include "lib/plan/scalar/code/buffer_layout.hpp"
#include "lib/plan/scalar/interpreter/handlers.hpp"

namespace tapeflow::scalars {

class Interpreter {
 public:
  /// The code must have been through `split_lanes` with `Mapped::all`. The registers get room in `layout`.
  Interpreter(const Code& code, FrameLayout& layout);

  /// The frame has the addresses of the buffers. The bounds are for `Code::part_begin` and `part_end`.
  void run(std::byte* frame, int64_t begin, int64_t end) const;

 private:
  class Encoder;

  std::vector<Word> stream_;
  std::vector<std::shared_ptr<const Refusal>> refusals_;  // The stream points to them.
  // The first slots: the two bounds, the address of the frame, the integer 1, and then the constants.
  size_t first_slot_ = 0;
  std::vector<uint64_t> constants_;
};

}  // namespace tapeflow::scalars
