library_sources += files(
  'parallel.cpp',
  'simd.cpp',
)
