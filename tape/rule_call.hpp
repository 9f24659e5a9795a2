// Running the gradient rules of one record.
#pragma once

#include <span>

#include "lib/ops/support/gradient_sum.hpp"
#include "tape/masked_rule.hpp"
#include "tape/recording.hpp"

namespace tapeflow {

/// The Backward that a record's rules are given.
class RuleCall final : public Backward {
 public:
  /// `wanted` says for each slot whether its gradient is needed. `results` has an unconnected gradient for each input.
  /// `masks` may be null if the supports of all the upstream gradients are full.
  RuleCall(const Record& record, std::span<Gradient> upstream, const char* wanted, std::span<Gradient> results,
           MaskedRule* masks)
      : Backward(*record.op, record.attrs()),
        record_(record),
        upstream_(upstream),
        wanted_(wanted),
        results_(results),
        masks_(masks) {}

  /// Fills in the results, each with the dtype and shape of its input.
  void run();

  /// A bool scalar that says whether an output's gradient is connected in this run, or an empty handle if it always is.
  Tensor upstream_condition(int output) const;

  // These are for the rule of an op that runs a function, and that carries supports through it (masked_rule.hpp).
  const Support& upstream_support(int output) const { return masks_->support_of_output(output); }
  bool can_use_mask(int input) const { return masks_->is_carried_on(input); }
  /// The gradient must hold zeros outside its support.
  void set(int input, Gradient gradient, Support support);

  int num_inputs() const override { return static_cast<int>(record_.num_inputs); }
  int num_outputs() const override { return static_cast<int>(record_.num_outputs); }
  const Tensor& upstream(int output) const override;
  Tensor take_upstream() const override;
  bool has_upstream(int output) const override;
  const Tensor& input(int input) const override;
  const Tensor& output(int output) const override;
  DType input_dtype(int input) const override { return input_at(input).dtype; }
  const Shape& input_shape(int input) const override { return *input_at(input).shape; }
  Tensor input_dims(int input) const override;
  std::vector<int64_t> ints(int input) const override;
  bool needs(int input) const override;
  void set(int input, Gradient gradient) override;

 private:
  const RecordedTensor& input_at(int input) const {
    if (input < 0 || input >= num_inputs()) fail_no_such("input", input);
    return record_.inputs()[input];
  }
  [[noreturn]] void fail_no_such(std::string_view kind, int position) const;
  const RecordedTensor& output_at(int output) const;
  bool is_wanted(const RecordedTensor& input) const;
  void run_input_rules();
  void fit_to_input(int input, Tensor& gradient) const;
  [[gnu::noinline]] void reduce_to_input(int input, Tensor& gradient) const;

  const Record& record_;
  std::span<Gradient> upstream_;
  const char* wanted_;
  std::span<Gradient> results_;
  MaskedRule* masks_;
  mutable pool::Vector<Tensor> zeros_;  // For the outputs that no gradient reached.
  bool is_last_rule_ = false;           // Only the last rule to run may take the upstream gradient away.
};

}  // namespace tapeflow
