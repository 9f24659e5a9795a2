library_sources += files(
  'batch_loops.cpp',
  'batches.cpp',
  'blocked_product.cpp',
  'contraction.cpp',
  'gemm.cpp',
  'matrix_vector.cpp',
  'tile.cpp',
)
