library_sources += files(
  'batches.cpp',
  'blocked_product.cpp',
  'contraction.cpp',
  'gemm.cpp',
  'tile.cpp',
)
