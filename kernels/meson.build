library_sources += files(
  'fold.cpp',
  'parallel.cpp',
  'reduce.cpp',
  'simd.cpp',
)
