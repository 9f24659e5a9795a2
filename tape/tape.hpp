// The recorder behind a GradientTape.
#pragma once

#include <memory>
#include <string_view>
#include <thread>

#include "lib/dispatch/context.hpp"
#include "lib/dispatch/lineage.hpp"
#include "tape/recording.hpp"
#include "tapeflow/autodiff/tape.hpp"

namespace tapeflow::detail {

class Tape final : public Recorder {
 public:
  explicit Tape(const TapeOptions& tape_options) : options(tape_options) {}

  void record(const OpDef& op, ListOf<Input> inputs, ListOf<Attr> attrs, std::span<const Tensor> outputs) override;
  bool tracks(const Tensor& tensor) const override;
  void watch(const Tensor& tensor);
  /// Forgets all that was recorded and watched, and records again.
  void restart();
  /// If another thread computed the tensor from something that this tape tracks, records a barrier, so that a gradient
  /// through the tensor is an error.
  void follow_lineage(const Tensor& tensor);

  /// Throws an Error that gives the reason if the tape is used up, or if it is clear without a sweep that no gradient
  /// reaches `source`.
  void require_connection(std::string_view caller, const Tensors& targets, const Tensor& source) const;
  [[noreturn]] static void fail_no_path(std::string_view caller, const Tensor& source);

  /// The recording, for a sweep. A tape that is not persistent stops and gives it away, and is then used up.
  std::shared_ptr<const Recording> recording_to_sweep(std::string_view caller);

  const TapeOptions options;
  Variables variables;  // Those that are watched.

 private:
  bool watches_on_access(const Tensor& tensor) const;
  const Lineage::Roots* foreign_roots(const Tensor& tensor) const;
  bool would_have_recorded(const Lineage::Root& root) const;
  void require_unused(std::string_view caller) const;

  std::thread::id thread_ = std::this_thread::get_id();
  uint64_t opened_at_ = advance_tape_clock();                             // On the clock of lib/dispatch/lineage.hpp.
  std::shared_ptr<Recording> recording_ = std::make_shared<Recording>();  // Null once the tape is used up.
};

}  // namespace tapeflow::detail
