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
  void restart();
  /// If another thread computed the tensor from what this tape tracks, sees to it that no gradient passes through it.
  void follow_lineage(const Tensor& tensor);

  /// Throws if the tape is used up, or if it can tell already that no gradient reaches `source`, saying why.
  void require_connection(std::string_view caller, const Tensors& targets, const Tensor& source) const;
  [[noreturn]] static void fail_no_path(std::string_view caller, const Tensor& source);

  /// What to sweep. A tape that is not persistent stops, and gives its recording away.
  std::shared_ptr<const Recording> use(std::string_view caller);

  const TapeOptions options;
  Variables variables;

 private:
  bool watches_on_access(const Tensor& tensor) const;
  const Lineage::Roots* foreign_roots(const Tensor& tensor) const;
  bool cares_for(const Lineage::Root& root) const;
  void require_unused(std::string_view caller) const;

  std::thread::id thread_ = std::this_thread::get_id();
  uint64_t opened_at_ = advance_tape_clock();
  std::shared_ptr<Recording> recording_ = std::make_shared<Recording>();
};

}  // namespace tapeflow::detail
