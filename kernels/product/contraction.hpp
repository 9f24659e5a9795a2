// Einsum for one or two operands, computed with copies, sums and a batched matrix product.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "kernels/movement/strided_copy.hpp"
#include "kernels/product/batches.hpp"
#include "kernels/reduce/reduce.hpp"

namespace tapeflow::kernels {

/// The shape of a contiguous tensor, with a character that labels each axis. A label has the same extent wherever it
/// appears, except on broadcast axes of extent 1. A label that repeats within one tensor selects its diagonal.
struct Labelled {
  std::string_view labels;
  std::span<const int64_t> dims;
};

/// Multiplies one or two operands, and sums over the labels that the output lacks.
class Contraction {
 public:
  Contraction(const Labelled& operand, const Labelled& output, int64_t item_bytes);
  Contraction(const Labelled& first, const Labelled& second, const Labelled& output, int64_t item_bytes);

  /// For the same types as `gemm`. With one operand, `second` is not read.
  template <class T>
  void run(const T* first, const T* second, T* output) const;

 private:
  /// How an operand is prepared: a copy that puts its axes in a given order of labels, and then a sum over the labels
  /// that the order lacks. Either is left out if it would change nothing.
  struct Arrangement {
    Arrangement() = default;
    Arrangement(const Labelled& operand, std::string_view order, int64_t item_bytes);

    bool is_identity() const { return !copy && !sum; }
    /// How many values `apply` needs in `space`.
    int64_t space_needed() const { return is_identity() ? 0 : size; }
    /// Returns the arranged values, which are in `space` unless the arrangement is the identity.
    template <class T>
    const T* apply(const T* operand, T* space) const;

    std::optional<StridedCopy> copy;
    std::optional<Reduction> sum;
    int64_t copied_size = 0;  // The number of values after the copy.
    int64_t size = 0;         // And after the sum.
  };

  bool arrange_matrices(const Labelled& operand, const std::string& batch, const std::string& rows,
                        const std::string& columns, Arrangement& arrangement) const;
  void plan_placement(const Labelled& output, std::string_view order);
  template <class T>
  void compute_result(const T* first, const T* second, T* result) const;

  int64_t item_bytes_;
  Arrangement left_;  // Also for a single operand.
  Arrangement right_;
  bool swapped_ = false;      // Whether the second operand is the product's left one.
  std::optional<Gemm> gemm_;  // Only for two operands.
  BatchPairs pairs_;
  std::optional<StridedCopy> placement_;  // Copies the result into the output, unless they are laid out alike.
  int64_t result_size_ = 0;
  int64_t output_size_ = 0;  // Larger than the result if the output repeats a label.
};

}  // namespace tapeflow::kernels
