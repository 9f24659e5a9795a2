library_sources += files(
  'fold.cpp',
  'parallel.cpp',
  'reduce.cpp',
  'blas_threads.cpp',
  'blocked_product.cpp',
  'gemm.cpp',
  'parallel.cpp',
  'scratch.cpp',
  'tile.cpp',
  'simd.cpp',
)
