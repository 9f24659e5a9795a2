#include "lib/plan/scalar/backend.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include "kernels/runtime/parallel.hpp"
#include "kernels/runtime/scratch.hpp"
#include "lib/core/pool.hpp"
#include "lib/core/tensor_impl.hpp"
#include "lib/plan/scalar/c/native_source.hpp"
#include "lib/plan/scalar/code/rewrites.hpp"
#include "lib/plan/scalar/interpreter/interpreter.hpp"
#include "lib/toolchain/shared_object.hpp"

namespace tapeflow {

using scalars::Buffer;

namespace {

// A compiler takes about three seconds for this much. Straight-line code beyond it is interpreted, because it would
// take many thousands of calls to win that time back.
constexpr size_t kMostBytesOfSource = 400'000;

bool has_loop(const scalars::Code& code) {
  using Kind = scalars::Instruction::Kind;
  bool found = false;
  for_each_instruction(code.body, [&](const scalars::Instruction& instruction) {
    if (instruction.kind == Kind::loop || instruction.kind == Kind::lanes) found = true;
  });
  return found;
}

}  // namespace

/// A small program that is ready to run, or that waits to be compiled.
class SmallKernel {
 public:
  SmallKernel(scalars::Code code, Backend::SharedWork work, bool will_compile) : layout_(code), work_(work) {
    for (const int number : layout_.used_buffers()) {
      const Buffer& buffer = code.buffers[number];
      if (buffer.kind == Buffer::Kind::local) continue;
      bindings_.push_back({.kind = buffer.kind, .position = buffer.position, .constant = buffer.tensor});
    }
    if (will_compile) {
      code_ = std::move(code);
    } else {
      interpreter_.emplace(code, layout_);
    }
  }

  /// Returns whether it added itself. If not, it is ready to be interpreted.
  bool add_to(scalars::NativeSource& source) {
    const scalars::Code code = *std::exchange(code_, std::nullopt);
    scalars::Code for_compiler = code;
    scalars::split_long_blocks(for_compiler);
    scalars::pack_vectors(for_compiler);
    scalars::NativeSource extended = source;
    entry_ = extended.add(for_compiler, layout_);

    const bool is_affordable = extended.size() <= std::max(source.size(), kMostBytesOfSource);
    if (!is_affordable && !has_loop(code)) {
      interpreter_.emplace(code, layout_);
      return false;
    }
    source = std::move(extended);
    return true;
  }

  void link(std::shared_ptr<const toolchain::SharedObject> object) {
    function_ = reinterpret_cast<scalars::NativeFunction>(object->symbol(entry_.name));
    object_ = std::move(object);
  }

  void run(Buffers buffers) const {
    if (work_.items == 0) return run_part(buffers, /*begin=*/0, /*end=*/0);
    kernels::parallel_for(work_.items, work_.cost, [&](int64_t begin, int64_t end) { run_part(buffers, begin, end); });
  }

 private:
  // A frame up to this size goes on the stack, because borrowing memory would take as long as a short program.
  static constexpr size_t kMostBytesOnStack = 4096;

  struct Binding {
    Buffer::Kind kind;
    int position;
    Tensor constant;

    const void* address(Buffers buffers) const {
      if (kind == Buffer::Kind::input) return buffers.in<void>(position);
      if (kind == Buffer::Kind::output) return buffers.out<void>(position);
      return impl(constant).data;
    }
  };

  void run_part(Buffers buffers, int64_t begin, int64_t end) const {
    alignas(pool::kAlignment) std::byte on_stack[kMostBytesOnStack];
    const bool fits = layout_.bytes() <= kMostBytesOnStack;
    const kernels::Scratch<std::byte> borrowed(fits ? 0 : static_cast<int64_t>(layout_.bytes()));
    std::byte* const frame = fits ? on_stack : borrowed.data();

    auto* const addresses = reinterpret_cast<const void**>(frame);
    for (size_t i = 0; i < bindings_.size(); ++i) addresses[i] = bindings_[i].address(buffers);
    if (interpreter_) {
      interpreter_->run(frame, begin, end);
    } else {
      function_(frame, entry_.links.data(), begin, end);
    }
  }

  scalars::FrameLayout layout_;
  Backend::SharedWork work_;
  std::vector<Binding> bindings_;
  std::optional<scalars::Interpreter> interpreter_;

  std::optional<scalars::Code> code_;  // Until it is printed.
  scalars::NativeSource::Entry entry_;
  std::shared_ptr<const toolchain::SharedObject> object_;
  scalars::NativeFunction function_ = nullptr;
};

Backend::Backend(Kind kind) : kind_(kind) {
  if (compiles()) toolchain::require_c_compiler();
}

Kernel Backend::kernel_for(scalars::Code code, SharedWork work) {
  scalars::remove_dead_code(code);
  scalars::precompute_in_lanes(code);
  scalars::remove_dead_code(code);
  scalars::group_calls(code, /*groups_all=*/interprets());
  scalars::split_lanes(code, compiles() ? scalars::Mapped::costly : scalars::Mapped::all);
  if (compiles()) scalars::remove_dead_code(code);

  const auto kernel = std::make_shared<SmallKernel>(std::move(code), work, compiles());
  if (compiles()) uncompiled_.push_back(kernel);
  return [kernel](Buffers buffers) { kernel->run(buffers); };
}

void Backend::finish() {
  scalars::NativeSource source;
  std::vector<std::shared_ptr<SmallKernel>> kernels;
  const std::vector<std::weak_ptr<SmallKernel>> pending = std::exchange(uncompiled_, {});
  for (const std::weak_ptr<SmallKernel>& waiting : pending) {
    const std::shared_ptr<SmallKernel> kernel = waiting.lock();
    if (kernel != nullptr && kernel->add_to(source)) kernels.push_back(kernel);
  }
  if (kernels.empty()) return;

  const auto object = std::make_shared<const toolchain::SharedObject>(source.text());
  for (const std::shared_ptr<SmallKernel>& kernel : kernels) kernel->link(object);
}

}  // namespace tapeflow
