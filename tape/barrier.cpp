#include "tape/barrier.hpp"

#include "lib/core/errors/fail.hpp"
#include "lib/core/tensor_impl.hpp"

namespace tapeflow {

constexpr OpDef kBarrier = OpDef("Barrier").attr("message", AttrKind::string).gradients(kNothing, [](Backward& b) {
  fail("{}", b.attr<std::string>("message"));
});

Tensor stand_in_for(uint64_t id) {
  Tensor stand_in = bare_tensor(float32, {0});
  impl(stand_in).id = id;
  return stand_in;
}

}  // namespace tapeflow
