// Transposing matrices of two to four long rows, as compiled for this CPU. Moving the colours of an image to its last
// axis is such a transpose, and so is shuffling groups of channels.
#pragma once

#include <cstdint>

namespace tapeflow::kernels {

inline constexpr int64_t kMostInterleavedRows = 4;
inline constexpr int64_t kLeastInterleavedLength = 16;

/// `matrices` matrices of 4-byte items. Strides count items.
struct Interleaving {
  int64_t matrices;
  int64_t rows;    // From 2 to kMostInterleavedRows.
  int64_t length;  // Of a row; at least kLeastInterleavedLength.
  int64_t row_stride;
  int64_t from_stride;  // Between matrices.
  int64_t to_stride;
};

/// Writes the transpose of each matrix contiguously.
void interleave(const Interleaving& shape, const void* from, void* to);

}  // namespace tapeflow::kernels
