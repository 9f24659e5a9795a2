library_sources += files(
  'batch_loops.cpp',
  'batches.cpp',
  'blocked_product.cpp',
  'combine_rows.cpp',
  'contraction.cpp',
  'dot_products.cpp',
  'gemm.cpp',
  'method.cpp',
  'tile.cpp',
)
