// The scratch memory that each thread keeps for kernels.
#include "kernels/runtime/scratch.hpp"

#include "test/support/catch.hpp"

namespace {

// Borrows a buffer at each depth up to 20, which is more than a thread keeps. One is also too large to keep.
void borrow_nested(int depth) {
  const int64_t count = depth == 3 ? 9'000'000 : 100 * depth;
  const tapeflow::kernels::Scratch<int> scratch(count);
  scratch[0] = depth;
  scratch[count - 1] = depth;
  if (depth < 20) borrow_nested(depth + 1);
  CHECK(scratch[0] + scratch[count - 1] == 2 * depth);
}

}  // namespace

TEST_CASE("nested scratch buffers do not overlap, however deep or large") { borrow_nested(1); }
