// Sums of products over labelled axes, as batched matrix products.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "kernels/movement/strided_copy.hpp"
#include "kernels/product/batches.hpp"
#include "kernels/reduce/reduce.hpp"

namespace tapeflow::kernels {

/// A contiguous tensor with a character for each axis. A label has one extent wherever it appears, but for broadcast
/// axes of extent 1. One that repeats within a tensor stands for the diagonal.
struct Labelled {
  std::string_view labels;
  std::span<const int64_t> dims;
};

/// Multiplies one or two operands, and sums over the labels that the output lacks.
class Contraction {
 public:
  Contraction(const Labelled& operand, const Labelled& output, int64_t item_bytes);
  Contraction(const Labelled& first, const Labelled& second, const Labelled& output, int64_t item_bytes);

  /// For the types of `gemm`. With one operand, `second` is not read.
  template <class T>
  void run(const T* first, const T* second, T* output) const;

 private:
  /// Brings an operand's axes into an order, and sums over those that the order lacks.
  struct Arrangement {
    Arrangement() = default;
    Arrangement(const Labelled& operand, std::string_view order, int64_t item_bytes);
    bool is_free() const { return !copy && !sum; }
    /// Returns `operand` if it is already so, and else `space`, which has room for `size` values.
    template <class T>
    const T* apply(const T* operand, T* space) const;

    std::optional<StridedCopy> copy;
    std::optional<Reduction> sum;
    int64_t copied_size = 0;
    int64_t size = 0;
  };

  bool arrange_factor(int position, const Labelled& operand, const std::string& batch, const std::string& rows,
                      const std::string& columns);
  void place_result(const Labelled& output, std::string_view order);

  int64_t item_bytes_;
  Arrangement factors_[2];
  bool swapped_ = false;
  std::optional<Gemm> gemm_;
  BatchPairs pairs_;
  std::optional<StridedCopy> placement_;  // From the result to the output, unless they are laid out alike.
  int64_t result_size_ = 0;
  int64_t output_size_ = 0;
};

}  // namespace tapeflow::kernels
