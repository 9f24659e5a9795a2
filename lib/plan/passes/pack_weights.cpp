// Packs the right operand of a product ahead of the product, where that saves packing it several times. A weight that
// several products, slices of a batch or iterations of a loop share is packed once in each run, and a constant once for
// all plans.
#include <algorithm>
#include <compare>
#include <map>

#include "lib/plan/constant_recipe.hpp"
#include "lib/plan/passes/passes.hpp"
#include "lib/plan/passes/rewriter.hpp"
#include "lib/plan/product_step.hpp"

namespace tapeflow {
namespace {

/// A right operand, which has a different packed form if it is read transposed.
struct Weight {
  ValueId value;
  bool transposed;
  auto operator<=>(const Weight&) const = default;
};

class WeightPacker {
 public:
  explicit WeightPacker(Program& program) : program_(program), rewriter_(program) {}

  void run() {
    if (!program_.invariant_arguments.empty()) is_invariant_ = program_.find_invariant_values();
    for (const Step& step : program_.steps) {
      if (const std::optional<Weight> weight = packable_weight(step)) ++num_users_[*weight];
    }
    const auto gains = [&](const Step& step) {
      const std::optional<Weight> weight = packable_weight(step);
      return weight && is_worth_packing(*weight);
    };
    if (std::ranges::none_of(program_.steps, gains)) return;

    rewriter_.run([&](Step& step) {
      if (gains(step)) use_packed(*packable_weight(step), step);
      rewriter_.emit(std::move(step));
    });
  }

 private:
  /// The right operand of a product whose kernel is faster with that operand packed.
  std::optional<Weight> packable_weight(const Step& step) const {
    const std::optional<MatrixProduct> product = product_of(program_, step);
    if (!product) return std::nullopt;
    const bool is_constant = program_.is_constant(step.inputs[1]);
    const auto packing_pays = [&]<class T>() { return kernels::packing_pays<T>(product->gemm, is_constant); };
    if (!visit_floating(program_.dtype(step.inputs[1]), packing_pays)) return std::nullopt;
    return Weight{.value = step.inputs[1], .transposed = product->gemm.transpose_b};
  }

  bool is_worth_packing(const Weight& weight) const {
    return num_users_.at(weight) > 1 || program_.is_constant(weight.value) || is_same_in_each_iteration(weight.value);
  }

  bool is_same_in_each_iteration(ValueId value) const { return !is_invariant_.empty() && is_invariant_[value]; }

  void use_packed(const Weight& weight, Step& user) {
    MatrixProduct product = *product_of(program_, user);
    if (!packed_.contains(weight)) {
      const auto pack = [&]<class T>() { return add_packed<T>(user, product.gemm); };
      packed_[weight] = visit_floating(program_.dtype(weight.value), pack);
    }
    product.is_packed = true;
    user.inputs[1] = packed_.at(weight);
    set_product(program_, user, product);
  }

  template <class T>
  ValueId add_packed(const Step& user, const kernels::Gemm& gemm) {
    const ValueId weight = user.inputs[1];
    if (program_.is_constant(weight)) return add_packed_constant<T>(weight, gemm);

    const ValueId packed = program_.add_value(dtype_of<T>(), {kernels::packed_size<T>(gemm)});
    const auto pack = [gemm](Buffers buffers) { kernels::pack(gemm, buffers.in<T>(0), buffers.out<T>()); };
    rewriter_.emit({.op = user.op,
                    .inputs = {weight},
                    .outputs = {packed},
                    .provenance = user.provenance,
                    .fused_kernel = std::make_shared<Kernel>(pack),
                    .label = "PackWeight"});
    return packed;
  }

  /// The packed form does not depend on the left operand, so the plans for all batch sizes share it.
  template <class T>
  ValueId add_packed_constant(ValueId weight, const kernels::Gemm& gemm) {
    ConstantRecipe::Key key;
    key.add_word(reinterpret_cast<uintptr_t>(&pack_weights));
    key.add_word(gemm.transpose_b ? 1 : 0);
    key.add_tensor(program_.values[weight]);
    return add_shared_constant(program_, std::move(key), [&] {
      const Tensor packed = allocate_tensor(dtype_of<T>(), {kernels::packed_size<T>(gemm)});
      kernels::pack(gemm, program_.values[weight].template values<T>().data(), mutable_data<T>(packed));
      return packed;
    });
  }

  Program& program_;
  Rewriter rewriter_;
  std::vector<bool> is_invariant_;  // Empty unless the program is the body of a loop.
  std::map<Weight, int> num_users_;
  std::map<Weight, ValueId> packed_;
};

}  // namespace

void pack_weights(Program& program) { WeightPacker(program).run(); }

}  // namespace tapeflow
