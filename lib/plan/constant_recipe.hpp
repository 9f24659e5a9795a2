// Sharing among plans the constants that they compute when they are made, such as packed or transposed weights.
//
// A recipe says how such constants are computed. Equal recipes are one object, which every plan that uses it holds. The
// table of recipes holds none of them, so a constant is freed with its last plan.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "lib/core/tensor_impl.hpp"
#include "lib/plan/program.hpp"
#include "tapeflow/extend/attr.hpp"

namespace tapeflow {

/// Any number of threads may use it at once.
class ConstantRecipe {
 public:
  /// All that the results depend on. Keys are equal if the same things were added in the same order.
  class Key {
   public:
    void add_word(uint64_t word);
    void add_attr(const Attr& attr);
    /// A small tensor counts by its values, and any other by the identity of its storage.
    void add_tensor(const Tensor& constant);
    void add_result(const ConstantRecipe& recipe, int output);

   private:
    friend class ConstantRecipe;

    std::string bytes_;
    std::vector<Attr> attrs_;  // `bytes_` has only their hashes.
    Tensors tensors_;          // Storage that is held here cannot be overwritten in place, which would keep its id.
  };

  static std::shared_ptr<ConstantRecipe> find_or_add(Key key);

  /// For `find_or_add` alone.
  explicit ConstantRecipe(Key key) : key_(std::move(key)) {}
  ConstantRecipe(const ConstantRecipe&) = delete;
  ~ConstantRecipe();

  /// Null unless some plan holds that result.
  std::shared_ptr<const Tensor> result(int output) const;
  /// Makes `computed` the shared result for as long as the returned pointer is held. If another plan has already
  /// published that result, returns the existing one instead.
  std::shared_ptr<const Tensor> publish(int output, const Tensor& computed);

 private:
  Key key_;
  uint64_t id_ = fresh_tensor_id();
  std::vector<std::weak_ptr<const Tensor>> results_;  // Guarded by the table's mutex.
};

/// Adds the one result of a recipe to a program. If no plan holds it yet, `compute` makes it, or declines by returning
/// an empty handle, which gives kNoValue.
ValueId add_shared_constant(Program& program, ConstantRecipe::Key key, const std::function<Tensor()>& compute);

}  // namespace tapeflow
